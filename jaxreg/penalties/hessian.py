"""A penalty's Hessian, as Newton steps and derivatives need it."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.indexing import submatrix, take
from jaxreg.backend.products import dot
from jaxreg.backend.sparse import segment_sum
from jaxreg.backend.way import xp


class PenaltyHessian(NamedTuple):
    """``diag(diagonal) + pattern * outer(vector, vector)``, for one lane or along a last axis.

    The pattern is a matrix, or else is -1 where two features have one of the ``groups``.
    """

    diagonal: Array
    vector: Array | None = None
    pattern: Array | None = None
    groups: Array | None = None

    def lane(self, index: Array) -> "PenaltyHessian":
        vector = None if self.vector is None else self.vector[:, index]
        return self._replace(diagonal=self.diagonal[:, index], vector=vector)

    def plus(self, extra: Array) -> "PenaltyHessian":
        return self._replace(diagonal=self.diagonal + extra)

    def added_to(self, gram: Array, chosen: Array | None = None) -> Array:
        """All but the diagonal part, for the ``chosen`` features. Any lanes come first."""
        if self.vector is None:
            return gram
        chosen = xp.arange(len(self.vector)) if chosen is None else chosen
        vector = self.vector[chosen].T
        products = vector[..., :, None] * vector[..., None, :]
        if self.pattern is not None:
            return gram + products * xp.broadcast_to(
                submatrix(self.pattern, chosen), products.shape
            )
        assert self.groups is not None
        same = self.groups[chosen, None] == self.groups[None, chosen]
        return gram - xp.where(xp.broadcast_to(same, products.shape), products, 0)

    def apply(self, direction: Array) -> Array:
        """For one lane."""
        own = self.diagonal[:, None] * direction
        if self.vector is None:
            return own
        along = self.vector[:, None] * direction
        if self.pattern is not None:
            return own + self.vector[:, None] * dot(self.pattern, along)
        assert self.groups is not None
        return own - self.vector[:, None] * group_sums(along, self.groups)


def group_sums(values: Array, groups: Array) -> Array:
    """Each feature gets its group's sum. Groups are numbered below the count of features."""
    return take(segment_sum(values, groups, len(groups)), groups)
