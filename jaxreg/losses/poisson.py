"""Counts."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.elementwise import logsumexp
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.losses.densities import poisson_saturated_nll
from jaxreg.losses.log_link import LogLink, log_or_zero


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Poisson(LogLink):
    """``exp(eta) - y eta``."""

    name = "poisson"
    weighs_exposure = True

    def value(self, eta: Array, y: Array) -> Array:
        return xp.exp(eta) - y * eta

    def slope(self, eta: Array, y: Array) -> Array:
        return xp.exp(eta) - y

    def curvature(self, eta: Array, y: Array) -> Array:
        return xp.exp(eta)

    def least(self, y: Array) -> Array:
        return y - y * log_or_zero(y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        miss = eta - log_or_zero(y)  # large counts would cancel in `value - least`
        return xp.where(y > 0, y * (xp.expm1(miss) - miss), xp.exp(eta))

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return poisson_saturated_nll(weight * y)

    def pearson(self, eta: Array, y: Array) -> Array:
        rate = xp.exp(eta)
        return xp.where(y > 0, (y - rate) * (y / rate - 1), rate)

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        exposure = logsumexp(base + xp.log(weight)[:, None, None], axis=0)
        return log_or_zero(row_mean(weight, y)) - exposure
