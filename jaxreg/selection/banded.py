"""Banded ridge: a strength for each band of features and each target, by cross-validation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxreg.arrays import Numbers
from jaxreg.backend.control import for_each, if_any, repeat, scan, while_loop
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import put
from jaxreg.backend.programs import NEEDS_JAX, Work, program
from jaxreg.backend.way import xp
from jaxreg.derivatives.rules import with_model_derivatives
from jaxreg.faults import Faults, nan_where
from jaxreg.outputs.described import Described, Schema, pytree
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import ClosedForm, Setting
from jaxreg.pipeline.targets import of_targets
from jaxreg.problem.data import Data
from jaxreg.problem.sources import Groups
from jaxreg.problem.status import Status
from jaxreg.results import Fit, is_converged, shaped_like
from jaxreg.selection.choice import choose
from jaxreg.selection.curves import fit_fold, pooled, summarise
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.selection.ridge_folds import ridge_outcomes
from jaxreg.selection.ridge_sweep import REFIT_ELEMENTS, work
from jaxreg.solvers.plan import Controls, Plan

_FIRST_STRIDE = 1.0  # the length of the first gradient step, in the logarithms of the strengths
# The step length is multiplied by these after a step that lowers the error, and one that does not.
_LONGER, _SHORTER = 1.5, 0.3


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class BandedRidge(Described):
    """The result of :func:`banded_ridge`, as a pytree.

    Attributes:
        fit: The fit to all rows. Feature j's strength is its band's entry of ``band_lams``.
        band_lams: ``(B[, T])``, for the bands in the sorted order of their labels.
        error: ``([T])``: the cross-validated mean squared error at those strengths.
        status: The highest :class:`Status` among the fits behind the choice and the refit.
    """

    fit: Fit
    band_lams: Array
    error: Array
    status: Array

    @property
    def converged(self) -> Array:
        return is_converged(self.status)

    def predict(self, X: Numbers, *, offset: Numbers | None = None, unseen: str = "error") -> Array:
        """:meth:`Fit.predict`."""
        return self.fit.predict(X, offset=offset, unseen=unseen)

    def with_schema(self, schema: Schema) -> Self:
        return replace(self, schema=schema, fit=self.fit.with_schema(schema))

    def _linear(self) -> Any:
        return self.fit._linear()

    def __repr__(self) -> str:
        return f"BandedRidge(band_lams={self.band_lams.shape}, fit={self.fit!r})"


class Bands(NamedTuple):
    of_feature: Array  # (p,): each feature's band, numbered from 0
    candidates: Array  # (C, B): each candidate is a factor of lam for each band


class _Best(NamedTuple):
    """The best candidate and lam for each target, with their error and the folds' worst status."""

    candidate: Array
    lam: Array
    error: Array
    status: Array


def _work(
    data: Data, controls: Controls, folds: Splits | Blocks, bands: Bands, plan: Plan, steps: int
) -> Work:
    n_folds = folds.n_folds * len(bands.candidates)
    return NEEDS_JAX if steps else work(data, controls.count_lams(plan), n_folds)


@program("plan", "steps", work=_work)
def run(
    data: Data, controls: Controls, folds: Splits | Blocks, bands: Bands, *, plan: Plan, steps: int
) -> tuple[BandedRidge, Faults]:
    """Choose the strengths by cross-validation, and refit on all rows.

    The choice has no derivatives. The fit is differentiated with the chosen strengths held fixed.
    """
    fixed, controls, splits, bands = stop_gradient((data, controls, settle(folds, data), bands))
    groups = summarise(fixed, splits)
    best, faults = _search(fixed, controls, splits, groups, bands, plan)
    factors, error, status = bands.candidates[best.candidate].T, best.error, best.status
    if steps:
        factors, error = _refine_factors(fixed, controls, splits, bands, best, plan, steps)
    inputs = (
        data._replace(y=data.target_columns[0]),
        controls._replace(lams=best.lam),
        factors[bands.of_feature],
    )
    if steps:
        fit = _refit_by_target(*inputs, plan)
    else:
        fit = _refit_by_candidate(fixed, controls, groups, bands, best, plan)
        model, invalid = partial(_differentiable_fit, plan=plan), status == Status.INVALID_INPUT
        values = with_model_derivatives(
            (fit.coef, fit.intercept, fit.objective), model, inputs[0], inputs[1:], invalid
        )
        fit = replace(fit, coef=values[0], intercept=values[1], objective=values[2])
    result = BandedRidge(fit, factors * best.lam[None, :], error, xp.maximum(status, fit.status))
    return shaped_like(data.y, result), faults


def _search(
    data: Data, controls: Controls, splits: Splits, groups: Groups | None, bands: Bands, plan: Plan
) -> tuple[_Best, Faults]:
    """Cross-validate every candidate at every lam, and keep the best pair for each target."""
    lams = controls.lams
    if lams is None:
        lams = programs.choose_lams(data, Setting.of(data, plan, groups), controls, plan)[:, 0]
    grid, targets = lams.reshape(len(lams), -1), xp.arange(data.n_targets)

    def one_candidate(factors: Array) -> tuple[_Best, Faults]:
        own = data._replace(penalty_factor=factors[bands.of_feature])
        curves = pooled(
            own, splits, ridge_outcomes(own, splits, groups, grid[None], controls, plan, None)
        )
        every = xp.broadcast_to(grid, curves.mean.shape)
        index = choose(every[None], curves.mean[None], curves.se[None]).lams[0]
        status = xp.max(curves.fold_status, axis=(0, 1))
        return _Best(
            index, every[index, targets], curves.mean[index, targets], status
        ), curves.faults

    each, faults = for_each(one_candidate, bands.candidates)
    winner = xp.argmin(xp.nan_to_num(each.error, nan=xp.inf), axis=0)
    lam, error, status = (
        each.lam[winner, targets],
        each.error[winner, targets],
        xp.max(each.status, axis=0),
    )
    return _Best(
        winner, lam * nan_where(status == Status.INVALID_INPUT, lam), error, status
    ), faults


def _refit_by_candidate(
    data: Data, controls: Controls, groups: Groups | None, bands: Bands, best: _Best, plan: Plan
) -> Fit:
    """Refit on all rows. The targets that chose the same candidate share one decomposition."""
    order, numbers = xp.argsort(best.candidate), xp.arange(len(bands.candidates))
    ends = xp.sum(best.candidate[None, :] <= numbers[:, None], axis=1)
    size = max(min(REFIT_ELEMENTS // data.X.shape[1], -(-data.n_targets // len(numbers))), 1)

    def one_candidate(
        state: tuple[Array, Fit], candidate: tuple[Array, Array]
    ) -> tuple[tuple[Array, Fit], None]:
        factors, end = candidate

        def fit_chunks() -> Fit:
            own = data._replace(penalty_factor=factors[bands.of_feature])
            setting = cast(ClosedForm, Setting.of(own, plan, groups))

            def one_chunk(state: tuple[Array, Fit]) -> tuple[Array, Fit]:
                targets = order[xp.minimum(state[0] + xp.arange(size), end - 1)]
                part = (
                    of_targets(own, targets),
                    setting.of_targets(targets),
                    best.lam[targets][None],
                )
                found = programs.solve(*part, controls, plan)[0]
                fit = jax.tree.map(
                    lambda a, b: put(a, (..., targets), b[0], reuse=True), state[1], found
                )
                return state[0] + size, fit

            return while_loop(lambda state: state[0] < end, one_chunk, state)[1]

        return (end, if_any(end > state[0], fit_chunks, state[1])), None

    return scan(one_candidate, (0 * ends[0], _blank_fit(data)), (bands.candidates, ends))[0][1]


def _blank_fit(data: Data) -> Fit:
    def zeros(dtype: DTypeLike) -> Array:
        return xp.zeros(data.n_targets, dtype)

    coef, numbers = (
        xp.zeros((data.X.shape[1], data.n_targets), data.X.dtype),
        [zeros(data.X.dtype) for _ in range(6)],
    )
    return Fit(coef, *numbers, zeros(xp.int32), zeros(xp.int32), has_targets=True)  # type: ignore[call-arg, misc, arg-type]


def _refit_by_target(data: Data, controls: Controls, factors: Array, plan: Plan) -> Fit:
    """Refit on all rows, with separate penalty factors for each target."""
    data = data._replace(penalty_factor=factors)
    return programs.fit(data, controls, plan=replace(plan, path=False))[0]


def _differentiable_fit(
    data: Data, chosen: tuple[Controls, Array], plan: Plan
) -> tuple[Array, Array, Array]:
    fit = _refit_by_target(data, *chosen, plan)
    return fit.coef, fit.intercept, fit.objective


def _refine_factors(
    data: Data,
    controls: Controls,
    splits: Splits,
    bands: Bands,
    best: _Best,
    plan: Plan,
    steps: int,
) -> tuple[Array, Array]:
    """Refine each target's factors by gradient steps, and return them with their errors.

    A step is kept only if it lowers the cross-validated error.
    """

    def one_target(target: Array) -> tuple[Array, Array]:
        part, lam = of_targets(data, target[None]), best.lam[target].reshape(1, 1)
        groups = summarise(part, splits)

        def error_at(logs: Array) -> Array:
            own = part._replace(penalty_factor=jnp.exp(logs)[bands.of_feature])
            fold = partial(fit_fold, own, splits, groups, lam, controls, plan, None)
            outcomes = for_each(lambda number: fold(number)[1], jnp.arange(splits.n_folds))
            error = pooled(own, splits, outcomes).mean[0, 0]
            return jnp.where(jnp.any(outcomes.status != Status.CONVERGED), jnp.inf, error)

        def step(_: Array, state: tuple) -> tuple:
            (logs, error, slope), stride = state
            trial = logs - stride * jnp.nan_to_num(slope / jnp.max(jnp.abs(slope)))
            tried = trial, *jax.value_and_grad(error_at)(trial)
            helps = tried[1] < error
            longer = jnp.where(jnp.isinf(error), 1, jnp.where(helps, _LONGER, _SHORTER))
            return jax.tree.map(partial(jnp.where, helps), tried, state[0]), stride * longer.astype(
                lam.dtype
            )

        start, one = jnp.log(bands.candidates[best.candidate[target]]), jnp.ones((), lam.dtype)
        # The first pass has a zero gradient, and only evaluates the starting point.
        first = (start, one * jnp.inf, jnp.zeros_like(start)), one * _FIRST_STRIDE
        (logs, error, _), _ = repeat(steps + 1, step, first)
        return jnp.exp(logs), jnp.where(jnp.isinf(error), best.error[target], error)

    factors, errors = for_each(one_target, jnp.arange(data.n_targets))
    return factors.T, errors
