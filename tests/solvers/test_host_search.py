"""The host's active-set search, against the batched engine and on its own."""

import numpy as np
import pytest
from oracle import assert_same, correlated
from scipy import sparse

import jaxreg
from jaxreg.pipeline import on_host, settings
from jaxreg.search.path import Path

pytestmark = pytest.mark.way("at-once")
FAMILIES = "gaussian", "logistic", "poisson", "gamma", "multinomial", "cox", "tied cox"


def problem(family, shape, seed):
    rng = np.random.default_rng(seed)
    X, signal = correlated(*shape, seed=seed)
    n, p = X.shape
    signal = signal / signal.std()
    y = {
        "gaussian": signal,
        "logistic": signal + rng.logistic(size=n) > 0,
        "poisson": rng.poisson(np.exp(signal)),
        "gamma": rng.gamma(2, np.exp(signal)),
        "multinomial": np.digitize(signal + rng.normal(size=n), [-1, 0, 1]),
        "cox": np.c_[rng.exponential(np.exp(-signal)), rng.random(n) < 0.8],
        "tied cox": np.c_[np.round(rng.exponential(np.exp(-signal)), 1), rng.random(n) < 0.8],
    }[family]
    options = {"family": family, "l1_ratio": 1.0, "n_lams": 25, "lam_min_ratio": 0.03}
    if seed % 2:
        options |= {
            "l1_ratio": 0.6,
            "weights": rng.integers(4, size=n),
            "penalty_factor": np.r_[0, np.inf, rng.uniform(0.5, 2, p - 2)],
            "standardize": True,
            "fit_intercept": family == "gamma",
        }
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.5))
    if family == "tied cox":
        options["family"] = jaxreg.Cox(strata=np.arange(n) % 2)
    return X, y, options


@pytest.fixture
def handed_over(monkeypatch):
    """The number of lams in each call of the batched engine."""
    counts, batched = [], settings._FromNull._batched

    def counting(setting, lams, *rest):
        counts.append(len(lams))
        return batched(setting, lams, *rest)

    monkeypatch.setattr(settings._FromNull, "_batched", counting)
    return counts


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("shape", [(120, 15), (50, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_two_searches_agree(family, shape, seed, handed_over, monkeypatch):
    X, y, options = problem(family, shape, seed)
    found = jaxreg.fit_path(X, y, **options)
    assert not handed_over
    monkeypatch.setattr(settings, "suits_search", lambda *_: False)
    expected = jaxreg.fit_path(X, y, **options)
    assert handed_over == [25] and found.converged.all()
    assert np.all(found.objective - expected.objective <= found.gap)
    assert np.all(expected.objective - found.objective <= expected.gap)
    assert_same(found.predict(X), expected.predict(X), 1e-5)
    if family != "multinomial":  # whose lasso coefficients are not unique for four classes
        assert_same(found.coef, expected.coef, 1e-5)
        np.testing.assert_array_equal(found.coef[1:] != 0, expected.coef[1:] != 0)


def test_lams_come_back_in_the_order_given_for_each_target(handed_over):
    X, Y = correlated(30, 80, n_targets=2)
    lams = np.array([[0.05, 2.0], [1.0, 0.01], [0.3, 0.3], [0.3, 50.0]])
    path = jaxreg.lasso_path(X, Y, lams)
    assert not handed_over
    for row, target in np.ndindex(lams.shape):
        assert jaxreg.optimality(
            X, Y[:, target], path.coef[row, :, target], lam=lams[row, target]
        ).optimal


def test_a_support_that_outgrows_the_search_is_handed_over(handed_over):
    X, y = correlated(40, 600)
    path = jaxreg.elastic_net_path(X, y, l1_ratio=0.01, n_lams=30)
    assert 0 < sum(handed_over) < 30 and jaxreg.optimality(X, y, path).optimal.all()


@pytest.mark.parametrize(
    "spoil", [lambda coef: 1.01 * coef, lambda coef: coef * (np.abs(coef) > 0.1)]
)
def test_the_proof_does_not_trust_the_search(spoil, handed_over, monkeypatch):
    def careless(*arguments):
        path = search(*arguments)
        return Path(spoil(path.coef), *path[1:])

    X, y = correlated(30, 80)
    search, expected = on_host.search_path, jaxreg.lasso_path(X, y, n_lams=10)
    monkeypatch.setattr(on_host, "search_path", careless)
    assert_same(jaxreg.lasso_path(X, y, n_lams=10).coef, expected.coef, 1e-5)
    assert handed_over
