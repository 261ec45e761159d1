"""Amounts, whose variance is a power of their mean."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.control import repeat
from jaxreg.backend.elementwise import logsumexp
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, fault_where
from jaxreg.losses.densities import CompoundSeries, gamma_saturated_nll, poisson_saturated_nll
from jaxreg.losses.interface import or_one
from jaxreg.losses.log_link import LogLink, log_or_zero

_SERIES = 1e-3  # below this, five terms are exact in float64, and their derivatives do not cancel
_NEAR_AN_END = 1e-3  # a power this near to 1 or 2 takes that power's density
_DISPERSION_STEPS = 6  # of Newton's method, on an equation that is nearly linear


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

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        """At powers 1 and 2 the density is Poisson's, in units of the dispersion, and gamma's."""
        precision, log_y = or_one(weight) / dispersion, log_or_zero(y)
        series, log_rate = self._compound(y, weight)
        compound = log_y - series.at(log_rate - xp.log(dispersion))[0]
        at_one = poisson_saturated_nll(precision * y) - xp.log(precision)
        at_ends = xp.where(xp.less(self.power, 1.5), at_one, gamma_saturated_nll(precision) + log_y)
        return xp.where((y > 0) & (weight > 0), xp.where(self._is_compound, compound, at_ends), 0)

    def dispersion(self, y: Array, weight: Array, deviance: Array) -> Array:
        """That of highest likelihood. The mean deviance is far too low where many rows are 0."""
        (series, log_rate), counted = self._compound(y, weight), (y > 0) & (weight > 0)

        def newton_step(_: Array, log_dispersion: Array) -> Array:
            _, *derivatives = series.at(log_rate - log_dispersion[None, None, :])
            slope, curvature = (xp.sum(xp.where(counted, d, 0), axis=(0, 1)) for d in derivatives)
            # At the best dispersion, the deviance is twice it times the sum of the slopes.
            miss = log_dispersion + xp.log(2 * or_one(slope) / deviance)
            return log_dispersion - miss / xp.maximum(1 - curvature / or_one(slope), 1)

        start = xp.log(deviance / or_one(xp.sum(counted, axis=(0, 1)).astype(y.dtype)))
        best = stop_gradient(xp.exp(repeat(_DISPERSION_STEPS, newton_step, start)))
        return xp.where(self._is_compound, best, super().dispersion(y, weight, deviance))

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

    @property
    def _is_compound(self) -> Array:
        return xp.abs(self.power - 1.5) < 0.5 - _NEAR_AN_END

    def _compound(self, y: Array, weight: Array) -> tuple[CompoundSeries, Array]:
        """The series for this power, and each row's log Poisson rate at a dispersion of 1."""
        power = xp.clip(xp.asarray(self.power, y.dtype), 1 + _NEAR_AN_END, 2 - _NEAR_AN_END)
        log_rate = (2 - power) * log_or_zero(y) + xp.log(or_one(weight) / (2 - power))
        return CompoundSeries.of((2 - power) / (power - 1)), log_rate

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
