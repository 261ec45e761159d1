"""The process in which one solver meets one problem. It answers JSON requests, one a line."""

import json
import os
import re
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import LARGE
from benchmarks.scoring import worst_gap
from benchmarks.solvers import SOLVERS
from benchmarks.tasks import TASKS


class Worker:
    """Each public method is a request."""

    def prepare(self, task: str, problem: str, solver: str, scale: float, file: str) -> Any:
        if problem in LARGE:
            import jax

            from benchmarks.large_problems import draw

            with jax.default_matmul_precision("highest"):
                self._problem = TASKS[task].pose(*draw(LARGE[problem].scaled(scale)))
        else:
            with np.load(file) as arrays:
                self._problem = TASKS[task].pose(arrays["X"], arrays["y"])
        self._dtype = SOLVERS[solver].dtype
        self._runner = SOLVERS[solver].calls[TASKS[task].call](self._problem, self._dtype)
        return self._runner.version, [*self._problem.X.shape[-2:], *self._problem.y.shape[1:]]

    def fit(self, tol: float | None) -> float:
        """Seconds taken."""
        self._result = None  # the last path is not to count towards this one's memory
        start = time.perf_counter()
        self._result = self._runner.fit(tol)
        return time.perf_counter() - start

    def score(self) -> float:
        """The last fit's gap."""
        if self._runner.gap:
            return self._runner.gap(self._result)
        coef = self._runner.coef(self._result)
        if len(coef) != len(self._problem.lams):
            return float("inf")  # glmnet and adelie cut the path short where they give up
        return worst_gap(self._problem, coef)

    def remark(self) -> str:
        return self._runner.remark(self._result)

    def peak_bytes(self) -> int | None:
        """The accelerator's peak if one does the work, else the process's, where Linux tells it."""
        if self._runner.device is not None and (stats := self._runner.device.memory_stats()):
            return stats.get("peak_bytes_in_use")
        return peak_bytes(self._runner.pid)

    def temporary_share(self) -> float | None:
        """The compiled program's temporary memory, as a multiple of X's size."""
        if self._runner.temporary_bytes is None:
            return None
        x_bytes = self._problem.X.size * np.dtype(self._dtype).itemsize
        return float(self._runner.temporary_bytes() / x_bytes)


def peak_bytes(pid: int) -> int | None:
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else None


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a solver prints must not be taken for a reply
    warnings.simplefilter("ignore")  # the scorer judges convergence
    worker = Worker()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = ["ok", getattr(worker, method)(**arguments)]
        except Exception as error:
            traceback.print_exc()
            missing = isinstance(error, ModuleNotFoundError | FileNotFoundError)
            reply = ["missing" if missing else "failed", f"{type(error).__name__}: {error}"]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
