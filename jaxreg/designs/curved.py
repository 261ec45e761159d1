"""The quadratic model of a loss at a point: a design whose row weights differ by lane."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import by_columns, together
from jaxreg.backend.devices import is_spread
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import one_hot, put, submatrix, take, window
from jaxreg.backend.products import NARROWEST_STRIP, Tiling, dot, lower_blocks, symmetric_from
from jaxreg.backend.reductions import sum_over_chunks
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Chain, Hessian, Product
from jaxreg.designs.matrix import MOST_FACTORISED_DENSE, Matrix
from jaxreg.designs.stacked import StackedGrams

_WORTH_KEEPING = 128  # a Hessian this small is formed once for all the steps on it
_MOST_PAIRED = 1024  # rows or features, up to which the terms across rows are written out
_NEWTON_STRIP = 512  # features
_LARGEST_ROOT = 2**29  # elements of a multinomial design written out as least squares


class Across(Protocol):
    """The part of a Hessian in the predictors that joins different rows, to be subtracted."""

    def apply(self, eta: Array) -> Array: ...

    def root(self) -> Array: ...

    def lanes(self, index: Array) -> Self: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurvedDesign(Hessian):
    """The Hessian ``Z' H Z``, where row i of ``H`` is ``diag(curvature) - coupling coupling'``.

    A *feature* here is a column and a class, numbered column by column.
    """

    columns: Matrix
    curvature: Array  # (n, classes, lanes)
    coupling: Array | None
    total: Array  # (lanes,)
    classes: Array | None = None  # one-hot, if each column stands for one class alone
    shared_gram: Array | None = None  # one Hessian near every lane's, for the descent
    column_gram: Array | None = None  # if every class has it for its Hessian, and none is coupled
    across: Across | None = None  # what the rows' terms take from each other
    has_corner: bool = field(default=False, metadata={"static": True})

    differs_by_lane = True

    @property
    def matrix(self) -> Array:
        return self.columns.stored

    @property
    def has_root(self) -> bool:
        is_small = not self._has_classes or self.n_features * self.max_rank <= _LARGEST_ROOT
        return is_small and self.columns.is_small and self.across is None

    @property
    def most_factorised(self) -> float:
        most = self.columns.most_factorised
        return min(most, MOST_FACTORISED_DENSE) if self._has_classes else most

    @property
    def is_dense(self) -> bool:
        return self.columns.is_dense

    @property
    def n_features(self) -> int:
        return len(self.columns) * (self.curvature.shape[1] if self.classes is None else 1)

    @property
    def max_rank(self) -> int:
        return len(self.curvature) * self.curvature.shape[1]

    @property
    def curvature_bound(self) -> Array:
        return self.n_features * xp.maximum(len(self.curvature) * xp.max(self.curvature), 1)

    def outgrown_by(self, count: int) -> bool:
        # A subset holds a column once for each of its classes.
        return self._has_classes and count >= len(self.columns)

    def lanes(self, index: Array) -> Self:
        by_lane = self.curvature, self.coupling, self.total
        curvature, coupling, total = jax.tree.map(lambda a: a[..., index], by_lane)
        part = replace(self, curvature=curvature, coupling=coupling, total=total, shared_gram=None)
        return part if self.across is None else replace(part, across=self.across.lanes(index))

    @property
    def n_classes(self) -> int:
        return self.curvature.shape[1]

    @property
    def _has_classes(self) -> bool:
        return self.n_classes > 1

    @property
    def shares_steps(self) -> bool:
        return self.n_features <= (_WORTH_KEEPING if self.across is None else _MOST_PAIRED)

    def alone(self, lanes: Array) -> Hessian:
        if not self.shares_steps:
            return self.lanes(lanes.reshape(1))
        grams = together(lambda lane: self.lanes(lane.reshape(1)).full_gram(), lanes.reshape(-1))
        return StackedGrams(grams, self.total[lanes.reshape(-1)])

    def apply(self, direction: Array) -> Array:
        """With one lane, ``direction`` may have any number of columns."""
        n_rows, n_classes, _ = self.curvature.shape
        if self.classes is not None:
            direction = self.classes[:, :, None] * direction[:, None, :]
        flat = direction.reshape(len(self.columns), -1)
        if self.column_gram is not None:
            return _EachClass(self.column_gram).apply(direction)
        return self._product_from(self.columns.combine(flat).reshape(n_rows, n_classes, -1))

    def _product_from(self, eta: Array) -> Array:
        """``Z' H eta``."""
        by_row = self.curvature * eta
        if self.coupling is not None:
            by_row = by_row - self.coupling * xp.sum(self.coupling * eta, axis=1, keepdims=True)
        if self.across is not None:
            by_row = by_row - self.across.apply(eta)
        products = self.columns.products(by_row.reshape(len(eta), -1)).reshape(-1, *eta.shape[1:])
        if self.classes is None:
            return products.reshape(-1, eta.shape[2])
        return xp.sum(self.classes[:, :, None] * products, axis=1)

    def subset(self, features: Array) -> Self:
        column, classes = self._locate(features)
        part = replace(self, columns=self.columns.take(column), classes=classes, shared_gram=None)
        return replace(part, column_gram=None)

    def restricted(self, features: Array, dtype: DTypeLike) -> Product:
        if self.shared_gram is not None:
            return Chain.of(submatrix(self.shared_gram, features), dtype)
        if self.column_gram is not None:
            return _Among(_EachClass(self.column_gram.astype(dtype)), self.n_features, features)
        whole = self.outgrown_by(len(features))
        part = self if whole else self.subset(features)
        columns = part.columns.for_steps(dtype)
        part = replace(part.in_precision(dtype), columns=columns)
        return _Among(part, self.n_features, features) if whole else part

    def in_precision(self, dtype: DTypeLike) -> Self:
        """But for the columns."""
        rest = jax.tree.map(partial(_floats_as, dtype), replace(self, columns=None))  # type: ignore[arg-type]
        return replace(rest, columns=self.columns)

    def full_gram(self) -> Array:
        if self.columns.has_entries:
            return self.subgram(xp.arange(self.n_features))

        def some(index: Array) -> Array:
            return self.apply(one_hot(index, self.n_features, self.total.dtype).T)

        return by_columns(some, self.n_features, self.max_rank)

    def subgram(self, features: Array, dtype: DTypeLike | None = None) -> Array:
        """For the first lane."""
        if self.column_gram is not None:
            column, classes = self._locate(features)
            same = 1 if classes is None else dot(classes, classes.T)
            return xp.asarray(submatrix(self.column_gram, column) * same, dtype)
        if self.is_dense and self.across is None:
            return self._dense_gram(features, dtype)
        if self.is_dense and self.across is not None and self.max_rank <= _MOST_PAIRED:
            means = self.columns.take(features).products(self.across.root())
            return self._dense_gram(features, dtype) - xp.asarray(dot(means, means.T), dtype)
        first = self.lanes(xp.arange(1))
        if self.is_dense and len(features) == self.n_features:  # A subset would copy all of X.
            return xp.asarray(submatrix(first._gram_by_products(), features), dtype)
        part = first.subset(features)
        if self.across is None and not self._has_classes:
            return xp.asarray(part.columns.gram(part.curvature[:, 0, 0]), dtype)
        return xp.asarray(part._gram_by_products(), dtype)

    def _gram_by_products(self) -> Array:
        """For one lane, whose features each have a column of their own."""

        def some(index: Array) -> Array:
            eta = self.columns.take(index).dense().T[:, None, :]
            return self._product_from(
                eta if self.classes is None else eta * self.classes[index].T[None]
            )

        gram = by_columns(some, len(self.columns), self.max_rank)
        return (gram + gram.T) / 2

    def mean_gram(self, lanes: Array) -> Array:
        """One Hessian in float32, which is near those of all the flagged ``lanes``."""
        share = (lanes / xp.maximum(xp.sum(lanes), 1)).astype(self.total.dtype)[:, None]

        def mean(array: Array) -> Array:
            counted = xp.where(lanes[None, :], array.reshape(-1, len(lanes)), 0)
            return dot(counted, share).reshape(*array.shape[:-1], 1)

        if self.across is None:
            curvature, coupling = jax.tree.map(mean, (self.curvature, self.coupling))
            typical = replace(self, curvature=curvature, coupling=coupling)
        else:  # Risk sets have no mean, so the middle lane stands for all.
            typical = self.lanes(xp.argmax(2 * xp.cumsum(lanes) >= xp.sum(lanes)).reshape(1))
        return typical.subgram(xp.arange(self.n_features), xp.float32)

    def diagonal(self) -> Array:
        own = self.curvature if self.coupling is None else self.curvature - self.coupling**2
        return self.columns.diagonal(own.reshape(len(own), -1)).reshape(self.n_features, -1)

    def _dense_gram(self, features: Array, dtype: DTypeLike | None) -> Array:
        # Newton steps compile this for each size of face, so only a large one is cut into strips.
        tiling = Tiling.for_width(
            len(features), _NEWTON_STRIP if dtype is None else NARROWEST_STRIP
        )
        column, classes = self._locate(features)

        def products(counted: Array, rows: Array, *curvature: Array) -> list:
            chunk = self.columns.dense()
            if len(rows) < chunk.shape[1]:
                chunk = window(chunk, rows[0], len(rows), axis=1)

            def gram(scale: Array) -> list[list[Array]]:
                scale = scale.T * counted[None, :]
                strips = [
                    take(chunk, column[s]) * (scale if classes is None else dot(classes[s], scale))
                    for s in tiling.strips
                ]
                return lower_blocks(stored([xp.asarray(s, dtype) for s in strips]))

            return list(map(gram, curvature))

        scales = [xp.sqrt(self.curvature[..., 0])]
        scales = scales + ([] if self.coupling is None else [self.coupling[..., 0]])
        ones, rows = xp.ones_like(scales[0][:, 0]), xp.arange(len(self.curvature))
        most_rows = len(rows) if is_spread(self.curvature) else tiling.rows
        parts = sum_over_chunks(products, most_rows, ones, rows, *scales)
        gram, *coupled = map(symmetric_from, parts)
        if classes is None:
            return gram
        return gram * dot(classes, classes.T).astype(gram.dtype) - sum(coupled)

    def root(self) -> Array:
        scale = xp.sqrt(self.curvature[..., 0])
        if not self._has_classes:
            columns = self.columns.dense() * scale.T
        else:
            unit = xp.where(
                scale > 0, 0 if self.coupling is None else self.coupling[..., 0] / scale, 0 * scale
            )
            pinch = 1 / (1 + xp.sqrt(xp.maximum(1 - xp.sum(unit**2, axis=1), 0)))
            root = xp.eye(scale.shape[1], dtype=scale.dtype)[None]
            root = root - pinch[:, None, None] * unit[:, :, None] * unit[:, None, :]
            root = xp.moveaxis(root * scale[:, None, :], 2, 0)  # (classes, n, classes)
            column, classes = self._locate(xp.arange(self.n_features))
            assert classes is not None
            columns = self.columns.dense()[column][:, :, None] * root[xp.argmax(classes, axis=1)]
        return columns.reshape(self.n_features, self.max_rank)

    def root_columns(self) -> tuple[Matrix, Array]:
        if self._has_classes or not self.is_dense:
            return super().root_columns()
        return self.columns, xp.sqrt(self.curvature[:, 0, 0])

    def _locate(self, features: Array) -> tuple[Array, Array | None]:
        """Each feature's column, and its class if there are several."""
        n_classes = self.curvature.shape[1]
        if self.classes is not None:
            return features, self.classes[features]
        if n_classes == 1:
            return features, None
        classes = one_hot(features % n_classes, n_classes, self.curvature.dtype)
        return features // n_classes, classes


def _floats_as(dtype: DTypeLike, array: Array) -> Array:
    return array.astype(dtype) if array.dtype.kind == "f" else array


class _EachClass(NamedTuple):
    gram: Array

    def apply(self, direction: Array) -> Array:
        return dot(self.gram, direction.reshape(len(self.gram), -1)).reshape(direction.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Among:
    """The product on some features, by way of them all."""

    whole: Product
    n_features: int = field(metadata={"static": True})
    features: Array

    def apply(self, direction: Array) -> Array:
        zeros = xp.zeros((self.n_features, direction.shape[1]), direction.dtype)
        return take(
            self.whole.apply(put(zeros, self.features, direction, unique=True)), self.features
        )
