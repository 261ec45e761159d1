"""Minimises many convex functions of one variable at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.batching import while_any

_MOST_STEPS = 200
_FARTHEST = 1e30


class _State(NamedTuple):
    point: Array
    low: Array
    high: Array
    step: Array
    live: Array
    number: Array


def minimise_each(derivatives: Callable[[Array], tuple[Array, Array]], start: Array) -> Array:
    """Newton's method where it is quick, and else growing steps, then bisection.

    ``derivatives`` gives slopes and curvatures. The curvature may be 0, and far from ``start``
    either may overflow.
    """
    eps = jnp.finfo(start.dtype).eps

    def advance(state: _State) -> _State:
        point, (slope, curvature) = state.point, derivatives(state.point)
        too_high = jnp.where(jnp.isnan(slope), state.step > 0, slope > 0)
        low, high = jnp.where(too_high, state.low, point), jnp.where(too_high, point, state.high)
        bracketed, newton = jnp.isfinite(high - low), point - slope / curvature
        stride = jnp.where(state.number == 0, 1, 4 * jnp.abs(state.step))
        safe = jnp.where(bracketed, (low + high) / 2, point + jnp.where(too_high, -stride, stride))
        longest = jnp.where(state.number == 0, 1, jnp.abs(state.step) / 2)
        quick = (low <= newton) & (newton <= high) & (jnp.abs(newton - point) <= longest)
        new = jnp.where(state.live & (slope != 0), jnp.where(quick, newton, safe), point)
        live = (jnp.abs(new - point) > eps * jnp.abs(new)) & (jnp.abs(new) < _FARTHEST)
        live &= state.number < _MOST_STEPS
        return _State(new, low, high, new - point, live, state.number + 1)

    far, live = jnp.full_like(start, jnp.inf), jnp.ones(start.shape, bool)
    first = _State(start, -far, far, jnp.zeros_like(start), live, jnp.int32(0))
    return while_any(lambda state: state.live, advance, first).point
