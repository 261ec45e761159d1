"""Sparse matrices: SciPy's products at once, and JAX's when compiled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Protocol, Self, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `sparse` on first use
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.backend.control import by_columns
from jaxreg.backend.way import or_at_once, platform

_LONG = 2**16  # rows of data, from which a few columns of them outgrow the cache
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_RUN_BITS = 9
_RUN = 2**_RUN_BITS  # entries in one running sum, which would lose digits if it were long


class SparseProducts(Protocol):
    """A sparse matrix ``A``, which multiplies dense ones."""

    def dot(self, right: Array) -> Array:
        """``A right``."""

    def long_dot(self, right: Array) -> Array:
        """The same, with the care that long sums need."""

    def transposed_dot(self, right: Array) -> Array:
        """``A' right``."""

    def take(self, rows: Array) -> Self: ...

    def astype(self, dtype: DTypeLike) -> Self: ...

    def squared(self) -> Self:
        """Entry by entry."""

    def dense(self) -> Array: ...

    @property
    def forms_grams(self) -> bool:
        """Whether :meth:`gram` costs less than a product for each row."""

    @property
    def is_long(self) -> bool:
        """Whether :meth:`take` costs as much as a product."""

    def gram(self, weight: Array) -> Array:
        """``A diag(weight) A'``."""

    def kernel(self, weight: Array) -> Array:
        """``A' diag(weight) A``."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def values(self) -> Array:
        """What each product reads."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """X, column by column. No place is stored twice, except to pad the end with zeros."""

    values: Array
    rows: Array
    starts: Array  # of each column, and then the end
    shape: tuple[int, int] = field(metadata={"static": True})
    # The most entries in a column and in a row, if both are known to be few.
    widths: tuple[int, int] | None = field(default=None, metadata={"static": True})

    ndim = 2

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def size(self) -> int:
        return len(self.values)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Self:
        assert rows == slice(None), "rows are chosen by their weights"
        return self

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def after(self, n_empty: int) -> Self:
        """With empty columns in front."""
        starts = _pad(self.starts, n_empty)
        return replace(self, starts=starts, shape=(len(self), self.shape[1] + n_empty))

    @or_at_once(lambda X, by_column: np.repeat(by_column, np.diff(X.starts)))
    def spread(self, by_column: Array) -> Array:
        """Each entry's column's value."""
        return _rows_at(by_column, _owners(self.starts, self.size))

    @or_at_once(lambda X: _OnHost(X.to_scipy().T))
    def columns(self) -> SparseProducts:
        """``X'``."""
        owners = _owners(self.starts, self.size)
        starts = jnp.cumsum(
            jnp.zeros(len(self) + 1, jnp.int32).at[self.rows + 1].add(1), dtype="i4"
        )
        if platform() == "accelerator":
            by_row = _Unsorted(self.values, owners, starts, self.rows)
            return _OnDevice(_Scattered(self.values, self.rows, self.starts, owners), by_row, None)
        order = jnp.argsort(self.rows, stable=True)
        slots = jax.tree.map(
            lambda width: jnp.arange(width, dtype="i4"), self.widths or (None, None)
        )
        lines = _Lines(self.values[order], owners[order], starts, slots[1])
        return _OnDevice(_Lines(self.values, self.rows, self.starts, slots[0]), lines, None)

    @or_at_once(lambda X: _OnHost.of(X.to_scipy().T))
    def for_products(self) -> SparseProducts:
        """:meth:`columns`, laid out for many products."""
        return self.columns()

    def to_scipy(self) -> Any:
        return scipy.sparse.csc_array((self.values, self.rows, self.starts), self.shape)


def is_sparse(X: Any) -> TypeGuard[Sparse]:
    return isinstance(X, Sparse)


def entries(matrix: Any) -> Array:
    """Those that a dense or sparse matrix stores."""
    return matrix.values if is_sparse(matrix) else matrix


def from_scipy(matrix: Any) -> Sparse:
    columns = scipy.sparse.csc_array(matrix)  # a new object, which may share the caller's arrays
    if not columns.has_canonical_format:
        columns = columns.copy()
        columns.sum_duplicates()
    index = np.int32 if max(columns.nnz, *columns.shape) < 2**31 else np.int64
    rows, starts = (a.astype(index, copy=False) for a in (columns.indices, columns.indptr))
    return Sparse(columns.data, rows, starts, columns.shape)


@jax.jit
@jax.numpy_dtype_promotion("standard")
def from_jax(matrix: Any) -> Sparse:
    """From a ``BCOO`` or a ``BCSR``, whose places may repeat or lie outside it."""
    matrix = matrix.to_bcoo() if hasattr(matrix, "indptr") else matrix
    matrix = matrix.update_layout(n_batch=0, n_dense=0)  # Indexing rows gives them a batch axis.
    (n_rows, n_columns), size = matrix.shape, matrix.nse + 1
    rows, columns = jnp.pad(matrix.indices.astype(jnp.int32), ((0, 1), (0, 0))).T
    rows, columns = rows + n_rows * (rows < 0), columns + n_columns * (columns < 0)
    inside = (rows >= 0) & (rows < n_rows) & (columns >= 0) & (columns < n_columns)
    rows, columns = jnp.where(inside, rows, 0), jnp.where(inside, columns, 0)
    values = jnp.pad(matrix.data, (0, 1))
    values = jnp.where(inside, values, jnp.zeros_like(values))
    columns, rows, values = lax.sort((columns, rows, values), num_keys=2, is_stable=False)
    place = jnp.cumsum((jnp.diff(rows, prepend=rows[:1]) | jnp.diff(columns, prepend=0)) != 0)
    place = place - place[0]
    places = _own_zeros(values).at[place]
    merged = (places.max if values.dtype == bool else places.add)(values, **_IN_BOUNDS)
    rows = _own_zeros(rows).at[place].set(rows, **_IN_BOUNDS)
    firsts = jnp.searchsorted(columns, jnp.arange(n_columns, dtype=columns.dtype))
    starts = jnp.where(firsts < size, place[firsts], place[-1] + 1)
    starts = jnp.append(starts, size).astype(jnp.int32)
    return Sparse(merged, rows, starts, (n_rows, n_columns))


def _own_zeros(like: Array) -> Array:
    """XLA would share one array of zeros among all that need them, and keep it to the last."""
    like, zero = lax.optimization_barrier((like, jnp.zeros((), like.dtype)))
    return jnp.broadcast_to(zero, like.shape)


def _segment_sum(values: np.ndarray, ids: np.ndarray, count: int) -> np.ndarray:
    parts = np.ones(len(ids), values.dtype), ids, np.arange(len(ids) + 1, dtype=ids.dtype)
    sums = scipy.sparse.csc_array(parts, (count, len(ids))) @ values.reshape(len(ids), -1)
    return sums.reshape(count, *values.shape[1:])


@or_at_once(_segment_sum)
def segment_sum(values: Array, ids: Array, count: int) -> Array:
    """Over the first axis."""
    return jax.ops.segment_sum(values, ids, count, mode="promise_in_bounds")


@or_at_once(lambda starts, count: np.pad(starts, (count, 0)))
def _pad(starts: Array, count: int) -> Array:
    return jnp.pad(starts, (count, 0))


def _owners(starts: Array, size: int) -> Array:
    return jnp.cumsum(jnp.zeros(size, jnp.int32).at[starts[1:-1]].add(1, mode="drop"), dtype="i4")


def _rows_at(matrix: Array, rows: Array) -> Array:
    return jnp.asarray(matrix).at[rows].get(**_IN_BOUNDS)


class _OnHost(NamedTuple):
    """A long matrix is held in the order of the data's rows. A product then passes once through
    its long operand, which is three or four times as fast as a pass for each feature."""

    matrix: Any  # CSR, or CSC if it is long

    @classmethod
    def of(cls, matrix: Any) -> Self:
        return cls(matrix.tocsc() if matrix.shape[1] >= max(_LONG, matrix.shape[0]) else matrix)

    @property
    def is_long(self) -> bool:
        return self.matrix.format == "csc"

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def values(self) -> Array:
        return self.matrix.data

    def dot(self, right: Array) -> Array:
        return self.matrix @ right

    def long_dot(self, right: Array) -> Array:
        return (self.matrix @ right.astype(np.float64, copy=False)).astype(right.dtype, copy=False)

    def transposed_dot(self, right: Array) -> Array:
        return self.matrix.T @ right

    def take(self, rows: Array) -> "_OnHost":
        return _OnHost(self.matrix[rows])

    def astype(self, dtype: DTypeLike) -> "_OnHost":
        return _OnHost(_with_data(self.matrix, self.values.astype(dtype, copy=False)))

    def squared(self) -> "_OnHost":
        return _OnHost(_with_data(self.matrix, self.values**2))

    def dense(self) -> Array:
        return self.matrix.toarray(order="C")

    @property
    def forms_grams(self) -> bool:
        return True

    def gram(self, weight: Array) -> Array:
        def of_rows(rows: slice) -> Any:
            part = self.matrix[:, rows] if self.is_long else self.matrix
            by_feature = part.tocsr()
            weighted = by_feature.data * weight[rows].astype(np.float64)[by_feature.indices]
            return _with_data(by_feature, weighted) @ part.T

        length = _LONG // 2 if self.is_long else len(weight)  # That many rows stay in the cache.
        parts = (of_rows(slice(first, first + length)) for first in range(0, len(weight), length))
        return reduce(add, parts).astype(weight.dtype).toarray()

    def kernel(self, weight: Array) -> Array:
        return _OnHost(self.matrix.T.tocsr()).gram(weight)


def _with_data(matrix: Any, values: Array) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)


class _Lines(NamedTuple):
    values: Array
    indices: Array
    starts: Array
    slots: Array | None = None  # the places within a line, if every line is short

    @property
    def n_lines(self) -> int:
        return len(self.starts) - 1

    @property
    def owners(self) -> Array:
        return _owners(self.starts, len(self.values))

    def dot(self, right: Array) -> Array:
        values = self.values.astype(right.dtype)
        if self.slots is not None:  # One fused gather for each slot is several times as quick.
            places = (self.starts[:-1] + slot for slot in range(len(self.slots)))
            return reduce(add, (self._term(values, right, place) for place in places))
        from jax.experimental.sparse import BCSR  # slow to import

        return BCSR((values, self.indices, self.starts), shape=(self.n_lines, len(right))) @ right

    def _term(self, values: Array, right: Array, place: Array) -> Array:
        is_stored, place = place < self.starts[1:], jnp.minimum(place, len(values) - 1)
        term = _rows_at(values, place)[:, None] * _rows_at(right, _rows_at(self.indices, place))
        return jnp.where(is_stored[:, None], term, 0)

    def long_dot(self, right: Array) -> Array:
        if len(right) <= _RUN or self.slots is not None:
            return self.dot(right)
        cuts = jnp.arange(0, len(self.values), _RUN, dtype=self.starts.dtype)
        starts = jnp.sort(jnp.concatenate([self.starts, cuts]))
        owners = jnp.searchsorted(self.starts, starts[:-1], side="right") - 1
        sums = self._replace(starts=starts).dot(right)
        return segment_sum(sums, jnp.minimum(owners, self.n_lines - 1), self.n_lines)


class _Scattered(NamedTuple):
    """:class:`_Lines` for an accelerator, where ``BCSR`` would find the owners for each product."""

    values: Array
    indices: Array
    starts: Array
    owners: Array

    @property
    def n_lines(self) -> int:
        return len(self.starts) - 1

    def dot(self, right: Array) -> Array:
        return self._sums(right, self.owners, self.n_lines)

    def long_dot(self, right: Array) -> Array:
        """A run ends with each line, and after every ``_RUN`` entries."""
        count = self.n_lines + len(self.values) // _RUN
        runs = self.owners + (jnp.arange(len(self.values), dtype=self.owners.dtype) >> _RUN_BITS)
        firsts = jnp.arange(self.n_lines + 1, dtype=self.starts.dtype) + self.starts // _RUN
        return segment_sum(self._sums(right, runs, count), _owners(firsts, count), self.n_lines)

    def _sums(self, right: Array, ids: Array, count: int, is_sorted: bool = True) -> Array:
        terms = self.values.astype(right.dtype)[:, None] * _rows_at(right, self.indices)
        into = lax.ScatterDimensionNumbers((1,), (0,), (0,))
        zeros = jnp.zeros((count, right.shape[1]), right.dtype)
        return lax.scatter_add(
            zeros, ids[:, None], terms, into, indices_are_sorted=is_sorted, mode="promise_in_bounds"
        )


class _Unsorted(_Scattered):
    """In the other axis's order, so that the two share their arrays."""

    def dot(self, right: Array) -> Array:
        return self._sums(right, self.owners, self.n_lines, is_sorted=False)

    def in_order(self) -> _Scattered:
        order = jnp.argsort(self.owners, stable=True)
        return _Scattered(self.values[order], self.indices[order], self.starts, self.owners[order])


class _OnDevice(NamedTuple):
    """Shapes are fixed, so a product with some rows is one with them all."""

    by_row: _Lines | _Scattered
    by_column: _Lines | _Scattered
    taken: Array | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.n_lines if self.taken is None else len(
            self.taken
        ), self.by_column.n_lines

    @property
    def values(self) -> Array:
        return self.by_row.values

    def dot(self, right: Array) -> Array:
        return self._of_taken(self.by_row.dot(right))

    def long_dot(self, right: Array) -> Array:
        return self._of_taken(self.by_row.long_dot(right))

    def transposed_dot(self, right: Array) -> Array:
        if self.taken is not None:
            right = segment_sum(right, self.taken, self.by_row.n_lines)
        return self.by_column.dot(right)

    def take(self, rows: Array) -> "_OnDevice":
        return self._replace(taken=rows if self.taken is None else self.taken[rows])

    def astype(self, dtype: DTypeLike) -> "_OnDevice":
        return self._mapped(lambda values: values.astype(dtype))

    def squared(self) -> "_OnDevice":
        return self._mapped(jnp.square)

    @property
    def forms_grams(self) -> bool:
        return False

    @property
    def is_long(self) -> bool:
        return False

    def dense(self) -> Array:
        (count, length), lines = self.shape, self.by_row
        taken = jnp.arange(count) if self.taken is None else self.taken
        places = jnp.full(lines.n_lines, count).at[taken].set(jnp.arange(count))
        entries = _rows_at(places, lines.owners), lines.indices
        zeros = jnp.zeros((count, length), lines.values.dtype)
        filled = zeros.at[entries].add(lines.values, mode="drop", wrap_negative_indices=False)
        return filled[places[taken]]

    def gram(self, weight: Array) -> Array:
        def some(index: Array) -> Array:
            return self.long_dot(weight[:, None] * self.take(index).dense().T)

        return by_columns(some, *self.shape)

    def kernel(self, weight: Array) -> Array:
        if self.taken is not None:
            weight = segment_sum(weight, self.taken, self.by_row.n_lines)
        lines = self.by_column
        lines = lines.in_order() if isinstance(lines, _Unsorted) else lines
        return _OnDevice(lines, self.by_row, None).gram(weight)

    def _mapped(self, function: Callable[[Array], Array]) -> "_OnDevice":
        by_row, by_column = (a._replace(values=function(a.values)) for a in self[:2])
        return self._replace(by_row=by_row, by_column=by_column)

    def _of_taken(self, product: Array) -> Array:
        return product if self.taken is None else product[self.taken]
