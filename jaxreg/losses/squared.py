"""The squared loss. With independent targets, searches use its faster form, a ``Design``."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.losses.interface import Loss


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaussian(Loss):
    name = "gaussian"
    has_dispersion = True
    of_residual = True
    is_quadratic = True
    needs_jax = False

    def value(self, eta: Array, y: Array) -> Array:
        return (eta - y) ** 2 / 2

    def slope(self, eta: Array, y: Array) -> Array:
        return eta - y

    def curvature(self, eta: Array, y: Array) -> Array:
        return xp.ones_like(eta)

    def pearson(self, eta: Array, y: Array) -> Array:
        return self.value(eta, y)

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        return row_mean(weight, y - base)
