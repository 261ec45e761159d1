"""One lam and one target of a structured problem."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm
from jaxreg.problem.hinges import Hinges


class Lane(NamedTuple):
    """Minimise the loss, plus the penalty, plus the hinges. Vectors are single columns."""

    glm: Glm
    penalty: Penalty
    hinges: Hinges
    is_used: Array  # The other features touch neither the loss nor a hinge.
    norm: Array  # that each column was divided by

    def objective(self, coef: Array) -> Array:
        penalty = xp.sum(self.penalty.value(coef), axis=0)
        return self.glm.value(coef) + penalty + self.hinges.penalty(self.hinges.excess(coef))

    def neg_grad(self, eta: Array, multipliers: Array) -> Array:
        """That of the loss, with each hinge replaced by the line that its multiplier gives."""
        return self.glm.neg_grad(eta) - self.hinges.matrix.transposed_dot(multipliers)


class Point(NamedTuple):
    coef: Array
    multipliers: Array


def inner(left: Array, right: Array) -> Array:
    return dot(left[:, 0], right[:, 0])
