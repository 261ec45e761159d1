"""The classifiers of `jaxreg.sklearn`. Tests share a module so that they share programs."""

import jax
import numpy as np
import pytest
from oracle import assert_same
from sklearn import exceptions, linear_model
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks
from twins import assert_same_attributes, fit_twin

from jaxreg.sklearn import LogisticRegression, LogisticRegressionCV


def named(data, n_rows):
    return scale(data.data[:n_rows]), data.target_names[data.target[:n_rows]]


X, y = CANCER = named(load_breast_cancer(), 500)
WINE = named(load_wine(), None)
BOTH = ["cancer", "wine"]
DATA = {"cancer": CANCER, "wine": WINE}
w = np.random.default_rng(0).uniform(0.5, 4, 500)
CS = np.logspace(-3, 1, 10)
TIGHT = {"tol": 1e-11}
EXACT = {"solver": "newton-cholesky", "tol": 1e-13}


@pytest.fixture(autouse=True)
def default_precision():
    with jax.enable_x64(False):
        yield


# The check of `sparsify` has three rows in each class, too few for five folds.
@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV(cv=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_takes_the_twins_parameters_with_their_defaults():
    twin = linear_model.LogisticRegression()
    ours = LogisticRegression(**twin.get_params()).fit(X, y)
    np.testing.assert_array_equal(ours.coef_, LogisticRegression().fit(X, y).coef_)
    assert_same(ours.coef_, twin.set_params(**EXACT).fit(X, y).coef_)


@pytest.mark.parametrize("data", BOTH)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_its_twin(data, class_weight, weighted):
    (X, y), ours = DATA[data], LogisticRegression(C=0.3, class_weight=class_weight, **TIGHT)
    weights = w[: len(y)] if weighted else None
    twin = fit_twin(ours, X, y, weights, **EXACT)
    assert_same_attributes(ours.fit(X, y, weights), twin, 1e-6)
    np.testing.assert_array_equal(ours.predict(X), twin.predict(X))
    for method in "decision_function", "predict_proba":
        assert_same(getattr(ours, method)(X), getattr(twin, method)(X), 1e-6)
    assert_same(np.exp(ours.predict_log_proba(X)), twin.predict_proba(X), 1e-6)


@pytest.mark.parametrize("data", BOTH)
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_agrees_with_its_twin_on_a_sparse_penalty(data, l1_ratio):
    ours = LogisticRegression(C=0.05, l1_ratio=l1_ratio, **TIGHT).fit(*DATA[data])
    twin = fit_twin(ours, *DATA[data], solver="saga", max_iter=100_000, random_state=0)
    assert_same_attributes(ours, twin, 1e-5)
    np.testing.assert_array_equal(ours.coef_ == 0, twin.coef_ == 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"C": 0.25}, {"alpha": 4}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "l2"}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.5}, {"l1_ratio": 0.5}),
        ({"penalty": None}, {"alpha": 0}),
        ({"C": np.inf}, {"alpha": 0}),
    ],
)
def test_both_spellings_of_the_penalty(old, new):
    fits = [LogisticRegression(**params).fit(X[:, :3], y) for params in (old, new)]
    np.testing.assert_array_equal(fits[0].coef_, fits[1].coef_)


@pytest.mark.parametrize(
    ("clashing", "meant"),
    [({"penalty": "l2", "l1_ratio": 0.5}, {}), ({"penalty": None, "C": 4}, {"alpha": 0})],
)
def test_penalty_overrides_the_other_parameters_with_a_warning(clashing, meant):
    with pytest.warns(UserWarning, match="overrides"):
        ours = LogisticRegression(**clashing).fit(X[:, :3], y)
    np.testing.assert_array_equal(ours.coef_, LogisticRegression(**meant).fit(X[:, :3], y).coef_)


@pytest.mark.parametrize("data", BOTH)
def test_with_no_features_it_predicts_the_shares_of_the_classes(data):
    X, y = DATA[data]
    estimator = LogisticRegression(C=1e-4, l1_ratio=1, **TIGHT).fit(X, y)
    shares = np.unique(y, return_counts=True)[1] / len(y)
    assert_same(estimator.predict_proba(X[:1])[0], shares, 1e-9)


def test_penalty_factor_standardize_and_warm_start():
    (raw, y), factor = load_wine(return_X_y=True), np.linspace(0.5, 4, 13)
    ours = LogisticRegression(penalty_factor=factor, standardize=True, warm_start=True, **TIGHT)
    rescaled = scale(raw) / np.sqrt(factor)  # on which the plain ridge penalty is the same
    for C in 1.0, 0.1:
        twin = fit_twin(LogisticRegression(C=C), rescaled, y, **EXACT)
        ours.set_params(C=C).fit(raw, y)
        assert_same(ours.predict_proba(raw), twin.predict_proba(rescaled), 1e-6)


def test_separable_classes_without_a_penalty_warn():
    with pytest.warns(exceptions.ConvergenceWarning, match="no optimum"):
        estimator = LogisticRegression(alpha=0).fit(X[:, :3], X[:, 0] > 0)
    assert not estimator.converged_ and np.isfinite(estimator.coef_).all()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_the_cv_form_agrees_with_its_twin(data, scoring):
    (X, y), ours = DATA[data], LogisticRegressionCV(Cs=CS, scoring=scoring, **TIGHT)
    twin = fit_twin(ours, X, y, w[: len(y)], l1_ratios=[0.0], use_legacy_attributes=False, **EXACT)
    assert_same_attributes(ours.fit(X, y, w[: len(y)]), twin, 1e-6)
    assert_same(ours.score(X, y), twin.score(X, y), 1e-6)


def test_the_cv_form_over_ratios_by_the_one_standard_error_rule():
    Cs = np.logspace(-1, 0.5, 10)  # close enough that the two rules differ
    options = {"Cs": Cs, "l1_ratios": [1.0, 0.0], "scoring": "neg_log_loss", **TIGHT}
    ours = LogisticRegressionCV(rule="1se", **options).fit(X, y)
    for ratio, scores in zip([1.0, 0.0], ours.scores_.swapaxes(0, 1), strict=True):
        alone = LogisticRegressionCV(**options | {"l1_ratios": [ratio]}).fit(X, y)
        np.testing.assert_array_equal(scores, alone.scores_[:, 0])
    mean, se = ours.scores_.mean(axis=0), ours.scores_.std(axis=0, ddof=1) / np.sqrt(5)
    ratio, best = np.unravel_index(mean.argmax(), mean.shape)
    C = Cs[mean[ratio] >= mean[ratio, best] - se[ratio, best]].min()
    assert (ours.C_, ours.l1_ratio_) == (C, [1.0, 0.0][ratio]) and Cs[best] > C
    single = LogisticRegression(C=C, l1_ratio=ours.l1_ratio_, **TIGHT).fit(X, y)
    assert_same(ours.coef_, single.coef_, 1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_scorer_that_names_a_class_scores_that_class():
    labels, recall = 1 + (y == "malignant"), make_scorer(recall_score, pos_label=1)
    ours = LogisticRegressionCV(Cs=CS, scoring=recall, **TIGHT).fit(X, labels)
    twin = linear_model.LogisticRegression(C=CS[1], **EXACT)
    assert_same(ours.scores_[:, 0, 1], cross_val_score(twin, X, labels, scoring=recall), 1e-12)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (LogisticRegression(solver="liblinear", standardize=True), {}, "penalises the intercept"),
        (
            LogisticRegression(solver="liblinear", fit_intercept=False),
            {"y": np.arange(500) % 3},
            "no multinomial loss",
        ),
        (LogisticRegression(C=2, alpha=2), {}, "not both"),
        (LogisticRegression(penalty="elasticnet", l1_ratio=None), {}, "needs an l1_ratio"),
        (LogisticRegression(), {"sample_weight": y == "benign"}, "class 'malignant' no rows"),
        (LogisticRegression(class_weight={"benign": 0}), {}, "class 'benign' no rows"),
        (LogisticRegression(class_weight={"benign": -1}), {}, "class_weight must be"),
        (LogisticRegressionCV(Cs=3, alphas=[1]), {}, "not both"),
        (LogisticRegressionCV(Cs=[0, 1]), {}, "Cs must be"),
        (LogisticRegressionCV(refit=False, rule="1se"), {}, "needs refit=True"),
        (
            LogisticRegressionCV(cv=KFold(2), fit_intercept=False, standardize=True),
            {"y": np.arange(500) < 9},
            "class with no weight",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(**{"X": X, "y": y} | arguments)
