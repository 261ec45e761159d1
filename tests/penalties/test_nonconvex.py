"""MCP, SCAD, Lq and any function: stationary points, and the minimum where that can be known."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
import shared_data
from oracle import assert_same, correlated
from scipy import optimize, special, stats

import jaxreg
from jaxreg.penalties import MCP, SCAD, Lq


def mcp(size, lam, gamma=3.0):
    return np.where(size < gamma * lam, lam * size - size**2 / (2 * gamma), gamma * lam**2 / 2)


def scad(size, lam, gamma=3.7):
    middle = (2 * gamma * lam * size - size**2 - lam**2) / (2 * (gamma - 1))
    return np.select(
        [size < lam, size < gamma * lam], [lam * size, middle], (gamma + 1) * lam**2 / 2
    )


KINDS = {
    "mcp": (MCP(), mcp),
    "scad": (SCAD(), scad),
    "lq": (Lq(0.4), lambda size, lam: lam * size**0.4),
}
GRID = np.linspace(-6, 6, 120_001)


def breach(X, y, fit, function, family="gaussian"):
    """The largest violation of stationarity in standardised coefficients, per lam."""
    lam, coef, eta = (
        float(fit.lam),
        np.asarray(fit.coef) * X.std(axis=0),
        np.asarray(fit.predict(X, linear=True)),
    )
    urge = (
        (X / X.std(axis=0)).T @ (y - (eta if family == "gaussian" else special.expit(eta))) / len(y)
    )
    step = 1e-6 * lam
    slope = (function(np.abs(coef) + step, lam) - function(np.abs(coef), lam)) / step
    return (
        np.max(np.where(coef == 0, np.abs(urge) - slope, np.abs(urge - np.sign(coef) * slope)))
        / lam
    )


@pytest.mark.parametrize(
    "case", [c for c in shared_data.cases("nonconvex.json") if "relaxed" not in c.id]
)
def test_reference_results(case):
    (X, y, options), (penalty, function) = shared_data.load(case), KINDS[case["penalty"]]
    path = jaxreg.fit_path(X, y, case["lams"], penalty=penalty, family=case["family"], **options)
    assert max(breach(X, y, fit, function, case["family"]) for fit in path) < 1e-4
    assert not path.is_convex and "stationarity<=" in repr(path)
    assert "no bound" in str(jaxreg.tables.summary(path))
    if all(case["convex"]):
        assert_same(path.coef, case["coef"], 1e-6)
        assert_same(path.objective, case["objective"], 1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_an_orthogonal_design_has_the_exact_answer(kind):
    (penalty, function), free = KINDS[kind], np.linspace(-4, 3.1, 12)
    X = np.sqrt(40) * np.linalg.qr(np.random.default_rng(0).normal(size=(40, 12)))[0]
    path = jaxreg.fit_path(
        X, X @ free, penalty=penalty, n_lams=9, lam_min_ratio=0.05, fit_intercept=False
    )
    assert not path.coef[0].any()
    assert jaxreg.fit(
        X, X @ free, 0.99 * path.lam[0], penalty=penalty, fit_intercept=False
    ).coef.any()
    for fit in path[1:]:
        costs = (GRID - free[:, None]) ** 2 / 2 + function(np.abs(GRID), float(fit.lam))
        np.testing.assert_allclose(fit.coef, GRID[costs.argmin(axis=1)], atol=1e-4)


@pytest.mark.parametrize("size", [(60, 8), (30, 150)], ids=str)
def test_no_single_coefficient_improves_on_lq(size):
    (X, y), (penalty, function) = correlated(*size), KINDS["lq"]
    Z = X - X.mean(axis=0)
    for fit in jaxreg.fit_path(X, y, penalty=penalty, n_lams=7):
        lam, coef, residual = float(fit.lam), np.asarray(fit.coef), np.asarray(y - fit.predict(X))
        moves = GRID[::10] - coef[:, None]
        rise = moves * (moves * Z.var(axis=0)[:, None] / 2 - (Z.T @ residual / len(y))[:, None])
        assert (
            np.min(rise + function(np.abs(GRID[::10]), lam) - function(np.abs(coef), lam)[:, None])
            > -1e-7
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_tiny_problems_against_enumeration(kind):
    """Each fit is one of the local minima, and most are the lowest."""
    (penalty, function), is_lowest = KINDS[kind], []
    for seed in range(6):
        X, y = correlated(25, 3, seed=seed)
        Z, centred = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
        fit = jaxreg.fit(Z, y, 0.3, penalty=penalty)

        def on(sizes, signs, Z=Z, centred=centred):
            coef = signs * sizes**2
            return np.mean((centred - Z @ coef) ** 2) / 2 + function(np.abs(coef), 0.3).sum()

        minima = np.array(
            [
                optimize.minimize(on, np.full(3, start), (np.array(signs),), tol=1e-10).fun
                for signs in product([-1, 0, 1], repeat=3)
                for start in (0.5, 1.5)
            ]
        )
        assert np.abs(minima - float(fit.objective)).min() < 1e-7
        is_lowest.append(float(fit.objective) < minima.min() + 1e-7)
    assert np.mean(is_lowest) > 0.8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["poisson", "multinomial", "cox", jaxreg.Huber(1.0)], ids=str)
@pytest.mark.way("at-once")
def test_other_losses_converge_in_float32_on_unscaled_columns(kind, family):
    X, y = correlated(200, 8, shared=0.2)
    labels = {
        "poisson": np.abs(y) // 1,
        "multinomial": np.digitize(y, [-1, 1]),
        "cox": np.c_[y, y < 2],
    }
    options = {
        "penalty": KINDS[kind][0],
        "family": family,
        "standardize": True,
        "n_lams": 6,
        "lam_min_ratio": 0.2,
    }
    y, scale = labels.get(family, y), 10.0 ** np.arange(-4, 4)
    single = jaxreg.fit_path((X * scale).astype(np.float32), y.astype(np.float32), **options)
    assert single.coef[-1].any() and not single.coef[0].any()
    assert_same(single.objective, jaxreg.fit_path(X, y, **options).objective, 1e-4)


def test_a_penalty_that_levels_off_cannot_stop_separation():
    X = correlated(60, 8)[0]
    with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum"):
        jaxreg.fit(X, X[:, 0] > 0, 0.05, penalty=MCP(), family="logistic")


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (jaxreg.stats.StudentT(3, 0.4), stats.t(3, 0, 0.4)),
        pytest.param(
            jaxreg.stats.GeneralisedNormal(1.5, 0.3),
            stats.gennorm(1.5, 0, 0.3),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda b: -jnp.exp(1 - b) - b, stats.gumbel_r(1), marks=pytest.mark.slow),
    ],
    ids=["t", "generalised normal", "gumbel"],
)
@pytest.mark.slow
def test_the_mode_under_any_prior(prior, reference):
    X, y = correlated(60, 8)
    Z, centred = X - X.mean(axis=0), y - y.mean()

    def surprise(coef):
        return np.sum((centred - Z @ coef) ** 2) / 4 - reference.logpdf(coef).sum()

    expected = optimize.minimize(surprise, np.linalg.lstsq(Z, centred)[0], tol=1e-10).x
    assert_same(jaxreg.stats.map_estimate(X, y, prior, 2.0).coef, expected, 1e-5)


def test_a_peaked_prior_is_lq():
    X, y = correlated(60, 8)
    fit = jaxreg.stats.map_estimate(X, y, jaxreg.stats.GeneralisedNormal(0.5, 0.04), 2.0)
    assert_same(fit.coef, jaxreg.fit(X, y, 2 / 60 / 0.2, penalty=Lq(0.5)).coef, 1e-10)
