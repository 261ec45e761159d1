"""The entries to the host's search of a structured problem, which takes one lane at a time."""

from typing import Any

import numpy as np

from jaxreg.backend.watching import watched
from jaxreg.problem.lane import Lane, Point
from jaxreg.problem.structure import Structure
from jaxreg.search.host import hinged_descent, hinged_newton
from jaxreg.search.structured.lam_max import Bracket, NullSearch, Threshold
from jaxreg.search.structured.outcome import Searched, solution_of
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.saddle import Method


def path(
    structure: Structure, lams: Any, target: Any, starts: Any, goal: Goal, method: Method
) -> Solution:
    """One target's fits, along a first axis. Each starts from its column of ``starts``, or where
    there is none from the fit before."""
    point, solutions = structure.origin, []
    for number, lam in enumerate(watched(lams, len(lams))):
        if starts is not None and number < starts.shape[1]:
            point = point._replace(coef=starts[:, [number]])
        found = _search(lane := structure.lane(lam, target), point, goal, method)
        point = found.best.point
        solutions.append(solution_of(lane, found, goal))
    fields = zip(*solutions, strict=True)
    return Solution._make(None if own[0] is None else np.array(own) for own in fields)


def null_fit(lane: Lane, method: Method) -> Point:
    at = NullSearch.start(lane)
    while at.goes_on:
        at = at.stepped(lane, method)
    return at.point


def threshold(
    structure: Structure, target: Any, null: Point, goal: Goal, method: Method
) -> Threshold:
    bracket = Bracket.start(lane := structure.lane(goal.tol.dtype.type(1), target), null)
    while bracket.goes_on:
        found = _search(structure.lane(bracket.trial, target), bracket.point, goal, method)
        bracket = bracket.narrowed(lane, found.best)
    return bracket.threshold


def _search(lane: Lane, start: Point, goal: Goal, method: Method) -> Searched:
    if method == "products":
        return hinged_descent.search(lane, start, goal)
    return hinged_newton.search(lane, start, goal, method)
