"""The forms that only an accelerator gets, run on the CPU beside the at-once answers."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from jax.extend.core import jaxprs_in_params
from oracle import assert_same, correlated
from scipy.sparse import csr_array

import jaxreg
from jaxreg.backend import programs
from jaxreg.backend.devices import compiled, gpu_options
from jaxreg.backend.indexing import flagged_first, top_k
from jaxreg.backend.products import LONGEST_RUN
from jaxreg.backend.sparse import from_scipy
from jaxreg.backend.way import tracing_for
from jaxreg.designs import raw
from jaxreg.designs.padded import Padded
from jaxreg.solvers.schedule import ACCELERATOR

LONG = LONGEST_RUN + 77
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize("shape", [(LONG, 4), (5, LONG)], ids=["tall", "wide"])
def test_padded_columns_give_the_products_of_the_plain_ones(shape):
    rng, some = np.random.default_rng(0), np.array([3, 0, 2])
    X = rng.normal(5, 2, shape)
    Z = np.c_[np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)]
    coef, values = rng.normal(size=(Z.shape[1], 2)), rng.uniform(size=(len(Z), 2))

    @jax.jit
    def products(X):
        ones = jnp.ones(len(X))
        columns = raw.normal_columns(X, raw.measure(X, ones / len(X), True), ones, True)
        assert isinstance(columns, Padded)
        part = columns.take(some).for_steps(float)
        return [
            columns.dense(),
            columns.combine_few(coef),
            columns.long_products(values),
            columns.diagonal(values),
            part.apply(coef[some]),
            part.gram(values[:, 0]),
        ]

    with tracing_for("gpu"):
        found = products(X)
    part = Z[:, some]
    wanted = [Z.T, Z @ coef, Z.T @ values, Z.T**2 @ values, part.T @ part @ coef[some]]
    for pair in zip(found, [*wanted, part.T * values[:, 0] @ part], strict=True):
        assert_same(*pair, 1e-11)


def test_sparse_products_with_long_and_empty_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6)) * (rng.random((1500, 6)) < [0, 1, 0.01, 0, 0.6, 0])
    values, coef = rng.normal(size=(1500, 2)), rng.normal(size=(6, 2))

    @jax.jit
    def products(X, values, coef):
        columns = X.columns()
        kernel = columns.kernel(coef[:, 0])
        return columns.dot(values), columns.long_dot(values), columns.transposed_dot(coef), kernel

    with tracing_for("gpu"):
        found = products(from_scipy(csr_array(X)), values, coef)
    wanted = [X.T @ values, X.T @ values, X @ coef, X * coef[:, 0] @ X.T]
    for pair in zip(found, wanted, strict=True):
        assert_same(*pair, 1e-12)


@pytest.mark.parametrize("share", [0, 0.1, 0.8])
def test_flagged_places_come_first_and_in_order(share):
    flags = np.random.default_rng(0).random(50) < share
    with tracing_for("gpu"):
        found = flagged_first(flags.astype(np.float32), 20)
    np.testing.assert_array_equal(found, np.argsort(~flags, stable=True)[:20])


def test_the_highest_scores_are_found_without_sorting_them_all():
    scores = np.random.default_rng(0).integers(-3000, 3000, 2**16).astype(np.float32) / 7
    scores[[5, 900, 17]] = np.inf, np.inf, -np.inf
    with tracing_for("gpu"):
        highest = jax.jit(partial(top_k, count=500))
        for given in scores, -np.abs(scores) - 1, np.ones_like(scores):
            wanted = np.argsort(-given, stable=True)[:500]
            np.testing.assert_array_equal(highest(given)[1], wanted)
            np.testing.assert_array_equal(highest(given)[0], given[wanted])


def test_only_an_outermost_program_takes_the_gpus_options(monkeypatch):
    monkeypatch.setattr("jaxreg.backend.devices.device_of", lambda _: "gpu")
    square = compiled()(lambda x: x**2)
    assert gpu_options()
    assert square(3.0) == jax.jit(square)(3.0) == 9
    assert jax.grad(square)(3.0) == 6


def test_nearly_full_sparse_columns_are_measured_a_few_at_a_time(monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.normal(1e3, 1, (2000, 7)) * (rng.random((2000, 7)) > 1e-3)).astype(np.float32)
    monkeypatch.setattr("jaxreg.backend.products._ACCELERATOR_CHUNK", 2 * len(X))
    weight = jnp.full(len(X), 1 / len(X), np.float32)
    with tracing_for("gpu"):
        found = jax.jit(lambda X: raw.measure(X, weight, True))(from_scipy(csr_array(X)))
    np.testing.assert_allclose(found.sd, X.std(axis=0, dtype=float), rtol=2e-6)


@pytest.mark.parametrize(
    ("shape", "options", "hold"),
    [
        pytest.param((LONG, 6), {"family": "logistic"}, np.asarray, id="logistic"),
        pytest.param((2 * LONG, 30), {}, np.asarray, id="tall"),
        slow((1500, 1103), {}, np.asarray, id="gram"),
        slow((700, 600), {"family": "logistic"}, np.asarray, id="logistic-square"),
        pytest.param((30, LONG), {}, np.asarray, id="wide"),
        slow((LONG, 6), {"family": "multinomial", "l1_ratio": 0.5}, np.asarray, id="classes"),
        pytest.param((700, 900), {}, BCOO.fromdense, id="sparse"),
        slow((30, LONG), {"penalty": jaxreg.penalties.Group(np.arange(LONG) // 4)}, np.asarray),
    ],
)
def test_paths_reach_the_same_objectives(shape, options, hold, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < (1 if hold is np.asarray else 0.05))
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X))
    y = {"logistic": y > 0, "multinomial": np.digitize(y, [-1, 1])}.get(options.get("family"), y)
    with jaxreg.running("at-once"):
        wanted = jaxreg.fit_path(X, y, n_lams=6, lam_min_ratio=0.05, **options)
    monkeypatch.setattr("jaxreg.backend.devices.device_of", lambda _: "gpu")
    with jaxreg.running("compiled"):
        found = jaxreg.fit_path(hold(X.astype(np.float32)), y, wanted.lam, **options)
    assert found.converged.all()
    np.testing.assert_allclose(found.objective, wanted.objective, atol=1e-4 * wanted.objective[0])


@pytest.mark.parametrize(("family", "y_shape"), [("logistic", ()), ("cox", (2,))])
def test_no_loop_or_branch_gathers_or_scales_all_of_x(family, y_shape, monkeypatch):
    def copies(jaxpr, is_inside):
        for step in jaxpr.eqns:
            name = step.primitive.name
            if is_inside and name in ("gather", "mul"):
                yield step.outvars[0].aval.size
            for inner in jaxprs_in_params(step.params):
                yield from copies(inner, is_inside or name in ("while", "scan", "cond"))

    monkeypatch.setattr("jaxreg.backend.devices.device_of", lambda _: "gpu")
    X, y = (jax.ShapeDtypeStruct((10**6, *shape), np.float32) for shape in ((500,), y_shape))
    jaxpr = jax.make_jaxpr(partial(jaxreg.lasso_path, family=family))(X, y).jaxpr
    assert max(copies(jaxpr, False)) < X.size / 2


@pytest.mark.parametrize(
    ("shape", "family"), [((300, 60), "gaussian"), ((40, 200), "gaussian"), ((300, 40), "logistic")]
)
def test_steps_with_operands_rounded_to_tf32_reach_the_same_certified_answers(
    shape, family, monkeypatch
):
    X, y = (array.astype(np.float32) for array in correlated(*shape))
    y = y if family == "gaussian" else (y > np.median(y)).astype(np.float32)
    wanted, rounded = jaxreg.lasso_path(X, y, n_lams=10, family=family), []

    def rough_dot(left, right):
        rounded.append(left.dtype)
        return jnp.matmul(*(jax.lax.reduce_precision(a, 8, 10) for a in (left, right)))

    monkeypatch.setattr("jaxreg.backend.products.rough_dot", rough_dot)
    monkeypatch.setattr("jaxreg.solvers.plan.CPU", replace(ACCELERATOR, tensor_cores_from=0))
    fit = jax.jit(partial(jaxreg.lasso_path, family=family))
    jax.clear_caches()
    with jax.default_matmul_precision("highest"):
        fit.trace(X, y, wanted.lam)
    assert not rounded
    found = fit(X, y, wanted.lam)
    jax.clear_caches()
    assert rounded and found.converged.all()
    assert np.all(found.objective - wanted.objective <= found.gap + 1e-6 * wanted.objective[0])
    assert_same(found.predict(X), wanted.predict(X), 1e-2)


@pytest.mark.parametrize(("dtype", "at_once"), [(np.float64, True), (np.float32, False)])
def test_large_float64_host_data_stays_off_a_tpu(dtype, at_once, monkeypatch):
    monkeypatch.setattr(programs, "device_of", lambda _: "tpu")
    with jaxreg.running("auto"):
        assert programs._suits_numpy([np.ones(1, dtype)], programs.Work(2**50)) == at_once


class Compiles(Exception):
    pass


class RunsAtOnce(Exception):
    pass


def cross_validate(X, y):
    return jaxreg.cross_validate(X, y, l1_ratio=[0.5, 1], shuffle=False)


@pytest.mark.parametrize(
    ("call", "small", "large"),
    [
        (jaxreg.lasso_path, (10_000, 1000), (1_000_000, 2000)),
        (jaxreg.lasso_path, (500, 20_000), (5000, 500_000)),
        (partial(jaxreg.lasso_path, family="poisson"), (50_000, 60), (1_000_000, 1000)),
        (partial(jaxreg.lasso, lam=0.1), (5000, 100_000), (100_000, 20_000)),
        (partial(jaxreg.ridge, lam=0.1), (150, 3000), (30_000, 1_000_000)),
        (jaxreg.ridge_path, (20_000, 1000), (8000, 9000)),
        (cross_validate, (5000, 500), (45_000, 10_000)),
        (partial(jaxreg.cross_validate, l1_ratio=0, shuffle=False), (2000, 300), (20_000, 5000)),
        (partial(jaxreg.ridge_loo, progress=True), (10_000, 1000), (100_000, 5000)),
    ],
)
def test_host_data_goes_to_an_accelerator_when_that_would_be_sooner(
    call, small, large, monkeypatch
):
    def decide(leaves, work, suits_numpy=programs._suits_numpy):
        raise RunsAtOnce if suits_numpy(leaves, work) else Compiles

    monkeypatch.setattr(programs, "_suits_numpy", decide)
    for device, shape, way in [
        ("gpu", small, RunsAtOnce),
        ("gpu", large, Compiles),
        ("cpu", large, RunsAtOnce),
    ]:
        monkeypatch.setattr(programs, "device_of", lambda _, device=device: device)
        with jaxreg.running("auto"), pytest.raises(way):
            call(np.broadcast_to(np.float32(1), shape), np.ones(shape[0], np.float32))
