"""A sparse X gives the dense matrix's answer, in a fraction of its memory."""

import tracemalloc
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
import shared_data
from jax.experimental.sparse import BCOO, BCSR
from oracle import assert_same
from scipy import sparse

import jaxreg
from jaxreg.penalties import MCP, Group, Lq, MultiTask, Quadratic


def draw(n_rows, n_features, seed=0):
    """With a large mean, a nearly full column, an empty one, a constant one and an empty row."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.2)
    X[:, 1:5] = rng.normal(size=(n_rows, 4)) * [1, 1, 0, 0] + [1e4, 50, 0, 3]
    X[0, 2], X[5, 5:] = 0, 0
    signal = X[:, 5:9].sum(axis=1) + X[:, 1] - 1e4
    return X, signal + 0.5 * rng.normal(size=n_rows), rng.integers(0, 3, n_rows) + 0.0


def text(n_rows, n_features, per_row, seed=0):
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(n_rows), per_row), rng.integers(0, n_features, n_rows * per_row)
    X = sparse.csr_array((rng.random(n_rows * per_row), places), (n_rows, n_features))
    return X, X @ rng.normal(size=n_features) + rng.normal(size=n_rows)


X, y, WEIGHTS = draw(80, 12)


@pytest.mark.parametrize("case", shared_data.cases("sparse.json"))
def test_glmnets_results(case):
    X, y, options = shared_data.load(case)
    path = jaxreg.lasso_path(X, y, case["lams"], family=case["family"], **options)
    assert_same(path.coef, shared_data.dense_coef(case, X.shape[1]), 1e-5)
    assert_same(path.objective, case["objective"], 1e-8)
    assert float(jaxreg.lam_max(X, y, family=case["family"], **options)) == pytest.approx(
        case["lam_max"]
    )


@pytest.mark.way("at-once")
@pytest.mark.parametrize("size", [(80, 12), (30, 150)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0},
        {"l1_ratio": 0.5, "standardize": True, "weights": None},
        {"fit_intercept": False, "standardize": True},
        {"lower": 0, "offset": 2.0},
        {"solver": "fista", "l1_ratio": 0.5},
        {"family": "logistic", "weights": None},
        {"family": "multinomial", "l1_ratio": 0},
        {"family": "poisson", "standardize": True},
        {"family": "lad"},
        {"family": "cox"},
        {"penalty": "group"},
        {"penalty": "quadratic"},
        {"penalty": MultiTask()},
        {"penalty": MCP(), "standardize": True},
        {"penalty": Lq(0.5)},
        {"relax": 0.5},
    ],
    ids=str,
)
def test_every_loss_and_option(size, options):
    X, y, weights = draw(*size)
    if not options.get("fit_intercept", True):  # too near the constant column to certify, uncentred
        X[:, 1] -= 9990
    y = {
        "logistic": y > 0,
        "multinomial": np.digitize(y, [-1, 1]),
        "poisson": np.abs(y) // 1,
        "cox": np.c_[-y, weights > 0],
        MultiTask(): np.c_[y, y**2],
    }.get(options.get("family", options.get("penalty")), y)
    named = {"group": Group(np.arange(size[1]) // 3), "quadratic": Quadratic(np.eye(size[1]) + 1)}
    options = options | {"penalty": named.get(options.get("penalty"), options.get("penalty"))}
    options |= {"weights": weights} if "weights" in options else {}
    dense, found = (
        jaxreg.fit_path(held, y, n_lams=4, lam_min_ratio=0.05, **options)
        for held in (X, sparse.csr_array(X))
    )
    assert_same(found.lam, dense.lam, 1e-7)
    assert_same(found.objective, dense.objective, 1e-7)
    if options.get("family") != "lad":
        assert_same(found.coef, dense.coef, 1e-4)
        assert_same(
            found.predict(sparse.coo_matrix(X), offset=0, linear=True),
            dense.predict(X, offset=0, linear=True),
            1e-4,
        )


def untidy():
    """Each entry in two halves, out of order, with stored zeros and 64-bit indices."""
    rows, columns = (np.tile(places, 2) for places in np.nonzero(X + (np.arange(12) == 3)))
    order = np.random.default_rng(0).permutation(len(rows))
    order = order[np.argsort(columns[order], stable=True)]
    starts = np.searchsorted(columns[order], np.arange(13))
    return sparse.csc_array((X[rows, columns][order] / 2, rows[order], starts), X.shape)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_format(kind):
    expected = jaxreg.lasso(X, y, 0.05).coef
    for held in (
        getattr(sparse, f"{kind}_array")(X),
        getattr(sparse, f"{kind}_matrix")(X),
        untidy().asformat(kind),
    ):
        assert_same(jaxreg.lasso(held, y, 0.05).coef, expected, 1e-7)


def test_the_input_is_not_changed():
    held, before = untidy(), untidy()
    jaxreg.lasso(held, y, 0.05, standardize=True)
    for name in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(held, name), getattr(before, name))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_integers_and_booleans(dtype):
    counts = np.abs(X[:, 5:] * 3).astype(dtype)
    assert_same(
        jaxreg.ridge(sparse.csr_array(counts), y, 0.1).coef,
        jaxreg.ridge(counts, y, 0.1).coef,
        1e-10,
    )


def test_a_frame_that_is_partly_sparse_keeps_its_names():
    frame = pd.DataFrame({"age": X[:, 0], "zip": np.arange(80) % 7})
    thin, dense = (pd.get_dummies(frame, columns=["zip"], sparse=flag) for flag in (True, False))
    fit = jaxreg.ridge(thin, y, 0.1)
    assert fit.feature_names == tuple(dense.columns)
    assert_same(
        fit.predict(thin[thin.columns[::-1]]), jaxreg.ridge(dense, y, 0.1).predict(dense), 1e-10
    )
    with pytest.raises(ValueError, match=r"'age' .* missing"):
        jaxreg.ridge(thin.assign(age=pd.arrays.SparseArray([np.nan, 1] * 40)), y, 0.1)


def test_bad_values_name_their_column():
    spoilt = X.copy()
    spoilt[7, 9] = np.nan
    with pytest.raises(ValueError, match=r"NaN or infinity \(column 9\)"):
        jaxreg.lasso(sparse.csr_array(spoilt), y, 0.1)
    spoilt[:, 9] = 1.6e12 + np.arange(80)
    with jax.enable_x64(False), pytest.raises(ValueError, match="column 9 of X runs from"):
        jax.jit(lambda lam: jaxreg.lasso(sparse.csr_array(spoilt), y, lam))(0.1)


@pytest.mark.parametrize("n_features", [12, 3000])
def test_a_large_mean_loses_no_digits_in_float32(n_features):
    X, y = (a.astype(np.float32) for a in draw(2500, n_features)[:2])
    X[:, 2] += 1e3 * (X[:, 2] != 0)
    fit = jaxreg.lasso(sparse.csr_array(X), y, 0.05, standardize=True)
    with jaxreg.running("at-once"):
        assert_same(fit.coef, jaxreg.lasso(X.astype(float), y, 0.05, standardize=True).coef, 2e-4)


@pytest.mark.parametrize(
    "options", [{"l1_ratio": [0, 1]}, {"family": "logistic", "error": "auc"}], ids=str
)
def test_cross_validation(options):
    call = partial(
        jaxreg.cross_validate, n_lams=4, weights=WEIGHTS, keep_predictions=True, **options
    )
    dense, found = (call(held, y > 0) for held in (X, sparse.csr_array(X)))
    assert_same(found.fold_error, dense.fold_error, 1e-5)
    assert_same(found.predictions, dense.predictions, 1e-5)


def test_moments():
    moments = jaxreg.streaming.Moments.of(sparse.csr_array(X), y, WEIGHTS)
    with jaxreg.running("at-once"):
        found = jaxreg.streaming.path(moments, [0.1])
        assert_same(found.coef, jaxreg.lasso_path(X, y, [0.1], weights=WEIGHTS).coef, 1e-7)


def test_a_dense_method_densifies_what_is_small_and_refuses_the_rest():
    assert_same(jaxreg.ridge_loo(sparse.csr_array(X), y).mean, jaxreg.ridge_loo(X, y).mean, 1e-12)
    with pytest.raises(ValueError, match="needs a dense X"):
        jaxreg.ridge_loo(*text(20_000, 20_000, 1))


@pytest.mark.way("at-once")
@pytest.mark.parametrize(("l1_ratio", "lam"), [(0, 1e-4), (1, 2e-5)])
def test_what_cannot_be_factorised_is_solved_in_little_memory(l1_ratio, lam):
    X, y = text(12_000, 15_000, 6)
    tracemalloc.start()
    fit = jaxreg.fit(X, y, lam, l1_ratio=l1_ratio)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # a square matrix would take 1,150 MB
    coef, residual = np.asarray(fit.coef), np.asarray(y - fit.predict(X))
    slope = X.T @ residual / len(y) / lam - (1 - l1_ratio) * coef
    assert np.count_nonzero(coef) > 5000 and abs(residual.mean()) < 1e-10
    np.testing.assert_allclose(slope[coef != 0], l1_ratio * np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(slope).max() < l1_ratio + 1e-3


@pytest.mark.way("at-once")
def test_least_squares_by_conjugate_gradients_and_ridges_default_grid():
    X, y = text(9000, 2500, 8)
    expected = sparse.linalg.lsqr(X, y, atol=1e-13, btol=1e-13)[0]
    assert_same(jaxreg.ridge(X, y, 0, fit_intercept=False).coef, expected, 1e-6)
    explained = jaxreg.ridge_path(X, y, n_lams=3).deviance_explained
    assert explained[0] < 0.01 and explained[-1] > 0.99 * jaxreg.ridge(X, y, 0).deviance_explained


@pytest.mark.slow
def test_jaxs_own_arrays_under_vmap():
    halves = untidy().tocoo()
    places = np.r_[np.c_[halves.row, halves.col], [X.shape]]  # the last is padding
    held = BCOO((np.r_[halves.data, 7.0], places), shape=X.shape)
    problems = np.stack([y, -(y**2)]), np.stack([WEIGHTS, 1 + WEIGHTS]), np.array([0.1, 0.02])

    def fit(X, y, weights, lam):
        return jaxreg.lasso(X, y, lam, weights=weights, standardize=True)

    fits = jax.jit(jax.vmap(fit, (None, 0, 0, 0)))(held, *problems)
    assert fits.converged.all()
    with jaxreg.running("at-once"):
        for found, *own in zip(fits, *problems, strict=True):
            assert_same(found.predict(held), fit(X, *own).predict(X), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "logistic"])
@pytest.mark.parametrize("size", [(600, 12), (30, 150)], ids=str)
def test_derivatives_match_finite_differences(family, size):
    X, y, weights = draw(*size)
    held, rng = BCSR.fromdense(X), np.random.default_rng(1)

    def outcome(values, weights, lam):
        own = BCSR((values, held.indices, held.indptr), shape=X.shape)
        fit = jaxreg.elastic_net(
            own, y > 0, lam, family=family, weights=weights, standardize=True, tol=1e-13
        )
        return fit.predict(own, linear=True) @ y + fit.objective

    at = held.data, 1 + weights, 0.05
    move = rng.normal(size=held.nse) * (held.data != 3), rng.normal(size=len(y)), 0.1
    both = jax.jit(jax.value_and_grad(outcome, (0, 1, 2)))
    high, low = (
        both(*(a + h * m for a, m in zip(at, move, strict=True)))[0] for h in (1e-5, -1e-5)
    )
    found = sum(np.vdot(g, m) for g, m in zip(both(*at)[1], move, strict=True))
    assert found == pytest.approx(float(high - low) / 2e-5, rel=1e-4)


@pytest.mark.slow
def test_a_derivative_on_a_face_too_large_to_factorise():
    X, y = text(3000, 2500, 5)
    slope = jax.grad(lambda lam: jaxreg.ridge(BCSR.from_scipy_sparse(X), y, lam).coef.sum())(1e-3)
    high, low = (jaxreg.ridge(X.toarray(), y, 1e-3 + h).coef.sum() for h in (1e-8, -1e-8))
    assert float(slope) == pytest.approx(float(high - low) / 2e-8, rel=1e-5)


def test_a_path_lowers_for_cuda_without_a_dense_x():
    held = BCOO.from_scipy_sparse(text(30_000, 40_000, 2)[0].astype(np.float32))
    call = jax.jit(partial(jaxreg.lasso_path, n_lams=5, solver="auto-accelerator"))
    traced = call.trace(held, jax.ShapeDtypeStruct((30_000,), np.float32))
    module = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "40000x5" in module and "30000x40000" not in module and "40000x30000" not in module


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_very_many_rows_give_the_dense_fit(family):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(70_000, 12)) * (rng.random((70_000, 12)) < 0.1)
    counts, weights = rng.poisson(np.exp(rows[:, :3].sum(axis=1) / 3)), rng.random(70_000)
    options = {"family": family, "weights": weights, "n_lams": 6}
    found, wanted = (
        jaxreg.lasso_path(X, counts, **options) for X in (sparse.csr_array(rows), rows)
    )
    assert_same(found.coef, wanted.coef, 1e-6)
