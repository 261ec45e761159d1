"""Baseline hazards and the Cox estimators, against scikit-survival."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from oracle import assert_same
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxreg
from jaxreg import plot, tables
from jaxreg.sklearn import CoxRegressor, CoxRegressorCV

CoxPH = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis
FRAME, y = pytest.importorskip("sksurv.datasets").load_veterans_lung_cancer()
X = pd.get_dummies(FRAME, prefix_sep="=", drop_first=True, dtype=float)
TIMES, BRESLOW = np.array([1.0, 30.5, 100, 999]), jaxreg.Cox("breslow")


def their_curves(X, y, rows, alpha=0):
    model = CoxPH(alpha * len(X), tol=1e-13).fit(X, y)
    return np.array([curve(TIMES) for curve in model.predict_survival_function(rows)])


def test_a_reloaded_baseline_gives_curves_from_a_raw_frame(tmp_path):
    model = jaxreg.baseline_hazard(FRAME, y, jaxreg.ridge(FRAME, y, 0, family=BRESLOW))
    jaxreg.save(tmp_path / "model", model)
    found = jaxreg.load(tmp_path / "model").survival(FRAME[:5], TIMES)
    assert_same(found, their_curves(X, y, X[:5]), 1e-6)
    with np.load(tmp_path / "model") as stored:
        assert all(len(y) not in array.shape for array in stored.values())
    np.testing.assert_array_equal(model.times, np.unique(y["Survival_in_days"][y["Status"]]))


def test_strata_survive_saving(tmp_path):
    arm, rest = FRAME["Treatment"], FRAME.drop(columns="Treatment")
    family = jaxreg.Cox("breslow", arm)
    null = jaxreg.lasso(rest, y, 1e3, family=family)
    jaxreg.save(tmp_path / "model", jaxreg.baseline_hazard(rest, y, null, family=family))
    found = jaxreg.load(tmp_path / "model").survival(rest[:2], [50], strata=["test", "standard"])
    estimator = pytest.importorskip("sksurv.nonparametric").nelson_aalen_estimator
    for chance, label in zip(found[:, 0], ("test", "standard"), strict=True):
        times, hazard = estimator(*(y[arm == label][name] for name in y.dtype.names))
        assert_same(chance, np.exp(-hazard[times <= 50][-1]), 1e-12)


def test_curves_are_drawn_tabulated_and_saved(tmp_path):
    pyplot.switch_backend("agg")
    cv = jaxreg.cross_validate(FRAME, y, family="cox", n_lams=5, standardize=True)
    curves = jaxreg.survival_curves(FRAME, y, cv, FRAME[:2], TIMES)
    ax = plot.survival(curves, ["_$a$", "b"])
    assert_same(ax.lines[1].get_xydata().T, [TIMES, curves.survival[1]], 1e-15)
    assert not ax.get_legend().get_texts()[0].get_parse_math()
    pyplot.close("all")
    assert f"{curves.survival[1, 2]:.4g}" in repr(tables.summary(curves))
    assert tables.coefficients(curves).loc[100, "row 1"] == curves.survival[1, 2]
    jaxreg.save(tmp_path / "curves", curves)
    np.testing.assert_array_equal(jaxreg.load(tmp_path / "curves").survival, curves.survival)
    for result in cv, cv.path, jaxreg.baseline_hazard(FRAME, y, cv):
        assert "intercept" not in repr(tables.summary(result))
        assert list(tables.coefficients(result).index) == list(cv.feature_names)


def test_the_estimator_works_in_a_pipeline():
    ours = make_pipeline(StandardScaler(), CoxRegressor(alpha=0.1, l1_ratio=0, ties="breslow"))
    theirs = make_pipeline(StandardScaler(), CoxPH(0.1 * len(X), tol=1e-13))
    assert_same(clone(ours).fit(X, y).score(X, y), theirs.fit(X, y).score(X, y), 1e-12)
    assert_same(ours.fit(X, y).predict(X), theirs.predict(X), 1e-6)
    assert cross_val_score(ours, X, y, cv=3).min() > 0.6
    found = CoxRegressor(alpha=0.1, l1_ratio=0, ties="breslow").fit(X, y).predict_survival(X, TIMES)
    assert_same(found, their_curves(X, y, X, 0.1), 1e-6)


def test_the_cv_form_chooses_as_cross_validate_does():
    groups = np.arange(len(X)) % 4
    model = CoxRegressorCV(alphas=8, cv=GroupKFold(4), rule="1se", standardize=True)
    model.fit(X, y, groups=groups)
    wanted = jaxreg.cross_validate(X, y, family="cox", n_lams=8, folds=groups, standardize=True)
    assert model.alpha_ == wanted.lam_1se and model.converged_
    assert_same(model.coef_, wanted.fit_1se.coef, 1e-9)
    assert "intercept" not in repr(tables.summary(model))
    reversed_columns = model.baseline_.survival(X[X.columns[::-1]], TIMES)
    assert_same(reversed_columns, model.predict_survival(X, TIMES), 1e-12)
