"""Tall data, held as sufficient statistics: nothing here grows with the number of rows."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.indexing import add_at, submatrix, take, take_columns
from jaxreg.backend.products import dot, for_products, needs_padding, padded_dot
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Chain, Design, Evaluation


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GramDesign(Design):
    gram: Array  # (p, p)  Z'Z
    moment: Array  # (p, lanes)  Z'y
    total: Array  # (lanes,)  y'y

    holds_gram = True

    @property
    def matrix(self) -> Array:
        return self.gram

    @property
    def shared_gram(self) -> Array:
        return self.gram

    @property
    def n_features(self) -> int:
        return len(self.gram)

    @property
    def max_rank(self) -> int:
        return len(self.gram)

    def lanes(self, index: Array) -> Self:
        return replace(self, moment=take_columns(self.moment, index), total=take(self.total, index))

    def only(self, features: Array) -> Self:
        return self if len(features) == len(self.gram) else self.subset(features)

    def subset(self, features: Array) -> Self:
        return replace(self, gram=self.subgram(features), moment=self.moment[features])

    def for_rounds(self) -> "GramDesign":
        if not needs_padding(self.gram):
            return self
        return _PaddedGram(for_products(self.gram), self.moment, self.total)

    def evaluate(self, coef: Array) -> Evaluation:
        neg_grad = self.neg_grad_at(coef)
        return Evaluation(neg_grad, self.total, coef * (self.moment + neg_grad))

    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array:
        return self.moment - self.apply(coef)

    def null_neg_grad(self) -> Array:
        return self.moment

    def apply(self, direction: Array) -> Array:
        return dot(self.gram, direction)

    def apply_sparse(self, members: Array, rows: Array) -> Array:
        zeros = xp.zeros((len(rows), self.n_features), rows.dtype)
        return dot(add_at(zeros, (slice(None), members), rows), self.gram)

    def overlap(self, members: Array, feature: Array) -> tuple[Array, Array]:
        return self.gram[feature][members], self.gram[feature, feature]

    def full_gram(self) -> Array:
        return self.gram

    def subgram(self, features: Array) -> Array:
        return submatrix(self.gram, features)

    def restricted(self, features: Array, dtype: DTypeLike) -> Chain:
        return Chain.of(self.subgram(features), dtype)

    def root(self) -> Array:
        return gram_root(self.full_gram())

    def smaller_gram(self, scale: Array) -> Array:
        return scale[:, None] * self.gram * scale[None, :]

    def smaller_target(self, scale: Array) -> Array:
        return scale[:, None] * self.moment

    def to_smaller(self, scale: Array, slope: Array) -> Array:
        return scale[:, None] * slope

    def from_smaller(self, scale: Array, values: Array) -> Array:
        return scale[:, None] * values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _PaddedGram(GramDesign):
    """For the rounds of a path alone: ``gram`` has columns of zeros at its end."""

    def apply(self, direction: Array) -> Array:
        return padded_dot(self.gram, direction)

    def full_gram(self) -> Array:
        return self.gram[:, : len(self.gram)]


def gram_root(gram: Array) -> Array:
    values, vectors = xp.linalg.eigh(gram)
    return vectors * xp.sqrt(xp.maximum(values, 0))[None, :]
