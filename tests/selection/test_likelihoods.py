"""AIC and BIC under other losses, against SciPy's densities."""

import numpy as np
import pytest
from oracle import assert_same, correlated
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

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


def aic(rows, target, family, lam=0.05, noise_var=None, **options):
    fit = jaxreg.lasso(rows, target, lam, family=family, **options)
    return jaxreg.information_criteria(rows, target, fit, noise_var=noise_var, **options).aic, fit


def test_poisson_weights_are_exposures():
    r = np.random.default_rng(0)
    rows, years = r.normal(size=(80, 6)), r.uniform(200, 2000, 80)
    counts = r.poisson(years * 0.02 * np.exp(rows[:, :3] @ [0.4, -0.3, 0.2]))
    path = jaxreg.lasso_path(rows, counts / years, n_lams=20, family="poisson", weights=years)
    df, found, _ = jaxreg.information_criteria(rows, counts / years, path, weights=years)
    likelihood = stats.poisson.logpmf(counts, years * path.predict(rows)).sum(axis=1)
    assert_same(found, 2 * df - 2 * likelihood, 1e-10)
    assert np.all(path.coef[found.argmin(), :3] != 0)


def test_so_are_negative_binomial_weights():
    found, fit = aic(X, COUNTS / TRIALS, jaxreg.NegativeBinomial(2), weights=TRIALS)
    likelihood = stats.nbinom.logpmf(COUNTS, 2 * TRIALS, 2 / (2 + fit.predict(X))).sum()
    assert_same(found, 2 * np.count_nonzero(fit.coef) + 2 - 2 * likelihood, 1e-10)


@pytest.mark.parametrize(
    ("family", "target"), [("logistic", y > 0), (jaxreg.Cox("breslow"), TIMES)], ids=["0/1", "cox"]
)
def test_whole_weights_count_repeats_and_others_only_their_ratios(family, target):
    repeats = np.repeat(np.arange(60), TRIALS.astype(int))
    fit = jaxreg.lasso(X, target, 0.05, family=family, weights=TRIALS)
    repeated = jaxreg.lasso(X[repeats], target[repeats], 0.05, family=family)
    expected = jaxreg.information_criteria(X[repeats], target[repeats], repeated)
    assert_same(jaxreg.information_criteria(X, target, fit, weights=TRIALS), expected, 1e-6)
    assert_same(*(aic(X, target, family, weights=TRIALS / k)[0] for k in (7, 1000)), 1e-9)


def compound_likelihood(amounts, mean, power, dispersion):
    """The Poisson sum of gamma variables, term by term."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    scale, shape = dispersion * (power - 1) * mean ** (power - 1), (2 - power) / (power - 1)
    count = np.arange(1, 60 + 3 * int(rate.max()))[:, None]
    terms = stats.poisson.logpmf(count, rate) + stats.gamma.logpdf(amounts, count * shape, 0, scale)
    return np.where(amounts > 0, logsumexp(terms, axis=0), -rate).sum()


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("dispersion", [0.02, 1.0, 50.0])
def test_tweedies_density_is_the_exact_series(power, dispersion):
    amounts, weights = np.maximum(y, 0), TRIALS / TRIALS.mean()
    found, fit = aic(X, amounts, jaxreg.Tweedie(power), noise_var=dispersion, weights=weights)
    likelihood = compound_likelihood(amounts, fit.predict(X), power, dispersion / weights)
    assert_same(found, 2 * np.count_nonzero(fit.coef) + 2 - 2 * likelihood, 1e-5)


@pytest.mark.parametrize(("power", "twin", "target"), [(1, "poisson", COUNTS), (2, "gamma", y**2)])
def test_and_that_of_its_neighbours_at_either_end(power, twin, target):
    found = aic(X, target, jaxreg.Tweedie(power), noise_var=1 if power == 1 else None)[0]
    assert_same(found, aic(X, target, twin)[0], 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tweedies_dispersion_is_the_likeliest_so_rare_claims_show_their_features(dtype):
    r = np.random.default_rng(0)
    rows = r.normal(size=(4000, 8))
    mean = 100 * np.exp(rows[:, :3] @ [0.5, -0.4, 0.3])
    claims = r.gamma(r.poisson(mean**0.5 / 200), 200 * mean**0.5)
    data = rows.astype(dtype), claims.astype(dtype)
    path = jaxreg.lasso_path(*data, family=jaxreg.Tweedie(1.5), n_lams=20, lam_min_ratio=0.02)
    df, _, bic = jaxreg.information_criteria(*data, path)
    best = int(bic.argmin())
    assert np.count_nonzero(path.coef[best]) == 4
    fitted = np.asarray(path[best].predict(rows))
    least = minimize_scalar(lambda u: -compound_likelihood(claims, fitted, 1.5, np.exp(u)), (5, 7))
    assert_same(bic[best], 2 * least.fun + np.log(4000) * df[best], 1e-5)


@pytest.mark.parametrize(
    ("family", "level", "density"),
    [
        (
            jaxreg.NegativeBinomial(1e6),
            1,
            lambda k, mu: stats.nbinom.logpmf(k, 1e6, 1e6 / (1e6 + mu)),
        ),
        ("poisson", 11, stats.poisson.logpmf),
    ],
    ids=["a large theta", "large counts"],
)
def test_float32_loses_nothing_to_large_factorials(family, level, density):
    r = np.random.default_rng(0)
    rows = r.normal(size=(300, 3))
    counts = r.poisson(np.exp(level + 0.4 * rows[:, 0]))
    found, fit = aic(rows.astype(np.float32), counts, family, lam=0.0)
    assert found.dtype == np.float32
    assert_same(found, 8 - 2 * density(counts, fit.predict(rows)).sum(), 2e-5)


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
