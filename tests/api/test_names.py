"""Results remember their columns, and the calls warn of input that looks like a mistake."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base
from shared_data import path_to

import jaxreg
from jaxreg import DataWarning, stats, streaming

pl = pytest.importorskip("polars")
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


def test_polars_frames_and_exact_paths_too():
    frame = pl.DataFrame(X, NAMES)
    path = jaxreg.lars_path(frame, pl.Series(y))
    assert (path.feature_names, path.target_names) == (NAMES, None)
    assert_same(path.predict(frame[SORTED], 0.01), path.predict(X, 0.01), 1e-12)


def test_names_that_differ_warn_at_the_callers_line():
    fit = jaxreg.ridge(FRAME, Y, 0.1)
    with pytest.warns(DataWarning, match="lacks the fitted columns 'age', and has 'Age'") as caught:
        assert_same(fit.predict(FRAME.rename(columns={"age": "Age"})), fit.predict(X), 1e-12)
    assert caught[0].filename == __file__
    with pytest.warns(DataWarning, match="ignored: 'id'"):
        assert_same(fit.predict(FRAME.assign(id="a")[["id", *SORTED]]), fit.predict(X), 1e-12)
    with pytest.raises(ValueError, match="lacks the fitted columns 'age'"):
        fit.predict(FRAME.drop(columns="age"))


def test_repeated_names_go_by_position():
    frame = pd.DataFrame(X, columns=list("aabc"))
    fit = jaxreg.ridge(frame, y, 0.1)
    assert_same(fit.predict(frame), fit.predict(X), 1e-12)
    with pytest.warns(DataWarning, match="repeats"):
        assert_same(fit.predict(frame.set_axis(list("abac"), axis=1)), fit.predict(X), 1e-12)


def test_a_transform_drops_names_and_never_swaps_them_or_traces_again():
    first, second = (jaxreg.ridge(frame, y, 0.1) for frame in (FRAME, FRAME[SORTED]))
    traces = []
    same = jax.jit(lambda fit: traces.append(fit.feature_names) or fit)
    assert [same(fit).feature_names for fit in (first, second)] == [None, None]
    assert traces == [None]
    mean = jax.tree.map(lambda a, b: (a + b) / 2, first, jaxreg.ridge(X, y, 0.1))
    assert mean.feature_names is None and mean.with_schema(first.schema).feature_names == NAMES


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


def test_a_fit_with_an_offset_warns_when_it_predicts_without_one():
    path = jaxreg.ridge_path(X, y, [1, 0.1], offset=w)
    for result in path, path[0], jaxreg.cross_validate(X, y, [0.1], offset=w):
        with pytest.warns(DataWarning, match="fitted with an offset"):
            bare = result.predict(X)
        assert_same(result.predict(X, offset=0), bare, 1e-12)
    jaxreg.ridge(X, y, 0.1, offset=0 * w).predict(X)


def test_a_category_of_numbers_warns():
    frame = FRAME.assign(clinic=pd.Categorical(np.arange(60) % 3))
    with pytest.warns(DataWarning, match="levels are numbers: 'clinic'"):
        jaxreg.ridge(frame, y, 0.1)


@pytest.mark.parametrize("name", ["y", "weights", "offset", "folds", "penalty_factor"])
def test_a_series_in_another_order_warns(name):
    by_column, by_row = pd.Series([1.0, 2, 3, 4], NAMES), pd.Series(1 + np.arange(60) % 3)
    series = {"y": Y, "penalty_factor": by_column}.get(name, by_row)

    def call(value):
        jaxreg.cross_validate(FRAME, **{"y": y, "lams": [0.1], name: value})

    call(series)
    call(series.set_axis(np.arange(len(series)) + 100))
    with pytest.warns(DataWarning, match=f"index of {name} .* another order"):
        call(series[::-1])


def test_folds_of_sorted_rows_warn_unless_shuffled_or_given():
    rows = pd.read_csv(path_to("data/prostate.csv"))
    data = rows.iloc[:, :8], rows["lpsa"], [0.1, 0.01]
    with pytest.warns(DataWarning, match="rows seem to be ordered"):
        blocks = jaxreg.cross_validate(*data)
    with pytest.warns(DataWarning, match="rows seem to be ordered"):
        jaxreg.best_subset(*data[:2], 1, criterion="cv")
    assert jaxreg.cross_validate(*data, key=0).mean.min() < 0.7 * blocks.mean.min()
    jaxreg.cross_validate(*data, folds=np.arange(97) // 20)


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy", "standard_exponential"])
def test_rows_in_no_order_do_not_warn(draw):
    targets = getattr(np.random.default_rng(0), draw)((60, 30))
    with warnings.catch_warnings(action="error"):
        jaxreg.cross_validate(X, np.c_[np.full(60, 0.1), targets], [1.0], folds=10)


def test_an_integer_key_is_a_seed():
    keys = 3, np.int64(3), jax.random.key(3), jax.random.PRNGKey(3), 4
    *same, other = (float(jaxreg.cross_validate(X, y, [0.1], key=key).mean[0]) for key in keys)
    assert len(set(same)) == 1 and other not in same
    with pytest.raises(ValueError, match="key must be an integer"):
        jaxreg.cross_validate(X, y, [0.1], key=0.5)
