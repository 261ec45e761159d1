"""Each library's time for a job at its default tolerance, and its path on all the rows."""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import Array
from benchmarks.race.jobs import N_LAMS, Job, pose


class Run(NamedTuple):
    seconds: float
    coef: Array  # (lams, features, classes)
    intercept: Array  # (lams, classes)


def call_jaxreg(job: Job) -> Any:
    import jaxreg

    family = jaxreg.Cox(ties="breslow") if job.family == "cox" else job.family
    if job.folds is None:
        return jaxreg.lasso_path(job.X, job.y, job.lams, family=family)
    return jaxreg.cross_validate(job.X, job.y, job.lams, family=family, folds=job.folds)


def first_call(job: Job) -> float:
    """Imports aside. Only the first call in a process means anything."""
    import jaxreg  # noqa: F401

    start, result = perf_counter(), call_jaxreg(job)
    seconds = perf_counter() - start
    if not np.all(result.converged):
        raise ArithmeticError("jaxreg did not converge")
    return seconds


def jaxreg_path(job: Job) -> tuple[Array, Array]:
    path = call_jaxreg(job._replace(folds=None))
    return path.coef.reshape(N_LAMS, job.X.shape[1], -1), path.intercept.reshape(N_LAMS, -1)


def glmnet(job: Job) -> Run:
    """The best of several calls, so that R's loading of code is left out."""
    (n, p), family = job.X.shape, {"logistic": "binomial"}.get(job.family, job.family)
    arrays = job.X, job.y, job.lams, np.empty(0) if job.folds is None else job.folds
    sizes = n, p, job.y.size // n, N_LAMS, int(job.folds is not None)
    with tempfile.TemporaryDirectory() as folder:
        file, script = Path(folder, "numbers"), Path(__file__).with_name("glmnet.R")
        np.concatenate([array.ravel("F") for array in arrays], dtype=float).tofile(file)
        subprocess.run(
            [
                os.environ.get("JAXREG_RSCRIPT", "Rscript"),
                *map(str, (script, file, family, *sizes)),
            ],
            check=True,
        )
        numbers = np.fromfile(file)
    path = numbers[1:].reshape(-1, N_LAMS, p + 1).transpose(1, 2, 0)
    return Run(numbers[0], path[:, 1:], path[:, 0])


def scikit_learn(job: Job) -> Run:
    """The best of three calls. Its path solver is for the squared loss."""
    from sklearn.linear_model import LassoCV, lasso_path
    from sklearn.model_selection import PredefinedSplit

    def path() -> Array:
        return lasso_path(job.X, job.y - job.y.mean(), alphas=job.lams)[1]

    def cross_validation() -> None:
        LassoCV(alphas=job.lams, cv=PredefinedSplit(job.folds)).fit(job.X, job.y)

    times = timeit.repeat(path if job.folds is None else cross_validation, number=1, repeat=3)
    return Run(min(times), path().T[..., None], np.full((N_LAMS, 1), job.y.mean()))


if __name__ == "__main__":
    family, shape, call, scale = sys.argv[1:]
    print(first_call(pose(family, shape, call, float(scale))))
