"""Products of the data that a caller supplies.

The engine makes its own. It would give another answer than a wrong product implies, so one is
refused.
"""

from typing import Any

import numpy as np
from scipy import sparse

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.sklearn.bridge import Sample

_SLACK = 1e-3  # of the columns' norms: room for a long sum in float32


def check_gram(precompute: Any, sample: Sample, fit_intercept: bool) -> None:
    """``X'WX`` for weights of mean 1, of the columns as given or, with an intercept, centred."""
    if isinstance(precompute, bool | np.bool_ | str) or sparse.issparse(sample.X):
        return
    gram, X = as_numbers("precompute", precompute), sample.X
    weights = sample.weights / sample.weights.mean()

    def is_gram_of(X: np.ndarray) -> bool:
        # One product with a random vector sees every entry, at less cost than the matrix.
        norms = _norms(X, weights)
        probe = np.random.default_rng(0).standard_normal(len(norms)) / norms
        error = (gram @ probe - X.T @ (weights * (X @ probe))) / norms
        return bool(np.all(np.abs(error) <= _SLACK * np.sqrt(len(norms))))

    if gram.shape != (X.shape[1],) * 2 or not (
        is_gram_of(X) or (fit_intercept and is_gram_of(X - np.average(X, 0, weights)))
    ):
        raise ValueError(
            "precompute is not the Gram matrix of these rows, so it did not pass validation: "
            "leave it out, since the fit does not need it"
        )


def check_moment(Xy: Numbers, sample: Sample) -> None:
    """``X'y``, for one target and no weights."""
    (X, y, weights, _), given = sample, np.ravel(as_numbers("Xy", Xy))
    allowed = _SLACK * _norms(X, weights) * _norms(y, weights)
    if given.shape != allowed.shape or not np.all(np.abs(given - X.T @ y[:, 0]) <= allowed):
        raise ValueError("Xy is not X.T @ y: leave it out, since the fit does not need it")


def _norms(columns: Any, weights: np.ndarray) -> np.ndarray:
    norms = np.sqrt(weights @ (columns.power(2) if sparse.issparse(columns) else columns**2))
    return np.where(norms > 0, norms, 1)
