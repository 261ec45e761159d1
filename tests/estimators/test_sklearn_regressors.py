"""The regressors of `jaxreg.sklearn`. Tests share a module so that they share programs."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import Exact, assert_same
from shared_data import path_to
from sklearn import exceptions, linear_model
from sklearn.datasets import load_diabetes, load_linnerud
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.utils.estimator_checks import parametrize_with_checks
from twins import assert_same_attributes, fit_twin

import jaxreg
from jaxreg.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV

pl = pytest.importorskip("polars")

frame, target = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X, y = frame.to_numpy(), target.to_numpy()
w = np.random.default_rng(0).uniform(0.5, 4, len(y))
EXERCISE, BODY = load_linnerud(return_X_y=True)
ALPHAS = np.logspace(3, -2, 12)
TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.fixture(autouse=True)
def default_precision():
    with jax.enable_x64(False):
        yield


@parametrize_with_checks([Lasso(), ElasticNet()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@parametrize_with_checks([Ridge(), RidgeCV(), LassoCV(), ElasticNetCV()])
def test_scikit_learns_checks_of_the_others(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in jaxreg.sklearn.__all__
        if not name.startswith(("Cox", "Logistic", "Group", "enet", "lasso"))
    ],
)
def test_the_parameters_and_their_defaults_are_the_twins(name):
    ours, theirs = (
        getattr(library, name)().get_params() for library in (jaxreg.sklearn, linear_model)
    )
    assert {name: ours[name] for name in theirs} == theirs
    assert set(ours) - set(theirs) <= {"penalty_factor", "standardize", "rule", "l1_ratio"}


@pytest.mark.parametrize("weights", [None, w], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(300),
        Lasso(3, **TIGHT),
        ElasticNet(0.7, l1_ratio=0.2, **TIGHT),
        LassoCV(**TIGHT),
        LassoCV(cv=KFold(shuffle=True, random_state=0), eps=1e-4, **TIGHT),
        RidgeCV(ALPHAS),
        RidgeCV(ALPHAS, scoring="r2"),
        RidgeCV(ALPHAS, scoring="neg_mean_squared_error"),
        RidgeCV(ALPHAS, scoring="neg_mean_absolute_error"),
        RidgeCV(ALPHAS, store_cv_results=True),
        RidgeCV(ALPHAS, scoring="r2", store_cv_results=True, fit_intercept=False),
        RidgeCV(ALPHAS, cv=4),
        RidgeCV(ALPHAS, cv=TimeSeriesSplit(), scoring="neg_mean_absolute_error"),
        Lasso(0.5, positive=True, fit_intercept=False, **TIGHT),
        ElasticNetCV(l1_ratio=[0.3, 1], alphas=ALPHAS[::-1], cv=TimeSeriesSplit(3), **TIGHT),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_agrees_with_its_twin_on_diabetes(estimator, weights):
    twin = fit_twin(estimator, frame, target, weights)
    assert_same_attributes(estimator.fit(frame, target, weights), twin, 1e-7)
    assert_same(estimator.predict(frame), twin.predict(frame), 1e-7)
    assert estimator.converged_ and estimator.coef_.dtype == np.float64


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge([1, 1e3, 1e5]),
        RidgeCV(100 * ALPHAS),
        RidgeCV(100 * ALPHAS, alpha_per_target=True),
        RidgeCV(100 * ALPHAS, scoring="neg_median_absolute_error", store_cv_results=True),
        RidgeCV(100 * ALPHAS, scoring="neg_mean_absolute_error", alpha_per_target=True),
    ],
)
def test_agrees_with_its_twin_on_several_targets(estimator):
    twin = fit_twin(estimator, EXERCISE, BODY)
    assert_same_attributes(estimator.fit(EXERCISE, BODY), twin, 1e-7)


def test_agrees_with_its_twin_on_wide_data():
    with np.load(path_to("data/golub.npz")) as golub:
        estimator, data = ElasticNet(0.05, **TIGHT), (golub["X"], golub["y"])
    assert_same_attributes(estimator.fit(*data), fit_twin(estimator, *data), 1e-7)


@pytest.mark.parametrize("estimator", [Ridge(), Lasso(**TIGHT), RidgeCV(ALPHAS)])
def test_a_column_y_gives_the_twins_shapes(estimator):
    twin = fit_twin(estimator, X, y[:, None])
    assert_same_attributes(estimator.fit(X, y[:, None]), twin, 1e-7)
    assert estimator.predict(X).shape == twin.predict(X).shape


@pytest.mark.parametrize("kind", [Lasso, ElasticNetCV])
@pytest.mark.parametrize("weights", [None, w], ids=["unweighted", "weighted"])
def test_the_gram_matrix_of_the_data_is_accepted(kind, weights):
    shares = np.ones(len(y)) if weights is None else weights / weights.mean()
    twin = fit_twin(kind(**TIGHT), X, y, weights)
    for columns in X, X - np.average(X, 0, shares):
        ours = kind(precompute=(columns.T * shares) @ columns, **TIGHT).fit(X, y, weights)
        assert_same(ours.coef_, twin.coef_, 1e-7)


def test_check_input_changes_nothing():
    ours = Lasso(**TIGHT).fit(X, y, check_input=False)
    assert_same(ours.coef_, fit_twin(ours, X, y).coef_, 1e-7)
    with pytest.raises(ValueError, match="NaN"):
        ours.fit(X, np.nan * y, check_input=False)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_features", [6, 40])
@pytest.mark.parametrize("standardize", [True, False])
def test_left_out_predictions_are_those_of_refits(fit_intercept, n_features, standardize):
    rng, alphas = np.random.default_rng(1), [1e-3, 1, 100]
    data = rng.normal(3, np.linspace(0.5, 5, n_features), (20, n_features))
    data[:, 1] = np.arange(20) == 4  # free, and decided by one row
    response, weights = rng.normal(size=20), np.r_[0, 0, rng.uniform(1, 3, 18)]
    factor = np.r_[0, 0, np.inf, rng.uniform(1, 2, n_features - 3)]
    options = {"fit_intercept": fit_intercept, "standardize": standardize}
    ours = RidgeCV(
        alphas,
        scoring="neg_mean_absolute_error",
        store_cv_results=True,
        penalty_factor=factor,
        **options,
    )
    ours.fit(data, response, weights)

    variance = np.cov(data.T, aweights=weights, ddof=0).diagonal() if standardize else 1
    design = np.c_[np.delete(data, 2, axis=1), np.full(20, float(fit_intercept))]
    penalty = np.diag(np.sqrt(np.r_[np.delete(factor * variance, 2), 0]))
    expected = np.empty((20, 3))
    for row, index in np.ndindex(expected.shape):
        root = np.sqrt(weights) * (np.arange(20) != row)
        stacked = np.r_[root[:, None] * design, np.sqrt(alphas[index]) * penalty]
        coef = np.linalg.lstsq(stacked, np.r_[root * response, np.zeros(len(penalty))])[0]
        expected[row, index] = design[row] @ coef
    assert_same(ours.cv_results_, expected, 1e-7)
    assert not hasattr(ours.set_params(store_cv_results=False).fit(data, response), "cv_results_")


def test_left_out_predictions_see_small_columns_beside_a_huge_one():
    scales, rows = np.r_[np.ones(4), 1e13, np.ones(5)], X[:60]
    ours = RidgeCV([0], scoring="neg_mean_absolute_error", store_cv_results=True)
    expected = cross_val_predict(linear_model.LinearRegression(), rows, y[:60], cv=LeaveOneOut())
    assert_same(ours.fit(rows * scales, y[:60]).cv_results_[:, 0], expected, 1e-7)


def test_left_out_predictions_of_wide_data_with_no_penalty():
    data, response = np.random.default_rng(2).normal(size=(12, 30)), y[:12]
    ours = RidgeCV([0], scoring="r2", store_cv_results=True).fit(data, response)
    expected = cross_val_predict(linear_model.LinearRegression(), data, response, cv=LeaveOneOut())
    assert_same(ours.cv_results_[:, 0], expected, 1e-9)


def test_the_default_tol_is_as_accurate_as_the_twins():
    exact, twin = fit_twin(Lasso(0.1, **TIGHT), X, y), fit_twin(Lasso(0.1), X, y)
    error = np.abs(Lasso(0.1).fit(X, y).coef_ - exact.coef_).max()
    assert error <= np.abs(twin.coef_ - exact.coef_).max()


def test_folds_have_equal_say_whatever_their_size():
    groups = np.repeat(np.arange(5), [102, 102, 102, 102, 34])
    weights, splitter = np.where(groups == 4, 1e-3, 1), GroupKFold(5)
    noisy = np.where(groups == 4, 3 * y.mean() - 2 * y, y)  # the light fold wants a large alpha
    twin = fit_twin(LassoCV(**TIGHT), X, noisy, weights, cv=splitter.split(X, groups=groups))
    ours = LassoCV(cv=splitter, **TIGHT).fit(X, noisy, weights, groups=groups)
    assert twin.alpha_ > 2 * twin.alphas_[twin.mse_path_[:, :4].mean(axis=1).argmin()]
    assert_same_attributes(ours, twin, 1e-7)


@pytest.mark.parametrize("estimator", [LassoCV(**TIGHT), RidgeCV(ALPHAS, cv=5)])
def test_a_fold_with_no_weight_is_left_out(estimator):
    weights = np.where(np.arange(len(y)) < 89, 0, w)  # the first of five
    others = list(KFold(5).split(X))[1:]
    twin = fit_twin(estimator, X, y, weights, cv=others)
    estimator.fit(X, np.where(weights > 0, y, 1e6), weights)
    assert_same(estimator.alpha_, twin.alpha_, 1e-12)
    assert_same(estimator.coef_, twin.coef_, 1e-7)


def test_padding_keeps_the_least_norm_answer_for_copied_columns():
    copied = np.c_[X, X[:, 0]]
    expected = np.linalg.lstsq(copied - copied.mean(axis=0), y - y.mean())[0]
    assert_same(Ridge(0).fit(copied, y).coef_, expected, 1e-7)


def test_the_one_standard_error_rule():
    twin, ours = fit_twin(LassoCV(**TIGHT), X, y), LassoCV(rule="1se", **TIGHT).fit(X, y)
    mean, se = twin.mse_path_.mean(axis=1), twin.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    alpha = twin.alphas_[mean <= mean.min() + se[mean.argmin()]].max()
    assert alpha > twin.alpha_
    assert_same(ours.alpha_, alpha, 1e-12)
    assert_same(ours.coef_, fit_twin(Lasso(alpha, **TIGHT), X, y).coef_, 1e-7)


def test_the_one_standard_error_rule_by_leave_one_out():
    alphas = 100 * ALPHAS
    errors = fit_twin(RidgeCV(alphas), X, y, store_cv_results=True).cv_results_
    mean, se = errors.mean(axis=0), errors.std(axis=0, ddof=1) / np.sqrt(len(y))
    alpha = alphas[mean <= mean.min() + se[mean.argmin()]].max()
    ours = RidgeCV(alphas, rule="1se").fit(X, y)
    assert ours.alpha_ == alpha > alphas[mean.argmin()]
    assert_same(ours.coef_, fit_twin(Ridge(alpha), X, y).coef_, 1e-7)


def test_penalty_factor_standardize_and_warm_start():
    options = {"penalty_factor": np.r_[0, 0, 5, np.ones(7)], "standardize": True}
    estimator = ElasticNet(warm_start=True, tol=1e-10, **options)
    for alpha in 2.0, 0.5:
        expected = Exact(X, y, alpha, 0.5, weights=w, **options).solve()
        assert_same(estimator.set_params(alpha=alpha).fit(X, y, w).coef_, expected, 1e-5)
    with pytest.raises(ValueError, match="warm_start needs"):
        estimator.set_params(penalty_factor=None).fit(X[:, :5], y)


def test_precision_follows_the_data_and_leaves_jax_as_it_was():
    shifted = X + np.r_[1.7e9, np.zeros(9)]  # float32 would make this column constant
    assert_same(Ridge().fit(shifted, y).coef_, Ridge().fit(X, y).coef_, 1e-9)
    assert not jax.config.jax_enable_x64 and jax.numpy.ones(1).dtype == np.float32
    single = Ridge().fit(X.astype(np.float32), y)
    assert single.coef_.dtype == single.predict(X.astype(np.float32)).dtype == np.float32


def test_large_float32_data():
    tall, column = np.tile(X, (5, 1)), np.tile(y, 5)
    ours = Ridge(100).fit(tall.astype(np.float32), column)
    assert ours.coef_.dtype == np.float32
    assert_same(ours.coef_, fit_twin(Ridge(100), tall, column).coef_)


@pytest.mark.slow
@pytest.mark.way("compiled")
def test_estimators_can_be_compiled_as_large_ones_are():
    with jax.enable_x64(False):
        ours = LassoCV(**TIGHT).fit(X, y)
    assert_same_attributes(ours, fit_twin(ours, X, y), 1e-6)


def test_estimators_compile_nothing(caplog):
    with jax.log_compiles():
        for train, _ in KFold(7).split(X):
            ElasticNet(len(train) / 100).fit(X[train, :9], y[train], w[train])
        assert "Compiling" not in caplog.text
        jax.jit(lambda a: -a)(X)
        assert "Compiling" in caplog.text


def test_a_fitted_estimator_pickles_without_jax_arrays():
    fitted = LassoCV().fit(frame, y)
    assert not any(isinstance(value, jax.Array) for value in vars(fitted).values())
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(frame), fitted.predict(frame)
    )


def test_not_converging_warns_once_in_both_libraries_terms():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator = LassoCV(tol=0).fit(X, y)
    (warning,) = caught
    assert issubclass(warning.category, exceptions.ConvergenceWarning)
    assert issubclass(warning.category, jaxreg.ConvergenceWarning)
    assert warning.filename == __file__ and not estimator.converged_


@pytest.mark.parametrize(
    "held",
    [frame, pd.DataFrame(X), frame.convert_dtypes(), pl.DataFrame(X, list(frame.columns))],
    ids=["pandas", "numbered", "nullable", "polars"],
)
def test_frames_are_fitted_like_arrays_and_refused_when_reordered(held):
    estimator = Ridge().fit(held, y)
    assert_same(estimator.predict(held), Ridge().fit(X, y).predict(X), 1e-12)
    with pytest.raises(ValueError, match="order"):
        estimator.predict(held[held.columns[::-1]])


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a).convert_dtypes(),
        lambda a: (pl.DataFrame if a.ndim == 2 else pl.Series)(a),
    ],
    ids=["lists", "fortran", "strided", "read-only", "nullable", "polars"],
)
def test_containers(hold):
    estimator = Lasso(**TIGHT).fit(hold(X), hold(y), hold(w))
    assert_same(estimator.predict(hold(X)), fit_twin(estimator, X, y, w).predict(X), 1e-7)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (Ridge(), {"X": frame.assign(city="1")}, "column 'city' of X"),
        (Ridge(), {"y": y.astype(str)}, "y must hold real numbers"),
        (Ridge(), {"sample_weight": -w}, "sample_weight"),
        (Ridge([1, 2]), {}, "alpha must be a number or one for each"),
        (Ridge(penalty_factor=[1, 2]), {}, "one value for each of the 10 features"),
        (Ridge(penalty_factor=frame.std().rename(str.upper)), {}, "penalty_factor's index"),
        (Ridge(penalty_factor=-np.ones(10)), {}, "penalty_factor must not be negative"),
        (Lasso(-1), {}, "'alpha' parameter"),
        (Lasso(precompute=X.T @ X + 1e4 * np.eye(10)[::-1]), {}, "not the Gram matrix"),
        (Lasso(precompute=X.T @ X), {"sample_weight": w}, "not the Gram matrix"),
        (LassoCV(precompute=np.eye(3)), {}, "not the Gram matrix"),
        (LassoCV(alphas=[1, -1]), {}, r"alphas\[1\]"),
        (LassoCV(rule="best"), {}, "'rule' parameter"),
        (LassoCV(alphas=[1, np.nan]), {}, "alphas must be"),
        (LassoCV(cv=[]), {}, "at least one split"),
        (LassoCV(cv=GroupKFold()), {}, "groups"),
        (ElasticNetCV(l1_ratio=[0, 1]), {}, "no automatic grid"),
        (ElasticNetCV(l1_ratio=[2]), {}, "l1_ratio must be"),
        (RidgeCV(cv=3, store_cv_results=True), {}, "Only leave-one-out"),
        (RidgeCV(scoring="neg_mean_absolute_error", rule="1se"), {}, "no standard error"),
        (RidgeCV(scoring=lambda *_: np.nan), {}, "score is NaN"),
        (RidgeCV(rule="1se"), {"y": np.c_[y, y]}, "several targets"),
        (RidgeCV(cv=3, alpha_per_target=True), {}, "needs cv=None"),
        (RidgeCV(), {"groups": y}, "groups needs a cv"),
        (RidgeCV(ALPHAS, cv=LeaveOneOut()), {"X": X[:20], "y": y[:20]}, "score is NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_what_cannot_be_honoured_is_named(estimator, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(**{"X": frame, "y": y} | arguments)
