"""Best subsets: R's leaps, and trying each subset in NumPy."""

from itertools import combinations

import jax
import numpy as np
import pytest
import shared_data
from oracle import assert_same, base, correlated

import jaxreg
from jaxreg import Status

N = 67  # as in the prostate data, so that the tests share a compiled program
X, Y, W = base(np.float64, n=N)
OPTIONS = dict.fromkeys(["weights", "penalty_factor", "offset", "lower", "upper", "standardize"])


def by_brute_force(X, y, max_size, weights=None, fit_intercept=True):
    """The least rss of each size, and the coefficients with the intercept last."""
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    design, target = np.column_stack([X, np.ones(len(y))]) * root[:, None], y * root

    def fit(subset):
        coef, columns = np.zeros(design.shape[1]), [*subset, *[-1] * fit_intercept]
        coef[columns] = np.linalg.lstsq(design[:, columns], target)[0]
        return np.sum((target - design @ coef) ** 2), coef

    every = (map(fit, combinations(range(X.shape[1]), size)) for size in range(max_size + 1))
    return map(np.array, zip(*(min(fits, key=lambda f: f[0]) for fits in every), strict=True))


@pytest.mark.parametrize("case", shared_data.cases("best_subset.json"))
def test_models_match_leaps(case):
    X, y, _ = shared_data.load(case | OPTIONS | {"fit_intercept": True})
    found = jaxreg.best_subset(X, y)
    assert found.converged
    assert [np.flatnonzero(row).tolist() for row in found.support] == [[], *case["support"]]
    for name in ("coef", "intercept", "rss"):
        np.testing.assert_allclose(np.asarray(getattr(found, name))[1:], case[name], rtol=1e-10)
    assert found.rss[0] == pytest.approx(len(y) * y.var())


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "max_size"), [(40, 13, 13), (30, 40, 3), (10, 2100, 1)])
def test_matches_brute_force(n, p, max_size):
    X, y = correlated(n, p, shared=0.8)
    found, (rss, coef) = jaxreg.best_subset(X, y, max_size), by_brute_force(X, y, max_size)
    np.testing.assert_allclose(found.rss, rss, rtol=1e-10)
    assert_same(np.column_stack([found.coef, found.intercept]), coef, 1e-10)


def test_bic_chooses_the_size():
    found, (rss, coef) = jaxreg.best_subset(X, Y), by_brute_force(X, Y, 8)
    bic = N * (np.log(2 * np.pi * rss / N) + 1) + np.log(N) * np.arange(1, 10)
    np.testing.assert_allclose(found.score, bic, rtol=1e-10)
    assert found.size == bic.argmin()
    assert_same(found.predict(X), X @ coef[found.size, :8] + coef[found.size, 8], 1e-10)
    assert jaxreg.best_subset(X, X[:, :2] @ [1, 2]).size == 2
    assert jaxreg.best_subset(X, np.full(N, 3.0)).size == 0


def test_bic_depends_only_on_the_ratios_of_the_weights():
    found, fit = jaxreg.best_subset(X, Y, weights=10 * W), jaxreg.ridge(X, Y, 0.0, weights=W)
    expected = jaxreg.information_criteria(X, Y, fit, weights=W).bic
    np.testing.assert_allclose(found.score[-1], expected, rtol=1e-9)


@pytest.mark.slow
def test_cross_validation_searches_again_in_each_fold():
    ids, errors = np.arange(N) % 3, 0
    for test in ids == np.arange(3)[:, None]:
        _, coef = by_brute_force(X[~test], Y[~test], 8, W[~test], fit_intercept=False)
        errors += (Y[test] - coef[:, :8] @ X[test].T) ** 2 @ W[test]
    found = jaxreg.best_subset(X, Y, criterion="cv", folds=ids, weights=W, fit_intercept=False)
    np.testing.assert_allclose(found.score, errors / W.sum(), rtol=1e-10)
    assert found.size == errors.argmin()
    assert_same(found.rss, next(by_brute_force(X, Y, 8, W, fit_intercept=False)), 1e-10)


def test_copied_and_constant_columns():
    awkward = X.copy()
    awkward[:, 3], awkward[:, 5] = X[:, 0], 0.1
    found = jaxreg.best_subset(awkward, Y)
    np.testing.assert_allclose(found.rss, next(by_brute_force(awkward, Y, 8)), rtol=1e-9)
    assert found.converged and not found.coef[:, 5].any() and np.abs(found.coef).max() < 3


@pytest.mark.parametrize("difference", [1e-9, 1e-12])
def test_a_subset_that_rounding_hides_is_reported(difference):
    near = X.copy()
    near[:, 3] = X[:, 0] + difference * X[:, 3]
    with pytest.warns(jaxreg.ConvergenceWarning, match="better subset"):
        assert jaxreg.best_subset(near, X[:, 3]).status == Status.STALLED


@pytest.mark.slow
def test_twenty_unscaled_features_in_float32():
    """On orthogonal columns, the best subsets take the largest effects."""
    X, y = correlated(200, 20)
    Q = np.linalg.qr(X - X.mean(axis=0))[0]
    rss = 200 * y.var() - np.cumsum([0, *np.sort((y @ Q) ** 2)[::-1]])
    found = jaxreg.best_subset((Q * np.logspace(-4, 4, 20)).astype("f4"), y.astype("f4"))
    assert found.converged and found.rss.dtype == np.float32
    np.testing.assert_allclose(found.rss, rss, rtol=1e-4)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_subsets():
    shapes = jax.ShapeDtypeStruct((100, 28), float), jax.ShapeDtypeStruct((100,), float)
    program = jax.jit(jaxreg.best_subset).lower(*shapes).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**25


@pytest.mark.slow
def test_batches_and_derivatives():
    def rss(y):
        found = jaxreg.best_subset(X, y)
        return found.rss[3], found

    slopes, found = jax.jit(jax.vmap(jax.grad(rss, has_aux=True)))(np.stack([Y, Y * np.nan]))
    assert found.status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    assert_same(slopes[0], 2 * (Y - X @ found.coef[0, 3] - found.intercept[0, 3]), 1e-9)
    assert np.isnan(found.predict(X)[1]).all() and np.isnan(slopes[1]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.ones((N, 29))}, "max_size to 14 or less, or .* lars_path"),
        ({"X": np.ones((N, 50_000))}, "max_size to 1 or less"),
        ({"max_size": 9}, "at most the 8 columns"),
        ({"criterion": "aic"}, "criterion must be"),
        ({"folds": 5}, "need criterion='cv'"),
        ({"y": Y * np.inf}, "y holds NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.best_subset(**{"X": X, "y": Y} | arguments)
