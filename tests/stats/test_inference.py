"""Refits against statsmodels, and the debiased lasso by simulation."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same
from scipy import sparse
from sklearn.linear_model import LassoLars

import jaxreg
from jaxreg import stats
from jaxreg.stats.nodewise import nodewise_residuals
from jaxreg.tables import coefficients, summary

sm = pytest.importorskip("statsmodels.api")

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 5)) * [1, 100, 0.01, 1, 1] + [0, 500, 0, 0, 0]
eta = 0.5 * X[:, 0] + 0.004 * (X[:, 1] - 500) + 30 * X[:, 2]
repeats, offset = rng.integers(1, 4, 300), rng.uniform(-0.3, 0.3, 300)
LEFT_OUT, DESIGN = [1, 1, 1, np.inf, np.inf], sm.add_constant(X[:, :3])
COUNTS, LOG = rng.negative_binomial(2, 2 / (2 + np.exp(eta))), sm.families.links.Log()
MODELS = {
    "gaussian": ("gaussian", eta + rng.normal(size=300), sm.families.Gaussian()),
    "logistic": ("logistic", 1.0 * (eta > rng.logistic(size=300)), sm.families.Binomial()),
    "poisson": ("poisson", COUNTS, sm.families.Poisson()),
    "gamma": ("gamma", rng.gamma(2, np.exp(eta)), sm.families.Gamma(LOG)),
    "tweedie": (jaxreg.Tweedie(1.5), rng.gamma(COUNTS), sm.families.Tweedie(LOG, 1.5)),
    "counts": (jaxreg.NegativeBinomial(2), COUNTS, sm.families.NegativeBinomial(alpha=0.5)),
}
TIMES, EVENTS = rng.exponential(np.exp(-eta)), rng.random(300) < 0.7


def refit(y, family, robust=False, clusters=None, **rows):
    fit = jaxreg.lasso(X, y, 1e-3, family=family, penalty_factor=LEFT_OUT, standardize=True, **rows)
    return stats.refit(X, y, fit, family=family, robust=robust, clusters=clusters, **rows)


def check(found, wanted, has_intercept=True):
    rest = slice(int(has_intercept), None)
    for ours, theirs in [
        (found.coef, wanted.params[rest]),
        (found.stderr, wanted.bse[rest]),
        (np.transpose(found.interval(0.9)), wanted.conf_int(0.1)[rest]),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=2e-5)
    np.testing.assert_allclose(found.p, wanted.pvalues[rest], rtol=2e-3)
    if has_intercept:
        np.testing.assert_allclose(found.intercept_stderr, wanted.bse[0], rtol=2e-5)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_each_likelihood(name, robust):
    family, y, theirs = MODELS[name]
    options = {"cov_type": "HC0"} if robust else {"use_t": name == "gaussian"}
    found = refit(y, family, robust, offset=offset)
    check(found, sm.GLM(y, DESIGN, theirs, offset=offset).fit(tol=1e-13, **options))
    assert found.features.tolist() == [0, 1, 2] and found.converged


@pytest.mark.parametrize("robust", [False, True])
def test_whole_weights_repeat_a_logistic_row(robust):
    _, y, theirs = MODELS["logistic"]
    repeated = sm.GLM(np.repeat(y, repeats), np.repeat(DESIGN, repeats, axis=0), theirs)
    wanted = repeated.fit(cov_type="HC0" if robust else "nonrobust")
    check(refit(y, "logistic", robust, weights=repeats), wanted)


@pytest.mark.parametrize("robust", [False, True])
def test_other_weights_are_exposures_or_precisions(robust):
    kind, years = {"cov_type": "HC0"} if robust else {}, np.exp(offset)
    wanted = sm.GLM(COUNTS, DESIGN, sm.families.Poisson(), exposure=years).fit(**kind)
    check(refit(COUNTS / years, "poisson", robust, weights=years), wanted)
    y = MODELS["gaussian"][1]
    check(refit(y, "gaussian", robust, weights=repeats), sm.WLS(y, DESIGN, repeats).fit(**kind))


def test_clusters():
    groups = np.arange(300) % 40
    options = {"groups": groups, "use_correction": False}
    wanted = sm.GLM(COUNTS, DESIGN, sm.families.Poisson()).fit(cov_type="cluster", cov_kwds=options)
    check(refit(COUNTS, "poisson", clusters=groups), wanted)


@pytest.mark.parametrize("robust", [False, True])
def test_classes_are_compared_with_the_first(robust):
    y = np.digitize(eta + np.random.default_rng(1).logistic(size=300), [-1, 1])
    wanted = sm.MNLogit(y, DESIGN).fit(disp=0, cov_type="HC0" if robust else "nonrobust")
    found = refit(y, "multinomial", robust)
    np.testing.assert_allclose(found.coef, wanted.params[1:], rtol=1e-5)
    np.testing.assert_allclose(found.stderr, wanted.bse[1:], rtol=1e-5)
    assert "x1 [2]" in str(found) and coefficients(found).shape == (4, 2)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_with_ties_and_strata(ties):
    times, strata = np.ceil(10 * TIMES), np.arange(300) % 2
    found = refit(np.c_[times, EVENTS], jaxreg.Cox(ties, strata))
    check(found, sm.PHReg(times, X[:, :3], EVENTS, strata=strata, ties=ties).fit(), False)
    assert "hazard ratio" in str(found) and "ignore the selection" in str(found)
    assert "intercept" not in str(found) and np.array_equal(found.ratio, np.exp(found.coef))


def test_coxs_robust_errors_are_each_rows_influence():
    """They are the infinitesimal jackknife, here by finite differences in the weights."""
    rows, y = X[:40, :3], np.c_[np.ceil(3 * TIMES), EVENTS][:40]
    fit = jaxreg.ridge(rows, y, 0, family=jaxreg.Cox("breslow"))

    def moved(step):
        return jaxreg.ridge(rows, y, 0, family=jaxreg.Cox("breslow"), weights=1 + step, tol=1e-14)

    influence = [(moved(step).coef - moved(-step).coef) / 2e-3 for step in 1e-3 * np.eye(40)]
    wanted = np.linalg.norm(influence, axis=0)
    np.testing.assert_allclose(stats.refit(rows, y, fit, robust=True).stderr, wanted, rtol=1e-4)


def test_a_category_that_is_wholly_selected_gets_a_reference(tmp_path):
    frame = pd.DataFrame({"dose": X[:, 0], "arm": np.array(["a", "b", "c"])[repeats - 1]})
    y = MODELS["logistic"][1]
    found = stats.refit(frame, y, jaxreg.ridge(frame, y, 0.1, family="logistic"))
    check(found, sm.Logit(y, np.c_[DESIGN[:, :2], repeats == 2, repeats == 3]).fit(disp=0))
    jaxreg.save(tmp_path / "refit", found)
    text = repr(summary(jaxreg.load(tmp_path / "refit")))
    assert text == repr(summary(found)) and "arm[c]" in text and "odds ratio" in text


def test_sparse_float32_data_and_an_empty_selection():
    y = MODELS["gaussian"][1]
    rows = sparse.csr_array(X.astype(np.float32))
    fit = jaxreg.lasso(rows, y.astype(np.float32), 1e-4, penalty_factor=LEFT_OUT)
    check(stats.refit(rows, y, fit), sm.OLS(y, DESIGN).fit())
    found = stats.refit(X, y, jaxreg.lasso(X, y, 1e3))
    assert found.coef.shape == (0,) and "(intercept)" in str(found)
    assert_same(found.intercept_stderr, y.std(ddof=1) / 300**0.5, 1e-12)


def test_what_has_no_standard_errors_says_so():
    y, copies = MODELS["gaussian"][1], X[:, [0, 1, 0]]
    for rows, fit, message in [
        (copies, jaxreg.ridge(copies, y, 0.1), "'x0', 'x2' are dependent"),
        (X, jaxreg.lasso_path(X, y, n_lams=2), "one fit"),
        (X, jaxreg.lasso(X, y, 0.1, family="lad"), "needs a likelihood"),
        (X, jaxreg.lasso(X, y, 0.1, weights=repeats), "made with weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            stats.refit(rows, y, fit)
    separable = X[:, 0] > 0
    with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum"):
        found = stats.refit(X, separable, jaxreg.lasso(X, separable, 0.05, family="logistic"))
    assert not found.converged and np.all(found.p == 1)


def test_ols_has_intervals():
    y = MODELS["gaussian"][1]
    wanted = sm.OLS(y, DESIGN).fit().conf_int(0.2)[1:]
    np.testing.assert_allclose(np.transpose(stats.ols(X[:, :3], y).interval(0.8)), wanted, 1e-9)


def test_theta_is_estimated_by_maximum_likelihood():
    wanted = sm.NegativeBinomial(COUNTS, DESIGN / [1, 1, 100, 0.01], offset=offset)
    wanted = wanted.fit(wanted.fit(disp=0).params, "newton", disp=0)
    fit = jaxreg.ridge(X[:, :3], COUNTS, 0, family=jaxreg.NegativeBinomial(), offset=offset)
    np.testing.assert_allclose(fit.loss_numbers["theta"], 1 / wanted.params[-1], 1e-4)
    np.testing.assert_allclose(fit.coef * [1, 100, 0.01], wanted.params[1:4], 1e-4)
    cv = jaxreg.cross_validate(X, COUNTS, family=jaxreg.NegativeBinomial(), standardize=True)
    assert abs(cv.fit.loss_numbers["theta"] / fit.loss_numbers["theta"] - 1) < 0.2
    with pytest.raises(ValueError, match="does not estimate theta"):
        jaxreg.lam_max(X, COUNTS, family=jaxreg.NegativeBinomial())


def test_counts_with_no_extra_variance_give_poissons_fit():
    counts = np.random.default_rng(0).binomial(4, 1 / (1 + np.exp(-eta)))
    found, wanted = (
        jaxreg.lasso(X, counts, 0.01, family=f) for f in (jaxreg.NegativeBinomial(), "poisson")
    )
    assert_same(found.coef, wanted.coef, 1e-5)


def test_with_many_rows_the_debiased_lasso_is_least_squares():
    y = MODELS["gaussian"][1]
    found, wanted = stats.debiased_lasso(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    np.testing.assert_allclose(np.transpose(found.interval()), wanted.conf_int()[1:], 1e-7)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
@pytest.mark.slow_unless("gaussian")
def test_the_debiased_lassos_intervals_cover_with_more_features_than_rows(family):
    rng, truth, covered, found = np.random.default_rng(0), np.zeros(120), [], []
    truth[[5, 50, 100]] = 1
    for _ in range(12):
        noise = rng.normal(size=(100, 121))
        rows = (noise[:, 1:] + noise[:, :-1] / 2) / 1.25**0.5
        y = rows @ truth + (rng.normal if family == "gaussian" else rng.logistic)(size=100)
        result = stats.debiased_lasso(rows, y if family == "gaussian" else y > 0, family=family)
        low, high = result.interval()
        covered.append((low <= truth) & (truth <= high))
        found.append(result.p[truth > 0] < 0.05)
    covered = np.array(covered)
    assert 0.93 < covered[:, truth == 0].mean() < 0.99
    assert covered[:, truth > 0].mean() > 0.75 and np.mean(found) > 0.85


@pytest.mark.parametrize("shared", [0, 0.999])
def test_nodewise_residuals_are_the_lassos(shared):
    rng = np.random.default_rng(0)
    Z = shared**0.5 * rng.normal(size=(40, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(40, 70))
    Z, lam = Z / np.sqrt(np.mean(Z**2, axis=0)), 0.2 * (1 - shared) ** 0.5
    found, status = nodewise_residuals(Z, lam)
    for j in range(0, 70, 9):
        nearest = Z[:, [np.argsort(-np.abs(Z[:, j] @ Z))[1]]]
        rest = Z - nearest @ (nearest.T @ Z) / 40
        others = np.delete(rest, j, axis=1)
        model = LassoLars(lam, fit_intercept=False).fit(others, rest[:, j])
        assert_same(found[:, j], rest[:, j] - model.predict(others), 0.03)
    assert status == 0


def test_a_stratum_has_no_hazard_ratio():
    site, y = np.arange(300) % 2, np.c_[TIMES, EVENTS]
    rows = np.c_[X[:, 0], site]
    fit = jaxreg.ridge(rows, y, 0.1, family="cox")
    with pytest.raises(ValueError, match="'x1' are dependent within the risk sets"):
        stats.refit(rows, y, fit, family=jaxreg.Cox(strata=site))
    with pytest.raises(ValueError, match="'x1' do not vary"):
        stats.refit(np.c_[X[:, 0], np.full(300, 0.1)], y, fit)
    with pytest.warns(jaxreg.DataWarning, match="only 2 clusters"):
        stats.refit(rows, y, fit, clusters=site)


def test_the_debiased_lasso_cannot_tell_copies_apart():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 100))
    rows[:, 1], rows[:, 3] = rows[:, 0], rows[:, 2] + 0.01 * rng.normal(size=80)
    y = rows[:, 0] + rows[:, 2] + rng.normal(size=80)
    found = stats.debiased_lasso(rows, y)
    assert np.isinf(found.stderr[:2]).all() and np.all(found.p[:2] == 1)
    wanted = sm.OLS(y, sm.add_constant(rows[:, 1:4])).fit().bse[2:]
    np.testing.assert_allclose(found.stderr[2:4], wanted, rtol=0.6)
    assert_same(
        stats.debiased_lasso(rows[:, 1:5], y).stderr, stats.ols(rows[:, 1:5], y).stderr, 1e-7
    )
    with pytest.raises(ValueError, match="'x0', 'x1' are dependent"):
        stats.debiased_lasso(rows[:, :5], y)
