"""Proximal gradient steps for a block of lanes, in bursts with a check after each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxreg.backend.control import fold
from jaxreg.backend.hints import labelled
from jaxreg.backend.packing import while_packed
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Local
from jaxreg.solvers.momentum import Momentum
from jaxreg.solvers.proximal import Descent, Point, checked


class Target(NamedTuple):
    """A lane stops at its ``limit`` of steps, or once its violation is small enough."""

    limit: Array
    enough: Array  # for the gap
    error: Array  # that the coefficients may have, which is the violation over the least curvature
    floor: Array  # below which it stops anyway

    def is_reached(self, state: Descent) -> Array:
        violation = xp.fmax(xp.fmin(self.enough, self.error * state.flattest), self.floor)
        return (state.steps > 0) & ~(state.violation > violation)


class _State(NamedTuple):
    """The fields that change come first, so that they are packed into one array."""

    descent: Descent
    has_diverged: Array  # and so starts again from the base
    n_steps: Array  # in the next burst
    first_violation: Array
    target: Target


def descend(
    product: Callable[[Array], Array],
    base: Local,
    start: Descent,
    target: Target,
    *,
    ceiling: Array | float,
    steps_per_check: int,
    momentum: Momentum,
    unroll: int = 2,
) -> Descent:
    """``product`` multiplies by the loss's Hessian, no curvature of which exceeds ``ceiling``.

    To ``unroll`` two steps saves copying the point at each, but compiles the product twice.
    """
    number = np.arange(steps_per_check, dtype=np.int32)[:, None]

    @labelled
    def gradient_step(points: tuple[Point, Point], rates: Array) -> tuple[Point, Point]:
        (point, before), (length, carry, is_reset) = points, (rates[:1], rates[1:2], rates[2:] > 0)
        # A point that diverged may be NaN, which multiplying by 0 would not remove.
        move, hessian_product = (
            xp.where(is_reset, 0, now + xp.where(carry > 0, share * (now - last), 0))
            for now, last, share in zip(
                point, before, (carry, momentum.foresight * carry), strict=True
            )
        )
        move = base.prox(move - length * hessian_product, length, xp.where(is_reset, 0, point.move))
        return Point(move, product(move)), point

    def burst(state: _State) -> _State:
        descent, count = state.descent, state.n_steps
        age = descent.age[None, :] + number.astype(descent.age.dtype)
        length, carry = momentum.rates(age, (descent.flattest / descent.steepest)[None, :])
        # A lane with few steps left takes the last ones, which the check sees.
        is_active = number >= steps_per_check - count[None, :]
        has_diverged = state.has_diverged[None, :]
        rates = [
            xp.where(is_active, length / descent.steepest, 0),
            xp.where(is_active & ~(has_diverged & (number < 2)), carry, 0),
            (has_diverged & (number == 0)).astype(age.dtype),
        ]
        point, before = fold(
            gradient_step, (descent.point, descent.before), xp.stack(rates, axis=1), unroll
        )
        descent = descent._replace(violation=state.first_violation)
        descent, has_diverged = checked(
            base, descent, point, before, count, ceiling, momentum.too_long
        )
        count = next_count(descent, state.target, has_diverged)
        return state._replace(descent=descent, has_diverged=has_diverged, n_steps=count)

    def next_count(descent: Descent, target: Target, has_diverged: Array) -> Array:
        count = xp.clip(target.limit - descent.steps, 0, steps_per_check)
        return xp.where(target.is_reached(descent) & ~has_diverged, 0, count)

    never = xp.zeros(len(start.age), bool)
    first = _State(start, never, next_count(start, target, never), start.violation, target)
    return while_packed(lambda state: state.n_steps > 0, burst, first).descent
