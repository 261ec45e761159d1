"""What an adapter hands back once it has done everything that is not to be timed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem

TARGET_GAP = {"float64": 1e-6, "float32": 1e-4}
UNLIMITED = 10**8  # an iteration limit that leaves stopping to the tolerance and the clock


class Answer(NamedTuple):
    coef: Array  # (L, p[, width])
    intercept: Array = 0.0  # or (L[, width])
    chosen: dict[str, Array] | None = None  # for a refit, the fields of the problem that it chose


@dataclass(frozen=True)
class Runner:
    version: str
    fit: Callable[[float | None], Any]  # the timed call, at a tolerance or (None) the defaults
    first_tol: float | None = None  # where the search for a tolerance starts, if there is one
    gap_order: float = 1.0  # The gap is roughly proportional to tol ** gap_order.
    answer: Callable[[Any], Answer] = Answer  # from what `fit` returned
    remark: Callable[[Any], str] = lambda result: ""  # what else shows that the answer is right
    own_seconds: Callable[[Any], float] | None = None  # for a solver that times itself
    program_bytes: Callable[[], dict[str, int]] = dict  # for a compiled program
    device: Any = None  # the JAX device that does the work
    pid: int = field(default_factory=os.getpid)  # the process that does the work


Adapter = Callable[[Problem], Runner]


def one_by_one(adapter: Adapter, problem: Problem) -> Runner:
    """For several paths without intercepts, a Python loop around a solver of one."""
    if not problem.has_several_paths:
        return adapter(problem)
    runners = [adapter(path) for path in problem.paths()]

    def fit(tol: float | None) -> list[Any]:
        return [runner.fit(tol) for runner in runners]

    def answer(results: list[Any]) -> Answer:
        paths = [run.answer(result).coef for run, result in zip(runners, results, strict=True)]
        shortest = min(map(len, paths))
        return Answer(np.stack([path[:shortest] for path in paths], axis=-1))

    return replace(runners[0], fit=fit, answer=answer, program_bytes=dict)


def refit(coef: Array, lam: Array, **chosen: Array) -> Answer:
    """The answer of a search that returns its fit at one lam, or one lam for each target."""
    return Answer(coef, chosen={"lams": np.asarray(lam)[None], **chosen})


def by_columns(array: Array) -> Array:
    """In Fortran order, which coordinate descent needs. A sparse X is by columns already."""
    # Transposing first lets a device reorder a large X, which takes the host many seconds.
    return array if hasattr(array, "indptr") else np.ascontiguousarray(array.T).T


def stopping(tol: float | None, iteration_limit: str, most: int = UNLIMITED) -> dict[str, Any]:
    """Keywords that stop a solver at ``tol`` and nothing else, or none for its defaults."""
    return {} if tol is None else {"tol": tol, iteration_limit: most}


def least_error(errors: Array) -> str:
    """No library returns its folds' coefficients, so this shows that their curves agree."""
    return f"least error {np.min(errors):.6f}"
