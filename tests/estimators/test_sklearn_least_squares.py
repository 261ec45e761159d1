"""`LinearRegression`."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn import linear_model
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


def test_ransac_knows_how_many_rows_it_needs():
    ours = linear_model.RANSACRegressor(LinearRegression(), random_state=0).fit(X, y)
    twin = linear_model.RANSACRegressor(linear_model.LinearRegression(), random_state=0).fit(X, y)
    np.testing.assert_array_equal(ours.inlier_mask_, twin.inlier_mask_)
    assert_same(ours.predict(X), twin.predict(X), 1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("place", [0, 4, 9])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_units_of_a_column_do_not_change_the_model(unit, place, dtype):
    units = np.where(np.arange(10) == place, unit, 1)
    rescaled = (X * units).astype(dtype)
    ours = LinearRegression().fit(rescaled, y)
    assert ours.rank_ == 10
    expected = np.linalg.lstsq(np.c_[rescaled / units, np.ones(len(y))], y)[0][:-1]
    assert_same(ours.coef_ * units, expected, 1e-9 if dtype == np.float64 else 1e-6)


def test_copies_share_their_coefficient_beside_a_huge_column():
    seconds = 1.7e9 + 1e8 * X[:, 2]
    ours = LinearRegression().fit(np.c_[X[:, 0], X[:, 0], seconds], y)
    slope, other, _ = np.linalg.lstsq(np.c_[X[:, [0, 2]], np.ones(len(y))], y)[0]
    assert_same(ours.coef_ * [1, 1, 1e8], np.array([slope / 2, slope / 2, other]), 1e-6)


def test_rounding_is_not_taken_for_a_feature():
    constant = np.where(y > 150, 0.1 + 0.2, 0.3) * 1e6
    ours = LinearRegression().fit(np.c_[X, constant], y)
    assert ours.rank_ == 10
    assert_same(ours.coef_, np.append(linear_model.LinearRegression().fit(X, y).coef_, 0), 1e-9)
