"""Finds a dual point near the point that gradient steps have reached.

A dual point needs the gradient of each feature without a kink to balance exactly, which gradient
steps are slow to give. So conjugate gradients correct those features and the multipliers. The
corrected point's certificate bounds the minimum from below, which gives the first point's gap.
"""

from functools import partial
from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import if_any, while_loop
from jaxreg.backend.way import xp
from jaxreg.certificate.hinged import certify_hinged
from jaxreg.problem.lane import Lane, Point, inner
from jaxreg.search.structured.face import judge_step, safe_length
from jaxreg.search.structured.outcome import Outcome
from jaxreg.search.structured.ties import with_ties
from jaxreg.solvers.conjugate import by_conjugate_gradients

_MOST_CORRECTIONS = 10
_FIRST_SHARE = 0.03  # of the imbalance that the first correction leaves. It may show a large gap.
_STIFFNESS = 4  # of a row whose multiplier has all its room, beside a column's curvature of 1
# With some multipliers fixed at their limits, the equations can be nearly singular. If a few steps
# of conjugate gradients do not solve them, every multiplier is taken to have this much room.
_LEAST_ROOM = 100  # times tol
_FEW_STEPS = 50
_NEAR = 10


class _Attempt(NamedTuple):
    trial: Point
    found: Outcome
    is_corrected: Array  # for each feature
    imbalance: Array  # the norm of their gradients, before the last correction
    estimate: Array  # of the gap
    n_tries: Array
    is_eased: Array  # whether multipliers at their limits may move too
    goes_on: Array
    recedes: Array


def proved(
    lane: Lane, point: Point, tol: Array, hope: Array, effort: Array
) -> tuple[Outcome, Array, Array]:
    """The point with its ties made exact, an estimate of its gap, and whether the loss recedes.

    The corrections end as soon as they show that the gap is above ``hope``.
    """
    hinges, penalty = lane.hinges, lane.penalty

    def attempt(at: _Attempt) -> _Attempt:
        (coef, multipliers), found = at.trial, at.found
        # Corrected multipliers may pass their limits. They are then those of a stronger penalty,
        # whose minimum is at most that many times as large.
        strength = xp.max(
            xp.where(hinges.is_absent, 0, xp.abs(multipliers) / hinges.high), initial=1
        )
        stronger = hinges._replace(low=strength * hinges.low, high=strength * hinges.high)
        proof = certify_hinged(lane._replace(hinges=stronger), at.trial)
        own = Outcome.of(at.trial, proof, tol)
        # Without hinges a corrected point may be returned itself, as it always is for ridge.
        may_return = xp.all(penalty.clip(coef) == coef) & (not hinges.matrix.blocks)
        is_returned = (at.n_tries == 0) | (may_return & (own.objective <= found.objective))
        rounding = 8 * xp.finfo(coef.dtype).eps * own.objective
        gap = xp.fmin(found.gap, found.objective - (own.objective - own.gap) / strength + rounding)
        allowed = proof._replace(objective=found.objective[None]).allowed_gap(tol, lane.glm.total)
        found = own.or_else(is_returned, found._replace(gap=gap, passes=gap <= allowed[0]))
        excess = hinges.excess(coef)
        lines = own.objective - stronger.penalty(excess)[0] + inner(multipliers, excess)
        estimate = found.objective - lines / strength

        # A feature at a bound is corrected too, once its gradient points away from that bound.
        is_pulled = proof.neg_grad != penalty.nearest_subgradient(coef, proof.neg_grad)
        is_free = penalty.smooth_at(coef) | is_pulled | at.is_corrected
        is_free = is_free & ~xp.asarray(penalty.has_kink(coef)) & lane.is_used
        downhill = xp.where(is_free, proof.neg_grad - penalty.slope(coef, 0 * coef), 0)
        imbalance, largest = xp.sqrt(inner(downhill, downhill)), xp.max(xp.abs(downhill))
        goes_on = (largest > proof.noise[0] / xp.where(found.passes, 4, 64)) & (estimate <= hope)
        # An imbalance that does not fall has met rounding.
        goes_on &= (imbalance < at.imbalance / 2) & (at.n_tries < _MOST_CORRECTIONS)
        share = _FIRST_SHARE ** (at.n_tries + 1).astype(coef.dtype)
        share = xp.clip(proof.noise[0] / 256 / largest, share, _FIRST_SHARE)
        least_room, most_steps = (
            _LEAST_ROOM * tol * at.is_eased,
            _FEW_STEPS + (effort + 5 * _FEW_STEPS) * at.is_eased,
        )
        correct = partial(
            _corrected, lane, at.trial, is_free, downhill, share, most_steps, least_room
        )
        trial, recedes = if_any(goes_on, correct, (at.trial, at.recedes))
        has_failed = ~xp.isfinite(xp.sum(trial.coef))
        return _Attempt(
            trial=Point(
                *(xp.where(has_failed, old, new) for old, new in zip(at.trial, trial, strict=True))
            ),
            found=found,
            is_corrected=is_free,
            imbalance=xp.where(has_failed, xp.inf, imbalance),
            estimate=estimate,
            n_tries=at.n_tries + 1,
            is_eased=at.is_eased | has_failed,
            goes_on=goes_on & ~(has_failed & at.is_eased),
            recedes=recedes,
        )

    first = point._replace(coef=_on_kinks(lane, point, tol))
    blank, never = Outcome.unproved(first), xp.zeros((), bool)
    start = _Attempt(
        first, blank, lane.is_used & never, blank.gap, blank.gap, xp.int32(0), never, ~never, never
    )
    end = while_loop(lambda at: at.goes_on, attempt, start)
    return end.found, end.estimate, end.recedes & (end.n_tries > _MOST_CORRECTIONS)


def _on_kinks(lane: Lane, point: Point, tol: Array) -> Array:
    """With exact ties and zeros.

    Where the multipliers are not unique, gradient steps can leave one at its limit although its row
    is at the kink. Such a row is as near to the kink as those whose multipliers show it.
    """
    (coef, multipliers), hinges = point, lane.hinges
    if not hinges.matrix.blocks:
        return coef
    distance, is_inside = xp.abs(hinges.excess(coef)), hinges.is_inside(multipliers)
    near, size = _NEAR * xp.max(xp.where(is_inside, distance, 0)), xp.max(xp.abs(coef))
    near = xp.minimum(xp.maximum(near, tol * size / _NEAR), xp.sqrt(tol) * size / 100)
    low, high = lane.penalty.piece(coef, coef)
    coef = xp.where(coef - low <= near, low, xp.where(high - coef <= near, high, coef))
    return with_ties(lane, coef, is_inside | ((distance <= near) & ~hinges.is_absent))


def _corrected(
    lane: Lane,
    point: Point,
    is_free: Array,
    downhill: Array,
    share: Array,
    most_steps: Array,
    least_room: Array,
) -> tuple[Point, Array]:
    """A Newton step in which each multiplier changes in proportion to the room that it has."""
    hinges, glm, (coef, multipliers) = lane.hinges, lane.glm, point
    room = xp.minimum(hinges.high - multipliers, multipliers - hinges.low)
    stiffness, eta = (
        xp.where(hinges.is_absent, 0, xp.maximum(room / hinges.high, least_room)) * _STIFFNESS,
        glm.predictor(coef),
    )
    (model, mean_curvature), ridge = glm.model(eta, None), lane.penalty.curvature(coef)

    def product(move: Array) -> Array:
        push = model.apply(move) * mean_curvature[None, :] + ridge * move
        push = push + hinges.matrix.transposed_dot(stiffness * hinges.matrix.dot(move))
        return xp.where(is_free, push, 0)

    diagonal = (ridge + mean_curvature[None, :])[:, 0]
    move = by_conjugate_gradients(product, diagonal, share, most_steps)(downhill)
    length, recedes = xp.ones((), eta.dtype), xp.zeros((), bool)
    if not glm.loss.is_quadratic:
        shift, fall = glm.shift(move), inner(move, downhill)
        length = safe_length(glm, eta, shift, fall, length)
        recedes = judge_step(lane, (model, mean_curvature), eta, move, shift, fall)[1]
    multipliers = multipliers + stiffness * hinges.matrix.dot(length * move)
    return Point(coef + length * move, multipliers), recedes
