"""Compares an estimator with scikit-learn's of the same name."""

import warnings

import numpy as np
from oracle import assert_same
from sklearn import linear_model


def fit_twin(estimator, X, y, sample_weight=None, **params):
    """With the parameters that were set on ours, and any others."""
    defaults = type(estimator)().get_params()
    changed = {k: v for k, v in estimator.get_params().items() if v is not defaults[k]}
    twin = getattr(linear_model, type(estimator).__name__)(**changed | params)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return twin.fit(X, y, sample_weight=sample_weight)


def assert_same_attributes(ours, twin, share):
    """Every fitted attribute of the twin, but for those that describe its solver."""
    fitted = {name for name in vars(twin) if name.endswith("_") and not name.startswith("_")}
    assert fitted - set(vars(ours)) == set()
    for name in fitted - {"solver_"}:
        actual, expected = getattr(ours, name), getattr(twin, name)
        if name in ("n_iter_", "dual_gap_"):
            assert expected is None or np.shape(actual) == np.shape(expected), name
        elif name in ("classes_", "feature_names_in_"):
            np.testing.assert_array_equal(actual, expected)
        else:
            assert_same(actual, expected, share)
