"""jaxreg's part of the accelerator suite: checks of float32 gaps, then times, largest first.

It is one process, so that the programs compile side by side before anything is timed.
"""

import statistics
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxreg
from benchmarks import compiled, large_problems, problems, rounding
from benchmarks.measure import RUNS
from benchmarks.problems import Array, Problem
from benchmarks.records import Measurement, Run
from benchmarks.scoring import worst_gap
from benchmarks.solvers import FULL_PRECISION, TARGET_GAP
from benchmarks.solvers.selection import N_FOLDS
from benchmarks.suites import Job
from benchmarks.tasks import N_LAMS, TASKS
from jaxreg.backend.devices import gpu_options

TOLS = 1e-4, 1e-5, 1e-6  # the default, then what the scorer may need: it allows for no rounding
REPEATED_SECONDS = 3.0  # a slower fit is timed once


class Program(NamedTuple):
    call: Any  # compiled, of (X, y, lams, tol)
    compile_seconds: float


def public_call(job: Job) -> Callable[..., Any]:
    task = TASKS[job.task]

    def path(X: Array, y: Array, lams: Array, tol: Array) -> Any:
        options: dict[str, Any] = {"fit_intercept": False, "tol": tol}
        if task.call == "cv":
            return jaxreg.cross_validate(
                X, y, l1_ratio=task.l1_ratio, folds=N_FOLDS, shuffle=False, **options
            )
        fit_path: Any = jaxreg.ridge_path if task.l1_ratio == 0 else jaxreg.lasso_path
        if task.l1_ratio not in (0, 1):
            fit_path, options["l1_ratio"] = jaxreg.elastic_net_path, task.l1_ratio
        return fit_path(X, y, lams, family=task.family, **options)

    return jax.vmap(path, (0, 1, 1, None), -1) if problems.RECIPES[job.problem].separate else path


def compile_ahead(job: Job, scale: float, pool: Executor) -> Future[Program]:
    """Tracing stays in this thread: it holds Python's lock, so threads would time each other."""
    recipe = problems.RECIPES[job.problem].scaled(scale)
    targets = (recipe.n_targets,) * (recipe.n_targets > 1)
    shapes = (
        (*targets * recipe.separate, recipe.n, recipe.p),
        (recipe.n, *targets),
        (N_LAMS, *targets, *np.shape(TASKS[job.task].l1_ratio)),
        (),
    )
    call = jax.jit(public_call(job), compiler_options=gpu_options())  # as a plain call compiles
    start = time.perf_counter()
    with jax.default_matmul_precision("highest" if job.solver == FULL_PRECISION else None):
        lowered = call.lower(*(jax.ShapeDtypeStruct(s, "float32") for s in shapes))
    traced = time.perf_counter() - start

    def finish() -> Program:
        resumed = time.perf_counter()
        return Program(lowered.compile(), traced + time.perf_counter() - resumed)

    return pool.submit(finish)


def posed(job: Job, scale: float) -> Problem:
    if job.problem not in problems.LARGE:
        return TASKS[job.task].pose(*problems.load(job.problem, scale))
    with jax.default_matmul_precision("highest"):
        return TASKS[job.task].pose(*large_problems.draw(problems.LARGE[job.problem].scaled(scale)))


def gap_of(problem: Problem, result: Any) -> float:
    """A cross-validation is scored on its two refits."""
    if not np.all(result.converged):
        return np.inf
    if isinstance(result, jaxreg.Fit):
        return worst_gap(problem, result.coef)
    coef, lams = (
        np.stack([getattr(result.fit, name), getattr(result.fit_1se, name)])
        for name in ("coef", "lam")
    )
    return worst_gap(replace(problem, lams=lams, l1_ratio=float(result.l1_ratio)), coef)


def measure(job: Job, program: Program, scale: float) -> Measurement:
    problem = posed(job, scale)
    arrays = [jax.numpy.asarray(a, "float32") for a in (problem.X, problem.y, problem.lams)]
    record = Measurement(job.task, job.problem, job.solver, "jaxreg", "float32", "inaccurate")
    record.shape = [*problem.X.shape[-2:], *problem.y.shape[1:]]
    record.first_call_seconds = program.compile_seconds
    record.temporary_share = program.call.memory_analysis().temp_size_in_bytes / arrays[0].nbytes

    def fit(tol: float) -> Any:
        return jax.block_until_ready(program.call(*arrays, np.float32(tol)))

    for tol in TOLS:
        start = time.perf_counter()
        result = fit(tol)
        times = [time.perf_counter() - start]
        record.tol, record.gap = tol, gap_of(problem, result)
        record.ladder.append({"tol": tol, "seconds": times[0], "gap": record.gap})
        if record.gap <= TARGET_GAP["float32"]:
            if times[0] < REPEATED_SECONDS:
                times = timeit.repeat(partial(fit, tol), number=1, repeat=RUNS)
            record.status, record.seconds, record.runs = "ok", statistics.median(times), len(times)
            break
    return record


def carry_out(jobs: Sequence[Job], research_jobs: Sequence[str], run: Run, file: Path) -> None:
    """Add to ``run``, saving it after each step.

    The large problems are compiled and timed before the rest are compiled, since compiling them
    all can take up the whole deadline.
    """
    with ThreadPoolExecutor() as pool:
        for check in pool.map(partial(rounding.check, scale=run.scale), rounding.CASES):
            print(check, file=sys.stderr)
            run.checks.append(check)
            run.save(file)
    for _, group in groupby(jobs, lambda job: job.problem in problems.LARGE):
        compile_then_time(list(group), run, file)
    for name in research_jobs:
        run.research.append(
            dict(zip(compiled.HEADINGS, compiled.row(name, run.scale), strict=True))
        )
        run.save(file)


def compile_then_time(jobs: Sequence[Job], run: Run, file: Path) -> None:
    with ThreadPoolExecutor() as pool:
        compiling = [compile_ahead(job, run.scale, pool) for job in jobs]
    for job, program in zip(jobs, compiling, strict=True):
        try:
            record = measure(job, program.result(), run.scale)
        except jax.errors.JaxRuntimeError as error:  # as when the device's memory is too small
            record = Measurement(job.task, job.problem, job.solver, "jaxreg", "float32", "failed")
            record.note = " ".join(str(error).split())[:300]
        print(f"{job.task} {job.problem}: {record.ladder or record.note}", file=sys.stderr)
        run.measurements.append(record)
        run.save(file)
