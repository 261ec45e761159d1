"""The estimators whose coefficients enter in groups, and sparse input to the others."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, correlated
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxreg
import jaxreg.sklearn as ours

X, Y = correlated(60, 8, 3)
NAMES = "MultiTaskLasso", "MultiTaskElasticNet", "MultiTaskLassoCV", "MultiTaskElasticNetCV"


@parametrize_with_checks(
    [ours.GroupLasso(), ours.MultiTaskLasso(), ours.MultiTaskElasticNetCV(alphas=3, cv=3, eps=0.01)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_its_twin(name):
    options = {"tol": 1e-12, "max_iter": 10**5} | (
        {"alphas": 5} if "CV" in name else {"alpha": 0.3}
    )
    found, expected = (getattr(m, name)(**options).fit(X, Y) for m in (ours, linear_model))
    for attribute in "coef_", "intercept_", *("alphas_", "alpha_", "mse_path_") * ("CV" in name):
        assert_same(getattr(found, attribute), getattr(expected, attribute), 1e-6)


def test_a_path_to_several_targets():
    found, expected = (
        m.enet_path(X, Y, alphas=[1, 0.1], tol=1e-12)[1] for m in (ours, linear_model)
    )
    assert_same(found, expected, 1e-6)


def test_the_group_lasso():
    labels = list("abacbbcd")
    model = ours.GroupLasso(0.2, groups=labels, l1_share=0.3, tol=1e-10).fit(X, Y[:, 0])
    penalty = jaxreg.penalties.SparseGroup(labels, l1_share=0.3)
    assert_same(model.coef_, jaxreg.fit(X, Y[:, 0], 0.2, penalty=penalty).coef, 1e-6)
    assert "b: x4" in str(jaxreg.tables.summary(model))


@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "LinearRegression", "LassoCV"])
def test_a_pipeline_with_one_hot_columns(name):
    frame = pd.DataFrame({"zip": np.arange(60) % 20, "age": X[:, 0]})
    found, expected = (
        make_pipeline(
            make_column_transformer(
                (OneHotEncoder(sparse_output=thin), ["zip"]), remainder="passthrough"
            ),
            getattr(module, name)(**{"tol": 1e-10, "alphas": 5} if name == "LassoCV" else {}),
        )
        .fit(frame, Y[:, 0])
        .predict(frame)
        for thin, module in ((True, ours), (False, linear_model))
    )
    assert_same(found, expected, 1e-6)
