"""What a structured problem holds beyond its loss and its penalty."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.problem.glm_form import GlmProblem
from jaxreg.problem.hinges import HingeRows
from jaxreg.problem.lane import Lane, Point


class Structure(NamedTuple):
    problem: GlmProblem
    rows: HingeRows

    @property
    def origin(self) -> Point:
        """Zeros, which stand for no start."""
        return Point(xp.zeros_like(self.problem.inner.features.norm)[:, None], 0 * self.rows.weight)

    def lane(self, lam: Array, target: Array) -> Lane:
        problem, index = self.problem, target.reshape(1)
        glm, features = problem.design.lanes(index), problem.inner.features
        penalty = problem.penalty(xp.broadcast_to(lam, (1, len(problem.design.unit)))).lanes(index)
        hinges = self.rows.at(lam, glm.unit, glm.scale)
        return Lane(glm, penalty, hinges, features.used[:, None], features.norm)
