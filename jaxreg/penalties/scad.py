"""The smoothly clipped absolute deviation (Fan and Li, 2001)."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.penalties.nonconvex import Nonconvex


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SCAD(Nonconvex):
    """The lasso's slope up to ``|s_j b_j| = lam pf_j``, and none from ``gamma`` times that.

    Attributes:
        gamma: Above 2. It may be traced.
    """

    gamma: ArrayLike = 3.7

    def value(self, b: Array, level: Array) -> Array:
        size = xp.minimum(xp.abs(b), self.gamma * level)
        return level * size - xp.maximum(size - level, 0) ** 2 / (2 * (self.gamma - 1))

    def slope(self, b: Array, side: Array, level: Array) -> Array:
        return side * xp.maximum(level - xp.maximum(side * b - level, 0) / (self.gamma - 1), 0)

    def curvature(self, b: Array, level: Array) -> Array:
        bends = (xp.abs(b) > level) & (xp.abs(b) < self.gamma * level)
        return bends.astype(b.dtype) / (1 - self.gamma)

    def faults(self) -> Faults:
        allowed = xp.isfinite(self.gamma) & xp.greater(self.gamma, 2)
        return fault_unless(0, "SCAD's gamma must be finite and above 2", allowed)
