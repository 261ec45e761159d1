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
from jaxreg.derivatives.rules import modelled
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
from jaxreg.selection.hat import Basis, Leftover, factorised
from jaxreg.selection.results import LeaveOneOut
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.plan import Controls, Plan, control_faults

_PASSES_SAVED = 16  # each error is made once, where a solver would make rounds of them


class Scores(NamedTuple):
    """Errors are in the normal form's units."""

    mean: Array
    se: Array
    gcv: Array
    df: Array
    least_slack: Array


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
    scores, sound = _measure(fixed_data, setting, fixed_lams, tol, invalid, at_once, plan)
    model = partial(_model, at_once=at_once, plan=plan)
    scores = modelled(scores, model, (data, lams), problem, invalid)
    spoilt = nan_where(invalid | ~sound, lams)
    mean, se, gcv = (a * problem.targets.norm[None, :] ** 2 * spoilt for a in scores[:3])

    choice = choose(lams[None], mean[None], se[None])
    chosen = xp.take_along_axis(lams, choice.lams, axis=0)
    chosen = chosen * nan_where(xp.any(invalid, axis=0), lams)[None, :]
    fits, _ = programs.solve(data, setting, chosen, controls, plan)
    status = xp.where(sound, Status.CONVERGED, Status.STALLED).astype(xp.int32)
    status = xp.vstack([status, fits.status])
    df = scores.df * nan_where(invalid, lams)
    result = LeaveOneOut(
        lams, mean, se, fits[0], fits[1], choice.at_edge, status.max(axis=0), gcv, df
    )
    return shaped_like(data.y, result), status, faults


@program("plan", work=partial(_work, chunk_size=None))
def residuals(data: Data, controls: Controls, *, plan: Plan) -> tuple[Array, Faults]:
    """(L, n, T): each row's residual when it is left out, or NaN where rounding decides it."""
    setting, targets = cast(ClosedForm, Setting.of(data, plan)), xp.arange(data.n_targets)
    problem, accuracy = setting.problem, Goal.accuracy_at(controls.tol)
    basis = Basis.of(data, problem, setting.spectrum, plan)

    def at(lam: Array) -> Array:
        quick = jax.tree.map(lambda a: a[:, 0], basis.leftover(lam[None], targets))
        is_rough = ~basis.resolves(lam, accuracy)
        residual, slack = if_any(
            is_rough, partial(factorised, data, problem, lam, targets, plan), quick
        )
        floor = xp.finfo(lam.dtype).eps / accuracy
        least = xp.where(basis.exact_rows(floor) & ~is_rough, 0, floor)
        return residual / xp.where((slack > least) & data.is_counted, slack, xp.nan)[:, None]

    return for_each(at, controls.lams) * problem.targets.norm[None, None, :], problem.faults


def _measure(
    data: Data,
    setting: ClosedForm,
    lams: Array,
    tol: Array,
    invalid: Array,
    at_once: int,
    plan: Plan,
) -> tuple[Scores, Array]:
    """(L, T) scores, by the spectrum where it is accurate, and whether they survived rounding."""
    problem, spectrum = setting.problem, setting.spectrum
    basis, weight = Basis.of(data, problem, spectrum, plan), shares(data.row_weights)
    accuracy = Goal.accuracy_at(tol)
    slack_floor = xp.finfo(lams.dtype).eps / accuracy
    is_exact = xp.all(basis.exact_rows(slack_floor) | (weight == 0))

    def some_targets(_: Array, targets: Array) -> tuple[tuple[Scores, Array], None]:
        own = lams[:, targets[0]]
        quick = summarise_rows(basis.leftover(own, targets), weight)
        trusted = is_exact | (quick.least_slack[:, 0] > slack_floor)
        trusted = trusted & basis.resolves(own, accuracy)
        trusted = trusted | xp.all(invalid[:, targets], axis=1)

        def mend(lam: Array, trusted: Array, quick: Scores) -> Scores:
            def slow() -> Scores:
                return summarise_rows(factorised(data, problem, lam, targets, plan), weight)

            return jax.tree.map(partial(xp.where, trusted), quick, if_any(~trusted, slow, quick))

        scores = for_each(lambda lane: mend(*lane), (own, trusted, quick))
        return (scores, trusted[:, None] | (scores.least_slack > slack_floor)), None

    return over_targets(some_targets, even_chunks(lams.shape[1], at_once))[0]


def _model(inputs: tuple[Data, Array], frozen: Problem, at_once: int, plan: Plan) -> Scores:
    (data, lams), weight = inputs, shares(inputs[0].row_weights)

    def some_targets(_: Array, targets: Array) -> tuple[Scores, None]:
        @jax.checkpoint
        def at(lam: Array) -> Scores:
            return summarise_rows(
                factorised(data, frozen, lam, targets, plan, is_derived=True), weight
            )

        return for_each(at, lams[:, targets[0]]), None

    return over_targets(some_targets, even_chunks(lams.shape[1], at_once))[0]


def summarise_rows(leftover: Leftover, weight: Array) -> Scores:
    """Each row is a fold."""
    residual, slack = leftover
    counted = xp.expand_dims(weight > 0, range(1, slack.ndim))
    n_rows = xp.sum(counted, dtype=weight.dtype)

    average = partial(row_mean, weight)
    errors = (residual / xp.where(slack > 0, slack, 1)[..., None]) ** 2
    errors = xp.where(counted[..., None] | xp.isfinite(errors**2), errors, 0)
    mean, free = average(errors), xp.sum(xp.where(counted, slack, 0), axis=0)[..., None]
    se = root(average((errors - mean[None]) ** 2) / (n_rows - 1))
    gcv = average(xp.where(counted[..., None], n_rows * residual / free[None], 0) ** 2)
    least_slack = xp.min(xp.where(counted, slack, 1), axis=0)[..., None]
    return Scores(*xp.broadcast_arrays(mean, se, gcv, n_rows - free, least_slack))
