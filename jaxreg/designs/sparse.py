"""Sparse columns, which are centred without being filled in."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import even_chunks, for_each, room_for
from jaxreg.backend.hints import stop_gradient, surely_zero
from jaxreg.backend.indexing import nonzero_rows, put, take, top_k
from jaxreg.backend.products import chunk_elements, dot
from jaxreg.backend.sparse import Sparse, SparseProducts, segment_sum
from jaxreg.backend.way import xp
from jaxreg.designs.matrix import MOST_FACTORISED, SMALL_GRAM, Matrix
from jaxreg.designs.padded import as_matrix
from jaxreg.designs.scaling import Scaling, flatness_from, measure, root

_SMALL = 2**22  # elements that may always be held dense
_DENSE_PER_ENTRY = 4  # and beyond those
SPARSE_COST = 8  # of an entry in a product, in dense elements
_FILLED_PER_ENTRY = 2  # enough for every column that is more than half full


def has_room(X: Sparse | Array, elements: int) -> bool:
    """Whether a dense array of this size is in proportion to the stored entries."""
    return elements <= max(_SMALL, _DENSE_PER_ENTRY * X.size)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseMatrix(Matrix):
    """Column j is its stored entries, plus ``factor[j]`` times row ``slot[j]`` of ``basis``.

    The first row is the constant. Taking a large mean off that way would cancel digits, but such
    a column is nearly full, so it gets a row of its own and stores nothing.
    """

    entries: SparseProducts
    basis: Matrix | None  # None if nothing is centred
    slot: Array
    factor: Array

    most_factorised = MOST_FACTORISED

    @classmethod
    def of(
        cls, X: Sparse, features: Scaling, factor: Array, scale: Array, ones: float | None = None
    ) -> Self:
        """``features.centred(X)``, times each column's ``factor`` and each row's ``scale``.

        A column of ``ones`` goes first, if given.
        """
        X = _in(X, scale.dtype)
        centre, zeros = features.centre, xp.zeros(X.shape[1], xp.int32)
        if not ones and surely_zero(centre):
            X = X.with_values(X.values * X.spread(factor) * take(scale, X.rows))
            X = X if ones is None else X.after(1)
            return cls(
                X.for_products(),
                None,
                xp.zeros(X.shape[1], xp.int32),
                xp.zeros(X.shape[1], X.dtype),
            )
        offset = stop_gradient(xp.abs(centre) / features.norm)
        chosen = _filled(X, offset)
        block = X.columns().take(chosen).dense()
        block = features.only(chosen).centred(block.T).T * factor[chosen, None]
        slot = put(zeros, chosen, 1 + xp.arange(len(chosen), dtype=xp.int32))
        # A column without zeros can be centred in place too.
        is_full = (offset > 1) & (_zero_share(X, scale) == 0)
        origin, shift = (X.spread(xp.where(is_full, a, 0)) for a in features[:2])
        values = xp.where((X.values == 0) & X.spread(is_full), 0, (X.values - origin) - shift)
        values = values * X.spread(xp.where(slot > 0, 0, factor)) * take(scale, X.rows)
        factor = xp.where(slot > 0, 1, xp.where(is_full, 0, -centre * factor))
        basis, X = xp.pad(block, ((1, 0), (0, 0)), constant_values=1), X.with_values(values)
        if ones is not None:
            X, slot = X.after(1), xp.pad(slot, (1, 0))
            factor = xp.pad(factor, (1, 0), constant_values=ones)
        return cls(X.for_products(), as_matrix(basis * scale[None, :]), slot, factor)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def stored(self) -> Array:
        return self.entries.values

    @property
    def is_small(self) -> bool:
        return has_room(self.stored, self.shape[0] * self.shape[1])

    def dense(self) -> Array:
        if self.basis is None:
            return self.entries.dense()
        return self.entries.dense() + self._mixed(self.basis.dense())

    def take(self, features: Array) -> Self:
        entries, slot, factor = self.entries.take(features), self.slot, self.factor
        return replace(self, entries=entries, slot=slot[features], factor=factor[features])

    def for_steps(self, dtype: DTypeLike) -> Self:
        basis, factor = jax.tree.map(lambda a: a.astype(dtype), (self.basis, self.factor))
        return replace(self, entries=self.entries.astype(dtype), basis=basis, factor=factor)

    def combine(self, coef: Array) -> Array:
        if self.basis is None:
            return self.entries.transposed_dot(coef)
        by_slot = segment_sum(self.factor[:, None] * coef, self.slot, len(self.basis))
        return self.entries.transposed_dot(coef) + self.basis.combine(by_slot)

    def combine_few(self, coef: Array) -> Array:
        used = None if self.entries.is_long else nonzero_rows(coef)
        return self.combine(coef) if used is None else self.take(used).combine(coef[used])

    def products(self, values: Array) -> Array:
        if self.basis is None:
            return self.entries.dot(values)
        return self.entries.dot(values) + self._mixed(self.basis.products(values))

    def long_products(self, values: Array) -> Array:
        if self.basis is None:
            return self.entries.long_dot(values)
        return self.entries.long_dot(values) + self._mixed(self.basis.long_products(values))

    def gram(self, weight: Array | None = None) -> Array:
        weight = xp.ones(self.shape[1], self.factor.dtype) if weight is None else weight
        if self.basis is None:
            return self.entries.gram(weight)
        weighted = weight[:, None] * self.basis.dense().T
        half = self.entries.long_dot(weighted) + self._mixed(self.basis.long_products(weighted)) / 2
        half = self._mixed(half.T)
        return self.entries.gram(weight) + (half + half.T)

    def kernel(self, scale: Array) -> Array:
        if self.basis is None:
            return self.entries.kernel(scale**2)
        weighted = (scale**2 * self.factor)[:, None]
        by_slot = segment_sum(weighted * self.factor[:, None], self.slot, len(self.basis))
        basis = self.basis.dense()
        half = self.entries.transposed_dot(weighted) * basis[:1] + dot(basis.T, by_slot * basis) / 2
        return self.entries.kernel(scale**2) + (half + half.T)

    def diagonal(self, weight: Array) -> Array:
        squares = self.entries.squared().dot(weight)
        if self.basis is None:
            return squares
        mixed = 2 * self.entries.dot(self.basis.dense()[:1].T * weight)
        return squares + self.factor[:, None] * (mixed + self._mixed(self.basis.diagonal(weight)))

    def repays_gram(self, most: int) -> bool:
        cheaper = len(self) ** 2 <= SPARSE_COST * (self.stored.size + self.shape[1])
        return len(self) <= SMALL_GRAM or (cheaper and self.entries.forms_grams)

    def _mixed(self, by_slot: Array) -> Array:
        return self.factor[:, None] * take(by_slot, self.slot)


def measure_sparse(X: Sparse, weight: Array, centre: bool) -> Scaling:
    """As :func:`scaling.measure`."""
    X = _in(X, weight.dtype)

    def sums(values: Array) -> Array:
        return _sums(X, xp.where(X.values == 0, 0, values), weight)

    zeros = _zero_share(X, weight)
    is_pivot = (xp.arange(len(X)) == xp.argmax(weight)).astype(weight.dtype)
    origin = stop_gradient(xp.where(zeros == 0, _sums(X, X.values, is_pivot), 0))
    moved = X.values
    if not surely_zero(origin):
        moved = xp.where((X.values == 0) & (X.spread(origin) != 0), 0, X.values - X.spread(origin))
    shift, spread = _sums(X, moved, weight), sums(xp.abs(moved))
    spread = xp.where(spread == 0, 1, spread)  # which keeps the squares in range
    unit = xp.where(take(weight, X.rows) > 0, (moved - X.spread(shift)) / X.spread(spread), 0)
    sd = spread * root(sums(unit * unit) + zeros * (shift / spread) ** 2)
    # The share of zeros in a nearly full column is a difference, which has lost its digits.
    chosen = _highest(X, xp.where(zeros > 0, 1 - stop_gradient(zeros), 0), 1 / 2)
    chosen, columns = chosen[even_chunks(len(chosen), _room(X))], X.columns()
    exact = for_each(lambda some: measure(columns.take(some).dense().T, weight, True), chosen)
    parts = zip((origin, shift, sd), (exact.origin, exact.shift, exact.sd), strict=True)
    return Scaling.of(*(put(whole, chosen, part) for whole, part in parts), centre)  # type: ignore[call-arg]


def sparse_flatness(X: Sparse, features: Scaling, is_quadratic: bool) -> Array:
    """As :func:`scaling.flatness`, from all the stored entries."""
    X, features = stop_gradient((_in(X, features.norm.dtype), features))
    share, is_stored = xp.full(len(X), 1 / len(X), X.dtype), X.values != 0
    filled = _sums(X, is_stored.astype(X.dtype), share)
    follows = is_stored & (X.rows > xp.roll(X.rows, 1))
    apart = xp.where(follows, X.values - xp.roll(X.values, 1), 0)
    distance = xp.abs(xp.where(X.spread(filled > 1 / 2), apart, X.values)) / X.spread(features.norm)
    counted = (distance > 0) & (distance**2 * X.spread(filled) < 1)  # no extreme one is
    logs, count = (
        _sums(X, a, share)
        for a in (xp.log(xp.where(counted, distance, 1)), counted.astype(X.dtype))
    )
    is_known = count > 0
    curvature = xp.where(is_known, filled * xp.exp(2 * logs / xp.where(is_known, count, 1)), 1)
    # Centring cancels digits in a column with a large mean, if there was no room to fill it in.
    offset = xp.abs(features.centre) / features.norm
    unfilled = put(offset, _filled(X, offset), 0)
    return flatness_from(xp.maximum(1 / curvature, unfilled**2), features, is_quadratic)


def _in(X: Sparse, dtype: DTypeLike) -> Sparse:
    return X if X.dtype == dtype else X.with_values(X.values.astype(dtype))


def _sums(X: Sparse, values: Array, weight: Array) -> Array:
    """Each column's weighted sum, with ``values`` in place of its entries."""
    return X.with_values(values).columns().long_dot(weight[:, None])[:, 0]


def _zero_share(X: Sparse, weight: Array) -> Array:
    """For weights that sum to 1. Whatever their sum, it is 0 only if no row with weight has a 0."""
    is_stored, counted = (X.values != 0).astype(X.dtype), (weight > 0).astype(X.dtype)
    share = xp.maximum(1 - _sums(X, is_stored, weight), xp.finfo(X.dtype).eps)
    return xp.where(_sums(X, is_stored, counted) == xp.sum(counted), 0, share)


def _filled(X: Sparse, offset: Array) -> Array:
    """The columns to hold dense, by their means' size against their spreads."""
    return _highest(X, offset, 1)[: _room(X)]


def _room(X: Sparse) -> int:
    """How many columns may be dense at a time. Every compiled product reads that many."""
    return chunk_elements(len(X) * X.shape[1]) // len(X) + 1


def _highest(X: Sparse, score: Array, least: float) -> Array:
    """The columns that score above ``least``, if they can be over half full."""
    most = min(max(_FILLED_PER_ENTRY * X.size, _SMALL // 64) // len(X) + 1, X.shape[1])
    return top_k(score.astype(xp.float32), room_for(xp.sum(score > least), most))[1]
