"""Proportions, whose trials are the weights."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.elementwise import sigmoid, softplus
from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.densities import poisson_saturated_nll
from jaxreg.losses.interface import ONE_CLASS
from jaxreg.losses.log_link import Tame, divergence, log_or_zero


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Binomial(Tame):
    """The logistic loss, for any ``y`` from 0 to 1."""

    name = "binomial"
    classifies = True
    weighs_exposure = True

    @staticmethod
    def mean(eta: Array) -> Array:
        return sigmoid(eta)

    def value(self, eta: Array, y: Array) -> Array:
        return y * softplus(-eta) + (1 - y) * softplus(eta)

    def slope(self, eta: Array, y: Array) -> Array:
        return (1 - y) * sigmoid(eta) - y * sigmoid(-eta)

    def curvature(self, eta: Array, y: Array) -> Array:
        return sigmoid(eta) * sigmoid(-eta)

    def least(self, y: Array) -> Array:
        return -y * log_or_zero(y) - (1 - y) * log_or_zero(1 - y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        mixed = divergence(y, 1 - y, eta - log_or_zero(y) + log_or_zero(1 - y))
        return xp.where((y > 0) & (y < 1), mixed, softplus((1 - 2 * y) * eta))

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        successes, failures = (
            poisson_saturated_nll(weight * y),
            poisson_saturated_nll(weight * (1 - y)),
        )
        return successes + failures - poisson_saturated_nll(weight)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return xp.full_like(y[0, 0], 1 / 4)

    def labels(self, y: Array) -> Array:
        return xp.where(y == -1, 0, y)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        counted = weight[:, None] > 0
        both = any_row(counted & (y[:, 0] > 0)) & any_row(counted & (y[:, 0] < 1))
        return self.stray_labels(y) | fault_where(4, ONE_CLASS, ~both)

    def stray_labels(self, y: Array) -> Faults:
        stray = any_row((y < 0) | (y > 1)) & any_row((y != 1) & (y != -1))
        message = "binomial y must hold proportions from 0 to 1, with the trials as weights"
        return fault_where(3, message, stray[0])
