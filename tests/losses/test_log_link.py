"""The gamma, Tweedie, negative binomial and binomial losses."""

import jax
import numpy as np
import pytest
import shared_data
from oracle import assert_same
from scipy.special import xlogy

import jaxreg

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 8))
MEAN = np.exp(X[:, :3] @ [0.5, -0.4, 0.2])
AMOUNTS, COUNTS = rng.gamma(2, MEAN / 2), rng.poisson(MEAN * rng.gamma(2, 0.5, 60))


def family_of(case):
    if case["family"] == "tweedie":
        return jaxreg.Tweedie(case["power"])
    return "gamma" if case["family"] == "gamma" else jaxreg.NegativeBinomial(case["theta"])


@pytest.mark.parametrize("case", shared_data.cases("glm.json"))
def test_paths_match_glum(case):
    X, y, options = shared_data.load(case)
    options |= {"family": family_of(case), "l1_ratio": case["l1_ratio"]}
    path = jaxreg.fit_path(X, y, case["lams"], tol=1e-12, **options)
    for coef, right in zip(np.asarray(path.coef), case["coef"], strict=True):
        assert_same(coef, right, 1e-6)
    assert_same(path.intercept, case["intercept"], 1e-6)
    assert_same(path.objective, case["objective"], 1e-9)
    if case["lam_max"] is not None:
        assert jaxreg.lam_max(X, y, **options) == pytest.approx(case["lam_max"], rel=1e-8)
    single = jaxreg.fit_path(X.astype(np.float32), y.astype(np.float32), case["lams"], **options)
    assert single.coef.dtype == np.float32
    assert_same(single.objective, case["objective"], 1e-4)


@pytest.mark.parametrize(
    ("family", "limit", "y"),
    [
        (jaxreg.Tweedie(1), "poisson", COUNTS),
        (jaxreg.Tweedie(1 + 1e-9), "poisson", COUNTS),
        (jaxreg.Tweedie(2), "gamma", AMOUNTS),
        (jaxreg.NegativeBinomial(1e12), "poisson", COUNTS),
        ("binomial", "logistic", COUNTS > 0),
        ("binomial", "logistic", np.sign(AMOUNTS - 1)),
    ],
)
def test_a_loss_meets_its_limit(family, limit, y):
    found, expected = (jaxreg.lasso(X, y, 0.02, family=f) for f in (family, limit))
    assert_same(found.predict(X), expected.predict(X), 1e-6)
    assert found.deviance_explained == pytest.approx(float(expected.deviance_explained), rel=1e-6)


def test_proportions_stand_for_their_trials():
    trials = 1 + np.arange(60) % 5
    wins = np.random.default_rng(1).binomial(trials, MEAN / (1 + MEAN))
    labels = np.concatenate([np.arange(n) < k for n, k in zip(trials, wins, strict=True)])
    grouped = jaxreg.lasso(X, wins / trials, 0.01, family="binomial", weights=trials)
    each = jaxreg.lasso(X.repeat(trials, axis=0), labels, 0.01, family="logistic")
    assert_same(grouped.coef, each.coef, 1e-6)
    assert grouped.objective == pytest.approx(each.objective)


def test_cross_validation_scores_the_deviance():
    family, fold = jaxreg.NegativeBinomial(2), np.arange(60) % 3
    cv = jaxreg.cross_validate(X, COUNTS, [0.05], family=family, folds=fold)
    fit = jaxreg.lasso(X[fold > 0], COUNTS[fold > 0], 0.05, family=family)
    mean, y = np.asarray(fit.predict(X[fold == 0])), COUNTS[fold == 0]
    expected = 2 * np.mean(xlogy(y, y / mean) - (y + 2) * np.log((y + 2) / (mean + 2)))
    assert cv.fold_error[0, 0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("gamma", COUNTS, "gamma y must be above 0"),
        (jaxreg.Tweedie(2), COUNTS, "must be above 0"),
        (jaxreg.Tweedie(1.5), -AMOUNTS, "must not be negative"),
        (jaxreg.Tweedie(0.5), AMOUNTS, r"power must lie in \[1, 2\]"),
        (jaxreg.NegativeBinomial(0), COUNTS, "theta must be finite and above 0"),
        (jaxreg.NegativeBinomial(1), -COUNTS, "must not be negative"),
        ("binomial", AMOUNTS, "proportions from 0 to 1"),
        ("binomial", 3 * (COUNTS > 0), "proportions from 0 to 1"),
        ("binomial", np.ones(60), "single class"),
    ],
)
def test_values_outside_the_domain(family, y, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.lasso(X, y, 0.1, family=family)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jaxreg.Tweedie, jaxreg.NegativeBinomial])
def test_derivatives_in_a_losss_own_number(kind):
    def outcome(number):
        fit = jaxreg.lasso(X, COUNTS, 0.02, family=kind(number), tol=1e-13)
        return fit.coef.sum() + fit.objective

    slope = (outcome(1.5 + 1e-5) - outcome(1.5 - 1e-5)) / 2e-5
    assert jax.grad(outcome)(1.5) == pytest.approx(float(slope), rel=1e-5)
