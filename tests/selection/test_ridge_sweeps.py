"""Ridge's cross-validation in closed form, against a plain solve for each fold and lam."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Exact, assert_same, correlated
from ridge_oracle import LAMS, fold_errors, solved

import jaxreg


def options_of(name, n, p):
    rng = np.random.default_rng(0)
    return {
        "plain": {},
        "weighted": {"weights": rng.integers(0, 3, n) * 1.0, "offset": rng.normal(size=n)},
        "scaled": {"standardize": True, "penalty_factor": rng.uniform(0.5, 2, p)},
        "free": {"penalty_factor": 1.0 * (np.arange(p) > 1), "fit_intercept": False},
    }[name]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", ["plain", "weighted", "scaled", "free"])
@pytest.mark.parametrize("shape", [(62, 9), (31, 50), (40, 36)], ids=str)
def test_errors_and_refits(shape, options, dtype):
    X, Y = (a.astype(dtype) for a in correlated(*shape, n_targets=3))
    fold, options = np.arange(len(X)) % 4, options_of(options, *shape)
    cv = jaxreg.cross_validate(X, Y, LAMS, l1_ratio=0, folds=fold, chunk_size=2, **options)
    expected, share = fold_errors(X, Y, fold, **options), 2e-3 if dtype == np.float32 else 1e-8
    np.testing.assert_allclose(cv.fold_error, expected, rtol=share)
    assert cv.converged.all() and cv.fit.coef.dtype == dtype
    for fit in cv.fit, cv.fit_1se:
        coefs = [solved(X, y, lam, **options)[0] for y, lam in zip(Y.T, fit.lam, strict=True)]
        assert_same(fit.coef, np.transpose(coefs), share)


@pytest.mark.parametrize("kind", ["tall", "wide", "tied", "noiseless", "repeated rows", "far fold"])
def test_many_targets_share_one_product(kind):
    X, Y = correlated(*((32, 50) if kind in ("wide", "repeated rows", "far fold") else (64, 8)), 12)
    fold, lams = np.arange(len(X)) % 4, np.geomspace(1e3, 1e-7, 12)
    if kind == "tied":
        X = np.eye(8)[np.arange(64) // 4 % 8]
    elif kind == "noiseless":
        Y = X @ Y[:8]
    elif kind == "repeated rows":
        X[16:], lams = X[:16], lams[:9]
    elif kind == "far fold":
        X[fold == 0], lams = X[fold == 0] + 1e3, lams[:6]
    for grid in lams, np.tile(lams[:, None], 12):
        cv = jaxreg.cross_validate(X, Y, grid, l1_ratio=0, folds=fold)
        np.testing.assert_allclose(cv.fold_error, fold_errors(X, Y, fold, lams), rtol=1e-5)


def test_columns_that_defeat_the_decomposition_are_mended():
    X, Y = correlated(60, 6, n_targets=2)
    X, fold = X * np.geomspace(1, 1e9, 6), np.arange(60) % 3
    cv = jaxreg.cross_validate(X, Y, LAMS, l1_ratio=0, folds=fold)
    np.testing.assert_allclose(cv.fold_error, fold_errors(X, Y, fold), rtol=1e-7)


def test_ridge_among_other_ratios():
    (X, Y), ratios = correlated(50, 12, n_targets=6), [0.5, 0, 1, 0]
    Y[:, :3] = X[:, :3] + 0.5 * np.random.default_rng(0).normal(size=(50, 3))
    cv = jaxreg.cross_validate(X, Y, l1_ratio=ratios, n_lams=12)
    alone = [jaxreg.cross_validate(X, Y, l1_ratio=ratio, n_lams=12) for ratio in ratios]
    np.testing.assert_allclose(cv.mean, [each.mean for each in alone], rtol=1e-5)
    best = np.argmin([each.mean.min(axis=0) for each in alone], axis=0)
    assert {1, 2} <= set(best)
    assert_same(cv.fit.coef.T, [alone[r].fit.coef[:, t] for t, r in enumerate(best)], 1e-5)


@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 1e-3), (np.float64, 1e-8)])
@pytest.mark.slow
def test_from_moments(dtype, share):
    (X, Y), fold = (a.astype(dtype) for a in correlated(80, 7, n_targets=3)), np.arange(80) % 4
    parts = [jaxreg.streaming.Moments.of(X[fold == k] + 50, Y[fold == k]) for k in range(4)]
    cv = jaxreg.streaming.cross_validate(parts, LAMS, l1_ratio=0)
    np.testing.assert_allclose(cv.fold_error, fold_errors(X, Y, fold), rtol=share)


@pytest.mark.slow
def test_compiled_with_an_error_of_ones_own():
    (X, Y), fold = correlated(31, 50, n_targets=3), np.arange(31) % 4
    cv = jaxreg.cross_validate(X, Y, LAMS, l1_ratio=0, folds=fold, error=lambda a, y: abs(a - y))
    np.testing.assert_allclose(cv.fold_error, fold_errors(X, Y, fold, error=np.abs), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 6), (21, 30)], ids=str)
def test_derivatives(shape):
    (X, Y), fold = correlated(*shape, n_targets=2), np.arange(shape[0]) % 3
    factor = np.linspace(0, 1, shape[1])

    def options(t):
        return {"lams": LAMS * (1 + t), "penalty_factor": 1 + t * factor}

    def total(t):
        return jnp.sum(
            jaxreg.cross_validate(
                X, Y + t * X[:, :2], l1_ratio=0, folds=fold, **options(t)
            ).fold_error
        )

    up, down = (fold_errors(X, Y + t * X[:, :2], fold, **options(t)).sum() for t in (1e-5, -1e-5))
    assert jax.grad(total)(0.0) == pytest.approx((up - down) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("ratio", [0, 0.5])
@pytest.mark.parametrize("shape", [(50, 6), (20, 30)], ids=str)
def test_a_penalty_factor_for_each_feature_and_target(shape, ratio):
    X, Y = correlated(*shape, n_targets=3)
    factor = np.random.default_rng(0).uniform(0.2, 3, (shape[1], 3))
    factor[0, 1] = 0
    fit = jaxreg.elastic_net(X, Y, [0.1, 0.2, 0.3], ratio, penalty_factor=factor)
    cv = jaxreg.cross_validate(X, Y, l1_ratio=ratio, penalty_factor=factor, n_lams=5)
    top = jaxreg.lam_max(X, Y, penalty_factor=factor)
    for t, (y, own) in enumerate(zip(Y.T, factor.T, strict=True)):
        assert_same(
            fit.coef[:, t], Exact(X, y, fit.lam[t], ratio, penalty_factor=own).solve(), 1e-5
        )
        alone = jaxreg.cross_validate(X, y, l1_ratio=ratio, penalty_factor=own, n_lams=5)
        assert_same(cv.mean[:, t], alone.mean, 1e-6)
        assert top[t] == pytest.approx(jaxreg.lam_max(X, y, penalty_factor=own))
    with pytest.raises(ValueError, match=r"same weights, penalty_factor, .* for all targets"):
        jaxreg.ridge_loo(X, Y, penalty_factor=factor)


def test_one_lasso_on_many_columns_of_tall_data():
    X, y = correlated(1100, 1050, shared=0.1)
    assert_same(jaxreg.lasso(X, y, 0.1).coef, Exact(X, y, 0.1).solve(), 1e-5)
