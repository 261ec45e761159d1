"""Finds a dual point near the point that gradient steps have reached.

A dual point needs the gradient of each feature without a kink to balance exactly, which gradient
steps are slow to give. So conjugate gradients correct those features and the multipliers. The
corrected point's certificate bounds the minimum from below, which gives the first point's gap.
"""

from functools import partial
from typing import NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.iterative import by_conjugate_gradients
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate
from jaxreg.certificate.hinged import certify_hinged
from jaxreg.problem.lane import Lane, Point, inner
from jaxreg.search.structured.face import judge_step, safe_length
from jaxreg.search.structured.outcome import Outcome
from jaxreg.search.structured.ties import with_ties

_MOST_CORRECTIONS = 20
_FIRST_SHARE = 0.03  # of the imbalance that the first correction leaves. It may show a large gap.
_NEAR = 10  # times the excess of the rows that are known to be at their kinks

# There are three kinds of correction. An earlier kind gives a smaller gap, and its equations are
# harder to solve. Once conjugate gradients fail within a kind's steps, the search uses the next.
# The first moves only the features, which suits an X that is nearly an identity.
# The second moves each multiplier too, in proportion to the room that it has.
# The third also moves the multipliers that are at their limits, and so may pass those limits.
LAST_KIND = 2
_STIFFNESS = 0, 4, 4  # of a row whose multiplier has all its room, beside a column's curvature of 1
_LEAST_ROOM = 0, 0, 100  # times tol
_MOST_STEPS = 3, 50, 300  # The last kind also gets as many steps as the search has taken.


class Proved(NamedTuple):
    found: Outcome
    first_objective: Array  # before any correction
    estimate: Array  # of the gap
    kind: Array
    recedes: Array


class Attempt(NamedTuple):
    trial: Point
    proved: Proved
    is_corrected: Array  # for each feature
    imbalance: Array  # the norm of their gradients, before the last correction
    n_tries: Array
    goes_on: Array

    @classmethod
    def at(cls, lane: Lane, point: Point, tol: Array, kind: Array) -> Self:
        """The first trial is the point itself, with its ties made exact."""
        first, never = point._replace(coef=_on_kinks(lane, point, tol)), xp.zeros((), bool)
        blank = Outcome.unproved(first)
        proved = Proved(blank, blank.objective, blank.gap, kind, never)
        return cls(first, proved, lane.is_used & never, blank.gap, xp.int32(0), ~never)


def judged(lane: Lane, at: Attempt, tol: Array, most_gap: Array) -> tuple[Attempt, Array, Array]:
    """Certify the trial. The attempts end as soon as they show a gap above ``most_gap``.

    Also returns the gradient that a correction is to balance, and the share that it may leave.
    """
    penalty, coef, is_first = lane.penalty, at.trial.coef, at.n_tries == 0
    proof, found, estimate = _certified(lane, at.trial, at.proved.found, is_first, tol)
    # A feature at a bound is corrected too, once its gradient points away from that bound.
    is_pulled = proof.neg_grad != penalty.nearest_subgradient(coef, proof.neg_grad)
    is_free = penalty.smooth_at(coef) | is_pulled | at.is_corrected
    is_free = is_free & ~xp.asarray(penalty.has_kink(coef)) & lane.is_used
    downhill = xp.where(is_free, proof.neg_grad - penalty.slope(coef, 0 * coef), 0)
    imbalance, largest = xp.sqrt(inner(downhill, downhill)), xp.max(xp.abs(downhill))

    # Even an imbalance within the noise is charged for, and one that does not fall is rounding.
    is_balanced = largest <= proof.noise[0] / xp.where(found.passes, 4, 64)
    is_last = is_balanced | (at.n_tries >= _MOST_CORRECTIONS)
    # Steps that recede go on until they turn short, or show that they never will.
    is_promising = (imbalance < at.imbalance / 2) & (estimate <= most_gap)
    goes_on = ~is_last & (is_promising | at.proved.recedes)
    share = _FIRST_SHARE ** (at.n_tries + 1).astype(coef.dtype)
    share = xp.clip(proof.noise[0] / 256 / largest, share, _FIRST_SHARE)
    first_objective = xp.where(is_first, found.objective, at.proved.first_objective)
    proved = at.proved._replace(found=found, first_objective=first_objective, estimate=estimate)
    return Attempt(at.trial, proved, is_free, imbalance, at.n_tries + 1, goes_on), downhill, share


def corrected(
    lane: Lane, at: Attempt, downhill: Array, share: Array, tol: Array, n_steps: Array
) -> Attempt:
    """The next trial, after a search of ``n_steps``. If the correction fails, the same trial with
    the next kind. Under ``vmap`` it also runs for finished members, whose proofs must stand."""
    kind = at.proved.kind
    trial, recedes = _newton_step(
        lane, at.trial, at.is_corrected, downhill, share, tol, kind, n_steps
    )
    has_failed = at.goes_on & ~xp.isfinite(xp.sum(trial.coef))
    return at._replace(
        trial=jax.tree.map(partial(xp.where, has_failed), at.trial, trial),
        proved=at.proved._replace(
            kind=xp.minimum(kind + has_failed, LAST_KIND),
            recedes=xp.where(at.goes_on, recedes & ~has_failed, at.proved.recedes),
        ),
        imbalance=xp.where(has_failed, xp.inf, at.imbalance),
        goes_on=at.goes_on & ~(has_failed & (kind == LAST_KIND)),
    )


def _certified(
    lane: Lane, trial: Point, found: Outcome, is_first: Array, tol: Array
) -> tuple[Certificate, Outcome, Array]:
    """The trial's certificate, the outcome in its light, and what the gap would be if the trial's
    gradients were balanced."""
    hinges, (coef, multipliers) = lane.hinges, trial
    # Multipliers beyond their limits are those of a stronger penalty, whose minimum is at most that
    # many times as large.
    strength = xp.max(xp.where(hinges.is_absent, 0, xp.abs(multipliers) / hinges.high), initial=1)
    stronger = hinges._replace(low=strength * hinges.low, high=strength * hinges.high)
    proof = certify_hinged(lane._replace(hinges=stronger), trial)
    own = Outcome.of(trial, proof, tol)

    rounding = 8 * xp.finfo(coef.dtype).eps * own.objective
    gap = xp.fmin(found.gap, found.objective - (own.objective - own.gap) / strength + rounding)
    allowed = proof._replace(objective=found.objective[None]).allowed_gap(tol, lane.glm.total)
    # Without hinges a corrected point may be returned itself, as it always is for ridge.
    may_return = xp.all(lane.penalty.clip(coef) == coef) & (not hinges.matrix.blocks)
    is_returned = is_first | (may_return & (own.objective <= found.objective))
    found = own.or_else(is_returned, found._replace(gap=gap, passes=gap <= allowed[0]))

    excess = hinges.excess(coef)
    with_lines = own.objective - stronger.penalty(excess)[0] + inner(multipliers, excess)
    return proof, found, found.objective - with_lines / strength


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


def _newton_step(
    lane: Lane,
    point: Point,
    is_free: Array,
    downhill: Array,
    share: Array,
    tol: Array,
    kind: Array,
    n_steps: Array,
) -> tuple[Point, Array]:
    """A Newton step that leaves a ``share`` of the imbalance, or NaN. Also whether it recedes."""
    hinges, glm, (coef, multipliers) = lane.hinges, lane.glm, point
    full_stiffness, least_room = xp.asarray([_STIFFNESS, _LEAST_ROOM], coef.dtype)[:, kind]
    room = xp.minimum(hinges.high - multipliers, multipliers - hinges.low) / hinges.high
    stiffness = full_stiffness * xp.where(hinges.is_absent, 0, xp.maximum(room, least_room * tol))
    eta, ridge = glm.predictor(coef), lane.penalty.curvature(coef)
    model, mean_curvature = glm.model(eta, None)

    def product(move: Array) -> Array:
        total = model.apply(move) * mean_curvature[None, :] + ridge * move
        total = total + hinges.matrix.transposed_dot(stiffness * hinges.matrix.dot(move))
        return xp.where(is_free, total, 0)

    diagonal = (ridge + mean_curvature[None, :])[:, 0]
    most_steps = xp.asarray(_MOST_STEPS, xp.int32)[kind] + n_steps * (kind == LAST_KIND)
    move = by_conjugate_gradients(product, diagonal, share, most_steps)(downhill)
    length, recedes = xp.ones((), eta.dtype), xp.zeros((), bool)
    if not glm.loss.is_quadratic:
        shift, fall = glm.shift(move), inner(move, downhill)
        length = safe_length(glm, eta, shift, fall, length)
        recedes = judge_step(lane, (model, mean_curvature), eta, move, shift, fall)[1]
    multipliers = multipliers + stiffness * hinges.matrix.dot(length * move)
    return Point(coef + length * move, multipliers), recedes
