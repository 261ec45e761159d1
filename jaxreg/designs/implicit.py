"""A large dense X on the host, which is centred and scaled only as it is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxreg.backend.products import long_dot, summed_squares
from jaxreg.backend.threads import matmul
from jaxreg.designs.matrix import SMALL_GRAM, Dense, Matrix, weighted_gram
from jaxreg.designs.scaling import Scaling

_ALWAYS_COPIED = 2**20  # elements
_COPIED_UNLESS_DIRECT = 2**23
_CHUNK_ELEMENTS = 2**18
_LARGE_MEAN = 2  # deviations: taking a larger mean off a product would cancel digits


@dataclass(frozen=True)
class Implicit(Matrix):
    """``features.centred(X)``, times each column's factor and each row's ``scale``.

    If ``is_direct``, products are with X itself, and the means are taken off afterwards. Otherwise
    X is centred a chunk at a time.
    """

    X: Any
    features: Any  # a Scaling
    scale: Any
    ones: bool | None  # as for `normal_columns`
    is_direct: bool

    is_dense = True

    @classmethod
    def unless_small(
        cls, X: Any, features: Scaling, scale: Any, ones: bool | None
    ) -> "Implicit | None":
        if X.size <= _ALWAYS_COPIED or scale.dtype != np.float64:
            return None
        is_direct = X.dtype == np.float64 and X.flags.forc and features.are_mild(_LARGE_MEAN)
        is_kept = (is_direct and ones is None) or X.size > _COPIED_UNLESS_DIRECT
        return cls(X, features, scale, ones, is_direct) if is_kept else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape[1] + self._first, len(self.X)

    @property
    def stored(self) -> Any:
        return self.X

    def dense(self) -> Any:
        return self.for_steps(np.float64).array

    def take(self, features: Any) -> Any:
        """A piece at a time, so that no second copy of these columns is ever held."""
        own, is_by_column = np.maximum(features - self._first, 0), self.X.flags.f_contiguous
        columns = np.empty((len(own), len(self.X)), order="C" if is_by_column else "F")
        scaling, n_pieces = self.features.only(own), -(-columns.size // _CHUNK_ELEMENTS)
        length = -(-columns.shape[not is_by_column] // max(n_pieces, 1)) or 1
        for first in range(0, columns.shape[not is_by_column], length):
            some = slice(first, first + length)
            if is_by_column:
                columns[some] = scaling.normalise(self.X.T[own[some]], self.scale, some)
            else:
                columns[:, some] = scaling.normalise(
                    self.X[some].take(own, axis=1).T, self.scale[some]
                )
        columns[features < self._first] = self.scale * bool(self.ones)
        return Dense(columns)  # type: ignore[arg-type]

    def rows(self, chosen: slice) -> "Implicit":
        return Implicit(
            self.X[chosen], self.features, self.scale[chosen], self.ones, self.is_direct
        )

    def for_steps(self, dtype: DTypeLike) -> Any:
        columns = np.empty(self.shape, dtype, "C" if self.X.flags.f_contiguous else "F")
        columns[: self._first] = self.scale * bool(self.ones)
        for rows, own, chunk in self._chunks():
            chunk *= self.features.factor[own]
            np.multiply(chunk.T, self.scale[rows], out=columns[self._first :][own, rows])
        return Dense(columns)  # type: ignore[arg-type]

    def combine(self, coef: Any) -> Any:
        slopes = coef[self._first :] * self.features.factor[:, None]
        level = coef[0] if self.ones else 0
        if self.is_direct:
            fitted = matmul(slopes.T, self.X.T).T
            fitted += level - self.features.centre @ slopes
        else:
            fitted = np.zeros((len(self.X), coef.shape[1])) + level
            for rows, own, chunk in self._chunks():
                fitted[rows] += matmul(chunk, slopes[own])
        fitted *= self.scale[:, None]
        return fitted

    def combine_few(self, coef: Any) -> Any:
        used = np.flatnonzero(coef.any(axis=1))
        is_few = 0 < len(used) * (4 if self.X.flags.f_contiguous else 16) < len(coef)
        if len(used) == 0:
            return np.zeros((len(self.X), coef.shape[1]))
        return self.take(used).combine(coef[used]) if is_few else self.combine(coef)

    def products(self, values: Any, multiply: Any = matmul) -> Any:
        values = values * self.scale[:, None]
        result = np.zeros((values.shape[1], len(self))).T
        own, total = result[self._first :], multiply(np.ones((1, len(values))), values)[0]
        if self.is_direct:
            own += multiply(values.T, self.X).T
            own -= self.features.centre[:, None] * total
        else:
            for rows, columns, chunk in self._chunks():
                own[columns] += multiply(chunk.T, values[rows])
        own *= self.features.factor[:, None]
        result[: self._first] = total * bool(self.ones)
        return result

    def long_products(self, values: Any) -> Any:
        return self.products(values, long_dot)

    def gram(self, weight: Any = None) -> Any:
        def columns_of(rows: slice) -> np.ndarray:
            part = np.empty((len(self.X[rows]), len(self)))
            part[:, : self._first] = bool(self.ones)
            np.subtract(self.X[rows], self.features.origin, out=part[:, self._first :])
            part[:, self._first :] -= self.features.shift
            part[:, self._first :] *= self.features.factor
            return part.T

        return weighted_gram(
            columns_of, len(self), self.scale**2 * (1 if weight is None else weight)
        )

    def kernel(self, scale: Any) -> Any:
        width = max(_CHUNK_ELEMENTS // len(self.X), 1024)
        parts = np.split(np.arange(len(self)), range(width, len(self), width))
        return summed_squares((self.take(some).array * scale[some, None]).T for some in parts)

    def diagonal(self, weight: Any) -> Any:
        weight = weight * self.scale[:, None] ** 2
        result = np.zeros((len(self), weight.shape[1]))
        for rows, own, chunk in self._chunks():
            result[self._first :][own] += ((chunk * self.features.factor[own]) ** 2).T @ weight[
                rows
            ]
        result[: self._first] = weight.sum(axis=0) * bool(self.ones)
        return result

    def repays_gram(self, most: int) -> bool:
        return len(self) <= max(most, SMALL_GRAM)

    @property
    def _first(self) -> int:
        """The number of X's first column."""
        return int(self.ones is not None)

    def _chunks(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Some rows and columns, and that part of X, centred. The long side is the one cut."""
        (n_rows, n_columns), features = self.X.shape, self.features
        length = max(_CHUNK_ELEMENTS // min(n_rows, n_columns), 64)
        for first in range(0, max(n_rows, n_columns), length):
            rows, own = slice(first, first + length), slice(None)
            rows, own = (rows, own) if n_rows >= n_columns else (own, rows)
            chunk = self.X[rows, own] - features.origin[own]
            chunk -= features.shift[own]
            yield rows, own, chunk
