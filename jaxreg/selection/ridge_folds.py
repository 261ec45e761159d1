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
from jaxreg.derivatives.rules import with_model_derivatives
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

# On a CPU, a chunk's largest array has at most this many elements, so that it stays in cache.
_CACHED_ELEMENTS = 2**21
# An error computed from `Squares` is a difference of large terms. Below this share of the targets'
# mean square, it has lost too many digits.
_LEAST_RELATIVE_ERROR = 1e-5

Scorer = Callable[[Array, Array, Array], Array]
"""A function that gives the (L, m) errors of m targets, from k eigenvectors.

It takes the (k, L, 1 or m) *filters* ``1 / (eigenvalue + lam)``, the targets' (k, m) coordinates
as in ``Rotated.along``, and the targets' indices.
"""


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
    """Each fold's held-out errors.

    ``lams`` is (K, L, T). Its first or last axis may have length 1, if the folds or the targets
    share their lams.
    """
    given = data, lams, splits if isinstance(splits, Masks) else None  # these have derivatives
    data, splits, lams, controls = stop_gradient((data, splits, lams, controls))
    # `Squares` gives an error as a difference of large terms, which needs float64.
    by_squares = error is None and lams.dtype == np.float64
    rotate = partial(rotated.from_rows, data, splits, groups, plan=plan, by_groups=by_squares)
    is_wide = len(data.X) < data.X.shape[1] and data.summary is None
    if is_wide and error is None and not plan.form.standardize:
        whole = build_problem(data, plan.form)
        kernel = whole.design.smaller_gram(spectral.metric(whole))
        rotate = partial(rotated.from_kernel, data, whole, kernel, splits, plan=plan)

    def one_fold(fold: Array) -> Outcomes:
        view, own = rotate(fold), lams[fold % len(lams)]
        if by_squares and _squares_are_cheaper(view, len(own)):
            view = view._replace(test=view.test.squares())
        tested = [array[splits.testing(fold)[0]] for array in data.target_columns] if error else []
        errors, trusted = _by_spectrum(view, own, controls.tol, error, tested, chunk_size)
        if data.summary is None and isinstance(view.test, Squares):
            trusted = trusted & (errors >= _LEAST_RELATIVE_ERROR * view.test.total[None, :])
        own = xp.broadcast_to(own, errors.shape)
        faults = view.faults | control_faults(controls, own, plan)
        faults |= empty_fault(data, training_data(data, splits, None, fold)[0])
        invalid = any_fault(faults, own.shape)
        needs_refit, fine = ~(trusted | invalid), (errors, xp.zeros(own.shape, xp.int32))
        errors, status = if_any(
            needs_refit, partial(refit_inaccurate, fold, own, needs_refit, fine), fine
        )
        tick(fold)
        status = xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32)
        return Outcomes(errors * nan_where(invalid, errors), status, faults)

    def refit_inaccurate(
        fold: Array, lams: Array, needs_refit: Array, quick: tuple
    ) -> tuple[Array, Array]:
        """Recompute the errors that may be inaccurate from certified fits, one lam at a time."""
        training, source = rotated.fewest_rows(data, splits, groups, fold)
        setting = Setting.of(training, plan, source)

        def refit_at(lam: Array) -> tuple[Array, Array]:
            path, _ = programs.solve(training, setting, lam[None], controls, plan)
            errors = held_out_error(data, splits, fold, path, setting.problem, error)
            return errors[0], path.status[0]

        return for_each(
            lambda at: if_any(at[1], partial(refit_at, at[0]), at[2]), (lams, needs_refit, quick)
        )

    errors, status, faults, _ = for_each(one_fold, xp.arange(splits.n_folds))
    model = partial(_differentiable_errors, plan=plan, error=error)
    invalid = status == Status.INVALID_INPUT
    return Outcomes(
        with_model_derivatives(errors, model, given, (splits, controls), invalid), status, faults
    )


def _squares_are_cheaper(view: Rotated, n_lams: int) -> bool:
    """Whether scoring through ``Squares`` takes fewer operations than predicting each test row."""
    if isinstance(view.test, Squares):
        return True
    (size, n_targets), n_rows = view.along.shape, len(view.test.centred_y)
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
    # If as many eigenvalues are resolved as the rank allows, the others are exactly 0.
    complete = xp.sum(spectrum.resolved) >= view.max_rank
    kept = spectrum.resolved | ~complete
    accurate = spectrum.resolves(
        lams + xp.where(complete, spectrum.least_resolved, 0), Goal.accuracy_at(tol)
    )
    trusted = accurate & view.is_sound & (complete | spectrum.damps(lams))

    if isinstance(test, HeldRows):
        score, size = (
            _row_scorer(test, len(lams) * n_targets, error, tested),
            max(size, len(test.centred_y)),
        )
    else:
        score = _quadratic_scorer(test, spectrum.values, xp.min(xp.where(trusted, lams, xp.inf)))

    def some_targets(_: Array, targets: Array) -> tuple[Array, None]:
        own = lams if lams.shape[1] == 1 else lams[:, targets]
        filters = xp.where(kept[:, None, None], 1 / (spectrum.values[:, None, None] + own[None]), 0)
        return score(filters, xp.where(kept[:, None], view.along[:, targets], 0), targets), None

    room = CHUNK_ELEMENTS if platform() == "accelerator" else _CACHED_ELEMENTS
    at_once = chunk_size or room // (len(lams) * size)
    return over_targets(some_targets, even_chunks(n_targets, at_once))[0], trusted


def _row_scorer(test: HeldRows, n_lanes: int, error: Error, tested: list[Array]) -> Scorer:
    """A scorer that predicts each test row."""
    to_rows = test.to_rows
    if n_lanes > len(to_rows.factors[0]):
        to_rows = Chain([dot(*to_rows.factors[::-1])])

    def score(filters: Array, along: Array, targets: Array) -> Array:
        weights = filters * along[:, None]
        fitted = to_rows.apply(weights.reshape(len(weights), -1)).reshape(-1, *weights.shape[1:])
        if error is None:
            return row_mean(test.weight, (test.centred_y[:, targets][:, None] - fitted) ** 2)
        Y, offset = (array[:, targets] for array in tested)
        errors = row_errors(
            error, Gaussian(), fitted + (test.level[None, targets] + offset)[:, None], Y
        )
        return row_mean(test.weight, xp.where(test.weight[:, None, None] > 0, errors, 0))

    return score


def _quadratic_scorer(test: Squares, values: Array, least_lam: Array) -> Scorer:
    """A scorer that evaluates the squared error as a quadratic form, with one product for all lams.

    The form has a term in ``f g`` for each pair of eigenvalues ``a`` and ``b``, where
    ``f = 1 / (a + lam)`` and ``g = 1 / (b + lam)``. Since ``f g = (f - g) / (b - a)``, the sum over
    pairs can be taken before lam is known. If ``a`` and ``b`` nearly tie, ``(f^2 + g^2) / 2``
    approximates ``f g`` instead. Either way the relative error is about ``eps^(2/3)``.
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


def _differentiable_errors(
    inputs: tuple, frozen: tuple[Splits, Controls], plan: Plan, error: Error
) -> Array:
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
