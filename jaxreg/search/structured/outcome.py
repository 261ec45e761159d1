"""A lane's best point so far, with its certificate."""

from typing import Any, NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate
from jaxreg.certificate.verdict import status_of_proof
from jaxreg.problem.glm_form import any_class, by_target
from jaxreg.problem.lane import Lane, Point
from jaxreg.problem.status import Status
from jaxreg.solvers.goal import Goal, Solution


def tol_scale(objective: Array) -> Array:
    """Constraints can hold the objective above the null model's, which is 1/2. ``tol`` is then a
    share of the objective itself."""
    return xp.where(xp.isfinite(objective), xp.maximum(2 * objective, 1), 1)


class Outcome(NamedTuple):
    point: Point
    objective: Array  # This and the rest are numbers.
    rss: Array
    gap: Array
    passes: Array

    @classmethod
    def of(cls, point: Point, proof: Certificate, tol: Array) -> Self:
        passes = proof.gap <= proof.allowed_gap(tol, tol_scale(proof.objective))
        return cls(point, proof.objective[0], proof.rss[0], proof.gap[0], passes[0])

    @classmethod
    def unproved(cls, point: Point) -> Self:
        nothing = xp.full((), xp.inf, point.coef.dtype)
        return cls(point, nothing, nothing, nothing, xp.zeros((), bool))

    def or_else(self, is_taken: Array, other: Self) -> Self:
        """This one if ``is_taken``."""
        return jax.tree.map(lambda own, theirs: xp.where(is_taken, own, theirs), self, other)


class Searched(NamedTuple):
    best: Outcome
    n_steps: Array
    is_infeasible: Array
    recedes: Array

    @classmethod
    def of(
        cls, best: Outcome, n_steps: Any, is_infeasible: Any = False, recedes: Any = False
    ) -> Self:
        flags = xp.asarray(is_infeasible), xp.asarray(recedes)
        return cls(best, xp.asarray(n_steps, xp.int32), *flags)


def solution_of(lane: Lane, found: Searched, goal: Goal) -> Solution:
    best, glm, lacks_optimum = found.best, lane.glm, found.recedes
    if glm.ones is not None:
        lacking = glm.loss.lacks_intercept(by_target(glm.loss, glm.y), glm.weight)
        lacks_optimum = lacks_optimum | any_class(lacking, glm.y)[0]
    is_cut_short = ~best.passes & (found.n_steps >= goal.max_iter)
    status = status_of_proof(best.passes, is_cut_short, lacks_optimum)
    return Solution(
        coef=best.point.coef[:, 0],
        n_iter=found.n_steps,
        sensitivity=xp.full_like(best.gap, xp.inf),
        objective=best.objective,
        rss=best.rss,
        gap=best.gap,
        status=xp.where(found.is_infeasible, Status.INVALID_INPUT, status).astype(xp.int32),
        multipliers=best.point.multipliers[:, 0],
    )
