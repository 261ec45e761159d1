"""The bridge penalty, between the lasso and best subset."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.control import repeat
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.interface import Penalty
from jaxreg.penalties.nonconvex import Nonconvex, Tangent
from jaxreg.penalties.shape import Units

_NEWTON_STEPS = 4  # towards the far minimum of one coefficient, which then has all its digits


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Lq(Nonconvex):
    """``lam sum_j pf_j |s_j b_j|^q``. A fit is also one that no single coefficient can improve.

    Attributes:
        q: Strictly between 0 and 1. It may be traced.
    """

    q: ArrayLike

    def value(self, b: Array, level: Array) -> Array:
        return level * _power(b, self.q)

    def slope(self, b: Array, side: Array, level: Array) -> Array:
        """But for the infinite one at 0, which :class:`Jumping` supplies."""
        return side * level * self.q * _power(b, self.q - 1)

    def curvature(self, b: Array, level: Array) -> Array:
        return xp.where(level > 0, level * self.q * (self.q - 1) * _power(b, self.q - 2), 0)

    def faults(self) -> Faults:
        allowed = xp.greater(self.q, 0) & xp.less(self.q, 1)
        return fault_unless(0, "Lq's q must lie strictly between 0 and 1", allowed)

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        return Jumping(net.by_feature, net.by_lane, net.flatness, self, units)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Jumping(Tangent):
    """0 is always a local minimum, so coefficients enter and leave by jumps."""

    shape: Lq

    @property
    def jumps(self) -> bool:
        return True

    def slope(self, coef: Array, side: Array) -> Array:
        steepest = side.astype(coef.dtype) * (self._level > 0) / xp.finfo(coef.dtype).eps
        return xp.where(coef == 0, steepest, super().slope(coef, side))

    def jump(self, coef: Array, neg_grad: Array, diagonal: Array) -> tuple[Array, Array]:
        diagonal = xp.maximum(diagonal, xp.finfo(coef.dtype).eps)
        q, rate = self.shape.q, self.value(xp.ones_like(coef)) / diagonal
        free = coef + neg_grad / diagonal

        def step(_: Array, size: Array) -> Array:
            penalty_slope = rate * q * _power(size, q - 1)
            return size - (size - xp.abs(free) + penalty_slope) / (
                1 - (1 - q) * penalty_slope / size
            )

        def gain(new: Array) -> Array:
            move = new - coef
            return move * (neg_grad - diagonal * move / 2) - self.change(coef, new)

        far = xp.sign(free) * repeat(_NEWTON_STEPS, step, xp.abs(free))
        far, near = self.clip(xp.where(far * free > 0, far, 0)), self.clip(0 * coef)
        far_gain, near_gain = gain(far), gain(near)
        return xp.where(far_gain > near_gain, far, near), xp.fmax(far_gain, near_gain)

    def entry_lams(self, null: Array, neg_grad: Array, diagonal: Array | None = None) -> Array:
        """Where the far minimum is as low as 0 is."""
        assert diagonal is not None
        q, rate = self.shape.q, self.value(xp.ones_like(null))
        counted = (rate > 0) & (diagonal > 0)
        rate, diagonal = (xp.where(counted, a, 1) for a in (rate, diagonal))
        size = xp.abs(self.clip(2 * (1 - q) / (2 - q) * neg_grad / diagonal))
        fall = _power(size, 1 - q) * (xp.abs(neg_grad) - diagonal * size / 2)
        return xp.where(counted, fall / rate, 0)


def _power(b: Array, exponent: ArrayLike) -> Array:
    """``|b|^exponent``, or 0 at 0, with finite derivatives."""
    return xp.where(b == 0, 0, xp.abs(xp.where(b == 0, 1, b)) ** exponent)
