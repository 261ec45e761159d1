"""Each job under a caller's own jit: its kernels, the wait to compile it, and a later call.

A research job is also timed as it would be written by hand, with just enough steps to be as
accurate.
"""

import math
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

import jaxreg
from benchmarks import research
from benchmarks.harness import data, jobs
from benchmarks.harness.equal_accuracy import RUNS
from benchmarks.harness.suite import Options, Row, Rows, Table, rows_apart
from benchmarks.research import Program

TOL = 1e-6
AGREEMENT = 2e-3  # of the largest coefficient: twice the error that jaxreg allows in float32
MOST_STEPS = 100_000
TABLE = Table("Under a caller's jit", "In float64. The wait is to trace and compile the job.")
RESEARCH_TABLE = Table(
    "Research jobs",
    "In float32, under the caller's jit. The code by hand has just enough steps to come within\n"
    f"{AGREEMENT:.1%} of jaxreg's largest coefficient.",
)


def _on(job: str, fit: Callable, loss: Callable | None = None, labels: bool = False) -> Callable:
    """A call with jaxreg's default grid and intercept, on the data of a job in the table."""

    def program(rng: Generator, scale: float) -> Program:
        problem = data.pose(jobs.ACCURACY[job], scale)
        y = 1.0 * (problem.y > 0) if labels else problem.y
        return Program((problem.X, y), partial(fit, tol=TOL), loss=loss)

    return program


_logistic_path = partial(jaxreg.lasso_path, family="logistic")
PROGRAMS = {
    "small-ridge": _on("diabetes path", partial(jaxreg.ridge, lam=0.01)),
    "small-path": _on("diabetes path", jaxreg.lasso_path),
    "small-gradient": _on("diabetes path", jaxreg.lasso_path, lambda coef, X, y: coef.sum()),
    "small-logistic": _on("diabetes path", _logistic_path, labels=True),
    **{name: _on(f"lasso {name}", jaxreg.lasso_path) for name in jobs.SYNTHETIC},
    **{name: _on(name, _logistic_path) for name in jobs.LOGISTIC},
    "cv": _on("cv", partial(jaxreg.cross_validate, l1_ratio=jobs.ACCURACY["cv"].l1_ratio)),
}


def run(options: Options) -> Rows:
    return rows_apart(TABLE, rows, PROGRAMS, options)


def run_research(options: Options) -> Rows:
    return rows_apart(RESEARCH_TABLE, rows, research.PROGRAMS, options)


def rows(names: Sequence[str], scale: float) -> Iterator[Row]:
    for name in names:
        program = (PROGRAMS | research.PROGRAMS)[name](np.random.default_rng(0), scale)
        with jax.enable_x64(program.arrays[0].dtype == np.float64):
            row = _row(name, program)
        yield row


class Timing(NamedTuple):
    kernels: int
    wait: float  # seconds to trace and compile
    later: float  # seconds for a later call
    result: Any


def _row(name: str, program: Program) -> Row:
    arrays = jax.device_put(tuple(program.arrays))
    jax.clear_caches()
    ours = _timed(_with_gradient(program, program.fit, lambda fit: fit.coef), arrays)
    row: Row = {"Job": name, "Kernels": ours.kernels, "Wait, s": ours.wait}
    if not np.all(ours.result.converged):
        return row | {"Note": "did not converge"}
    row["Later calls, ms"] = 1e3 * ours.later
    if program.by_hand is None:
        return row
    if (steps := _steps_to_agree(program.by_hand, arrays, ours.result.coef)) is None:
        return row | {"Note": "the code by hand never agreed with jaxreg"}
    plain = _timed(_with_gradient(program, partial(program.by_hand, steps), lambda b: b), arrays)
    return row | {"By hand: wait, s": plain.wait, "By hand: later calls, ms": 1e3 * plain.later}


def _with_gradient(program: Program, solve: Callable, coef_of: Callable) -> Callable:
    """The function to time, whose last result is that of ``solve``."""
    if (loss := program.loss) is None:
        return lambda *arrays: (solve(*arrays),)

    def objective(*arrays: Any) -> tuple:
        return loss(coef_of(result := solve(*arrays)), *arrays), result

    return jax.grad(objective, has_aux=True)


def _timed(function: Callable, arrays: tuple) -> Timing:
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arrays).compile()
    wait, result = time.perf_counter() - start, jax.block_until_ready(compiled(*arrays))
    times = timeit.repeat(lambda: jax.block_until_ready(compiled(*arrays)), number=1, repeat=RUNS)
    kernels = (compiled.as_text() or "").count(" fusion(")
    return Timing(kernels, wait, statistics.median(times), result[-1])


def _steps_to_agree(by_hand: Callable, arrays: tuple, coef: Any) -> int | None:
    steps, by_hand = 1, jax.jit(by_hand)
    while not np.abs(by_hand(steps, *arrays) - coef).max() <= AGREEMENT * np.abs(coef).max():
        if (steps := math.ceil(1.2 * steps)) > MOST_STEPS:
            return None
    return steps
