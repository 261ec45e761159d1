"""Data held as its columns."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.indexing import submatrix
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import is_at_once, xp
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.interface import Chain, Design, Evaluation, Product
from jaxreg.designs.matrix import SMALL_GRAM, Matrix

_CHEAP_GRAM = 1500  # features


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnDesign(Design):
    columns: Matrix
    target: Array  # (n, lanes)
    total: Array  # (lanes,)  y'y
    shared_gram: Array | None = None  # Z'Z, if it is small. Certificates still read the columns.

    @property
    def matrix(self) -> Array:
        return self.columns.stored

    @property
    def has_root(self) -> bool:
        return self.columns.is_small

    @property
    def most_factorised(self) -> float:
        return self.columns.most_factorised

    @property
    def is_dense(self) -> bool:
        return self.columns.is_dense

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @property
    def max_rank(self) -> int:
        return self.columns.shape[1]

    def lanes(self, index: Array) -> Self:
        return replace(self, target=self.target[:, index], total=self.total[index])

    def only(self, features: Array) -> Self:
        return self if len(features) == self.n_features else self._of(features)

    def for_rounds(self) -> Self:
        """The host's working sets get a Gram matrix. Compiled ones form theirs as they go."""
        most = min(2 * self.max_rank, max(self.max_rank, _CHEAP_GRAM))
        repays = is_at_once() and self.columns.repays_gram(most)
        return replace(self, shared_gram=self.full_gram()) if repays else self

    def subset(self, features: Array) -> Design:
        part = self._of(features)
        if len(features) <= SMALL_GRAM:
            return GramDesign(part.full_gram(), part.null_neg_grad(), self.total)
        return part

    def evaluate(self, coef: Array) -> Evaluation:
        residual = self._residual(coef)
        (rss,) = reduce_rows([residual**2])
        return Evaluation(self._products(residual), rss, xp.zeros_like(coef))

    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array:
        return self._products(self._residual(coef))

    def null_neg_grad(self) -> Array:
        return self._products(self.target)

    def combine(self, coef: Array) -> Array:
        """``Z coef``."""
        return self.columns.combine(coef)

    def apply(self, direction: Array) -> Array:
        if self.shared_gram is not None:
            return dot(self.shared_gram, direction)
        return self.columns.apply(direction)

    def apply_sparse(self, members: Array, rows: Array) -> Array:
        return self.columns.products(self.columns.take(members).combine(rows.T)).T

    def overlap(self, members: Array, feature: Array) -> tuple[Array, Array]:
        column = self.columns.take(xp.reshape(feature, 1)).dense()[0]
        return self.columns.take(members).products(column[:, None])[:, 0], dot(column, column)

    def full_gram(self) -> Array:
        return self.columns.gram() if self.shared_gram is None else self.shared_gram

    def subgram(self, features: Array) -> Array:
        if self.shared_gram is not None:
            return submatrix(self.shared_gram, features)
        return self._of(features).full_gram()

    def restricted(self, features: Array, dtype: DTypeLike) -> Product:
        is_held = self.shared_gram is not None and not self.is_dense
        if is_held or len(features) <= SMALL_GRAM:
            return Chain.of(self.subgram(features), dtype)
        chosen = self.columns.take(features).for_steps(dtype)
        by_gram = chosen.repays_gram(0 if self.is_wide else len(features))
        return Chain.of(chosen.gram(), dtype) if by_gram else chosen

    def root(self) -> Array:
        return self.columns.dense()

    def root_columns(self) -> tuple[Matrix, Array]:
        if not self.is_dense:
            return super().root_columns()
        return self.columns, xp.ones(self.max_rank, self.target.dtype)

    def diagonal(self) -> Array:
        return self.columns.diagonal(xp.ones_like(self.target[:, :1]))

    def smaller_gram(self, scale: Array) -> Array:
        return self.columns.kernel(scale)

    def smaller_target(self, scale: Array) -> Array:
        return self.target

    def to_smaller(self, scale: Array, slope: Array) -> Array:
        return self.combine(scale[:, None] ** 2 * slope)

    def from_smaller(self, scale: Array, values: Array) -> Array:
        return scale[:, None] * (scale[:, None] * self._products(values))

    def _products(self, values: Array) -> Array:
        return (self.columns.products if self.is_dense else self.columns.long_products)(values)

    def _of(self, features: Array) -> Self:
        return replace(self, columns=self.columns.take(features), shared_gram=None)

    def _residual(self, coef: Array) -> Array:
        return self.target - self.columns.combine_few(coef)
