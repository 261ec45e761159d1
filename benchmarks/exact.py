"""Times lars_path beside scikit-learn's, and best_subset beside R's leaps, in float64.

It fails if the answers differ.
"""

import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn
from sklearn import linear_model

import jaxreg
from benchmarks.harness import Array, data
from benchmarks.harness.jobs import ACCURACY, Recipe
from benchmarks.harness.suite import Options, Row, Rows, Table
from benchmarks.solvers.glmnet import r_command

AGREEMENT = 1e-6
RUNS = 3
TABLE = Table("Exact methods", "The difference is a share of the null model's objective.")


class Comparison(NamedTuple):
    first_call: float
    seconds: float
    peer: str
    peer_seconds: float
    difference: float  # as a share of the null model's objective
    host_seconds: float | None = None  # for a call that can run in NumPy


def median_seconds(call: Callable[[], Any], runs: int) -> tuple[float, float, Any]:
    """The first call's time, the median of the next ``runs``, and the result."""
    start = timeit.default_timer()
    result = call()
    first = timeit.default_timer() - start
    return first, statistics.median(timeit.repeat(call, number=1, repeat=runs)), result


def time_jaxreg(function: Callable, X: Array, y: Array, runs: int) -> tuple[float, float, Any]:
    X, y = jax.device_put((X, y))
    first, seconds, result = median_seconds(lambda: jax.block_until_ready(function(X, y)), runs)
    if not result.converged:
        raise SystemExit(f"jaxreg did not converge: {result}")
    return first, seconds, result


def compare_paths(X: Array, y: Array, runs: int) -> Comparison:
    """The paths are compared at scikit-learn's knots, since it stops a little short of 0."""
    first, seconds, path = time_jaxreg(partial(jaxreg.lars_path, fit_intercept=False), X, y, runs)
    peer = partial(linear_model.lars_path, X, y, method="lasso", Gram="auto", max_iter=10**5)
    _, peer_seconds, (lams, _, coef) = median_seconds(peer, runs)

    def objective(coef: Array) -> Array:
        return np.mean((y - coef @ X.T) ** 2, axis=1) / 2 + lams * np.abs(coef).sum(axis=1)

    difference = np.abs(objective(np.asarray(path.at(lams)[0])) - objective(coef.T)).max()
    name = f"scikit-learn {sklearn.__version__}"
    on_host = median_seconds(partial(jaxreg.lars_path, X, y, fit_intercept=False), runs)[1]
    return Comparison(first, seconds, name, peer_seconds, difference / (y.var() / 2), on_host)


def compare_subsets(X: Array, y: Array, runs: int, max_size: int) -> Comparison:
    first, seconds, found = time_jaxreg(partial(jaxreg.best_subset, max_size=max_size), X, y, runs)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data")
        np.column_stack([X, y]).T.tofile(file)
        command = r_command(Path(__file__).with_name("leaps.R"), file, *X.shape, max_size, runs)
        try:
            reply = subprocess.check_output(command, text=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            return Comparison(first, seconds, "leaps is missing", np.nan, np.nan)
    version, peer_seconds, *rss = reply.split()
    difference = np.abs(np.array(rss, float) - found.rss[1:]).max() / found.rss[0]
    return Comparison(first, seconds, f"leaps {version}", float(peer_seconds), float(difference))


def data_of(job: str, scale: float) -> tuple[Array, Array]:
    problem = data.pose(ACCURACY[job], scale)
    return problem.X, problem.y


def independent(recipe: Recipe, scale: float) -> tuple[Array, Array]:
    """The number of subsets depends on the columns, so only the rows are scaled."""
    rng, n = np.random.default_rng(0), max(round(recipe.n * scale), 2 * recipe.p)
    X = data.standardise(rng.standard_normal((n, recipe.p)))
    return X, data.draw_response(X, recipe, rng)


def _subsets(max_size: int) -> Callable[..., Comparison]:
    return partial(compare_subsets, max_size=max_size)


CASES: dict[str, tuple[Callable[[float], tuple[Array, Array]], Callable[..., Comparison]]] = {
    "lars-diabetes": (partial(data_of, "diabetes path"), compare_paths),
    **{
        f"lars-{name}": (partial(data_of, f"lasso {name}"), compare_paths)
        for name in ("golub", "gasoline", "correlated", "tall")
    },
    "subsets-diabetes": (partial(data_of, "diabetes path"), _subsets(10)),
    "subsets-20": (partial(independent, Recipe(500, 20, 5)), _subsets(20)),
    "subsets-4-of-100": (partial(independent, Recipe(500, 100, 20)), _subsets(4)),
}


def run(options: Options, runs: int = RUNS) -> Rows:
    for name in options.chosen_jobs(CASES):
        load, compare = CASES[name]
        try:
            X, y = load(options.scale)
        except FileNotFoundError as error:
            yield TABLE, {"Job": name, "Note": f"skipped: {error}"}
            continue
        with jax.enable_x64(True):
            found = compare(X, y, runs)
        row: Row = {
            "Job": name,
            "Size": "{:,} x {:,}".format(*X.shape),
            "First call, s": found.first_call,
            "jaxreg, ms": 1e3 * found.seconds,
            "In NumPy, ms": found.host_seconds and 1e3 * found.host_seconds,
            "Peer": found.peer,
            "Peer, ms": 1e3 * found.peer_seconds,
            "Difference": found.difference,
        }
        yield TABLE, row
        if np.isfinite(found.peer_seconds) and not found.difference <= AGREEMENT:
            raise SystemExit(f"{name}: jaxreg and {found.peer} disagree")
