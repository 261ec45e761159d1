"""Ridge's prediction for each row from all the others, of which ``ridge_loo`` keeps a summary."""

from typing import Any

import numpy as np
from scipy import linalg

from jaxreg.api.fits import ridge_path
from jaxreg.arrays import as_matrix, densified
from jaxreg.conventions import from_sklearn_ridge
from jaxreg.sklearn.bridge import Sample, solve

_EPS = np.finfo(float).eps
_LEAST_SLACK = 1e-8  # dividing by less would lose half the digits


def predict_left_out(
    sample: Sample, alphas: np.ndarray, options: dict[str, Any]
) -> tuple[np.ndarray, list]:
    """(alphas, n, T) predictions, and the statuses of any refits that they needed.

    As in ``ridge_loo``, the columns keep the scales that they have on all rows.
    """
    X, y, weights = (
        densified(as_matrix("X", sample.X)).astype(float),
        sample.y.astype(float),
        sample.weights,
    )
    moved = X - X[weights.argmax()]  # exactly 0 for a constant column
    moved -= np.average(moved, 0, weights)
    factor = np.ones(X.shape[1]) if options["penalty_factor"] is None else options["penalty_factor"]
    if not np.all(factor >= 0):
        raise ValueError("penalty_factor must not be negative or NaN")
    if options["standardize"]:
        variance = np.average(moved**2, 0, weights)
        factor = factor * np.where(np.isinf(factor), 1, variance)

    counted, intercept = weights > 0, options["fit_intercept"]
    columns, root = (moved if intercept else X)[counted], np.sqrt(weights[counted])[:, None]
    free = np.c_[np.ones((len(root), int(intercept))), columns[:, factor == 0]]
    shrunk = columns[:, factor > 0] / np.sqrt(factor[factor > 0])
    level = np.average(y, 0, weights) * intercept
    residuals = np.full((len(alphas), *y.shape), np.nan)
    target = root * (y[counted] - level)
    residuals[:, counted] = _residuals(root * free, root * shrunk, target, alphas) / root
    predictions, statuses = y - residuals, []

    # Rows with no weight share one fit. A row that decides its own fitted value needs another.
    alone = np.flatnonzero(counted & np.isnan(residuals).any(axis=(0, 2)))
    fixed = options | {"penalty_factor": factor, "standardize": False}
    for rows in filter(len, [np.flatnonzero(~counted), *alone[:, None]]):
        others = Sample(X, y, weights, X.dtype).rows(np.delete(np.arange(len(X)), rows))
        lams = from_sklearn_ridge(others.weights.sum(), alphas)
        path = solve(ridge_path, others, lams=lams, **fixed)
        predictions[:, rows] = X[rows] @ path.coef + path.intercept[:, None]
        statuses.append(path.status)
    return predictions, statuses


def _residuals(
    free: np.ndarray, shrunk: np.ndarray, y: np.ndarray, alphas: np.ndarray
) -> np.ndarray:
    """``((I - H) y)_i / (I - H)_ii`` for each alpha's hat matrix, or NaN where rounding rules."""
    taken = linalg.orth(free / _norms(free))
    directions, values = _spectrum(shrunk, taken)
    along, squares = directions.T @ y, directions**2
    interpolates = taken.shape[1] + len(values) >= len(y)
    beyond = y - taken @ (taken.T @ y) - directions @ along
    outside = 1 - np.sum(taken**2, axis=1) - squares.sum(axis=1)

    def at(alpha: float) -> np.ndarray:
        # With nothing outside the directions alpha cancels, which gives the limit at 0 too.
        left = (values.min(initial=np.inf) + alpha if interpolates else alpha) / (values + alpha)
        residual, slack = directions @ (left[:, None] * along), squares @ left
        if not interpolates:
            residual, slack = residual + beyond, slack + outside
        return residual / np.where(slack > _LEAST_SLACK, slack, np.nan)[:, None]

    return np.stack([at(alpha) for alpha in alphas])


def _spectrum(columns: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and squared values of ``columns`` outside the span of ``taken``."""
    # Beside a huge column a small one survives only if it comes later, and is ranked on its scale.
    norms = _norms(columns)
    order = np.argsort(-norms)
    rest = (columns - taken @ (taken.T @ columns))[:, order]
    noise = _EPS * max(rest.shape) * np.sqrt(len(norms))
    rank = np.sum(np.linalg.svdvals(rest / norms[order]) > noise)
    directions, singular, _ = np.linalg.svd(rest, full_matrices=False)
    return directions[:, :rank], singular[:rank] ** 2


def _norms(columns: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(columns, axis=0)
    return np.where(norms > 0, norms, 1)
