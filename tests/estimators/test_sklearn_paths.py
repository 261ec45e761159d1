"""`lasso_path` and `enet_path`."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn import exceptions, linear_model
from sklearn.datasets import load_diabetes

from jaxreg.sklearn import ElasticNet, LassoCV, enet_path, lasso_path

X, y = load_diabetes(return_X_y=True)
X = X + 0.02  # so that an intercept would show
TIGHT = {"tol": 1e-13, "max_iter": 100_000}


@pytest.mark.parametrize("path", [lasso_path, enet_path])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alphas": 7, "eps": 0.05, "positive": True},
        {"alphas": [0.1, 2.0, 0.5], "coef_init": np.ones(10), "return_n_iter": True},
        {"alphas": 5, "precompute": X.T @ X, "Xy": X.T @ y},
    ],
)
def test_agrees_with_its_twin(path, options):
    ours = path(X, y, **options, **TIGHT)
    twin = getattr(linear_model, path.__name__)(X, y, **options, **TIGHT)
    assert list(map(np.shape, ours)) == list(map(np.shape, twin))
    assert_same(ours[0], twin[0], 1e-12)
    assert_same(ours[1], twin[1], 1e-7)


def test_a_column_y_and_the_estimators_own_paths():
    for kind in ElasticNet, LassoCV:
        twin = getattr(linear_model, kind.__name__).path(X, y[:, None], alphas=4, **TIGHT)
        assert_same(kind().path(X, y[:, None], n_alphas=4, **TIGHT)[1], twin[1], 1e-7)


def test_not_converging_warns():
    with pytest.warns(exceptions.ConvergenceWarning, match="The path did not converge"):
        lasso_path(X, y, tol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.c_[y, y], "positive": True}, "multi-output"),
        ({"Xy": X.T @ y[::-1]}, "Xy is not"),
        ({"precompute": np.cov(X.T) * len(X)}, "not the Gram matrix"),
        ({"l1_ratio": 0}, "no automatic grid"),
        ({"eps": 0}, "'eps' parameter"),
    ],
)
def test_what_cannot_be_honoured_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        enet_path(**{"X": X, "y": y} | arguments)
