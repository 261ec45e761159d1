"""Where rounding or a choice among minimisers could give a false status, support or effect."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same
from scipy import sparse
from shared_data import path_to

import jaxreg
from jaxreg import Status, penalties

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
BOTH_PRECISIONS = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@pytest.mark.parametrize("last", ["zeros", "constant", "copy", "sum"])
def test_leave_one_out_with_a_column_that_adds_nothing(last):
    r = np.random.default_rng(0)
    X = (r.normal(size=(300, 20)) + 20 * r.normal(size=(300, 1))).astype("f4")
    y = (X[:, 0] - X[:, 1] + r.normal(size=300)).astype("f4")
    X[:, -1] = {"zeros": 0, "constant": 3, "copy": X[:, 0], "sum": X[:, 0] + X[:, 1]}[last]
    loo = jaxreg.ridge_loo(X, y, np.logspace(-6, 1, 15))
    basis = np.linalg.qr(np.c_[np.ones(300), X[:, :-1]])[0]
    errors = (y - basis @ (basis.T @ y)) / (1 - np.sum(basis**2, axis=1))
    assert loo.converged and loo.df[0] == pytest.approx(20, abs=0.005)
    assert_same(loo.mean[0], np.mean(errors**2), 1e-4)


@BOTH_PRECISIONS
@pytest.mark.parametrize(
    ("family", "penalty"), [("logistic", penalties.MCP()), ("poisson", penalties.SCAD())]
)
def test_a_penalty_that_levels_off_leaves_a_separating_feature_no_optimum(family, penalty, dtype):
    r = np.random.default_rng(0)
    X = np.c_[r.normal(size=(200, 2)), np.arange(200) < 15].astype(dtype)
    y = (r.random(200) < 1 / (1 + np.exp(-X[:, 0]))) & (X[:, 2] == 0)
    options = {"family": family, "penalty": penalty, "standardize": True}
    path = jaxreg.fit_path(X, y, **options)
    ran_off = np.asarray(path.coef[:, 2]) < -8
    assert ran_off[-1] and np.all(np.asarray(path.status)[ran_off] == Status.NO_OPTIMUM)
    assert np.all(np.asarray(path.converged)[np.asarray(path.coef[:, 2]) == 0])
    y[0] = True
    assert jaxreg.fit_path(X, y, **options).converged.all()


@pytest.mark.parametrize("separable", [False, True])
def test_a_smoothness_penalty_has_an_optimum_at_every_lam_or_at_none(separable):
    r = np.random.default_rng(11)
    X = 10 * r.normal(size=(40, 30)).cumsum(axis=1)
    signal = X[:, :3].sum(axis=1)
    y = (
        X.sum(axis=1) > 0
        if separable
        else r.random(40) < 1 / (1 + np.exp(-2 * signal / signal.std()))
    )
    steps = np.diff(np.eye(30), axis=0)
    options = {"family": "logistic", "penalty": penalties.Quadratic(steps.T @ steps), "n_lams": 10}
    status = jaxreg.fit_path(X.astype("f4"), y, **options).status
    assert np.all((status == Status.NO_OPTIMUM) == separable)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": lambda b: abs(jnp.diff(b, prepend=b[:1]))},
        {"penalty": lambda b: b**2 / jnp.sqrt(1e-9 + jnp.sum(b**2))},
        {"family": lambda eta, y: (eta - y - jnp.mean(eta - y) / 2) ** 2},
    ],
    ids=["differences", "a norm", "a loss"],
)
@pytest.mark.slow
def test_a_function_that_joins_its_elements_is_refused(options):
    with pytest.raises(ValueError, match=r"each coefficient alone|no other row"):
        jaxreg.fit(np.eye(10), np.repeat([0.0, 2.0], 5), 0.1, fit_intercept=False, **options)


def test_the_quantile_loss_gives_exact_zeros():
    table = pd.read_csv(path_to("data/mroz.csv"))
    X, family = table.drop(columns="hours"), jaxreg.Quantile(0.25)
    fit = jaxreg.lasso(X, table.hours, 0.011, family=family, standardize=True)
    assert fit.converged and not fit.coef.any()
    assert_same(fit.objective, 0.25 * table.hours.mean(), 1e-8)


rng = np.random.default_rng(0)
TOWNS = rng.integers(4, size=200)
DUMMIES = np.c_[np.eye(4)[TOWNS], rng.normal(size=(200, 3))]
PRICE, FACTOR = TOWNS + DUMMIES[:, 5] + rng.normal(size=200), 1.0 * (np.arange(7) > 3)


@BOTH_PRECISIONS
@pytest.mark.parametrize(
    ("family", "y", "hold"),
    [
        ("gaussian", PRICE, np.asarray),
        ("gaussian", PRICE, sparse.csr_array),
        ("logistic", PRICE > 1.5, np.asarray),
    ],
    ids=["dense", "sparse", "logistic"],
)
def test_free_dummies_get_the_effects_of_least_norm(family, y, hold, dtype):
    X, y, lams = DUMMIES.astype(dtype), y.astype(dtype), [0.3, 0.1, 0.01]
    path = jaxreg.lasso_path(hold(X), y, lams, family=family, penalty_factor=FACTOR)
    contrasts = jaxreg.lasso_path(X[:, 1:], y, lams, family=family, penalty_factor=FACTOR[1:])
    effects = np.pad(contrasts.coef[:, :3], ((0, 0), (1, 0)))
    assert path.converged.all()
    assert_same(path.coef[:, :4], effects - effects.mean(axis=1, keepdims=True), 2e-3)
    assert_same(path.predict(X), contrasts.predict(X[:, 1:]), 2e-3)


def test_so_do_exact_paths_and_fits_with_idle_bounds_and_their_df_is_the_rank():
    expected = jaxreg.lasso(DUMMIES, PRICE, 5.0, penalty_factor=FACTOR)
    assert_same(
        jaxreg.lars_path(DUMMIES, PRICE, penalty_factor=FACTOR).coef[0], expected.coef, 1e-8
    )
    bounded = jaxreg.lasso(DUMMIES, PRICE, 5.0, penalty_factor=FACTOR, upper=10)
    assert_same(bounded.coef, expected.coef, 1e-8)
    assert jaxreg.lasso(DUMMIES, PRICE, 5.0, penalty_factor=FACTOR, lower=0).coef.min() >= 0
    assert jaxreg.information_criteria(DUMMIES, PRICE, expected, penalty_factor=FACTOR).df == 4


def test_least_norm_is_in_the_penaltys_units_and_has_derivatives():
    def coef(y):
        return jaxreg.ridge(DUMMIES, y, 0.1, penalty_factor=FACTOR, standardize=True).coef

    expected = jaxreg.ridge(DUMMIES, PRICE, 0.1, penalty_factor=FACTOR + 1e-6, standardize=True)
    assert_same(coef(PRICE), expected.coef, 1e-5)
    assert_same(jax.jvp(coef, (PRICE,), (PRICE**2,))[1], coef(PRICE**2), 1e-6)


def test_a_free_features_effects_on_the_classes_sum_to_0():
    classes = np.digitize(PRICE, [1, 2])
    fit = jaxreg.lasso(DUMMIES, classes, 0.02, family="multinomial", penalty_factor=FACTOR)
    assert np.abs(fit.coef[:4]).max() > 0.5
    np.testing.assert_allclose(fit.coef[:4].sum(axis=1), 0, atol=1e-9)
    assert_same(fit.predict(DUMMIES).mean(axis=0), np.bincount(classes) / 200, 1e-6)


def test_free_columns_that_only_nearly_agree_keep_their_effects():
    X = np.c_[DUMMIES[:, 4], DUMMIES[:, 4] + 1e-6 * DUMMIES[:, 5], DUMMIES[:, 6]]
    fit = jaxreg.lasso(X, PRICE, 10.0, penalty_factor=[0, 0, 1])
    assert_same(fit.coef[:2], np.linalg.lstsq(np.c_[X[:, :2], np.ones(200)], PRICE)[0][:2], 1e-2)
