"""Input that the estimators refuse, and the state that a refusal leaves."""

from inspect import signature

import numpy as np
import pytest
from oracle import assert_same
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import jaxreg.sklearn
from jaxreg.sklearn import LogisticRegression, Ridge

X, y = load_iris(return_X_y=True)
DATES = np.datetime64("2020-01-01") + (10 * X).astype(int).astype("timedelta64[D]")
KINDS = [kind for kind in vars(jaxreg.sklearn).values() if isinstance(kind, type)]


def target_of(kind):
    if kind.__name__.startswith("Cox"):
        return np.c_[y + np.arange(150) % 7, np.ones(150)]
    return np.c_[y, -y] + 1 if kind.__name__.startswith("MultiTask") else y + 1


def with_a_gap(times):
    times = times.copy()
    times.flat[7] = "NaT"
    return times


def as_objects(times):
    return np.array([list(row) for row in times], object)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hold", [np.asarray, list, as_objects, lambda a: a - DATES.min()])
def test_a_missing_date_is_refused(kind, hold):
    with pytest.raises(ValueError, match="X holds a missing date"):
        kind().fit(hold(with_a_gap(DATES)), y)


def test_a_missing_date_is_refused_in_the_other_arguments():
    days = with_a_gap(y.astype("timedelta64[D]"))
    with pytest.raises(ValueError, match="y holds a missing date"):
        LogisticRegression().fit(X, days)
    with pytest.raises(ValueError, match="sample_weight holds a missing date"):
        Ridge().fit(X, y, days)
    with pytest.raises(ValueError, match="X holds a missing date"):
        Ridge().fit(X, y).predict(with_a_gap(DATES))


def test_complete_dates_are_fitted_as_numbers_with_a_warning():
    with pytest.warns(UserWarning, match="their own unit"):
        ours = Ridge().fit(DATES, y)
    assert_same(ours.coef_, linear_model.Ridge().fit(DATES.astype(float), y).coef_, 1e-9)


def test_a_refused_warm_start_leaves_the_model_as_it_was():
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    ours = LogisticRegression(warm_start=True).fit(X, names)
    with pytest.raises(ValueError, match="warm_start needs"):
        ours.fit(X[:, :2], y > 0)
    twin = linear_model.LogisticRegression(solver="newton-cholesky").fit(X, names)
    np.testing.assert_array_equal(ours.classes_, twin.classes_)
    np.testing.assert_array_equal(ours.predict(X), twin.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_a_refused_fit_changes_nothing(kind):
    target = target_of(kind)
    estimator, refused = kind(), (X[:, :2], target + 5, -np.ones(len(y)))
    with pytest.raises(ValueError, match="sample_weight"):
        estimator.fit(*refused)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    assert vars(estimator) == vars(kind())
    before = estimator.fit(X, target).predict(X)
    with pytest.raises(ValueError, match="sample_weight"):
        estimator.fit(*refused)
    np.testing.assert_array_equal(estimator.predict(X), before)


def test_dates_in_another_unit_than_the_fits_are_refused():
    with pytest.warns(UserWarning, match="their own unit"):
        ours = Ridge().fit(DATES, y)
    twin = linear_model.Ridge().fit(DATES.astype(float), y)
    assert_same(ours.predict(DATES), twin.predict(DATES.astype(float)), 1e-9)
    seconds = DATES.astype("datetime64[s]")
    with pytest.raises(ValueError, match="a unit that fit did not see"):
        ours.predict(seconds)
    with pytest.raises(ValueError, match="several units"):
        Ridge().fit(as_objects([*DATES[:75], *seconds[75:]]), y)


@pytest.mark.parametrize("kind", KINDS)
def test_no_parameter_takes_a_misspelt_word(kind):
    target = target_of(kind)
    for name in kind().get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            kind(**{name: "lbgfs"}).fit(X, target)


@pytest.mark.parametrize("path", [jaxreg.sklearn.lasso_path, jaxreg.sklearn.enet_path])
def test_no_argument_of_a_path_takes_a_misspelt_word(path):
    for name in list(signature(path).parameters)[2:]:
        with pytest.raises(ValueError, match=name.removeprefix("n_")):
            path(X, y, **{name: "cylcic"})
