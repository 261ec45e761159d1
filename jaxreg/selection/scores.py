"""The error of predictions on rows that a fit has not seen."""

from collections.abc import Callable

import jax
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.backend.way import is_at_once, xp
from jaxreg.derivatives.rules import with_derivatives_of
from jaxreg.designs import raw
from jaxreg.losses.interface import Loss
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.sources import Groups
from jaxreg.results import Fit
from jaxreg.selection import measures
from jaxreg.selection.measures import Error

_CHUNK_ELEMENTS = 2**24
_HOST_CHUNK_ELEMENTS = 2**21


def predictor_of(path: Fit, problem: NormalForm) -> Callable[[Array, Array], Array]:
    """A function from m rows and their offsets to linear predictors, as (m, L[, classes], T)."""
    coef, level = _about_training_means(path, problem)

    def predictor(X: Array, offset: Array) -> Array:
        varying = raw.fitted(X, problem.features, coef).reshape(len(X), *level.shape)
        return varying + level[None] + offset[:, None]

    return predictor


def mean_error(
    error: Error,
    loss: Loss,
    path: Fit,
    problem: NormalForm,
    weight: Array,
    X: Array,
    Y: Array,
    offset: Array,
) -> Array:
    """(L, T) errors of a ``path`` fitted to ``problem``, for weights that sum to 1."""
    n_lams, *_, n_targets = path.coef.shape
    predictor = predictor_of(path, problem)
    if error == "auc":  # The AUC ranks all the rows together, so it cannot be summed in chunks.
        return measures.one_less_auc(weight, *with_classes(loss, predictor(X, offset), Y))

    def term(weight: Array, X: Array, Y: Array, offset: Array) -> Array:
        errors = row_errors(error, loss, predictor(X, offset), Y)
        ignored = (stop_gradient(weight) == 0)[:, None, None] & ~xp.isfinite(errors)
        return dot(weight, xp.where(ignored, 0, errors).reshape(len(X), -1))

    if loss.joins_rows:
        return term(weight, X, Y, offset).reshape(n_lams, n_targets)
    room = _HOST_CHUNK_ELEMENTS if is_at_once() else _CHUNK_ELEMENTS
    rows = max(room // max(X.shape[1], path.intercept.size), 1)
    return raw.over_rows(term, rows, weight, X, Y, offset).reshape(n_lams, n_targets)


def summary_error(path: Fit, problem: NormalForm, group: Groups) -> Array:
    """:func:`mean_error` for the squared error, from one group's summary."""
    (coef, level), design = _about_training_means(path, problem), group.designs
    moved = dot(problem.features.centred_means(group.features), coef).reshape(level.shape)
    bias = (group.targets.origin - level) + group.targets.shift - moved
    unit = coef * group.features.sd.T / xp.tile(group.targets.norm, (1, len(level)))
    moment = xp.tile(design.moment[0], (1, len(level)))
    explained = xp.sum(unit * (2 * moment - dot(design.gram[0], unit)), axis=0)
    left = xp.maximum(design.total - explained.reshape(level.shape), 0)
    return left * group.targets.norm**2 + bias**2


def _about_training_means(path: Fit, problem: NormalForm) -> tuple[Array, Array]:
    """The (p, lanes) coefficients, and the linear predictor at the training means.

    Predicting from the means avoids the cancellation between a large intercept and ``X coef``.
    """
    coef = path.coef.swapaxes(0, 1).reshape(path.coef.shape[1], -1)
    level = path.intercept + dot(problem.features.centre, coef).reshape(path.intercept.shape)
    if problem.exact_level is not None:
        level = with_derivatives_of(xp.broadcast_to(problem.exact_level, level.shape), level)
    return coef, level


def with_classes(loss: Loss, eta: Array, Y: Array) -> tuple[Array, Array]:
    """The predictors and the labels, with the class axis that ``measures`` expects."""
    y = loss.labels(Y)
    return eta.reshape(*eta.shape[:2], -1, eta.shape[-1]), y.reshape(len(y), 1, -1, y.shape[-1])


def row_errors(error: Error, loss: Loss, eta: Array, Y: Array) -> Array:
    """Each row's error, as (m, L, T), from ``eta`` of shape (m, L[, classes], T)."""

    if isinstance(error, str):
        return measures.by_row(error, loss, *with_classes(loss, eta, Y))
    if error is not None:

        def of_one_lane(eta: Array, y: Array) -> Array:
            return error(loss.mean(eta), loss.labels(y))

        errors = jax.vmap(jax.vmap(of_one_lane, -1, -1), (1, None), 1)(eta, Y)
        if xp.shape(errors) != (*eta.shape[:2], eta.shape[-1]):
            raise ValueError("error(prediction, y) must return one value for each row")
        return xp.asarray(errors, eta.dtype)
    if loss.is_quadratic and Y.ndim == 2:  # This spares a copy of Y for each lam.
        return (Y[:, None] - eta) ** 2
    (n_rows, n_lams, *_, n_targets), y = eta.shape, loss.labels(Y)
    y = y.reshape(n_rows, -1, n_targets)
    eta = eta.reshape(n_rows, n_lams, *y.shape[1:]).swapaxes(1, 2).reshape(*y.shape[:2], -1)
    excess = loss.excess(eta, *(xp.tile(array, (1, 1, n_lams)) for array in (y, loss.least(y))))
    return 2 * xp.sum(excess, axis=1).reshape(n_rows, n_lams, n_targets)
