"""Fits and scores every fold.

The fit to all rows is treated as one more fold, so that the compiled program holds only one copy of
the solver.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import even_chunks, placeholder, scan, together
from jaxreg.backend.hints import stop_gradient, traced_once
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.designs.scaling import root
from jaxreg.faults import Faults, any_fault, fault_unless, fault_where, nan_where
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.sources import Groups, shares
from jaxreg.problem.status import Status
from jaxreg.results import Fit
from jaxreg.selection import survival
from jaxreg.selection.folds import Masks, Splits
from jaxreg.selection.measures import Error
from jaxreg.selection.relaxed import blends
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.scores import mean_error, predictor_of, summary_error
from jaxreg.solvers.plan import Controls, Plan

_MOST_KEPT = 2**20  # the most coefficients that the paths of several targets may keep
# The folds' Gram matrices may hold twice as many elements as X in all, or this many if X is small.
_SMALL_SUMMARY = 2**22
# Beyond this many elements, memory matters more than time, and the limit is half the size of X.
_LARGE_SUMMARY = 2**28


class Outcomes(NamedTuple):
    """What scoring one fold gives. For several folds, each array has a leading axis."""

    errors: Array  # (L, T)
    status: Array
    faults: Faults
    predictions: Array | None = None  # (test rows, L[, classes], T)


class Curves(NamedTuple):
    """The held-out errors on an (L, T) grid: those of each fold, their mean and its ``se``."""

    fold_error: Array  # (K, L, T)
    mean: Array
    se: Array
    fold_status: Array  # (K, L, T)
    faults: Faults
    predictions: Array | None  # (L, n[, classes], T)


def summarise(data: Data, splits: Splits) -> Groups | None:
    """Summarise each fold's test rows as a Gram matrix, from which the folds can be fitted.

    Returns None where that does not apply, or where the matrices would take too much memory.
    """
    n_rows, n_features = data.X.shape
    room = min(max(2 * data.X.size, _SMALL_SUMMARY), max(data.X.size // 2, _LARGE_SUMMARY))
    too_large = splits.n_folds * n_features**2 > room
    from_rows = data.is_least_squares and data.summary is None
    if isinstance(splits, Masks) or n_rows < n_features or too_large or not from_rows:
        return None
    return Groups.of(stop_gradient(data).rows, splits.members, splits.present)


def training_data(
    data: Data, splits: Splits, groups: Groups | None, fold: Array
) -> tuple[Data, Groups | None]:
    """The data and the summaries, with the weights that ``fold`` trains on."""
    training, others = data.row_weights * splits.training(fold), xp.arange(splits.n_folds) != fold
    return data._replace(weights=training), groups and groups._replace(
        weight=groups.weight * others
    )


def empty_fault(data: Data, training: Data) -> Faults:
    trains = xp.any(training.row_weights > 0) | ~xp.any(data.row_weights > 0)
    return fault_unless(1, "folds must each leave training rows with weight", trains)


def held_out_error(
    data: Data, splits: Splits, fold: Array, path: Fit, problem: NormalForm, error: Error
) -> Array:
    if data.loss.joins_rows:
        return survival.held_out(data, splits, fold, path, problem, error)
    rows, multiplier = splits.testing(fold)
    if data.summary is not None:
        return summary_error(path, problem, jax.tree.map(lambda array: array[rows], data.summary))
    weight = shares(shares(data.row_weights)[rows] * multiplier)
    tested = (array[rows] for array in (data.X, *data.target_columns))
    return mean_error(error, data.loss, path, problem, weight, *tested)


def fit_fold(
    data: Data,
    splits: Splits,
    groups: Groups | None,
    lams: Array,
    controls: Controls,
    plan: Plan,
    error: Error,
    fold: Array,
    predicts: bool = False,
    refit_shares: Array | None = None,
) -> tuple[Fit, Outcomes]:
    """Fit the path on one fold's training rows, and score it on the fold's test rows.

    ``refit_shares`` are values of ``relax``. With them, the last axis of each result holds all the
    targets for the first value, then all the targets for the second, and so on.
    """
    training, source = training_data(data, splits, groups, fold)
    setting = Setting.of(training, plan, source)
    path, faults = programs.solve(training, setting, lams, controls, plan)
    paths = [path]
    if refit_shares is not None:
        paths = blends(training, setting, path, controls, plan, refit_shares.ravel())
    tested = xp.minimum(fold, splits.n_folds - 1)
    score = partial(_scored, data, splits, tested, setting.problem, error, predicts)
    path, outcomes = jax.tree.map(
        lambda *parts: xp.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0],
        *((path, score(path)) for path in paths),
    )
    return path, outcomes._replace(faults=outcomes.faults | faults | empty_fault(data, training))


def _scored(
    data: Data,
    splits: Splits,
    fold: Array,
    problem: NormalForm,
    error: Error,
    predicts: bool,
    path: Fit,
) -> Outcomes:
    errors, status, faults = (
        held_out_error(data, splits, fold, path, problem, error),
        path.status,
        {},
    )
    if error == "auc":
        unranked = xp.isnan(errors) & (splits.tested_shares(data.row_weights)[fold] > 0)
        message = "error='auc' needs both classes among each fold's test rows"
        faults = fault_where(7, message, unranked)
        status = xp.where(unranked, Status.INVALID_INPUT, status).astype(xp.int32)
        errors = xp.where(xp.isnan(errors) & ~unranked, 0, errors)
    if not predicts:
        return Outcomes(errors, status, faults)
    rows, _ = splits.testing(fold)
    eta = predictor_of(path, problem)(data.X[rows], data.target_columns[1][rows])
    means = data.loss.mean(eta.swapaxes(-1, -2)).swapaxes(-1, -2)
    return Outcomes(errors, status, faults, means)


def fold_curves(
    data: Data,
    splits: Splits,
    groups: Groups | None,
    lams: Array,
    controls: Controls,
    plan: Plan,
    error: Error,
    folds_at_once: int = 1,
    tick: Callable[[Array], None] = lambda step: None,
    predicts: bool = False,
    refit_shares: Array | None = None,
) -> tuple[Curves, Fit]:
    """The error curves over the folds, and the path on all rows.

    The folds are fitted in steps of ``folds_at_once``. ``tick`` is called with the number of each
    step as it ends.
    """
    n_folds = splits.n_folds
    one_fold = partial(
        fit_fold,
        data,
        splits,
        groups,
        lams,
        controls,
        plan,
        error,
        predicts=predicts,
        refit_shares=refit_shares,
    )
    some_folds = traced_once(partial(together, one_fold))
    steps = xp.asarray(even_chunks(n_folds + 1, folds_at_once))

    def last_path(paths: Fit) -> Fit:
        return jax.tree.map(lambda array: array[-1], paths)

    def step(_: Fit, number: Array) -> tuple[Fit, tuple]:
        paths, outcome = some_folds(steps[number])
        tick(number)
        return last_path(paths), outcome

    blank = placeholder(lambda: last_path(some_folds(steps[0])[0]))
    whole, outcomes = scan(step, blank, xp.arange(len(steps)))
    by_fold = jax.tree.map(
        lambda a: a.reshape(-1, *a.shape[2:])[:n_folds], outcomes._replace(faults={})
    )
    return pooled(data, splits, by_fold._replace(faults=outcomes.faults), error), whole


def pooled(data: Data, splits: Splits, outcomes: Outcomes, error: Error = None) -> Curves:
    """Average the folds' errors, with each fold weighted by the weight of its test rows."""
    (errors, status, faults, predictions), weights = outcomes, data.row_weights
    weight = splits.tested_shares(shares(weights))
    tests = xp.any(weight > 0) | ~xp.any(weights > 0)
    own_faults = fault_unless(1, "folds must hold test rows with weight", tests)
    if error == "concordance":  # A fold with no pair to compare gets no weight.
        is_ranked = ~xp.all(xp.isnan(errors), axis=(1, 2))
        weight, errors = weight * is_ranked, xp.where(is_ranked[:, None, None], errors, 0)
        message = "error='concordance' needs an event with a survivor in some fold's test rows"
        own_faults |= fault_unless(7, message, xp.any(is_ranked))
    if isinstance(splits, Masks):
        masks = xp.concatenate([splits.train, splits.test])
        allowed = xp.isfinite(masks) & (masks >= 0)
        own_faults |= fault_unless(0, "folds must be finite and not negative", allowed)
    invalid = any_fault(own_faults, ())
    errors = errors * nan_where(invalid, errors)
    mean, se = _pool_errors(errors, shares(weight))
    errors = xp.where((weight > 0)[:, None, None], errors, xp.nan)
    status = xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32)
    predictions = None if predictions is None else splits.by_row(predictions).swapaxes(0, 1)
    return Curves(errors, mean, se, status, faults | own_faults, predictions)


def without_missing_optima(curves: Curves, whole_status: Array) -> Curves:
    """Set the error to NaN for each relaxed fit that has no optimum, in a fold or on all rows.

    Such a fit then cannot be chosen. An unpenalised refit on many features often separates the
    classes, so this is not reported as a failure, unless it happens at every lam of a curve.
    """
    is_excluded = xp.any(curves.fold_status == Status.NO_OPTIMUM, axis=0)
    is_excluded = is_excluded | (whole_status == Status.NO_OPTIMUM)
    is_excluded = is_excluded & ~xp.all(is_excluded, axis=0, keepdims=True)
    status = xp.where(is_excluded[None], Status.CONVERGED, curves.fold_status).astype(xp.int32)
    fold_error, mean, se = (
        xp.where(xp.broadcast_to(is_excluded, a.shape), xp.nan, a) for a in curves[:3]
    )
    return curves._replace(fold_error=fold_error, mean=mean, se=se, fold_status=status)


def keeps_path(data: Data, n_lams: int) -> bool:
    """Whether the result keeps the whole path. For many targets it would take too much memory."""
    return data.n_targets == 1 or n_lams * data.X.shape[1] * data.n_targets <= _MOST_KEPT


def selected(
    lams: Array,
    curves: Curves,
    at_edge: Array,
    fits: tuple[Fit, Fit],
    n_nonzero: Array,
    path: Fit | None,
) -> tuple[CrossValidation, Array]:
    """Build the result. Also returns the status of each fit that the result depends on.

    ``lams`` is (R, L, T), and the curves have a column for each ratio and target.
    """
    n_ratios, _, n_targets = lams.shape
    fold_status = by_ratio(curves.fold_status, n_ratios).reshape(-1, n_targets)
    invalid = xp.any(fold_status == Status.INVALID_INPUT, axis=0)

    def unless_invalid(fit: Fit) -> Fit:
        return replace(
            fit,
            coef=fit.coef * xp.broadcast_to(nan_where(invalid, lams), fit.coef.shape),
            status=xp.where(
                xp.broadcast_to(invalid, fit.status.shape), Status.INVALID_INPUT, fit.status
            ).astype(xp.int32),
        )

    best, simplest = map(unless_invalid, fits)
    status = xp.vstack([fold_status, best.status, simplest.status])
    mean, se, fold_error = (
        by_ratio(a, n_ratios) for a in (curves.mean, curves.se, curves.fold_error)
    )
    return CrossValidation(
        lams,
        mean,
        se,
        best,
        simplest,
        at_edge,
        xp.max(status, axis=0),
        fold_error,
        path=path and unless_invalid(path),
        n_nonzero=n_nonzero.astype(xp.int32),
        predictions=None if curves.predictions is None else by_ratio(curves.predictions, n_ratios),
    ), status


def by_ratio(array: Array, n_ratios: int) -> Array:
    """Reshape (..., R * T) to (R, ..., T), for R ratios and T targets."""
    return xp.moveaxis(array.reshape(*array.shape[:-1], n_ratios, -1), -2, 0)


def _pool_errors(errors: Array, share: Array) -> tuple[Array, Array]:
    """The folds' weighted mean, and its standard error, which is 0 for a single fold."""
    flat = errors.reshape(len(share), -1)
    mean = dot(share, flat)
    # Dividing by this keeps the squares from overflow and underflow.
    unit = stop_gradient(dot(share, xp.abs(flat)))
    variance = dot(share, ((flat - mean[None, :]) / xp.where(unit > 0, unit, 1)[None, :]) ** 2)
    se = unit * root(variance / xp.maximum(xp.sum(share > 0, dtype=share.dtype) - 1, 1))
    return mean.reshape(errors.shape[1:]), se.reshape(errors.shape[1:])
