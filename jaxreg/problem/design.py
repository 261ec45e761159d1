"""The data of the normal form, held as a Gram matrix when tall and as columns when wide."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.problem.batching import with_capacity
from jaxreg.problem.products import chunk_rows, dot, lower_strips, symmetric_from
from jaxreg.problem.reductions import sum_over_chunks

_WORTH_GATHERING = 2**20  # elements of Z


class GramDesign(NamedTuple):
    """Sufficient statistics: nothing here grows with the number of rows."""

    gram: Array  # (p, p)  Z'Z
    moment: Array  # (p, lanes)  Z'y
    total: Array  # (lanes,)  y'y

    def lanes(self, index: Array) -> Self:
        return self._replace(moment=self.moment[:, index], total=self.total[index])

    def evaluate(self, coef: Array) -> tuple[Array, Array, Array]:
        """The pull, and ``rss`` and ``less`` for a residual sum of squares ``rss - sum(less)``."""
        pull = self.moment - dot(self.gram, coef)
        return pull, self.total, coef * (self.moment + pull)

    def null_pull(self) -> Array:
        return self.moment

    def apply(self, direction: Array) -> Array:
        """``Z'Z direction``."""
        return dot(self.gram, direction)

    def subgram(self, features: Array) -> Array:
        return self.gram.at[features[:, None], features[None, :]].get(mode="promise_in_bounds")

    def subgram_factors(self, features: Array, dtype: DTypeLike) -> list[Array]:
        """Matrices that, applied in turn, multiply by :meth:`subgram`."""
        return [self.subgram(features).astype(dtype)]


class ColumnDesign(NamedTuple):
    """The columns themselves, each contiguous so that a working set is cheap to gather."""

    columns: Array  # (p, n)  Z'
    target: Array  # (n, lanes)
    total: Array  # (lanes,)  y'y

    def lanes(self, index: Array) -> Self:
        return self._replace(target=self.target[:, index], total=self.total[index])

    def evaluate(self, coef: Array) -> tuple[Array, Array, Array]:
        """As :meth:`GramDesign.evaluate`."""
        residual = self.target - self._combine_sparse(coef)
        return dot(self.columns, residual), jnp.sum(residual**2, axis=0), jnp.zeros_like(coef)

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

    def subgram_factors(self, features: Array, dtype: DTypeLike) -> list[Array]:
        """As :meth:`GramDesign.subgram_factors`. Forming the product would cost more than it saves."""
        chosen = self.columns[features].astype(dtype)
        return [lax.optimization_barrier(chosen.T), chosen]

    def kernel(self, scale: Array) -> Array:
        """``Z diag(scale^2) Z'``, which is n x n."""
        rows = chunk_rows(self.columns.shape[1])
        strips = sum_over_chunks(
            lambda s, z: lower_strips(z.T * s[None, :]), rows, scale, self.columns
        )
        return symmetric_from(strips)

    def _combine_sparse(self, coef: Array) -> Array:
        """:meth:`combine`, reading only the columns in use if those are few."""
        n_features, n_rows = self.columns.shape
        if self.columns.size < _WORTH_GATHERING or n_features < 8 * n_rows:
            return self.combine(coef)
        used = jnp.any(coef != 0, axis=1).astype(jnp.float32)

        def at(capacity: int) -> Array:
            if capacity == n_features:
                return self.combine(coef)
            chosen = lax.top_k(used, capacity)[1]
            return dot(coef[chosen].T, self.columns[chosen]).T

        return with_capacity(dot(used, used), (2 * n_rows, n_features), at)


Design = GramDesign | ColumnDesign
