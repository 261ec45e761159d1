"""The parts of log densities that depend on no fit, in forms where nothing large cancels."""

import math
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from jaxreg.backend.elementwise import gammaln, logsumexp
from jaxreg.backend.way import xp

_STIRLING_FROM = 15  # where the terms below are exact in float64
_STIRLING_TERMS = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
_LOWEST, _HIGHEST = -24, 14  # log rates, beyond which the series' logarithm is a straight line
_STEP = 1 / 64
_TERMS_BELOW, _N_TERMS = 28, 64  # which reach 7 standard deviations or more each way


def poisson_saturated_nll(count: Array) -> Array:
    """Minus the log probability that a Poisson variable equals its mean, which may be a fraction.

    That is ``log(count!) - count log(count) + count``, whose terms are far larger than their sum.
    """
    is_large = count >= _STIRLING_FROM
    large, small = xp.where(is_large, count, _STIRLING_FROM), xp.where(is_large, 0, count)
    series = xp.zeros_like(large)
    for term in _STIRLING_TERMS:
        series = series / large**2 + term
    direct = gammaln(small + 1) - small * xp.log(xp.where(small > 0, small, 1)) + small
    return xp.where(is_large, xp.log(2 * math.pi * large) / 2 + series / large, direct)


def gamma_saturated_nll(shape: Array) -> Array:
    """Minus the log density of a gamma variable of mean 1, at 1."""
    return poisson_saturated_nll(shape) - xp.log(shape)


class CompoundSeries(NamedTuple):
    """The log density of a Poisson sum of gamma variables, scaled to a mean of 1, at 1.

    Given the gammas' shape it depends on the Poisson rate alone. So the series over the count
    (Dunn and Smyth, 2005) is summed once on a grid of log rates, and each row looks its rate up.
    """

    values: Array
    slopes: Array

    @classmethod
    def of(cls, shape: Array) -> Self:
        rate = xp.asarray(np.exp(np.arange(_LOWEST, _HIGHEST + _STEP, _STEP))[:, None], shape.dtype)
        # The terms are nearly Gaussian in the count, so every stride-th one gives their sum.
        stride = xp.maximum(xp.floor(xp.sqrt(rate / (1 + shape)) / 2), 1)
        first = xp.maximum(xp.round(rate) - _TERMS_BELOW * stride, 1)
        count = first + stride * xp.arange(_N_TERMS, dtype=shape.dtype)[None, :]
        divergence = count * xp.log1p((count - rate) / rate) - (count - rate)
        terms = (
            -(1 + shape) * divergence
            - poisson_saturated_nll(count)
            - gamma_saturated_nll(count * shape)
        )
        total = logsumexp(terms, axis=1, keepdims=True)
        mean_excess = xp.sum(xp.exp(terms - total) * (count - rate), axis=1)
        return cls((total + xp.log(stride))[:, 0], (1 + shape) * mean_excess)

    def at(self, log_rate: Array) -> tuple[Array, Array, Array]:
        """The log density, and its first two derivatives in ``log_rate``."""
        inside = xp.clip(log_rate, _LOWEST, _HIGHEST)
        cell = xp.clip(((inside - _LOWEST) / _STEP).astype(xp.int32), 0, len(self.values) - 2)
        distance = inside - (_LOWEST + _STEP * cell.astype(inside.dtype))
        curvature = (self.slopes[cell + 1] - self.slopes[cell]) / _STEP
        slope = self.slopes[cell] + distance * curvature
        value = self.values[cell] + distance * (self.slopes[cell] + slope) / 2
        return value + (log_rate - inside) * slope, slope, curvature
