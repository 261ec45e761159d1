"""The best point of an error curve, and the simplest one that is nearly as good."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Choice(NamedTuple):
    """For each target."""

    ratio: Array  # an index
    lams: Array  # (2, T) indices: the minimum, then the one-standard-error rule
    at_edge: Array


def choose(lams: Array, mean: Array, se: Array) -> Choice:
    """For (R, L, T) curves. NaN never wins, and a tie goes to the larger lam."""
    _, n_lams, n_targets = mean.shape
    targets, score = jnp.arange(n_targets), jnp.where(jnp.isnan(mean), jnp.inf, mean)
    lowest = jnp.min(score, axis=(0, 1), keepdims=True)
    # Equal fits can differ in the last bits of their errors.
    tied = score <= lowest + 4 * jnp.finfo(mean.dtype).eps * jnp.abs(lowest)
    best = jnp.argmax(jnp.where(tied, lams, -1).reshape(-1, n_targets), axis=0)
    ratio, best = jnp.divmod(best, n_lams)

    lams, score, se = (curve[ratio, :, targets].T for curve in (lams, score, se))
    limit = score[best, targets] + jnp.nan_to_num(se[best, targets])
    simplest = jnp.argmax(jnp.where(score <= limit[None, :], lams, -1), axis=0)
    lam_min = lams[best, targets]
    at_edge = (lam_min == jnp.min(lams, axis=0)) | (lam_min == jnp.max(lams, axis=0))
    return Choice(ratio, jnp.stack([best, simplest]), at_edge)
