"""Ridge's held-out errors from one decomposition for each fold, without its coefficients."""

from collections.abc import Callable
from functools import partial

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
from jaxreg.losses.squared import Gaussian
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.pipeline.targets import CHUNK_ELEMENTS, of_targets, over_targets
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import build_problem
from jaxreg.problem.sources import Groups
from jaxreg.problem.status import Status
from jaxreg.selection import rotated
from jaxreg.selection.curves import (
    Outcomes,
    empty_fault,
    fit_fold,
    held_out_error,
    summarise,
    training_data,
)
from jaxreg.selection.folds import Masks, Splits
from jaxreg.selection.measures import Error
from jaxreg.selection.rotated import HeldRows, Rotated, Squares
from jaxreg.selection.scores import row_errors
from jaxreg.solvers import spectral
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.plan import Controls, Plan, control_faults

_CACHED_ELEMENTS = 2**21  # in a chunk's largest array: more would wait for memory
_CANCELLED = 1e-5  # of the targets' squares: a smaller error has lost too many digits to them

Scorer = Callable[[Array, Array, Array], Array]
"""From (k, L, 1 or m) filters, (k, m) coordinates and their m targets, to (L, m) errors."""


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
    given = data, lams, splits if isinstance(splits, Masks) else None  # these have derivatives
    data, splits, lams, controls = stop_gradient((data, splits, lams, controls))
    # Squares give an error as a difference of large terms, which float32 would blur.
    by_squares = error is None and lams.dtype == np.float64
    rotate = partial(rotated.from_rows, data, splits, groups, plan=plan, by_groups=by_squares)
    is_wide = len(data.X) < data.X.shape[1] and data.summary is None
    if is_wide and error is None and not plan.form.standardize:
        whole = build_problem(data, plan.form)
        kernel = whole.design.smaller_gram(spectral.metric(whole))
        rotate = partial(rotated.from_kernel, data, whole, kernel, splits, plan=plan)

    def one_fold(fold: Array) -> Outcomes:
        view, own = rotate(fold), lams[fold % len(lams)]
        if by_squares and _repays_squares(view, len(own)):
            view = view._replace(test=view.test.squares())
        tested = [array[splits.testing(fold)[0]] for array in data.target_columns] if error else []
        errors, trusted = _by_spectrum(view, own, controls.tol, error, tested, chunk_size)
        if data.summary is None and isinstance(view.test, Squares):
            trusted = trusted & (errors >= _CANCELLED * view.test.total[None, :])
        own = xp.broadcast_to(own, errors.shape)
        faults = view.faults | control_faults(controls, own, plan)
        faults |= empty_fault(data, training_data(data, splits, None, fold)[0])
        invalid = any_fault(faults, own.shape)
        doubted, fine = ~(trusted | invalid), (errors, xp.zeros(own.shape, xp.int32))
        errors, status = if_any(doubted, partial(mended, fold, own, doubted, fine), fine)
        tick(fold)
        status = xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32)
        return Outcomes(errors * nan_where(invalid, errors), status, faults)

    def mended(fold: Array, lams: Array, doubted: Array, quick: tuple) -> tuple[Array, Array]:
        """By certified fits, one lam at a time."""
        training, source = rotated.fewest_rows(data, splits, groups, fold)
        setting = Setting.of(training, plan, source)

        def slowly(lam: Array) -> tuple[Array, Array]:
            path, _ = programs.solve(training, setting, lam[None], controls, plan)
            return held_out_error(data, splits, fold, path, setting.problem, error)[0], path.status[
                0
            ]

        return for_each(
            lambda at: if_any(at[1], partial(slowly, at[0]), at[2]), (lams, doubted, quick)
        )

    errors, status, faults, _ = for_each(one_fold, xp.arange(splits.n_folds))
    model, invalid = partial(_model, plan=plan, error=error), status == Status.INVALID_INPUT
    return Outcomes(modelled(errors, model, given, (splits, controls), invalid), status, faults)


def _repays_squares(view: Rotated, n_lams: int) -> bool:
    """Compares the products' sizes, per eigenvector."""
    if isinstance(view.test, Squares):
        return True
    (size, n_targets), n_rows = view.along.shape, len(view.test.left)
    return 2 * n_rows * size + (n_rows + size) * n_targets < n_rows * n_lams * n_targets


def _by_spectrum(
    view: Rotated,
    lams: Array,
    tol: Array,
    error: Error,
    tested: list[Array],
    chunk_size: int | None,
) -> tuple[Array, Array]:
    """The errors, and whether the spectrum alone gives each lam's fit within ``tol``."""
    spectrum, test, (size, n_targets) = view.spectrum, view.test, view.along.shape
    # Once the rank is accounted for, the other eigenvalues are true zeros.
    complete = xp.sum(spectrum.resolved) >= view.most_rank
    kept = spectrum.resolved | ~complete
    accurate = spectrum.resolves(
        lams + xp.where(complete, spectrum.least_resolved, 0), Goal.accuracy_at(tol)
    )
    trusted = accurate & view.is_sound & (complete | spectrum.damps(lams))

    if isinstance(test, HeldRows):
        score, size = (
            _on_rows(test, len(lams) * n_targets, error, tested),
            max(size, len(test.left)),
        )
    else:
        score = _by_pairs(test, spectrum.values, xp.min(xp.where(trusted, lams, xp.inf)))

    def some_targets(_: Array, targets: Array) -> tuple[Array, None]:
        own = lams if lams.shape[1] == 1 else lams[:, targets]
        filters = xp.where(kept[:, None, None], 1 / (spectrum.values[:, None, None] + own[None]), 0)
        return score(filters, xp.where(kept[:, None], view.along[:, targets], 0), targets), None

    room = CHUNK_ELEMENTS if platform() == "accelerator" else _CACHED_ELEMENTS
    at_once = chunk_size or room // (len(lams) * size)
    return over_targets(some_targets, even_chunks(n_targets, at_once))[0], trusted


def _on_rows(test: HeldRows, n_lanes: int, error: Error, tested: list[Array]) -> Scorer:
    to_rows = test.to_rows
    if n_lanes > len(to_rows.factors[0]):
        to_rows = Chain([dot(*to_rows.factors[::-1])])

    def score(filters: Array, along: Array, targets: Array) -> Array:
        weights = filters * along[:, None]
        fitted = to_rows.apply(weights.reshape(len(weights), -1)).reshape(-1, *weights.shape[1:])
        if error is None:
            return row_mean(test.weight, (test.left[:, targets][:, None] - fitted) ** 2)
        Y, offset = (array[:, targets] for array in tested)
        errors = row_errors(
            error, Gaussian(), fitted + (test.level[None, targets] + offset)[:, None], Y
        )
        return row_mean(test.weight, xp.where(test.weight[:, None, None] > 0, errors, 0))

    return score


def _by_pairs(test: Squares, values: Array, least_lam: Array) -> Scorer:
    """The squared error as a quadratic form, with one product for all the lams.

    Two eigenvalues' filters have the product ``(f - g) / (the second less the first)``. Where
    they nearly tie it is ``(f^2 + g^2) / 2``. Either way the relative error is ``eps^(2/3)``.
    """
    apart, alone = values[None, :] - values[:, None], xp.eye(len(values), dtype=bool)
    size = values[None, :] + values[:, None] + least_lam
    tied = ~(xp.abs(apart) > xp.finfo(values.dtype).eps ** (1 / 3) * size)
    coupling, ties = xp.where(tied, 0, test.gram / apart), xp.where(tied & ~alone, test.gram, 0)
    any_ties = xp.any(ties != 0)

    def score(filters: Array, along: Array, targets: Array) -> Array:
        def summed(filters: Array, terms: Array) -> Array:
            if filters.shape[2] == 1:
                return dot(filters[..., 0].T, terms)
            return xp.sum(filters * terms[:, None], axis=0)

        own = xp.diag(test.gram)[:, None] * along
        own = if_any(any_ties, lambda: own + dot(ties, along), own)
        linear = summed(filters, 2 * along * (dot(coupling, along) - test.moment[:, targets]))
        return xp.maximum(test.total[None, targets] + linear + summed(filters**2, along * own), 0)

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
