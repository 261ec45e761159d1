"""adelie's ``grpnet`` without its early exit. ``gaussian_cov`` is slower even where X is tall."""

import os
from importlib.metadata import version
from typing import Any

import adelie
import numpy as np

from benchmarks.harness.jobs import GROUP_SIZE
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Answer, Runner, by_columns, one_by_one, stopping


def prepare(problem: Problem) -> Runner:
    return one_by_one(_path, problem)


def _path(problem: Problem) -> Runner:
    X, y = by_columns(problem.X), by_columns(problem.y)
    common = {
        "alpha": problem.l1_ratio,
        "lmda_path": problem.lams,
        "intercept": False,
        "early_exit": False,
        "progress_bar": False,
        "n_threads": os.cpu_count() or 1,
    }
    if problem.job.penalty == "group":
        common["groups"] = np.arange(0, X.shape[1], GROUP_SIZE)

    def fit(tol: float | None) -> Any:
        options = common | stopping(tol, "max_iters")
        if problem.job.family == "gaussian":
            return adelie.grpnet(X, adelie.glm.gaussian(y), **options)
        options |= {} if tol is None else {"irls_tol": tol}
        return adelie.grpnet(X, adelie.glm.binomial(y), **options)

    def answer(state: Any) -> Answer:
        return Answer(state.betas.toarray())

    return Runner(version("adelie"), fit, first_tol=1e-14, gap_order=0.5, answer=answer)
