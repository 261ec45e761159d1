"""A path's fits between the lams of its grid, linear in lam as the lasso's own path is."""

import math

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.faults import nan_where
from jaxreg.problem.status import Status

Arrays = dict[str, Array]


def interpolate(path: Arrays, lam: Array, axis: int) -> Arrays:
    """The arrays of a :class:`Fit` at ``lam``, which ends in an axis for the targets.

    The grid lies along ``axis``, in any order. The other axes of ``lam`` take its place.
    """
    shape = path["lam"].shape
    batch, n_targets = shape[:axis], math.prod(shape[axis + 1 :])
    # Each is now (batch, lams, values for one target, targets).
    flat = {
        name: a.reshape(math.prod(batch), shape[axis], -1, n_targets) for name, a in path.items()
    }
    grid, wanted = flat["lam"].swapaxes(1, 2), lam.reshape(1, -1, 1, lam.shape[-1])

    def fits_at(distance: Array) -> Arrays:
        index = xp.argmin(distance, axis=2, keepdims=True)
        return {name: xp.take_along_axis(array, index, axis=1) for name, array in flat.items()}

    has_lower, has_higher = (
        xp.any(s, axis=2, keepdims=True) for s in (grid <= wanted, grid > wanted)
    )
    low = fits_at(xp.where(grid <= wanted, -grid, xp.inf))
    high = fits_at(xp.where(grid > wanted, grid, xp.inf))
    step = wanted - low["lam"]
    share = xp.where(has_higher, step, 0) / xp.where(has_higher, high["lam"] - low["lam"], 1)
    between = has_higher & (step > 0)
    # A fit with no coefficients left stays the solution at any larger lam.
    is_null = xp.all(low["coef"] == 0, axis=2, keepdims=True)
    outside = ~(has_lower & (has_higher | (step == 0) | is_null))

    status = xp.maximum(xp.maximum(low["status"], high["status"]), int(Status.MAX_ITER))
    status = xp.where(outside, int(Status.INVALID_INPUT), xp.where(between, status, low["status"]))
    fits = low | {
        "lam": xp.broadcast_to(wanted, step.shape),
        "objective": xp.where(between | outside, xp.nan, low["objective"]),
        "gap": xp.where(between | outside, xp.inf, low["gap"]),
        "n_iter": xp.where(between, 0, low["n_iter"]),
        "status": status,
    }
    for name in ("coef", "intercept", "deviance_explained"):
        mixed = low[name] + share * xp.where(has_higher, high[name] - low[name], 0)
        fits[name] = mixed * nan_where(outside, mixed)
    return {
        name: fits[name].reshape((*batch, *lam.shape[:-1], *array.shape[axis + 1 :]))
        for name, array in path.items()
    }
