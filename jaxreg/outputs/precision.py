"""Finds the float64 results whose predictions float32 would ruin.

JAX narrows a result as it enters ``jit``, where no value can be looked at. So the question is
settled when the result is made, by predicting a few of the training rows in both precisions.
"""

from typing import Any

import numpy as np

from jaxreg.backend.sparse import is_sparse
from jaxreg.outputs.prediction import Linear
from jaxreg.problem.data import Data

_ROWS_TRIED = 32
# These are shares of the standard deviation of y.
_UNAVOIDABLE = 3e-7  # Float32 loses this much on centred data too.
_HARMFUL = 1e-2  # where the residuals say nothing of the noise. It serves a link function too.
_EXACT = 1e-10  # Smaller residuals are those of data without noise.


def needs_float64(model: Linear, data: Data) -> tuple[str, ...]:
    """Which of the ``"model"``, ``"X"`` and ``"offset"`` float32 would ruin the predictions in.

    Both arguments hold NumPy arrays. Of a path, the first, middle and last fits are tried.
    """
    X, y, offset = _some_rows(data)
    n_columns = model.coef.shape[-1] if model.has_columns else 1
    coef = np.reshape(model.coef, (-1, X.shape[1], n_columns))
    tried = sorted({0, len(coef) // 2, len(coef) - 1})
    coef, intercept = coef[tried], np.reshape(model.intercept, (-1, 1, n_columns))[tried]

    def predictor(X: Any, offset: Any, dtype: type = np.float64) -> Any:
        effects = np.stack([X.astype(dtype) @ one.astype(dtype) for one in coef])
        return effects + intercept.astype(dtype) + offset.astype(dtype)

    with np.errstate(all="ignore"):
        exact = predictor(X, offset)
        allowed: Any = _HARMFUL
        if data.summary is not None:
            spread = np.max(data.summary.targets.sd, axis=0)
            unexplained = 1 - np.reshape(model.explained, (-1, n_columns))[tried]
            allowed = _allowed_error(spread, spread * np.sqrt(np.abs(unexplained)), coef, data)
        elif data.loss.of_residual:
            allowed = _allowed_error(np.std(y - offset, axis=0), _size(y - exact), coef, data)

        def is_ruined(rounded: Any) -> bool:
            return bool(np.any(_size(rounded - exact) > allowed))

        if not is_ruined(predictor(X, offset, np.float32)):
            return ()
        inputs = {"X": (X.astype(np.float32), offset), "offset": (X, offset.astype(np.float32))}
        return "model", *(name for name, given in inputs.items() if is_ruined(predictor(*given)))


def _some_rows(data: Data) -> tuple[Any, Any, Any]:
    """``X``, and ``y`` and the offset as columns. A summary has no rows, so some are made up."""
    counted = (
        np.arange(len(data.X))
        if data.weights is None
        else np.flatnonzero(data.weights.reshape(len(data.X), -1).any(axis=1))
    )
    rows = counted[:: -(-len(counted) // _ROWS_TRIED)]
    X = data.X.to_scipy()[rows] if is_sparse(data.X) else data.X[rows]
    if data.summary is not None:
        X = X[0] + np.linspace(-1, 1, _ROWS_TRIED)[:, None] * data.summary.features.sd[rows[0]]
    offset: Any = np.zeros(()) if data.offset is None else data.offset
    offset = offset[rows].reshape(len(rows), -1) if offset.ndim else offset
    return X, data.y[rows].reshape(len(rows), -1), offset


def _allowed_error(spread: Any, residual: Any, coef: Any, data: Data) -> Any:
    """Half the size of the residuals, unless the fit is too close for them to show the noise."""
    n_rows = np.sum(data.summary.n_rows) if data.summary else len(data.X)
    shows_noise = (2 * np.count_nonzero(coef, axis=1) < n_rows) & (residual > _EXACT * spread)
    allowed = np.where(
        shows_noise, np.maximum(residual / 2, _UNAVOIDABLE * spread), _HARMFUL * spread
    )
    is_constant = spread <= 16 * np.finfo(float).eps * np.abs(data.y[0]).max()
    return np.where(is_constant, np.inf, allowed)


def _size(errors: Any) -> np.ndarray:
    return np.sqrt(np.mean(errors**2, axis=1))
