"""What is asked of the caller's own X, which may be dense, sparse or an operator."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.hints import laid_out
from jaxreg.backend.operators import is_operator
from jaxreg.backend.products import dot, needs_padding
from jaxreg.backend.reductions import sum_over_rows
from jaxreg.backend.sparse import Sparse, is_sparse
from jaxreg.backend.way import is_at_once, xp
from jaxreg.designs import scaling, sparse
from jaxreg.designs.implicit import Implicit
from jaxreg.designs.matrix import Dense, Matrix
from jaxreg.designs.operator import OperatorMatrix, measure_operator
from jaxreg.designs.padded import Padded, lengthened
from jaxreg.designs.scaling import Scaling
from jaxreg.designs.sparse import SparseMatrix

_CACHED_ELEMENTS = 2**16

Raw = Any
"""An array, a :class:`Sparse` or a :class:`LinearMap`."""


def measure(X: Raw, weight: Array, centre: bool) -> Scaling:
    if is_operator(X):
        return measure_operator(X, weight, centre)
    return (sparse.measure_sparse if is_sparse(X) else scaling.measure)(X, weight, centre)


def flatness(X: Raw, features: Scaling, is_quadratic: bool = True) -> Array:
    if is_operator(X):  # whose flatness depends on the hinges, and is marked with near copies
        return xp.zeros_like(features.norm)
    return (sparse.sparse_flatness if is_sparse(X) else scaling.flatness)(X, features, is_quadratic)


def has_square(X: Raw) -> bool:
    """Whether there is room for a Gram matrix in the smaller dimension."""
    return not is_operator(X) and sparse.has_room(X, min(X.shape) ** 2)


def normal_columns(X: Raw, features: Scaling, scale: Array, ones: bool | None = None) -> Matrix:
    """Centred, of unit norm, and times each row's ``scale``. Any ``ones`` come first."""
    if is_operator(X):  # It needs no `scale`, since rows without weight are never multiplied out.
        return OperatorMatrix(X, features.centre, features.factor, bool(ones))
    if is_sparse(X):
        first = None if ones is None else float(ones)
        return SparseMatrix.of(X, features, features.factor, scale, first)
    if is_at_once() and (implicit := Implicit.unless_small(X, features, scale, ones)) is not None:
        return implicit
    if needs_padding(X):
        return _padded_columns(X, features, scale, ones)
    if is_at_once() and ones is not None:
        return _with_ones_on_host(X, features, scale, ones)
    columns = features.normalise(X.T, scale)
    if ones is not None:
        columns = xp.concatenate([scale[None, :] * ones, columns])
    return Dense(laid_out(columns))


def _with_ones_on_host(X: Any, features: Scaling, scale: Array, ones: bool) -> Dense:
    """Filled some rows at a time, which keeps the transposing within the cache."""
    columns: Any = np.empty((X.shape[1] + 1, len(X)), scale.dtype)
    columns[0], length = scale * ones, max(_CACHED_ELEMENTS // X.shape[1], 256)
    for first in range(0, len(X), length):
        rows = slice(first, first + length)
        columns[1:, rows] = features.normalise(X[rows].T, scale[rows])
    return Dense(columns)


def _padded_columns(X: Array, features: Scaling, scale: Array, ones: bool | None) -> Padded:
    """Padding X first lets one kernel do it all."""
    if ones is not None:
        X = xp.pad(X, ((0, 0), (1, 0)), constant_values=ones)
        first = Scaling(
            *(
                xp.full(1, value, a.dtype)
                for value, a in zip((0, 0, 1, 1, 1), features, strict=True)
            )
        )
        features = jax.tree.map(xp.append, first, features)
    features = jax.tree.map(lengthened, features)
    features = features._replace(norm=xp.where(features.used, features.norm, 1))
    columns = features.normalise(lengthened(lengthened(X), axis=1).T, lengthened(scale))
    return Padded(Dense(laid_out(columns)), *X.shape[::-1])


def passes(X: Raw, features: Scaling, most: int, weight: Array) -> Callable[[Callable], Any]:
    """Sums any ``term(weight, centred columns)`` :func:`over_rows`. A sparse X is prepared once."""
    if is_sparse(X):
        columns = _centred(X, features)
        return lambda term: term(weight, columns)
    return lambda term: sum_over_rows(
        lambda weight, X: term(weight, Dense(features.centred(X).T)), most, weight, X
    )


def fitted(X: Raw, features: Scaling, coef: Array) -> Array:
    """``features.centred(X) @ coef``."""
    if is_operator(X):
        return X.dot(coef) - dot(features.centre, coef)[None, :]
    return _centred(X, features).combine(coef) if is_sparse(X) else dot(features.centred(X), coef)


def products(X: Raw, features: Scaling, values: Array) -> Array:
    """``features.centred(X).T @ values``."""
    if is_operator(X):
        return X.transposed_dot(values) - features.centre[:, None] * xp.sum(values, axis=0)[None, :]
    if is_sparse(X):
        return _centred(X, features).long_products(values)
    return dot(values.T, features.centred(X)).T


def mean_squares(X: Raw, features: Scaling, weight: Array) -> Array:
    """Those of the centred columns, in units of their norms."""
    if is_sparse(X):
        columns = SparseMatrix.of(
            X, features, 1 / features.norm, xp.ones(len(X), features.norm.dtype)
        )
        return columns.diagonal(weight[:, None])[:, 0]
    return dot(weight, (features.centred(X) / features.norm[None, :]) ** 2)


def over_rows(term: Callable[..., Any], most: int, weight: Array, X: Raw, *arrays: Array) -> Any:
    """:func:`sum_over_rows`. Only a dense X is cut up."""
    if is_sparse(X) or is_operator(X):
        return term(weight, X, *arrays)
    return sum_over_rows(term, most, weight, X, *arrays)


def _centred(X: Sparse, features: Scaling) -> Matrix:
    return SparseMatrix.of(
        X, features, xp.ones_like(features.norm), xp.ones(len(X), features.norm.dtype)
    )
