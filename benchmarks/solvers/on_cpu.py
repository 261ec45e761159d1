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
from benchmarks.solvers.runner import Runner, least_error, one_by_one, stopping


def on_host(problem: Problem, dtype: str) -> tuple[Array, Array, Array]:
    # Transposing first lets a device reorder a large X, which takes the host many seconds.
    X, y = (np.ascontiguousarray(array.T, dtype).T for array in (problem.X, problem.y))
    return X, y, problem.lams


def scikit_learn(problem: Problem, dtype: str) -> Runner:
    """``enet_path`` for each target, on one shared Gram matrix unless X is wide."""
    from sklearn.linear_model import enet_path

    if problem.X.ndim == 3 or np.ndim(problem.l1_ratio):
        return one_by_one(scikit_learn)(problem, dtype)
    X, y, lams = on_host(problem, dtype)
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

    return Runner(
        version("scikit-learn"), fit, lambda paths: np.transpose(paths if y.ndim == 2 else paths[0])
    )


def celer(problem: Problem, dtype: str) -> Runner:
    """``celer_path``, pruning its working sets as celer's estimators do."""
    from celer import celer_path

    X, y, lams = on_host(problem, dtype)

    def fit(tol: float | None) -> Array:
        limits = {} if tol is None else {"tol": tol, "max_iter": 10_000}  # it allocates that many
        options = {"alphas": lams, "l1_ratio": problem.l1_ratio, "prune": True, **limits}
        return celer_path(X, y, "lasso", **options)[1].T

    return Runner(version("celer"), fit)


def skglm(problem: Problem, dtype: str) -> Runner:
    """Anderson-accelerated coordinate descent on working sets, after numba has compiled it."""
    from skglm import ElasticNet

    X, y, lams = on_host(problem, dtype)

    def path(X: Array, lams: Array, tol: float | None) -> Array:
        stop = stopping(tol, "max_iter")
        model = ElasticNet(l1_ratio=problem.l1_ratio, fit_intercept=False, **stop)
        return model.path(X, y, lams)[1].T

    path(X[:, :5], lams[::33], 1e-10)
    return Runner(version("skglm"), lambda tol: path(X, lams, tol))


def adelie(problem: Problem, dtype: str) -> Runner:
    """``grpnet`` without its early exit. ``gaussian_cov`` is slower even where X is tall."""
    import adelie

    X, y, lams = on_host(problem, dtype)
    common = {
        "alpha": problem.l1_ratio,
        "lmda_path": lams,
        "early_exit": False,
        "progress_bar": False,
        "n_threads": os.cpu_count() or 1,
    }

    def fit(tol: float | None) -> Any:
        options = common | stopping(tol, "max_iters")
        if problem.family == "gaussian":
            return adelie.grpnet(X, adelie.glm.gaussian(y), intercept=False, **options)
        options |= {} if tol is None else {"irls_tol": tol}
        return adelie.grpnet(X, adelie.glm.binomial(y), intercept=False, **options)

    return Runner(version("adelie"), fit, coef=lambda state: state.betas.toarray())


def glmnet(problem: Problem, dtype: str, n_folds: int = 0) -> Runner:
    """An R process that holds the data and fits on request; a request costs well under 1 ms.

    With folds it runs ``cv.glmnet`` for each ratio, and its paths on all rows are scored.
    """
    paths, (n, p) = problem.paths(), problem.X.shape[-2:]
    exchange = Path(mkdtemp(), "numbers")
    with exchange.open("wb") as file:
        for path in paths:
            np.concatenate([path.X.ravel("F"), path.y, path.lams, [path.l1_ratio]]).tofile(file)
    method = "covariance" if n > p else "naive"  # on a square X, naive wins
    family = "binomial" if problem.family == "logistic" else problem.family
    script = Path(__file__).with_name("glmnet.R")
    arguments = (script, exchange, n, p, len(problem.lams), len(paths), n_folds, method, family)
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
        return np.fromfile(exchange).reshape(-1, p, len(paths))

    if (installed := ask("version")) == "missing":
        raise ModuleNotFoundError("R has no package glmnet")
    return Runner(
        installed,
        lambda tol: ask(str(tol or "defaults")),
        coef,
        remark=lambda _: least_error(float(ask("error"))) if n_folds else "",
        pid=process.pid,
    )


def numpy_sparse(method: baselines.Method, problem: Problem, dtype: str) -> Runner:
    problem = replace(problem, X=on_host(problem, dtype)[0])
    return Runner(np.__version__, lambda tol: baselines.sparse_path(method, problem, tol or 1e-6))


def numpy_ridge(path: Callable[[Problem], Array], problem: Problem, dtype: str) -> Runner:
    return Runner(np.__version__, lambda _: path(problem))
