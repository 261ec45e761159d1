"""The peers and baselines that run on the host, each at its best ordinary setting.

X is put in Fortran order before the clock starts. A Gram matrix is formed on the clock.
"""

import os
import subprocess
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.problems import Array, Problem
from benchmarks.solvers.runner import Runner, stopping


def _on_host(problem: Problem, dtype: str) -> tuple[Array, Array, Array]:
    # Transposing first lets a device reorder a large X, which takes the host many seconds.
    X, y = (np.ascontiguousarray(array.T, dtype).T for array in (problem.X, problem.y))
    return X, y, problem.lams


def scikit_learn(problem: Problem, dtype: str) -> Runner:
    """``enet_path`` for each target, on one shared Gram matrix unless X is wide."""
    from sklearn.linear_model import enet_path

    X, y, lams = _on_host(problem, dtype)
    targets, grids = np.atleast_2d(y.T), np.atleast_2d(lams.T)

    def fit(tol: float | None) -> list[Array]:
        options = {
            "l1_ratio": problem.l1_ratio,
            "precompute": X.T @ X if problem.suits_gram else False,
            "check_input": False,
            "copy_X": False,
            **stopping(tol, "max_iter"),
        }
        return [
            enet_path(X, target, alphas=grid, Xy=moment, **options)[1]
            for target, grid, moment in zip(targets, grids, targets @ X, strict=True)
        ]

    return Runner(version("scikit-learn"), fit, coef=np.transpose)


def celer(problem: Problem, dtype: str) -> Runner:
    """``celer_path``, pruning its working sets as celer's estimators do."""
    from celer import celer_path

    X, y, lams = _on_host(problem, dtype)

    def fit(tol: float | None) -> Array:
        limits = {} if tol is None else {"tol": tol, "max_iter": 10_000}  # it allocates that many
        options = {"alphas": lams, "l1_ratio": problem.l1_ratio, "prune": True, **limits}
        return celer_path(X, y, "lasso", **options)[1].T

    return Runner(version("celer"), fit)


def skglm(problem: Problem, dtype: str) -> Runner:
    """Anderson-accelerated coordinate descent on working sets, after numba has compiled it."""
    from skglm import ElasticNet

    X, y, lams = _on_host(problem, dtype)

    def path(X: Array, lams: Array, tol: float | None) -> Array:
        stop = stopping(tol, "max_iter")
        model = ElasticNet(l1_ratio=problem.l1_ratio, fit_intercept=False, **stop)
        return model.path(X, y, lams)[1].T

    path(X[:, :5], lams[::33], 1e-10)
    return Runner(version("skglm"), lambda tol: path(X, lams, tol))


def adelie(problem: Problem, dtype: str) -> Runner:
    """``grpnet`` without its early exit. ``gaussian_cov`` is slower even where X is tall."""
    import adelie

    X, y, lams = _on_host(problem, dtype)
    common = {
        "alpha": problem.l1_ratio,
        "lmda_path": lams,
        "early_exit": False,
        "progress_bar": False,
        "n_threads": os.cpu_count() or 1,
    }

    def fit(tol: float | None) -> Any:
        options = common | stopping(tol, "max_iters")
        return adelie.grpnet(X, adelie.glm.gaussian(y), intercept=False, **options)

    return Runner(version("adelie"), fit, coef=lambda state: state.betas.toarray())


def glmnet(problem: Problem, dtype: str) -> Runner:
    """An R process that holds the data and fits on request; a request costs well under 1 ms."""
    X, y, lams = _on_host(problem, dtype)
    exchange = Path(mkdtemp(), "numbers")
    np.concatenate([X.ravel("F"), y, lams]).tofile(exchange)
    method = "covariance" if X.shape[0] > X.shape[1] else "naive"  # on a square X, naive wins
    script = Path(__file__).with_name("glmnet.R")
    arguments = (script, exchange, *X.shape, len(lams), problem.l1_ratio, method)
    process = subprocess.Popen(
        [os.environ.get("JAXREG_RSCRIPT", "Rscript"), *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def ask(request: str) -> str:
        assert process.stdin and process.stdout
        print(request, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            raise RuntimeError("R stopped")
        return reply.strip()

    def coef(_: str) -> Array:
        ask("coef")
        return np.fromfile(exchange).reshape(-1, X.shape[1])

    if (installed := ask("version")) == "missing":
        raise ModuleNotFoundError("R has no package glmnet")
    return Runner(installed, lambda tol: ask(str(tol or "defaults")), coef, pid=process.pid)


def numpy_sparse(method: baselines.Method, problem: Problem, dtype: str) -> Runner:
    problem = replace(problem, X=_on_host(problem, dtype)[0])
    return Runner(np.__version__, lambda tol: baselines.sparse_path(method, problem, tol or 1e-6))


def numpy_ridge(path: Callable[[Problem], Array], problem: Problem, dtype: str) -> Runner:
    return Runner(np.__version__, lambda _: path(problem))
