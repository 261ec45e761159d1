"""Which peers can do a job, and the time of each at the loosest tolerance that is accurate."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import minimize
from sklearn import linear_model

from benchmarks.grid import other_peers, ridge_peers
from benchmarks.grid.cells import CELLS, HUBER_DELTA, N_FOLDS, Cell, Job, pose
from benchmarks.grid.scoring import worst_gap
from benchmarks.problems import Array
from benchmarks.solvers import TARGET_GAP

_UNLIMITED = 10**6
_QUICK = 0.7  # seconds, below which a time is the median of several


def scikit_learn(job: Job, tol: float) -> Array:
    (cell, X, y, lams, *_), n = job, len(job.y)
    common = {"fit_intercept": False, "tol": tol, "max_iter": _UNLIMITED}
    if cell.family == "quantile":
        return linear_model.QuantileRegressor(alpha=lams[0], fit_intercept=False).fit(X, y).coef_
    if cell.family == "poisson":
        return linear_model.PoissonRegressor(alpha=lams[0], **common).fit(X, y).coef_
    if cell.family != "gaussian":
        solver = "lbfgs" if cell.model == "ridge" else "liblinear"
        model = linear_model.LogisticRegression(
            C=1 / (n * lams[0]), l1_ratio=cell.l1_ratio, solver=solver, **common
        )
        return model.fit(X, y if y.ndim == 1 else y.argmax(axis=1)).coef_.T
    if cell.call == "cv":
        return linear_model.ElasticNetCV(
            l1_ratio=cell.l1_ratio, alphas=lams, cv=N_FOLDS, **common
        ).fit(X, y)
    if cell.options:
        X, y = X * np.sqrt(job.weights)[:, None] / job.strength, y * np.sqrt(job.weights)
    targets = np.ascontiguousarray(y.reshape(n, -1).T)
    gram = X.T @ X if n > X.shape[1] and len(lams) * len(targets) > 1 else False
    options = {
        "l1_ratio": cell.l1_ratio,
        "alphas": lams,
        "precompute": gram,
        "positive": cell.options,
    }
    options |= {"tol": tol, "max_iter": _UNLIMITED, "check_input": False, "copy_X": False}
    paths = [
        linear_model.enet_path(X, t, Xy=None if gram is False else X.T @ t, **options)[1]
        for t in targets
    ]
    return np.transpose(paths) / job.strength[:, None]


def l_bfgs(job: Job, tol: float) -> Array:
    """For Huber's loss with a fixed delta, which no estimator has."""

    def objective(coef: Array) -> tuple[float, Array]:
        slope = np.clip(miss := job.X @ coef - job.y, -HUBER_DELTA, HUBER_DELTA)
        value = np.mean(slope * (miss - slope / 2)) + job.lams[0] * coef @ coef / 2
        return value, slope @ job.X / len(miss) + job.lams[0] * coef

    options = {"gtol": tol, "ftol": 0}
    return minimize(
        objective, np.zeros(job.X.shape[1]), jac=True, method="L-BFGS-B", options=options
    ).x


def glmnet(job: Job, tol: float) -> tuple[float, Array]:
    """Timed within R."""
    cell, (n, p) = job.cell, job.X.shape
    with TemporaryDirectory() as folder:
        file, family = (
            Path(folder, "numbers"),
            {"logistic": "binomial"}.get(cell.family, cell.family),
        )
        held = (job.X.data, job.X.indices, job.X.indptr) if cell.draws else (job.X,)
        arrays = *held, job.y, job.lams, job.weights, job.factor
        np.concatenate([array.ravel("F") for array in arrays]).tofile(file)
        sizes = (
            n,
            p,
            job.y.size // n,
            len(job.lams),
            N_FOLDS * (cell.call == "cv"),
            int(cell.options),
            job.X.nnz if cell.draws else 0,
        )
        arguments = Path(__file__).with_name("glmnet.R"), file, family, *sizes, cell.l1_ratio, tol
        subprocess.run(
            [os.environ.get("JAXREG_RSCRIPT", "Rscript"), *map(str, arguments)],
            check=True,
            capture_output=True,
        )
        numbers = np.fromfile(file)
    return numbers[0], numbers[1:].reshape(job.width, -1, p).transpose(1, 2, 0)


def _timed(fit: Callable[[Job, float], Array]) -> Callable[[Job, float], tuple[float, Array]]:
    def run(job: Job, tol: float) -> tuple[float, Array]:
        start = time.perf_counter()
        result = fit(job, tol)
        return time.perf_counter() - start, result

    return run


_EXACT = (0.0,)
PEERS: dict[str, tuple[Callable, Array]] = {
    "scikit-learn": (_timed(scikit_learn), 10.0 ** -np.arange(3, 11)),
    "glmnet": (glmnet, 10.0 ** -np.arange(10, 21, 2)),
    "SciPy L-BFGS": (_timed(l_bfgs), 10.0 ** -np.arange(3, 11)),
    "adelie": (_timed(other_peers.adelie), 10.0 ** -np.arange(10, 21, 2)),
    "skglm": (_timed(other_peers.skglm), 10.0 ** -np.arange(6, 12)),
    "glum": (_timed(other_peers.glum), 10.0 ** -np.arange(4, 10)),
    "scikit-learn, multi-task": (_timed(other_peers.multi_task), 10.0 ** -np.arange(6, 12)),
    "NumPy": (_timed(ridge_peers.numpy_direct), _EXACT),
    "NumPy folds": (_timed(ridge_peers.numpy_folds), _EXACT),
    "himalaya": (_timed(ridge_peers.himalaya), _EXACT),
    "RidgeCV": (_timed(ridge_peers.scikit_learn_loo), _EXACT),
}


_SPECIALISTS = {
    "huber": ["SciPy L-BFGS"],
    "tweedie": ["glum"],
    "group": ["adelie", "skglm"],
    "mcp": ["skglm"],
    "multi-task": ["scikit-learn, multi-task"],
}


def peers_of(cell: Cell) -> list[str]:
    if cell.family == "gaussian" and cell.model == "ridge":
        folds = ["NumPy folds", "himalaya"]
        return {"cv": folds, "banded": folds, "loo": ["RidgeCV"]}.get(cell.call, ["NumPy"])
    if peers := _SPECIALISTS.get(cell.model) or _SPECIALISTS.get(cell.family):
        return peers
    has_estimator = cell.family == "gaussian" or cell.call == "one"
    # glmnet fits one target at a time.
    suits_glmnet = (
        cell.model != "ridge" and cell.family != "quantile" and cell.title != "one-lasso:"
    )
    suits_glmnet &= cell.width == 1 or cell.family == "multinomial"
    return ["scikit-learn"] * has_estimator + ["glmnet"] * suits_glmnet


def time_peer(name: str, cell: Cell, scale: float, limit: float) -> float:
    """Seconds, or infinity if the peer passes ``limit`` before it is accurate.

    Cross-validation uses the tolerance at which the path on all rows is accurate.
    """
    warnings.simplefilter("ignore")
    job, (run, tols) = pose(cell, scale), PEERS[name]
    if cell.model != "ridge" and not cell.draws:
        job = job._replace(X=np.asfortranarray(job.X))
    if name == "skglm":  # numba compiles it
        run(job._replace(lams=job.lams[:8]), tols[0])
    path = job._replace(cell=cell._replace(call="path")) if cell.call == "cv" else job
    tol = tols[0]
    for tol in tols if len(tols) > 1 and cell.family != "quantile" else ():
        seconds, coef = run(path, tol)
        whole = np.size(coef) == len(job.lams) * job.X.shape[1] * job.width
        if whole and worst_gap(job, coef) <= TARGET_GAP["float64"]:
            break
        if seconds > limit or tol == tols[-1]:
            return np.inf
    times = [run(job, tol)[0]]
    while len(times) < 3 and times[0] < _QUICK and name != "glmnet":
        times.append(run(job, tol)[0])
    return float(np.median(times))


def main() -> None:
    """Print one peer's time, in whichever Python has that peer."""
    name, number, scale, limit = sys.argv[1:]
    print(time_peer(name, CELLS[int(number)], float(scale), float(limit)))


if __name__ == "__main__":
    main()
