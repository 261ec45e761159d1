"""Proximal gradient steps, with or without momentum."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.problem.penalty import Penalty
from jaxreg.problem.reductions import reduce_rows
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
    return jnp.asarray(np.random.RandomState(0).standard_normal((size, count)), dtype)


def top_curvature(product: Product, size: int, dtype: DTypeLike, steps: int) -> Array:
    """The largest eigenvalue of a Gram matrix with unit diagonal, by power iteration."""

    def one_step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        vector = product(state[0] / state[1])
        squares, largest = reduce_rows(sums=[vector[:, 0] ** 2], maxima=[jnp.abs(vector[:, 0])])
        return vector, jnp.maximum(jnp.sqrt(squares), jnp.maximum(largest, 1))

    return lax.fori_loop(0, steps, one_step, (probes(size, 1, dtype), jnp.ones((), dtype)))[1]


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
        progress, violation = reduce_rows(
            sums=[(new - ahead) * (new - coef)],
            maxima=[jnp.abs(new - ahead) * (curvature + penalty.l2)],
        )
        return Descent(
            jnp.where(moving[None, :], new, coef),
            jnp.where(moving[None, :], coef, state.previous),
            jnp.where(progress < 0, 0, state.age + 1),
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
    length, of_loss, of_penalty = reduce_rows(
        sums=[motion**2, motion * product(motion), penalty.l2 * motion**2]
    )
    length = jnp.where(length == 0, 1, length)
    return of_loss / length, of_penalty / length
