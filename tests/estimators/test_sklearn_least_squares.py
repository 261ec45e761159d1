"""`LinearRegression`."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn.datasets import load_diabetes
from sklearn.utils.estimator_checks import parametrize_with_checks
from twins import assert_same_attributes, fit_twin

from jaxreg.sklearn import LinearRegression

X, y = load_diabetes(return_X_y=True, scaled=False)
w = np.random.default_rng(0).uniform(0.5, 4, len(y))
DATA = {
    "tall": (X, y),
    "wide": (X[:7], y[:7]),
    "copied": (np.c_[X, X[:, 0], np.full(len(y), 0.1)], y),
    "column": (X, y[:, None]),
    "targets": (X, np.c_[y, np.sqrt(y)]),
}


@parametrize_with_checks([LinearRegression()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"tol": 0.03}])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_its_twin(data, options, weighted):
    (X, y), ours = DATA[data], LinearRegression(**options)
    weights = w[: len(y)] if weighted else None
    twin = fit_twin(ours, X, y, weights)
    assert_same_attributes(ours.fit(X, y, weights), twin, 1e-9)
    assert_same(ours.predict(X), twin.predict(X), 1e-9)


def test_positive_coefficients():
    ours = LinearRegression().fit(X, y).set_params(positive=True).fit(X, y, w)
    assert_same_attributes(ours, fit_twin(ours, X, y, w), 1e-7)
    assert ours.coef_.min() == 0 and not hasattr(ours, "rank_")


def test_an_ill_conditioned_polynomial_is_recovered():
    powers = np.vander(np.arange(21.0), 6)[:, :-1]
    assert_same(LinearRegression(tol=0).fit(powers, powers.sum(axis=1) + 1).coef_, np.ones(5), 1e-8)
