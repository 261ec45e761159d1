"""The minimax concave penalty (Zhang, 2010)."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.penalties.nonconvex import Nonconvex


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MCP(Nonconvex):
    """The lasso's slope at 0, falling evenly to none at ``|s_j b_j| = gamma lam pf_j``.

    Attributes:
        gamma: Above 1. The larger it is, the nearer the lasso. It may be traced.
    """

    gamma: ArrayLike = 3.0

    def value(self, b: Array, level: Array) -> Array:
        size = xp.minimum(xp.abs(b), self.gamma * level)
        return size * (level - size / (2 * self.gamma))

    def slope(self, b: Array, side: Array, level: Array) -> Array:
        return side * xp.maximum(level - side * b / self.gamma, 0)

    def curvature(self, b: Array, level: Array) -> Array:
        return -(xp.abs(b) < self.gamma * level).astype(b.dtype) / self.gamma

    def faults(self) -> Faults:
        allowed = xp.isfinite(self.gamma) & xp.greater(self.gamma, 1)
        return fault_unless(0, "MCP's gamma must be finite and above 1", allowed)
