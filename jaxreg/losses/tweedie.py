"""Amounts, whose variance is a power of their mean."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.elementwise import logsumexp
from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, fault_where
from jaxreg.losses.interface import or_one
from jaxreg.losses.log_link import LogLink, log_or_zero

_SERIES = 1e-3  # below this, five terms are exact in float64, and their derivatives do not cancel


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tweedie(LogLink):
    """Half the Tweedie deviance, with the log link: for amounts that may be exactly 0.

    Attributes:
        power: The variance is proportional to ``mean ** power``: from 1 (Poisson) to 2 (gamma).
            It may be traced.
    """

    power: ArrayLike

    name = "tweedie"
    has_dispersion = True

    def value(self, eta: Array, y: Array) -> Array:
        rise, fall = self._rates
        miss = xp.where(y > 0, eta - log_or_zero(y), 0)
        positive = xp.exp(rise * log_or_zero(y)) * (_growth(rise, miss) - _growth(fall, miss))
        return xp.where(y > 0, positive, xp.exp(rise * eta) / or_one(rise))

    def slope(self, eta: Array, y: Array) -> Array:
        own, observed = self._terms(eta, y)
        return own - observed

    def curvature(self, eta: Array, y: Array) -> Array:
        (rise, fall), (own, observed) = self._rates, self._terms(eta, y)
        return rise * own - fall * observed

    def surprise(self, y: Array, weight: Array, dispersion: Array) -> Array:
        """By the saddlepoint approximation, since the density has no closed form."""
        spread = xp.log(2 * xp.pi * dispersion) + self.power * log_or_zero(y)
        return weight * xp.where(y > 0, spread / 2, 0)

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        (rise, fall), log_weight = self._rates, xp.log(weight)[:, None, None]
        observed = logsumexp(fall * base + xp.log(y) + log_weight, axis=0)
        return xp.where(observed > -xp.inf, observed, 0) - logsumexp(
            rise * base + log_weight, axis=0
        )

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        power = xp.asarray(self.power)
        allowed = (power >= 1) & (power <= 2)
        return self.stray_labels(y) | fault_unless(0, "Tweedie's power must lie in [1, 2]", allowed)

    def stray_labels(self, y: Array) -> Faults:
        zero = any_row(y[:, 0] <= 0) & xp.equal(self.power, 2)
        message = "y must be above 0 for the gamma loss, or Tweedie's at power 2"
        return super().stray_labels(y) | fault_where(3, message, zero)

    @property
    def _rates(self) -> tuple[Array, Array]:
        return 2 - self.power, 1 - self.power  # type: ignore[return-value]

    def _terms(self, eta: Array, y: Array) -> tuple[Array, Array]:
        rise, fall = self._rates
        return xp.exp(rise * eta), y * xp.exp(
            xp.minimum(fall * eta, xp.log(xp.finfo(y.dtype).max) - 1)
        )


def _growth(rate: Array, time: Array) -> Array:
    """``(exp(rate time) - 1) / rate``, also at a rate of 0."""
    x = rate * time
    series = time * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))
    return xp.where(xp.abs(x) < _SERIES, series, xp.expm1(x) / xp.where(rate == 0, 1, rate))
