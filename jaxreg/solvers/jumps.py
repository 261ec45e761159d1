"""Runs an engine until no single coefficient can improve on its stationary point."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import for_each, placeholder, while_any
from jaxreg.backend.hints import traced_once
from jaxreg.backend.indexing import one_hot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.status import Status
from jaxreg.solvers.rounds import Goal, Iterate, Solution
from jaxreg.solvers.schedule import Schedule

_TOGETHER = 1.0, 0.5, 0.05  # of the best gain: the jumps that gain as much are tried at once


class Jump(NamedTuple):
    coef: Array
    gain: Array  # in the objective, for each lane
    left: Array  # what the best single coefficient would gain


def best_jump(design: Smooth, penalty: Penalty, coef: Array) -> Jump:
    """Some coefficients move to their own best values, given all the others."""
    targets, gains = penalty.jump(coef, design.neg_grad_at(coef), design.diagonal_at(coef))
    best, is_best = xp.max(gains, axis=0), one_hot(xp.argmax(gains, axis=0), len(coef), bool).T

    def jumped(share: Array) -> Array:
        return xp.where(is_best | (gains > share * best[None, :]), targets, coef)

    def objective(share: Array) -> Array:
        point = xp.where(xp.isnan(share), coef, jumped(share))
        _, rss, less, _ = design.evaluate(point)
        return rss / 2 + reduce_rows(sums=[penalty.value(point) - less / 2])[0]

    shares = xp.array([*_TOGETHER, xp.nan], coef.dtype)
    values = for_each(objective, shares)
    falls = xp.nan_to_num(values[-1:] - values[:-1], nan=0.0)
    # Another loss's quadratic model may promise what the loss does not give.
    gain, left = xp.minimum(best, xp.max(falls, axis=0)), xp.minimum(best, falls[0])
    return Jump(jumped(shares[xp.argmax(falls, axis=0)][None, :]), gain, xp.maximum(left, 0))


def solve(
    engine: Callable[..., tuple[Solution, Array]],
    design: Smooth,
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    schedule: Schedule,
) -> tuple[Solution, Array]:
    """As :func:`working_set.solve`. ``gap`` takes in the best gain that is left."""
    settle = traced_once(
        lambda start, steepest: engine(design, penalty, start, steepest, goal, schedule)
    )

    def one_pass(state: tuple) -> tuple:
        start, _, steepest, _ = state
        solution, steepest = settle(start, steepest)
        coef, n_iter, sensitivity, direct = solution.iterate
        (jumped, gain, left), eps = best_jump(design, penalty, coef), xp.finfo(coef.dtype).eps
        wanted = gain > xp.maximum(goal.tol / 8, 16 * eps) * design.total
        live = wanted & (n_iter < goal.max_iter) & (solution.status != Status.NO_OPTIMUM)
        coef = xp.where(live[None, :], jumped, coef)
        start = Iterate(coef, n_iter + live, xp.where(live, xp.inf, sensitivity), direct & ~live)
        cut_short = wanted & (solution.status == Status.CONVERGED)
        status = xp.where(cut_short, Status.MAX_ITER, solution.status).astype(xp.int32)
        return start, solution._replace(gap=solution.gap + left, status=status), steepest, live

    blank = placeholder(lambda: settle(start, steepest)[0])
    first = start, blank, steepest, xp.ones_like(start.direct)
    return while_any(lambda state: state[3], one_pass, first)[1:3]
