"""Finds the float64 results whose predictions float32 would ruin.

JAX narrows a result as it enters ``jit``, where no value can be looked at. So the question is
settled when the result is made, on a few of the training rows.
"""

from typing import Any

import numpy as np

from jaxreg.backend.sparse import is_sparse
from jaxreg.outputs.prediction import Linear
from jaxreg.problem.data import Data

_ROWS_TRIED = 32
_HARMFUL = 1e-2  # of the spread of y, or in the units of a link function
_HARMLESS = 1e-5  # of that spread: float32 loses a tenth as much on centred data
_ROUNDING = 1e-14  # of the size of y: a smaller spread is that of a constant


def needs_float64(model: Linear, data: Data) -> bool:
    """Whether narrowing would add half the residuals' size to its errors, or more.

    Both arguments hold NumPy arrays. Of a path, the first, middle and last fits are tried.
    """
    counted = np.arange(len(data.X)) if data.weights is None else np.flatnonzero(data.weights)
    rows = counted[:: -(-len(counted) // _ROWS_TRIED)]
    X = data.X.to_scipy()[rows] if is_sparse(data.X) else data.X[rows]
    n_features, n_columns = X.shape[1], model.coef.shape[-1] if model.has_columns else 1
    coef = model.coef.reshape(-1, n_features, n_columns)
    tried = sorted({0, len(coef) // 2, len(coef) - 1})
    coef, intercept = coef[tried], np.reshape(model.intercept, (-1, 1, n_columns))[tried]
    offset: Any = np.zeros(()) if data.offset is None else data.offset
    offset = offset[rows].reshape(len(rows), -1) if offset.ndim else offset

    def predictor(dtype: type) -> np.ndarray:
        effects = np.stack([X.astype(dtype) @ one.astype(dtype) for one in coef])
        return effects + intercept.astype(dtype) + offset.astype(dtype)

    with np.errstate(all="ignore"):
        exact = predictor(np.float64)
        error = _size(predictor(np.float32) - exact)
        if data.loss is not None and not data.loss.of_residual:
            return bool(np.any(error > _HARMFUL))
        y = data.y[rows].reshape(len(rows), -1)
        noise = _size(y - exact) if len(counted) > 2 * n_features else np.inf
        spread = np.std(y - offset, axis=0) if data.summary is None else data.summary.targets.sd[0]
        allowed = np.clip(noise / 2, _HARMLESS * spread, _HARMFUL * spread)
        return bool(np.any((error > allowed) & (spread > _ROUNDING * np.abs(y).max(axis=0))))


def _size(errors: Any) -> np.ndarray:
    return np.sqrt(np.mean(errors**2, axis=1))
