"""Holds an object in a process of its own, whose methods are called against the clock.

A process for each measurement lets a time-out kill a solver, keeps thread pools apart, makes every
first call a true first call, and frees the accelerator for the next.
"""

import math
import os
import pickle
import select
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import NamedTemporaryFile, TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np

from benchmarks.harness import REPOSITORY

UNTIMED_LIMIT = 120.0  # seconds allowed for setting up, compiling or scoring

Ask = Callable[..., Any]
"""``ask(method, *arguments, limit=seconds)`` calls a method of the worker's object."""


class Stopped(Exception):
    """The worker can do no more. ``status`` is "over", "missing", "failed" or "skipped"."""

    def __init__(self, status: str, note: str) -> None:
        self.status, self.note = status, " ".join(note.split())[:300]
        super().__init__(self.note)


class _RequestWriter(pickle.Pickler):
    """Arrays go through files. NumPy 1 can then read what NumPy 2 wrote, and they arrive in memory
    that NumPy allocated, as a user's arrays would."""

    def __init__(self, pipe: IO[bytes], folder: str) -> None:
        super().__init__(pipe)
        self._folder = folder

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, np.ndarray):
            return None
        with NamedTemporaryFile(dir=self._folder, delete=False) as file:
            np.save(file, value)
        return file.name


class _RequestReader(pickle.Unpickler):
    def persistent_load(self, file: str) -> np.ndarray:
        return np.load(file)


def seconds_left(deadline: float) -> float:
    """``deadline`` is on the clock of ``time.monotonic``. It raises if that has passed."""
    if (left := deadline - time.monotonic()) <= 0:
        raise Stopped("skipped", "the deadline passed")
    return left


@contextmanager
def hosted(
    build: Callable[[], Any],
    python: str = sys.executable,
    variables: Mapping[str, str] | None = None,
    deadline: float = math.inf,
) -> Iterator[Ask]:
    """Start a worker that holds ``build()``, with those environment variables."""
    seconds_left(deadline)
    with TemporaryDirectory() as scratch, TemporaryFile() as log:
        environment = {
            "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9",
            **os.environ,
            "JAX_ENABLE_X64": "False",
            "JAX_ENABLE_COMPILATION_CACHE": "False",
            "TMPDIR": scratch,  # A killed worker cannot tidy up.
            **(variables or {}),
        }
        try:
            process = subprocess.Popen(
                [python, "-m", __name__],
                cwd=REPOSITORY,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Its children, such as R, can then be ended with it.
            )
        except OSError as error:
            raise Stopped("missing", str(error)) from error

        def ask(method: str, *arguments: Any, limit: float = UNTIMED_LIMIT) -> Any:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):  # A dead worker is reported below.
                _RequestWriter(process.stdin, scratch).dump((method, arguments))
                process.stdin.flush()
            wait = min(limit, seconds_left(deadline))
            if not select.select([process.stdout], [], [], None if wait == math.inf else wait)[0]:
                seconds_left(deadline)
                if method == "fit":
                    raise Stopped("over", f"over {limit:g} s")
                raise Stopped("failed", f"{method} took over {limit:g} s")
            try:
                status, value = pickle.load(process.stdout)
            except EOFError:
                code = process.wait()
                log.seek(0)
                last_words = log.read()[-250:].decode(errors="replace")
                raise Stopped("failed", f"exit {code}: {last_words}") from None
            if status == "exhausted":
                raise StopIteration
            if status != "ok":
                raise Stopped(status, value)
            return value

        # Closing a pipe raises if a dead worker left part of a request unread.
        with suppress(BrokenPipeError), process:
            try:
                ask("build", build)
                yield ask
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def iterate_apart(generate: Callable[[], Iterator], deadline: float = math.inf) -> Iterator:
    """The items of ``generate()``, which runs in a worker."""
    with hosted(generate, deadline=deadline) as ask, suppress(StopIteration):
        while True:
            yield ask("__next__", limit=math.inf)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a solver prints must not be taken for a reply.
    warnings.simplefilter("ignore")  # The scorer judges convergence.
    held = None
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        method, arguments = _RequestReader(requests).load()
        reply: tuple[str, Any] = "ok", None
        try:
            if method == "build":
                held = arguments[0]()
            else:
                reply = "ok", getattr(held, method)(*arguments)
        except StopIteration:
            reply = "exhausted", None
        except Exception as error:
            traceback.print_exc()
            is_missing = isinstance(error, ModuleNotFoundError | FileNotFoundError)
            reply = "missing" if is_missing else "failed", f"{type(error).__name__}: {error}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
