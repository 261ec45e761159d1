"""One solver meeting one problem, as a worker holds it.

The data's and the scorer's modules are imported late. They load parts of SciPy, and a first call
that needs the same parts should pay for them.
"""

import re
import time
import tracemalloc
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.jobs import Job
from benchmarks.harness.problem import Problem
from benchmarks.solvers import SOLVERS
from benchmarks.solvers.runner import Runner


class Trial:
    def __init__(self, problem: Problem, runner: Runner) -> None:
        self._problem, self._runner = problem, runner
        self._result: Any = None

    @classmethod
    def of(cls, solver: str, problem: Problem) -> "Trial":
        module, function = SOLVERS[solver].adapter.split(".")
        adapter = getattr(import_module(f"benchmarks.solvers.{module}"), function)
        return cls(problem, adapter(problem.astype(SOLVERS[solver].dtype)))

    @classmethod
    def drawn(cls, solver: str, job: Job, scale: float) -> "Trial":
        """For data that are too large to send to a worker."""
        from benchmarks.harness.data import pose

        return cls.of(solver, pose(job, scale))

    def ask(self, method: str, *arguments: Any, limit: float | None = None) -> Any:
        """Stands in for a worker's ``ask`` within one process, where no limit can be enforced."""
        return getattr(self, method)(*arguments)

    def describe(self) -> dict[str, Any]:
        """The fields of a measurement that are known before any fit."""
        problem, runner = self._problem, self._runner
        n_targets = [] if problem.job.family == "cox" else problem.y.shape[1:]
        return {
            "size": " x ".join(f"{size:,}" for size in (*problem.X.shape[-2:], *n_targets)),
            "entries": int(problem.X.size),
            "version": runner.version,
            "first_tol": runner.first_tol,
            "gap_order": runner.gap_order,
        }

    def fit(self, tol: float | None) -> float:
        """Seconds taken."""
        self._result = None  # The last path is not to count towards this one's memory.
        start = time.perf_counter()
        self._result = self._runner.fit(tol)
        seconds = time.perf_counter() - start
        return self._runner.own_seconds(self._result) if self._runner.own_seconds else seconds

    def score(self) -> float:
        """The last fit's gap."""
        from benchmarks.harness.scoring import worst_gap

        coef, intercept, chosen = self._runner.answer(self._result)
        return worst_gap(replace(self._problem, **chosen or {}), coef, intercept)

    def remark(self) -> str:
        return self._runner.remark(self._result)

    def peak_bytes(self) -> int | None:
        """The accelerator's peak if one does the work, and otherwise the process's."""
        if self._runner.device is not None and (stats := self._runner.device.memory_stats()):
            return stats.get("peak_bytes_in_use")
        return peak_bytes(self._runner.pid)

    def program_bytes(self) -> dict[str, int]:
        """The sizes of X, and of the compiled program's temporaries and results."""
        return self._runner.program_bytes()

    def traced_share(self) -> float:
        """The peak that ``tracemalloc`` sees during a fit at the defaults, as a multiple of X."""
        tracemalloc.start()
        try:
            self.fit(None)
            return tracemalloc.get_traced_memory()[1] / np.asarray(self._problem.X).nbytes
        finally:
            tracemalloc.stop()


def peak_bytes(pid: int) -> int | None:
    """The most memory that the process has held, where Linux tells it."""
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None
