"""The error of predictions on rows that a fit has not seen."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.derivatives.rules import pinned
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.products import dot
from jaxreg.problem.reductions import sum_over_chunks
from jaxreg.results import Fit

Error = Callable[[Array, Array], Array]
"""``error(prediction, y)``: one value for each row of two vectors."""

_CHUNK_ELEMENTS = 2**24


def squared_error(prediction: Array, y: Array) -> Array:
    return (y - prediction) ** 2


def read_error(error: Error | None) -> Error:
    if error is not None and not callable(error):
        raise ValueError(f"error must be a function of (prediction, y), not {error!r}")
    return squared_error if error is None else error


def mean_error(
    error: Error, path: Fit, problem: Problem, weight: Array, X: Array, Y: Array, offset: Array
) -> Array:
    """(L, T) errors of a ``path`` fitted to ``problem``, for weights that sum to 1."""
    n_lams, n_features, n_targets = path.coef.shape
    coef, features = path.coef.swapaxes(0, 1).reshape(n_features, -1), problem.features
    # Predicting about the training means avoids the intercept's cancellation.
    level = path.intercept + dot(features.centre, coef).reshape(n_lams, n_targets)
    level = pinned(jnp.broadcast_to(problem.targets.centre, level.shape), level)
    each_lane = jax.vmap(jax.vmap(error, -1, -1), (1, None), 1)

    def term(weight: Array, X: Array, Y: Array, offset: Array) -> Array:
        varying = dot(features.centred(X), coef).reshape(len(X), n_lams, n_targets)
        errors = jnp.asarray(each_lane(varying + level[None] + offset[:, None], Y), X.dtype)
        if errors.shape != varying.shape:
            raise ValueError("error(prediction, y) must return one value for each row")
        ignored = (lax.stop_gradient(weight) == 0)[:, None, None] & ~jnp.isfinite(errors)
        return dot(weight, jnp.where(ignored, 0, errors).reshape(len(X), -1))

    rows = max(_CHUNK_ELEMENTS // max(coef.shape), 1)
    return sum_over_chunks(term, rows, weight, X, Y, offset).reshape(n_lams, n_targets)
