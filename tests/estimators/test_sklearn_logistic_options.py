"""The logistic estimators' rarer options, and classes that some rows lack."""

import pickle

import numpy as np
import pytest
from oracle import assert_same
from scipy import optimize, sparse
from scipy.special import log_softmax
from sklearn import clone, config_context, linear_model
from sklearn.datasets import load_wine
from sklearn.metrics import brier_score_loss, get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import scale
from twins import assert_same_attributes, fit_twin

from jaxreg.sklearn import LogisticRegression, LogisticRegressionCV

X, y = load_wine(return_X_y=True)  # sorted by class
X = scale(X[:, :5])
NAMES = np.array(["a", "b", "c"])[y]
w = np.random.default_rng(0).uniform(0.5, 4, len(y))
TIGHT = {"tol": 1e-12}
EXACT = {"solver": "newton-cholesky", "tol": 1e-13}
CV = {"Cs": [0.03, 0.3, 3.0, 30.0], "scoring": "neg_log_loss", **TIGHT}


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("intercept_scaling", [1, 0.3])
def test_liblinear_penalises_the_intercept(l1_ratio, intercept_scaling):
    options = {"l1_ratio": l1_ratio, "intercept_scaling": intercept_scaling, "C": 0.2, **TIGHT}
    ours = LogisticRegression(solver="liblinear", warm_start=True, **options)
    twin = fit_twin(ours, X, y == 2, w, max_iter=10_000, tol=1e-10, random_state=0)
    for _ in "cold", "warm":
        assert_same_attributes(ours.fit(X, y == 2, w), twin, 1e-6)
    free = LogisticRegression(**options).fit(X, y == 2, w)
    assert abs(free.intercept_) > 1.05 * abs(ours.intercept_) > 0


def test_liblinear_in_the_cv_form():
    ours = LogisticRegressionCV(solver="liblinear", **CV).fit(X, y == 2)
    twin = fit_twin(ours, X, y == 2, l1_ratios=[0], use_legacy_attributes=False, max_iter=10_000)
    assert_same_attributes(ours, twin, 1e-5)


@pytest.mark.parametrize("labels", [NAMES, y == 1], ids=["three", "two"])
def test_without_a_refit_it_averages_the_folds(labels):
    ours = LogisticRegressionCV(refit=False, **CV).fit(X, labels)
    twin = fit_twin(ours, X, labels, l1_ratios=[0], use_legacy_attributes=False, **EXACT)
    assert_same_attributes(ours, twin, 1e-6)
    assert ours.C_ not in CV["Cs"]


@pytest.mark.parametrize("labels", [NAMES, y == 1], ids=["three", "two"])
@pytest.mark.parametrize("ratios", [{}, {"l1_ratios": (0.0,)}], ids=["unstated", "stated"])
def test_legacy_attributes(labels, ratios):
    if not ratios and linear_model.LogisticRegressionCV().l1_ratios == (0,):
        pytest.skip("from 1.10 the twin keeps an axis for its default ratio, and ours follows 1.9")
    ours = LogisticRegressionCV(use_legacy_attributes=True, **CV, **ratios)
    twin = fit_twin(ours, X, labels, **EXACT, **ratios)
    ours = pickle.loads(pickle.dumps(clone(ours))).fit(X, labels)
    for name in "scores_", "coefs_paths_":
        assert list(getattr(ours, name)) == list(getattr(twin, name))
        for label, expected in getattr(twin, name).items():
            assert_same(getattr(ours, name)[label], expected, 1e-6)
    assert_same(ours.C_, twin.C_, 1e-12)
    assert (ours.n_iter_.shape, ours.l1_ratio_.shape) == (twin.n_iter_.shape, twin.l1_ratio_.shape)


def test_sparse_coefficients_predict_and_start_a_refit():
    ours = LogisticRegression(C=0.02, l1_ratio=1, warm_start=True, **TIGHT).fit(X, y)
    coef, expected = ours.coef_, X @ ours.coef_.T + ours.intercept_
    assert ours.sparsify().coef_.nnz == np.count_nonzero(coef) < coef.size
    for rows in X, sparse.csr_array(X):
        assert_same(ours.decision_function(rows), expected, 1e-12)
    np.testing.assert_array_equal(ours.densify().coef_, coef)
    assert_same(ours.sparsify().fit(X, y).coef_, coef, 1e-6)


@pytest.mark.parametrize("scoring", ["neg_brier_score", "neg_log_loss", "f1_macro"])
def test_a_class_missing_from_a_test_fold(scoring):
    ours = LogisticRegressionCV(cv=KFold(6), **CV | {"scoring": scoring}).fit(X, NAMES)
    twin = fit_twin(ours, X, NAMES, l1_ratios=[0], use_legacy_attributes=False, **EXACT)
    assert_same(ours.scores_, twin.scores_, 1e-6)


def test_score_on_rows_of_one_class():
    labels = np.where(y == 0, "first", "other")
    ours = LogisticRegressionCV(**CV | {"scoring": "neg_brier_score"}).fit(X, labels)
    expected = brier_score_loss(np.zeros(9), ours.predict_proba(X[:9])[:, 1])
    assert_same(ours.score(X[:9], labels[:9]), -expected, 1e-12)


def test_a_class_with_no_weight_is_never_predicted():
    with pytest.warns(UserWarning, match="class 'a' no rows"):
        ours = LogisticRegression(class_weight={"a": 0}, **TIGHT).fit(X, NAMES)
    # Two classes that share a ridge penalty each take half of the log odds.
    twin = linear_model.LogisticRegression(C=2, **EXACT).fit(X[y > 0], y[y > 0])
    assert_same(ours.predict_proba(X), np.c_[0 * y, twin.predict_proba(X)], 1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_missing_from_a_training_fold_with_no_intercept(n_classes):
    labels, train, test = np.minimum(y, n_classes - 1), np.flatnonzero(y), np.arange(70)
    with pytest.warns(UserWarning, match=r"lacks the classes \[0\]"):
        ours = LogisticRegressionCV(Cs=[0.5], cv=[(train, test)], fit_intercept=False, **TIGHT)
        found = ours.fit(X, labels).coefs_paths_[0, 0, 0]

    def objective(flat):
        scores = X[train] @ flat.reshape(found.shape).T
        scores = np.c_[0 * scores, scores] if n_classes == 2 else scores
        return flat @ flat - log_softmax(scores, 1)[np.arange(len(train)), labels[train]].sum()

    assert_same(found.ravel(), optimize.minimize(objective, np.zeros(found.size)).x, 1e-4)


def test_a_training_fold_of_one_class_predicts_that_class():
    first, rest = np.flatnonzero(y == 0), np.flatnonzero(y)
    splits = [(first, np.arange(len(y))), (rest, np.arange(len(y)))]
    with pytest.warns(UserWarning, match="lacks the classes"):
        ours = LogisticRegressionCV(Cs=[1], cv=splits, scoring="neg_brier_score").fit(X, y > 0)
    assert_same(-ours.scores_[:, 0, 0], [np.mean(y > 0), np.mean(y == 0)], 1e-12)


def test_a_scorer_may_decline_the_weights():
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=False)
        ours = LogisticRegressionCV(**CV | {"scoring": scorer}).fit(X, y, w)
        with pytest.raises(TypeError, match="declined sample_weight"):
            ours.score(X, y, w)
        train, test = next(StratifiedKFold().split(X, y))
        twin = linear_model.LogisticRegression(C=0.03, **EXACT).fit(X[train], y[train], w[train])
        assert_same(ours.scores_[0, 0, 0], scorer(twin, X[test], y[test]), 1e-6)


def test_a_fold_that_lacks_a_class_is_not_averaged_into_the_model():
    rows = np.arange(len(y))
    splits = [(rows[y > 0], rows), (rows[::2], rows[1::2])]
    ours = LogisticRegressionCV(Cs=[1], cv=splits, refit=False, **TIGHT)
    twin = linear_model.LogisticRegression(**EXACT).fit(X[::2], y[::2])
    with pytest.warns(UserWarning, match="lacks the classes"):
        assert_same(ours.fit(X, y).predict_proba(X), twin.predict_proba(X), 1e-6)
        with pytest.raises(ValueError, match="trains on every class"):
            ours.set_params(cv=splits[:1]).fit(X, y)
