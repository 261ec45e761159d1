"""Host data keeps its precision under JAX's default settings, and narrowing is never silent."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracle import Exact, assert_same, base
from scipy import sparse
from shared_data import path_to

import jaxreg
from jaxreg import optim, stats, streaming

X, y, w = base(np.float64, p=4)
BOTH_WAYS = pytest.mark.parametrize("how", ["at-once", "compiled"])


@pytest.fixture(autouse=True)
def default_precision():
    with jax.enable_x64(False):
        yield


def timed_events():
    r = np.random.default_rng(0)
    z, start = r.normal(size=(2000, 3)), 1.7e9 + r.uniform(0, 30 * 86400, 2000)
    return z, start, start + z @ [10, 5, 0] + r.normal(size=2000)


CALLS = {
    "path": lambda X, y: jaxreg.lasso_path(X, y, n_lams=3)[1:].at(0.01),
    "sparse": lambda X, y: jaxreg.lasso(sparse.csr_array(X), y, jnp.float32(0.1)),
    "frame": lambda X, y: jaxreg.lasso(pd.DataFrame(X), y, 0.1).predict(X),
    "cv": lambda X, y: jaxreg.cross_validate(X, y, n_lams=3, key=jax.random.key(1)),
    "loo": jaxreg.ridge_loo,
    "lam_max": jaxreg.lam_max,
    "lars": lambda X, y: jaxreg.lars_path(X, y).at(0.1),
    "subsets": jaxreg.best_subset,
    "criteria": lambda X, y: jaxreg.information_criteria(X, y, jaxreg.lasso(X, y, 0.1)),
    "optimality": lambda X, y: jaxreg.optimality(X, y, jaxreg.lasso(X, y, 0.1)),
    "posterior": lambda X, y: stats.normal_posterior(X, y).predictive_interval(X),
    "draws": lambda X, y: stats.bayesian_lasso(X, y, 1.0, key=jax.random.key(0), n_draws=200),
    "own prior": lambda X, y: stats.map_estimate(X, y, stats.StudentT(3.0), 1.0),
    "james_stein": lambda X, y: stats.james_stein(y, 1.0),
    "streaming": lambda X, y: streaming.path(
        streaming.Moments.empty(4).merge(streaming.Moments.of(X, y)), [0.1]
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_host_data_gives_numpy_arrays_in_its_own_precision(name, dtype):
    leaves = jax.tree.leaves(CALLS[name](X.astype(dtype), y.astype(dtype)))
    assert all(isinstance(leaf, np.ndarray | np.generic) for leaf in leaves)
    assert {leaf.dtype for leaf in leaves if leaf.dtype.kind == "f"} == {np.dtype(dtype)}


@pytest.mark.slow
def test_a_learnt_penalty_does_too():
    assert optim.tune(X, y, 0.1, steps=2).fit.coef.dtype == np.float64


@BOTH_WAYS
def test_a_large_offset_keeps_its_digits(how):
    z, start, end = timed_events()
    with jaxreg.running(how):
        fit = jaxreg.lasso(z, end, 0.01, offset=start)
    assert fit.coef[0] == pytest.approx(9.99, abs=0.01)
    assert_same(fit.coef, Exact(z, end - start, 0.01).solve(), 1e-5)


def test_long_integers_are_not_rounded_beside_float32():
    z, start, end = timed_events()
    start, end = start.astype(int), end.astype(int)
    fit = jaxreg.ridge(z.astype(np.float32), end, 0, offset=start)
    assert_same(fit.coef, np.linalg.lstsq(np.c_[z, 1 + 0 * end], end - start)[0][:3], 1e-6)


def test_the_wavelengths_chosen_do_not_depend_on_jaxs_setting():
    rows = pd.read_csv(path_to("data/tecator.csv"))
    spectra = rows.drop(columns=["water", "fat", "protein"])
    found = jaxreg.lasso(spectra, rows["fat"], 1e-3).coef
    with jax.enable_x64(True):
        np.testing.assert_array_equal(found, jaxreg.lasso(spectra, rows["fat"], 1e-3).coef)


def test_a_transform_refuses_host_data_that_it_would_ruin():
    z, start, end = timed_events()
    with pytest.raises(ValueError, match="cannot resolve y less the offset"):
        jax.jit(lambda lam: jaxreg.lasso(z, end, lam, offset=start))(0.01)
    with pytest.raises(ValueError, match="column 0 of X runs from"):
        jax.jit(lambda lam: jaxreg.lasso(1.7e9 + z, z[:, 0], lam))(0.01)


def test_a_numpy_result_passes_into_transforms():
    path = jaxreg.lasso_path(X, y, [1.0, 0.1, 0.01])
    expected = path.predict(X)
    assert_same(jax.jit(jaxreg.Fit.predict)(path, X), expected, 1e-6)
    assert_same(jax.vmap(lambda i: path[i].predict(X))(jnp.arange(3)), expected, 1e-6)
    assert_same(jax.jit(lambda lam: path.predict(X, lam=lam))(0.1), expected[1], 1e-6)
    assert_same(jax.grad(path[2].predict)(X[0]), path.coef[2], 1e-6)
    knots = jaxreg.lars_path(X, y)
    assert_same(jax.jit(lambda lam: knots.predict(X, lam))(0.1), expected[1], 1e-4)


def test_a_result_cannot_be_changed_by_accident():
    with pytest.raises(ValueError, match="read-only"):
        jaxreg.lasso(X, y, 0.1).coef[0] = 0


MODELS = {
    "loo": lambda X, y: jaxreg.ridge_loo(X, y, [1e-9]),
    "ols": stats.ols,
    "posterior": lambda X, y: stats.normal_posterior(X, y, 1e-9, 1.0),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("target", ["end", "duration"])
def test_predicting_in_float32_raises_where_it_would_be_ruined(model, target):
    z, start, end = timed_events()
    noise = np.random.default_rng(1).normal(size=2000)
    rows, truth = (np.c_[start, z], end) if target == "end" else (np.c_[start, end], end - start)
    result = pickle.loads(pickle.dumps(MODELS[model](rows, truth + noise)))
    assert np.std(result.predict(rows) - truth) < 1.1
    for narrowed in (
        lambda: jax.jit(type(result).predict)(result, rows),
        lambda: jax.vmap(result.predict)(rows),
        lambda: result.predict(jnp.asarray(rows)),
        lambda: jax.device_put(result).predict(rows),
    ):
        with pytest.raises(ValueError, match="float32 would ruin"):
            narrowed()


@pytest.mark.parametrize("case", ["a year", "many columns", "moments"])
def test_it_raises_for_other_shapes_of_data_too(case):
    z, start, end = (a[:400] for a in timed_events())
    late = 11 * (start - 1.7e9) * (case == "a year")
    rows, end = np.c_[start + late, z], end + late
    if case == "many columns":
        rows = np.c_[rows, np.random.default_rng(1).normal(size=(400, 250))]
    fit = jaxreg.ridge(rows, end, 0) if case == "a year" else jaxreg.lasso(rows, end, 0.1)
    if case == "moments":
        fit = streaming.path(streaming.Moments.of(rows, end), [0.1])
    with pytest.raises(ValueError, match="float32 would ruin"):
        jax.jit(jaxreg.Fit.predict)(fit, rows)


def test_an_input_that_was_rounded_is_refused_only_if_that_matters():
    z, start, end = timed_events()
    fit = jaxreg.lasso(z, end, 0.01, offset=start)
    assert np.std(fit.predict(z.astype("f4"), offset=start) - end) < 1.1
    with pytest.raises(ValueError, match="float32 would ruin"):
        fit.predict(z, offset=jnp.asarray(start))
    with pytest.raises(ValueError, match="float32 would ruin"):
        jaxreg.ridge(np.c_[start, z], end, 0).predict(np.c_[start, z].astype("f4"))


@pytest.mark.parametrize(
    ("rows", "truth"),
    [
        (X + 2010, y),
        (X + 2010, X @ [1, 2, 3, 4]),
        (X, np.full(60, 0.1)),
        (np.c_[1.7e9 + 1e6 * X[:, 0], X[:, 1:]], y),
        (50 + base(np.float64, n=20, p=60)[0], y[:20]),
    ],
    ids=["years", "no noise", "constant", "coarse timestamps", "interpolated"],
)
def test_and_is_allowed_where_it_is_harmless(rows, truth):
    fit = jaxreg.ridge(rows, truth, 1e-3)
    found = jax.jit(jaxreg.Fit.predict)(fit, rows)
    np.testing.assert_allclose(found, fit.predict(rows), atol=0.01 * truth.std() + 1e-7)


def test_a_float32_fit_predicts_float64_rows_in_float64():
    fit = jax.device_put(jaxreg.ridge((X + 1e4).astype("f4"), y.astype("f4"), 0.1))
    expected = (X + 1e4) @ np.asarray(fit.coef, float) + float(fit.intercept)
    assert_same(fit.predict(X + 1e4), expected, 1e-10)


def test_float64_moments_keep_their_digits_beside_jaxs():
    z, start, end = timed_events()
    parts = (streaming.Moments.of(np.c_[start, z][k::2], end[k::2]) for k in range(2))
    merged = jax.device_put(streaming.Moments.empty(4)).merge(next(parts)).merge(next(parts))
    fit = streaming.path(merged, [0], l1_ratio=0)[0]
    assert_same(fit.coef, [1, 10, 5, 0], 0.01)
