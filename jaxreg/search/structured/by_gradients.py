"""The search for a problem that is too large to factorise: FISTA, with restarts.

The prox of a generalised lasso has no closed form. It is found by the same method on its dual,
starting from the multipliers of the step before (Beck and Teboulle, 2009).
"""

from functools import partial
from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import repeat, while_loop
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point, inner
from jaxreg.search.structured.dual_point import LAST_KIND, prove
from jaxreg.search.structured.outcome import Outcome, Searched
from jaxreg.solvers.goal import Goal

_FIRST_ROUND = 20  # steps before the first certificate
_GROWTH = 0.2  # Each later round adds this share to the steps so far.
_PATIENCE = 8  # rounds that lower neither the gap nor the objective
_DUAL_BURST = 5  # steps on a prox between tests of its progress
_PROX_ERROR = 0.7  # at first
_LEAST_PROX_ERROR = 0.03
_PROGRESS = 0.99
_FOR_DERIVATIVES = 1e-3  # of tol: a looser fit could hold a wrong feature


class _Descent(NamedTuple):
    coef: Array
    last_coef: Array
    eta: Array
    last_eta: Array
    multipliers: Array
    n_since_restart: Array
    steepness: Array  # an estimate of the loss's largest curvature
    prox_error: Array  # what is allowed, as a share of the step's length
    n_steps: Array


class _Rounds(NamedTuple):
    descent: _Descent
    best: Outcome
    least_objective: Array  # that the steps have reached. A corrected point's may be far lower.
    least_estimate: Array  # of the gap
    n_idle: Array
    correction: Array  # the kind that finds a dual point
    recedes: Array


def search(lane: Lane, start: Point, goal: Goal) -> Searched:
    glm, hinges, dtype = lane.glm, lane.hinges, start.coef.dtype
    coef = lane.penalty.clip(start.coef)
    coef = xp.where(glm.is_sane(glm.value(coef))[None, :], coef, lane.penalty.clip(0 * coef))
    multipliers, eta = xp.clip(start.multipliers, hinges.low, hinges.high), glm.predictor(coef)
    one, count, never = xp.ones((), dtype), xp.int32(0), xp.zeros((), bool)
    first = _Descent(coef, coef, eta, eta, multipliers, 0 * one, one, _PROX_ERROR * one, count)
    wanted = xp.where(goal.is_exact, _FOR_DERIVATIVES * goal.tol, goal.tol) / 2

    def one_round(state: _Rounds) -> _Rounds:
        so_far, best = state.descent.n_steps, state.best
        length = xp.maximum((_GROWTH * so_far.astype(dtype)).astype(xp.int32), _FIRST_ROUND)
        end = xp.minimum(so_far + length, goal.max_iter)
        at = while_loop(
            lambda at: at.n_steps < end, partial(_step, lane, goal.max_iter), state.descent
        )
        # The last round is worth a full proof, however large the gap that it shows.
        is_last = (at.n_steps >= goal.max_iter) | (state.n_idle >= _PATIENCE - 1)
        point, most_gap = Point(at.coef, at.multipliers), xp.where(is_last, xp.inf, wanted)
        found, objective, estimate, correction, recedes = prove(
            lane, point, goal.tol, most_gap, state.correction, at.n_steps
        )

        is_lower = objective < state.least_objective * (1 - 4 * xp.finfo(dtype).eps)
        is_progress = (
            is_lower
            | (found.gap < _PROGRESS * best.gap)
            | (estimate < _PROGRESS * state.least_estimate)
        )
        # Momentum adds up the errors in the prox, which can stop the objective from falling.
        at = at._replace(prox_error=xp.where(is_lower, at.prox_error, at.prox_error / 2))
        if not glm.loss.is_quadratic:  # whose curvature may have fallen
            at = at._replace(steepness=at.steepness / xp.clip(at.n_since_restart, 1, 2))
        return _Rounds(
            at,
            found.or_else(~(found.gap > best.gap), best),
            xp.fmin(objective, state.least_objective),
            xp.fmin(estimate, state.least_estimate),
            xp.where(is_progress, 0, state.n_idle + 1).astype(xp.int32),
            correction,
            recedes,
        )

    def is_live(state: _Rounds) -> Array:
        best, has_steps = state.best, state.descent.n_steps < goal.max_iter
        is_done = (best.passes & (best.gap <= wanted)) | state.recedes
        return ~is_done & (state.n_idle < _PATIENCE) & (has_steps | (state.n_idle < 0))

    unproved = Outcome.unproved(Point(coef, multipliers))
    unknown, correction = unproved.gap, count + (0 if hinges.matrix.blocks else LAST_KIND)
    # A count of idle rounds below 0 makes the first round run, whatever max_iter is.
    blank = _Rounds(first, unproved, unknown, unknown, count - 1, correction, never)
    end = while_loop(is_live, one_round, blank)
    return Searched(end.best, end.descent.n_steps, never, end.recedes)


def _step(lane: Lane, max_iter: Array, at: _Descent) -> _Descent:
    """One product with X and one with its transpose, since the predictor is extrapolated too."""
    glm, momentum = lane.glm, at.n_since_restart / (at.n_since_restart + 3)
    ahead = at.coef + momentum * (at.coef - at.last_coef)
    eta_ahead = at.eta + momentum * (at.eta - at.last_eta)
    slopes = glm.loss.slope(eta_ahead, glm.y)
    target = ahead + glm.neg_grad_of(slopes) / at.steepness
    most = xp.minimum(max_iter - at.n_steps, at.n_steps // 8 + _FIRST_ROUND)
    point, n_dual_steps = _prox(lane, target, ahead, at, most)
    eta, move = glm.predictor(point.coef), point.coef - ahead

    # A step that meets more curvature than was allowed for is not taken, and corrects the estimate.
    by_row = (glm.loss.slope(eta, glm.y) - slopes) * (eta - eta_ahead) * glm.weight[:, None, None]
    secant = reduce_rows(sums=[by_row.ravel()])[0] / glm.scale[0]
    terms = move * move, move * (point.coef - at.coef), ahead * ahead
    squares, turn, size = reduce_rows(sums=[term[:, 0] for term in terms])
    rounding = (16 * xp.finfo(eta.dtype).eps) ** 2 * at.steepness * (1 + size)
    is_taken = secant <= at.steepness * squares + rounding
    steeper = xp.fmin(1.2 * secant / squares, 10 * at.steepness)
    keeps_momentum = is_taken & (turn >= 0)
    return _Descent(
        coef=xp.where(is_taken, point.coef, at.coef),
        last_coef=at.coef,
        eta=xp.where(is_taken, eta, at.eta),
        last_eta=at.eta,
        multipliers=xp.where(is_taken, point.multipliers, at.multipliers),
        n_since_restart=xp.where(keeps_momentum, at.n_since_restart + 1, 0),
        steepness=xp.where(is_taken, at.steepness, xp.maximum(steeper, 1.2 * at.steepness)),
        prox_error=at.prox_error,
        n_steps=at.n_steps + n_dual_steps,
    )


def _prox(
    lane: Lane, target: Array, ahead: Array, at: _Descent, most: Array
) -> tuple[Point, Array]:
    """The proximal point of the penalty and the hinges, and the steps that it took."""
    hinges, penalty, step = lane.hinges, lane.penalty, 1 / at.steepness

    def coef_at(multipliers: Array) -> Array:
        point = target - step * hinges.matrix.transposed_dot(multipliers)
        return penalty.clip(penalty.prox(point, step, point))

    if not hinges.matrix.blocks:
        return Point(penalty.clip(penalty.prox(target, step, target)), at.multipliers), xp.int32(1)
    rate = at.steepness * hinges.safe_steps

    def ascend(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        now, last, count = state
        trial = now + count / (count + 3) * (now - last)
        rise = hinges.matrix.dot(coef_at(trial))
        return xp.clip(trial + rate * rise, hinges.low, hinges.high), now, count + 1

    def burst(state: tuple) -> tuple:
        ascent = repeat(_DUAL_BURST, ascend, state[0])
        coef = coef_at(ascent[0])
        # What is left to do is taken to be as many steps again, at the present speed.
        left, move = (coef - state[1]) * (ascent[2] / _DUAL_BURST), coef - ahead
        return (
            ascent,
            coef,
            inner(left, left)
            > xp.maximum(at.prox_error, _LEAST_PROX_ERROR) ** 2 * inner(move, move),
        )

    start = (
        (at.multipliers, at.multipliers, xp.zeros_like(step)),
        coef_at(at.multipliers),
        xp.ones((), bool),
    )
    ascent, coef, _ = while_loop(lambda s: s[2] & (s[0][2] < most), burst, start)
    return Point(coef, ascent[0]), xp.minimum(ascent[2].astype(xp.int32), most)
