"""Predictions between lams, for rows of any shape, as labels, and in a narrower precision."""

import datetime

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base
from sklearn.linear_model import LogisticRegression

import jaxreg
from jaxreg import Status

pytestmark = pytest.mark.filterwarnings("error::jaxreg.DataWarning")

X, y, w = base(np.float64)
LAMS = np.array([0.1, 0.5, 0.01, 0.3])  # in no order
IDS = np.digitize(y, np.quantile(y, [0.3, 0.6]))


@pytest.fixture(scope="module")
def path():
    return jaxreg.lasso_path(X, y, LAMS)


@pytest.fixture(scope="module")
def paths():
    return jaxreg.lasso_path(X, np.c_[y, -2 * y], np.c_[LAMS, 2 * LAMS])


def by_interp(path, lam):
    order = np.argsort(LAMS)
    table = np.c_[np.reshape(path.coef, (4, -1)), path.intercept][order]
    return np.array([np.interp(lam, LAMS[order], column) for column in table.T]).T


def test_at_is_the_paths_own_fit_on_the_grid(path):
    jax.tree.map(np.testing.assert_array_equal, path.at(LAMS), path)


def test_at_interpolates_between_grid_points_and_certifies_nothing(path):
    lams = np.array([0.02, 0.25, 0.4])
    found, expected = path.at(lams), by_interp(path, lams)
    assert_same(np.c_[found.coef, found.intercept], expected, 1e-12)
    assert not found.converged.any() and np.isinf(found.gap).all()
    assert_same(path.predict(X, lam=0.25), X @ expected[1, :-1] + expected[1, -1], 1e-12)


def test_at_is_exact_between_the_lassos_knots():
    knots = jaxreg.lars_path(X, y)
    lam = float(knots.lams[2] + 2 * knots.lams[3]) / 3
    path = jaxreg.lasso_path(X, y, np.asarray(knots.lams)[:5])
    assert_same(path.at(lam).coef, jaxreg.lasso(X, y, lam).coef, 1e-6)


def test_at_with_targets_classes_and_batches(path, paths):
    assert_same(paths.at([0.2, 0.4]).coef, np.outer(path.at(0.2).coef, [1, -2]), 1e-6)
    assert paths.at([[0.2], [0.3], [0.4]]).coef.shape == (3, 8, 2)
    with pytest.raises(ValueError, match=r"\(K, 1\)"):
        paths.at([0.2, 0.3, 0.4])
    classes = jaxreg.lasso_path(X, IDS, LAMS, family="multinomial")
    found = classes.at(0.05)
    assert_same(np.r_[np.ravel(found.coef), found.intercept], by_interp(classes, 0.05), 1e-12)
    other = jaxreg.lasso_path(X, -y, LAMS[::-1])
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), path, other)
    assert_same(batch.at(0.2).coef, np.outer([1, -1], path.at(0.2).coef), 1e-6)


def test_at_does_not_extrapolate_but_a_null_fit_stays_null(path):
    for lam in (0.001, 0.6, np.nan):
        with pytest.raises(ValueError, match=r"within the path's lams, 0\.01\.\.0\.5"):
            path.at(lam)
    null = jaxreg.lasso_path(X, y, n_lams=3).at(1e3)
    assert null.converged and not null.coef.any() and null.lam == 1e3
    with pytest.raises(ValueError, match="single fit"):
        path[0].predict(X, lam=0.1)


def test_at_under_transforms(path):
    def slope_and_fit(lam):
        return jax.jacfwd(lambda lam: path.at(lam).coef)(lam), path.at(lam)

    slopes, fits = jax.jit(jax.vmap(slope_and_fit))(np.array([0.2, 0.001]))
    assert_same(slopes[0], (path.coef[3] - path.coef[0]) / 0.2, 1e-10)
    assert fits.status[1] == Status.INVALID_INPUT and np.isnan(fits.coef[1]).all()


def test_one_row_leading_axes_and_vmap(paths):
    expected = np.asarray(paths.predict(X, offset=w))
    assert_same(paths.predict(X[7], offset=w[7]), expected[:, 7], 1e-12)
    found = paths.predict(X.reshape(6, 10, 8), offset=w.reshape(6, 10))
    assert_same(found, expected.reshape(4, 6, 10, 2), 1e-12)
    mapped = jax.vmap(lambda row, offset: paths.predict(row, offset=offset), out_axes=1)
    assert_same(mapped(X, w), expected, 1e-12)
    assert paths[0].predict(X[:0], offset=w[:0]).shape == (0, 2)


def test_cross_validation_predicts_and_a_batch_of_them_is_indexed():
    first, second = (jaxreg.cross_validate(X, target, n_lams=20) for target in (y, y**2))
    assert first.lam_1se > first.lam_min
    assert_same(first.predict(X), first.fit.predict(X), 1e-12)
    assert_same(first.predict(X, rule="1se"), first.fit_1se.predict(X), 1e-12)
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), first, second)
    assert len(batch) == len(list(batch)) == 2
    jax.tree.map(np.testing.assert_array_equal, batch[1], second)
    with pytest.raises(TypeError, match="no length"):
        first[0]
    with pytest.raises(ValueError, match="rule"):
        first.predict(X, rule="best")


@pytest.mark.parametrize(
    "labels",
    [
        ["well", "ill"],
        [2, 1],
        [-1.0, 1.0],
        [False, True],
        [0, 1],
        ["c", "a", "b"],
        [10, -3, 7],
        [0, 1, 2],
    ],
    ids=str,
)
@pytest.mark.parametrize("hold", [np.array, list, pd.Series, pd.Categorical])
def test_any_labels_give_scikit_learns_model(labels, hold):
    target = np.array(labels)[np.minimum(IDS, len(labels) - 1)]
    family = "logistic" if len(labels) == 2 else "multinomial"
    fit = jaxreg.ridge(X, hold(target.tolist()), 1 / 60, family=family)
    twin = LogisticRegression(tol=1e-10).fit(X, target)
    np.testing.assert_array_equal(fit.classes, twin.classes_, strict=True)
    np.testing.assert_array_equal(fit.classify(X), twin.predict(X))
    chances = twin.predict_proba(X)
    assert_same(fit.predict(X), chances[:, 1] if len(labels) == 2 else chances, 1e-4)


def test_labels_in_the_other_calls():
    days = np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)])[IDS]
    options = {"family": "multinomial"}
    assert jaxreg.lam_max(X, days, **options) == jaxreg.lam_max(X, IDS, **options)
    cv = jaxreg.cross_validate(X, days, [0.05], folds=2, **options)
    assert np.mean(cv.classify(X) == days) > 0.6
    one_hot = pd.get_dummies(np.array(list("abc"))[IDS])
    assert jaxreg.ridge(X, one_hot, 0.1, **options).classes.tolist() == ["a", "b", "c"]


def test_labels_pass_through_jit_and_each_fit_keeps_its_own():
    classify = jax.jit(jaxreg.Fit.classify)
    for shift in (1, 5):
        fit = jaxreg.ridge(X, IDS + shift, 0.1, family="multinomial")
        np.testing.assert_array_equal(classify(fit, X), fit.predict(X).argmax(axis=1) + shift)
    with pytest.raises(ValueError, match="outside jit"):
        classify(jaxreg.ridge(X, np.where(y > 1, "a", "b"), 0.1, family="logistic"), X)
    signs, flags = (
        jaxreg.ridge(X, t, 0.1, family="logistic") for t in (2 * (y > 0) - 1, 1 * (y > 0))
    )
    assert jax.tree.structure(signs) == jax.tree.structure(flags)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", "c"], "use family='multinomial'"),
        (["a", "a", "a"], "needs 2 classes"),
        (["a", "b", None], "missing values"),
        (["a", "a", np.nan], "missing values"),
        (["a", "b", pd.NA], "missing values"),
        ([0.25, 0.75, 0.75], "0 and 1"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.ridge(X, labels * 20, 0.1, family="logistic")


def test_what_has_no_class_is_not_given_one(path):
    with pytest.raises(ValueError, match="logistic or multinomial"):
        path.classify(X)
    with pytest.raises(ValueError, match="NaN"):
        jaxreg.ridge(X, y > 1, 0.1, family="logistic").classify(X * np.nan)
