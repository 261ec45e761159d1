"""Long dense columns on an accelerator, padded with zeros into equal runs along each long axis.

XLA cuts a long sum into runs itself. It then pads a copy of the matrix for each product, and its
runs are longer than the certificate allows for.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.hints import stored
from jaxreg.backend.products import LONGEST_RUN, aligned, dot, needs_padding
from jaxreg.backend.way import xp
from jaxreg.designs.matrix import MOST_FACTORISED_DENSE, Dense, Matrix


def _runs(size: int) -> tuple[int, int]:
    """Their number and their length, with little padding."""
    least = -(-size // LONGEST_RUN)
    counts = range(least, least + least // 2 + 1)
    return min(((count, aligned(-(-size // count))) for count in counts), key=math.prod)


def as_matrix(array: Array) -> Matrix:
    """Dense columns, in the form that suits the platform."""
    if not needs_padding(array):
        return Dense(array)
    return Padded(Dense(stored(lengthened(lengthened(array), axis=1))), *array.shape)


def lengthened(array: Array, axis: int = 0) -> Array:
    extra = math.prod(_runs(array.shape[axis])) - array.shape[axis]
    return xp.pad(array, [(0, extra * (each == axis)) for each in range(array.ndim)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Padded(Matrix):
    whole: Dense  # :func:`lengthened` along both axes
    n_features: int = field(metadata={"static": True})
    n_rows: int = field(metadata={"static": True})

    is_dense = True
    most_factorised = MOST_FACTORISED_DENSE

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_features, self.n_rows

    @property
    def stored(self) -> Array:
        return self.whole.array

    def dense(self) -> Array:
        return self.stored[: self.n_features, : self.n_rows]

    def take(self, features: Array) -> Self:
        """The padding repeats a column, and each product gives it no weight."""
        return replace(self, whole=self.whole.take(lengthened(features)), n_features=len(features))

    def for_steps(self, dtype: DTypeLike) -> Self:
        return replace(self, whole=self.whole.for_steps(dtype))

    def combine(self, coef: Array) -> Array:
        runs = _runs(self.n_features)
        by_run = lengthened(coef).reshape(*runs, -1).swapaxes(1, 2)
        return xp.sum(dot(by_run, self.stored.reshape(*runs, -1)), axis=0).T[: self.n_rows]

    def products(self, values: Array) -> Array:
        runs = _runs(self.n_rows)
        columns = self.stored.reshape(len(self.whole), *runs).swapaxes(0, 1)
        return xp.sum(dot(columns, lengthened(values).reshape(*runs, -1)), axis=0)[: len(self)]

    def long_products(self, values: Array) -> Array:
        return self.products(values)

    def gram(self, weight: Array | None = None) -> Array:
        return self.whole.gram(None if weight is None else lengthened(weight))[
            : len(self), : len(self)
        ]

    def kernel(self, scale: Array) -> Array:
        return self.whole.kernel(lengthened(scale))[: self.n_rows, : self.n_rows]

    def diagonal(self, weight: Array) -> Array:
        return self.whole.diagonal(lengthened(weight))[: len(self)]

    def repays_gram(self, most: int) -> bool:
        return self.whole.repays_gram(most)
