"""What a structured problem holds beyond its loss and its penalty."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.problem.glm_form import GlmProblem
from jaxreg.problem.hinges import HingeRows
from jaxreg.problem.lane import Lane


class Structure(NamedTuple):
    problem: GlmProblem
    rows: HingeRows

    def lane(self, lam: Array, target: Array) -> Lane:
        problem, index = self.problem, target.reshape(1)
        glm, features = problem.design.lanes(index), problem.inner.features
        penalty = problem.penalty(xp.broadcast_to(lam, (1, len(problem.design.unit)))).lanes(index)
        hinges = self.rows.at(lam, glm.unit, glm.scale)
        return Lane(glm, penalty, hinges, features.used[:, None], features.norm)
