"""The gap and the status that the caller sees."""

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.status import Status

_MARGIN = 100
_ROUNDED_UP = 1e-3


def status_of_proof(passes: Array, is_cut_short: Array, has_no_minimiser: Array) -> Array:
    """A search can say why it stopped, but only the proof can say that it converged."""
    status = xp.where(passes, Status.CONVERGED, Status.STALLED)
    status = xp.where(is_cut_short, Status.MAX_ITER, status)
    return xp.where(has_no_minimiser, Status.NO_OPTIMUM, status).astype(xp.int32)


def reported_gap(
    problem: NormalForm, coef: Array, objective: Array, gap: Array, tol: Array, eps: float
) -> Array:
    """With what it costs to round the results to a precision of ``eps``. All are in the normal
    form, for an (L, T) grid."""
    gap = gap + problem.intercept_rounding(coef, eps)
    # Restoring rounds each coefficient too, which a steep penalty magnifies.
    gap = gap + (4 * eps) ** 2 * objective
    # A gap far below tol rests on estimates, so it gets a margin that stays within tol / 4.
    small = xp.clip(eps, tol / _MARGIN**2, tol / 4)
    gap = xp.maximum(gap, xp.minimum(_MARGIN * gap, small))
    # Nor can a caller resolve less than the rounding in the objective itself. A Gram matrix gives
    # that as a difference from the null objective, and so with the null objective's rounding.
    size = objective
    if problem.design.holds_gram:
        size = xp.maximum(objective, problem.design.total[None, :] / 2)
    gap = xp.maximum(gap, xp.minimum(8 * eps * size, tol / 16))
    # The quantile loss's bound can be exact, so the gap itself must not be rounded down.
    gap = gap * (1 + _ROUNDED_UP) * problem.has_anything_to_fit
    return xp.where(xp.isnan(gap), xp.inf, gap)  # Nothing is known of a fit that has overflowed.


def reported_status(
    problem: NormalForm, status: Array, gap: Array, tol: Array, is_finite: Array, invalid: Array
) -> Array:
    """A fit has converged only if its :func:`reported_gap` is still within ``tol``."""
    fails = ~is_finite | (problem.targets.used[None, :] & (gap > tol / 2))
    status = xp.where(fails & (status == Status.CONVERGED), Status.STALLED, status)
    return xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32)
