"""Results match a frame to the columns that they were fitted to."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base

import jaxreg
from jaxreg import DataWarning, stats, streaming

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error::jaxreg.DataWarning")

X, y, w = base(np.float64, p=4)
NAMES = ("dose", "age", "weight", "bmi")
FRAME, Y = pd.DataFrame(X, columns=NAMES), pd.Series(y, name="score")
SORTED = sorted(NAMES)
CALLS = {
    "fit": lambda X, y: jaxreg.lasso(X, y, 0.01),
    "path": lambda X, y: jaxreg.lasso_path(X, y, n_lams=4)[1:].at(0.05),
    "cv": lambda X, y: jaxreg.cross_validate(X, y, n_lams=4),
    "cv.fit_1se": lambda X, y: jaxreg.cross_validate(X, y, n_lams=4).fit_1se,
    "loo": jaxreg.ridge_loo,
    "constrained": lambda X, y: jaxreg.constrained(X, y, 1.0),
    "subsets": jaxreg.best_subset,
    "ols": stats.ols,
    "map": lambda X, y: stats.map_estimate(X, y, stats.AsymmetricLaplace(1.0, 2.0), 1.0),
    "posterior": lambda X, y: stats.normal_posterior(X, y, 0.1, 1.0),
}


@pytest.mark.parametrize("call", CALLS)
def test_every_result_matches_a_frame_by_name(call):
    result = pickle.loads(pickle.dumps(CALLS[call](FRAME, Y)))
    assert (result.feature_names, result.target_names) == (NAMES, ("score",))
    expected = np.asarray(result.predict(X))
    assert np.abs(result.predict(FRAME[SORTED].to_numpy()) - expected).max() > 0.1
    assert_same(result.predict(FRAME[SORTED]), expected, 1e-12)
    assert_same(result.predict(FRAME[SORTED].iloc[3]), expected[3], 1e-12)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, pa.record_batch])
def test_other_libraries_frames_and_exact_paths_too(make):
    frame, reordered = (make(FRAME[list(names)].to_dict("list")) for names in (NAMES, SORTED))
    path = jaxreg.lars_path(frame, pl.Series(y))
    assert (path.feature_names, path.target_names) == (NAMES, None)
    assert_same(path.predict(reordered, 0.01), path.predict(X, 0.01), 1e-12)


def test_a_missing_name_is_an_error_and_a_spare_one_warns_at_the_callers_line():
    fit = jaxreg.ridge(FRAME, Y, 0.1)
    with pytest.raises(ValueError, match="lacks the columns 'age', and has 'Age'"):
        fit.predict(FRAME.rename(columns={"age": "Age"}))
    with pytest.raises(ValueError, match="lacks the columns 'age'"):
        fit.predict(FRAME.drop(columns="age"))
    with pytest.warns(DataWarning, match="ignored: 'id'") as caught:
        assert_same(fit.predict(FRAME.assign(id="a")[["id", *SORTED]]), fit.predict(X), 1e-12)
    assert caught[0].filename == __file__


def test_repeated_names_must_be_in_the_fitted_order():
    frame = pd.DataFrame(X > 0, columns=list("aabc"))
    fit = jaxreg.ridge(frame, y, 0.1)
    assert_same(fit.predict(frame), fit.predict(X > 0), 1e-12)
    with pytest.raises(ValueError, match="repeats"):
        fit.predict(frame.set_axis(list("abac"), axis=1))


def test_checks_on_a_fit_match_the_frame_too():
    fit = jaxreg.lasso(FRAME, y, 0.01)
    assert jaxreg.optimality(FRAME[SORTED], y, fit).optimal
    found, expected = (jaxreg.information_criteria(a, y, fit).aic for a in (FRAME[SORTED], X))
    assert_same(found, expected, 1e-12)


def test_moments_are_merged_by_name():
    targets = pd.DataFrame({"up": y, "down": -(y**2)})
    first = streaming.Moments.of(FRAME[:30], targets[:30])
    second = streaming.Moments.of(FRAME[SORTED][30:], targets[["down", "up"]][30:])
    merged = first.merge(second)
    assert (merged.feature_names, merged.target_names) == (NAMES, ("up", "down"))
    covariance = np.cov(np.c_[X, targets].T, bias=True)
    unit = np.asarray(merged.unit)
    found = np.c_[merged.xx, merged.xy] * np.outer(unit[:4], unit)
    assert_same(found, covariance[:4], 1e-10)


def test_moments_of_other_columns_are_refused():
    with pytest.raises(ValueError, match="lacks the columns 'dose'"):
        streaming.Moments.of(FRAME, y).merge(streaming.Moments.of(FRAME.add_prefix("x"), y))


def test_a_fit_with_an_offset_refuses_to_predict_without_one():
    path = jaxreg.ridge_path(X, y, [1, 0.1], offset=w)
    for result in path, path[0], jaxreg.cross_validate(X, y, [0.1], offset=w):
        with pytest.raises(ValueError, match="fitted with an offset"):
            result.predict(X)
    assert_same(path[0].predict(X, offset=0), X @ path.coef[0] + path.intercept[0], 1e-12)
    jaxreg.ridge(X, y, 0.1, offset=0 * w).predict(X)
