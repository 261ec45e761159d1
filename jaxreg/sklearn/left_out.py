"""Ridge's leave-one-out prediction for each row. ``ridge_loo`` keeps only summaries of these."""

from typing import Any

import numpy as np

from jaxreg.api.fits import ridge_path
from jaxreg.arrays import as_matrix, densified
from jaxreg.conventions import from_sklearn_ridge
from jaxreg.inputs.reading import read_controls, read_data, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import Schema
from jaxreg.selection import leave_one_out
from jaxreg.sklearn.bridge import Sample, solve

_TOL = 1e-12  # This gives about seven correct digits in each residual.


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

    fixed, counted = options | {"penalty_factor": factor, "standardize": False}, weights > 0
    residuals = _residuals(Sample(X, y, weights, X.dtype), alphas, fixed)
    predictions, statuses = y - residuals, []

    # Two kinds of row need a refit. Rows with no weight all share one. A row whose leverage is so
    # near 1 that its residual came back as NaN gets a refit of its own.
    alone = np.flatnonzero(counted & np.isnan(residuals).any(axis=(0, 2)))
    for rows in filter(len, [np.flatnonzero(~counted), *alone[:, None]]):
        others = Sample(X, y, weights, X.dtype).rows(np.delete(np.arange(len(X)), rows))
        lams = from_sklearn_ridge(others.weights.sum(), alphas)
        path = solve(ridge_path, others, lams=lams, **fixed)
        predictions[:, rows] = X[rows] @ path.coef + path.intercept[:, None]
        statuses.append(path.status)
    return predictions, statuses


def _residuals(sample: Sample, alphas: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    observed = Observed(sample.X, sample.y, sample.weights, None, options["fit_intercept"])
    shrinkage = Shrinkage("ridge", 0.0, options["penalty_factor"])
    lams = Lams(from_sklearn_ridge(sample.weights.sum(), alphas))
    data, plan = read_data(observed, shrinkage), read_plan(observed, shrinkage, lams)
    controls = read_controls(data, Schema(), lams, Solving(_TOL), keeps_path=False)
    residuals, faults = leave_one_out.residuals(data, controls, plan=plan)
    report(residuals, faults, data)
    return np.asarray(residuals)
