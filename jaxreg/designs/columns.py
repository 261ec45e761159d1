"""Data held as its columns. Each is contiguous, so that a working set is cheap to gather."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import with_capacity
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import submatrix, top_k
from jaxreg.backend.products import Tiling, dot, lower_blocks, symmetric_from
from jaxreg.backend.reductions import reduce_rows, sum_over_chunks
from jaxreg.backend.way import xp
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.interface import Chain, Design, Evaluation

_WORTH_GATHERING = 2**18  # elements of Z
_LONG = 2000  # rows, from which half the products repay more kernels
_SMALL_GRAM = 256  # up to this many features, a Gram matrix costs less than it saves


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnDesign(Design):
    columns: Array  # (p, n)  Z'
    target: Array  # (n, lanes)
    total: Array  # (lanes,)  y'y
    shared_gram: Array | None = None  # Z'Z, if it is small. Certificates still read the columns.

    @property
    def matrix(self) -> Array:
        return self.columns

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @property
    def max_rank(self) -> int:
        return self.columns.shape[1]

    def lanes(self, index: Array) -> Self:
        return replace(self, target=self.target[:, index], total=self.total[index])

    def only(self, features: Array) -> Self:
        part = self._of(features)
        is_small = len(features) <= max(2 * self.max_rank, _SMALL_GRAM)
        return replace(part, shared_gram=part.full_gram()) if is_small else part

    def subset(self, features: Array) -> Design:
        part = self._of(features)
        if len(features) <= _SMALL_GRAM:
            return GramDesign(part.full_gram(), part.null_neg_grad(), self.total)
        return part

    def evaluate(self, coef: Array) -> Evaluation:
        residual = self._residual(coef)
        (rss,) = reduce_rows([residual**2])
        return Evaluation(dot(self.columns, residual), rss, xp.zeros_like(coef))

    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array:
        return dot(self.columns, self._residual(coef))

    def null_neg_grad(self) -> Array:
        return dot(self.columns, self.target)

    def combine(self, coef: Array) -> Array:
        """``Z coef``."""
        return combine(self.columns, coef)

    def apply(self, direction: Array) -> Array:
        if self.shared_gram is not None:
            return dot(self.shared_gram, direction)
        return dot(self.columns, self.combine(direction))

    def apply_sparse(self, members: Array, rows: Array) -> Array:
        return dot(self.columns, dot(rows, self.columns[members]).T).T

    def overlap(self, members: Array, feature: Array) -> tuple[Array, Array]:
        column = self.columns[feature]
        return dot(self.columns[members], column), dot(column, column)

    def full_gram(self) -> Array:
        return self._gram(self.columns) if self.shared_gram is None else self.shared_gram

    def subgram(self, features: Array) -> Array:
        if self.shared_gram is not None:
            return submatrix(self.shared_gram, features)
        return self._of(features).full_gram()

    def restricted(self, features: Array, dtype: DTypeLike) -> Chain:
        if len(features) <= _SMALL_GRAM:
            return Chain([self.subgram(features).astype(dtype)])
        chosen = self.columns[features].astype(dtype)
        return Chain([stored(chosen.T), chosen] if self.is_wide else [self._gram(chosen)])

    def root(self) -> Array:
        return self.columns

    def smaller_gram(self, scale: Array) -> Array:
        return kernel(self.columns, scale)

    def smaller_target(self, scale: Array) -> Array:
        return self.target

    def to_smaller(self, scale: Array, slope: Array) -> Array:
        return self.combine(scale[:, None] ** 2 * slope)

    def from_smaller(self, scale: Array, values: Array) -> Array:
        return scale[:, None] * (scale[:, None] * dot(self.columns, values))

    def _gram(self, columns: Array) -> Array:
        if self.max_rank < _LONG:
            return dot(columns, columns.T)
        strips = [columns[strip] for strip in Tiling.for_width(len(columns)).strips]
        return symmetric_from(lower_blocks(strips))

    def _of(self, features: Array) -> Self:
        return replace(self, columns=self.columns[features], shared_gram=None)

    def _residual(self, coef: Array) -> Array:
        return self.target - combine_sparse(self.columns, coef)


def kernel(columns: Array, scale: Array) -> Array:
    """``Z diag(scale^2) Z'``, which is n x n, from ``Z'``."""
    tiling = Tiling.for_width(columns.shape[1])

    def products(scale: Array, columns: Array) -> list[list[Array]]:
        strips = [columns[:, strip].T * scale[None, :] for strip in tiling.strips]
        return lower_blocks(stored(strips))

    return symmetric_from(sum_over_chunks(products, tiling.rows, scale, columns))


def combine(columns: Array, coef: Array) -> Array:
    """``Z coef``, from ``Z'``."""
    return dot(coef.T, columns).T


def combine_sparse(columns: Array, coef: Array) -> Array:
    """:func:`combine`, reading only the columns in use if those are few."""
    n_features, n_rows = columns.shape
    if columns.size < _WORTH_GATHERING or n_features < 8 * n_rows:
        return combine(columns, coef)
    used = xp.sign(dot(xp.abs(coef), xp.ones(coef.shape[1], coef.dtype))).astype(xp.float32)

    def at(capacity: int) -> Array:
        if capacity == n_features:
            return combine(columns, coef)
        chosen = top_k(used, capacity)[1]
        return combine(columns[chosen], coef[chosen])

    return with_capacity(reduce_rows(sums=[used])[0], (2 * n_rows, n_features), at)
