"""Counts the steps of the accelerator schedule that leave a GPU waiting. Any device will do.

Run it as `python -m benchmarks.waits`.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import jax
from jax import lax

import jaxreg
from benchmarks import problems
from benchmarks.tasks import TASKS

CASES = dict.fromkeys(problems.SYNTHETIC, "lasso") | dict.fromkeys(problems.LOGISTIC, "logistic")
KINDS = "Loop tests", "Branches", "Selections", "Factorisations"


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Programs traced within this count their operations as they run."""
    counts: Counter[str] = Counter()
    while_loop, cholesky = lax.while_loop, lax.linalg.cholesky_p

    def counted(kind: str, operation: Callable) -> Callable:
        def run(*arguments: Any, **named: Any) -> Any:
            jax.debug.callback(lambda: counts.update([kind]))
            return operation(*arguments, **named)

        return run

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


def count_path(task: str, name: str, scale: float) -> Counter[str]:
    problem = TASKS[task].pose(*problems.load(name, scale))
    jax.clear_caches()
    with jax.enable_x64(True), counting() as counts:
        jaxreg.lasso_path(
            problem.X,
            problem.y,
            problem.lams,
            family=problem.family,
            fit_intercept=False,
            tol=1e-6,
            solver="auto-accelerator",
        )
    return counts


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the problems' sizes")
    scale = parser.parse_args(arguments).scale
    print(f"| Problem | {' | '.join(KINDS)} |\n{'|---' * (len(KINDS) + 1)}|")
    for name, task in CASES.items():
        counts = count_path(task, name, scale)
        print(f"| {name} | {' | '.join(str(counts[kind]) for kind in KINDS)} |")


if __name__ == "__main__":
    main()
