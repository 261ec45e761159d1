"""The two ways to run: the rule that picks one, and what is particular to running at once."""

import ast
import gc
import logging
import signal
import sys
import threading
from contextlib import contextmanager
from itertools import count, product
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Exact
from threadpoolctl import threadpool_info, threadpool_limits

import jaxreg
from jaxreg import Huber, Quantile, stats
from jaxreg.backend import programs, threads
from jaxreg.backend.way import running_at_once, xp
from jaxreg.pipeline import on_host

pytestmark = pytest.mark.way("auto")

PACKAGE = Path(jaxreg.__file__).parent
rng = np.random.default_rng(0)
X, WIDE = rng.normal(size=(60, 6)), rng.normal(size=(60, 300))
y = X[:, :3].sum(axis=1) + WIDE[:, 0] + rng.normal(size=60)
w = rng.uniform(0.5, 2, 60)


def options(X):
    factor = np.r_[0, np.ones(X.shape[1] - 1)].astype(X.dtype)
    return {"weights": w, "penalty_factor": factor, "lower": -0.5, "standardize": True}


def labels(y, family):
    by_name = {"logistic": y > 0, "poisson": np.abs(y) // 1, "multinomial": np.digitize(y, [-1, 1])}
    return by_name.get(family, y).astype(y.dtype)


def for_family(family):
    def call(X, y):
        given = options(X) | {"family": family, "n_lams": 2, "lam_min_ratio": 0.3}
        return jaxreg.cross_validate(X, labels(y, family), l1_ratio=0.5, folds=2, **given)

    return call


def one_fit(family):
    return lambda X, y: jaxreg.lasso(X, labels(y, family), 0.02, family=family)


def on_path(check):
    return lambda X, y: check(X, y, jaxreg.elastic_net_path(X, y, n_lams=3))


FAMILIES = "gaussian", "logistic", "multinomial", "poisson", Huber(1.0), Quantile(0.3)
CALLS = {
    **{f"cross_validate {getattr(f, 'name', f)}": for_family(f) for f in FAMILIES},
    **{f"lasso {getattr(f, 'name', f)}": one_fit(f) for f in FAMILIES[2:]},
    "lasso_path": lambda X, y: jaxreg.lasso_path(X, np.c_[y, -y], n_lams=20),
    "ridge_path": lambda X, y: jaxreg.ridge_path(X, y, n_lams=3, penalty_factor=2.0, weights=w),
    "ridge grid": lambda X, y: jaxreg.elastic_net_path(X, y, None, 0.0, n_lams=3),
    "fista": lambda X, y: jaxreg.lasso(X, y, 0.5, solver="fista"),
    "ista": lambda X, y: jaxreg.lasso(X, y > 0, 0.1, solver="ista", family="logistic"),
    "lam_max": lambda X, y: jaxreg.lam_max(X, y, **options(X)),
    "predict": lambda X, y: jaxreg.ridge_path(X, y, [1, 2])[1].predict(X, offset=y),
    "ridge_loo": lambda X, y: jaxreg.ridge_loo(
        X, y, [0.1, 1], penalty_factor=options(X)["penalty_factor"]
    ),
    "information_criteria": on_path(jaxreg.information_criteria),
    "optimality": on_path(jaxreg.optimality),
    "constrained": lambda X, y: jaxreg.constrained(X, y, 1.0),
    "lars_path": lambda X, y: jaxreg.lars_path(X, y).predict(X, 0.1),
    "ols": lambda X, y: stats.ols(X[:, :5], y, weights=w),
    "ridge_risk": lambda X, y: stats.ridge_risk(X, X[0], 1.0, [0.1, 1]),
    "james_stein": lambda X, y: stats.james_stein(y, 1.0, toward="mean"),
    "map_estimate": lambda X, y: stats.map_estimate(X, y, stats.AsymmetricLaplace(0.1, 0.2), 1.0),
}


@contextmanager
def traces():
    """The names of the programs that JAX traces."""
    names = []

    def record(event, seconds, **details):
        if event.endswith("jaxpr_trace_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


@pytest.mark.parametrize(
    ("call", "X"),
    [
        pytest.param(
            call,
            matrix,
            id=f"{shape}-{name}",
            marks=[pytest.mark.slow] * (shape == "wide" and "quantile" in name),
        )
        for shape, matrix in {"tall": X, "wide": WIDE}.items()
        for name, call in CALLS.items()
    ],
)
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_plain_calls_trace_nothing_and_return_numpy_arrays_in_the_datas_precision(call, X):
    given = X.astype(np.float32), y.astype(np.float32)
    jax.clear_caches()
    with traces() as traced:
        result = call(*given)
    assert not traced
    for leaf in jax.tree.leaves(result):
        assert isinstance(leaf, np.ndarray) and leaf.dtype != np.float64
    np.testing.assert_array_equal(given[0], X.astype(np.float32))
    np.testing.assert_array_equal(given[1], y.astype(np.float32))


# With the tests of transforms, these compile every solver and every loss.
SAMPLE = "fista", "ista", "predict", "lars_path", *(name for name in CALLS if "lasso " in name)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in SAMPLE)) for name in CALLS]
)
@pytest.mark.slow_unless("^(?!lasso (quantile|multinomial|poisson)|ista)")
def test_both_ways_give_the_same_result(name):
    at_once = CALLS[name](X, y)
    jax.clear_caches()
    with jaxreg.running("compiled"), traces() as traced:
        compiled = CALLS[name](X, y)
    assert traced and jax.tree.structure(at_once) == jax.tree.structure(compiled)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(at_once), jax.tree.leaves(compiled), strict=True
    ):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
        if "n_iter" not in str(path):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, err_msg=str(path))


def is_compiled(call):
    """Told on the way in, so that nothing has to be compiled or solved to find out."""

    class Seen(Exception):
        pass

    def stop(*arguments):
        raise Seen(xp.sqrt is jnp.sqrt)

    with patch("jaxreg.pipeline.settings.Setting.of", stop), pytest.raises(Seen) as seen:
        call()
    return seen.value.args[0]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_large_host_data_is_compiled_only_for_an_accelerator(device, monkeypatch):
    monkeypatch.setattr(programs, "device_of", lambda _: device)
    many_targets = np.tile(y[:7], (3 * 10**5, 1)).T
    assert is_compiled(lambda: jaxreg.lasso_path(WIDE[:7, :11], many_targets)) == (device == "gpu")


def test_blas_has_one_thread_for_small_work_and_gets_its_threads_back(monkeypatch):
    def counts():
        # Other packages that the tests load bring libraries of their own.
        pools = (pool for pool in threadpool_info() if "numpy" in pool["filepath"])
        return {pool["num_threads"] for pool in pools}

    def watched(*arguments):
        seen.extend([counts(), threads.shared_if_large(1e12, counts), counts()])
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(on_host, "search_grid", watched)
    with threadpool_limits(2, "blas"):
        with pytest.raises(KeyboardInterrupt):
            jaxreg.lasso(X, y, 0.1)
        assert [*seen, counts()] == [{1}, {2}, {1}, {2}]


def test_the_rule():
    X, y = WIDE[:7, :11], WIDE[:7, 0]  # shapes that no other test compiles
    fit, lam = jaxreg.lasso(X, y, 0.1), jaxreg.lam_max(X, y)
    plain = {
        "arrays": lambda: jaxreg.lasso(X, y, 0.1),
        "lists": lambda: jaxreg.lasso(X.tolist(), y.tolist(), 0.1),
        "earlier results": lambda: jaxreg.lasso(X, y, lam, init=fit),
        "a key": lambda: jaxreg.cross_validate(X, y, key=jax.random.key(0)),
    }
    by_default = {
        "JAX arrays": lambda: jaxreg.lasso(jnp.asarray(X), y, 0.1),
    }
    always = {
        "jit of constants": jax.jit(plain["arrays"]),
        "grad": lambda: jax.grad(lambda lam: jaxreg.lasso(X, y, lam).objective)(0.1),
        "a loss": lambda: jaxreg.lasso(X, y, 0.1, family=lambda eta, y: (eta - y) ** 4),
        "a score": lambda: jaxreg.cross_validate(X, y, error=jnp.subtract),
        "a schedule": lambda: jaxreg.lasso(X, y, 0.1, solver="auto-cpu"),
    }
    every = plain | by_default | always
    for way, expected in ("auto", by_default | always), ("at-once", always), ("compiled", every):
        with jaxreg.running(way):
            assert [name for name, call in every.items() if is_compiled(call)] == list(expected)
    with pytest.raises(ValueError, match="way must be one of"), jaxreg.running("eager"):
        pass


def test_a_thread_that_runs_at_once_leaves_the_others_with_jax():
    seen = []
    other = threading.Thread(target=lambda: seen.append(xp.sqrt))
    with running_at_once():
        other.start()
        other.join()
        seen.append(xp.sqrt)
    assert [*seen, xp.sqrt] == [jnp.sqrt, np.sqrt, jnp.sqrt]


def test_a_result_shares_no_memory_with_the_input():
    buffer = np.ones(64)
    start = -buffer.ctypes.data % 64 // 8  # JAX takes over an aligned array without a copy
    lams = buffer[start : start + 8]
    path = jaxreg.lasso_path(X, y, lams)
    lams[:] = 2
    assert np.all(path.lam == 1)


def test_no_array_of_the_engine_is_updated_in_place():
    """``a += b`` makes a new array under JAX, and changes the old one under NumPy."""
    for file in PACKAGE.rglob("*.py"):
        if "backend" in file.parts or "import xp" not in (source := file.read_text()):
            continue
        updated = {
            ast.unparse(node.target)
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.AugAssign)
        }
        assert updated <= {"faults", "own_faults", "parts"}, file  # dictionaries and lists


def test_ctrl_c_stops_a_fit():
    X = rng.normal(size=(300, 1)) + 1e-3 * rng.normal(size=(300, 300))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt) as stopped:
            jaxreg.lasso_path(X, X[:, 0] - X[:, 1], solver="ista", tol=0, lam_min_ratio=1e-9)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert any(entry.name == "search_by_gradients" for entry in stopped.traceback)
    assert xp.sqrt is jnp.sqrt


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_thousand_shapes_leave_nothing_behind():
    def fit_shapes(rows):
        for n, p in product(rows, range(1, 26)):
            fit = jaxreg.lasso(WIDE[:n, :p], y[:n], 0.1)
            assert fit.converged and fit.predict(WIDE[:n, :p]).shape == (n,)
        gc.collect()
        return sys.getallocatedblocks(), len(Path("/proc/self/maps").read_text().splitlines())

    with traces() as traced:
        (objects, mappings), after = fit_shapes(range(10, 20)), fit_shapes(range(20, 60))
    assert not traced and after[1] <= mappings + 20
    assert after[0] <= objects + 30 * 1000  # JAX remembers the shapes that it has seen


def test_one_hint_follows_long_repeated_calls(monkeypatch, caplog):
    programs._hint.cache_clear()
    clock = count(step=7)  # so each call takes 7 s
    monkeypatch.setattr(programs, "monotonic", lambda: next(clock))
    for n in range(20, 40):
        jaxreg.lam_max(X[:n], y[:n])
    assert not caplog.records
    for _ in range(20):
        jaxreg.lam_max(X[:19], y[:19])
    (record,) = caplog.records
    assert (record.name, record.levelno) == ("jaxreg", logging.WARNING)
    assert "jax.jit" in record.message


@pytest.mark.parametrize("bounded", [False, True])
def test_screening_finds_features_that_only_matter_together(bounded):
    """Two columns whose difference is y each start with almost no pull."""
    pair = 3 * WIDE[:, :1] + np.outer(y, [0.1, -0.1])
    X, lam = np.c_[WIDE[:, 1:] / 30, pair], 0.003
    options = {"lower": np.r_[np.zeros(299), -20, -20]} if bounded else {}
    fit, exact = jaxreg.lasso(X, y, lam, **options), Exact(X, y, lam, **options)
    assert fit.converged and fit.coef[-1] < 0 < fit.coef[-2]
    assert exact.excess(fit, exact.solve_with_cvxpy()) <= fit.gap + 1e-14
