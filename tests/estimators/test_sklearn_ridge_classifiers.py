"""`RidgeClassifier` and its `CV` form."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks
from twins import assert_same_attributes, fit_twin

from jaxreg.sklearn import RidgeClassifier, RidgeClassifierCV

X, y = load_wine(return_X_y=True)
X, w = X[:, :6], np.random.default_rng(0).uniform(0.5, 4, len(y))
LABELS = {"two": np.where(y == 1, "yes", "no"), "three": y + 3, "several": np.c_[y > 0, y < 2] * 1}
ALPHAS = [1e4, 300.0, 30.0]


@parametrize_with_checks([RidgeClassifier(), RidgeClassifierCV()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("weights", [None, w], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "estimator",
    [
        RidgeClassifier(30),
        RidgeClassifier(class_weight="balanced", fit_intercept=False),
        RidgeClassifierCV(ALPHAS, store_cv_results=True),
        RidgeClassifierCV(ALPHAS, class_weight="balanced"),
        RidgeClassifierCV(ALPHAS, cv=4, class_weight="balanced"),
    ],
)
def test_agrees_with_its_twin(estimator, weights, labels):
    twin = fit_twin(estimator, X, LABELS[labels], weights)
    assert_same_attributes(estimator.fit(X, LABELS[labels], weights), twin, 1e-7)
    assert_same(estimator.decision_function(X), twin.decision_function(X), 1e-7)
    np.testing.assert_array_equal(estimator.predict(X), twin.predict(X))


@pytest.mark.parametrize(
    ("labels", "scoring"), [("two", "accuracy"), ("two", "roc_auc"), ("three", "f1_macro")]
)
def test_a_scorer_sees_the_classes_that_refits_predict(labels, scoring):
    rows, truth = X[::4], LABELS[labels][::4]
    method = "decision_function" if scoring == "roc_auc" else "predict"
    scores = []
    for alpha in ALPHAS:
        twin = linear_model.RidgeClassifier(alpha)
        left_out = cross_val_predict(twin, rows, truth, cv=LeaveOneOut(), method=method)
        scorer = get_scorer(scoring)
        scores.append(scorer._score_func(truth, left_out, **scorer._kwargs))
    ours = RidgeClassifierCV(ALPHAS, scoring=scoring).fit(rows, truth)
    assert ours.alpha_ == ALPHAS[np.argmax(scores)] != ALPHAS[0]
    assert_same(ours.best_score_, max(scores), 1e-12)
