"""Tables and figures choose by standardised effect, and name their measures."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from oracle import assert_same

import jaxreg
from jaxreg import plot
from jaxreg.sklearn import Ridge
from jaxreg.tables import coefficients, summary

pyplot.switch_backend("agg")
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(100, 6)), columns=[*"abcde", "income"])
y = X.sum(axis=1) + 5 * X["income"] + rng.normal(size=100)
X["income"] *= 1e4


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_the_strongest_predictor_is_shown_whatever_its_units(tmp_path):
    cv = jaxreg.cross_validate(X, y, standardize=True, n_lams=10)
    jaxreg.save(tmp_path / "cv", cv)
    results = [cv, cv.path[-1], jaxreg.load(tmp_path / "cv").fit, pickle.loads(pickle.dumps(cv))]
    for result in [*results, Ridge().fit(X, y), jaxreg.stats.ols(X, y)]:
        assert "income" in repr(summary(result, max_rows=2))
        ax = plot.path(result, n_labels=1)
        assert "income" in [text.get_text() for text in (*ax.texts, *ax.get_yticklabels())]
    assert "in their own units" in repr(summary(jax.device_put(cv.fit), max_rows=2))


def test_criteria_show_lam_and_the_minimum(tmp_path):
    path = jaxreg.lasso_path(X, y + 3 * rng.normal(size=100), standardize=True)
    criteria = jaxreg.information_criteria(X, y, path)
    jaxreg.save(tmp_path / "criteria", criteria)
    best = criteria.bic.argmin()
    for result in jaxreg.load(tmp_path / "criteria"), pickle.loads(pickle.dumps(criteria)):
        (row,) = [line for line in repr(summary(result, max_rows=4)).splitlines() if "BIC" in line]
        assert row.split()[:2] == [str(best), f"{path.lam[best]:.4g}"]
        assert f"{criteria.bic[best]:.2f}" in row


def test_auc_is_shown_as_auc():
    cv = jaxreg.cross_validate(X, y > 0, family="logistic", error="auc", n_lams=5, standardize=True)
    ax = plot.cv_curve(cv)
    assert ax.get_ylabel() == "held-out AUC"
    assert_same(ax.lines[0].get_ydata(), 1 - cv.mean, 1e-15)
    assert f"{1 - cv.mean.min():.4g} +-" in repr(summary(cv))
    ax = plot.cv_curve(jaxreg.cross_validate(X, y > 0, family="logistic", n_lams=3))
    assert ax.get_ylabel() == "held-out deviance"


def test_banded_ridge_and_tuning_are_shown_and_saved(tmp_path):
    banded = jaxreg.banded_ridge(X, y, [0, 0, 0, 1, 1, 1], candidates=3, n_lams=5)
    assert f"{banded.band_lams[1]:.4g}" in repr(summary(banded))
    tuned = jaxreg.optim.tune(X, y, 0.1, steps=2)
    for result in banded, tuned:
        jaxreg.save(tmp_path / "result", result)
        loaded = jaxreg.load(tmp_path / "result")
        assert jax.tree.structure(loaded) == jax.tree.structure(result)
        assert_same(coefficients(loaded)["coef"].iloc[1:].to_numpy(), result.fit.coef, 1e-15)
        assert "income" in repr(summary(loaded))
