"""AIC and BIC under other losses, against SciPy's densities."""

import numpy as np
import pytest
from oracle import assert_same, correlated
from scipy import stats

pytest.importorskip("cvxpy")

import jaxreg
from campaign.losses import Cox

X, y = correlated(60, 8, shared=0.2)
COUNTS, TRIALS, CLASSES = np.abs(y) // 1, np.arange(60) % 5 + 9.0, np.digitize(y, [-1, 1])
TIMES = np.c_[np.round(y) + 99, COUNTS > 0]
CASES = {
    "logistic": ("logistic", y > 0, {}, lambda mu: stats.bernoulli.logpmf(y > 0, mu)),
    "binomial": (
        "binomial",
        COUNTS / TRIALS,
        {"weights": TRIALS},
        lambda mu: stats.binom.logpmf(COUNTS, TRIALS, mu),
    ),
    "poisson": ("poisson", COUNTS, {}, lambda mu: stats.poisson.logpmf(COUNTS, mu)),
    "negative binomial": (
        jaxreg.NegativeBinomial(2),
        COUNTS,
        {},
        lambda mu: stats.nbinom.logpmf(COUNTS, 2, 2 / (2 + mu)),
    ),
    "gamma": (
        "gamma",
        np.abs(y),
        {"noise_var": 0.5},
        lambda mu: stats.gamma.logpdf(np.abs(y), 2, scale=mu / 2),
    ),
    "multinomial": ("multinomial", CLASSES, {}, lambda mu: np.log(mu[np.arange(60), CLASSES])),
}


@pytest.mark.parametrize(("family", "y", "options", "density"), CASES.values(), ids=CASES)
def test_the_lassos_criteria(family, y, options, density):
    path = jaxreg.lasso_path(
        X, y, n_lams=3, lam_min_ratio=0.1, family=family, weights=options.get("weights")
    )
    df, aic, bic = jaxreg.information_criteria(X, y, path, family=family, **options)
    deviance = np.array([-2 * density(np.asarray(fit.predict(X))).sum() for fit in path])
    count = np.array([np.count_nonzero(fit.coef) + max(fit.intercept.size - 1, 1) for fit in path])
    assert_same(df, count, 1e-2 if family == "multinomial" else 1e-9)
    assert_same(aic, deviance + 2 * df, 1e-10)
    assert_same(bic, deviance + np.log(60) * df, 1e-10)


def test_tweedies_saddlepoint_is_near_the_gamma_density_when_the_spread_is_small():
    found = [
        jaxreg.information_criteria(
            X, y**2, jaxreg.lasso(X, y**2, 0.1, family=family), family=family, noise_var=0.01
        ).aic
        for family in ("gamma", jaxreg.Tweedie(2))
    ]
    assert float(found[0] - found[1]) == pytest.approx(
        60 * 0.01 / 6, rel=1e-3
    )  # Stirling's next term


def test_cox_ridges_trace():
    fit, loss = (
        jaxreg.ridge(X, TIMES, 0.1, family="cox"),
        Cox(TIMES, np.full(60, 1 / 60), 0 * y, True),
    )
    loss.total_weight, eta = 60, (X @ np.asarray(fit.coef))[None, :, None]
    with np.errstate(divide="ignore"):
        hessian = loss.derivatives(eta, X, 0)[1][0]
    df, _, bic = jaxreg.information_criteria(X, TIMES, fit)
    assert_same(df, np.trace(np.linalg.solve(hessian + 0.1 * np.eye(8), hessian)), 1e-8)
    assert_same(
        bic, 120 * (loss.total(eta)[0] + loss.least()) + np.log(TIMES[:, 1].sum()) * df, 1e-10
    )
