"""The elastic net, of which ridge and the lasso each leave out one part."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Local, Penalty, landed, outer

Kind = Literal["ridge", "lasso", "elastic_net"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ElasticNet(Penalty):
    """``sum_j l1_j |b_j| + l2_j b_j^2 / 2``."""

    @property
    def l1(self) -> Array | float:
        return outer(self.by_feature.l1, self.by_lane.l1, 0.0)

    @property
    def l2(self) -> Array | float:
        return outer(self.by_feature.l2, self.by_lane.l2, 0.0)

    @property
    def is_sparse(self) -> bool:
        return self.by_feature.l2 is None

    @property
    def least_curvature(self) -> Array | None:
        return None if self.is_sparse else xp.asarray(self.l2)

    def value(self, coef: Array) -> Array:
        if self.is_dense:
            return self.l2 * coef**2 / 2
        return (self.l1 + self.l2 * xp.abs(coef) / 2) * xp.abs(coef)

    def value_on(self, coef: Array, side: Array) -> Array:
        return (self.l1 * side + self.l2 * coef / 2) * coef

    def change(self, coef: Array, new: Array) -> Array:
        return self.l1 * (xp.abs(new) - xp.abs(coef)) + self.l2 * (new - coef) * (new + coef) / 2

    def slope(self, coef: Array, side: Array) -> Array:
        return self.l1 * side + self.l2 * coef

    def one_sided_slopes(self, coef: Array) -> tuple[Array, Array]:
        l1, smooth = self.l1, self.l2 * coef
        if self.by_feature.l1 is None:
            return smooth, smooth
        return xp.where(coef > 0, l1, -l1) + smooth, xp.where(coef < 0, -l1, l1) + smooth

    def threshold(self, direction: Array) -> Array | float:
        return self.l1

    def has_kink(self, like: Array) -> Array | bool:
        return self.l1 != 0

    def curvature(self, coef: Array) -> Array:
        return xp.broadcast_to(xp.asarray(self.l2, coef.dtype), coef.shape)

    def stiffness(self, rss: Array) -> Array:
        """Shrinking the dual point by a share ``e / l1`` costs its square times ``rss / 2``."""
        return xp.fmax(self.l2, self.l1**2 / rss[None, :])

    def dual_overshoot(self, dual: Array) -> Array:
        if self.is_dense:
            return ((self.l2 == 0) & (dual != 0)).astype(dual.dtype)
        unchecked = (self.l2 == 0) & xp.isinf(xp.where(dual > 0, self.upper, self.lower))
        excess = xp.abs(dual) - self.l1
        return xp.where(unchecked & (excess > 0), excess / xp.abs(dual), 0)

    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        if self.is_dense:
            l2 = self.l2
            return xp.where(l2 > 0, (dual - l2 * coef) ** 2 / (2 * l2), -dual * coef)
        excess = soft(dual, self.l1)
        bound = xp.where(excess > 0, self.upper, self.lower)
        linear = xp.where((excess != 0) & xp.isfinite(bound), bound, 0)
        best = self.clip(xp.where(self.l2 > 0, excess / self.l2, linear))
        # Factored: a difference of two large penalties would round away the other features' gaps.
        slope = self.l2 * (coef + best) / 2 - dual
        return self.l1 * (xp.abs(coef) - xp.abs(best)) + slope * (coef - best)

    def prox(self, point: Array, step: Array, last: Array) -> Array:
        if self.is_sparse:
            return soft(point, step * self.l1)
        return shrink(point, step * self.l1, step * self.l2)

    def around(self, coef: Array, neg_grad: Array, dtype: DTypeLike, free: Array | bool) -> Local:
        smooth = neg_grad - self.l2 * coef
        # Finite, so that a step of length 0 moves nothing.
        l1, l2 = (xp.minimum(part, xp.finfo(dtype).max / 2) for part in (self.l1, self.l2))
        above, below = (xp.where(free, smooth + l1, 0).astype(dtype) for l1 in (-l1, l1))
        bounds = None
        if self.bounded:
            bounds = (self.lower - coef).astype(dtype), (self.upper - coef).astype(dtype)
        own_l2 = None if self.is_sparse else l2.astype(dtype)
        return _Local(self, coef, -coef.astype(dtype), above, below, own_l2, bounds)


class _Local(NamedTuple):
    """Rounding error is a share of the move, so float32 steps can improve a float64 answer."""

    penalty: ElasticNet
    coef: Array
    kink: Array  # the move that reaches 0
    slope_above: Array  # downhill, without a move, for the piece above the kink
    slope_below: Array
    l2: Array | None
    bounds: tuple[Array, Array] | None

    def prox(self, move: Array, step: Array, last: Array) -> Array:
        ends = [move + step * slope for slope in (self.slope_above, self.slope_below)]
        if self.l2 is not None:
            shrink = 1 / (1 + step * self.l2)
            ends = [end * shrink for end in ends]
        move = xp.clip(self.kink, *ends)
        return move if self.bounds is None else xp.clip(move, *self.bounds)

    def hessian_times(self, move: Array, hessian_product: Array) -> Array:
        return hessian_product if self.l2 is None else hessian_product + self.l2 * move

    def violation(self, move: Array, hessian_product: Array) -> Array:
        fall = self.hessian_times(move, hessian_product)
        least = xp.where(move < self.kink, self.slope_below, self.slope_above) - fall
        most = xp.where(move > self.kink, self.slope_above, self.slope_below) - fall
        if self.bounds is not None:
            most = xp.where(move <= self.bounds[0], xp.inf, most)
            least = xp.where(move >= self.bounds[1], -xp.inf, least)
        return xp.clip(0, least, most)

    def moved(self, move: Array) -> Array:
        return landed(self.penalty, self.coef, move)


def shrink(point: Array, l1: Array | float, l2: Array | float) -> Array:
    """Minimise ``(b - point)^2 / 2 + l1 |b| + l2 b^2 / 2``."""
    return soft(point, l1) / (1 + l2)


def soft(value: Array, radius: Array | float) -> Array:
    return value - xp.clip(value, -radius, radius)
