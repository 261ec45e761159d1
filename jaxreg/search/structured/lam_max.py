"""The least lam at which a generalised lasso has no knots and no coefficients in use.

It is the largest ratio, over all directions from the null fit, of the loss's fall to the penalty's
rise. Any multipliers that balance the null fit's gradient bound it from above, and any direction
from below. Dinkelbach's method raises the lower bound: a fit at that lam gives the next direction.
"""

from typing import NamedTuple, Self

from jax import Array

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


class NullSearch(NamedTuple):
    """Newton steps towards the null fit, in which the penalised coefficients are as near 0 as their
    bounds allow and the rest are fitted."""

    point: Point
    jitter: Array
    n_steps: Array
    goes_on: Array

    @classmethod
    def start(cls, lane: Lane) -> Self:
        multipliers = xp.zeros_like(lane.hinges.level)
        first = Point(lane.penalty.clip(null_face(lane).side), multipliers)
        return cls(first, xp.ones((), multipliers.dtype), xp.int32(0), xp.ones((), bool))

    def stepped(self, lane: Lane, method: Method) -> Self:
        point, jitter, n_steps, _ = self
        new = newton_step(lane, null_face(lane), point, method, jitter).point
        moved = xp.linalg.norm(lane.glm.shift(new.coef - point.coef).ravel()) / lane.glm.unit[0]
        is_sound = xp.isfinite(moved)
        point = Point(*(xp.where(is_sound, a, b) for a, b in zip(new, point, strict=True)))
        is_moving = ~(moved**2 <= xp.finfo(jitter.dtype).eps * len(lane.glm.weight))
        goes_on = is_moving & (n_steps + 1 < _MOST_NEWTON_STEPS)
        return type(self)(point, xp.where(is_sound, jitter, 10 * jitter), n_steps + 1, goes_on)


class Bracket(NamedTuple):
    """Lower and upper bounds on lam_max. Its methods take the lane at a lam of 1.

    The next fit is at the lam ``trial``, and starts from ``point``.
    """

    null: Point
    downhill: Array  # the loss's negative gradient there
    upper: Array
    lower: Threshold
    trial: Array
    point: Point
    is_proved: Array  # whether the last fit converged
    n_fits: Array
    goes_on: Array

    @classmethod
    def start(cls, lane: Lane, null: Point) -> Self:
        hinges, penalty, eta = lane.hinges, lane.penalty, lane.glm.predictor(null.coef)
        downhill, left = lane.glm.neg_grad(eta), lane.neg_grad(eta, null.multipliers)
        by_row = xp.where(hinges.is_absent, 0, xp.abs(null.multipliers) / hinges.high)
        by_feature = xp.where(penalty.has_kink(left), xp.abs(left) / penalty.threshold(left), 0)
        upper = xp.maximum(xp.max(by_row), xp.max(by_feature))
        upper = xp.where(lane.glm.null_deviance[0] > 0, upper, 0)  # A constant y leaves rounding.
        blank = Threshold(0 * upper, 0 * null.coef, 0 * null.multipliers)
        trial, is_open = _FIRST_TRIAL * upper, upper > 0
        return cls(null, downhill, upper, blank, trial, null, is_open, xp.int32(0), is_open)

    def narrowed(self, lane: Lane, found: Outcome) -> Self:
        """By the fit that was ``found`` at the trial lam."""
        hinges, point, eps = lane.hinges, found.point, xp.finfo(self.upper.dtype).eps
        direction, excess = point.coef - self.null.coef, hinges.excess(point.coef)
        knots = xp.where(xp.abs(excess) > hinges.rounding(point.coef), excess, 0)
        rise = hinges.penalty(knots)[0] + xp.sum(lane.penalty.value(point.coef))
        has_risen = rise * self.trial > 64 * eps * found.objective
        ratio = xp.where(has_risen, xp.sum(self.downhill * direction) / rise, 0)
        is_higher = ratio > self.lower.lam * (1 + xp.sqrt(eps))
        lam = xp.where(is_higher, xp.minimum(ratio, self.upper), self.lower.lam)
        direction = xp.where(is_higher, direction, self.lower.direction)
        goes_on = (is_higher | (lam == 0)) & (lam < self.upper * (1 - xp.sqrt(eps)))
        return self._replace(
            lower=Threshold(lam, direction, point.multipliers / self.trial),
            trial=xp.where(lam > 0, lam, self.trial / 2),
            point=point,
            is_proved=found.passes,
            n_fits=self.n_fits + 1,
            goes_on=goes_on & (self.n_fits + 1 < _MOST_FITS),
        )

    @property
    def threshold(self) -> Threshold:
        """If rounding has hidden the last fit's knots, only the upper bound is sure to be null."""
        (lam, direction, subgradient), upper = self.lower, self.upper
        is_tight = lam >= upper * (1 - xp.sqrt(xp.finfo(upper.dtype).eps))
        is_upper = is_tight | (lam == 0) | ~self.is_proved
        at_upper = self.null.multipliers / xp.where(upper > 0, upper, 1)
        subgradient = xp.where(is_upper, at_upper, subgradient)
        return Threshold(xp.where(is_upper, upper, lam), direction, subgradient)
