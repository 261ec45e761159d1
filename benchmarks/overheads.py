"""Times what a path's benchmark leaves out: first calls, one small fit, and growth with size.

Run it as `python -m benchmarks.overheads`.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import Lasso

import jaxreg
from benchmarks import machine, problems
from benchmarks.problems import Array, Problem
from benchmarks.scoring import worst_gap
from benchmarks.solvers import SOLVERS
from benchmarks.tasks import TASKS

TOL = 1e-6
FIRST_CALLS = ("lasso", "tall"), ("lasso", "wide"), ("cv", "cv"), ("logistic", "logistic-tall")


def median_seconds(call: Callable[[], Any], runs: int) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=runs))


def first_call_extra(task: str, name: str, scale: float, cache: str) -> float:
    """How much longer the first call takes than a later one. It needs a fresh process."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_compilation_cache_dir", cache)
    problem = TASKS[task].pose(*problems.load(name, scale))
    fit = partial(SOLVERS["jaxreg"].calls[TASKS[task].call](problem, "float64").fit, TOL)
    return median_seconds(fit, 1) - median_seconds(fit, 3)


def print_first_calls(scale: float, runs: int) -> None:
    print("| First call's extra seconds | Empty cache | Warm cache |\n|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for task, name in FIRST_CALLS:
            pairs = []
            for _ in range(runs):
                with TemporaryDirectory() as cache:
                    job = partial(first_call_extra, task, name, scale, cache)
                    pairs.append([pool.submit(job).result() for _ in ("empty", "warm")])
            empty, warm = np.median(pairs, axis=0)
            print(f"| {name} | {empty:.2f} | {warm:.2f} |")


def print_one_fit() -> None:
    """Both fit an intercept, take NumPy arrays and check them."""
    X, y = problems.draw(replace(problems.SWEEPS["many"], n_targets=1), np.random.default_rng(0))
    lams = TASKS["one-fit"].pose(X, y).lams
    X, lam = np.asfortranarray(X), float(lams[0])
    fits: dict[str, Callable[[], Array]] = {
        "jaxreg": lambda: np.asarray(jaxreg.lasso(X, y, lam, tol=TOL).coef),
        "scikit-learn": lambda: Lasso(lam, tol=TOL / 2).fit(X, y).coef_,  # its gap is per y'y
    }
    print("\n| One lasso, 200 x 50 | Microseconds | Gap |\n|---|---|---|")
    for name, fit in fits.items():
        gap = worst_gap(Problem(X, y, lams, 1.0), fit()[None])
        print(f"| {name} | {1e6 * median_seconds(fit, 1000):.0f} | {gap:.0e} |")


def time_and_memory(recipe: problems.Recipe, runs: int) -> tuple[float, int]:
    """A lasso path's seconds, and the bytes of its X, its temporaries and its coefficients."""
    problem = TASKS["lasso"].pose(*problems.draw(recipe, np.random.default_rng(0)))
    runner = SOLVERS["jaxreg"].calls["path"](problem, "float64")
    if not (fit := runner.fit(TOL)).converged.all():
        raise SystemExit("the path did not converge")
    assert runner.temporary_bytes is not None
    seconds = median_seconds(partial(runner.fit, TOL), runs)
    return seconds, problem.X.nbytes + runner.temporary_bytes() + fit.coef.nbytes


def print_growth(scale: float, runs: int) -> None:
    print("\n| Ten times the | Seconds | Ratio | MB | Ratio |\n|---|---|---|---|---|")
    tall, wide = (problems.SYNTHETIC[name].scaled(scale) for name in ("tall", "wide"))
    for label, *recipes in (
        ("rows of tall", tall, replace(tall, n=10 * tall.n)),
        ("columns of wide", wide, replace(wide, p=10 * wide.p)),
    ):
        small, large = (time_and_memory(recipe, runs) for recipe in recipes)
        seconds, size = large
        print(
            f"| {label} | {seconds:.3g} | {seconds / small[0]:.1f} "
            f"| {size / 1e6:.0f} | {size / small[1]:.1f} |"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the problems' sizes")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args(arguments)
    print("; ".join(f"{name}: {value}" for name, value in machine.describe().items()), end="\n\n")
    print_first_calls(options.scale, options.runs)
    with jax.enable_x64(True):
        print_one_fit()
        print_growth(options.scale, options.runs)


if __name__ == "__main__":
    main()
