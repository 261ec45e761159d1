"""Positive amounts, whose spread is in proportion to their mean."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.elementwise import logsumexp
from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.densities import gamma_saturated_nll
from jaxreg.losses.interface import or_one
from jaxreg.losses.log_link import LogLink, log_or_zero


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gamma(LogLink):
    """``y / mu - log(y / mu) - 1``, for ``mu = exp(eta)``."""

    name = "gamma"
    has_dispersion = True

    def value(self, eta: Array, y: Array) -> Array:
        miss = log_or_zero(y) - eta
        return xp.expm1(miss) - miss

    def slope(self, eta: Array, y: Array) -> Array:
        return -xp.expm1(log_or_zero(y) - eta)

    def curvature(self, eta: Array, y: Array) -> Array:
        return xp.exp(log_or_zero(y) - eta)

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return xp.where(
            weight > 0, gamma_saturated_nll(or_one(weight) / dispersion) + log_or_zero(y), 0
        )

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        return logsumexp(log_or_zero(y) - base + xp.log(weight)[:, None, None], axis=0)

    def stray_labels(self, y: Array) -> Faults:
        return fault_where(3, "gamma y must be above 0", any_row(y[:, 0] <= 0))
