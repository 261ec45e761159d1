"""A loss that is defined outside the package gets paths, cross-validation and derivatives."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, correlated
from sklearn.linear_model import GammaRegressor
from sklearn.metrics import mean_gamma_deviance

import jaxreg
from jaxreg.losses import Loss


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Waiting(Loss):
    name = "waiting"

    def value(self, eta, y):
        return eta + y * jnp.exp(-eta)

    def least(self, y):
        return jnp.log(y) + 1

    @staticmethod
    def mean(eta):
        return jnp.exp(eta)


X, signal = correlated(60, 8)
y = np.exp(signal / signal.std())


def twin(lam, rows=slice(None)):
    return GammaRegressor(alpha=lam, solver="newton-cholesky", tol=1e-12).fit(X[rows], y[rows])


@pytest.mark.slow
def test_a_path_and_its_predictions_match_scikit_learn():
    for fit in jaxreg.ridge_path(X, y, [1, 0.1], family=Waiting()):
        assert_same(fit.predict(X), twin(float(fit.lam)).predict(X), 1e-5)


@pytest.mark.slow
def test_cross_validation_scores_the_deviance():
    cv = jaxreg.cross_validate(X, y, [0.1], l1_ratio=0, folds=2, shuffle=False, family="waiting")
    expected = mean_gamma_deviance(y[:30], twin(0.1, slice(30, None)).predict(X[:30]))
    assert cv.fold_error[0, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_gradient_in_lam():
    slope = jax.grad(lambda lam: jaxreg.ridge(X, y, lam, family=Waiting()).coef[0])(0.1)
    assert slope == pytest.approx((twin(0.10001).coef_ - twin(0.09999).coef_)[0] / 2e-5, rel=1e-4)


def test_no_loss_predicts_without_saying_how():
    with pytest.raises(TypeError, match="must define mean"):
        type("Silent", (Loss,), {"name": "silent"})
    with pytest.raises(TypeError, match="another loss has the name"):
        type("Twin", (Waiting,), {"name": "poisson"})
    with pytest.raises(ValueError, match="import the module"):
        replace(jaxreg.ridge(X, y, 0.1), family="unknown").predict(X)
