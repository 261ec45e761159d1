"""``celer_path``, pruning its working sets as celer's estimators do."""

from importlib.metadata import version

from celer import celer_path

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Runner, by_columns, one_by_one, stopping

_MOST_ITERATIONS = 10_000  # It allocates an array of this length.


def prepare(problem: Problem) -> Runner:
    return one_by_one(_path, problem)


def _path(problem: Problem) -> Runner:
    X, y = by_columns(problem.X), by_columns(problem.y)
    options = {"alphas": problem.lams, "l1_ratio": problem.l1_ratio, "prune": True}

    def fit(tol: float | None) -> Array:
        stop = stopping(tol, "max_iter", _MOST_ITERATIONS)
        return celer_path(X, y, "lasso", **options, **stop)[1].T

    return Runner(version("celer"), fit, first_tol=1e-7)
