"""Which way this thread is running the engine, and the array namespace that goes with it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state

from jaxreg.backend import numpy_forms

F = TypeVar("F", bound=Callable)
T = TypeVar("T")
Platform = Literal["numpy", "cpu", "accelerator"]


class _Thread(threading.local):
    at_once = False
    device: str | None = None  # the platform of the data, while a program is traced
    axes: frozenset = frozenset()  # those of a `shard_map` over which its arguments vary


_thread = _Thread()
_SHARED = [name for name in dir(jnp) if name in vars(np) and not name.startswith("_")]
_NUMPY = {name: getattr(np, name) for name in _SHARED} | numpy_forms.REPLACED

# JAX would lower each use of these as a function of its own, which takes a millisecond.
_INLINED = {n: jax.jit(jax.disable_jit()(getattr(jnp, n)), inline=True) for n in ("where", "clip")}
_JAX = {name: getattr(jnp, name) for name in _SHARED} | _INLINED

if TYPE_CHECKING:
    import jax.numpy as xp
else:
    # The class holds JAX's names, and a thread that runs at once shadows them with NumPy's.
    # Unlike a proxy, that adds nothing to the cost of a small operation.
    xp = type("Namespace", (threading.local,), {n: staticmethod(f) for n, f in _JAX.items()})()


def is_at_once() -> bool:
    return _thread.at_once


def under_transform() -> bool:
    now = get_opaque_trace_state()
    with jax.core.eval_context():
        return now != get_opaque_trace_state()


def on_host(data: Any) -> bool:
    """Whether a call on this data gives NumPy arrays, in a precision that JAX does not limit."""
    return not isinstance(jax.tree.leaves(data)[0], jax.Array) and not under_transform()


def platform() -> Platform:
    """What will run the code that is now being called or traced."""
    if _thread.at_once:
        return "numpy"
    return "cpu" if (_thread.device or device_of(None)) == "cpu" else "accelerator"


def device_of(array: Any) -> str:
    """The platform on which an array lies, or on which JAX would put it."""
    if isinstance(array, jax.Array) and not isinstance(array, Tracer):
        return next(iter(array.devices())).platform
    chosen = jax.default_device.value  # type: ignore[attr-defined]
    return getattr(chosen, "platform", chosen) or jax.default_backend()


@contextmanager
def tracing_for(device: str | None, axes: frozenset = frozenset()) -> Iterator[None]:
    """The engine does arithmetic on flags, so it needs JAX's standard promotion of dtypes."""
    before, (_thread.device, _thread.axes) = (_thread.device, _thread.axes), (device, axes)
    try:
        with jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        _thread.device, _thread.axes = before


def traced_as_now(function: F) -> F:
    """For a rule that JAX may call after the program's own trace has ended."""
    return cast(F, tracing_for(_thread.device, _thread.axes)(function))


def axes_of(tree: Any) -> frozenset:
    """The axes of any ``shard_map`` over which some of these arrays vary."""
    return frozenset().union(
        *(jax.typeof(a).manual_axis_type.varying for a in jax.tree.leaves(tree))
    )


def varying(tree: T) -> T:
    """Typed as the program's arguments are, since in a ``shard_map`` a loop must keep its types."""
    if not (axes := _thread.axes):
        return tree
    return jax.tree.map(lambda a: lax.pcast(a, tuple(axes - axes_of(a)), to="varying"), tree)


@contextmanager
def running_at_once() -> Iterator[None]:
    """NaN and overflow pass without a warning, as they do under XLA."""
    try:
        _thread.at_once = True
        vars(xp).update(_NUMPY)
        with np.errstate(all="ignore"):
            yield
    finally:
        vars(xp).clear()
        _thread.at_once = False


def or_at_once(numpy_form: Callable) -> Callable[[F], F]:
    """Give a function that is written for XLA its form for NumPy."""

    def decorate(xla_form: F) -> F:
        @wraps(xla_form)
        def either(*arguments: Any, **named: Any) -> Any:
            return (numpy_form if _thread.at_once else xla_form)(*arguments, **named)

        return cast(F, either)

    return decorate


def identity_at_once(function: F) -> F:
    """For a function that returns its first argument, and only tells JAX something about it."""
    return or_at_once(lambda first, *_, **__: first)(function)
