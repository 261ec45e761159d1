"""Start a worker, ask it things against the clock, and end it.

A process for each measurement lets a time-out kill a solver, keeps thread pools apart, makes every
first call a true first call, and frees the accelerator for the next.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from benchmarks.problems import REPOSITORY
from benchmarks.solvers import Solver

UNTIMED_LIMIT = 120.0  # seconds allowed for setting up, compiling or scoring

Ask = Callable[..., Any]


class Stopped(Exception):
    """The worker can do no more. ``status`` is "over", "missing", "failed" or "skipped"."""

    def __init__(self, status: str, note: str) -> None:
        super().__init__(note)
        self.status = status
        self.note = " ".join(note.split())[:300]


@contextmanager
def start_worker(solver: Solver, deadline: float) -> Iterator[Ask]:
    """Yield ``ask(method, limit, **arguments)``. ``deadline`` is on ``time.monotonic``'s clock."""
    python = os.environ.get(solver.python_variable or "", sys.executable)
    with TemporaryDirectory() as scratch, TemporaryFile() as log:
        environment = {
            "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9",
            **os.environ,
            "JAX_ENABLE_X64": str(solver.dtype == "float64"),
            "JAX_ENABLE_COMPILATION_CACHE": "False",
            "TMPDIR": scratch,  # a killed worker cannot tidy up
        }
        try:
            process = subprocess.Popen(
                [python, "-m", "benchmarks.worker"],
                cwd=REPOSITORY,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # so that its children, such as R, can be ended with it
            )
        except OSError as error:
            raise Stopped("missing", str(error)) from error

        def ask(method: str, limit: float = UNTIMED_LIMIT, **arguments: Any) -> Any:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):  # a dead worker is reported below
                process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            left = max(0.0, deadline - time.monotonic())
            if not select.select([process.stdout], [], [], min(limit, left))[0]:
                if left < limit:
                    raise Stopped("skipped", "the suite's deadline passed")
                if method == "fit":
                    raise Stopped("over", f"over {limit:g} s")
                raise Stopped("failed", f"{method} took over {limit:g} s")
            if not (line := process.stdout.readline()):
                code = process.wait()
                log.seek(0)
                raise Stopped(
                    "failed", f"exit {code}: {log.read()[-250:].decode(errors='replace')}"
                )
            status, value = json.loads(line)
            if status != "ok":
                raise Stopped(status, value)
            return value

        with process:
            try:
                yield ask
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
