"""The search for a structured problem that is too large to factorise: FISTA, with restarts.

The prox of a generalised lasso has no closed form. It is found by the same method on its dual,
starting from the multipliers of the step before (Beck and Teboulle, 2009).
"""

import itertools
from typing import Any

import numpy as np

from jaxreg.backend.watching import watched
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured import dual_point
from jaxreg.search.structured.dual_point import Attempt, Proved
from jaxreg.search.structured.outcome import Searched
from jaxreg.search.structured.rounds import DUAL_BURST, Descent, Rounds
from jaxreg.solvers.goal import Goal


def search(lane: Lane, start: Point, goal: Goal) -> Searched:
    state = Rounds.starting_at(lane, start)
    for _ in watched(itertools.count(), None):
        at, end = state.descent, state.end_of_round(goal)
        while at.n_steps < end:
            at = _step(lane, at, int(at.most_prox_steps(goal.max_iter)))
        state = state.after(at, _prove(lane, at, state, goal), lane)
        if not state.is_live(goal):
            break
    return state.searched


def _prove(lane: Lane, descent: Descent, state: Rounds, goal: Goal) -> Proved:
    """Correct a copy of the point until it is a dual point, or shows that the gap is large."""
    at = Attempt.at(lane, Point(descent.coef, descent.multipliers), goal.tol, state.correction)
    while at.goes_on:
        at, downhill, share = dual_point.judged(lane, at, goal.tol, state.most_gap(descent, goal))
        if at.goes_on:
            at = dual_point.corrected(lane, at, downhill, share, goal.tol, descent.n_steps)
    return at.proved


def _step(lane: Lane, at: Descent, most_prox_steps: int) -> Descent:
    """One product with X and one with its transpose, since the predictor is extrapolated too."""
    glm = lane.glm
    ahead = _extrapolated(at.coef, at.last_coef, at.momentum)
    eta_ahead = _extrapolated(at.eta, at.last_eta, at.momentum)
    slopes = glm.loss.slope(eta_ahead, glm.y)
    unshrunk = ahead + glm.neg_grad_of(slopes) / at.steepness
    coef, multipliers, n_steps = _prox(lane, unshrunk, ahead, at, most_prox_steps)
    eta, move = glm.predictor(coef), coef - ahead

    at = at._replace(last_coef=at.coef, last_eta=at.eta, n_steps=at.n_steps + n_steps)
    secant = glm.mean((glm.loss.slope(eta, glm.y) - slopes) * (eta - eta_ahead))[0]
    squares, restarted = np.vdot(move, move), 0 * at.n_since_restart
    if not at.allows(secant, squares, np.vdot(ahead, ahead)):
        return at._replace(steepness=at.steeper(secant, squares), n_since_restart=restarted)
    has_turned = np.vdot(move, coef - at.coef) < 0
    count = restarted if has_turned else at.n_since_restart + 1
    return at._replace(coef=coef, eta=eta, multipliers=multipliers, n_since_restart=count)


def _prox(
    lane: Lane, unshrunk: Any, ahead: Any, at: Descent, most_steps: int
) -> tuple[Any, Any, int]:
    """The proximal point of the penalty and the hinges, its multipliers, and the steps taken."""
    hinges, penalty, length = lane.hinges, lane.penalty, 1 / at.steepness
    if not hinges.matrix.blocks:
        return penalty.clip(penalty.prox(unshrunk, length, unshrunk)), at.multipliers, 1
    has_terms = penalty.bounded or not penalty.is_off.all()

    def coef_at(multipliers: Any) -> Any:
        point = hinges.matrix.transposed_dot(multipliers) * -length
        point += unshrunk
        return penalty.clip(penalty.prox(point, length, point)) if has_terms else point

    rate, now, last = at.steepness * hinges.safe_steps, at.multipliers, at.multipliers
    coef = coef_at(now)
    for count in range(most_steps):
        trial = _extrapolated(now, last, count / (count + 3))
        trial += rate * hinges.matrix.dot(coef_at(trial) if count else coef)
        now, last = (
            np.minimum(np.maximum(trial, hinges.low, out=trial), hinges.high, out=trial),
            now,
        )
        if (count + 1) % DUAL_BURST == 0 or count + 1 == most_steps:
            before, coef = coef, coef_at(now)
            # The error is estimated as the last burst's move times the number of bursts so far.
            left = np.linalg.norm(coef - before) * (count + 1) / DUAL_BURST
            if not left > at.prox_error * np.linalg.norm(coef - ahead):
                break
    return coef, now, count + 1


def _extrapolated(now: Any, last: Any, momentum: Any) -> Any:
    ahead = now - last
    ahead *= momentum
    ahead += now
    return ahead
