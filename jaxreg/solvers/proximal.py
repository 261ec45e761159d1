"""Proximal gradient steps with backtracking, with or without momentum."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.problem.batching import while_any
from jaxreg.problem.penalty import Penalty
from jaxreg.problem.reductions import reduce_rows

Product = Callable[[Array], Array]

_TOO_LONG = 1.25  # on a quadratic, FISTA is stable for steps up to 4/3 of 1 / curvature


class Descent(NamedTuple):
    coef: Array
    pull: Array
    ahead: Array  # where the momentum points, and the next step starts
    pull_ahead: Array
    steepest: Array  # the loss's largest curvature so far; the step size is its inverse
    flattest: Array  # the objective's smallest, which late steps reveal
    age: Array  # steps since the momentum last restarted
    steps: Array
    violation: Array

    @classmethod
    def at_rest(cls, coef: Array, pull: Array, steepest: Array | float = 1.0) -> Self:
        zeros = jnp.zeros(coef.shape[1], coef.dtype)
        unknown, steps = zeros + jnp.inf, zeros.astype(jnp.int32)
        return cls(coef, pull, coef, pull, zeros + steepest, unknown, zeros, steps, unknown)


def descend(
    product: Product,
    penalty: Penalty,
    start: Descent,
    live: Callable[[Descent], Array],
    *,
    ceiling: Array | float,
    momentum: bool = True,
    steps_per_check: int = 1,
) -> Descent:
    """Step each lane while it is ``live``. No curvature of the loss exceeds ``ceiling``.

    Products only correct the starting pull, so their rounding error shrinks with the distance
    left to go. The pull is linear, so each step needs one, at its end, which also shows the
    curvature that it met.
    """

    def one_step(_: int, state: Descent) -> Descent:
        step = (1 / state.steepest)[None, :]
        new = penalty.prox(state.ahead + step * state.pull_ahead, step)
        pull = start.pull - product(new - start.coef)
        stride, motion = new - state.ahead, new - state.coef
        stride_square, stride_bend, motion_square, motion_bend, progress, violation = reduce_rows(
            sums=[
                stride**2,
                stride * (state.pull_ahead - pull),
                motion**2,
                motion * (state.pull - pull + penalty.l2 * motion),
                stride * motion,
            ],
            maxima=[jnp.abs(pull - penalty.nearest_subgradient(new, pull))],
        )
        moving = live(state)
        met = jnp.minimum(stride_bend / stride_square, ceiling)
        taken = moving & ~(met > _TOO_LONG * state.steepest)
        age = jnp.where(taken & (progress >= 0) & momentum, state.age + 1, 0)
        carry = (age / (age + 3))[None, :]
        coef = jnp.where(taken[None, :], new, state.coef)
        pull = jnp.where(taken[None, :], pull, state.pull)
        flatter = taken & (motion_bend > 0) & (motion_bend < state.flattest * motion_square)
        return Descent(
            coef,
            pull,
            coef + carry * (coef - state.coef),
            pull + carry * (pull - state.pull),
            jnp.where(moving & (met > state.steepest), met, state.steepest),
            jnp.where(flatter, motion_bend / motion_square, state.flattest),
            age,
            state.steps + taken,
            jnp.where(taken, violation, state.violation),
        )

    def some_steps(state: Descent) -> Descent:
        return lax.fori_loop(0, steps_per_check, one_step, state, unroll=steps_per_check == 1)

    return while_any(live, some_steps, start)
