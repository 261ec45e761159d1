"""A penalty that is defined outside the package gets paths, cross-validation and derivatives."""

import jax
import numpy as np
import pytest
from berhu import Berhu
from oracle import assert_same, correlated

import jaxreg

cp = pytest.importorskip("cvxpy")

KNEE, LAMS = 0.5, np.array([0.3, 0.05, 0.01])


def by_cvxpy(X, y, lam, family="gaussian", lower=None, standardize=False):
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    eta, size = X @ coef + intercept, cp.abs(cp.multiply(X.std(axis=0) ** standardize, coef))
    losses = (y - eta) ** 2 / 2 if family == "gaussian" else cp.logistic(eta) - cp.multiply(y, eta)
    penalty = cp.sum(size + cp.pos(size - KNEE) ** 2 / (2 * KNEE))
    objective = cp.Minimize(cp.sum(losses) / len(y) + lam * penalty)
    least = cp.Problem(objective, [] if lower is None else [coef >= lower]).solve(
        "CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11
    )
    return least, coef.value, intercept.value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((60, 8), {}),
        ((30, 200), {"lower": -0.3, "standardize": True}),
        ((60, 8), {"family": "logistic"}),
        ((60, 8), {"solver": "fista"}),
    ],
    ids=str,
)
def test_a_path_matches_cvxpy(shape, options):
    X, y = correlated(*shape)
    y = (y > np.median(y)) * 1.0 if "family" in options else y
    path = jaxreg.fit_path(X, y, LAMS, penalty=Berhu(KNEE), **options)
    for fit in path:
        least, coef, _ = by_cvxpy(
            X, y, float(fit.lam), **{k: options[k] for k in options.keys() - {"solver"}}
        )
        assert -1e-8 <= fit.objective - least <= fit.gap + 1e-9
        assert_same(fit.coef, coef, 1e-3)
    with pytest.raises(ValueError, match="is for the"):
        jaxreg.optimality(X, y, path)


@pytest.mark.slow
def test_cross_validation_on_the_default_grid():
    (X, y), first = correlated(60, 8), np.arange(60) < 30
    cv = jaxreg.cross_validate(X, y, penalty=Berhu(KNEE), folds=2, shuffle=False, n_lams=4)
    assert cv.lams[0] == pytest.approx(jaxreg.lam_max(X, y))  # the slope at 0 is the lasso's
    for lam, error in zip(cv.lams.tolist(), cv.fold_error[0], strict=True):
        _, coef, intercept = by_cvxpy(X[~first], y[~first], lam)
        assert error == pytest.approx(np.mean((y - X @ coef - intercept)[first] ** 2), rel=1e-4)


@pytest.mark.slow
def test_gradients_in_lam_and_the_penaltys_own_number():
    X, y = correlated(60, 8)

    def summary(numbers):
        fit = jaxreg.fit(X, y, numbers[0], penalty=Berhu(numbers[1]), tol=1e-13)
        return fit.coef @ np.arange(8.0) + fit.objective

    both, at = jax.jit(jax.value_and_grad(summary)), np.array([0.05, KNEE])
    differences = [(both(at + step)[0] - both(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(both(at)[1], differences, rtol=1e-4)


def test_what_cannot_be_combined_is_refused():
    X, y = correlated(60, 8)
    for call in jaxreg.fit_path, jaxreg.cross_validate:
        with pytest.raises(ValueError, match="l1_ratio mixes the elastic net"):
            call(X, y, penalty=Berhu(KNEE), l1_ratio=0.5)
    with pytest.raises(ValueError, match="penalty must be None or"):
        jaxreg.fit(X, y, 0.1, penalty="l1")


def test_no_penalty_is_the_elastic_net():
    X, y = correlated(60, 8)
    assert_same(
        jaxreg.fit(X, y, 0.1, l1_ratio=0.3).coef, jaxreg.elastic_net(X, y, 0.1, 0.3).coef, 0
    )
