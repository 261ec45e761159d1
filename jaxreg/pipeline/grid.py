"""The default grid of lams."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.designs.raw import measure
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem, pose
from jaxreg.problem.sources import shares
from jaxreg.solvers.spectral import Spectrum, metric

_RIDGE_MARGIN = 100  # a lam this far from an eigenvalue keeps 1% or 99% of its direction
_TRACE_MARGIN = 10  # the largest eigenvalue is rarely near the sum


class Span(NamedTuple):
    top: Array  # (T,)
    ratio: Array  # (T,) the bottom, as a share of the top


def sparse_span(lam_max: Array, n_rows: Array | int, n_features: int) -> Span:
    """Down from ``lam_max``, less far when the fit could come to interpolate."""
    ratio = xp.where(n_rows > n_features, xp.asarray(1e-3, lam_max.dtype), 1e-2)
    return Span(_or_one(lam_max), xp.broadcast_to(ratio, lam_max.shape))


def ridge_span(problem: Problem, spectrum: Spectrum) -> Span:
    """From a nearly null fit to nearly least squares, whatever the targets are."""
    largest = _or_one(spectrum.values[-1])
    smallest = xp.min(xp.where(spectrum.resolved, spectrum.values, largest))
    if not problem.design.is_wide:
        # A column on a small scale is lost in the eigenvalues' rounding, but bounds the smallest.
        counted = spectrum.scale > 0
        smallest = xp.minimum(smallest, xp.min(xp.where(counted, spectrum.scale**2, largest)))
    ones = xp.ones_like(problem.design.total)
    return Span(_RIDGE_MARGIN * largest * ones, smallest / largest / _RIDGE_MARGIN**2 * ones)


def trace_span(data: Data, problem: Problem, form: Form) -> Span:
    """Where nothing can be decomposed, the eigenvalues' sum and mean stand for their ends."""
    features = measure(data.X, shares(data.row_weights), form.fit_intercept)
    own = pose(data, form, None, features._replace(used=problem.features.used), problem.targets)
    trace, ones = _or_one(xp.sum(metric(own) ** 2)), xp.ones_like(problem.design.total)
    return Span(
        _TRACE_MARGIN * trace * ones, ones / (_TRACE_MARGIN * _RIDGE_MARGIN * min(data.X.shape))
    )


def log_grid(span: Span, n_lams: int) -> Array:
    """(L, T) lams, the first exactly the top."""
    exponents = xp.linspace(0, 1, n_lams, dtype=span.top.dtype)
    return span.ratio[None, :] ** exponents[:, None] * span.top[None, :]


def _or_one(top: Array) -> Array:
    """With nothing to fit, any finite grid will do."""
    return xp.where(xp.isfinite(top) & (top > 0), top, 1)
