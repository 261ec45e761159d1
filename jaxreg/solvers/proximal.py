"""Proximal gradient steps, with or without momentum."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.problem.penalty import Penalty
from jaxreg.solvers.batching import while_any

Product = Callable[[Array], Array]


class Descent(NamedTuple):
    coef: Array
    previous: Array
    age: Array  # steps since the momentum last restarted
    steps: Array
    violation: Array  # as the last step saw it

    @classmethod
    def at_rest(cls, coef: Array) -> Self:
        zeros = jnp.zeros(coef.shape[1], coef.dtype)
        return cls(coef, coef, zeros, zeros.astype(jnp.int32), zeros + jnp.inf)


def probes(size: int, count: int, dtype: DTypeLike) -> Array:
    """Fixed vectors of mean square 1 that no structure in the data is likely to be normal to."""
    phase = jnp.arange(1, size * count + 1, dtype=jnp.uint32).reshape(size, count)
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        phase *= np.uint32(multiplier)
        phase ^= phase >> 15
    return (phase.astype(dtype) / 2.0**32 - 0.5) * 12**0.5


def top_curvature(product: Product, start: Array, steps: int) -> Array:
    """The largest eigenvalue of a Gram matrix with unit diagonal, by power iteration."""

    def norm(vector: Array) -> Array:
        return jnp.maximum(jnp.sqrt(jnp.sum(vector**2)), 1)

    return norm(lax.fori_loop(0, steps, lambda _, v: product(v / norm(v)), start))


def descend(
    product: Product,
    penalty: Penalty,
    state: Descent,
    pull: Array,
    curvature: Array,
    *,
    limit: Array,
    target: Array | float,
    momentum: bool = True,
    steps_per_check: int = 1,
) -> Descent:
    """Step each lane until its violation meets ``target`` or it has taken ``limit`` steps.

    ``pull`` is the pull at ``state.coef``. Products only correct it, so their rounding error
    shrinks with the distance left to go.
    """
    origin, step = state.coef, 1 / curvature

    def live(state: Descent) -> Array:
        return (state.steps < limit) & (state.violation > target)

    def one_step(_: int, state: Descent) -> Descent:
        coef, moving = state.coef, live(state)
        ahead = coef
        if momentum:
            ahead += (state.age / (state.age + 3))[None, :] * (coef - state.previous)
        new = penalty.prox(ahead + step * (pull - product(ahead - origin)), step)
        uphill = jnp.sum((new - ahead) * (new - coef), axis=0) < 0
        violation = jnp.max(jnp.abs(new - ahead) * (curvature + penalty.l2), axis=0)
        return Descent(
            jnp.where(moving[None, :], new, coef),
            jnp.where(moving[None, :], coef, state.previous),
            jnp.where(uphill, 0, state.age + 1),
            state.steps + moving,
            jnp.where(moving, violation, state.violation),
        )

    def some_steps(state: Descent) -> Descent:
        return lax.fori_loop(0, steps_per_check, one_step, state, unroll=steps_per_check == 1)

    return while_any(live, some_steps, state)


def curvature_along_motion(
    product: Product, penalty: Penalty, state: Descent
) -> tuple[Array, Array]:
    """The curvatures of the loss and of the penalty along the last step, or 0 if there was none.

    Late steps follow the flattest directions, so the sum estimates the smallest curvature. If the
    step size was too long they follow the steepest, and the first value shows it.
    """
    motion = state.coef - state.previous
    length = jnp.sum(motion**2, axis=0)
    length = jnp.where(length == 0, 1, length)
    of_loss = jnp.sum(motion * product(motion), axis=0)
    return of_loss / length, jnp.sum(penalty.l2 * motion**2, axis=0) / length
