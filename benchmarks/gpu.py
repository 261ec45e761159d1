"""The accelerator suite, in float32. It needs no data and no peer but scikit-learn.

Each stage is a process, which its deadline can end and which frees the device for the next. Time
that a stage leaves over goes to the later ones, and a job that is not reached is listed as skipped.
"""

import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import compiled, research, rounding
from benchmarks.harness import data
from benchmarks.harness.equal_accuracy import repeat, search_tolerance, time_rival
from benchmarks.harness.jobs import ACCURACY, LARGE, LOGISTIC, SYNTHETIC, Job, Recipe
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.problem import Problem
from benchmarks.harness.suite import Options, Row, Rows, Table, rows_apart
from benchmarks.harness.trial import Trial
from benchmarks.solvers import jaxreg as adapter
from jaxreg.backend.devices import gpu_options

OURS, PEER = "jaxreg-float32", "scikit-learn-float32"
SMALL = *(f"lasso {name}" for name in SYNTHETIC), "cv", "targets", "many", *LOGISTIC
# Only large products use the tensor cores.
FULL_PRECISION = {f"{name} without tensor cores": job for name, job in LARGE.items()}
JOBS = LARGE | {name: ACCURACY[name] for name in SMALL} | FULL_PRECISION

# Seconds from the start. The research jobs keep three minutes however long the large ones compile,
# and the last deadline leaves time to start and report within 8 minutes.
CHECKS_END, LARGE_END, SUITE_END = 70.0, 260.0, 440.0
PRODUCT_SIZE = 8192  # large enough to show an accelerator's peak rate
REPEATED_SECONDS = 3.0  # A slower fit is timed once.

RATES = Table("The device's rate on square matrix products")
PATHS = Table("On the device", "Float32, at a duality gap of 1e-4, with the data already there.")
PEERS = Table("scikit-learn in float32, on the host")


def run(options: Options) -> Rows:
    start = time.monotonic()
    stages: list[tuple[Table, Callable, Iterable[str], float]] = [
        (RATES, _product_rates, ["float32 product", "float64 product"], CHECKS_END),
        (rounding.TABLE, rounding.rows, rounding.CASES, CHECKS_END),
        (PATHS, _time_jobs, LARGE, LARGE_END),
        (compiled.RESEARCH_TABLE, compiled.rows, research.PROGRAMS, SUITE_END),
        (PATHS, _time_jobs, SMALL, SUITE_END),
        (PATHS, partial(_time_jobs, precision="highest"), FULL_PRECISION, SUITE_END),
    ]
    for table, rows, names, end in stages if options.chosen_solvers([OURS]) else ():
        yield from rows_apart(table, rows, names, options, start + end)
    for name in options.chosen_jobs([*LARGE, *SMALL]):
        for record in measure(name, JOBS[name], [PEER], time_rival, options, start + SUITE_END):
            yield PEERS, record.details()


def _product_rates(names: Sequence[str], scale: float) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", True)
    size = max(1, round(PRODUCT_SIZE * min(1, scale)))

    def square(matrix: jax.Array) -> None:
        jax.numpy.matmul(matrix, matrix, precision="highest").block_until_ready()

    for name in names:
        matrix = jax.random.normal(jax.random.key(0), (size, size), name.split()[0])
        seconds = min(timeit.repeat(partial(square, matrix), number=1, repeat=6))
        yield {"Job": name, "Size": size, "TFLOP/s": 2 * size**3 / seconds / 1e12}


def _time_jobs(names: Sequence[str], scale: float, precision: str | None = None) -> Iterator[Row]:
    """The programs compile side by side, before anything is timed."""
    with ThreadPoolExecutor() as pool, jax.default_matmul_precision(precision):
        programs = [_compile_ahead(JOBS[name], scale, pool) for name in names]
    for name, program in zip(names, programs, strict=True):
        try:
            yield _time_job(name, scale, *program.result())
        except jax.errors.JaxRuntimeError as error:  # as when the device's memory is too small
            yield {"Job": name, "Note": f"failed: {str(error).splitlines()[0]}"}


def _compile_ahead(job: Job, scale: float, pool: Executor) -> Future[tuple[Any, float]]:
    """The program, and the seconds to trace and compile it.

    Tracing stays in this thread: it holds Python's lock, so threads would time each other.
    """
    assert isinstance(job.data, Recipe)
    recipe = job.data.scaled(scale)
    targets = (recipe.n_targets,) * (recipe.n_targets > 1)
    shapes = (
        (*targets * recipe.separate, recipe.n, recipe.p),
        (recipe.n, *targets),
        (data.N_LAMS, *targets, *np.shape(job.l1_ratio)),
        (),
    )
    X, y, lams, tol = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    call = adapter.public_call(Problem(job, X, y, lams, job.l1_ratio))
    start = time.perf_counter()
    # These are the options with which a plain call compiles.
    lowered = jax.jit(call, compiler_options=gpu_options()).lower(X, y, lams, tol)
    traced = time.perf_counter() - start

    def finish() -> tuple[Any, float]:
        resumed = time.perf_counter()
        return lowered.compile(), traced + time.perf_counter() - resumed

    return pool.submit(finish)


def _time_job(name: str, scale: float, program: Any, compile_seconds: float) -> Row:
    problem = data.pose(JOBS[name], scale)
    float32 = problem.astype("float32")
    runner = adapter.compiled(float32, lambda X, y, lams, tol: program(X, y, lams, np.float32(tol)))
    trial = Trial(problem, runner)
    record = Measurement(name, OURS, SUITE_END, **trial.describe())
    record.program_bytes = adapter.program_bytes(program, float32.X)
    search_tolerance(record, trial.ask)
    if record.seconds and record.seconds < REPEATED_SECONDS:
        repeat(record, trial.ask)
    return {
        "Job": name,
        "Size": record.size,
        "Seconds": record.outcome(record.seconds),
        "Gap": record.gap,
        "tol": record.tol,
        "Runs": record.runs,
        "Seconds to compile": compile_seconds,
        "Temporaries over X": record.temporary_share,
        "Note": record.note or None,
    }
