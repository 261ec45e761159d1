"""The programs behind the public calls: build the problem, solve, report."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import even_chunks, if_any
from jaxreg.backend.hints import stop_gradient, stored, surely_zero
from jaxreg.backend.packing import LARGEST_COUNT
from jaxreg.backend.programs import Work, program
from jaxreg.backend.reductions import any_row, reduce_rows
from jaxreg.backend.way import is_at_once, xp
from jaxreg.certificate.verdict import reported_gap, reported_status
from jaxreg.derivatives.rules import is_differentiated
from jaxreg.derivatives.solution import Found
from jaxreg.designs.raw import has_square
from jaxreg.faults import Faults, any_fault, fault_where, nan_where
from jaxreg.losses.weighted import WeightedSquares
from jaxreg.pipeline import grid
from jaxreg.pipeline.choosing import of_least_norm, rounded_to, with_exact_zeros
from jaxreg.pipeline.settings import Setting
from jaxreg.pipeline.targets import controls_of, of_targets, over_targets
from jaxreg.problem.constraints import UNMET
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.row_checks import rss_by_rows
from jaxreg.problem.sources import Groups
from jaxreg.problem.status import Status
from jaxreg.results import Fit, remembered, shaped_like
from jaxreg.search.structured.outcome import tol_scale
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.plan import Controls, Plan, control_faults

_ERROR_MARGIN = 16


Finish = Callable[[Data, Setting, Fit, Controls], Fit]


def work(data: Data, controls: Controls, *_: Any, plan: Plan) -> Work:
    return plan.work(data, controls.count_lams(plan))


def widens(data: Data, *_: Any, plan: Plan) -> bool:
    """Whether a float32 call on the host computes in float64. Streamed moments are already rounded,
    and a closed form needs no search."""
    is_closed = plan.form.kind == "ridge" and plan.allows_closed_form(data)
    return data.summary is None and not is_closed


@program("plan", work=work, widens=widens)
def fit(data: Data, controls: Controls, *, plan: Plan) -> tuple[Fit, Faults]:
    """Prepare the problem, choose its lams and solve it."""
    if controls.lams is not None and plan.folds_weights_into_loss(data):
        loss, weights = WeightedSquares.of(data.weights)  # type: ignore[arg-type]
        data = data._replace(loss=loss, weights=weights)
    if data.has_own_options:
        return fit_then(data, controls, plan, lambda data, setting, path, controls: path)
    controls, setting = _as_path(controls, plan), Setting.of(data, plan)
    path, faults = solve(data, setting, choose_lams(data, setting, controls, plan), controls, plan)
    return _as_asked(path, data, plan), faults


def fit_then(data: Data, controls: Controls, plan: Plan, finish: Finish) -> tuple[Fit, Faults]:
    """:func:`fit` for targets that may have options of their own. ``finish`` is given each path,
    with axes for the lams and the targets."""
    controls = _as_path(controls, plan)

    def of_some(part: Data, setting: Setting, targets: Array | None) -> tuple[Fit, Faults]:
        own = controls if targets is None else controls_of(data, controls, targets)
        path, faults = solve(part, setting, choose_lams(part, setting, own, plan), own, plan)
        return finish(part, setting, path, own), faults

    path, faults = _by_options(of_some, data, plan)
    return _as_asked(path, data, plan), faults


def _as_path(controls: Controls, plan: Plan) -> Controls:
    """One lam is a path of length 1."""
    if plan.path or controls.lams is None:
        return controls
    return controls._replace(lams=controls.lams[None])


def _as_asked(path: Fit, data: Data, plan: Plan) -> Fit:
    """Without the axes for lams and targets, where the caller has none."""
    return shaped_like(data.y, path if plan.path else jax.tree.map(lambda a: a[0], path))


@program("plan", work=lambda data, plan: plan.work(data, 1), widens=widens)
def lam_max(data: Data, *, plan: Plan) -> tuple[Array, Faults]:
    def of_some(part: Data, setting: Setting, _: Array | None) -> tuple[Array, Faults]:
        return _rounded_up(setting.lam_max(part, plan), data), setting.problem.faults

    top, faults = _by_options(of_some, data, plan)
    return top.reshape(data.target_shape), faults


def _by_options(
    body: Callable[[Data, Setting, Array | None], tuple[Any, Faults]], data: Data, plan: Plan
) -> tuple[Any, Faults]:
    """All targets together, or one at a time if each has options of its own."""
    if not data.has_own_options:
        return body(data, Setting.of(data, plan), None)
    whole = None
    if (
        data.is_least_squares
        and data.summary is None
        and (data.weights is None or data.weights.ndim == 1)
        and (len(data.X) >= data.X.shape[1] or plan.design_kind(data) == "gram")
        and has_square(data.X)
    ):
        whole = jax.tree.map(lambda a: a[None], Groups.one(stop_gradient(data).rows))

    def one_target(_: Array, target: Array) -> tuple[Any, Faults]:
        part = of_targets(data, target)
        return body(part, Setting.of(part, plan, whole and whole.of_targets(target)), target)

    return over_targets(one_target, even_chunks(data.n_targets, 1))


def choose_lams(data: Data, setting: Setting, controls: Controls, plan: Plan) -> Array:
    """The caller's lams or the default grid, as (L, T)."""
    problem = setting.problem
    if controls.lams is not None:
        rows = controls.lams.reshape(len(controls.lams) if plan.path else 1, -1)
        return xp.broadcast_to(rows, (len(rows), len(problem.design.total)))

    if plan.form.kind == "ridge":
        span = setting.ridge_span(data, plan)
    else:
        span = grid.sparse_span(setting.lam_max(data, plan), data.n_counted, data.X.shape[1])
        if plan.form.kind == "elastic_net" and plan.may_be_ridge:
            choose = partial(xp.where, problem.l1_ratio == 0)
            span = jax.tree.map(choose, setting.ridge_span(data, plan), span)
    if controls.lam_min_ratio is not None:
        span = span._replace(ratio=controls.lam_min_ratio[None])
    lams = grid.log_grid(span._replace(top=_rounded_up(span.top, data)), plan.n_lams)
    return lams.astype(data.X.dtype).astype(data.dtype)


def _rounded_up(lam: Array, data: Data) -> Array:
    """To the results' precision, so that the fit at a reported ``lam_max`` is still null."""
    if data.X.dtype == data.dtype:
        return lam
    return (lam * (1 + float(xp.finfo(data.X.dtype).eps))).astype(data.X.dtype).astype(data.dtype)


def solve(
    data: Data, setting: Setting, lams: Array, controls: Controls, plan: Plan
) -> tuple[Fit, Faults]:
    """The fits of an (L, T) grid, with both axes and with derivatives."""
    problem, (fixed_lams, controls) = setting.problem, stop_gradient((lams, controls))
    faults = problem.faults | control_faults(controls, fixed_lams, plan)
    invalid = any_fault(faults, lams.shape)
    safe_lams = xp.where(invalid, 1, fixed_lams)
    # If every lane is invalid, no step is taken, so the rest of a batch is not kept waiting.
    max_iter = any_row(~invalid.ravel()) * setting.iteration_limit(controls.max_iter)
    max_iter = max_iter if is_at_once() else xp.minimum(max_iter, LARGEST_COUNT)
    goal = Goal.at(controls.tol, max_iter.astype(xp.int32), is_differentiated((data, lams)))
    fixed, eps = stop_gradient(data), float(xp.finfo(data.X.dtype).eps)
    setting = setting.with_near_copies_marked(fixed, safe_lams)
    # For a lasso or an elastic net, this is `Iterative.solve`.
    solution = setting.solve(safe_lams, controls.init, goal, plan)
    tol = controls.tol
    if data.constraints:
        tol = tol * tol_scale(solution.objective).reshape(lams.shape)
        is_unmet = solution.status.reshape(lams.shape) == Status.INVALID_INPUT
        faults, invalid = faults | fault_where(8, UNMET, is_unmet), invalid | is_unmet
    has_offset = data.is_least_squares and data.offset is not None
    if (problem.design.holds_gram or has_offset) and data.summary is None:
        solution = _with_true_objective(solution, problem, fixed, controls.tol)
    if problem.design.has_corner and plan.form.kind != "ridge":
        solution = with_exact_zeros(problem, safe_lams, solution, controls.tol, eps)
    if data.X.dtype != data.dtype:
        solution = rounded_to(data.X.dtype, problem, safe_lams, solution, setting.objective)

    values, gap, status = _report(problem, solution, tol, invalid, data.X.dtype)
    found = Found(setting.problem, safe_lams, solution)
    coef, intercept, objective = setting.with_derivatives(values, data, lams, found, invalid, plan)
    if data.penalty_factor is not None and not data.is_structured:
        coef, intercept, gap = of_least_norm(
            data, plan.form, problem, safe_lams, (coef, intercept, gap), controls.tol
        )
    result = Fit(
        coef=coef.swapaxes(0, 1),
        intercept=intercept,
        lam=lams,
        l1_ratio=xp.broadcast_to(data.l1_ratio, lams.shape),
        objective=objective,
        deviance_explained=_explained(problem, solution.rss.reshape(lams.shape), invalid),
        gap=gap,
        n_iter=solution.n_iter.reshape(lams.shape).astype(xp.int32),
        status=status,
        family=plan.family,
        has_targets=True,
        **remembered(data, lams.shape),
    )
    return result, faults


def _with_true_objective(
    solution: Solution, problem: NormalForm, data: Data, tol: Array
) -> Solution:
    """A Gram matrix gives the objective as a difference of terms as large as the coefficients'
    squares. And a large ``y`` is rounded when its offset is subtracted."""
    coef = solution.coef
    error = xp.finfo(coef.dtype).eps * reduce_rows(sums=[coef**2])[0]
    if data.offset is not None:
        size = xp.abs(problem.targets.centre / problem.targets.norm)
        error = error + xp.finfo(coef.dtype).eps * xp.tile(size, len(error) // len(size))
    is_inaccurate = (error > tol / _ERROR_MARGIN) & (
        error > _ERROR_MARGIN * xp.finfo(coef.dtype).eps
    )
    by_rows = partial(rss_by_rows, data, problem.features, problem.targets, coef)
    rss = xp.where(is_inaccurate, if_any(is_inaccurate, by_rows, solution.rss), solution.rss)
    return solution._replace(rss=rss, objective=solution.objective + (rss - solution.rss) / 2)


def _explained(problem: NormalForm, deviance: Array, invalid: Array) -> Array:
    null = problem.null_deviance[None, :]
    return xp.where(null > 0, 1 - deviance / null, 0) * nan_where(invalid, deviance)


def _report(
    problem: NormalForm, solution: Solution, tol: Array, invalid: Array, dtype: DTypeLike
) -> tuple[tuple[Array, Array, Array], Array, Array]:
    """Coefficients, intercepts and objectives in the caller's units, then gaps and statuses."""
    solution = solution._replace(spectrum=None)
    solution = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], *invalid.shape), solution)
    coef, intercept = problem.restore(solution.coef)
    eps, classes = float(xp.finfo(dtype).eps), range(1, intercept.ndim - 1)
    gap = reported_gap(problem, solution.coef, solution.objective, solution.gap, tol, eps)
    is_finite = xp.isfinite(intercept.astype(dtype).sum(tuple(classes)) + gap + solution.objective)
    status = reported_status(problem, solution.status, gap, tol, is_finite, invalid)
    nan_if_invalid = stored(nan_where(invalid, coef))
    units = problem.objective_unit[None, :] * nan_if_invalid
    nan_if_invalid = xp.expand_dims(nan_if_invalid, classes)
    objective = solution.objective * units + problem.least_objective[None, :]
    if not surely_zero(invalid):
        coef, intercept = coef * nan_if_invalid[None], intercept * nan_if_invalid
    return (coef, intercept, objective), gap * units, status
