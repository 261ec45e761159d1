"""Any number of classes."""

from dataclasses import dataclass

import jax
from jax import Array

from jaxreg.backend.control import while_any
from jaxreg.backend.elementwise import softmax
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.interface import ONE_CLASS, Loss, RowTerms, or_one

_MOST_RESCALINGS = 500  # Newton steps finish what these leave


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multinomial(Loss):
    """``logsumexp(eta) - eta[class]``, for one-hot ``y``.

    It is written in the wrong classes' terms, since 1 less a sure class's probability cancels.
    """

    name = "multinomial"
    classifies = True
    has_classes = True
    needs_jax = False

    @staticmethod
    def mean(eta: Array) -> Array:
        return softmax(eta)

    def value(self, eta: Array, y: Array) -> Array:
        lead = _lead(eta, y)
        top = stop_gradient(xp.max(lead, axis=1, keepdims=True))
        wrong = xp.sum((1 - y) * xp.exp(lead - top), axis=1, keepdims=True)
        return y * (top + xp.log1p(wrong + xp.expm1(-top)))

    def slope(self, eta: Array, y: Array) -> Array:
        return _slope(softmax(eta, axis=1), y)

    def curvature(self, eta: Array, y: Array) -> Array:
        return softmax(eta, axis=1)

    def hessian(self, eta: Array, y: Array) -> tuple[Array, Array]:
        return (shares := self.curvature(eta, y)), shares

    def terms(self, eta: Array, y: Array, least: Array) -> RowTerms:
        shares = self.curvature(eta, y)
        return RowTerms(self.value(eta, y), _slope(shares, y), shares, shares)

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return xp.zeros_like(y)

    def pearson(self, eta: Array, y: Array) -> Array:
        return (1 - y) * xp.exp(_lead(eta, y))

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return xp.full_like(y[0, 0], 1 / y.shape[1])

    def null_level(self, y: Array, weight: Array) -> Array:
        return xp.log(or_one(row_mean(weight, y)))

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        """By iterative scaling."""
        wanted, enough = xp.log(row_mean(weight, y)), xp.sqrt(xp.finfo(y.dtype).eps)

        def rescale(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            constant, _, count = state
            shares = row_mean(weight, softmax(base + constant[None], axis=1))
            step = wanted - xp.log(shares)
            step = xp.where(xp.isfinite(step), step, 0)
            return constant + step, step, count + 1

        start = -row_mean(weight, base), xp.ones_like(wanted), xp.int32(0)
        return while_any(
            lambda s: (xp.abs(s[1]) > enough) & (s[2] < _MOST_RESCALINGS), rescale, start
        )[0]

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        seen = xp.sum(row_mean(weight, y) > 0, axis=0)
        empty = "y has a class with no rows of weight, in all or among a fold's training rows"
        faults = self.stray_labels(y) | fault_where(4, ONE_CLASS, seen < 2)
        return faults | fault_where(5, empty, seen < y.shape[1])

    def stray_labels(self, y: Array) -> Faults:
        one_hot = xp.all((y == 0) | (y == 1), axis=1) & (xp.sum(y, axis=1) == 1)
        return fault_where(3, "multinomial y must hold one-hot rows", any_row(~one_hot))


def _lead(eta: Array, y: Array) -> Array:
    """Each class's predictor, less that of the row's own class."""
    return eta - xp.sum(y * eta, axis=1, keepdims=True)


def _slope(shares: Array, y: Array) -> Array:
    wrong = (1 - y) * shares
    return wrong - y * xp.sum(wrong, axis=1, keepdims=True)
