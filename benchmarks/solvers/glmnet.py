"""glmnet, in an R process that holds the data, and fits and times itself on request."""

import os
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Answer, Runner, least_error


def r_command(script: Path, *arguments: object) -> list[str]:
    return [os.environ.get("JAXREG_RSCRIPT", "Rscript"), *map(str, (script, *arguments))]


def prepare(problem: Problem) -> Runner:
    """A cross-validation is ``cv.glmnet`` for each ratio, and its paths on all rows are scored."""
    job, paths, (n, p) = problem.job, problem.paths(), problem.X.shape[-2:]
    exchange = Path(mkdtemp(), "numbers")
    with exchange.open("wb") as file:
        for path in paths:
            _numbers(path).tofile(file)
    settings = {
        "n": n,
        "p": p,
        "entries": problem.X.nnz if job.is_sparse else 0,
        "responses": paths[0].y.size // n,
        "lams": len(problem.lams),
        "paths": len(paths),
        "cv": job.call == "cv",
        "intercept": job.intercept,
        "options": job.options,
        "tuned": job.tuned,
    }
    family = "binomial" if job.family == "logistic" else job.family
    pairs = (f"{name}={int(value)}" for name, value in settings.items())
    command = r_command(Path(__file__).with_suffix(".R"), exchange, family, *pairs)
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(request: str) -> str:
        assert process.stdin and process.stdout
        print(request, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            raise RuntimeError("R stopped")
        return reply.strip()

    def answer(_: str) -> Answer:
        ask("coef")
        numbers = np.fromfile(exchange).reshape(problem.width, -1, 1 + p).transpose(1, 2, 0)
        return Answer(numbers[:, 1:], numbers[:, 0])

    if (version := ask("version")) == "missing":
        raise ModuleNotFoundError("R has no package glmnet")
    return Runner(
        version,
        lambda tol: ask(str(tol or "defaults")),
        first_tol=1e-14,
        gap_order=0.5,
        answer=answer,
        remark=lambda _: least_error(float(ask("error"))) if job.call == "cv" else "",
        own_seconds=float,
        pid=process.pid,
    )


def _numbers(path: Problem) -> Array:
    """One path's inputs, in the order in which glmnet.R reads them."""
    X = path.X
    arrays = [X.data, X.indices, X.indptr] if path.job.is_sparse else [X]
    arrays += [path.y, path.lams, path.l1_ratio]
    arrays += [path.weights, path.factor] if path.job.options else []
    arrays += [path.folds] if path.job.call == "cv" else []
    return np.concatenate([np.ravel(array, "F") for array in arrays], dtype=np.float64)
