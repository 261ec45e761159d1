"""The regressors with a loss other than the squared error."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks
from twins import assert_same_attributes, fit_twin

import jaxreg
from jaxreg.sklearn import GammaRegressor, PoissonRegressor, QuantileRegressor, TweedieRegressor

cp = pytest.importorskip("cvxpy")

X, y = load_diabetes(return_X_y=True)
X, COUNTS = scale(X), y // 40
w = np.random.default_rng(0).uniform(0.5, 4, len(y))
WEIGHTS = pytest.mark.parametrize("weights", [None, w], ids=["unweighted", "weighted"])


@parametrize_with_checks(
    [PoissonRegressor(), GammaRegressor(), TweedieRegressor(), QuantileRegressor()]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@WEIGHTS
@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"alpha": 0.1, "fit_intercept": False}])
def test_poisson_agrees_with_its_twin(options, weights):
    ours = PoissonRegressor(tol=1e-12, **options).fit(X, COUNTS, weights)
    twin = fit_twin(ours, X, COUNTS, weights, solver="newton-cholesky")
    assert_same_attributes(ours, twin, 1e-6)
    assert_same(ours.predict(X), twin.predict(X), 1e-6)
    assert_same(ours.score(X, COUNTS, weights), twin.score(X, COUNTS, weights), 1e-6)


@WEIGHTS
@pytest.mark.parametrize("options", [{"alpha": 0.02}, {"alpha": 0, "quantile": 0.9}])
def test_quantile_agrees_with_its_twin(options, weights):
    ours = QuantileRegressor(**options).fit(X, y, weights)
    twin = fit_twin(ours, X, y, weights)
    assert_same_attributes(ours, twin, 1e-5)
    assert_same(ours.score(X, y), twin.score(X, y), 1e-5)


@pytest.mark.parametrize(
    ("ours", "loss"),
    [
        (PoissonRegressor(tol=1e-10), lambda eta: cp.exp(eta) - cp.multiply(COUNTS, eta)),
        (
            QuantileRegressor(quantile=0.3),
            lambda eta: cp.maximum(0.3 * (COUNTS - eta), 0.7 * (eta - COUNTS)),
        ),
    ],
    ids=["poisson", "quantile"],
)
def test_l1_ratio_mixes_the_penalty(ours, loss):
    coef, intercept = cp.Variable(10), cp.Variable()
    penalty = 0.6 * cp.norm1(coef) + 0.2 * cp.sum_squares(coef)
    cp.Problem(cp.Minimize(w @ loss(X @ coef + intercept) / w.sum() + 0.1 * penalty)).solve(
        cp.CLARABEL
    )
    ours.set_params(alpha=0.1, l1_ratio=0.6).fit(X, COUNTS, w)
    assert_same(np.r_[ours.coef_, ours.intercept_], np.r_[coef.value, intercept.value], 1e-4)
    assert 0 < np.count_nonzero(ours.coef_) < 10


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="must not be negative"):
        PoissonRegressor().fit(X, COUNTS - 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [("GammaRegressor", {}), ("TweedieRegressor", {}), ("TweedieRegressor", {"power": 1.4})],
)
def test_amounts_match_scikit_learn(name, options):
    ours, theirs = (
        getattr(module, name)(alpha=0.1, tol=1e-11, **options).fit(X, COUNTS + 0.5)
        for module in (jaxreg.sklearn, linear_model)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert ours.score(X, COUNTS + 0.5) == pytest.approx(theirs.score(X, COUNTS + 0.5))


@pytest.mark.parametrize(
    "options", [{"power": 3}, {"link": "log"}, {"power": 1, "link": "identity"}]
)
def test_a_tweedie_model_that_is_not_supported(options):
    with pytest.raises(ValueError, match="power must be 0 with the identity link"):
        TweedieRegressor(**options).fit(X, COUNTS + 0.5)
