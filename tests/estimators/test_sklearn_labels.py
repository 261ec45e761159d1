"""The labels of pandas objects are matched or refused, and never ignored."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same
from sklearn import config_context, linear_model
from sklearn.datasets import load_iris
from sklearn.model_selection import GroupKFold

import jaxreg.sklearn
from jaxreg.sklearn import GroupLasso, Lasso, LassoCV, Ridge

X, y = load_iris(return_X_y=True, as_frame=True)
y, w = y + 1, pd.Series(np.random.default_rng(0).uniform(0.5, 4, len(y)))
GROUPS = pd.Series(np.arange(len(y)) % 5)
KINDS = [kind for kind in vars(jaxreg.sklearn).values() if isinstance(kind, type)]
ADVICE = "in another order: align it.*or pass an array"


def target_of(kind):
    if kind.__name__.startswith("Cox"):
        return pd.DataFrame({"time": y + w, "event": GROUPS > 0})
    return pd.DataFrame({"a": y, "b": y**2}) if kind.__name__.startswith("MultiTask") else y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_rows_in_another_order_are_refused_by_fit_and_by_score(kind, name):
    arguments = {"X": X, "y": target_of(kind), "sample_weight": w}
    estimator = kind().fit(**arguments)
    for method in estimator.fit, estimator.score:
        with pytest.raises(ValueError, match=f"^{name} has the index of X {ADVICE}"):
            method(**arguments | {name: arguments[name][::-1]})


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.__name__.endswith("CV")])
def test_groups_and_masks_in_another_order_are_refused(kind):
    with pytest.raises(ValueError, match=f"^groups .*{ADVICE}"):
        kind(cv=GroupKFold()).fit(X, target_of(kind), groups=GROUPS[::-1])
    mask = (GROUPS > 0)[::-1]
    with pytest.raises(ValueError, match=f"^cv .*{ADVICE}"):
        kind(cv=[(mask, ~mask)]).fit(X, target_of(kind))


def test_other_rows_in_another_order_are_refused():
    with pytest.raises(ValueError, match=ADVICE):
        jaxreg.sklearn.lasso_path(X, y[::-1])
    with pytest.raises(ValueError, match=f"index of y {ADVICE}"):
        Ridge().fit(X.to_numpy(), y, w[::-1])
    with pytest.raises(ValueError, match=ADVICE):
        Ridge().fit(X.set_axis(GROUPS), y.set_axis(GROUPS)[::-1])
    with config_context(enable_metadata_routing=True), pytest.raises(ValueError, match=ADVICE):
        LassoCV(cv=GroupKFold().set_split_request(groups="site")).fit(X, y, site=GROUPS[::-1])


def test_aligned_rows_arrays_and_unrelated_indices_pair_by_position():
    expected = linear_model.Ridge().fit(X[::-1], y[::-1]).coef_
    for target in y[::-1], y[::-1].to_numpy(), y[::-1].set_axis(y.index + 1):
        assert_same(Ridge().fit(X[::-1], target).coef_, expected, 1e-9)


@pytest.mark.parametrize("frame", [X, X.set_axis([3, 1, 0, 2], axis=1)], ids=["named", "numbered"])
def test_a_series_of_factors_is_matched_to_the_columns(frame):
    factor = pd.Series([1, 4, 9, 100.0], frame.columns)
    root = np.sqrt(factor.to_numpy())
    expected = linear_model.Ridge(30).fit(frame / root, y).coef_ / root
    assert_same(Ridge(30, penalty_factor=factor.iloc[::-1]).fit(frame, y).coef_, expected, 1e-9)


def test_a_series_of_groups_is_matched_to_the_columns():
    groups = pd.Series(["a", "a", "a", "b"], X.columns)
    by_position = GroupLasso(0.1, groups=list(groups)).fit(X, y)
    by_label = GroupLasso(0.1, groups=groups[::-1]).fit(X, y)
    np.testing.assert_array_equal(by_label.coef_, by_position.coef_)
    assert by_label.groups_ == tuple(groups)


@pytest.mark.parametrize(
    ("data", "index"),
    [(X, list("abcd")), (X, range(4)), (X, X.columns[[0, 1, 2, 2]]), (X.to_numpy(), X.columns)],
    ids=["other names", "no names", "repeated", "an array"],
)
def test_a_series_that_cannot_be_matched_is_refused(data, index):
    series = pd.Series([1, 1, 2, 2], index)
    for estimator in Lasso(penalty_factor=series), GroupLasso(groups=series):
        with pytest.raises(ValueError, match=r"index must hold each column label.*pass an array"):
            estimator.fit(data, y)


def test_columns_under_other_labels_are_refused():
    fitted = Ridge().fit(X.set_axis([1, 2, 3, np.nan], axis=1), y)
    fitted.predict(X.set_axis([1, 2, 3, np.nan], axis=1))
    with pytest.raises(ValueError, match="columns of X must be those given to fit"):
        fitted.predict(X.set_axis([2, 3, 4, np.nan], axis=1))
    targets = pd.DataFrame({"a": y, "b": y**2})
    with pytest.raises(ValueError, match="columns of y must be those given to fit"):
        Ridge().fit(X, targets).score(X, targets[["b", "a"]])
