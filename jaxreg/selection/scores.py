"""The error of predictions on rows that a fit has not seen."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.derivatives.rules import pinned
from jaxreg.families import mean_of
from jaxreg.problem.glm_form import GlmProblem
from jaxreg.problem.losses import Loss
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.products import dot
from jaxreg.problem.reductions import sum_over_rows
from jaxreg.problem.sources import Groups
from jaxreg.results import Fit

Error = Callable[[Array, Array], Array] | None
"""``error(prediction, y)``: one value for each row. None is the deviance."""

_CHUNK_ELEMENTS = 2**24


def read_error(error: Error) -> Error:
    if error is not None and not callable(error):
        raise ValueError(f"error must be a function of (prediction, y), not {error!r}")
    return error


def mean_error(
    error: Error,
    loss: Loss | None,
    path: Fit,
    problem: Problem | GlmProblem,
    weight: Array,
    X: Array,
    Y: Array,
    offset: Array,
) -> Array:
    """(L, T) errors of a ``path`` fitted to ``problem``, for weights that sum to 1."""
    (n_lams, *_, n_targets), features = path.coef.shape, problem.features
    coef, level = _about_training_means(path, problem)

    def term(weight: Array, X: Array, Y: Array, offset: Array) -> Array:
        varying = dot(features.centred(X), coef).reshape(len(X), *level.shape)
        eta = varying + level[None] + offset[:, None]
        errors = jnp.asarray(_row_errors(error, loss, eta, Y), X.dtype)
        if errors.shape != (len(X), n_lams, n_targets):
            raise ValueError("error(prediction, y) must return one value for each row")
        ignored = (lax.stop_gradient(weight) == 0)[:, None, None] & ~jnp.isfinite(errors)
        return dot(weight, jnp.where(ignored, 0, errors).reshape(len(X), -1))

    rows = max(_CHUNK_ELEMENTS // max(coef.shape), 1)
    return sum_over_rows(term, rows, weight, X, Y, offset).reshape(n_lams, n_targets)


def summary_error(path: Fit, problem: Problem | GlmProblem, group: Groups) -> Array:
    """:func:`mean_error` for the squared error, from one group's summary."""
    (coef, level), design = _about_training_means(path, problem), group.designs
    moved = dot(problem.features.centred_means(group.features), coef).reshape(level.shape)
    bias = (group.targets.origin - level) + group.targets.shift - moved
    unit = coef * group.features.sd.T / jnp.tile(group.targets.norm, (1, len(level)))
    moment = jnp.tile(design.moment[0], (1, len(level)))
    explained = jnp.sum(unit * (2 * moment - dot(design.gram[0], unit)), axis=0)
    left = jnp.maximum(design.total - explained.reshape(level.shape), 0)
    return left * group.targets.norm**2 + bias**2


def _about_training_means(path: Fit, problem: Problem | GlmProblem) -> tuple[Array, Array]:
    """(p, lanes) coefficients, and the predictor at the means: an intercept would cancel."""
    coef = path.coef.swapaxes(0, 1).reshape(path.coef.shape[1], -1)
    level = path.intercept + dot(problem.features.centre, coef).reshape(path.intercept.shape)
    if isinstance(problem, Problem):
        level = pinned(jnp.broadcast_to(problem.targets.centre, level.shape), level)
    return coef, level


def _row_errors(error: Error, loss: Loss | None, eta: Array, Y: Array) -> Array:
    """(m, L, T), from ``eta`` of shape (m, L[, classes], T)."""

    def of_one_lane(eta: Array, y: Array) -> Array:
        if loss is None:
            return (y - eta) ** 2 if error is None else error(eta, y)
        if error is not None:
            return error(mean_of(loss.name, eta), loss.labels(y))
        eta, y = (array.reshape(len(y), -1, 1) for array in (eta, loss.labels(y)))
        return 2 * jnp.sum(loss.excess(eta, y, loss.least(y)), axis=(1, 2))

    return jax.vmap(jax.vmap(of_one_lane, -1, -1), (1, None), 1)(eta, Y)
