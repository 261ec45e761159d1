"""Calls jaxreg's functions on NumPy data, in a precision of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxreg.arrays import cast_columns
from jaxreg.inputs.reporter import quietly

Result = TypeVar("Result")

_SMALL = 2**15  # elements of X, up to which float32 would save no time


class Sample(NamedTuple):
    """Validated training data."""

    X: Any  # an array, or a SciPy matrix
    y: np.ndarray  # (n,) or (n, T)
    weights: np.ndarray  # float64
    dtype: np.dtype  # to compute in

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        dtype = np.dtype(np.float64) if X.size <= _SMALL else X.dtype
        return cls(X, np.asarray(cast_columns("y", y, dtype)), weights, dtype)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def rows(self, index: np.ndarray) -> Self:
        return self._replace(X=self.X[index], y=self.y[index], weights=self.weights[index])


def solve(function: Callable[..., Result], sample: Sample, **options: Any) -> Result:
    """``function``'s result, in NumPy. The caller reports its status."""
    X, y, weights, dtype = sample
    options = {name: value for name, value in options.items() if value is not None}
    if np.any(weights != weights[0]):
        options["weights"] = weights / weights.max()
    with quietly():
        result = function(X.astype(dtype, copy=False), y, **options)
    return jax.tree.map(np.array, result)  # An estimator's attributes may be written to.
