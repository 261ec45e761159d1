"""Times what a path's benchmark leaves out: first calls, small jobs, and growth with size.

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
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import jaxreg
from benchmarks import machine, problems
from benchmarks.solvers import SOLVERS
from benchmarks.tasks import TASKS
from jaxreg.sklearn import Lasso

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


def small_jobs() -> dict[str, dict[str, Callable[[], Any]]]:
    """On the diabetes data, with an intercept. scikit-learn's ``tol`` is per ``y'y``, so half."""
    X, y = load_diabetes(return_X_y=True)
    theirs: dict[str, Any] = {"tol": TOL / 2, "max_iter": 10**6}
    return {
        "A path": {
            "jaxreg": lambda: jaxreg.lasso_path(X, y, tol=TOL),
            "scikit-learn": lambda: linear_model.lasso_path(X, y - y.mean(), **theirs),
        },
        "10-fold cross-validation": {
            "jaxreg": lambda: jaxreg.cross_validate(X, y, folds=10, shuffle=False, tol=TOL),
            "scikit-learn": lambda: linear_model.LassoCV(cv=10, **theirs).fit(X, y),
        },
        "An estimator's fit": {
            "jaxreg": lambda: Lasso(0.1, tol=TOL).fit(X, y),
            "scikit-learn": lambda: linear_model.Lasso(0.1, **theirs).fit(X, y),
        },
    }


def small_job_seconds(job: str, library: str, way: Any) -> tuple[float, float]:
    """The first call and a later one. It needs a fresh process."""
    jax.config.update("jax_enable_x64", True)
    call = small_jobs()[job][library]
    with jaxreg.running(way):
        first, later = (median_seconds(lambda: jax.block_until_ready(call()), n) for n in (1, 20))
    return first, later


def print_small_jobs(runs: int) -> None:
    ways = ("jaxreg", "auto"), ("scikit-learn", "auto"), ("jaxreg", "compiled")
    print("\n| 442 x 10, ms | At once | Again | scikit-learn | Again | Compiled | Again |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in small_jobs():
            seconds = [
                [pool.submit(small_job_seconds, job, *way).result() for way in ways]
                for _ in range(runs)
            ]
            cells = (f"{1e3 * median:.1f}" for median in np.median(seconds, axis=0).ravel())
            print(f"| {job} | {' | '.join(cells)} |")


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
    print_small_jobs(options.runs)
    with jax.enable_x64(True):
        print_growth(options.scale, options.runs)


if __name__ == "__main__":
    main()
