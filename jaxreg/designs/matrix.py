"""What designs may ask of their columns, and the dense kind. Each column of ``Z`` is a row here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import with_capacity
from jaxreg.backend.hints import stored_transpose, transposes
from jaxreg.backend.indexing import flagged_first, nonzero_rows, take
from jaxreg.backend.products import (
    Tiling,
    dot,
    long_dot,
    lower_blocks,
    squares_dot,
    summed_squares,
    symmetric_from,
    tall_dot,
)
from jaxreg.backend.reductions import reduce_rows, sum_over_chunks
from jaxreg.backend.way import is_at_once, xp

_WORTH_GATHERING = 2**18  # elements of Z
_GRAM_ELEMENTS = 2**18
_FEW_LANES = 32
_LONG = 2000  # rows, from which half the products repay more kernels
MOST_FACTORISED = 2048  # features, unless the data is as large as their Gram matrix
MOST_FACTORISED_DENSE = 8192  # the factorisation takes several copies of a Gram matrix
SMALL_GRAM = 256  # up to this many features, a Gram matrix costs less than it saves


class Matrix(ABC):
    """``Z'``, of shape (features, rows)."""

    is_dense: ClassVar[bool] = False
    has_entries: ClassVar[bool] = True  # or only products
    most_factorised: ClassVar[float] = math.inf  # features, beyond which solves iterate

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def stored(self) -> Array:
        """The array that each product reads."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_small(self) -> bool:
        """Whether :meth:`dense` would take no more room than the data may."""
        return True

    @abstractmethod
    def dense(self) -> Array: ...

    @abstractmethod
    def take(self, features: Array) -> Self: ...

    def rows(self, chosen: slice) -> "Matrix":
        """A view of these rows of the data, for dense columns on the host."""
        raise NotImplementedError

    @abstractmethod
    def for_steps(self, dtype: DTypeLike) -> Self:
        """Laid out for many products."""

    @abstractmethod
    def combine(self, coef: Array) -> Array:
        """``Z coef``."""

    def combine_few(self, coef: Array) -> Array:
        """The same, where most of ``coef`` may be 0."""
        n_features, n_rows = self.shape
        if (
            self.stored.size * (coef.shape[1] if is_at_once() else 1) < _WORTH_GATHERING
            or n_features < 8 * n_rows
        ):
            return self.combine(coef)
        if is_at_once():
            rows = nonzero_rows(coef)
            return self.combine(coef) if rows is None else self.take(rows).combine(coef[rows])
        used = xp.sign(dot(xp.abs(coef), xp.ones(coef.shape[1], coef.dtype))).astype(xp.float32)

        def at(capacity: int) -> Array:
            if capacity == n_features:
                return self.combine(coef)
            chosen = flagged_first(used, capacity)
            return self.take(chosen).combine(coef[chosen])

        return with_capacity(reduce_rows(sums=[used])[0], (2 * n_rows, n_features), at)

    def cancelling(self, coef: Array) -> Array | float:
        """For each lane, the size of any large terms that cancel within :meth:`combine`."""
        return 0.0

    @abstractmethod
    def products(self, values: Array) -> Array:
        """``Z' values``."""

    @abstractmethod
    def long_products(self, values: Array) -> Array:
        """The same, with the care that a certificate needs."""

    @abstractmethod
    def gram(self, weight: Array | None = None) -> Array:
        """``Z' diag(weight) Z``."""

    @abstractmethod
    def kernel(self, scale: Array) -> Array:
        """``Z diag(scale^2) Z'``, which is n x n."""

    @abstractmethod
    def diagonal(self, weight: Array) -> Array:
        """That of :meth:`gram`, for each column of ``weight``."""

    @abstractmethod
    def repays_gram(self, most: int) -> bool:
        """Whether steps should use :meth:`gram`, as dense ones do up to ``most`` features."""

    def apply(self, direction: Array) -> Array:
        return self.products(self.combine(direction))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Matrix):
    """Each column is contiguous, so that a working set is cheap to gather."""

    array: Array
    transposed: Array | None = None

    is_dense = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def stored(self) -> Array:
        return self.array

    def dense(self) -> Array:
        return self.array

    def take(self, features: Array) -> "Dense":
        if not is_at_once():
            return Dense(take(self.array, features))
        is_all = len(features) == len(self) and xp.array_equal(features, xp.arange(len(self)))
        return self if is_all else Dense(self.array[features])

    def rows(self, chosen: slice) -> "Dense":
        return Dense(self.array[:, chosen])

    def for_steps(self, dtype: DTypeLike) -> "Dense":
        array = self.array.astype(dtype)
        return Dense(array, None if is_at_once() else stored_transpose(array))

    def combine(self, coef: Array) -> Array:
        return dot(coef.T, self.array).T if self.transposed is None else dot(self.transposed, coef)

    def products(self, values: Array) -> Array:
        return (tall_dot if values.shape[1] <= _FEW_LANES else dot)(self.array, values)

    def long_products(self, values: Array) -> Array:
        return long_dot(self.array, values)

    def gram(self, weight: Array | None = None) -> Array:
        if is_at_once() and weight is not None:
            return weighted_gram(lambda rows: self.array[:, rows], len(self), weight)
        columns = self.array if weight is None else self.array * xp.sqrt(weight)[None, :]
        if columns.shape[1] < _LONG:
            return dot(columns, columns.T)
        strips = [columns[strip] for strip in Tiling.for_width(len(columns)).strips]
        return symmetric_from(lower_blocks(strips))

    def kernel(self, scale: Array) -> Array:
        tiling = Tiling.for_width(self.shape[1])

        def products(scale: Array, columns: Array) -> list[list[Array]]:
            strips = [columns[:, strip] * scale[:, None] for strip in tiling.strips]
            return lower_blocks(transposes(strips))

        return symmetric_from(sum_over_chunks(products, tiling.rows, scale, self.array))

    def diagonal(self, weight: Array) -> Array:
        return squares_dot(self.array, weight)

    def repays_gram(self, most: int) -> bool:
        return len(self) <= max(most, SMALL_GRAM)


def weighted_gram(columns_of: Callable[[slice], Any], count: int, weight: Array) -> Array:
    """On the host, some rows at a time, so that no temporary is as large as the columns."""
    length, root = max(_GRAM_ELEMENTS // count, 1024), xp.sqrt(weight)
    chunks = (slice(first, first + length) for first in range(0, len(weight), length))
    return summed_squares(columns_of(rows) * root[rows] for rows in chunks)
