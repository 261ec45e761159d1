"""Times lars_path beside scikit-learn's, and best_subset beside R's leaps, in float64.

Run it as `python -m benchmarks.exact`. It fails if the answers differ. JAXREG_DATA and
JAXREG_RSCRIPT say where to find the real data sets and R.
"""

import argparse
import os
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
from sklearn import datasets, linear_model

import jaxreg
from benchmarks import machine, problems
from benchmarks.problems import Array

AGREEMENT = 1e-6


class Row(NamedTuple):
    first_call: float
    seconds: float
    peer: str
    peer_seconds: float
    difference: float  # as a share of the null model's objective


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


def compare_paths(X: Array, y: Array, runs: int) -> Row:
    """The paths are compared at scikit-learn's knots, since it stops a little short of 0."""
    first, seconds, path = time_jaxreg(partial(jaxreg.lars_path, fit_intercept=False), X, y, runs)
    peer = partial(linear_model.lars_path, X, y, method="lasso", Gram="auto", max_iter=10**5)
    _, peer_seconds, (lams, _, coef) = median_seconds(peer, runs)

    def objective(coef: Array) -> Array:
        return np.mean((y - coef @ X.T) ** 2, axis=1) / 2 + lams * np.abs(coef).sum(axis=1)

    difference = np.abs(objective(np.asarray(path.at(lams)[0])) - objective(coef.T)).max()
    name = f"scikit-learn {sklearn.__version__}"
    return Row(first, seconds, name, peer_seconds, difference / (y.var() / 2))


def compare_subsets(X: Array, y: Array, runs: int, max_size: int) -> Row:
    first, seconds, found = time_jaxreg(partial(jaxreg.best_subset, max_size=max_size), X, y, runs)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data")
        np.column_stack([X, y]).T.tofile(file)
        script, rscript = Path(__file__).with_name("leaps.R"), os.environ.get("JAXREG_RSCRIPT")
        command = [rscript or "Rscript", script, file, *X.shape, max_size, runs]
        try:
            reply = subprocess.check_output(list(map(str, command)), text=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            return Row(first, seconds, "leaps is missing", np.nan, np.nan)
    version, peer_seconds, *rss = reply.split()
    difference = np.abs(np.array(rss, float) - found.rss[1:]).max() / found.rss[0]
    return Row(first, seconds, f"leaps {version}", float(peer_seconds), float(difference))


def diabetes() -> tuple[Array, Array]:
    X, y = datasets.load_diabetes(return_X_y=True)
    return problems.standardise(X), problems.standardise(y)


def independent(n: int, p: int, n_nonzero: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    X = problems.standardise(rng.standard_normal((n, p)))
    return X, problems.draw_response(X, problems.Recipe(n, p, n_nonzero), rng)


CASES: dict[str, tuple[Callable[[], tuple[Array, Array]], Callable[..., Row]]] = {
    "lars-diabetes": (diabetes, compare_paths),
    **{
        f"lars-{name}": (partial(problems.load, name), compare_paths)
        for name in ("golub", "gasoline", "correlated", "tall")
    },
    "subsets-diabetes": (diabetes, partial(compare_subsets, max_size=10)),
    "subsets-20": (partial(independent, 500, 20, 5), partial(compare_subsets, max_size=20)),
    "subsets-4-of-100": (partial(independent, 500, 100, 20), partial(compare_subsets, max_size=4)),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3, help="timed calls of each solver")
    options = parser.parse_args(arguments)
    print("; ".join(f"{name}: {value}" for name, value in machine.describe().items()), end="\n\n")
    print("| Case | n x p | First call, s | jaxreg, ms | Peer | Peer, ms | Difference |")
    print("|---|---|---|---|---|---|---|")
    for name in options.cases:
        load, compare = CASES[name]
        try:
            X, y = load()
        except FileNotFoundError as error:
            print(f"| {name} | {error} | | | | | |")
            continue
        with jax.enable_x64(True):
            row = compare(X, y, options.runs)
        print(
            f"| {name} | {len(X)} x {X.shape[1]} | {row.first_call:.1f} | {1e3 * row.seconds:.1f} "
            f"| {row.peer} | {1e3 * row.peer_seconds:.1f} | {row.difference:.0e} |",
            flush=True,
        )
        if np.isfinite(row.peer_seconds) and not row.difference <= AGREEMENT:
            raise SystemExit(f"{name}: jaxreg and {row.peer} disagree")


if __name__ == "__main__":
    main()
