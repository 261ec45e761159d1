"""The data of the normal form, held as a Gram matrix when tall and as columns when wide."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.products import dot, lower_strips, sum_over_chunks, symmetric_from


class GramDesign(NamedTuple):
    """Sufficient statistics: nothing here grows with the number of rows."""

    gram: Array  # (p, p)  Z'Z
    moment: Array  # (p, lanes)  Z'y
    total: Array  # (lanes,)  y'y

    def lanes(self, index: Array) -> Self:
        return self._replace(moment=self.moment[:, index], total=self.total[index])

    def evaluate(self, coef: Array) -> tuple[Array, Array]:
        """The pull, and the residual sum of squares."""
        pull = self.moment - dot(self.gram, coef)
        return pull, jnp.maximum(self.total - jnp.sum(coef * (self.moment + pull), axis=0), 0)

    def null_pull(self) -> Array:
        return self.moment

    def apply(self, direction: Array) -> Array:
        """``Z'Z direction``."""
        return dot(self.gram, direction)

    def subgram(self, features: Array) -> Array:
        rows = self.gram.at[features].get(mode="promise_in_bounds")
        return rows.at[:, features].get(mode="promise_in_bounds")


class ColumnDesign(NamedTuple):
    """The columns themselves, each contiguous so that a working set is cheap to gather."""

    columns: Array  # (p, n)  Z'
    target: Array  # (n, lanes)
    total: Array  # (lanes,)  y'y

    def lanes(self, index: Array) -> Self:
        return self._replace(target=self.target[:, index], total=self.total[index])

    def evaluate(self, coef: Array) -> tuple[Array, Array]:
        """The pull, and the residual sum of squares."""
        residual = self.target - self.combine(coef)
        return dot(self.columns, residual), jnp.sum(residual**2, axis=0)

    def null_pull(self) -> Array:
        return dot(self.columns, self.target)

    def combine(self, coef: Array) -> Array:
        """``Z coef``."""
        return dot(coef.T, self.columns).T

    def apply(self, direction: Array) -> Array:
        """``Z'Z direction``."""
        return dot(self.columns, self.combine(direction))

    def subgram(self, features: Array) -> Array:
        chosen = self.columns[features]
        return dot(chosen, chosen.T)

    def kernel(self, scale: Array) -> Array:
        """``Z diag(scale^2) Z'``, which is n x n."""
        return symmetric_from(
            sum_over_chunks(lambda s, z: lower_strips(z.T * s[None, :]), scale, self.columns)
        )


Design = GramDesign | ColumnDesign
