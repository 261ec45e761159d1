"""Derivatives in the data, lam and each penalty's own number, against finite differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, correlated

import jaxreg
from jaxreg.penalties import MCP, SCAD, Function, Group, Lq, MultiTask, Quadratic, SparseGroup

X, Y = correlated(60, 8, 2, shared=0.2)
y, LABELS, rng = Y[:, 0], list("abacbbcd"), np.random.default_rng(0)
ROUGHNESS = (lambda first: first.T @ first)(np.diff(np.eye(8), axis=0))
TIMES = np.c_[np.arange(60) % 3 - 9, np.round(y), np.arange(60) % 4 > 0]
slow = partial(pytest.param, marks=pytest.mark.slow)


def cauchy(b, scale):
    return jnp.log1p((b / scale) ** 2)


OPTIONS = {  # of a number near 1
    "group": lambda t: {
        "penalty": Group(LABELS, t * np.array([1, 2, 0.5, 9])),
        "l1_ratio": 0.8 * t,
    },
    "sparse group": lambda t: {
        "penalty": SparseGroup(LABELS, l1_share=t / 2),
        "family": "logistic",
        "y": y > 0,
    },
    "multi-task": lambda t: {"penalty": MultiTask(), "y": t * Y},
    "quadratic": lambda t: {"penalty": Quadratic(t * ROUGHNESS + t**2 * ROUGHNESS @ ROUGHNESS)},
    "mcp": lambda t: {"penalty": MCP(9 * t)},
    "scad": lambda t: {"penalty": SCAD(9 * t), "family": "poisson", "y": np.abs(y) // 1},
    "lq": lambda t: {"penalty": Lq(t / 2)},
    "function": lambda t: {"penalty": Function(cauchy, (t,))},
    "relaxed": lambda t: {"relax": t / 2},
    "cox": lambda t: {
        "family": jaxreg.Cox(strata=np.arange(60) % 2),
        "y": TIMES,
        "offset": t * X[:, 0] ** 2,
    },
}


@pytest.mark.parametrize("name", [name if name == "group" else slow(name) for name in OPTIONS])
def test_a_gradient(name):
    def outcome(X, weights, lam, number):
        options = {"y": y, "weights": weights, "standardize": True} | OPTIONS[name](number)
        fit = jaxreg.fit(X, lam=lam, tol=1e-13, **options)
        options.pop("relax", None)
        top = 0 if name in ("quadratic", "function") else jaxreg.lam_max(X, **options)
        return jnp.sum(fit.coef**3) + jnp.sum(fit.intercept) + fit.objective + top

    at = X, rng.uniform(0.5, 2, 60), 0.08, 1.0
    gradient = jax.jit(jax.grad(outcome, range(4)))(*at)
    for place, slope in enumerate(gradient):
        move = rng.normal(size=np.shape(slope))
        high, low = (
            outcome(*at[:place], at[place] + h * move, *at[place + 1 :]) for h in (1e-6, -1e-6)
        )
        assert np.vdot(slope, move) == pytest.approx(
            float(high - low) / 2e-6, rel=2e-4, abs=1e-6
        ), place


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.slow
def test_vmap_on_a_wide_path(name):
    wide = X if "group" in name or name == "quadratic" else np.c_[X, correlated(60, 140, seed=5)[0]]

    def path(number):
        return jaxreg.fit_path(wide, lams=np.array([0.8, 0.5]), **{"y": y} | OPTIONS[name](number))

    numbers = np.array([1.0, 1.1])
    for found, number in zip(jax.jit(jax.vmap(path))(numbers), numbers, strict=True):
        assert found.converged.all()
        assert_same(found.coef, path(number).coef, 1e-4)


@pytest.mark.slow
def test_a_bound_under_another_loss():
    def outcome(bound):
        fit = jaxreg.constrained(X, y > 0, bound, family="logistic", tol=1e-11)
        return fit.lam + fit.intercept + fit.coef @ np.arange(8.0)

    expected = float(outcome(2 + 1e-4) - outcome(2 - 1e-4)) / 2e-4
    assert float(jax.grad(outcome)(2.0)) == pytest.approx(expected, rel=1e-4)
