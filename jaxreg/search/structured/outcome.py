"""A lane's best point so far, with its certificate."""

from typing import NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate
from jaxreg.problem.lane import Point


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
