"""The `Fit` object, and conversions from other libraries' penalties."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest
from oracle import Exact, assert_same, base
from sklearn.linear_model import LogisticRegression, Ridge

import jaxreg
from jaxreg import conventions

X, y, w = base(np.float64)


@pytest.fixture(scope="module")
def path():
    return jaxreg.ridge_path(X, np.c_[y, -2 * y], [1, 0.1, 0.01])


def test_indexing_goes_over_lams(path):
    assert len(path) == len(list(path)) == 3
    assert (path[-1].coef.shape, path[1:].coef.shape) == ((8, 2), (2, 8, 2))
    np.testing.assert_array_equal(path[-1].lam, [0.01, 0.01])
    np.testing.assert_array_equal(jax.jit(lambda i: path[i])(1).coef, path.coef[1])
    for index in (3, -4, (0, 0)):
        with pytest.raises(IndexError):
            path[index]
    with pytest.raises(TypeError, match="single fit"):
        len(path[0])


def test_predict(path):
    expected = X[:5] @ np.asarray(path.coef) + np.asarray(path.intercept)[:, None]
    assert_same(path.predict(X[:5]), expected, 1e-12)
    assert_same(path[1].predict(X[:5], offset=w[:5]), expected[1] + w[:5, None], 1e-12)
    with pytest.raises(ValueError, match=r"X must have shape \(m, 8\)"):
        path.predict(X[:, 0])
    with pytest.raises(ValueError, match="offset"):
        path.predict(X, offset=w[:5])


def test_a_fit_is_a_frozen_pytree_that_pickles_and_prints_briefly(path):
    with pytest.raises(dataclasses.FrozenInstanceError):
        path.coef = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(path)).predict(X), path.predict(X))
    assert repr(path).startswith("Fit(gaussian, coef=(3, 8, 2), lam=0.01..1, nonzero=8, gap<=")
    assert repr(path).endswith("converged=6/6)")
    assert repr(jax.eval_shape(lambda: path)) == "Fit(gaussian, coef=(3, 8, 2))"


def test_the_textbook_objective_is_ours_times_2n():
    lam, l1_ratio = conventions.from_textbook(60, l1=3, l2=7)
    coef = np.linspace(-1, 1, 8)
    textbook = np.sum((y - X @ coef) ** 2) + 3 * np.abs(coef).sum() + 7 * coef @ coef
    ours = Exact(X, y, lam, l1_ratio, fit_intercept=False).objective(coef)
    np.testing.assert_allclose(120 * ours, textbook)
    np.testing.assert_allclose(conventions.to_textbook(60, lam, l1_ratio), (3, 7))
    assert conventions.from_textbook(60) == (0, 0)


def test_scikit_learn_ridge():
    lam = conventions.from_sklearn_ridge(w.sum(), 5)
    assert_same(jaxreg.ridge(X, y, lam, weights=w).coef, Ridge(5).fit(X, y, w).coef_, 1e-10)
    np.testing.assert_allclose(conventions.to_sklearn_ridge(w.sum(), lam), 5)


def test_scikit_learn_logistic():
    model = LogisticRegression(C=0.3, tol=1e-10).fit(X, y > 1)
    lam = conventions.from_sklearn_logistic(60, 0.3)
    pull = X.T @ ((y > 1) - model.predict_proba(X)[:, 1]) / 60
    assert_same(lam * model.coef_[0], pull, 1e-5)
    np.testing.assert_allclose(conventions.to_sklearn_logistic(60, lam), 0.3)


def test_glmnet():
    rows = np.arange(1, 13)
    X, y = np.c_[np.sin(rows), np.cos(2 * rows), rows / 6], 5 * np.sin(rows) + rows**1.5 / 4
    scaling = {"y_sd": y.std(), "penalty_factor": np.array([1, 2, 4.0])}
    lam, l1_ratio = conventions.from_glmnet(0.5, 0.3, **scaling)
    exact = Exact(X, y, lam, l1_ratio, penalty_factor=[1, 2, 4], standardize=True)
    # glmnet(X, y, lambda=0.5, alpha=0.3, penalty.factor=c(1, 2, 4), thresh=1e-20) in R
    assert_same(exact.solve(), [4.305981421, 0.000000000, 4.137861193], 1e-7)
    np.testing.assert_allclose(conventions.to_glmnet(lam, l1_ratio, **scaling), (0.5, 0.3))
