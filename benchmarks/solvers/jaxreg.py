"""jaxreg's public calls, outside ``jit``, with their input checks and their certificate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks.harness import Array
from benchmarks.harness.jobs import GROUP_SIZE, HUBER_DELTA, MCP_GAMMA, TWEEDIE_POWER
from benchmarks.harness.problem import Problem
from benchmarks.solvers import gradients
from benchmarks.solvers.runner import (
    TARGET_GAP,
    Adapter,
    Answer,
    Runner,
    least_error,
    one_by_one,
    refit,
)

Call = Callable[[Array, Array, Array, Any], Any]
"""jaxreg's result, from X, y, the lams and a tolerance."""

_FAMILIES = {
    "cox": jaxreg.Cox(ties="breslow"),
    "huber": jaxreg.Huber(HUBER_DELTA),
    "quantile": jaxreg.Quantile(0.5),
    "tweedie": jaxreg.Tweedie(TWEEDIE_POWER),
}


def at_once(problem: Problem) -> Runner:
    """On NumPy arrays, which starts no device."""
    if problem.job.call == "estimator":
        return _estimator(problem, "auto")
    return _runner(problem, public_call(problem), (problem.X, problem.y, problem.lams), at_once)


def compiled(problem: Problem, call: Call | None = None) -> Runner:
    """On arrays that are placed on the device before the clock starts.

    A SciPy matrix stays on the host, and runs at once. ``call`` stands in for the public call, if
    that was compiled ahead of time.
    """
    job = problem.job
    if job.is_sparse:
        return at_once(problem)
    if job.call == "estimator":
        return _estimator(problem, "compiled")
    if job.call == "loop":
        return one_by_one(compiled, replace(problem, job=replace(job, call="path")))
    if job.call == "gradient":
        return gradients.prepare(_lasso, problem, jaxreg.__version__, _first_tol(problem))

    arrays = problem.X, problem.y, problem.lams.astype(problem.X.dtype)
    arrays = jax.block_until_ready(jax.device_put(arrays))
    if call is not None:
        return _runner(problem, call, arrays, None)
    call = public_call(problem)

    def lower() -> dict[str, int]:
        return program_bytes(jax.jit(call).lower(*arrays, 1e-6).compile(), arrays[0])

    runner = _runner(problem, call, arrays, compiled)
    return replace(runner, device=arrays[0].device, program_bytes=lower)


def program_bytes(program: Any, X: Array) -> dict[str, int]:
    memory = program.memory_analysis()
    return {
        "X": X.nbytes,
        "temporaries": memory.temp_size_in_bytes,
        "results": memory.output_size_in_bytes,
    }


def public_call(problem: Problem) -> Call:
    """Separate problems are a ``vmap`` of the call for one, as are the targets of a "vmap" job."""
    job = problem.job
    options: dict[str, Any] = {"fit_intercept": job.intercept}
    if job.family != "gaussian":
        options["family"] = _FAMILIES.get(job.family, job.family)
    if job.options:
        options |= {"weights": problem.weights, "penalty_factor": problem.factor}
        options |= {"lower": 0, "standardize": True}
    if job.call in ("cv", "banded"):
        options |= (
            {"folds": problem.folds} if job.shuffle else {"folds": job.n_folds, "shuffle": False}
        )
    function = partial(_function(problem), **options)

    def call(X: Array, y: Array, lams: Array, tol: Any) -> Any:
        if job.call == "one":
            return function(X, y, lams[0], tol=tol)
        # Each of several ratios has its own grid, and jaxreg's default grids are the problem's.
        return function(X, y, lams=None if np.ndim(problem.l1_ratio) else lams, tol=tol)

    if problem.X.ndim == 3 or job.call == "vmap":
        return jax.jit(jax.vmap(call, (0 if problem.X.ndim == 3 else None, 1, 1, None)))
    return call


def _function(problem: Problem) -> Callable[..., Any]:
    job = problem.job
    if job.call == "banded":
        return partial(jaxreg.banded_ridge, bands=problem.bands, candidates=problem.candidates)
    if job.call == "loo":
        return jaxreg.ridge_loo
    if job.call == "cv":
        return partial(jaxreg.cross_validate, l1_ratio=problem.l1_ratio)
    if job.penalty == "group":
        groups = np.arange(problem.X.shape[1]) // GROUP_SIZE
        return partial(jaxreg.fit_path, penalty=jaxreg.penalties.Group(groups))
    if job.penalty == "multi-task":
        return partial(jaxreg.fit_path, penalty=jaxreg.penalties.MultiTask())
    if job.penalty == "mcp":
        return partial(jaxreg.fit_path, penalty=jaxreg.penalties.MCP(MCP_GAMMA))
    if job.l1_ratio == 0:
        return jaxreg.ridge if job.call == "one" else jaxreg.ridge_path
    if job.l1_ratio == 1:
        return jaxreg.lasso if job.call == "one" else jaxreg.lasso_path
    return partial(jaxreg.elastic_net_path, l1_ratio=problem.l1_ratio)


def _runner(problem: Problem, call: Call, arrays: tuple, adapter: Adapter | None) -> Runner:
    """A cross-validation is scored on the paths that ``adapter`` fits, or else on its refits."""
    job, (X, y, lams) = problem.job, arrays

    def fit(tol: float | None) -> tuple[Any, float | None]:
        return jax.block_until_ready(call(X, y, lams, tol)), tol

    def answer(outcome: tuple[Any, float | None]) -> Answer:
        result, tol = outcome
        if not np.all(result.converged):
            return Answer(np.nan)
        if job.call == "banded":
            return refit(result.fit.coef, 1.0, factor=np.asarray(result.band_lams)[problem.bands])
        if job.call in ("cv", "loo") and job.l1_ratio == 0:
            return refit(result.fit.coef, result.lam_min)._replace(intercept=result.fit.intercept)
        if job.call == "cv" and adapter is not None:
            paths = one_by_one(adapter, problem.without_folds())
            return paths.answer(paths.fit(tol))
        if job.call == "cv":
            fits = result.fit, result.fit_1se
            chosen = {"lams": np.array([f.lam for f in fits]), "l1_ratio": float(result.l1_ratio)}
            return Answer(np.array([f.coef for f in fits]), chosen=chosen)
        if problem.X.ndim == 3 or job.call == "vmap":
            return Answer(np.moveaxis(result.coef, 0, -1))
        return Answer(result.coef, result.intercept)

    def remark(outcome: tuple[Any, float | None]) -> str:
        return least_error(outcome[0].mean) if job.call in ("cv", "loo") else ""

    return Runner(jaxreg.__version__, fit, _first_tol(problem), answer=answer, remark=remark)


def _first_tol(problem: Problem) -> float:
    """Where the scorer has no dual, its measure is stricter than jaxreg's gap."""
    target = TARGET_GAP[problem.X.dtype.name]
    return target if problem.job.has_dual else target / 10


def _lasso(X: Array, y: Array, lam: Array, tol: float | None) -> Array:
    return jaxreg.lasso(X, y, lam, fit_intercept=False, tol=tol).coef


def _estimator(problem: Problem, way: Any) -> Runner:
    from jaxreg.sklearn import Lasso

    def fit(tol: float | None) -> Any:
        options: dict[str, Any] = {} if tol is None else {"tol": tol}
        with jaxreg.running(way):
            return Lasso(problem.lams[0], **options).fit(problem.X, problem.y)

    def answer(model: Any) -> Answer:
        return Answer(model.coef_, model.intercept_)

    return Runner(jaxreg.__version__, fit, _first_tol(problem), answer=answer)
