"""Any convex penalty that is the same function of each coefficient."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.interface import Penalty, outer
from jaxreg.penalties.shape import Shape, Units


class Separable(Shape):
    """The function ``g`` in the penalty ``lam sum_j pf_j g(s_j b_j)``.

    It must be finite and convex, 0 at its least point 0, and have a continuous slope elsewhere.
    A subclass is a pytree whose leaves are numbers, and its methods act on each element of JAX
    arrays. The certificate rests on them, so they must agree with each other.
    """

    needs_jax = True

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        return Rescaled(net.by_feature, net.by_lane, net.flatness, self, units.size, units.unit)

    @abstractmethod
    def value(self, b: Array) -> Array: ...

    @abstractmethod
    def slope(self, b: Array, side: Array) -> Array:
        """``g'(b)``, also at an infinite ``b``. ``side`` is its sign, and at 0 picks the side."""

    @abstractmethod
    def prox(self, point: Array, step: Array) -> Array:
        """The ``b`` that minimises ``step g(b) + (b - point)^2 / 2``."""

    @abstractmethod
    def inverse_slope(self, slope: Array) -> Array:
        """The ``b`` nearest 0 that has this subgradient, which lies within those of ``g``."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rescaled(Penalty):
    """A :class:`Separable` in the normal form: ``strength g(stretch b) / stretch``.

    The ``l1`` terms hold the strength, as they do for ``g = abs``.
    """

    shape: Separable
    size: Array  # by feature: with the next, the stretch
    unit: Array  # by lane

    @property
    def strength(self) -> Array | float:
        return outer(self.by_feature.l1, self.by_lane.l1, 0.0)

    @property
    def stretch(self) -> Array:
        return jnp.where(self.size > 0, self.size, 1)[:, None] * self.unit[None, :]

    def features(self, index: Array) -> Self:
        return replace(super().features(index), size=self.size[index])

    def lanes(self, index: Array) -> Self:
        return replace(super().lanes(index), unit=self.unit[index])

    def value(self, coef: Array) -> Array:
        return self.strength * self.shape.value(self.stretch * coef) / self.stretch

    def slope(self, coef: Array, side: Array) -> Array:
        return self.strength * self.shape.slope(self.stretch * coef, side.astype(coef.dtype))

    def threshold(self, direction: Array) -> Array:
        return jnp.abs(self.slope(jnp.zeros_like(direction), jnp.where(direction < 0, -1, 1)))

    def curvature(self, coef: Array) -> Array:
        side = jnp.where(coef < 0, -1, 1)
        # Just off 0, where a formula in `abs` or `where` has its true derivative.
        at = jnp.where(coef == 0, jnp.finfo(coef.dtype).eps ** 2, coef)
        return jax.jvp(lambda at: self.slope(at, side), (at,), (jnp.ones_like(at),))[1]

    def slope_change(self, coef: Array, trials: Array) -> Array:
        def change(trial: Array) -> Array:
            side = jnp.where(coef + trial < 0, -1, 1)
            kinked = self.has_kink(coef)
            ends = (self.slope(b, jnp.where(kinked, side, jnp.sign(b))) for b in (trial, coef))
            return jnp.subtract(*ends)

        return jax.vmap(change, -1, -1)(trials)

    def dual_overshoot(self, dual: Array) -> Array:
        unchecked = jnp.isinf(jnp.where(dual > 0, self.upper, self.lower))
        excess = jnp.abs(dual) - self._steepest(dual)
        return jnp.where(unchecked & (excess > 0), excess / jnp.abs(dual), 0)

    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        steepest, bound = self._steepest(dual), jnp.where(dual > 0, self.upper, self.lower)
        within = jnp.clip(dual, -steepest, steepest) / self.strength
        best = jnp.where(self.strength > 0, self.shape.inverse_slope(within) / self.stretch, 0)
        best = self.clip(jnp.where((jnp.abs(dual) > steepest) & jnp.isfinite(bound), bound, best))
        return self.change(best, coef) - dual * (coef - best)

    def prox(self, point: Array, step: Array, last: Array) -> Array:
        stretch = self.stretch
        return self.shape.prox(stretch * point, step * self.strength * stretch) / stretch

    def _steepest(self, direction: Array) -> Array:
        side = jnp.where(direction < 0, -1, 1).astype(direction.dtype)
        return jnp.where(self.strength > 0, jnp.abs(self.slope(side * jnp.inf, side)), 0)
