"""The least lam at which a generalised lasso has no knots and no coefficients in use.

It is the largest ratio, over all directions from the null fit, of the loss's fall to the penalty's
rise. Any multipliers that balance the null fit's gradient bound it from above, and any direction
from below. Dinkelbach's method raises the lower bound: a fit at that lam gives the next direction.
"""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import while_loop
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured.face import Face, newton_step
from jaxreg.search.structured.outcome import Outcome
from jaxreg.solvers.saddle import Method

_MOST_NEWTON_STEPS = 30
_MOST_FITS = 30
_FIRST_TRIAL = 0.98  # of the upper bound, which is exact if the rows are independent


class Threshold(NamedTuple):
    lam: Array
    direction: Array  # in which the fit leaves the null fit
    subgradient: Array  # the multipliers there, at a lam of 1


def null_face(lane: Lane) -> Face:
    """For a lane at any lam above 0."""
    zeros = xp.zeros(lane.is_used.shape, lane.hinges.level.dtype)
    is_free = ~xp.asarray(lane.penalty.has_kink(zeros)) & lane.is_used
    return Face(is_free, zeros, ~lane.hinges.is_absent)


def null_fit(lane: Lane, method: Method) -> Point:
    """The penalised coefficients are as near 0 as their bounds allow, and the rest are fitted."""
    face, one = null_face(lane), xp.ones((), lane.hinges.level.dtype)

    def step(state: tuple) -> tuple:
        point, _, jitter, count = state
        new = newton_step(lane, face, point, method, jitter).point
        moved = xp.linalg.norm(lane.glm.shift(new.coef - point.coef).ravel()) / lane.glm.unit[0]
        is_sound = xp.isfinite(moved)
        point = Point(*(xp.where(is_sound, a, b) for a, b in zip(new, point, strict=True)))
        is_moving = ~(moved**2 <= xp.finfo(one.dtype).eps * len(lane.glm.weight))
        return point, is_moving, xp.where(is_sound, jitter, 10 * jitter), count + 1

    first = Point(lane.penalty.clip(face.side), xp.zeros_like(lane.hinges.level))
    start = first, xp.ones((), bool), one, xp.int32(0)
    return while_loop(lambda s: s[1] & (s[3] < _MOST_NEWTON_STEPS), step, start)[0]


def threshold(lane: Lane, null: Point, fit_at: Callable[[Array, Point], Outcome]) -> Threshold:
    """``lane`` has a lam of 1, and ``fit_at`` takes another lam and a start."""
    hinges, penalty, eps = lane.hinges, lane.penalty, xp.finfo(null.coef.dtype).eps
    eta = lane.glm.predictor(null.coef)
    downhill, left = lane.glm.neg_grad(eta), lane.neg_grad(eta, null.multipliers)
    by_row = xp.where(hinges.is_absent, 0, xp.abs(null.multipliers) / hinges.high)
    by_feature = xp.where(penalty.has_kink(left), xp.abs(left) / penalty.threshold(left), 0)
    upper = xp.maximum(xp.max(by_row), xp.max(by_feature))
    upper = xp.where(lane.glm.null_deviance[0] > 0, upper, 0)  # A constant y leaves only rounding.

    def step(state: tuple) -> tuple:
        best, trial, start, _, count, _ = state
        point = (found := fit_at(trial, start)).point
        direction = point.coef - null.coef
        excess = hinges.excess(point.coef)
        knots = xp.where(xp.abs(excess) > hinges.rounding(point.coef), excess, 0)
        rise = hinges.penalty(knots)[0] + xp.sum(penalty.value(point.coef))
        ratio = xp.where(
            rise * trial > 64 * eps * found.objective, xp.sum(downhill * direction) / rise, 0
        )
        is_higher = ratio > best.lam * (1 + xp.sqrt(eps))
        best = Threshold(
            xp.where(is_higher, xp.minimum(ratio, upper), best.lam),
            xp.where(is_higher, direction, best.direction),
            point.multipliers / trial,
        )
        goes_on = (is_higher | (best.lam == 0)) & (best.lam < upper * (1 - xp.sqrt(eps)))
        return (
            best,
            xp.where(best.lam > 0, best.lam, trial / 2),
            point,
            goes_on,
            count + 1,
            found.passes,
        )

    blank = Threshold(0 * upper, 0 * null.coef, 0 * null.multipliers)
    start = blank, _FIRST_TRIAL * upper, null, upper > 0, xp.int32(0), upper > 0
    best, *_, is_proved = while_loop(lambda s: s[3] & (s[4] < _MOST_FITS), step, start)
    # If rounding has hidden the last fit's knots, only the upper bound is sure to give a null fit.
    is_upper = (best.lam >= upper * (1 - xp.sqrt(eps))) | (best.lam == 0) | ~is_proved
    subgradient = xp.where(
        is_upper, null.multipliers / xp.where(upper > 0, upper, 1), best.subgradient
    )
    return Threshold(xp.where(is_upper, upper, best.lam), best.direction, subgradient)
