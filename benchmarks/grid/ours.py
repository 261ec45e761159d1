"""jaxreg's times for a job."""

import os
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks.grid.cells import (
    GROUP_SIZE,
    HUBER_DELTA,
    MCP_GAMMA,
    N_FOLDS,
    TWEEDIE_POWER,
    Cell,
    Job,
    pose,
)
from benchmarks.grid.scoring import has_no_dual, worst_gap
from benchmarks.problems import Array
from benchmarks.solvers import TARGET_GAP
from benchmarks.worker import peak_bytes

_FAMILIES = {
    "huber": jaxreg.Huber(HUBER_DELTA),
    "quantile": jaxreg.Quantile(0.5),
    "tweedie": jaxreg.Tweedie(TWEEDIE_POWER),
}
_QUICK = 2.0  # seconds, below which a time is the median of several


def call(job: Job, X: Array, y: Array) -> Any:
    cell = job.cell
    options: dict[str, Any] = {"fit_intercept": False, "tol": TARGET_GAP[X.dtype.name]}
    if has_no_dual(cell) and X.dtype == np.float64:
        options["tol"] /= 10  # the scorer's measure for these is stricter than the gap
    if cell.call == "banded":
        return jaxreg.banded_ridge(
            X,
            y,
            job.bands,
            job.lams,
            candidates=job.candidates,
            folds=N_FOLDS,
            shuffle=False,
            **options,
        )
    if cell.call == "loo":
        return jaxreg.ridge_loo(X, y, job.lams, **options)
    options["family"] = _FAMILIES.get(cell.family, cell.family)
    if cell.options:
        options |= {
            "weights": job.weights,
            "penalty_factor": job.factor,
            "lower": 0,
            "standardize": True,
        }
    if cell.call == "cv":
        return jaxreg.cross_validate(
            X, y, job.lams, l1_ratio=cell.l1_ratio, folds=N_FOLDS, shuffle=False, **options
        )
    penalties: dict[str, Any] = {
        "group": jaxreg.penalties.Group(np.arange(X.shape[1]) // GROUP_SIZE),
        "multi-task": jaxreg.penalties.MultiTask(),
        "mcp": jaxreg.penalties.MCP(MCP_GAMMA),
    }
    if cell.model in penalties:
        return jaxreg.fit_path(X, y, job.lams, penalty=penalties[cell.model], **options)
    name = "elastic_net" if cell.model == "net" else cell.model
    if cell.call == "path":
        return getattr(jaxreg, f"{name}_path")(X, y, job.lams, **options)
    return getattr(jaxreg, name)(X, y, job.lams[0], **options)


def _seconds(function: Callable[[], Any]) -> float:
    return timeit.timeit(lambda: jax.block_until_ready(function()), number=1)


def time_ours(cell: Cell, scale: float, dtypes: list[str]) -> dict[str, float]:
    """In a fresh process. A wrong answer raises."""
    jax.config.update("jax_enable_x64", True)
    job, figures = pose(cell, scale), {}
    arrays = {dtype: (job.X.astype(dtype), job.y.astype(dtype)) for dtype in dtypes}
    arrays = arrays if cell.draws else jax.device_put(arrays)  # SciPy's matrices run at once

    def check(dtype: str) -> None:
        result = call(job, *arrays[dtype])
        if not np.all(result.converged):
            raise ArithmeticError(f"{cell.name} did not converge in {dtype}")
        scored = dtype == "float64" and cell.call in ("one", "path") and cell.family != "quantile"
        if scored and not (gap := worst_gap(job, np.asarray(result.coef))) <= TARGET_GAP[dtype]:
            raise ArithmeticError(f"{cell.name} has a gap of {gap:.1e}")

    if "float64" in dtypes:
        figures["first answer"] = _seconds(partial(call, job, job.X, job.y))
    with ThreadPoolExecutor() as pool:  # the compilations overlap, and are not timed
        list(pool.map(check, dtypes))
    for dtype in dtypes:
        times = [_seconds(run := partial(call, job, *arrays[dtype]))]
        times += [_seconds(run) for _ in range(4 * (times[0] < _QUICK))]
        figures[dtype] = statistics.median(times)
    return figures | {"peak MB": (peak_bytes(os.getpid()) or np.nan) / 1e6}
