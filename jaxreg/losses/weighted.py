"""The squared loss for targets that each weigh the rows in their own way."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import take_lanes
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.interface import Loss, or_one

_LEAST_SHARE = 1e-20  # A row that no target counts still has a derivative in its weights.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WeightedSquares(Loss):
    """With the weights inside the loss, all the targets share the columns and their products."""

    relative: Array  # (rows, 1, lanes): each weight's share, over the row's mean share
    is_invalid: Array  # (targets,), as is the next
    is_empty: Array

    name = "weighted squares"
    of_residual = True
    needs_jax = False

    @classmethod
    def of(cls, weights: Array) -> tuple[Self, Array]:
        """From (rows, targets) weights. The second result is each row's mean share."""
        is_invalid = ~xp.all(xp.isfinite(weights) & (weights >= 0), axis=0)
        weights = xp.where(is_invalid[None, :], 0, weights)
        weights = weights / or_one(stop_gradient(xp.max(weights, axis=0, keepdims=True)))
        total = xp.sum(weights, axis=0, keepdims=True)
        shares = weights / or_one(total)
        mean = stop_gradient(xp.sum(shares, axis=1))
        mean = xp.maximum(mean / or_one(xp.sum(mean)), _LEAST_SHARE)
        return cls((shares / mean[:, None])[:, None, :], is_invalid, total[0] == 0), mean

    def value(self, eta: Array, y: Array) -> Array:
        return self.slope(eta, y) * (eta - y) / 2

    def slope(self, eta: Array, y: Array) -> Array:
        return self.relative * (eta - y)

    def curvature(self, eta: Array, y: Array) -> Array:
        return xp.broadcast_to(self.relative, eta.shape)

    def pearson(self, eta: Array, y: Array) -> Array:
        return self.value(eta, y)

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        return row_mean(weight, self.relative * (y - base))

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        faults = fault_where(0, "weights must be finite and not negative", self.is_invalid)
        return faults | fault_where(1, "weights must not all be zero", self.is_empty)

    def lanes(self, index: Array) -> Self:
        return replace(self, relative=take_lanes(self.relative, index))
