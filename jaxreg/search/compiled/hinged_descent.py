"""A structured problem that is too large to factorise, by the method of the host's
``hinged_descent``. XLA fuses each step's passes over the vectors, and the choices are selections.
"""

from functools import partial

from jax import Array

from jaxreg.backend.control import if_any, repeat, while_loop
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point, inner
from jaxreg.search.structured import dual_point
from jaxreg.search.structured.dual_point import Attempt, Proved
from jaxreg.search.structured.outcome import Searched
from jaxreg.search.structured.rounds import DUAL_BURST, Descent, Rounds
from jaxreg.solvers.goal import Goal


def search(lane: Lane, start: Point, goal: Goal) -> Searched:
    def one_round(state: Rounds) -> Rounds:
        end, step = state.end_of_round(goal), partial(_step, lane, goal.max_iter)
        at = while_loop(lambda at: at.n_steps < end, step, state.descent)
        return state.after(at, _prove(lane, at, state, goal), lane)

    first = Rounds.starting_at(lane, start)
    return while_loop(lambda state: state.is_live(goal), one_round, first).searched


def _prove(lane: Lane, descent: Descent, state: Rounds, goal: Goal) -> Proved:
    most_gap, point = state.most_gap(descent, goal), Point(descent.coef, descent.multipliers)

    def attempt(at: Attempt) -> Attempt:
        at, downhill, share = dual_point.judged(lane, at, goal.tol, most_gap)
        correct = partial(
            dual_point.corrected, lane, at, downhill, share, goal.tol, descent.n_steps
        )
        return if_any(at.goes_on, correct, at)

    first = Attempt.at(lane, point, goal.tol, state.correction)
    return while_loop(lambda at: at.goes_on, attempt, first).proved


def _step(lane: Lane, max_iter: Array, at: Descent) -> Descent:
    glm = lane.glm
    ahead = at.coef + at.momentum * (at.coef - at.last_coef)
    eta_ahead = at.eta + at.momentum * (at.eta - at.last_eta)
    slopes = glm.loss.slope(eta_ahead, glm.y)
    unshrunk = ahead + glm.neg_grad_of(slopes) / at.steepness
    point, n_dual_steps = _prox(lane, unshrunk, ahead, at, at.most_prox_steps(max_iter))
    eta, move = glm.predictor(point.coef), point.coef - ahead

    by_row = (glm.loss.slope(eta, glm.y) - slopes) * (eta - eta_ahead) * glm.weight[:, None, None]
    secant = reduce_rows(sums=[by_row.ravel()])[0] / glm.scale[0]
    terms = move * move, move * (point.coef - at.coef), ahead * ahead
    squares, turn, size = reduce_rows(sums=[term[:, 0] for term in terms])
    is_taken = at.allows(secant, squares, size)
    return Descent(
        coef=xp.where(is_taken, point.coef, at.coef),
        last_coef=at.coef,
        eta=xp.where(is_taken, eta, at.eta),
        last_eta=at.eta,
        multipliers=xp.where(is_taken, point.multipliers, at.multipliers),
        n_since_restart=xp.where(is_taken & (turn >= 0), at.n_since_restart + 1, 0),
        steepness=xp.where(is_taken, at.steepness, at.steeper(secant, squares)),
        prox_error=at.prox_error,
        n_steps=at.n_steps + n_dual_steps,
    )


def _prox(
    lane: Lane, unshrunk: Array, ahead: Array, at: Descent, most: Array
) -> tuple[Point, Array]:
    """The proximal point of the penalty and the hinges, and the steps that it took."""
    hinges, penalty, step = lane.hinges, lane.penalty, 1 / at.steepness

    def coef_at(multipliers: Array) -> Array:
        point = unshrunk - step * hinges.matrix.transposed_dot(multipliers)
        return penalty.clip(penalty.prox(point, step, point))

    if not hinges.matrix.blocks:
        return Point(
            penalty.clip(penalty.prox(unshrunk, step, unshrunk)), at.multipliers
        ), xp.int32(1)
    rate = at.steepness * hinges.safe_steps

    def ascend(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        now, last, count = state
        trial = now + count / (count + 3) * (now - last)
        rise = hinges.matrix.dot(coef_at(trial))
        return xp.clip(trial + rate * rise, hinges.low, hinges.high), now, count + 1

    def burst(state: tuple) -> tuple:
        ascent = repeat(DUAL_BURST, ascend, state[0])
        coef = coef_at(ascent[0])
        left, move = (coef - state[1]) * (ascent[2] / DUAL_BURST), coef - ahead
        return ascent, coef, inner(left, left) > at.prox_error**2 * inner(move, move)

    at_rest = at.multipliers, at.multipliers, xp.zeros_like(step)
    start = at_rest, coef_at(at.multipliers), xp.ones((), bool)
    ascent, coef, _ = while_loop(lambda s: s[2] & (s[0][2] < most), burst, start)
    return Point(coef, ascent[0]), xp.minimum(ascent[2].astype(xp.int32), most)
