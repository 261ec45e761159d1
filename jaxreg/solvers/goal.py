"""What either search is asked for, and what comes back once its answer is certified."""

from typing import Any, NamedTuple, Self

from jax import Array

from jaxreg.backend.way import xp


class Goal(NamedTuple):
    tol: Array
    max_iter: Array
    accuracy: Array  # the coefficients' error, as a share of the largest; infinite if not owed
    is_exact: Array | bool = False  # whether to go on until only rounding is left

    @staticmethod
    def accuracy_at(tol: Array) -> Array:
        return xp.sqrt(tol) / 10

    @classmethod
    def at(cls, tol: Array, max_iter: Array, is_exact: Array | bool = False) -> Self:
        # With an L2 term the gap is the error squared, so a small tol alone would buy few digits.
        return cls(tol, max_iter, xp.minimum(cls.accuracy_at(tol), 100 * tol), is_exact)

    def for_gap_alone(self) -> Self:
        return self._replace(accuracy=xp.full_like(self.accuracy, xp.inf), is_exact=False)


class Solution(NamedTuple):
    """In the normal form. Each array has a last axis over the lanes."""

    coef: Array
    n_iter: Array
    sensitivity: Array  # error in the coefficients per unit of violation; infinite if unknown
    objective: Array
    rss: Array
    gap: Array
    status: Array
    slopes: Array | None = None  # each row's, for a loss with a corner
    multipliers: Array | None = None  # each hinge's, for a structured problem
    spectrum: Any = None  # that of ridge in closed form, which its derivatives reuse
