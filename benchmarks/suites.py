"""Which measurements make up a run, and carrying them out one after another."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import problems
from benchmarks.measure import Effort, measure, note_stop
from benchmarks.records import Measurement
from benchmarks.remote import Stopped, start_worker
from benchmarks.solvers import FULL_PRECISION, SOLVERS
from benchmarks.tasks import TASKS

GPU_DEADLINE_SECONDS = 450.0  # leaves time to report within 8 minutes
GPU_TASKS = "lasso", "cv-8", "cv", "sweep", "logistic"


@dataclass(frozen=True)
class Job:
    task: str
    problem: str
    solver: str
    effort: Effort


def default_suite(tasks: Sequence[str] | None, time_limit: float | None) -> list[Job]:
    return [
        Job(task, problem, solver, Effort(time_limit or TASKS[task].time_limit))
        for task in tasks or TASKS
        for problem in TASKS[task].problems
        for solver in TASKS[task].solvers
    ]


def gpu_suite(tasks: Sequence[str] | None, time_limit: float | None) -> list[Job]:
    """In float32, and in the order of what it would be worst to lose to the deadline."""
    effort = Effort(time_limit or 20.0, at_defaults=False, compiled_memory=False)
    stages = [
        ("jaxreg", "jaxreg-float32", True),
        ("jaxreg", "jaxreg-float32", False),
        ("jaxreg", FULL_PRECISION, True),  # Only large products use the tensor cores.
        ("scikit-learn", "scikit-learn-float32", True),
        ("scikit-learn", "scikit-learn-float32", False),
    ]
    return [
        Job(task, problem, solver, effort)
        for library, solver, is_large in stages
        for task in tasks or GPU_TASKS
        for problem in (TASKS[task].large if is_large else TASKS[task].problems)
        if problem in problems.RECIPES and TASKS[task].call in ("path", "cv", "logistic")
        if library in TASKS[task].solvers
    ]


def carry_out(
    jobs: Sequence[Job], scale: float, deadline: float = math.inf
) -> Iterator[Measurement]:
    """Yield a measurement for every job, whatever becomes of it."""
    done: list[Measurement] = []
    with TemporaryDirectory() as folder:
        for job in jobs:
            start, solver = time.monotonic(), SOLVERS[job.solver]
            record = Measurement(job.task, job.problem, job.solver, solver.kind, solver.dtype)
            rivals = [m for m in done if (m.task, m.problem) == (job.task, job.problem)]
            try:
                file = _save_arrays(job.problem, scale, Path(folder))
                with start_worker(solver, deadline) as ask:
                    names = {k: v for k, v in asdict(job).items() if k != "effort"}
                    record.version, record.shape = ask("prepare", **names, scale=scale, file=file)
                    measure(record, ask, job.effort, rivals)
            except Stopped as stop:
                note_stop(record, stop)
            outcome = f"{record.seconds:.3g} s" if record.seconds else record.note
            spent = time.monotonic() - start
            print(
                f"{job.task} {job.problem} {job.solver}: {outcome} [{spent:.0f} s]", file=sys.stderr
            )
            done.append(record)
            yield record


def _save_arrays(problem: str, scale: float, folder: Path) -> str:
    """One file gives every interpreter the same numbers. Large problems are made on the device."""
    file = folder / f"{problem}.npz"
    if problem not in problems.LARGE and not file.exists():
        try:
            X, y = problems.load(problem, scale)
        except FileNotFoundError as error:
            raise Stopped("skipped", str(error)) from error
        np.savez(file, X=X, y=y)
    return str(file)
