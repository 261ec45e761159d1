"""The compiled programs behind the public calls: build the problem, solve, report."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import grid
from jaxreg.problem.arguments import Data, Faults, any_fault, fault_unless, fault_where
from jaxreg.problem.batching import if_any
from jaxreg.problem.normal_form import Kind, Problem, build_problem
from jaxreg.problem.reductions import any_row
from jaxreg.problem.status import Status
from jaxreg.results import Fit
from jaxreg.solvers import blocks, spectral, textbook
from jaxreg.solvers.null import NullFit, null_fit
from jaxreg.solvers.rounds import Goal, Solution
from jaxreg.solvers.schedule import Schedule

DEFAULT_MAX_ITER = 100_000


@dataclass(frozen=True)
class Plan:
    """Everything that selects a compiled program, besides shapes and dtypes."""

    kind: Kind
    family: str
    fit_intercept: bool
    standardize: bool
    solver: str
    schedule: Schedule
    path: bool = True
    n_lams: int = 100


class Controls(NamedTuple):
    lams: Array | None  # (L,) or (L, T); for a single fit () or (T,)
    lam_min_ratio: Array | None
    tol: Array
    max_iter: Array
    init: Array | None  # shaped like one fit's coef, or like the path's


@partial(jax.jit, static_argnames="plan")
def fit(data: Data, controls: Controls, plan: Plan) -> tuple[Fit, Faults]:
    problem = build_problem(data, plan.kind, plan.fit_intercept, plan.standardize)
    closed_form = plan.kind == "ridge" and plan.solver == "auto" and problem.bounds is None
    null = None if closed_form else null_fit(problem, _may_have_free(data, plan), plan.schedule)
    spectrum = spectral.decompose(problem) if closed_form else None
    lams = _lams(data, problem, controls, plan, null, spectrum)

    faults = problem.faults | _control_faults(controls, lams, plan)
    invalid = any_fault(faults, lams.shape)
    safe_lams = jnp.where(invalid, 1, lams)
    # An invalid lane must not keep its neighbours waiting.
    max_iter = any_row(~invalid.ravel()) * (DEFAULT_MAX_ITER if closed_form else controls.max_iter)
    goal = Goal(controls.tol, max_iter, jnp.sqrt(controls.tol) / 10)
    if spectrum is not None:
        penalty, targets = problem.penalty(safe_lams), _lane_targets(lams)
        solution = spectral.solve(problem.design, penalty, spectrum, targets, goal, plan.schedule)
    else:
        assert null is not None
        solution = _iterate(problem, safe_lams, null, controls.init, goal, plan)
    return _report(problem, lams, solution, controls.tol, invalid, data.y.ndim == 2, plan), faults


@partial(jax.jit, static_argnames="plan")
def lam_max(data: Data, plan: Plan) -> tuple[Array, Faults]:
    problem = build_problem(data, plan.kind, plan.fit_intercept, plan.standardize)
    top = null_fit(problem, _may_have_free(data, plan), plan.schedule).lam_max
    top = jnp.where(any_fault(problem.faults, top.shape), jnp.nan, top)
    return top.reshape(data.y.shape[1:]), problem.faults


def _may_have_free(data: Data, plan: Plan) -> bool:
    """Standardising leaves a constant column unpenalised, and only an intercept removes it."""
    return data.penalty_factor is not None or (plan.standardize and not plan.fit_intercept)


def _lams(
    data: Data,
    problem: Problem,
    controls: Controls,
    plan: Plan,
    null: NullFit | None,
    spectrum: spectral.Spectrum | None,
) -> Array:
    """The caller's lams or the default grid, as (L, T)."""
    if controls.lams is not None:
        rows = controls.lams.reshape(len(controls.lams) if plan.path else 1, -1)
        return jnp.broadcast_to(rows, (len(rows), len(problem.design.total)))

    def ridge_span() -> grid.Span:
        return grid.ridge_span(problem, spectrum or spectral.decompose(problem))

    if null is None or plan.kind == "ridge":
        span = ridge_span()
    else:
        span = sparse = grid.sparse_span(null.lam_max, data.weights, data.X.shape)
        if plan.kind == "elastic_net":
            is_ridge = problem.l1_ratio == 0
            either = if_any(is_ridge, ridge_span, sparse)
            span = jax.tree.map(partial(jnp.where, is_ridge), either, sparse)
    if controls.lam_min_ratio is not None:
        span = span._replace(ratio=controls.lam_min_ratio)
    return grid.log_grid(span, plan.n_lams)


def _control_faults(controls: Controls, lams: Array, plan: Plan) -> Faults:
    name, ratio = "lams" if plan.path else "lam", controls.lam_min_ratio
    faults = fault_where(
        4, f"{name} must be finite and not negative", ~(jnp.isfinite(lams) & (lams >= 0))
    )
    faults |= fault_unless(
        0, "tol must be finite and not negative", jnp.isfinite(controls.tol) & (controls.tol >= 0)
    )
    faults |= fault_unless(0, "max_iter must not be negative", controls.max_iter >= 0)
    if ratio is not None:
        faults |= fault_unless(0, "lam_min_ratio must lie in (0, 1]", (ratio > 0) & (ratio <= 1))
    if controls.init is not None:
        faults |= fault_unless(0, "init holds NaN or infinity", jnp.isfinite(controls.init))
    return faults


def _lane_targets(lams: Array) -> Array:
    return jnp.asarray(np.arange(lams.size) % lams.shape[1])


def _iterate(
    problem: Problem, lams: Array, null: NullFit, init: Array | None, goal: Goal, plan: Plan
) -> Solution:
    penalty, (n_features, n_targets) = problem.penalty(lams), null.coef.shape
    starts = null.coef[:, None, :]
    if init is not None:
        starts = problem.normalise(init.reshape(-1, n_features, n_targets).swapaxes(0, 1))
    is_null = lams >= 0.999 * null.lam_max[None, :]
    if plan.solver == "auto":
        return blocks.solve(
            problem.design, penalty, lams, starts, null.coef, is_null, goal, plan.schedule
        )
    start = jnp.where(is_null[None], null.coef[:, None, :], starts).reshape(n_features, -1)
    design = problem.design.lanes(_lane_targets(lams))
    return textbook.solve(design, penalty, penalty.clip(start), goal, plan.solver == "fista")


def _report(
    problem: Problem,
    lams: Array,
    solution: Solution,
    tol: Array,
    invalid: Array,
    has_targets: bool,
    plan: Plan,
) -> Fit:
    """The solution in the caller's units and shapes."""
    solution = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], *lams.shape), solution)
    coef, intercept = problem.restore(solution.iterate.coef)
    gap = solution.gap + problem.intercept_rounding(solution.iterate.coef)
    gap *= any_row(problem.features.used)  # with nothing to fit, nothing was rounded
    overflowed = ~jnp.isfinite(intercept + gap + solution.objective)
    spoilt = overflowed | (problem.targets.used[None, :] & (gap > tol / 2))
    status = jnp.where(
        spoilt & (solution.status == Status.CONVERGED), Status.STALLED, solution.status
    )
    poison = jnp.where(invalid, jnp.nan, 1).astype(lams.dtype)
    units = problem.targets.norm[None, :] ** 2 * poison
    result = Fit(
        coef=coef.swapaxes(0, 1) * poison[:, None, :],
        intercept=intercept * poison,
        lam=lams,
        l1_ratio=jnp.broadcast_to(problem.l1_ratio, lams.shape),
        objective=solution.objective * units,
        gap=gap * units,
        n_iter=solution.iterate.n_iter,
        status=jnp.where(invalid, Status.INVALID_INPUT, status).astype(jnp.int32),
        family=plan.family,
        has_targets=has_targets,
    )
    kept = slice(None) if plan.path else 0, ..., slice(None) if has_targets else 0
    return jax.tree.map(lambda a: a[kept], result)
