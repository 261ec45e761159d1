"""What a search by gradient steps keeps, and how it judges each round of them."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured.dual_point import LAST_KIND, Proved
from jaxreg.search.structured.outcome import Outcome, Searched
from jaxreg.solvers.goal import Goal

DUAL_BURST = 5  # steps on a prox between tests of its progress
_FIRST_ROUND = 20  # steps before the first certificate
_GROWTH = 0.2  # Each later round adds this share to the steps so far.
_PATIENCE = 8  # rounds that lower neither the gap nor the objective
_PROX_ERROR = 0.7  # at first
_LEAST_PROX_ERROR = 0.03
_PROGRESS = 0.99
_LEAST_RISE, _MOST_RISE = 1.2, 10  # in the estimate of curvature, after a step that was too long
_FOR_DERIVATIVES = 1e-3  # of tol: a looser fit could hold a wrong feature


class Descent(NamedTuple):
    coef: Array
    last_coef: Array
    eta: Array
    last_eta: Array
    multipliers: Array
    n_since_restart: Array
    steepness: Array  # an estimate of the loss's largest curvature
    prox_error: Array  # what is allowed, as a share of the step's length
    n_steps: Array

    @property
    def momentum(self) -> Array:
        return self.n_since_restart / (self.n_since_restart + 3)

    def most_prox_steps(self, max_iter: Array) -> Array:
        return xp.minimum(max_iter - self.n_steps, self.n_steps // 8 + _FIRST_ROUND)

    def allows(self, secant: Array, squares: Array, size: Array) -> Array:
        """Whether a step met no more curvature than was allowed for. ``squares`` and ``size`` are
        the squared norms of the step and of its start, and ``secant`` is its product with the
        change in the gradient."""
        rounding = (16 * xp.finfo(size.dtype).eps) ** 2 * (1 + size)
        return secant <= self.steepness * (squares + rounding)

    def steeper(self, secant: Array, squares: Array) -> Array:
        """The estimate after a step that it did not allow."""
        measured = xp.fmin(_LEAST_RISE * secant / squares, _MOST_RISE * self.steepness)
        return xp.maximum(measured, _LEAST_RISE * self.steepness)


class Rounds(NamedTuple):
    descent: Descent
    best: Outcome
    least_objective: Array  # that the steps have reached. A corrected point's may be far lower.
    least_estimate: Array  # of the gap
    n_idle: Array
    correction: Array  # the kind that finds a dual point
    recedes: Array

    @classmethod
    def starting_at(cls, lane: Lane, start: Point) -> Self:
        glm, hinges, clip = lane.glm, lane.hinges, lane.penalty.clip
        coef = clip(start.coef)
        coef = xp.where(glm.is_sane(glm.value(coef))[None, :], coef, clip(0 * coef))
        multipliers, eta = xp.clip(start.multipliers, hinges.low, hinges.high), glm.predictor(coef)
        one, count = xp.ones((), coef.dtype), xp.int32(0)
        first = Descent(coef, coef, eta, eta, multipliers, 0 * one, one, _PROX_ERROR * one, count)
        unproved = Outcome.unproved(Point(coef, multipliers))
        unknown, correction = unproved.gap, count + (0 if hinges.matrix.blocks else LAST_KIND)
        # A count of idle rounds below 0 makes the first round run, whatever max_iter is.
        return cls(first, unproved, unknown, unknown, count - 1, correction, xp.zeros((), bool))

    @property
    def searched(self) -> Searched:
        return Searched.of(self.best, self.descent.n_steps, recedes=self.recedes)

    def is_live(self, goal: Goal) -> Array:
        has_steps = (self.descent.n_steps < goal.max_iter) | (self.n_idle < 0)
        is_done = (self.best.passes & (self.best.gap <= _wanted_gap(goal))) | self.recedes
        return ~is_done & (self.n_idle < _PATIENCE) & has_steps

    def end_of_round(self, goal: Goal) -> Array:
        """In steps since the start."""
        so_far = self.descent.n_steps
        length = (_GROWTH * so_far.astype(goal.tol.dtype)).astype(xp.int32)
        return xp.minimum(so_far + xp.maximum(length, _FIRST_ROUND), goal.max_iter)

    def most_gap(self, at: Descent, goal: Goal) -> Array:
        """A proof can end once it shows a larger gap than this. The last round's never does."""
        is_last = (at.n_steps >= goal.max_iter) | (self.n_idle >= _PATIENCE - 1)
        return xp.where(is_last, xp.inf, _wanted_gap(goal))

    def after(self, at: Descent, proved: Proved, lane: Lane) -> "Rounds":
        found, objective, estimate, correction, recedes = proved
        is_lower = objective < self.least_objective * (1 - 4 * xp.finfo(objective.dtype).eps)
        is_progress = (
            is_lower
            | (found.gap < _PROGRESS * self.best.gap)
            | (estimate < _PROGRESS * self.least_estimate)
        )
        # Momentum adds up the errors in the prox, which can stop the objective from falling.
        finer = xp.maximum(at.prox_error / 2, _LEAST_PROX_ERROR)
        at = at._replace(prox_error=xp.where(is_lower, at.prox_error, finer))
        if not lane.glm.loss.is_quadratic:  # whose curvature may have fallen
            at = at._replace(steepness=at.steepness / xp.clip(at.n_since_restart, 1, 2))
        return Rounds(
            at,
            found.or_else(~(found.gap > self.best.gap), self.best),
            xp.fmin(objective, self.least_objective),
            xp.fmin(estimate, self.least_estimate),
            xp.where(is_progress, 0, self.n_idle + 1).astype(xp.int32),
            correction,
            recedes,
        )


def _wanted_gap(goal: Goal) -> Array:
    return xp.where(goal.is_exact, _FOR_DERIVATIVES * goal.tol, goal.tol) / 2
