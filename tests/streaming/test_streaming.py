"""Fits to merged moments, against fits to the rows themselves."""

import pickle
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Exact, assert_same, correlated

import jaxreg
from jaxreg import Status, streaming
from jaxreg.streaming import Moments

X, Y = correlated(120, 6, 2)
X = X * [1, 10, 0.1, 1, 1, 0] + np.arange(6) * 100
X[:40, 0] += 5  # so that the batches' means differ
W = np.random.default_rng(0).uniform(0.1, 3, 120)
BATCHES = np.arange(120).reshape(3, 40)
# The default tol gives six digits on scaled columns, and these tests check more.
OPTIONS = {"n_lams": 4, "l1_ratio": 0.7, "standardize": True, "tol": 1e-11}


def parts(X=X, Y=Y, W=W):
    return [Moments.of(X[rows], Y[rows], W[rows]) for rows in BATCHES]


def merged(parts):
    return reduce(Moments.merge, parts)


def test_moments_are_the_weighted_statistics_in_any_order():
    columns = np.column_stack([X, Y])
    covariance = np.cov(columns.T, aweights=W, bias=True)
    first, second, third = parts()
    nothing = Moments.empty(6, 2, jnp.float64)
    for moments in (merged([first, second, third]), third.merge(merged([nothing, second, first]))):
        assert moments.n_rows == 120
        np.testing.assert_allclose(moments.weight, W.sum())
        assert_same(moments.origin + moments.shift, W @ columns / W.sum(), 1e-14)
        scaled = np.hstack([moments.xx, moments.xy]) * np.outer(moments.unit[:6], moments.unit)
        assert_same(scaled, covariance[:6], 1e-13)
        assert_same(moments.variance * moments.unit**2, covariance.diagonal(), 1e-13)


def test_the_path_is_that_of_the_rows():
    path = streaming.path(pickle.loads(pickle.dumps(merged(parts()))), **OPTIONS)
    assert path.converged.all() and path.coef.shape == (4, 6, 2) and not path.coef[0].any()
    np.testing.assert_allclose(path.lam[-1], 1e-3 * path.lam[0])
    for index, target in [(1, 0), (3, 1)]:
        exact = Exact(X, Y[:, target], path.lam[index, target], 0.7, W, standardize=True)
        best = exact.solve()
        assert_same(path.coef[index, :, target], best, 1e-6)
        assert_same(path.intercept[index, target], exact.intercept(best), 1e-6)
        assert_same(path.objective[index, target], exact.objective(best), 1e-8)


@pytest.mark.slow
def test_few_rows_no_intercept_and_bounds():
    X, y = correlated(8, 20)
    options = {"fit_intercept": False, "upper": 0.3, "penalty_factor": np.arange(20) / 10}
    path = streaming.path(Moments.of(X[:4], y[:4]).merge(Moments.of(X[4:], y[4:])), **options)
    np.testing.assert_allclose(path.lam[-1], 1e-2 * path.lam[0])
    assert_same(path.coef[70], Exact(X, y, path.lam[70], **options).solve(), 1e-5)


def test_a_batch_without_weight_changes_nothing():
    whole, idle = merged(parts()), Moments.of(1e30 * X[:40], Y[:40], 0 * W[:40])
    for moments in (whole.merge(idle), merged([idle, idle, whole])):
        jax.tree.map(np.testing.assert_array_equal, moments, whole)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", np.nan, "X holds NaN"),
        ("X", np.inf, "X holds NaN"),
        ("Y", np.nan, "y holds NaN"),
        ("W", np.nan, "weights must be finite"),
        ("W", -1, "weights must be finite"),
    ],
)
@pytest.mark.parametrize("row", [0, 77])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_bad_value_in_any_batch_surfaces(name, value, message, row, weight):
    arrays = {"X": X.copy(), "Y": Y.copy(), "W": W.copy()}
    arrays["W"][BATCHES[row // 40]] *= weight
    arrays[name][row] = value
    with pytest.raises(ValueError, match=message):
        streaming.path(merged(parts(**arrays)), **OPTIONS)


def test_misuse_is_named():
    with pytest.raises(ValueError, match="same features and targets"):
        Moments.empty(6).merge(Moments.empty(6, 1))
    with pytest.raises(ValueError, match="must not all be zero"):
        streaming.path(Moments.empty(6, 2, jnp.float64), **OPTIONS)
    with pytest.raises(ValueError, match="expected Moments"):
        streaming.path(X)
    with pytest.raises(ValueError, match="at least 2 folds"):
        streaming.cross_validate(parts()[0])


@pytest.mark.slow
def test_a_thousand_float32_batches_with_large_means():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(1000, 100, 5)) + 0.5 * rng.normal(size=(1000, 100, 1))
    y = np.float32(Z @ [2, -1, 0.5, 0, 1] + rng.normal(size=(1000, 100)) + 1e4)
    X = np.float32(Z / Z.std() + 1e4)

    @jax.jit
    def fit(batches):
        def add(moments, batch):
            return moments.merge(Moments.of(*batch)), None

        return streaming.path(jax.lax.scan(add, Moments.empty(5), batches)[0], [0.01, 0.0])

    path = fit((X, y))
    assert path.converged.all() and path.coef.dtype == np.float32
    for found in path:
        assert_same(found.coef, Exact(X.reshape(-1, 5), y.ravel(), found.lam).solve(), 1e-3)
    X[500, 3, 2] = np.nan
    assert (fit((X, y)).status == Status.INVALID_INPUT).all()


def test_rounding_does_not_build_up_over_a_long_chain():
    X = np.float32(np.random.default_rng(0).normal(size=(100_000, 4, 2)) * [1e-25, 1e25])

    def add(moments, batch):
        return moments.merge(Moments.of(batch[:, :1], batch[:, 1])), None

    moments = jax.lax.scan(add, Moments.empty(1), X)[0]
    sd = np.float64(moments.unit) * np.sqrt(moments.variance)
    np.testing.assert_allclose(sd, X.std(axis=(0, 1), dtype=float), rtol=3e-5)


@pytest.mark.slow
def test_cross_validation_equals_explicit_refits():
    cv = streaming.cross_validate(parts(), **OPTIONS | {"l1_ratio": [0.7, 1]})
    assert cv.converged.all() and cv.fold_error.shape == (2, 3, 4, 2)
    errors = []
    for test in BATCHES:
        train = np.delete(np.arange(120), test)
        exact = Exact(X[train], Y[train, 1], cv.lams[0, 2, 1], 0.7, W[train], standardize=True)
        coef = exact.solve()
        residual = Y[test, 1] - X[test] @ coef - exact.intercept(coef)
        errors.append(np.average(residual**2, weights=W[test]))
    np.testing.assert_allclose(cv.fold_error[0, :, 2, 1], errors, rtol=1e-6)
    np.testing.assert_allclose(cv.mean[0, 2, 1], np.average(errors, weights=W[BATCHES].sum(1)))
    refit = Exact(X, Y[:, 1], cv.lam_min[1], cv.l1_ratio[1], W, standardize=True)
    assert_same(cv.fit.coef[:, 1], refit.solve(), 1e-6)


@pytest.mark.slow
def test_derivatives_equal_those_of_the_rows():
    def summary(cv):
        return jnp.sum(cv.mean) + jnp.sum(cv.fit.coef * X[0]) + cv.fit.intercept + cv.fit.objective

    def from_rows(X, y, W, ratio):
        options = OPTIONS | {"l1_ratio": ratio}
        return summary(jaxreg.cross_validate(X, y, weights=W, folds=3, shuffle=False, **options))

    def from_moments(X, y, W, ratio):
        folds = jax.vmap(Moments.of)(X[BATCHES], y[BATCHES], W[BATCHES])
        return summary(streaming.cross_validate(folds, **OPTIONS | {"l1_ratio": ratio}))

    given = np.sin(X + np.arange(120)[:, None] ** 2) + X, Y[:, 0], W, 0.6
    slopes = (jax.jit(jax.grad(f, range(4)))(*given) for f in (from_moments, from_rows))
    jax.tree.map(partial(assert_same, share=1e-6), *slopes)
