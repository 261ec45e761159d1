"""Small structured problems, and cvxpy's answers to them."""

import jax
import numpy as np
import pytest

from jaxreg.pipeline import structured


def problem(n_rows=40, n_features=12, seed=0):
    """Columns of several scales and means, and coefficients in three runs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) * rng.uniform(0.5, 3, n_features) + 1
    coef = np.array([0.4, 0, -0.3])[np.arange(n_features) * 3 // n_features]
    return X, (X - 1) @ coef + 0.5 * rng.normal(size=n_rows)


def response(family, y):
    ranks = np.argsort(np.argsort(y + np.cos(np.arange(len(y))) * y.std())) / len(y)
    return {
        "logistic": 1.0 * (ranks > 0.5),
        "poisson": np.floor(5 * ranks),
        "multinomial": np.eye(3)[(3 * ranks).astype(int)],
    }.get(family, y)


def solve(X, y, family="gaussian", penalty=lambda cp, b: 0, limits=lambda b: [], intercept=True):
    """The least objective, and its coefficients."""
    cp = pytest.importorskip("cvxpy")
    b, b0 = (
        cp.Variable((X.shape[1], *y.shape[1:])),
        cp.Variable((1,) * y.ndim if y.ndim < 2 else (1, 3)),
    )
    eta = X @ b + (np.ones((len(y), 1)) @ b0 if intercept else 0)
    if family == "multinomial":
        loss = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(y, eta))
    elif family == "gaussian":
        loss = cp.sum_squares(eta - y) / 2
    else:
        loss = cp.sum({"logistic": cp.logistic, "poisson": cp.exp}[family](eta)) - y @ eta
    posed = cp.Problem(cp.Minimize(loss / len(y) + penalty(cp, b)), limits(b))
    posed.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return posed.value, b.value


def assert_minimum(fit, least, coef=None):
    assert fit.converged
    assert -1e-8 <= fit.objective - least <= fit.gap + 1e-9
    if coef is not None:
        np.testing.assert_allclose(fit.coef, coef, atol=2e-4)


def force(monkeypatch, method):
    """Small problems would otherwise all take the same factorisation."""
    monkeypatch.setattr(structured, "choose_method", lambda data, plan: method)
    jax.clear_caches()


def assert_slopes(function, *at, step=1e-6, rtol=2e-5):
    """The gradient agrees with a central difference, in a seeded direction for each."""
    function, rng = jax.jit(function), np.random.default_rng(1)
    at = tuple(np.asarray(a, float) for a in at)
    slopes = jax.jit(jax.grad(function, range(len(at))))(*at)
    for place, slope in enumerate(slopes):
        move = rng.normal(size=at[place].shape)
        up, down = (
            function(*at[:place], at[place] + sign * step * move, *at[place + 1 :])
            for sign in (1, -1)
        )
        expected = (up - down) / (2 * step)
        assert abs(expected) > 1e-5, f"argument {place} does not matter"
        np.testing.assert_allclose(np.vdot(slope, move), expected, rtol, err_msg=str(place))
