"""Calls jaxreg's functions on padded NumPy data, in a precision of their own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxreg.arrays import cast_columns
from jaxreg.problem.status import Status
from jaxreg.results import Fit
from jaxreg.sklearn.buckets import Layout, is_small

Result = TypeVar("Result")

_STATIC = "family", "fit_intercept", "standardize", "n_lams", "n_folds"


class Sample(NamedTuple):
    """Validated training data."""

    X: np.ndarray
    y: np.ndarray  # (n,) or (n, T)
    weights: np.ndarray  # float64
    dtype: np.dtype  # to compute in

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        # Float32 gains a small problem nothing, and would compile once more.
        widen = is_small(*X.shape) and jax.default_backend() != "tpu"
        dtype = np.dtype(np.float64) if widen else X.dtype
        return cls(X, np.asarray(cast_columns("y", y, dtype)), weights, dtype)

    def rows(self, index: np.ndarray) -> Self:
        return self._replace(X=self.X[index], y=self.y[index], weights=self.weights[index])

    def precision(self) -> Any:
        """A context that holds for this thread alone."""
        return jax.enable_x64(self.dtype == np.float64)


def solve(
    function: Callable[..., Result], sample: Sample, layout: Layout | None = None, **options: Any
) -> Result:
    """``function``'s result for the unpadded data, in NumPy. The caller reports its status."""
    X, y, weights, dtype = sample
    layout = layout or Layout.of(*X.shape)
    arguments = {name: value for name, value in options.items() if value is not None}
    for name, fill in ("penalty_factor", 1), ("init", 0):
        if name in arguments:
            arguments[name] = layout.pad_features(arguments[name], fill)
    arguments["X"] = layout.pad_matrix(X, dtype)
    arguments["y"] = layout.pad_rows(y, y[0])  # a label must be valid even at weight 0
    arguments["weights"] = layout.pad_rows(weights / (weights.max() or 1))
    for name in arguments.keys() - _STATIC:
        arguments[name] = jax.tree.map(partial(np.asarray, dtype=dtype), arguments[name])

    with sample.precision():
        result = jax.device_get(_without_warnings(function, **arguments))
        if np.any(result.status == Status.INVALID_INPUT):
            function(**arguments)  # outside `jit` this raises, and names the cause

    def cropped(part: Any) -> Any:
        if not isinstance(part, Fit):
            return part
        return replace(part, coef=part.coef.take(np.arange(X.shape[1]), axis=-y.ndim))

    return jax.tree.map(cropped, result, is_leaf=lambda part: isinstance(part, Fit))


@partial(jax.jit, static_argnums=0, static_argnames=_STATIC)
def _without_warnings(function: Callable[..., Result], **arguments: Any) -> Result:
    """Filtering them instead would not be safe among threads."""
    return function(**arguments)
