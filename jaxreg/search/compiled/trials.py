"""How far to go along a Newton step, when coefficients meet kinks or bounds on the way.

Stopping at the first such *edge* always lowers the objective. A longer step, in which each
coefficient stops at its own edge, often does better. One product tries a few lengths at once.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Hessian
from jaxreg.penalties.interface import Penalty

_LENGTHS = 1.0, 0.5, 0.2  # as shares of a whole step
_CURVED_LENGTHS = 1.0, 0.4, 0.1, 3.0  # for a penalty whose quadratic model is not exact
_GRADIENT_STEPS = 1 / 4, 1 / 64  # which gain something where that model misleads
_NEARLY = 0.7  # of the best trial's gain, for which the Newton step is preferred
_UNMOVED = 1e-3  # of the way to an edge


class Step(NamedTuple):
    coef: Array  # where it starts
    neg_grad: Array
    slope: Array  # downhill, on the face
    direction: Array
    to_edge: Array  # the length at which each coefficient meets its edge
    edge: Array
    inverse_first_edge: Array  # for each lane, 1 over the least of those lengths
    is_sound: Array  # whether the factorisation succeeded


class Choice(NamedTuple):
    coef: Array
    hessian_product: Array  # the Hessian times the move
    is_blocked: Array  # which coefficients have stopped at their edges
    is_whole: Array
    has_failed: Array


def best_step(
    hessian: Hessian, penalty: Penalty, step: Step, noise: Array, is_singular: Array
) -> Choice:
    coef, eps, is_whole = step.coef, xp.finfo(step.coef.dtype).eps, step.inverse_first_edge <= 1
    longer = _CURVED_LENGTHS if penalty.is_curved else () if penalty.is_dense else _LENGTHS
    others = xp.asarray([0, *longer], coef.dtype)
    lengths = xp.where(
        others[None, :] == 0, 1 / xp.maximum(step.inverse_first_edge, 1)[:, None], others[None]
    )
    is_blocked = step.to_edge[..., None] <= lengths[None] * (1 + 4 * eps)
    unblocked = coef[..., None] + step.direction[..., None] * lengths[None]
    trials = xp.where(is_blocked, step.edge[..., None], unblocked)
    if penalty.is_curved:
        trials = xp.concatenate([trials, _gradient_steps(penalty, step)], axis=-1)
        is_blocked = xp.pad(is_blocked, ((0, 0), (0, 0), (0, len(_GRADIENT_STEPS))))
    moves = trials - coef[..., None]
    hessian_products = hessian.apply(moves.reshape(len(coef), -1)).reshape(moves.shape)

    def chosen(best: Array, arrays: tuple[Array, ...]) -> list[Array]:
        index = xp.broadcast_to(best[None, :], coef.shape).astype(xp.int32)
        return [lax.select_n(index, *jnp.unstack(array, axis=-1)) for array in arrays]

    if penalty.is_curved:
        best, has_failed = _by_objective(penalty, step, trials, hessian_products, noise)
        return Choice(
            *chosen(best, (trials, hessian_products, is_blocked)),
            is_whole & (best == 0),
            has_failed,
        )  # type: ignore[call-arg]

    curving = (hessian_products + penalty.slope_change(coef, trials)) / 2
    rise, fall = reduce_rows(sums=[moves * curving, moves * step.slope[..., None]])
    best = xp.where(is_whole, 0, xp.argmax(fall - rise, axis=-1) if longer else 0)
    (length,), (hessian_product,) = (
        chosen(best, (xp.broadcast_to(lengths[None], trials.shape),)),
        chosen(best, (hessian_products,)),
    )
    is_blocked = step.to_edge <= length * (1 + 4 * eps)
    new = xp.where(is_blocked, step.edge, coef + length * step.direction)
    rise, fall = rise[:, 0], fall[:, 0]
    if hessian.holds_gram and penalty.is_convex:
        # Rounding can give a singular Gram matrix a small negative eigenvalue. The objective is
        # then unbounded along that eigenvector, so step back to its stationary point.
        back = fall / (2 * rise)
        goes_back = (
            is_singular & (rise < 0) & (back < 0) & (step.inverse_first_edge * -back < _UNMOVED)
        )
        new = xp.where(goes_back[None, :], penalty.clip(coef + back[None, :] * step.direction), new)
        hessian_product = xp.where(goes_back, back, 1)[None, :] * hessian_product
    return Choice(
        new, hessian_product, is_blocked, is_whole, ~(step.is_sound & (fall - rise >= -(noise**2)))
    )


def _gradient_steps(penalty: Penalty, step: Step) -> Array:
    coef, lengths = step.coef, (xp.full_like(step.coef[:1], t) for t in _GRADIENT_STEPS)
    ends = [penalty.clip(penalty.prox(coef + t * step.neg_grad, t, coef)) for t in lengths]
    return xp.stack(ends, axis=-1)


def _by_objective(
    penalty: Penalty, step: Step, trials: Array, hessian_products: Array, noise: Array
) -> tuple[Array, Array]:
    """The first trial, unless another clearly beats it. Also whether they have all failed."""
    coef, count, moves = step.coef, trials.shape[-1], trials - step.coef[..., None]
    each = penalty.lanes(xp.repeat(xp.arange(coef.shape[1]), count))
    change = each.change(xp.repeat(coef, count, axis=1), trials.reshape(len(coef), -1))
    fall = moves * (step.neg_grad[..., None] - hessian_products / 2) - change.reshape(moves.shape)
    gains, distance = reduce_rows(sums=[fall, xp.abs(moves)])
    gains = xp.where(xp.isfinite(gains), gains, -xp.inf)
    top, rounding = xp.max(gains, axis=-1), noise * (noise + distance[:, 0] / 8)
    is_first = gains[:, 0] + rounding >= xp.maximum(_NEARLY * top, 0)
    return xp.where(is_first, 0, xp.argmax(gains, axis=-1)), ~is_first & ~(top > 0)
