"""Rows on four CPU devices, and in two processes, against one device."""

import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from loss_oracle import ExactLoss, draw
from oracle import Exact, assert_same, correlated

import jaxreg
from jaxreg.streaming import Moments

slow = partial(pytest.param, marks=pytest.mark.slow)
COLLECTIVE = re.compile(
    r"= (.*?) (?:all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


def mesh_of(kind):
    return jax.make_mesh((4,), ("rows",), (AxisType[kind],), devices=jax.devices("cpu"))


def messages(text):
    """The elements in the largest array of each communication."""
    shapes = [re.findall(r"\[([\d,]*)\]", found) for found in COLLECTIVE.findall(text)]
    return [max(np.prod([int(d) for d in s.split(",") if d]) for s in own) for own in shapes]


def run_sharded(call, kind, X, y, **options):
    """The result, from a program that never moves as much as one device's share of X."""
    rows = jaxreg.shard_rows(mesh_of(kind), X, y, **options)
    program = jax.jit(lambda rows: call(**rows)).lower(rows).compile()
    assert 0 < max(messages(program.as_text())) < X.size / 4
    return program(rows)


def test_uneven_rows_are_padded_without_weight():
    X, y = draw("logistic", 10, 3)
    rows = jaxreg.shard_rows(mesh_of("Auto"), X.tolist(), y > 0, offset=2)
    assert [shard.data.shape for shard in rows["X"].addressable_shards] == [(3, 3)] * 4
    np.testing.assert_array_equal(rows["weights"], np.arange(12) < 10)
    np.testing.assert_array_equal(rows["X"][:10], X)
    np.testing.assert_array_equal(rows["offset"], np.full(12, 2))


@pytest.mark.slow
def test_a_direct_call_and_its_predictions():
    X, y = correlated(203, 6)
    rows = jaxreg.shard_rows(mesh_of("Explicit"), X, y, weights=1 + X[:, 0] ** 2)
    fit = jaxreg.ridge(**rows, lam=0.1)
    assert fit.coef.is_fully_replicated
    assert_same(fit.coef, Exact(X, y, 0.1, 0, weights=1 + X[:, 0] ** 2).solve(), 1e-8)
    predictions = fit.predict(rows["X"])
    assert not predictions.is_fully_replicated
    assert_same(np.asarray(predictions)[:203], X @ np.asarray(fit.coef) + fit.intercept, 1e-12)
    moments = Moments.of(rows["X"], rows["y"], rows["weights"])
    assert_same(moments.origin + moments.shift, np.average(np.c_[X, y], 0, 1 + X[:, 0] ** 2), 1e-12)


def test_a_tall_path_communicates_a_fixed_number_of_times():
    rows = NamedSharding(mesh_of("Auto"), PartitionSpec("rows"))
    shapes = [jax.ShapeDtypeStruct(s, jnp.float32, sharding=rows) for s in [(10**6, 40), (10**6,)]]
    program = jax.jit(jaxreg.lasso_path).lower(*shapes).compile()
    text = program.as_text()
    entry = text[text.index("\nENTRY") :]  # outside every loop and branch
    assert 0 < len(messages(entry)) <= 12
    assert len(messages(text)) == len(messages(entry)) + 2  # the checks against the rows
    assert max(messages(text)) <= 40 * 40
    assert program.memory_analysis().temp_size_in_bytes < 10**6 * 40


@pytest.mark.parametrize(
    ("model", "size", "kind"),
    [
        slow("elastic_net", (2001, 30), "Explicit"),
        slow("lasso", (41, 4000), "Auto"),
        slow("elastic_net", (41, 60_000), "Explicit"),
        slow("ridge", (41, 60_000), "Auto"),
    ],
    ids=str,
)
def test_paths(model, size, kind):
    X, y = correlated(*size)
    call = partial(getattr(jaxreg, f"{model}_path"), n_lams=3, standardize=True)
    path, alone = run_sharded(call, kind, X + 100, y), call(X + 100, y)
    assert path.converged.all()
    assert_same(path.lam, alone.lam, 1e-10)
    assert_same(path.coef, alone.coef, 1e-5)
    assert_same(path.objective, alone.objective, 1e-8)


def log_cosh(eta, y):
    return jnp.logaddexp(eta - y, y - eta)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("logistic", "Explicit"),
        ("multinomial", "Auto"),
        ("poisson", "Auto"),
        (jaxreg.Huber(1.0), "Explicit"),
        (jaxreg.Quantile(0.3), "Auto"),
        pytest.param(log_cosh, "Explicit", id="own"),
    ],
    ids=str,
)
def test_every_family(family, kind):
    X, y = draw(family, 1001, 20)
    call = partial(jaxreg.lasso, lam=0.01, family=family)
    fit = run_sharded(call, kind, X, y)
    if family is log_cosh:
        best = call(X, y).objective
    else:
        exact = ExactLoss(X, y, 0.01, family=family)
        best = exact.objective(*exact.solve())
        np.testing.assert_allclose(exact.objective(fit.coef, fit.intercept), best, rtol=2e-8)
    assert fit.converged
    np.testing.assert_allclose(fit.objective, best, rtol=2e-8)


@pytest.mark.parametrize(
    ("family", "kind"), [slow("gaussian", "Explicit"), slow("logistic", "Auto")]
)
def test_cross_validation(family, kind):
    X, y = draw(family, 2001, 30)
    call = partial(jaxreg.cross_validate, n_lams=4, folds=3, family=family, key=jax.random.key(0))
    cv, alone = run_sharded(call, kind, X, y), call(X, y)
    assert cv.converged
    assert_same(cv.fold_error, alone.fold_error, 1e-6)
    assert_same(cv.fit.coef, alone.fit.coef, 1e-5)


@pytest.mark.slow
def test_gradients():
    X, y = correlated(2000, 30)

    def slope(**rows):
        return jax.grad(lambda lam: jnp.sum(jaxreg.lasso(**rows, lam=lam).coef))(0.1)

    exact = Exact(X, y, 0.1)
    on = (coef := exact.solve()) != 0
    expected = -np.linalg.solve(exact.Z[:, on].T @ exact.Z[:, on], np.sign(coef[on])).sum()
    np.testing.assert_allclose(run_sharded(slope, "Explicit", X, y), expected, rtol=1e-8)


@pytest.mark.parametrize("how", ["shard_map", slow("vmap"), slow("targets")])
def test_sweeps_over_targets_and_problems(how):
    (X, Y), mesh, spec = correlated(50, 12, 8), mesh_of("Explicit"), PartitionSpec("rows")
    targets = jax.device_put(Y.T, NamedSharding(mesh, spec))
    sweep = jax.vmap(lambda y: jaxreg.lasso(X, y, 0.1).coef)
    if how == "shard_map":
        sweep = jax.shard_map(sweep, mesh=mesh, in_specs=spec, out_specs=spec)
    elif how == "targets":

        def sweep(targets):
            return jaxreg.lasso(X, targets.T, 0.1).coef.T

    program = jax.jit(sweep).lower(targets).compile()
    assert how != "shard_map" or not messages(program.as_text())
    for coef, y in zip(np.asarray(program(targets)), Y.T, strict=True):
        assert_same(coef, Exact(X, y, 0.1).solve(), 1e-5)


# The collectives' transport listens on the host's name unless it is told otherwise.
ON_LOOPBACK = """
import functools, runpy, sys
import jax
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.config.update("jax_num_cpu_devices", 2)
found = runpy.run_path(sys.argv.pop(1), run_name="__main__")

rows = found["jaxreg"].shard_rows(found["mesh"], found["X"][:4], [0, 1, 1, 0])
counts = found["jaxreg"].streaming.Moments.of(rows["X"], rows["y"].astype(int))
assert counts.origin[-1] + counts.shift[-1] == 0.5
"""


@pytest.mark.slow
def test_two_processes_each_load_their_own_rows(tmp_path):
    X, y = correlated(1003, 10)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", ON_LOOPBACK, root / "examples/distributed.py", tmp_path]
    env = os.environ | {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(root)}
    processes = [subprocess.Popen([*command, address, "2", rank], env=env) for rank in "01"]
    try:
        assert [process.wait(timeout=400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    found, alone = np.load(tmp_path / "fit.npz"), jaxreg.cross_validate(X, y)
    assert_same(found["mean"], alone.mean, 1e-6)
    assert_same(found["coef"], alone.fit.coef, 1e-5)
