"""The rule that runs a call compiled or at once. It reads types and shapes, never values."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from time import monotonic
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.backend.devices import compiled
from jaxreg.backend.threads import one_thread
from jaxreg.backend.way import device_of, is_at_once, on_host, running_at_once, under_transform

F = TypeVar("F", bound=Callable)
Way = Literal["auto", "at-once", "compiled"]

_forced: ContextVar[Way] = ContextVar("forced", default="auto")

_HINT_SECONDS = 60  # of repeated calls: several times what compiling one takes
_HINT_CALLS = 10


# The cost model. Its rates for the host were measured on two cores, and the wait on an H100.
_FLOPS_PER_SECOND = 3e10  # multiplications
_ELEMENTS_PER_SECOND = 1e7
_SECONDS_TO_COMPILE = 18
_BYTES_PER_SECOND = 5e9  # a cautious guess at copying to the device and back
_DEVICE_SPEEDUP = 100


class Work(NamedTuple):
    """A call's size, as far as shapes show it."""

    flops: float = 0  # multiplications, in matrix products and factorisations
    elements: float = 0  # of the arrays over lanes, which every round passes over

    @property
    def host_seconds(self) -> float:
        return self.flops / _FLOPS_PER_SECOND + self.elements / _ELEMENTS_PER_SECOND

    def repays_compiling(self, n_bytes: int) -> bool:
        """Only on an accelerator. On a CPU the host's search is about as fast as compiled code."""
        device_seconds = _SECONDS_TO_COMPILE + n_bytes / _BYTES_PER_SECOND
        device_seconds += self.host_seconds / _DEVICE_SPEEDUP
        # The estimate comes first, since asking for the backend starts it.
        return self.host_seconds > device_seconds and device_of(None) != "cpu"


NEEDS_JAX = Work(math.inf, math.inf)


@contextmanager
def running(way: Way) -> Iterator[None]:
    """Force the calls within a ``with`` block to run ``"at-once"`` or ``"compiled"``.

    ``"auto"`` restores the rule. A call that needs JAX, as under a transform, is always compiled.
    The setting holds for the present thread.
    """
    if way not in get_args(Way):
        raise ValueError(f"way must be one of {', '.join(map(repr, get_args(Way)))}, not {way!r}")
    with setting(_forced, way):
        yield


@contextmanager
def setting(variable: ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def program(
    *static: str,
    work: Callable[..., Work] = lambda *_, **__: NEEDS_JAX,
    widens: Callable[..., bool] = lambda *_, **__: False,
    places: bool = True,
) -> Callable[[F], F]:
    """A function that runs either way, and returns a result and then any checks on it.

    Its first array is the data. If that is host data, the results are NumPy's, and float64 stays
    float64. ``static`` names the keyword arguments. ``work`` is given the same arguments as the
    function, which without it is always compiled. ``widens`` is given them too. It says whether a
    call at once gets its other arrays in float64, with results rounded to the data's precision.
    Unless it ``places`` its results on every device of a mesh, they lie where its operations leave
    them.
    """

    def decorate(function: F) -> F:
        by_xla = compiled(*static, places=places)(function)

        def either_way(leaves: list, arguments: tuple, named: dict[str, Any]) -> Any:
            if under_transform() or not _suits_numpy(leaves, work(*arguments, **named)):
                return by_xla(*arguments, **named)
            start = monotonic()
            with running_at_once(), one_thread():
                given = _read_only(arguments)
                if leaves[0].dtype == np.float32 and widens(*arguments, **named):
                    results = _cast(function(*_widened(given), **named), np.float32)
                else:
                    results = function(*given, **named)
            _count(function, tuple(map(np.shape, leaves)), monotonic() - start)
            if isinstance(leaves[0], Array):
                return jax.device_put(_owned(results[0])), *results[1:]
            return results

        @wraps(function)
        def run(*arguments: Any, **named: Any) -> Any:
            if is_at_once():
                return function(*arguments, **named)
            leaves = jax.tree.leaves(arguments)
            if not on_host(leaves[0]):
                return either_way(leaves, arguments, named)
            with jax.enable_x64(True) if leaves[0].dtype == np.float64 else nullcontext():
                return _owned(either_way(leaves, arguments, named))

        return cast(F, run)

    return decorate


def without_compiling(function: Callable[..., Any], *arrays: Any) -> Any:
    """A few operations on results. JAX would compile each one, for every new shape."""
    if is_at_once():
        return function(*arrays)
    on_device = [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, Array)]
    if on_device and (under_transform() or not all(map(_is_plain, on_device))):
        return function(*jax.tree.map(jnp.asarray, arrays))
    with running_at_once():
        result = function(*_read_only(arrays))
    return jax.device_put(_owned(result)) if on_device else result


def _suits_numpy(leaves: list, work: Work) -> bool:
    way = _forced.get()
    if way == "compiled" or work == NEEDS_JAX:
        return False
    if not all(getattr(leaf, "is_fully_addressable", True) for leaf in leaves):
        return False
    is_large = work.repays_compiling(sum(getattr(leaf, "nbytes", 0) for leaf in leaves))
    is_large = is_large and not (leaves[0].dtype == np.float64 and device_of(None) == "tpu")
    return way == "at-once" or not (isinstance(leaves[0], Array) or is_large)


def _is_plain(array: Array) -> bool:
    """Whether it lies in the host's memory, at no place that the caller chose."""
    return not array.committed and all(d.platform == "cpu" for d in array.devices())


def _read_only(tree: Any) -> Any:
    def view(leaf: Any) -> Any:
        if isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        array = np.asarray(leaf).view()
        array.flags.writeable = False
        return array

    return jax.tree.map(view, tree)


def _cast(tree: Any, dtype: type) -> Any:
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype in (np.float32, float) else a, tree)


def _widened(arguments: tuple) -> Any:
    """The first array may be large, and is widened a piece at a time where it is read."""
    (data, *others), structure = jax.tree.flatten(arguments)
    return jax.tree.unflatten(structure, [data, *_cast(others, float)])


def _owned(results: Any) -> Any:
    """As NumPy arrays of their own. One that is read-only may be the caller's memory, or JAX's."""
    return jax.tree.map(
        lambda a: a if isinstance(a, np.ndarray) and a.flags.writeable else np.array(a), results
    )


@lru_cache(maxsize=64)
def _durations(function: Callable, shapes: tuple) -> list[float]:
    """The count of calls, and their seconds."""
    return [0, 0.0]


def _count(function: Callable, shapes: tuple, seconds: float) -> None:
    spent = _durations(function, shapes)
    spent[:] = spent[0] + 1, spent[1] + seconds
    if spent[0] >= _HINT_CALLS and spent[1] > _HINT_SECONDS and _forced.get() == "auto":
        _hint()


@cache
def _hint() -> None:
    logging.getLogger("jaxreg").warning(
        "jaxreg has spent over a minute on uncompiled calls with the same shapes. They may be "
        "faster under jax.jit, or within `with jaxreg.running('compiled'):`, after one compilation."
    )
