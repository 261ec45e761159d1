"""What an adapter hands back once it has done everything that is not to be timed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.problems import Array

UNLIMITED = 10**8  # an iteration limit that leaves stopping to the tolerance and the clock


@dataclass(frozen=True)
class Runner:
    version: str
    fit: Callable[[float | None], Any]  # the timed call, at a tolerance or (None) the defaults
    coef: Callable[[Any], Array] = lambda path: path  # (L, p) or (L, p, T) from what `fit` returned
    temporary_bytes: Callable[[], int] | None = None  # of the compiled program
    device: Any = None  # the JAX device that does the work
    pid: int = field(default_factory=os.getpid)  # the process that does the work


def stopping(tol: float | None, *iteration_limits: str) -> dict[str, Any]:
    """Keywords that stop a solver at ``tol`` and nothing else, or none for its defaults."""
    return {} if tol is None else {"tol": tol, **dict.fromkeys(iteration_limits, UNLIMITED)}
