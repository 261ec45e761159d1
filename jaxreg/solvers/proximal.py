"""Proximal gradient steps with backtracking, with or without momentum.

Steps are held as a move away from a base point. Rounding error is then a share of that move, so
float32 steps can improve a float64 answer.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import scan, while_any
from jaxreg.backend.hints import labelled, stored
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Local
from jaxreg.solvers.momentum import Method

_MARGIN = 1.1  # measured curvatures come out this much too low
_AFTER_OVERFLOW = 16  # times the curvature that was assumed


class Point(NamedTuple):
    move: Array
    push: Array  # Z'Z move, by which the negative gradient has fallen


class Descent(NamedTuple):
    point: Point
    before: Point  # one step earlier
    steepest: Array  # the loss's largest curvature so far, in any lane; the step is its inverse
    flattest: Array  # the objective's smallest in each lane, which late steps reveal
    age: Array  # steps since the momentum last restarted
    steps: Array
    violation: Array

    @classmethod
    def at_rest(
        cls, shape: tuple[int, ...], dtype: DTypeLike, steepest: Array, violation: Array
    ) -> Self:
        zeros, here = xp.zeros(shape[1], dtype), Point(*[xp.zeros(shape, dtype)] * 2)
        unknown, steps = zeros + xp.inf, zeros.astype(xp.int32)
        return cls(
            here,
            here,
            steepest.astype(dtype),
            unknown,
            zeros,
            steps,
            (zeros + violation).astype(dtype),
        )

    def rebased(self) -> Self:
        """The same momentum, for a base at the present point."""
        here = Point(*map(xp.zeros_like, self.point))
        return self._replace(point=here, before=Point(*map(xp.subtract, self.before, self.point)))


def descend(
    product: Callable[[Array], Array],
    base: Local,
    start: Descent,
    allowance: Callable[[Descent], Array],
    *,
    ceiling: Array | float,
    steps_per_check: int,
    method: Method,
) -> Descent:
    """Step each lane while its ``allowance`` of steps is positive.

    A check costs several steps, so an even number of steps run unchecked in a burst. No curvature
    of the loss exceeds ``ceiling``.
    """
    number = np.arange(steps_per_check, dtype=np.int32).reshape(-1, 2, 1)

    def burst(state: Descent) -> Descent:
        count = xp.clip(allowance(state), 0, steps_per_check)
        age = state.age[None, None, :] + number.astype(state.age.dtype)
        length, carry = method.rates(age, (state.flattest / state.steepest)[None, None, :])
        # A lane with few steps left takes the last ones, which the check sees.
        active = number >= steps_per_check - count[None, None, :]

        @labelled
        def gradient_step(point: Point, before: Point, step: Array, carry: Array) -> Point:
            foreseen = point.push + (method.foresight * carry) * (point.push - before.push)
            ahead = point.move + carry * (point.move - before.move) - step * foreseen
            move = base.prox(ahead, step, point.move)
            return Point(move, product(move))

        # In pairs, each point overwrites the one before the last, and nothing is copied.
        def two_steps(points: tuple[Point, Point], rates: tuple) -> tuple[tuple, None]:
            between = gradient_step(*points, *(rate[:1] for rate in rates))
            return (gradient_step(between, points[0], *(rate[1:] for rate in rates)), between), None

        rates = xp.where(active, length / state.steepest, 0), xp.where(active, carry, 0)
        (point, before), _ = scan(two_steps, (state.point, state.before), rates)
        return checked(base, state, point, before, count, ceiling, method.too_long)

    return while_any(lambda state: allowance(state) > 0, burst, start)


def checked(
    base: Local,
    state: Descent,
    point: Point,
    before: Point,
    count: Array,
    ceiling: Array | float,
    too_long: float,
) -> Descent:
    """Learn from a burst's last step, and take the burst back where long steps did harm."""
    last, slope = Point(*map(xp.subtract, point, before)), base.violation(*point)
    length, push, work, curvature, progress, violation = reduce_rows(
        sums=[
            last.move**2,
            xp.where(last.move == 0, 0, last.push) ** 2,
            last.move * last.push,
            last.move * base.hessian_times(*last),
            last.move * slope,
        ],
        maxima=[xp.abs(slope)],
    )
    # Unlike `work / length`, this shows a steep direction that a drift along flat ones would hide.
    met = push / (xp.abs(work) + xp.sqrt(push) * xp.sqrt(length) / 10)
    met = xp.where(xp.isfinite(length + push), met, _AFTER_OVERFLOW * state.steepest)
    met = xp.minimum(xp.where(met > 0, met, 0), ceiling)
    taken = (count > 0) & (~(met > too_long * state.steepest) | (violation < state.violation))
    flatter = taken & (curvature > 0) & (curvature < state.flattest * length)
    if_taken: Callable = partial(xp.where, stored(taken)[None, :])
    return Descent(
        Point(*map(if_taken, point, state.point)),
        Point(*map(if_taken, before, state.point)),
        xp.maximum(xp.minimum(_MARGIN * xp.max(met), ceiling), state.steepest),
        xp.where(flatter, curvature / length, state.flattest),
        xp.where(taken & (progress >= 0), state.age + count.astype(state.age.dtype), 0),
        state.steps + taken * count,
        xp.where(taken, violation, state.violation),
    )
