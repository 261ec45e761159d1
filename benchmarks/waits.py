"""Counts the steps of the accelerator schedule that leave a GPU waiting. Any device will do."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import jax
from jax import lax

import jaxreg
from benchmarks.harness.data import pose
from benchmarks.harness.jobs import ACCURACY, LOGISTIC, SYNTHETIC
from benchmarks.harness.problem import Problem
from benchmarks.harness.suite import Options, Rows, Table

JOBS = *(f"lasso {name}" for name in SYNTHETIC), *LOGISTIC
KINDS = "Loop tests", "Branches", "Selections", "Factorisations"
TABLE = Table("What would leave a GPU waiting", "Counts for one path on the accelerator schedule.")


def run(options: Options) -> Rows:
    for name in options.chosen_jobs(JOBS):
        counts = count_path(pose(ACCURACY[name], options.scale))
        yield TABLE, {"Job": name, **{kind: counts[kind] for kind in KINDS}}


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Programs traced within this count their operations as they run."""
    counts: Counter[str] = Counter()
    while_loop, cholesky = lax.while_loop, lax.linalg.cholesky_p

    def counted(kind: str, operation: Callable) -> Callable:
        def count_and_call(*arguments: Any, **named: Any) -> Any:
            jax.debug.callback(lambda: counts.update([kind]))
            return operation(*arguments, **named)

        return count_and_call

    with (
        patch.multiple(
            lax,
            while_loop=lambda test, *rest: while_loop(counted("Loop tests", test), *rest),
            cond=counted("Branches", lax.cond),
            switch=counted("Branches", lax.switch),
            top_k=counted("Selections", lax.top_k),
        ),
        patch.object(cholesky, "bind", counted("Factorisations", cholesky.bind)),
    ):
        yield counts
        jax.effects_barrier()


def count_path(problem: Problem) -> Counter[str]:
    jax.clear_caches()
    with jax.enable_x64(True), counting() as counts:
        jaxreg.lasso_path(
            problem.X,
            problem.y,
            problem.lams,
            family=problem.job.family,
            fit_intercept=False,
            tol=1e-6,
            solver="auto-accelerator",
        )
    return counts
