"""The program behind ``constrained``: a search for the lam whose fit just meets the bound."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
from jax import Array

from jaxreg.backend.control import while_any
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.programs import program
from jaxreg.backend.way import xp
from jaxreg.derivatives.rules import root, with_derivatives_of, with_model_derivatives
from jaxreg.designs import raw
from jaxreg.faults import Faults, any_fault, fault_where, nan_where
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.problem.data import Data
from jaxreg.problem.sources import shares
from jaxreg.problem.status import Status
from jaxreg.results import Fit, remembered, shaped_like
from jaxreg.solvers.plan import Controls, Plan, control_faults

T = TypeVar("T")

_MOST_TRIALS = 100
_USUAL_TRIALS = 15  # only for estimating the work
_STRIDE = 10  # the factor between successive lams, until two of them bracket the solution
# Once lam is below this fraction of the first one tried, every second trial is at lam = 0, in case
# the bound is not active.
_NEAR_ZERO = 2e-3


class _Trial(NamedTuple):
    """A penalised fit for each target."""

    lam: Array
    size: Array  # the fit's penalty at lam = 1, which is what the bound limits
    coef: Array  # (p, T)
    intercept: Array
    objective: Array
    deviance_explained: Array
    gap: Array
    status: Array


Attempt = Callable[[Array, Array], tuple[_Trial, Array]]
"""A function that takes lams and a warm start, and returns the fits and their iteration counts."""


class _Search(NamedTuple):
    """The state of the search for each target. A trial is *inside* if it satisfies the bound."""

    inside: _Trial  # the feasible trial with the smallest lam. That lam is infinite at first.
    outside_lam: Array  # the largest lam whose fit was infeasible, or 0 if there is none yet
    # (2, T): the penalty's distance from its aim at the inside and the outside end of the bracket,
    # after any halving by the Illinois rule.
    misses: Array
    was_inside: Array  # whether the last trial was feasible
    lam: Array  # to try next
    n_iter: Array
    n_trials: Array
    live: Array  # whether this target is still searching


def penalty_of(data: Data, coef: Array, sd: Array | None) -> Array:
    """The penalty at ``lam = 1``, for each target. Pass the columns' ``sd`` to standardise."""
    coef, n_targets = coef.reshape(len(coef), -1), coef.shape[-1]
    size = xp.abs(coef if sd is None else coef * sd[:, None])
    each = size * (data.l1_ratio + (1 - data.l1_ratio) * size / 2)
    if data.penalty_factor is not None:
        factor = xp.broadcast_to(data.penalty_factor, len(coef))[:, None]
        each = each * xp.where(xp.isinf(factor) & (coef == 0), 0, factor)
    return xp.sum(each.reshape(-1, n_targets), axis=0)


@program("plan", work=lambda data, *_, plan: plan.work(data, _USUAL_TRIALS), widens=programs.widens)
def meet_bound(data: Data, bound: Array, controls: Controls, *, plan: Plan) -> tuple[Fit, Faults]:
    l1_ratio, bound = data.l1_ratio, xp.broadcast_to(bound, data.n_targets)
    # A bound of 0 forces the penalised coefficients to 0. Ridge gets there at no finite lam, so the
    # lasso is solved in its place, which gives the same fit.
    is_zero_ridge = (bound == 0) & (l1_ratio == 0)
    faults = fault_where(
        4,
        "with l1_ratio=0, a bound of 0 must hold for all targets or none",
        xp.any(is_zero_ridge) & ~xp.all(is_zero_ridge),
    )
    data = data._replace(l1_ratio=xp.where(xp.all(is_zero_ridge), 1, l1_ratio))
    fixed, fixed_bound, controls = stop_gradient((data, bound, controls))
    setting = Setting.of(data, plan)
    problem = setting.problem
    measure = partial(penalty_of, fixed, sd=problem.features.sd if plan.form.standardize else None)

    nearest = xp.clip(xp.zeros_like(fixed.X[0]), fixed.lower, fixed.upper)
    shape = (len(nearest), *data.y.shape[1:-1], len(bound))
    nearest = xp.broadcast_to(xp.expand_dims(nearest, range(1, len(shape))), shape)
    faults |= problem.faults | control_faults(controls, xp.zeros_like(bound)[None], plan)
    faults |= fault_where(0, "bound must not be negative or NaN", ~(bound >= 0))
    faults |= fault_where(
        4, "lower and upper allow no coefficients within bound", measure(nearest) > bound
    )
    invalid = any_fault(faults, (1, len(bound)))[0]

    def attempt(lam: Array, start: Array) -> tuple[_Trial, Array]:
        # The search needs the penalty to more digits than a fit within tol would give.
        tight = controls._replace(tol=controls.tol / 1000, init=start)
        fit = programs.solve(fixed, setting, lam[None], tight, plan)[0][0]
        parts = fit.coef, fit.intercept, fit.objective, fit.deviance_explained, fit.gap, fit.status
        return _Trial(lam, measure(fit.coef), *parts), fit.n_iter

    null, top = problem.null_deviance * problem.objective_unit / 2, setting.lam_max(fixed, plan)
    # Start from a lam whose fit is feasible. If lam_max is infinite, use the fact that
    # `lam * penalty` is at most the null objective at any solution.
    first = xp.where(xp.isfinite(top), top, problem.objective_unit / 2 / fixed_bound)
    search = _find_lam(attempt, first, fixed_bound, controls.tol, ~invalid, shape)
    found = search.inside
    gap, status = _gap_and_status(
        found._replace(objective=found.objective - problem.least_objective),
        fixed_bound,
        null,
        controls.tol,
        fixed.l1_ratio,
    )

    nan_if_invalid = nan_where(invalid, gap)
    values = found.lam, found.coef, found.intercept, found.objective
    values = jax.tree.map(
        lambda array: array * xp.broadcast_to(nan_if_invalid, array.shape), values
    )
    model, frozen = partial(_differentiable_fit, plan=plan), (setting, found, controls)
    lam, coef, intercept, objective = with_model_derivatives(
        values, model, (data, bound), frozen, invalid
    )
    fit = Fit(
        coef=coef,
        intercept=intercept,
        lam=xp.where(is_zero_ridge & (lam > 0), xp.inf, lam),
        l1_ratio=xp.broadcast_to(l1_ratio, lam.shape),
        objective=objective,
        deviance_explained=found.deviance_explained * nan_if_invalid,
        gap=gap * nan_if_invalid,
        n_iter=search.n_iter,
        status=xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32),
        family=plan.family,
        has_targets=True,
        **remembered(data, lam.shape),
    )
    return shaped_like(data.y, fit), faults


def _find_lam(
    attempt: Attempt, first: Array, bound: Array, tol: Array, valid: Array, shape: tuple[int, ...]
) -> _Search:
    """Search for the lam at which the fit's penalty equals ``bound``.

    The trial lam changes by factors of ``_STRIDE`` until two trials bracket the solution. False
    position with the Illinois rule then narrows the bracket.
    """
    margin = xp.maximum(tol / 64, 16 * xp.finfo(tol.dtype).eps)
    aim = bound * (1 - margin / 2)

    def choose(flag: Array, new: T, old: T) -> T:
        return jax.tree.map(lambda a, b: xp.where(xp.broadcast_to(flag, a.shape), a, b), new, old)

    def step(old: _Search) -> _Search:
        trial, n_iter = attempt(old.lam, xp.nan_to_num(old.inside.coef))
        is_inside = (trial.size <= bound) & (trial.status != Status.NO_OPTIMUM)
        inside = choose(is_inside, trial, old.inside)
        # An infeasible fit at lam = 0 leaves `outside_lam` at 0, which means "no bracket yet". With
        # wide data, another least-squares solution may still be feasible.
        outside_lam = xp.where(is_inside, old.outside_lam, old.lam)
        miss = xp.abs(trial.size - aim)
        kept = xp.where((is_inside == old.was_inside) & (old.outside_lam > 0), 0.5, 1)
        kept = old.misses * kept[None, :].astype(miss.dtype)
        misses = xp.where(xp.stack([is_inside, ~is_inside]), miss[None, :], kept)

        width = inside.lam - outside_lam
        between = inside.lam - width * misses[0] / (misses[0] + misses[1])
        lower = xp.where(is_inside & (old.lam <= _NEAR_ZERO * first), 0, inside.lam / _STRIDE)
        lam = xp.where(outside_lam > 0, between, lower)
        lam = xp.where(xp.isinf(inside.lam), old.lam * _STRIDE, lam)
        met = (inside.size >= bound * (1 - margin)) | (inside.lam == 0)
        closed = width <= 4 * xp.finfo(tol.dtype).eps * outside_lam
        live = ~met & ~closed & (old.n_trials < _MOST_TRIALS) & ~xp.isnan(trial.size)
        lam = xp.where(live, lam, old.lam)
        counts = old.n_iter + n_iter, old.n_trials + 1
        new = _Search(inside, outside_lam, misses, is_inside, lam, *counts, live)
        return choose(old.live, new, old)

    nan, zeros = xp.full_like(first, xp.nan), xp.zeros(first.shape, xp.int32)
    coef, status = xp.full(shape, xp.nan, nan.dtype), zeros + xp.int32(Status.STALLED)
    none = _Trial(xp.full_like(first, xp.inf), nan, coef, coef[0], nan, nan, nan, status)
    start = _Search(
        none, xp.zeros_like(first), xp.stack([nan, nan]), valid, first, zeros, zeros, valid
    )
    return while_any(lambda search: search.live, step, start)


def _gap_and_status(
    found: _Trial, bound: Array, null: Array, tol: Array, l1_ratio: Array
) -> tuple[Array, Array]:
    """The gap and the status of the constrained fit.

    By duality, the loss is within ``gap + lam (bound - penalty)`` of its constrained minimum.
    """
    slack = xp.where(found.lam > 0, bound - found.size, 0)
    gap = found.gap + found.lam * slack
    passed = gap <= tol * xp.where(null > 0, null, found.objective)
    passed = passed & ((gap <= xp.sqrt(tol) * found.objective) | (found.lam * l1_ratio == 0))
    passed = passed & (slack <= xp.sqrt(tol) / 10 * bound)
    status = xp.where(passed, Status.CONVERGED, Status.STALLED)
    return gap, xp.where(found.status == Status.MAX_ITER, Status.MAX_ITER, status)


def _differentiable_fit(inputs: tuple[Data, Array], frozen: tuple, plan: Plan) -> tuple[Array, ...]:
    """The constrained fit as a differentiable function of the data and the bound.

    If the bound is active, lam is differentiated implicitly as the root of ``penalty - bound``.
    Otherwise lam stays at 0.
    """
    found = frozen[1]
    slope = partial(_excess, plan=plan)
    along = partial(slope, stop_gradient(inputs), frozen)
    fall = -jax.jvp(along, (found.lam,), (xp.ones_like(found.lam),))[1]
    inverse_slope = xp.where(found.lam > 0, 1 / fall, 0)
    lam = root(
        lambda inputs, frozen, lam: slope(inputs, frozen[0], lam),
        lambda frozen, rhs: frozen[1] * rhs,
        inputs,
        (frozen, stop_gradient(inverse_slope)),
        found.lam,
    )
    fit = _refit(inputs[0], frozen, lam, plan)
    return lam, fit.coef, fit.intercept, fit.objective


def _excess(inputs: tuple[Data, Array], frozen: tuple, lam: Array, plan: Plan) -> Array:
    """The fit's penalty minus the bound, as a differentiable function. It is 0 where lam is 0."""
    (data, bound), found = inputs, frozen[1]
    sd = raw.measure(data.X, shares(data.row_weights), True).sd if plan.form.standardize else None
    coef = with_derivatives_of(found.coef, _refit(data, frozen, lam, plan).coef)
    return xp.where(found.lam > 0, penalty_of(data, coef, sd) - bound, 0)


def _refit(data: Data, frozen: tuple, lam: Array, plan: Plan) -> Fit:
    """Solve again from the fit that was found, only to give that fit its derivatives."""
    setting, found, controls = frozen
    if not data.is_least_squares:
        # `init` holds no intercept, so for other losses the solver has to find it again.
        warm = controls._replace(init=found.coef)
        return programs.solve(data, setting, lam[None], warm, plan)[0][0]
    # Least squares needs no steps, so use the solver that has the least code to compile.
    idle = controls._replace(init=found.coef, max_iter=xp.zeros_like(controls.max_iter))
    return programs.solve(data, setting, lam[None], idle, replace(plan, solver="fista"))[0][0]
