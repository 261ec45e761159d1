"""The pinball loss, and the rounded form in which solvers see it."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.losses.interface import Loss, or_one, slope_of_clip

_BEYOND = 2  # a multiplier outside the range of the slopes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss ``max(q r, (q - 1) r)`` of the residual ``r = y - eta``.

    Attributes:
        q: The quantile to predict, strictly between 0 and 1. It may be traced. An array of
            quantiles gives a fit with one target for each.
    """

    q: ArrayLike
    name = "quantile"
    of_residual = True
    is_robust = True
    has_corner = True
    needs_jax = False

    def value(self, eta: Array, y: Array) -> Array:
        return self.slope(eta, y) * (eta - y)

    def slope(self, eta: Array, y: Array) -> Array:
        return (eta > y).astype(xp.result_type(eta, y, self.q)) - self.q

    def curvature(self, eta: Array, y: Array) -> Array:
        return xp.zeros_like(self.slope(eta, y))

    @property
    def differs_by_target(self) -> bool:
        return np.ndim(self.q) > 0

    def of_target(self, target: Array) -> Self:
        return replace(self, q=xp.asarray(self.q)[target]) if self.differs_by_target else self

    def rounded(self, slopes: Array, width: Array) -> "Augmented":
        return Augmented(self, slopes, width)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return 1 / or_one(row_mean(weight, xp.abs(y - row_mean(weight, y)[None]))[0])

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        q = xp.asarray(self.q)
        return fault_unless(0, "Quantile's q must lie strictly between 0 and 1", (q > 0) & (q < 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Augmented(Loss):
    """A :class:`Quantile` loss as the method of multipliers sees it: its corner is rounded
    over ``width``, and placed so that a zero residual has the slope ``multiplier``."""

    exact: Quantile
    multiplier: Array
    width: Array  # (lanes,)
    of_residual = True
    is_robust = True
    is_piecewise = True
    has_corner = True
    needs_jax = False

    def value(self, eta: Array, y: Array) -> Array:
        slope = self.slope(eta, y)
        turn = slope - self.multiplier
        return slope * (eta - y) + self.width[None, None, :] * (self.multiplier**2 - turn**2) / 2

    def slope(self, eta: Array, y: Array) -> Array:
        line, _, low, high = self.unclipped(eta, y)
        return xp.clip(line, low, high)

    def curvature(self, eta: Array, y: Array) -> Array:
        line, steepness, low, high = self.unclipped(eta, y)
        return slope_of_clip(line, low, high) * steepness

    def unclipped(self, eta: Array, y: Array) -> tuple:
        width, q = self.width[None, None, :], self.exact.q
        return self.multiplier + (eta - y) / width, 1 / width, xp.negative(q), 1 - q

    @property
    def corner(self) -> tuple[Array, Array]:
        return self.multiplier, self.width

    def rounded(self, slopes: Array, width: Array) -> Self:
        return replace(self, multiplier=slopes, width=width)

    def exact_excess(self, eta: Array, y: Array) -> tuple[Array, Array]:
        slack = (self.exact.slope(eta, y) - self.slope(eta, y)) * (eta - y)
        return self.exact.value(eta, y), slack

    def sharpened(self, eta: Array, y: Array, slopes: Array, width: Array) -> Self:
        q, on_corner = xp.asarray(self.exact.q), slopes - (eta - y) / width[None, None, :]
        beyond = xp.where(slopes >= 1 - q, _BEYOND, on_corner)
        return self.rounded(xp.where(slopes <= -q, -_BEYOND, beyond), width)

    def lanes(self, index: Array) -> Self:
        return replace(self, multiplier=self.multiplier[..., index], width=self.width[index])
