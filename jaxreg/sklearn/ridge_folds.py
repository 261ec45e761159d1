"""Scores ridge's folds by their squared errors, which need no coefficients."""

from typing import Any

import numpy as np

from jaxreg.arrays import cast
from jaxreg.inputs.reading import read_controls, read_data, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import Schema
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.ridge_sweep import squared_errors
from jaxreg.sklearn.bridge import Sample, solve
from jaxreg.sklearn.choosing import Split, training_rows


def fold_scores(
    sample: Sample, splits: list[Split], alphas: np.ndarray, by_r2: bool, options: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The (K, L) scores and their statuses.

    Returns None if a fold's test rows have no weight or, for R^2, a constant target. The caller
    then uses scikit-learn's scorer, which has its own rules for those cases.
    """
    (_, y, weights, _), n_rows = sample, len(sample.X)
    if not all(weights[test].any() for _, test in splits):
        return None
    spreads = np.array([_variance(y[test], weights[test]) for _, test in splits])
    if by_r2 and not spreads.all():
        return None
    totals = [training_rows(sample._replace(X=y), train).weights.sum() for train, _ in splits]
    masks = np.array([[np.bincount(part, minlength=n_rows) for part in split] for split in splits])
    folds, lams = Folds(masks[:, 0], masks[:, 1]), alphas[None, :] / np.array(totals)[:, None]
    errors, status = solve(_errors, sample, folds=folds, lams=lams, **options)
    scores = 1 - errors / spreads[:, None] if by_r2 else -errors
    return scores.mean(axis=-1), status


def _variance(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    moved = y - y[weights.argmax()]  # exactly 0 for a constant
    return np.average((moved - np.average(moved, 0, weights)) ** 2, 0, weights)


def _errors(
    X: np.ndarray,
    y: np.ndarray,
    folds: Folds,
    lams: np.ndarray,
    fit_intercept: bool,
    weights: np.ndarray | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    **shrinking: Any,
) -> tuple[Any, Any]:
    observed, grid = Observed(X, y, weights, None, fit_intercept), Lams(lams[0])
    shrinkage = Shrinkage("ridge", 0.0, **shrinking)
    data, plan = read_data(observed, shrinkage), read_plan(observed, shrinkage, grid)
    controls = read_controls(data, Schema(), grid, Solving(tol, max_iter), keeps_path=False)
    splits, controls = (
        read_folds(folds, None, False, None, data),
        controls._replace(lams=cast(lams, X.dtype)),
    )
    outcomes, faults = squared_errors(data, controls, splits, plan=plan)
    report(outcomes, faults, data)
    return outcomes.errors, outcomes.status
