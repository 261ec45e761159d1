"""A loss that the caller gives as a function."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import for_each
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where, unless_elementwise
from jaxreg.losses.interface import Loss
from jaxreg.scalar_search import minimise_each

_ENDLESS = 1e25  # a search that goes this far has found no minimum
_EVERY_ROW = 1 - 1e-6  # as a share of the weight, which is rounded
_STRAIGHT = 1e-4  # of the largest curvature
_ROWS_TRIED = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Custom(Loss):
    """The caller's smooth convex function of one prediction and one response."""

    function: Callable[[Array, Array], Array] = field(metadata={"static": True})
    name = "custom"

    @staticmethod
    def mean(eta: Array) -> Array:
        """A function says nothing of a link."""
        return eta

    def value(self, eta: Array, y: Array) -> Array:
        shape = xp.broadcast_shapes(eta.shape, y.shape)
        values = self.function(*(xp.broadcast_to(a, shape).ravel() for a in (eta, y)))
        if xp.ndim(values) != 1 or len(values) != eta.size:
            raise ValueError("family(eta, y) must return one value for each row")
        return values.reshape(shape).astype(eta.dtype)

    def least(self, y: Array) -> Array:
        """Minus infinity for a loss that never stops falling."""
        fixed = stop_gradient(y)
        best = minimise_each(
            lambda eta: (self.slope(eta, fixed), self.curvature(eta, fixed)), xp.zeros_like(y)
        )
        return xp.where(xp.abs(best) < _ENDLESS, self.value(best, y), -xp.inf)

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        """If every row falls the same way for ever, a search ends only where slopes underflow."""
        eta = xp.broadcast_to(self.best_constant(y, xp.zeros_like(y), weight), y.shape)
        curvature, first = (row_mean(weight, self.curvature(at, y))[0] for at in (eta, 0 * eta))
        falls = xp.abs(row_mean(weight, xp.sign(self.slope(0 * eta, y)))[0]) > _EVERY_ROW
        return falls & (curvature < xp.finfo(y.dtype).eps ** 2 * first) & (first > 0)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        unusable = any_row(~xp.isfinite(least[:, 0]))
        faults = fault_where(3, "family(eta, y) must be finite, and bounded below in eta", unusable)
        some = stop_gradient(y[:_ROWS_TRIED, 0, 0])
        eta = xp.asarray(np.cos(np.arange(len(some))), y.dtype)
        message = "family(eta, y) must give each row a value that depends on no other row"
        faults |= unless_elementwise(2, message, self.value, eta, some)
        return faults | fault_where(3, "family(eta, y) must be convex in eta", self._bends_down(y))

    def _bends_down(self, y: Array) -> Array:
        """A spot check, at predictions of many sizes around 0 and around ``y``."""

        def extremes(step: Array) -> Array:
            curvature = self.curvature(xp.stack([step + 0 * y, step + y]), y[None])
            curvature = xp.where(xp.isfinite(curvature), curvature, 0)
            return xp.stack([xp.min(curvature, axis=(0, 1, 2)), xp.max(curvature, axis=(0, 1, 2))])

        steps = xp.asarray(np.outer([-1, 1], np.geomspace(1e-3, 1e3, 13)).ravel(), y.dtype)
        lowest, highest = for_each(extremes, steps).swapaxes(0, 1)
        # Rounding bends a straight tail a little either way.
        return xp.min(lowest, axis=0) < -_STRAIGHT * xp.minimum(xp.max(highest, axis=0), 1)
