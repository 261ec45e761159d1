"""Two classes."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.elementwise import flattened, sigmoid, softplus
from jaxreg.backend.reductions import reduce_rows, row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.interface import ONE_CLASS, Loss, or_one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logistic(Loss):
    """``log(1 + exp(eta)) - y eta``, written in the margin so that nothing cancels."""

    name = "logistic"
    classifies = True
    needs_jax = False

    @staticmethod
    def mean(eta: Array) -> Array:
        return sigmoid(eta)

    @flattened
    def value(self, eta: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * eta)

    @flattened
    def slope(self, eta: Array, y: Array) -> Array:
        return (1 - 2 * y) * sigmoid((1 - 2 * y) * eta)

    @flattened
    def curvature(self, eta: Array, y: Array) -> Array:
        odds = xp.exp(-xp.abs(eta))
        return odds / (1 + odds) ** 2

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return xp.zeros_like(y)

    def pearson(self, eta: Array, y: Array) -> Array:
        return xp.exp((1 - 2 * y) * eta)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return xp.full_like(y[0, 0], 1 / 4)

    def null_level(self, y: Array, weight: Array) -> Array:
        return xp.log(or_one(row_mean(weight, y))) - xp.log(or_one(row_mean(weight, 1 - y)))

    def labels(self, y: Array) -> Array:
        return xp.where(xp.isfinite(y), (y > 0).astype(y.dtype), xp.nan)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        counted = weight[:, None] > 0
        ones, zeros = reduce_rows(sums=[counted & (y[:, 0] > 0), counted & (y[:, 0] <= 0)])
        return self.stray_labels(y) | fault_where(4, ONE_CLASS, (ones == 0) | (zeros == 0))

    def stray_labels(self, y: Array) -> Faults:
        not_binary, not_signs = reduce_rows(sums=[(y != 1) & (y != 0), (y != 1) & (y != -1)])
        stray = (not_binary > 0) & (not_signs > 0)
        return fault_where(3, "logistic y must hold booleans, 0 and 1, or -1 and 1", stray[0])
