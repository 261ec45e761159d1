"""Counts that vary more than Poisson's."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.elementwise import sigmoid, softplus
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.losses.densities import poisson_saturated_nll
from jaxreg.losses.log_link import LogLink, divergence, log_or_zero


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NegativeBinomial(LogLink):
    """Half the negative binomial deviance, with the log link.

    Attributes:
        theta: Above 0. The variance is ``mean + mean ** 2 / theta``. It may be traced. If it is
            left out, a fit, a path or a cross-validation estimates it.
    """

    theta: ArrayLike = None  # type: ignore[assignment]

    name = "negative_binomial"
    weighs_exposure = True

    def value(self, eta: Array, y: Array) -> Array:
        total, theta = y + self.theta, xp.asarray(self.theta)
        positive = total * divergence(y / total, theta / total, eta - log_or_zero(y))
        return xp.where(y > 0, positive, self.theta * softplus(eta - xp.log(self.theta)))

    def slope(self, eta: Array, y: Array) -> Array:
        odds = eta - xp.log(self.theta)
        return self.theta * sigmoid(odds) - y * sigmoid(-odds)

    def curvature(self, eta: Array, y: Array) -> Array:
        odds = eta - xp.log(self.theta)
        return (y + self.theta) * sigmoid(odds) * sigmoid(-odds)

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        count, size = weight * y, weight * self.theta
        ways = poisson_saturated_nll(count) + (
            poisson_saturated_nll(size) - poisson_saturated_nll(size + count)
        )
        return xp.where(weight > 0, ways + xp.log1p(y / self.theta), 0)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        allowed = xp.isfinite(self.theta) & (xp.asarray(self.theta) > 0)
        message = "NegativeBinomial's theta must be finite and above 0"
        return self.stray_labels(y) | fault_unless(0, message, allowed)
