"""Inputs that are extreme in one respect, and must still get a right answer or a refusal."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import expit
from scipy.stats import kendalltau
from sklearn.metrics import roc_auc_score

import jaxreg
from jaxreg import Cox, Quantile, penalties, plot

both_ways = pytest.mark.parametrize(
    "run", ["at-once", pytest.param("compiled", marks=pytest.mark.slow)]
)


def survival(n, p, rng):
    X = rng.normal(size=(n, p))
    return X, np.c_[rng.exponential(np.exp(-X[:, 0])), rng.random(n) < 0.8]


@both_ways
@pytest.mark.parametrize("options", [{"penalty_factor": np.arange(12) > 1}, {"relax": 1.0}])
def test_sparse_float32_with_unpenalised_features(options, run):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 12), density=0.2, random_state=rng, format="csr", dtype="f4")
    y = rng.random(300) < expit(X @ rng.normal(size=12))
    with jaxreg.running(run):
        cv = jaxreg.cross_validate(X, y, family="logistic", n_lams=20, **options)
        assert cv.converged and jaxreg.lasso(X, y, 0.0, family="logistic").converged


@both_ways
@pytest.mark.parametrize(("n", "dtype"), [(200_000, np.float64), (300_000, np.float32)])
def test_breslows_ties_on_a_few_distinct_times(n, dtype, run):
    X, y = survival(n, 5, np.random.default_rng(0))
    y[:, 0] = np.round(2 * y[:, 0] / y[:, 0].mean())
    X = X.astype(dtype)
    with jaxreg.running(run):
        fit = jaxreg.lasso(X, y.astype(dtype), 0.01, family=Cox("breslow"))
    time, eta = y[:, 0].astype(int), X @ fit.coef.astype(float)
    at_risk = np.cumsum(np.bincount(time, np.exp(eta))[::-1])[::-1]
    objective = np.mean(y[:, 1] * (np.log(at_risk[time]) - eta)) + 0.01 * np.abs(fit.coef).sum()
    rounding = 4 * np.finfo(dtype).eps * objective
    assert fit.converged and abs(fit.objective - objective) <= fit.gap + rounding


@both_ways
def test_auc_on_a_fold_of_a_million_rows_in_float32(run):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_002_000, 1)).astype(np.float32)
    y, test = rng.random(len(X)) < expit(0.4 * X[:, 0]), np.arange(len(X)) >= 2000
    folds = jaxreg.Folds(~test[None], test[None])
    with jaxreg.running(run):
        cv = jaxreg.cross_validate(X, y, [0.01], family="logistic", folds=folds, error="auc")
    np.testing.assert_allclose(cv.mean, 1 - roc_auc_score(y[test], X[test, 0]), atol=2e-6)


@both_ways
def test_concordance_passes_over_folds_without_a_pair(run):
    X, y = survival(100, 3, np.random.default_rng(0))
    y[:, 1], fold = np.arange(100) < 8, np.arange(100) % 10
    y[:8, 0] /= 100
    options = {"family": "cox", "folds": fold, "error": "concordance"}
    with jaxreg.running(run):
        cv = jaxreg.cross_validate(X, y, [0.02, 0.005], **options)
        assert (
            cv.converged
            and np.isnan(cv.fold_error).all(axis=1).tolist() == [False] * 8 + [True] * 2
        )
        np.testing.assert_allclose(cv.mean, cv.fold_error[:8].mean(axis=0))
        y[:8, 0] = 1e9 + np.arange(8)
        with pytest.raises(ValueError, match="an event with a survivor"):
            jaxreg.cross_validate(X, y, [0.02, 0.005], **options)


def test_concordance_on_a_fold_with_billions_of_pairs():
    X, y = survival(100_200, 1, np.random.default_rng(0))
    y[:, 1], test = 1, np.arange(len(X)) >= 200
    folds = jaxreg.Folds(~test[None], test[None])
    cv = jaxreg.cross_validate(X, y, [0.01], family="cox", folds=folds, error="concordance")
    np.testing.assert_allclose(cv.mean, (1 + kendalltau(X[test, 0], y[test, 0]).statistic) / 2)


@both_ways
def test_refits_that_have_no_optimum_are_left_out_of_the_choice(run):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 30))
    y = X[:, :3].sum(axis=1) + rng.normal(size=60) > 0
    with jaxreg.running(run), warnings.catch_warnings(action="error"):
        cv = jaxreg.cross_validate(X, y, family="logistic", relax=[0, 1], n_lams=20)
    assert cv.converged and cv.fit.converged and cv.fit_1se.converged
    assert np.isfinite(cv.mean[0]).all() and np.isnan(cv.mean[1, -1]) and cv.mean[1, 0] > 0


def test_an_error_curve_that_soars_still_shows_its_minimum():
    cv = jaxreg.cross_validate(
        *survival(60, 500, np.random.default_rng(0)), family="cox", n_lams=30
    )
    low, high = plot.cv_curve(cv, ax=Figure().add_subplot()).get_ylim()
    assert low < cv.mean.min() < cv.mean[0] < high < cv.mean.max() / 2


@pytest.mark.parametrize("call", [jaxreg.lasso_path, jaxreg.cross_validate])
def test_a_missing_optimum_names_its_column(call):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 3)) * [1, 100, 1], columns=["age", "pay", "rare"])
    y, X["rare"] = rng.random(100) < expit(X.age), np.arange(100) < 2
    y[:2] = True
    with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum.*column 'rare'"):
        call(X, y, family="logistic", penalty_factor=[1, 1, 0], n_lams=5)


def test_the_quantile_loss_with_scad_takes_few_steps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 30))
    y = X[:, :3].sum(axis=1) + rng.normal(size=150)
    with jaxreg.running("at-once"):
        path = jaxreg.fit_path(X, y, family=Quantile(0.5), penalty=penalties.SCAD(), n_lams=6)
    assert path.converged.all() and path.n_iter.sum() < 5000


@pytest.mark.way("at-once")
def test_a_hundred_classes_of_uneven_size():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 10))
    y = np.argmax(X @ rng.normal(size=(10, 100)) / 2 + rng.gumbel(size=(2000, 100)), axis=1)
    y[:100] = np.arange(100)
    path = jaxreg.lasso_path(X, y, family="multinomial", n_lams=5)
    pull = X.T @ (np.eye(100)[y] - path.predict(X)) / 2000 / path.lam[:, None, None]
    assert path.converged.all() and path.n_iter.max() < 500
    np.testing.assert_allclose(
        pull, np.where(path.coef, np.sign(path.coef), pull.clip(-1, 1)), atol=1e-4
    )


def test_curves_for_thousands_of_strata_are_those_of_each_alone():
    X, y = survival(30_000, 2, np.random.default_rng(0))
    strata, times = np.arange(30_000) % 3000, [0.5, 2]
    fit = jaxreg.ridge(X, y, 0.01, family=Cox(strata=strata))
    curves = jaxreg.survival_curves(
        X, y, fit, X, times, family=Cox(strata=strata), new_strata=strata
    )
    for row in 0, 12_345:
        (time, event), risk = (
            y[strata == strata[row]].T,
            np.exp(X[strata == strata[row]] @ fit.coef),
        )
        jumps = event / ((time >= time[:, None]) @ risk)
        hazard = (time <= np.c_[times]) @ jumps * np.exp(X[row] @ fit.coef)
        np.testing.assert_allclose(curves.survival[row], np.exp(-hazard))


def test_tables_that_could_not_be_filled_are_refused():
    X, y = survival(200_000, 1, np.random.default_rng(0))
    with pytest.raises(ValueError, match="at most 100,000 lams"):
        jaxreg.cross_validate(X[:50], y[:50, 0], n_lams=10**7, keep_predictions=True)
    with pytest.raises(ValueError, match="kept predictions would hold"):
        jaxreg.cross_validate(X, y[:, 0], n_lams=10**5, keep_predictions=True)
    with pytest.raises(ValueError, match="100,000 classes would hold"):
        jaxreg.lasso(X, np.arange(200_000) // 2, 0.1, family="multinomial")
    fit = jaxreg.ridge(X[:100], y[:100], 0.1, family="cox")
    with pytest.raises(ValueError, match=r"curves would hold.*fewer times"):
        jaxreg.survival_curves(X, y, fit, X)
