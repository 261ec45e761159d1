"""The host's active-set search, against the compiled search and on its own."""

from itertools import product

import numpy as np
import pytest
from oracle import assert_same, correlated
from scipy import sparse

import jaxreg
from jaxreg.pipeline import on_host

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


def cases():
    """Each takes some seconds to compile, so the quick suite has one for each family."""
    for number, family in enumerate(FAMILIES):
        for case, (shape, seed) in enumerate(product([(120, 15), (50, 200)], [0, 1])):
            yield pytest.param(
                family,
                shape,
                seed,
                marks=[pytest.mark.slow] * (case != number % 4),
                id=f"{family}-{shape}-{seed}",
            )


@pytest.mark.parametrize(("family", "shape", "seed"), list(cases()))
@pytest.mark.slow_unless("gaussian|poisson|multinomial")
def test_the_two_searches_agree(family, shape, seed):
    X, y, options = problem(family, shape, seed)
    found = jaxreg.fit_path(X, y, **options)
    with jaxreg.running("compiled"):
        expected = jaxreg.fit_path(X, y, **options)
    assert found.converged.all() and expected.converged.all()
    assert np.all(found.objective - expected.objective <= found.gap)
    assert np.all(expected.objective - found.objective <= expected.gap)
    assert_same(found.predict(X), expected.predict(X), 1e-5)
    if family != "multinomial":  # whose lasso coefficients are not unique for four classes
        assert_same(found.coef, expected.coef, 1e-5)
        np.testing.assert_array_equal(found.coef[1:] != 0, expected.coef[1:] != 0)


def test_lams_come_back_in_the_order_given_for_each_target():
    X, Y = correlated(30, 80, n_targets=2)
    lams = np.array([[0.05, 2.0], [1.0, 0.01], [0.3, 0.3], [0.3, 50.0]])
    path = jaxreg.lasso_path(X, Y, lams)
    for row, target in np.ndindex(lams.shape):
        assert jaxreg.optimality(
            X, Y[:, target], path.coef[row, :, target], lam=lams[row, target]
        ).optimal


def test_a_support_far_larger_than_the_rows():
    X, y = correlated(40, 600)
    path = jaxreg.elastic_net_path(X, y, l1_ratio=0.01, n_lams=30)
    assert np.count_nonzero(path.coef[-1]) > 200 and jaxreg.optimality(X, y, path).optimal.all()


@pytest.mark.parametrize(
    "spoil", [lambda coef: 1.01 * coef, lambda coef: coef * (np.abs(coef) > 0.1)]
)
def test_the_proof_does_not_trust_the_search(spoil, monkeypatch):
    def careless(*arguments):
        found = search(*arguments)
        return found._replace(coef=spoil(found.coef))

    X, y = correlated(30, 80)
    search, expected = on_host.search_grid, jaxreg.lasso_path(X, y, n_lams=10)
    monkeypatch.setattr(on_host, "search_grid", careless)
    assert_same(jaxreg.lasso_path(X, y, n_lams=10).coef, expected.coef, 1e-5)

    monkeypatch.setattr(on_host, "search_carefully", lambda *_, **__: None)
    with pytest.warns(jaxreg.ConvergenceWarning, match="stalled"):
        spoilt = jaxreg.lasso_path(X, y, n_lams=10)
    assert not spoilt.converged[-1] and np.all(spoilt.objective - expected.objective <= spoilt.gap)


def test_a_path_counts_the_lams_that_ran_out_of_steps():
    X, y = correlated(60, 30)
    with pytest.warns(jaxreg.ConvergenceWarning, match="2 of 3"):
        path = jaxreg.lasso_path(X, y, [1e-3, 99, 1e-4], max_iter=1)
    np.testing.assert_array_equal(path.converged, [False, True, False])


def test_one_lams_budget_does_not_decide_anothers_status():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 120))
    y = X[:, 0] + rng.normal(size=1000)
    assert jaxreg.lasso_path(X, y > 0, [0.2, 0.1, 0.01, 0], family="logistic").converged.all()
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 2"):
        assert jaxreg.lasso_path(X, y, [5, 1e-3], max_iter=0).converged[0]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("mean", [0, 0.2, 1e6])
def test_a_gram_matrix_keeps_its_digits_whether_or_not_x_is_centred(mean, order):
    """Small means are taken off the product, and large ones off X. One column is constant."""
    X, y = correlated(20_000, 6)
    X = np.array(np.c_[(X + mean) * np.geomspace(1e-3, 1e3, 6), np.full(len(X), 7.0)], order=order)
    centred = X[:, :-1] - X[:, :-1].mean(axis=0)
    expected = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-14)[0]
    np.testing.assert_allclose(jaxreg.ridge(X, y, 0.0).coef, [*expected, 0], rtol=1e-7)


def test_a_large_ridge_factorises_in_place_and_is_still_exact(monkeypatch):
    X, y = correlated(1700, 1600)
    X[:, 5] = 1
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 170 * np.eye(1600), centred.T @ y)
    # The proof reads the restored Gram matrix, and if it failed this would be the fallback.
    monkeypatch.delattr(on_host, "solve_ridge")
    assert_same(jaxreg.ridge(X, y, 0.1).coef, expected, 1e-10)


def test_many_classes_on_a_few_columns_take_few_steps_for_each_lam():
    """In one long block, every lam would use up its gradient steps before Newton's began."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1800, 30))
    y = np.argmax(X @ rng.normal(size=(30, 21)) / 3 + rng.gumbel(size=(1800, 21)), axis=1)
    path = jaxreg.lasso_path(X, y, family="multinomial", n_lams=60)
    assert path.converged.all() and np.median(path.n_iter) < 150
