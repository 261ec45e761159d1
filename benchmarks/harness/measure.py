"""Runs each solver on a job in a fresh process, and keeps what it finds."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from benchmarks.harness.data import pose
from benchmarks.harness.jobs import Job
from benchmarks.harness.suite import Options, Row
from benchmarks.harness.trial import Trial
from benchmarks.harness.worker import Ask, Stopped, hosted, seconds_left
from benchmarks.solvers import SOLVERS, Kind


@dataclass
class Measurement:
    """One solver on one job. ``seconds`` is set only if it met the target gap."""

    job: str
    solver: str
    time_limit: float  # seconds for one call
    status: str = "ok"  # or "inaccurate", "over", "missing", "failed", "skipped"
    note: str = ""
    size: str | None = None
    entries: int | None = None  # of X
    version: str | None = None
    first_tol: float | None = None
    gap_order: float = 1.0
    gap_by_tol: dict[float | None, float] = field(default_factory=dict)
    tol: float | None = None
    seconds: float | None = None
    gap: float | None = None
    runs: int = 0
    default_seconds: float | None = None
    default_gap: float | None = None
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    program_bytes: dict[str, int] = field(default_factory=dict)
    traced_share: float | None = None

    @property
    def kind(self) -> Kind:
        return SOLVERS[self.solver].kind

    @property
    def dtype(self) -> str:
        return SOLVERS[self.solver].dtype

    @property
    def peak_megabytes(self) -> int | None:
        return self.peak_bytes and round(self.peak_bytes / 1e6)

    @property
    def temporary_share(self) -> float | None:
        sizes = self.program_bytes
        return sizes["temporaries"] / sizes["X"] if sizes else None

    def outcome(self, value: float | None) -> float | str:
        """That value, or why there is none."""
        if value is not None:
            return value
        return self.note if self.status == "over" else self.status

    def details(self) -> Row:
        tried = [f"{tol:.0e}: {gap:.0e}" for tol, gap in self.gap_by_tol.items() if tol]
        return {
            "Job": self.job,
            "Solver": self.solver,
            "Version": self.version,
            "Status": self.status,
            "Seconds": self.seconds,
            "Gap": self.gap,
            "tol": self.tol,
            "Runs": self.runs or None,
            "Seconds at defaults": self.default_seconds,
            "Gap at defaults": self.default_gap,
            "First call": self.first_call_seconds,
            "Peak MB": self.peak_megabytes,
            "Gap at each tol": ", ".join(tried) or None,
            "Note": self.note or None,
        }


Procedure = Callable[[Measurement, Ask, Sequence[Measurement]], None]
"""Fills in a measurement, given the job's earlier ones. It does so step by step, so that what it
has found stands if the worker is stopped."""


def measure(
    name: str,
    job: Job,
    solvers: Iterable[str],
    procedure: Procedure,
    options: Options,
    deadline: float = math.inf,
    variables: Mapping[str, str] | None = None,
) -> list[Measurement]:
    """A measurement for each solver that the options choose, whatever becomes of it."""
    posed = cache(partial(pose, job, options.scale))  # Every interpreter gets the same numbers.
    records: list[Measurement] = []
    for solver in options.chosen_solvers(solvers):
        record = Measurement(name, solver, options.time_limit or job.time_limit)
        python = os.environ.get(SOLVERS[solver].python_variable, sys.executable)
        environment = {"JAX_ENABLE_X64": str(record.dtype == "float64"), **(variables or {})}
        start = time.monotonic()
        try:
            seconds_left(deadline)
            if job.on_device:
                build = partial(Trial.drawn, solver, job, options.scale)
            else:
                build = partial(Trial.of, solver, posed())
            with hosted(build, python, environment, deadline) as ask:
                vars(record).update(ask("describe"))
                procedure(record, ask, records)
        except FileNotFoundError as error:
            record.status, record.note = "skipped", str(error)
        except Stopped as stop:
            if record.runs:  # A time that has passed stands, whatever happened afterwards.
                record.note = f"later stopped: {stop.note}"
            else:
                record.status, record.note = stop.status, stop.note
        spent = time.monotonic() - start
        print(f"{name}, {solver}: {record.status} after {spent:.0f} s", file=sys.stderr)
        records.append(record)
    return records
