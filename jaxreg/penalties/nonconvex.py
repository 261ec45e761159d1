"""Any function of each coefficient. Only a stationary point is promised."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.penalties.elastic_net import ElasticNet, soft
from jaxreg.penalties.interface import Penalty
from jaxreg.penalties.shape import Shape, Units


class Nonconvex(Shape):
    """The function ``P(b, level)`` of ``b = s_j b_j``, where ``level`` is ``lam pf_j``.

    It is 0 at 0, and has a continuous slope elsewhere.
    """

    is_convex = False
    is_concave: ClassVar[bool] = True  # in the size of b, on which alone it depends

    @abstractmethod
    def value(self, b: Array, level: Array) -> Array: ...

    @abstractmethod
    def slope(self, b: Array, side: Array, level: Array) -> Array: ...

    @abstractmethod
    def curvature(self, b: Array, level: Array) -> Array: ...

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        return Tangent(net.by_feature, net.by_lane, net.flatness, self, units)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tangent(Penalty):
    """A :class:`Nonconvex` in the normal form. Each step takes it as its tangent at the last."""

    shape: Nonconvex
    units: Units

    is_convex = False
    is_curved = True

    @property
    def is_sparse(self) -> bool:
        return self.shape.is_concave

    def features(self, index: Array) -> Self:
        units = self.units._replace(size=self.units.size[index], factor=self.units.factor[index])
        return replace(super().features(index), units=units)

    def lanes(self, index: Array) -> Self:
        units = Units(self.units.size, self.units.factor, *(a[index] for a in self.units[2:]))
        return replace(super().lanes(index), units=units)

    def per(self, unit: Array) -> Self:
        return replace(self, units=self.units._replace(weight=self.units.weight / unit))

    def stronger(self, factor: Array) -> Self:
        return replace(self, units=self.units._replace(lam=self.units.lam * factor))

    def value(self, coef: Array) -> Array:
        return self._weight * self.shape.value(self._stretch * coef, self._level)

    def value_on(self, coef: Array, side: Array) -> Array:
        at_bound = xp.where((coef == 0) & (side != 0), self.slope(coef, side) * coef, 0)
        return self.value(coef) + (at_bound if self.bounded else 0)

    def slope(self, coef: Array, side: Array) -> Array:
        stretch, steepest = self._stretch, 1 / xp.finfo(coef.dtype).eps
        slope = self.shape.slope(stretch * coef, side.astype(coef.dtype), self._level)
        return xp.clip(self._weight * stretch * slope, -steepest, steepest)

    def threshold(self, direction: Array) -> Array:
        side = xp.where(direction < 0, -1, 1).astype(direction.dtype)
        return xp.maximum(side * self.slope(xp.zeros_like(direction), side), 0)

    def curvature(self, coef: Array) -> Array:
        stretch = self._stretch
        return self._weight * stretch**2 * self.shape.curvature(stretch * coef, self._level)

    def prox(self, point: Array, step: Array, last: Array) -> Array:
        """Where the function bends upwards, its tangent gets a parabola that stays above it."""
        if self.shape.is_concave:
            return soft(point, step * self.slope(xp.abs(last), xp.ones((), last.dtype)))
        ones = xp.ones_like(last)
        side = xp.where(last < 0, -ones, ones)
        rise = self.slope(last, side) - self.slope(0 * last, side)
        penalty_hessian = xp.maximum(
            xp.where(last == 0, 0, rise / last), xp.maximum(self.curvature(last), 0)
        )
        above, below = (
            (point - step * (self.slope(at, side) - penalty_hessian * at))
            / (1 + step * penalty_hessian)
            for at, side in ((xp.maximum(last, 0), ones), (xp.minimum(last, 0), -ones))
        )
        above, below = xp.maximum(above, 0), xp.minimum(below, 0)
        return xp.where(xp.where(last < 0, below == 0, above > 0), above, below)

    def dual_overshoot(self, dual: Array) -> Array:
        return xp.zeros_like(dual)

    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        """No bound: the fall that each slope offers over its coefficient's own size."""
        breach = xp.abs(dual - self.nearest_subgradient(coef, dual))
        return breach * (xp.abs(coef) + breach / 2)

    @property
    def _level(self) -> Array:
        factor = xp.where(self.units.size > 0, self.units.factor, 0)
        return factor[:, None] * self.units.lam[None, :]

    @property
    def _stretch(self) -> Array:
        return self.units.size[:, None] * self.units.unit[None, :]

    @property
    def _weight(self) -> Array:
        return self.units.weight[None, :]
