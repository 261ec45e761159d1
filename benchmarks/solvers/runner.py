"""What an adapter hands back once it has done everything that is not to be timed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from benchmarks.problems import Array, Problem

UNLIMITED = 10**8  # an iteration limit that leaves stopping to the tolerance and the clock


@dataclass(frozen=True)
class Runner:
    version: str
    fit: Callable[[float | None], Any]  # the timed call, at a tolerance or (None) the defaults
    coef: Callable[[Any], Array] = lambda path: path  # (L, p) or (L, p, T) from what `fit` returned
    gap: Callable[[Any], float] | None = None  # where `coef` is not that of the problem's lams
    remark: Callable[[Any], str] = lambda result: ""  # what else shows that the answer is right
    temporary_bytes: Callable[[], int] | None = None  # of the compiled program
    device: Any = None  # the JAX device that does the work
    pid: int = field(default_factory=os.getpid)  # the process that does the work


Adapter = Callable[[Problem, str], Runner]
"""Given the problem and the dtype."""


def one_by_one(adapter: Adapter) -> Adapter:
    """For several paths, a Python loop around a solver of one."""

    def looping(problem: Problem, dtype: str) -> Runner:
        runners = [adapter(path, dtype) for path in problem.paths()]

        def coef(results: list[Any]) -> Array:
            paths = [runner.coef(result) for runner, result in zip(runners, results, strict=True)]
            shortest = min(map(len, paths))
            return np.stack([path[:shortest] for path in paths], axis=-1)

        def fit(tol: float | None) -> list[Any]:
            return [runner.fit(tol) for runner in runners]

        return replace(runners[0], fit=fit, coef=coef, temporary_bytes=None)

    return looping


def stopping(tol: float | None, *iteration_limits: str) -> dict[str, Any]:
    """Keywords that stop a solver at ``tol`` and nothing else, or none for its defaults."""
    return {} if tol is None else {"tol": tol, **dict.fromkeys(iteration_limits, UNLIMITED)}


def least_error(errors: Array) -> str:
    return f"least error {np.min(errors):.6f}"
