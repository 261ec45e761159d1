"""The quadratic model of a loss at a point: a design whose row weights differ by lane."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import together
from jaxreg.backend.devices import is_spread
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import one_hot, put, submatrix, take, window
from jaxreg.backend.products import Tiling, dot, lower_blocks, symmetric_from
from jaxreg.backend.reductions import sum_over_chunks
from jaxreg.backend.way import xp
from jaxreg.designs.columns import combine
from jaxreg.designs.interface import Chain, Hessian, Product
from jaxreg.designs.stacked import StackedGrams

_WORTH_KEEPING = 128  # a Hessian this small is formed once for all the steps on it


_MOST_EXPANDED = 2**27  # elements of a multinomial design written out as least squares


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurvedDesign(Hessian):
    """The Hessian ``Z' H Z``, where row i of ``H`` is ``diag(diagonal) - coupling coupling'``.

    A *feature* here is a column and a class, numbered column by column.
    """

    columns: Array  # (columns, n)
    diagonal: Array  # (n, classes, lanes)
    coupling: Array | None
    total: Array  # (lanes,)
    classes: Array | None = None  # one-hot, if each column stands for one class alone
    shared_gram: Array | None = None  # one Hessian near every lane's, for the descent
    rows: Array | None = None  # the columns transposed, where many products repay the copy
    of_corner: bool = field(default=False, metadata={"static": True})  # only rows on it curve

    differs_by_lane = True

    @property
    def matrix(self) -> Array:
        return self.columns

    @property
    def n_features(self) -> int:
        return len(self.columns) * (self.diagonal.shape[1] if self.classes is None else 1)

    @property
    def max_rank(self) -> int:
        return len(self.diagonal) * self.diagonal.shape[1]

    @property
    def curvature_bound(self) -> Array:
        return self.n_features * xp.maximum(len(self.diagonal) * xp.max(self.diagonal), 1)

    @property
    def is_often_singular(self) -> bool:
        return self.of_corner

    @property
    def needs_newton(self) -> bool:
        return True  # only Newton steps can tell that there is no optimum

    @property
    def allows_newton(self) -> bool:
        return self.coupling is None or self.n_features * self.max_rank <= _MOST_EXPANDED

    def lanes(self, index: Array) -> Self:
        by_lane = self.diagonal, self.coupling, self.total
        diagonal, coupling, total = jax.tree.map(lambda a: a[..., index], by_lane)
        return replace(self, diagonal=diagonal, coupling=coupling, total=total, shared_gram=None)

    @property
    def repays_copy(self) -> bool:
        return self.coupling is not None

    @property
    def shares_steps(self) -> bool:
        return self.n_features <= _WORTH_KEEPING

    def alone(self, lanes: Array) -> Hessian:
        if not self.shares_steps:
            return self.lanes(lanes.reshape(1))
        grams = together(lambda lane: self.lanes(lane.reshape(1)).full_gram(), lanes.reshape(-1))
        return StackedGrams(grams, self.total[lanes.reshape(-1)])

    def apply(self, direction: Array) -> Array:
        """With one lane, ``direction`` may have any number of columns."""
        n_rows, n_classes, _ = self.diagonal.shape
        if self.classes is not None:
            direction = self.classes[:, :, None] * direction[:, None, :]
        flat = direction.reshape(len(self.columns), -1)
        eta = combine(self.columns, flat) if self.rows is None else dot(self.rows, flat)
        eta = eta.reshape(n_rows, n_classes, -1)
        bent = self.diagonal * eta
        if self.coupling is not None:
            bent = bent - self.coupling * xp.sum(self.coupling * eta, axis=1, keepdims=True)
        push = dot(self.columns, bent.reshape(n_rows, -1)).reshape(-1, *eta.shape[1:])
        if self.classes is None:
            return push.reshape(direction.shape)
        return xp.sum(self.classes[:, :, None] * push, axis=1)

    def subset(self, features: Array) -> Self:
        column, classes = self._locate(features)
        return replace(self, columns=self.columns[column], classes=classes, shared_gram=None)

    def restricted(self, features: Array, dtype: DTypeLike) -> Product:
        if self.shared_gram is not None:
            return Chain([submatrix(self.shared_gram, features).astype(dtype)])
        # A subset holds a column once for each of its classes.
        whole = self.coupling is not None and len(features) >= len(self.columns)
        part = jax.tree.map(lambda a: a.astype(dtype), self if whole else self.subset(features))
        part = replace(part, rows=stored(part.columns.T))
        return _Among(part, features) if whole else part

    def full_gram(self) -> Array:
        return self.subgram(xp.arange(self.n_features))

    def subgram(self, features: Array, dtype: DTypeLike | None = None) -> Array:
        """For the first lane."""
        (column, classes), tiling = self._locate(features), Tiling.for_width(len(features))

        def products(counted: Array, rows: Array, *curvature: Array) -> list:
            chunk = self.columns
            if len(rows) < chunk.shape[1]:
                chunk = window(chunk, rows[0], len(rows), axis=1)

            def gram(scale: Array) -> list[list[Array]]:
                scale = scale.T * counted[None, :]
                strips = [
                    chunk[column[s]] * (scale if classes is None else dot(classes[s], scale))
                    for s in tiling.strips
                ]
                return lower_blocks(stored([xp.asarray(s, dtype) for s in strips]))

            return list(map(gram, curvature))

        scales = [xp.sqrt(self.diagonal[..., 0])]
        scales = scales + ([] if self.coupling is None else [self.coupling[..., 0]])
        ones, rows = xp.ones_like(scales[0][:, 0]), xp.arange(len(self.diagonal))
        most_rows = len(rows) if is_spread(self.diagonal) else tiling.rows
        parts = sum_over_chunks(products, most_rows, ones, rows, *scales)
        gram, *coupled = map(symmetric_from, parts)
        if classes is None:
            return gram
        return gram * dot(classes, classes.T).astype(gram.dtype) - coupled[0]

    def root(self) -> Array:
        scale = xp.sqrt(self.diagonal[..., 0])
        if self.coupling is None:
            columns = self.columns * scale.T
        else:
            unit = xp.where(scale > 0, self.coupling[..., 0] / scale, 0)
            pinch = 1 / (1 + xp.sqrt(xp.maximum(1 - xp.sum(unit**2, axis=1), 0)))
            root = xp.eye(scale.shape[1], dtype=scale.dtype)[None]
            root = root - pinch[:, None, None] * unit[:, :, None] * unit[:, None, :]
            root = xp.moveaxis(root * scale[:, None, :], 2, 0)  # (classes, n, classes)
            column, classes = self._locate(xp.arange(self.n_features))
            assert classes is not None
            columns = self.columns[column][:, :, None] * root[xp.argmax(classes, axis=1)]
        return columns.reshape(self.n_features, self.max_rank)

    def _locate(self, features: Array) -> tuple[Array, Array | None]:
        """Each feature's column, and its class if there are several."""
        n_classes = self.diagonal.shape[1]
        if self.classes is not None:
            return features, self.classes[features]
        if n_classes == 1:
            return features, None
        classes = one_hot(features % n_classes, n_classes, self.columns.dtype)
        return features // n_classes, classes


class _Among(NamedTuple):
    """The product on some features, by way of them all."""

    whole: CurvedDesign
    features: Array

    def apply(self, direction: Array) -> Array:
        zeros = xp.zeros((self.whole.n_features, direction.shape[1]), direction.dtype)
        return take(
            self.whole.apply(put(zeros, self.features, direction, unique=True)), self.features
        )
