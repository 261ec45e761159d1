"""Huber's robust loss."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.losses.interface import Loss, slope_of_clip


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Huber(Loss):
    """A robust loss: ``r^2 / 2`` for a residual within ``delta``, and then linear.

    Attributes:
        delta: Above 0, in the units of ``y``. It may be traced.
    """

    delta: ArrayLike
    name = "huber"
    of_residual = True
    is_robust = True
    is_piecewise = True
    needs_jax = False

    def value(self, eta: Array, y: Array) -> Array:
        slope = self.slope(eta, y)
        return slope * (eta - y - slope / 2)

    def slope(self, eta: Array, y: Array) -> Array:
        return xp.clip(eta - y, xp.negative(self.delta), self.delta)

    def curvature(self, eta: Array, y: Array) -> Array:
        return slope_of_clip(eta - y, xp.negative(self.delta), self.delta)

    def unclipped(self, eta: Array, y: Array) -> tuple:
        return eta - y, 1, xp.negative(self.delta), self.delta

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        return fault_unless(0, "Huber's delta must be above 0", xp.asarray(self.delta) > 0)
