"""Exact leave-one-out errors of ridge."""

from functools import partial
from typing import NamedTuple, cast

import jax
from jax import Array

from jaxreg.backend.control import even_chunks, for_each, if_any
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.programs import Work, program
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.derivatives.rules import with_model_derivatives
from jaxreg.designs.scaling import root
from jaxreg.faults import Faults, any_fault, fault_unless, nan_where
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import ClosedForm, Setting
from jaxreg.pipeline.targets import CHUNK_ELEMENTS, over_targets
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.sources import shares
from jaxreg.problem.status import Status
from jaxreg.results import shaped_like
from jaxreg.selection.choice import choose
from jaxreg.selection.hat import Basis, LooTerms, factorised
from jaxreg.selection.results import LeaveOneOut
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.plan import Controls, Plan, control_faults

# Scales down the estimate of work: each error is computed once, and not in every round of a solver.
_PASSES_SAVED = 16


class Scores(NamedTuple):
    """The leave-one-out statistics at each lam. Errors are in the normal form's units."""

    mean: Array
    se: Array
    gcv: Array
    df: Array
    least_slack: Array  # 1 minus the largest leverage. Near 0, the errors are inaccurate.


def _work(data: Data, controls: Controls, plan: Plan, chunk_size: int | None) -> Work:
    errors = data.y.size * controls.count_lams(plan)
    return Work(min(data.X.shape) * (3 * data.X.size + errors), errors / _PASSES_SAVED)


@program("plan", "chunk_size", work=_work)
def run(
    data: Data, controls: Controls, *, plan: Plan, chunk_size: int | None
) -> tuple[LeaveOneOut, Array, Faults]:
    """The result, the status of each lam and refit, and the faults."""
    setting = cast(ClosedForm, Setting.of(data, plan))
    problem, lams = setting.problem, programs.choose_lams(data, setting, controls, plan)
    faults = problem.faults | control_faults(controls, lams, plan)
    enough = xp.sum(data.row_weights > 0) > 1
    faults |= fault_unless(2, "leave-one-out needs at least 2 rows with weight", enough)
    invalid = any_fault(faults, lams.shape)

    # Targets share their leverages only if they share their lams.
    shared = controls.lams is None or controls.lams.ndim == 1
    at_once = (chunk_size or CHUNK_ELEMENTS // (len(data.X) * len(lams))) if shared else 1
    fixed_data, fixed_lams, tol = stop_gradient((data, lams, controls.tol))
    scores, is_accurate = _compute_scores(
        fixed_data, setting, fixed_lams, tol, invalid, at_once, plan
    )
    model = partial(_differentiable_scores, at_once=at_once, plan=plan)
    scores = with_model_derivatives(scores, model, (data, lams), problem, invalid)
    nan_if_failed = nan_where(invalid | ~is_accurate, lams)
    mean, se, gcv = (a * problem.targets.norm[None, :] ** 2 * nan_if_failed for a in scores[:3])

    choice = choose(lams[None], mean[None], se[None])
    chosen = xp.take_along_axis(lams, choice.lams, axis=0)
    chosen = chosen * nan_where(xp.any(invalid, axis=0), lams)[None, :]
    fits, _ = programs.solve(data, setting, chosen, controls, plan)
    status = xp.where(is_accurate, Status.CONVERGED, Status.STALLED).astype(xp.int32)
    status = xp.vstack([status, fits.status])
    df = scores.df * nan_where(invalid, lams)
    result = LeaveOneOut(
        lams, mean, se, fits[0], fits[1], choice.at_edge, status.max(axis=0), gcv, df
    )
    return shaped_like(data.y, result), status, faults


@program("plan", work=partial(_work, chunk_size=None))
def residuals(data: Data, controls: Controls, *, plan: Plan) -> tuple[Array, Faults]:
    """The (L, n, T) leave-one-out residuals, with NaN where rounding makes one unreliable."""
    setting, targets = cast(ClosedForm, Setting.of(data, plan)), xp.arange(data.n_targets)
    problem, accuracy = setting.problem, Goal.accuracy_at(controls.tol)
    basis = Basis.of(data, problem, setting.spectrum, plan)

    def at(lam: Array) -> Array:
        quick = jax.tree.map(lambda a: a[:, 0], basis.loo_terms(lam[None], targets))
        is_inaccurate = ~basis.resolves(lam, accuracy)
        residual, slack = if_any(
            is_inaccurate, partial(factorised, data, problem, lam, targets, plan), quick
        )
        floor = xp.finfo(lam.dtype).eps / accuracy
        least = xp.where(basis.exact_rows(floor) & ~is_inaccurate, 0, floor)
        return residual / xp.where((slack > least) & data.is_counted, slack, xp.nan)[:, None]

    return for_each(at, controls.lams) * problem.targets.norm[None, None, :], problem.faults


def _compute_scores(
    data: Data,
    setting: ClosedForm,
    lams: Array,
    tol: Array,
    invalid: Array,
    at_once: int,
    plan: Plan,
) -> tuple[Scores, Array]:
    """The (L, T) scores, and whether each is accurate.

    They come from the eigendecomposition where that is accurate enough, and otherwise from a
    factorisation at each lam.
    """
    problem, spectrum = setting.problem, setting.spectrum
    basis, weight = Basis.of(data, problem, spectrum, plan), shares(data.row_weights)
    accuracy = Goal.accuracy_at(tol)
    slack_floor = xp.finfo(lams.dtype).eps / accuracy
    is_exact = xp.all(basis.exact_rows(slack_floor) | (weight == 0))

    def some_targets(_: Array, targets: Array) -> tuple[tuple[Scores, Array], None]:
        own = lams[:, targets[0]]
        quick = summarise_rows(basis.loo_terms(own, targets), weight)
        trusted = is_exact | (quick.least_slack[:, 0] > slack_floor)
        trusted = trusted & basis.resolves(own, accuracy)
        trusted = trusted | xp.all(invalid[:, targets], axis=1)

        def recompute_if_needed(lam: Array, trusted: Array, quick: Scores) -> Scores:
            def slow() -> Scores:
                return summarise_rows(factorised(data, problem, lam, targets, plan), weight)

            return jax.tree.map(partial(xp.where, trusted), quick, if_any(~trusted, slow, quick))

        scores = for_each(lambda lane: recompute_if_needed(*lane), (own, trusted, quick))
        return (scores, trusted[:, None] | (scores.least_slack > slack_floor)), None

    return over_targets(some_targets, even_chunks(lams.shape[1], at_once))[0]


def _differentiable_scores(
    inputs: tuple[Data, Array], frozen: Problem, at_once: int, plan: Plan
) -> Scores:
    """The same scores by differentiable solves, which are used only for derivatives."""
    (data, lams), weight = inputs, shares(inputs[0].row_weights)

    def some_targets(_: Array, targets: Array) -> tuple[Scores, None]:
        @jax.checkpoint
        def at(lam: Array) -> Scores:
            return summarise_rows(
                factorised(data, frozen, lam, targets, plan, differentiable=True), weight
            )

        return for_each(at, lams[:, targets[0]]), None

    return over_targets(some_targets, even_chunks(lams.shape[1], at_once))[0]


def summarise_rows(terms: LooTerms, weight: Array) -> Scores:
    """The scores from the residuals and slacks. For the standard error, each row is one fold."""
    residual, slack = terms
    counted = xp.expand_dims(weight > 0, range(1, slack.ndim))
    n_rows = xp.sum(counted, dtype=weight.dtype)

    average = partial(row_mean, weight)
    errors = (residual / xp.where(slack > 0, slack, 1)[..., None]) ** 2
    errors = xp.where(counted[..., None] | xp.isfinite(errors**2), errors, 0)
    mean, residual_df = average(errors), xp.sum(xp.where(counted, slack, 0), axis=0)[..., None]
    se = root(average((errors - mean[None]) ** 2) / (n_rows - 1))
    gcv = average(xp.where(counted[..., None], n_rows * residual / residual_df[None], 0) ** 2)
    least_slack = xp.min(xp.where(counted, slack, 1), axis=0)[..., None]
    return Scores(*xp.broadcast_arrays(mean, se, gcv, n_rows - residual_df, least_slack))
