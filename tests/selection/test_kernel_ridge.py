"""Kernel ridge against ridge on the features, closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, correlated
from sklearn.kernel_ridge import KernelRidge

import jaxreg

rng = np.random.default_rng(0)
POINTS = rng.uniform(-3, 3, 80)
WAVES = np.c_[np.sin(2 * POINTS), POINTS**2 / 4] + [0.1, 1] * rng.normal(size=(80, 2))
FOLDS = pytest.mark.parametrize("folds", [None, 4], ids=["left out", "folds"])


def gaussian(width, left=POINTS, right=POINTS, xp=np):
    return xp.exp(-((left[:, None] - right[None, :]) ** 2) / (2 * width**2))


@FOLDS
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_features", [8, 90])
def test_a_linear_kernel_is_ridge(n_features, fit_intercept, folds):
    X, y = correlated(42, n_features)
    X, Y, weights = X + 1, np.c_[y, np.sin(y)], np.arange(42.0) % 4
    options = {"weights": weights, "fit_intercept": fit_intercept, "n_lams": 9}
    found = jaxreg.kernel_ridge(X @ X.T, Y, folds=folds, **options)
    if folds is None:
        wanted = jaxreg.ridge_loo(X, Y, **options)
        assert_same([found.df, found.gcv], [wanted.df, wanted.gcv], 1e-7)
    else:
        wanted = jaxreg.cross_validate(X, Y, l1_ratio=0, folds=folds, **options)
    for name in "lams", "mean", "se", "lam_min", "lam_1se":
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), 1e-6)
    assert_same(found.predict(X[:5] ** 2 @ X.T), wanted.predict(X[:5] ** 2), 1e-7)
    assert_same(found.fit_1se.objective, wanted.fit_1se.objective, 1e-9)
    assert found.converged.all()


def test_each_target_gets_scikit_learns_fit_at_its_own_lam(tmp_path):
    jaxreg.save(tmp_path / "model", jaxreg.kernel_ridge(gaussian(1), WAVES, fit_intercept=False))
    found, new = jaxreg.load(tmp_path / "model"), gaussian(1, np.linspace(-3, 3, 7))
    wanted = KernelRidge(80 * found.lam_min, kernel="precomputed").fit(gaussian(1), WAVES)
    assert found.lam_min[0] < found.lam_min[1]
    assert_same(found.predict(new), wanted.predict(new), 1e-7)


@FOLDS
@pytest.mark.parametrize("way", ["at-once", "compiled"])
def test_float32_is_right_on_a_smooth_kernel(way, folds):
    K, Y = gaussian(1.5).astype(np.float32), WAVES.astype(np.float32)
    with jaxreg.running(way):
        found = jaxreg.kernel_ridge(K, Y, folds=folds, n_lams=12)
    wanted = jaxreg.kernel_ridge(gaussian(1.5), WAVES, found.lams[:, 0], folds=folds)
    assert found.converged.all() and found.mean.dtype == np.float32
    np.testing.assert_allclose(found.mean, wanted.mean, 5e-3)
    assert_same(found.predict(K), wanted.predict(gaussian(1.5)), 2e-3)
    coef, exact = found.fit.coef.astype(float), gaussian(1.5)
    misses = WAVES - exact @ coef - found.fit.intercept
    objective = (np.mean(misses**2, 0) + wanted.lam_min * np.sum(coef * (exact @ coef), 0)) / 2
    assert np.all(objective - wanted.fit.objective <= found.fit.gap)


def test_a_lam_that_rounding_would_decide_is_never_chosen():
    K, y = gaussian(1.5).astype(np.float32), WAVES[:, 0].astype(np.float32)
    with pytest.warns(jaxreg.ConvergenceWarning, match="stalled"):
        found = jaxreg.kernel_ridge(K, y, [1e-3, 1e-9])
    assert np.isnan(found.mean[1]) and found.lam_min == np.float32(1e-3) and not found.converged


@FOLDS
def test_derivatives_in_the_bandwidth_and_lam(folds):
    def outputs(numbers, xp):
        K, lams = gaussian(numbers[0], xp=xp), numbers[1] * xp.asarray([1, 10.0])
        found = jaxreg.kernel_ridge(K, WAVES[:, 0], lams, folds=folds)
        return xp.concatenate([found.mean, found.predict(K[:2])])

    at = np.array([0.8, 0.01])
    wanted = [(outputs(at + h, np) - outputs(at - h, np)) / 2e-6 for h in 1e-6 * np.eye(2)]
    found = jax.jit(jax.jacrev(lambda numbers: outputs(numbers, jnp)))(at)
    np.testing.assert_allclose(found.T, wanted, 1e-4)


def test_a_batch_of_kernels_with_one_that_is_invalid():
    kernels = np.stack([gaussian(0.5), gaussian(1), -gaussian(1)])
    found = jax.vmap(lambda K: jaxreg.kernel_ridge(K, WAVES, [0.1, 0.01]))(kernels)
    assert_same(found.mean[1], jaxreg.kernel_ridge(kernels[1], WAVES, [0.1, 0.01]).mean, 1e-9)
    assert np.all(found.status[2] == jaxreg.Status.INVALID_INPUT)
    assert np.isnan(found.fit.coef[2]).all() and found.converged[:2].all()


@pytest.mark.parametrize(
    ("K", "lams", "message"),
    [
        (gaussian(1)[:, :5], None, "K must be square"),
        (np.triu(gaussian(1)), None, "K must be symmetric"),
        (1 - gaussian(1), None, "K must be positive"),
        (gaussian(1) * np.nan, None, "K holds NaN"),
        (gaussian(1), [1, 0], "lams must be above 0"),
    ],
)
def test_what_is_no_kernel_is_refused(K, lams, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.kernel_ridge(K, WAVES, lams)


@pytest.mark.parametrize("unit", [1e-15, 1e12])
def test_the_targets_units_do_not_matter(unit):
    K, y = gaussian(1).astype(np.float32), WAVES[:, 0].astype(np.float32)
    found, wanted = (jaxreg.kernel_ridge(K, a, n_lams=9) for a in (y * np.float32(unit), y))
    np.testing.assert_allclose(found.se.astype(float) / unit**2, wanted.se, 1e-2)
    assert found.lam_1se == wanted.lam_1se
    constant = jaxreg.kernel_ridge(K, np.full_like(y, 0.1 * unit), n_lams=9)
    assert constant.converged and not constant.fit.coef.any()


def test_a_derivative_is_nan_only_where_it_does_not_exist():
    weights = np.arange(80.0) % 4

    def error(weights):
        return jaxreg.kernel_ridge(gaussian(1), WAVES[:, 0], [1e-2, 1e-20], weights=weights).mean[0]

    found, step = jax.jit(jax.grad(error))(weights), 1e-6 * np.eye(80)[1]
    np.testing.assert_array_equal(np.isnan(found), weights == 0)
    with pytest.warns(jaxreg.ConvergenceWarning):
        np.testing.assert_allclose(
            found[1], (error(weights + step) - error(weights - step)) / 2e-6, 1e-4
        )
