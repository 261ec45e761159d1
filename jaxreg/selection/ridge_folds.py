"""Ridge's held-out errors from one decomposition for each fold, without its coefficients."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import even_chunks, for_each, if_any
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import platform, xp
from jaxreg.derivatives.rules import modelled
from jaxreg.designs.interface import Chain
from jaxreg.faults import any_fault, nan_where
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import ClosedForm, Setting
from jaxreg.pipeline.targets import CHUNK_ELEMENTS, of_targets, over_targets
from jaxreg.problem.data import Data
from jaxreg.problem.sources import Groups, shares
from jaxreg.problem.status import Status
from jaxreg.selection.curves import (
    Outcomes,
    empty_fault,
    fit_fold,
    held_out_error,
    summarise,
    training_data,
)
from jaxreg.selection.folds import Masks, Splits
from jaxreg.selection.scores import Error, row_errors
from jaxreg.solvers.plan import Controls, Plan, control_faults
from jaxreg.solvers.spectral import Inverse

CACHED_ELEMENTS = 2**21  # in a chunk's largest array: more would wait for memory

Scorer = Callable[[Array, Array], Array]
"""From (k, L, chunk) weights of the eigenvectors, and the chunk's targets, to (L, chunk) errors."""


def ridge_outcomes(
    data: Data,
    splits: Splits,
    groups: Groups | None,
    lams: Array,
    controls: Controls,
    plan: Plan,
    error: Error,
    chunk_size: int | None = None,
    tick: Callable[[Array], None] = lambda fold: None,
) -> Outcomes:
    """``lams`` is (K, L, T), and any axis but L may have length 1 if the lams are shared."""
    fixed, fixed_splits, fixed_lams, controls = stop_gradient((data, splits, lams, controls))

    def one_fold(fold: Array) -> Outcomes:
        training, source = _training(fixed, fixed_splits, groups, fold)
        setting = cast(ClosedForm, Setting.of(training, plan, source))
        own = fixed_lams[fold % len(lams)]
        errors = _by_spectrum(fixed, fixed_splits, groups, fold, setting, own, error, chunk_size)
        trusted = setting.resolves(own, training.n_counted - plan.form.fit_intercept, controls.tol)

        own = xp.broadcast_to(own, errors.shape)
        faults = (
            setting.problem.faults
            | control_faults(controls, own, plan)
            | empty_fault(fixed, training)
        )
        invalid = any_fault(faults, own.shape)

        def mend(lam: Array, doubted: Array, quick: Array) -> tuple[Array, Array]:
            def slowly() -> tuple[Array, Array]:
                path, _ = programs.solve(training, setting, lam[None], controls, plan)
                return held_out_error(fixed, fixed_splits, fold, path, setting.problem, error)[
                    0
                ], path.status[0]

            return if_any(doubted, slowly, (quick, xp.zeros(lam.shape, xp.int32)))

        errors, status = for_each(lambda lane: mend(*lane), (own, ~(trusted | invalid), errors))
        tick(fold)
        status = xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32)
        return Outcomes(errors * nan_where(invalid, errors), status, faults)

    errors, status, faults = for_each(one_fold, xp.arange(splits.n_folds))
    model, invalid = partial(_model, plan=plan, error=error), status == Status.INVALID_INPUT
    masks = splits if isinstance(splits, Masks) else None  # which alone have derivatives
    errors = modelled(errors, model, (data, lams, masks), (fixed_splits, controls), invalid)
    return Outcomes(errors, status, faults)


def _training(
    data: Data, splits: Splits, groups: Groups | None, fold: Array
) -> tuple[Data, Groups | None]:
    """Wide data drops the test rows, since a decomposition takes the cube of their number."""
    (n_rows, n_features), n_folds = data.X.shape, splits.n_folds
    is_wide = n_rows < n_features and data.summary is None
    if isinstance(splits, Masks) or not is_wide or splits.members[1:].size >= n_rows:
        return training_data(data, splits, groups, fold)
    others = (fold + 1 + xp.arange(n_folds - 1)) % n_folds
    rows, (Y, offset) = splits.members[others].ravel(), data.target_columns
    weights = data.row_weights[rows] * splits.present[others].ravel()
    offset_rows = None if data.offset is None else offset[rows]
    return data._replace(X=data.X[rows], y=Y[rows], offset=offset_rows, weights=weights), None


def _by_spectrum(
    data: Data,
    splits: Splits,
    groups: Groups | None,
    fold: Array,
    setting: ClosedForm,
    lams: Array,
    error: Error,
    chunk_size: int | None,
) -> Array:
    problem, spectrum = setting.problem, setting.spectrum
    rows, multiplier = splits.testing(fold)
    # A summary's error is a difference of large terms, which float32 would blur.
    if groups is not None and error is None and lams.dtype == np.float64:
        score = _on_summary(jax.tree.map(lambda array: array[fold][None], groups), setting)
    elif data.summary is None:
        weight = shares(shares(data.row_weights)[rows] * multiplier)
        score = _on_rows(data, rows, weight, setting, len(lams), error)
    else:
        score = _on_summary(jax.tree.map(lambda array: array[rows], data.summary), setting)
    along = dot(spectrum.vectors.T, problem.design.smaller_target(spectrum.scale))

    def some_targets(_: Array, targets: Array) -> tuple[Array, None]:
        own = lams if lams.shape[1] == 1 else lams[:, targets]
        filters = Inverse.at(
            problem.design, spectrum, own.ravel(), spectrum.damps(own.ravel())
        ).filters
        return score(filters.reshape(-1, *own.shape) * along[:, targets][:, None], targets), None

    room = CHUNK_ELEMENTS if platform() == "accelerator" else CACHED_ELEMENTS
    at_once = chunk_size or room // (len(lams) * max(len(along), len(multiplier)))
    return over_targets(some_targets, even_chunks(data.n_targets, at_once))[0]


def _on_rows(
    data: Data, rows: Array | slice, weight: Array, setting: ClosedForm, n_lams: int, error: Error
) -> Scorer:
    (design, features, scaling, *_), (scale, _, vectors) = setting.problem, setting.spectrum
    tested = features.centred(data.X[rows]) / features.norm[None, :]
    factors = [design.to_smaller(scale, xp.where(weight[None, :] > 0, tested.T, 0)).T, vectors]
    if n_lams * data.n_targets > len(vectors):
        factors = [dot(*factors)]
    Y, offset = (array[rows] for array in data.target_columns)
    left = xp.where(weight[:, None] > 0, scaling.centred(Y - offset), 0)

    def score(weights: Array, targets: Array) -> Array:
        fitted = Chain(factors[::-1]).apply(weights.reshape(len(weights), -1))
        fitted = fitted.reshape(-1, *weights.shape[1:]) * scaling.norm[targets][None, None, :]
        if error is None:
            return row_mean(weight, (left[:, targets][:, None] - fitted) ** 2)
        level = scaling.centre[None, targets] + offset[:, targets]
        errors = row_errors(error, None, fitted + level[:, None], Y[:, targets])
        return row_mean(weight, xp.where(weight[:, None, None] > 0, errors, 0))

    return score


def _on_summary(group: Groups, setting: ClosedForm) -> Scorer:
    (_, features, scaling, *_), (scale, _, vectors) = setting.problem, setting.spectrum
    coef = (scale / features.norm)[:, None] * vectors  # of each eigenvector
    spread, design, own = group.features.sd.T * coef, group.designs, group.targets
    gram, moment = dot(spread.T, dot(design.gram[0], spread)), dot(spread.T, design.moment[0])
    centre, level = dot(features.centred_means(group.features), coef), scaling.centred_means(own)

    def score(weights: Array, targets: Array) -> Array:
        weights, norm = weights * scaling.norm[targets][None, None, :], own.norm[:, targets]
        flat = weights.reshape(len(weights), -1)
        slope = 2 * (moment[:, targets] * norm)[:, None] - dot(gram, flat).reshape(weights.shape)
        left = design.total[:, targets] * norm**2 - xp.sum(weights * slope, axis=0)
        bias = level[:, targets] - dot(centre, flat).reshape(left.shape)
        return xp.maximum(left, 0) + bias**2

    return score


def _model(inputs: tuple, frozen: tuple[Splits, Controls], plan: Plan, error: Error) -> Array:
    """The same errors by way of the coefficients, which have derivatives."""
    (data, lams, masks), (splits, controls) = inputs, frozen
    splits, lams = masks or splits, xp.broadcast_to(lams, (*lams.shape[:2], data.n_targets))

    def some_targets(_: Array, targets: Array) -> tuple[Array, None]:
        part = of_targets(data, targets)
        groups = summarise(part, splits)

        def one_fold(fold: Array) -> Array:
            own = lams[fold % len(lams)][:, targets]
            return fit_fold(part, splits, groups, own, controls, plan, error, fold)[1].errors

        return for_each(one_fold, xp.arange(splits.n_folds)), None

    at_once = CHUNK_ELEMENTS // (lams.shape[1] * data.X.shape[1])
    return over_targets(some_targets, even_chunks(data.n_targets, at_once))[0]
