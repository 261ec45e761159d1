"""Checks a Gram matrix or an ``X'y`` that the caller supplies.

jaxreg computes its own products and never uses these. If one did not match the data, the fit would
silently differ from scikit-learn's, so a mismatch raises.
"""

from typing import Any

import numpy as np
from scipy import sparse

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.sklearn.bridge import Sample

# The allowed error, relative to the columns' norms. It leaves room for a long sum in float32.
_SLACK = 1e-3


def check_gram(precompute: Any, sample: Sample, fit_intercept: bool) -> None:
    """Raise unless a matrix given as ``precompute`` is ``X'WX``, for weights with a mean of 1.

    With an intercept, the Gram matrix of the centred columns is accepted too.
    """
    if isinstance(precompute, bool | np.bool_ | str) or sparse.issparse(sample.X):
        return
    gram, X = as_numbers("precompute", precompute), sample.X
    weights = sample.weights / sample.weights.mean()

    def is_gram_of(X: np.ndarray) -> bool:
        # A product with a random vector tests every entry, and costs less than forming X'WX.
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
    """Raise unless ``Xy`` is ``X'y``. The sample must have one target and no weights."""
    (X, y, weights, _), given = sample, np.ravel(as_numbers("Xy", Xy))
    allowed = _SLACK * _norms(X, weights) * _norms(y, weights)
    if given.shape != allowed.shape or not np.all(np.abs(given - X.T @ y[:, 0]) <= allowed):
        raise ValueError("Xy is not X.T @ y: leave it out, since the fit does not need it")


def _norms(columns: Any, weights: np.ndarray) -> np.ndarray:
    norms = np.sqrt(weights @ (columns.power(2) if sparse.issparse(columns) else columns**2))
    return np.where(norms > 0, norms, 1)
