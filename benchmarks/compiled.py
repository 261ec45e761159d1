"""Each job under a caller's own jit: its kernels, the wait to compile it, and a later call.

A research job is also timed as it would be written by hand, with just enough steps to be as
accurate. Run it as `python -m benchmarks.compiled`.
"""

import argparse
import math
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator
from sklearn.datasets import load_diabetes

import jaxreg
from benchmarks import problems, research
from benchmarks.research import Job

TOL = 1e-6
RUNS = 5
AGREEMENT = 2e-3  # of the largest coefficient: twice the error that jaxreg allows in float32
MOST_STEPS = 100_000
HEADINGS = "Job", "Kernels", "Compiling, s", "Later calls, ms", "By hand: compiling", "Later calls"


def _diabetes(fit: Callable, loss: Callable | None = None, labels: bool = False) -> Callable:
    def job(rng: Generator, scale: float) -> Job:
        X, y = map(problems.standardise, load_diabetes(return_X_y=True))
        return Job((X, (y > 0).astype(float) if labels else y), partial(fit, tol=TOL), loss=loss)

    return job


def _loaded(name: str, fit: Callable) -> Callable:
    return lambda rng, scale: Job(problems.load(name, scale), partial(fit, tol=TOL))


_logistic_path = partial(jaxreg.lasso_path, family="logistic")
_five_ratios = partial(jaxreg.cross_validate, l1_ratio=[0.1, 0.5, 0.7, 0.9, 1], folds=5)
JOBS = {
    "small-ridge": _diabetes(partial(jaxreg.ridge, lam=0.01)),
    "small-path": _diabetes(jaxreg.lasso_path),
    "small-gradient": _diabetes(jaxreg.lasso_path, loss=lambda coef, X, y: coef.sum()),
    "small-logistic": _diabetes(_logistic_path, labels=True),
    **{name: _loaded(name, jaxreg.lasso_path) for name in problems.SYNTHETIC},
    **{name: _loaded(name, _logistic_path) for name in problems.LOGISTIC},
    "cv": _loaded("cv", _five_ratios),
    **research.JOBS,
}


def with_gradient(job: Job, solve: Callable, coef_of: Callable) -> Callable:
    """The program to time, whose last result is that of ``solve``."""
    if (loss := job.loss) is None:
        return lambda *arrays: (solve(*arrays),)

    def objective(*arrays: Any) -> tuple:
        return loss(coef_of(result := solve(*arrays)), *arrays), result

    return jax.grad(objective, has_aux=True)


def timed(program: Callable, arrays: tuple) -> tuple[int, float, float, Any]:
    """Its kernels, the seconds to trace and compile it, those of a later call, and its result."""
    start = time.perf_counter()
    compiled = jax.jit(program).lower(*arrays).compile()
    wait, result = time.perf_counter() - start, jax.block_until_ready(compiled(*arrays))
    times = timeit.repeat(lambda: jax.block_until_ready(compiled(*arrays)), number=1, repeat=RUNS)
    return (compiled.as_text() or "").count(" fusion("), wait, statistics.median(times), result[-1]


def steps_to_agree(plain: Callable, arrays: tuple, coef: Any) -> int:
    steps, plain = 1, jax.jit(plain)
    while not np.abs(plain(steps, *arrays) - coef).max() <= AGREEMENT * np.abs(coef).max():
        if (steps := math.ceil(1.2 * steps)) > MOST_STEPS:
            raise SystemExit("the code written by hand never agreed with jaxreg")
    return steps


def row(name: str, scale: float) -> list[str]:
    job = JOBS[name](np.random.default_rng(0), scale)
    with jax.enable_x64(job.arrays[0].dtype == np.float64):
        arrays = jax.device_put(tuple(job.arrays))
        jax.clear_caches()
        kernels, wait, later, fit = timed(with_gradient(job, job.fit, lambda f: f.coef), arrays)
        if not np.all(fit.converged):
            raise SystemExit(f"{name} did not converge")
        cells = [name, str(kernels), f"{wait:.1f}", f"{1e3 * later:,.1f}", "", ""]
        if job.by_hand is not None:
            plain = partial(job.by_hand, steps_to_agree(job.by_hand, arrays, fit.coef))
            _, wait, later, _ = timed(with_gradient(job, plain, lambda coef: coef), arrays)
            cells[-2:] = f"{wait:.1f}", f"{1e3 * later:,.1f}"
    return cells


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=JOBS, metavar="NAME", help=", ".join(JOBS))
    add("--scale", type=float, default=1.0, help="multiplies the problems' sizes")
    options = parser.parse_args(arguments)
    print("|", " | ".join(HEADINGS), "|")
    print("|---" + "|--:" * 5 + "|")
    for name in options.jobs:
        print("|", " | ".join(row(name, options.scale)), "|", flush=True)


if __name__ == "__main__":
    main()
