"""The entries to the compiled search of a structured problem. They are those of the host's."""

from jax import Array

from jaxreg.backend.control import scan, while_loop
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point
from jaxreg.problem.structure import Structure
from jaxreg.search.compiled import hinged_descent, hinged_newton
from jaxreg.search.structured.lam_max import Bracket, NullSearch, Threshold
from jaxreg.search.structured.outcome import Searched, solution_of
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.saddle import Method


def path(
    structure: Structure,
    lams: Array,
    target: Array,
    starts: Array | None,
    goal: Goal,
    method: Method,
) -> Solution:
    def one_lam(start: Point, number: Array) -> tuple[Point, Solution]:
        if starts is not None:
            given = starts[:, xp.minimum(number, starts.shape[1] - 1)][:, None]
            start = start._replace(coef=xp.where(number < starts.shape[1], given, start.coef))
        found = _search(lane := structure.lane(lams[number], target), start, goal, method)
        return found.best.point, solution_of(lane, found, goal)

    return scan(one_lam, structure.origin, xp.arange(len(lams)))[1]


def null_fit(lane: Lane, method: Method) -> Point:
    first = NullSearch.start(lane)
    return while_loop(lambda at: at.goes_on, lambda at: at.stepped(lane, method), first).point


def threshold(
    structure: Structure, target: Array, null: Point, goal: Goal, method: Method
) -> Threshold:
    lane = structure.lane(xp.ones_like(goal.tol), target)

    def narrow(bracket: Bracket) -> Bracket:
        found = _search(structure.lane(bracket.trial, target), bracket.point, goal, method)
        return bracket.narrowed(lane, found.best)

    return while_loop(lambda bracket: bracket.goes_on, narrow, Bracket.start(lane, null)).threshold


def _search(lane: Lane, start: Point, goal: Goal, method: Method) -> Searched:
    if method == "products":
        return hinged_descent.search(lane, start, goal)
    return hinged_newton.search(lane, start, goal, method)
