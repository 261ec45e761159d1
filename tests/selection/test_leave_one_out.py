"""Leave-one-out against explicit refits, and AIC and BIC against their definitions."""

import numpy as np
import pytest
from oracle import Exact, assert_same, base, correlated
from sklearn.linear_model import LassoLarsIC

import jaxreg


def by_refits(X, y, lam, weights, factor, **options):
    """The mean, se, GCV and df. Each refit is a least-squares problem with extra rows."""
    exact = Exact(X, y, lam, 0, weights, penalty_factor=factor, **options)
    root = np.sqrt(exact.w)
    units = np.where(exact.norms > 0, exact.norms, 1) if lam else np.ones(X.shape[1])
    A = np.c_[exact.Z / units, root * exact.fit_intercept]
    prior = np.diag(np.r_[np.sqrt(exact.l2 + 1e-18 * factor) / units, 0])
    rows, errors = np.flatnonzero(exact.w), []
    for row in rows:
        kept = np.arange(len(y)) != row
        coef = np.linalg.lstsq(np.r_[A[kept], prior], np.r_[exact.target[kept], 0 * prior[0]])[0]
        errors.append((exact.target[row] - A[row] @ coef) ** 2 / exact.w[row])
    mean = exact.w[rows] @ errors
    se = np.sqrt(exact.w[rows] @ (errors - mean) ** 2 / (len(rows) - 1))
    hat = A @ np.linalg.pinv(np.r_[A, prior])[:, : len(y)]
    slack = max(1 - np.trace(hat) / len(rows), 1e-99)
    return mean, se, np.sum((exact.target - hat @ exact.target) ** 2) / slack**2, np.trace(hat)


def check(X, Y, lams, weights, factor, rtol, **options):
    loo = jaxreg.ridge_loo(X, Y, lams, weights=weights, penalty_factor=factor, **options)
    assert loo.converged.all()
    options.pop("n_lams", None)
    for (index, target), lam in np.ndenumerate(loo.lams):
        expected = by_refits(X, Y[:, target], lam, weights, factor, **options)
        found = [getattr(loo, name)[index, target] for name in ("mean", "se", "gcv", "df")]
        compared = [0, 1, 2, 3] if lam or len(X) > X.shape[1] else [0, 1, 3]
        np.testing.assert_allclose(np.take(found, compared), np.take(expected, compared), rtol)
    for target, y in enumerate(Y.T):
        lam = loo.lams[np.argmin(loo.mean[:, target]), target]
        np.testing.assert_allclose(loo.lam_min[target], lam)
        if lam:
            exact = Exact(X, y, lam, 0, weights, penalty_factor=factor, **options)
            assert_same(loo.fit.coef[:, target], exact.solve(), rtol)
    return loo


@pytest.mark.parametrize("size", [(30, 8), (12, 40)], ids=["tall", "wide"])
def test_leave_one_out_equals_refits(size):
    (X, Y), (n, p) = correlated(*size, 2), size
    weights, lams = np.linspace(0, 2, n), np.array([[3, 0.01], [0.2, 50], [0, 1e-4]])
    check(X, Y, lams, weights, np.linspace(0.5, 2, p), 1e-6, fit_intercept=n > p)
    with_free = np.r_[0, 0, np.ones(p - 2)]
    check(X, Y, lams + 1e-3, weights, with_free, 1e-6, fit_intercept=n > p)


@pytest.mark.parametrize("kind", ["plain", "large means", "unscaled", "copied", "constant"])
def test_hard_columns_in_float32(kind):
    X, y, w = base()
    X = {
        "plain": X,
        "large means": X + 1e4,
        "unscaled": X * np.logspace(-4, 4, 8),
        "copied": X[:, [0, 1, 2, 0, 4, 5, 6, 7]],
        "constant": X * (np.arange(8) != 3) + 0.1,
    }[kind].astype(np.float32)
    check(X, y[:, None], None, w, np.ones(8), 2e-3, n_lams=7)


def test_wide_with_an_intercept_and_standardising_down_to_interpolation():
    X, Y = correlated(12, 40, 1)
    X = X * np.linspace(1, 9, 40) + 5
    loo = check(X, Y, [1, 1e-3, 1e-7], np.linspace(1, 2, 12), np.ones(40), 1e-5, standardize=True)
    assert 11.999 < loo.df[-1, 0] < 12


def test_a_row_that_alone_decides_a_coefficient_has_no_error_at_lam_zero():
    X, y, _ = base(np.float64)
    X[:, 3] = np.arange(60) == 7
    with pytest.warns(jaxreg.ConvergenceWarning):
        loo = jaxreg.ridge_loo(X, y, [0, 0.1])
    assert np.isnan(loo.mean[0]) and loo.lam_min == 0.1 and not loo.converged
    with pytest.raises(ValueError, match="lams must be finite"):
        jaxreg.ridge_loo(X, y, [-1, 0.1])


def test_aic_and_bic_match_scikit_learn():
    X, y, _ = base(np.float64)
    peers = [LassoLarsIC(name, noise_variance=0.1).fit(X, y) for name in ("aic", "bic")]
    path = jaxreg.lasso_path(X, y, peers[0].alphas_ * (1 + 1e-9), tol=1e-13)
    criteria = jaxreg.information_criteria(X, y, path, noise_var=0.1)
    # scikit-learn does not count the intercept.
    np.testing.assert_allclose(criteria.aic - 2, peers[0].criterion_, rtol=1e-6)
    np.testing.assert_allclose(criteria.bic - np.log(60), peers[1].criterion_, rtol=1e-6)


@pytest.mark.parametrize("size", [(40, 8), (12, 150)], ids=["tall", "wide"])
def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix_on_the_support(size):
    (X, y), (n, p) = correlated(*size), size
    for ratio, upper, first_factor in [(0, np.inf, 1), (0, 0.1, 0), (0.5, 0.3, 0), (1, 0.3, 1)]:
        options = {"weights": np.linspace(0, 2, n), "upper": upper, "standardize": True}
        options["penalty_factor"] = np.r_[first_factor, np.ones(p - 1)]
        path = jaxreg.elastic_net_path(X, y, [1, 0.1], ratio, **options)
        criteria = jaxreg.information_criteria(X, y, path, **options)
        for fit, df, aic in zip(path, criteria.df, criteria.aic, strict=True):
            exact, coef = Exact(X, y, fit.lam, ratio, **options), np.asarray(fit.coef)
            on = (coef != 0) & (coef < upper)
            gram = exact.Z[:, on].T @ exact.Z[:, on]
            expected = 1 + np.trace(np.linalg.solve(gram + np.diag(exact.l2[on]), gram))
            variance = np.sum((exact.target - exact.Z @ coef) ** 2)
            np.testing.assert_allclose(df, expected, 1e-6)
            assert_same(aic, (n - 1) * (np.log(2 * np.pi * variance) + 1) + 2 * expected, 1e-6)


def test_a_wide_row_that_a_free_column_fits_alone_has_no_error_to_report():
    rng = np.random.default_rng(0)
    wide = np.c_[np.arange(20) == 4, rng.normal(size=(20, 40))]
    with pytest.warns(jaxreg.ConvergenceWarning):
        loo = jaxreg.ridge_loo(wide, rng.normal(size=20), [1.0], penalty_factor=np.arange(41) > 0)
    assert not loo.converged and np.isnan(loo.mean).all()
