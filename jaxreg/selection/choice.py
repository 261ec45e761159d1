"""The best point of an error curve, and the simplest one that is nearly as good."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp


class Choice(NamedTuple):
    """The chosen places on the error curves, for each target."""

    ratio: Array  # (T,) the index of the best curve
    lams: Array  # (2, T) indices: the minimum, then the one-standard-error rule
    at_edge: Array  # (T,) whether the minimum is at the smallest or the largest lam


def choose(lams: Array, mean: Array, se: Array) -> Choice:
    """Choose from (R, L, T) curves. NaN never wins, and a tie goes to the larger lam."""
    _, n_lams, n_targets = mean.shape
    targets, score = xp.arange(n_targets), xp.where(xp.isnan(mean), xp.inf, mean)
    lowest = xp.min(score, axis=(0, 1), keepdims=True)
    # Equal fits can differ in the last bits of their errors.
    tied = score <= lowest + 4 * xp.finfo(mean.dtype).eps * xp.abs(lowest)
    best = xp.argmax(xp.where(tied, lams, -1).reshape(-1, n_targets), axis=0)
    ratio, best = xp.divmod(best, n_lams)

    lams, score, se = (curve[ratio, :, targets].T for curve in (lams, score, se))
    limit = score[best, targets] + xp.nan_to_num(se[best, targets])
    simplest = xp.argmax(xp.where(score <= limit[None, :], lams, -1), axis=0)
    lam_min = lams[best, targets]
    at_edge = (lam_min == xp.min(lams, axis=0)) | (lam_min == xp.max(lams, axis=0))
    return Choice(ratio, xp.stack([best, simplest]), at_edge)
