"""Bad values, found within a program and reported from outside it."""

from collections.abc import Callable

import jax
from jax import Array

from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp

Faults = dict[str, Array]
"""Error messages, each with whether it applies: a flag that broadcasts against (L, T).

Values cannot raise under ``jit``, so they are checked in the program and reported from outside.
The number that starts a message puts causes ahead of their effects.
"""


def fault_unless(rank: int, message: str, allowed: Array) -> Faults:
    """A fault of every fit, unless all is ``allowed``."""
    return fault_where(rank, message, any_row(~allowed.ravel()) if allowed.ndim else ~allowed)


def fault_where(rank: int, message: str, found: Array) -> Faults:
    return {f"{rank} {message}": found}


def unless_positive(name: str, value: Array, *, or_zero: bool = False) -> Faults:
    allowed = xp.isfinite(value) & ((value >= 0) if or_zero else (value > 0))
    wanted = "not negative" if or_zero else "positive"
    return fault_unless(0, f"{name} must be finite and {wanted}", allowed)


def unless_elementwise(
    rank: int, message: str, function: Callable[..., Array], *at: Array
) -> Faults:
    """A spot check that a JAX function of vectors gives each element what it would get alone."""
    together = function(*at)
    alone = jax.vmap(function)(*(vector[:, None] for vector in at))[:, 0]
    slack = xp.sqrt(xp.finfo(together.dtype).eps) * (xp.abs(alone) + 1e-3)
    return fault_unless(rank, message, ~(xp.abs(together - alone) > slack))


def any_fault(faults: Faults, shape: tuple[int, ...]) -> Array:
    found = xp.zeros(shape, bool)
    for flag in faults.values():
        found = found | xp.broadcast_to(flag, shape)
    return found


def nan_where(invalid: Array, like: Array) -> Array:
    """NaN or 1. Multiplying by it spoils the derivatives too, which ``where`` would not."""
    return xp.where(invalid, xp.nan, 1).astype(like.dtype)
