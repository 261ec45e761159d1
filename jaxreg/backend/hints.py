"""What the engine tells JAX about a value. None of it changes the value."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

from jaxreg.backend.devices import is_spread
from jaxreg.backend.way import identity_at_once, or_at_once, platform

T = TypeVar("T")
F = TypeVar("F", bound=Callable)

_WORTH_FOLDING = 10_000  # elements


@identity_at_once
def stop_gradient(values: T) -> T:
    return lax.stop_gradient(values)


@identity_at_once
def stored(values: T) -> T:
    """Arrays to work out once and keep. XLA would work them out again for each use."""
    return lax.optimization_barrier(values)


def unfolded(vector: Array) -> Array:
    """XLA works out sums and sorts of constants as it compiles, which for long ones is slow."""
    return vector if len(vector) <= _WORTH_FOLDING else stored(vector)


@identity_at_once
def laid_out(matrix: Array) -> Array:
    """Stored row by row. XLA would otherwise transpose X again for each product."""
    if is_spread(matrix.T):  # flattening would mix the devices' rows
        return matrix
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


def stored_transpose(matrix: Array) -> Array | None:
    """A copy for a CPU, whose products are slow on a matrix that lies the other way."""
    return None if platform() == "accelerator" else stored(matrix.T)


def transposes(parts: list[Array]) -> list[Array]:
    """Stored, of some parts of X. An accelerator would transpose all of X to make them."""
    if platform() == "accelerator":
        return [laid_out(part).T for part in parts]
    return stored([part.T for part in parts])


@identity_at_once
def traced_once(function: F) -> F:
    return jax.jit(function)  # type: ignore[return-value]


def not_kept(function: F) -> F:
    """Reverse mode works out its intermediate values again, where it would store them."""
    return or_at_once(function)(jax.checkpoint(function, prevent_cse=False))  # type: ignore[return-value]


@or_at_once(lambda values: not values.any())
def surely_zero(values: Array) -> bool:
    """Known only at once, where it can spare some passes."""
    return False


def labelled(function: F) -> F:
    """Its kernels bear its name, in a profile and in the compiled program."""
    return jax.named_scope(function.__name__)(function)
