"""Small Hessians written out, one for each lane, so that the lanes share their Newton steps."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.indexing import submatrix
from jaxreg.backend.products import dot
from jaxreg.designs.gram import gram_root
from jaxreg.designs.interface import Hessian


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StackedGrams(Hessian):
    stack: Array  # (lanes, p, p)
    total: Array

    differs_by_lane = True

    @property
    def shared_gram(self) -> None:
        return None

    @property
    def matrix(self) -> Array:
        return self.stack[0]

    @property
    def n_features(self) -> int:
        return self.stack.shape[1]

    @property
    def max_rank(self) -> int:
        return self.n_features

    def apply(self, direction: Array) -> Array:
        """Each lane may have several neighbouring columns."""
        by_lane = direction.reshape(len(direction), len(self.stack), -1).swapaxes(0, 1)
        return dot(self.stack, by_lane).swapaxes(0, 1).reshape(direction.shape)

    def full_gram(self) -> Array:
        return self.stack[0]

    def grams(self) -> Array:
        return self.stack

    def subgram(self, features: Array) -> Array:
        return submatrix(self.stack[0], features)

    def subset(self, features: Array) -> Self:
        return replace(self, stack=self.stack[:, features[:, None], features[None, :]])

    def restricted(self, features: Array, dtype: DTypeLike) -> Self:
        return jax.tree.map(lambda array: array.astype(dtype), self.subset(features))

    def root(self) -> Array:
        return gram_root(self.stack[0])

    def alone(self, lanes: Array) -> Self:
        if len(self.stack) == 1:
            return self
        return jax.tree.map(lambda array: array[lanes.reshape(-1)], self)
