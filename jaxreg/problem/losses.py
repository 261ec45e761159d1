"""The losses other than least squares, as functions of the linear predictor ``eta``.

Arrays are ``(rows, classes, lanes)``. Only the multinomial loss has more than one class.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.problem.arguments import Faults, fault_unless, fault_where
from jaxreg.problem.batching import while_any
from jaxreg.problem.elementwise import flattened, softplus
from jaxreg.problem.reductions import any_row, row_mean
from jaxreg.problem.scalar_search import minimise_each


class Loss:
    """A convex loss. A new one needs only ``value``; the rest is speed and rounding."""

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    of_residual: ClassVar[bool] = False  # it depends on y - eta alone, so it has a minimiser

    def value(self, eta: Array, y: Array) -> Array:
        raise NotImplementedError

    def slope(self, eta: Array, y: Array) -> Array:
        return jax.grad(lambda eta: jnp.sum(self.value(eta, y)))(eta)

    def curvature(self, eta: Array, y: Array) -> Array:
        """A row's Hessian is ``diag(curvature)``, less the outer product of :meth:`coupling`."""
        return jax.jvp(lambda eta: self.slope(eta, y), (eta,), (jnp.ones_like(eta),))[1]

    def coupling(self, eta: Array) -> Array | None:
        return None

    def least(self, y: Array) -> Array:
        """The saturated model's loss."""
        return jnp.zeros_like(y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        """Half the deviance."""
        return self.value(eta, y) - least

    def pearson(self, eta: Array, y: Array) -> Array | None:
        """Shrinking the slope by a share ``s`` opens a Fenchel gap of at most ``s^2`` of this."""
        return None

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        """Near the null model, for each lane."""
        return jnp.ones_like(y[0, 0])

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        """The (classes, lanes) intercepts that do best on top of ``base``."""

        def derivatives(constant: Array) -> tuple[Array, Array]:
            eta = base + constant[None]
            return row_mean(weight, self.slope(eta, y)), row_mean(weight, self.curvature(eta, y))

        return minimise_each(derivatives, -row_mean(weight, base))

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        """Whether valid labels leave no best constant, for each lane."""
        return jnp.zeros(y.shape[-1], bool)

    def labels(self, y: Array) -> Array:
        """The caller's ``y`` as the other methods take it."""
        return y

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        """For the caller's ``y``, to fit to."""
        return self.stray_labels(y)

    def stray_labels(self, y: Array) -> Faults:
        return {}

    def lanes(self, index: Array) -> Self:
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logistic(Loss):
    """``log(1 + exp(eta)) - y eta``, written in the margin so that nothing cancels."""

    name = "logistic"
    classifies = True

    @flattened
    def value(self, eta: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * eta)

    @flattened
    def slope(self, eta: Array, y: Array) -> Array:
        return (1 - 2 * y) * jax.nn.sigmoid((1 - 2 * y) * eta)

    @flattened
    def curvature(self, eta: Array, y: Array) -> Array:
        odds = jnp.exp(-jnp.abs(eta))
        return odds / (1 + odds) ** 2

    def pearson(self, eta: Array, y: Array) -> Array:
        return jnp.exp((1 - 2 * y) * eta)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return jnp.full_like(y[0, 0], 1 / 4)

    def labels(self, y: Array) -> Array:
        return jnp.where(jnp.isfinite(y), y > 0, jnp.nan).astype(y.dtype)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        counted = weight[:, None] > 0
        both = any_row(counted & (y[:, 0] > 0)) & any_row(counted & (y[:, 0] <= 0))
        return self.stray_labels(y) | fault_where(4, _ONE_CLASS, ~both)

    def stray_labels(self, y: Array) -> Faults:
        stray = any_row((y != 1) & (y != 0)) & any_row((y != 1) & (y != -1))
        return fault_where(3, "logistic y must hold booleans, 0 and 1, or -1 and 1", stray[0])


_ONE_CLASS = "y has a single class among the rows with weight, or among a fold's training rows"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multinomial(Loss):
    """``logsumexp(eta) - eta[class]``, for one-hot ``y``.

    It is written in the wrong classes' terms, since 1 less a sure class's probability cancels.
    """

    name = "multinomial"
    classifies = True

    def value(self, eta: Array, y: Array) -> Array:
        wrong = jax.nn.logsumexp(jnp.where(y > 0, -jnp.inf, eta), axis=1, keepdims=True)
        return jnp.where(y > 0, jnp.logaddexp(0, wrong - eta), 0)

    def slope(self, eta: Array, y: Array) -> Array:
        wrong = jnp.where(y > 0, 0, jax.nn.softmax(eta, axis=1))
        return jnp.where(y > 0, -jnp.sum(wrong, axis=1, keepdims=True), wrong)

    def curvature(self, eta: Array, y: Array) -> Array:
        return jax.nn.softmax(eta, axis=1)

    def coupling(self, eta: Array) -> Array:
        return jax.nn.softmax(eta, axis=1)

    def pearson(self, eta: Array, y: Array) -> Array:
        return jnp.expm1(self.value(eta, y))

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return jnp.full_like(y[0, 0], 1 / y.shape[1])

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        """By iterative scaling, which without an offset ends in one step."""
        wanted, enough = jnp.log(row_mean(weight, y)), jnp.sqrt(jnp.finfo(y.dtype).eps)

        def rescale(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            constant, _, count = state
            shares = row_mean(weight, jax.nn.softmax(base + constant[None], axis=1))
            step = wanted - jnp.log(shares)
            step = jnp.where(jnp.isfinite(step), step, 0)
            return constant + step, step, count + 1

        start = -row_mean(weight, base), jnp.ones_like(wanted), jnp.int32(0)
        return while_any(lambda s: (jnp.abs(s[1]) > enough) & (s[2] < 500), rescale, start)[0]

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        seen = jnp.sum(row_mean(weight, y) > 0, axis=0)
        empty = "y has a class with no rows of weight, in all or among a fold's training rows"
        faults = self.stray_labels(y) | fault_where(4, _ONE_CLASS, seen < 2)
        return faults | fault_where(5, empty, seen < y.shape[1])

    def stray_labels(self, y: Array) -> Faults:
        one_hot = jnp.all((y == 0) | (y == 1), axis=1) & (jnp.sum(y, axis=1) == 1)
        return fault_where(3, "multinomial y must hold one-hot rows", any_row(~one_hot))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Poisson(Loss):
    """``exp(eta) - y eta``."""

    name = "poisson"

    def value(self, eta: Array, y: Array) -> Array:
        return jnp.exp(eta) - y * eta

    def least(self, y: Array) -> Array:
        return y - y * _log_count(y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        miss = eta - _log_count(y)  # large counts would cancel in `value - least`
        return jnp.where(y > 0, y * (jnp.expm1(miss) - miss), jnp.exp(eta))

    def pearson(self, eta: Array, y: Array) -> Array:
        rate = jnp.exp(eta)
        return jnp.where(y > 0, (y - rate) * (y / rate - 1), rate)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return _or_one(row_mean(weight, y)[0])

    def best_constant(self, y: Array, base: Array, weight: Array) -> Array:
        exposure = jax.nn.logsumexp(base + jnp.log(weight)[:, None, None], axis=0)
        return _log_count(row_mean(weight, y)) - exposure

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        return row_mean(weight, y)[0] == 0

    def stray_labels(self, y: Array) -> Faults:
        return fault_where(3, "poisson y must not be negative", any_row(y[:, 0] < 0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Huber(Loss):
    """A robust loss: ``r^2 / 2`` for a residual within ``delta``, and then linear.

    Attributes:
        delta: Above 0, in the units of ``y``. It may be traced.
    """

    delta: ArrayLike
    name = "huber"
    of_residual = True

    def value(self, eta: Array, y: Array) -> Array:
        slope = self.slope(eta, y)
        return slope * (eta - y - slope / 2)

    def slope(self, eta: Array, y: Array) -> Array:
        return jnp.clip(eta - y, jnp.negative(self.delta), self.delta)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        return fault_unless(0, "Huber's delta must be above 0", jnp.asarray(self.delta) > 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss ``max(q r, (q - 1) r)`` of the residual ``r = y - eta``.

    Attributes:
        q: The quantile to predict, strictly between 0 and 1. It may be traced.
    """

    q: ArrayLike
    name = "quantile"
    of_residual = True

    def value(self, eta: Array, y: Array) -> Array:
        return (jnp.where(eta > y, 1, 0) - self.q) * (eta - y)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return 1 / _or_one(row_mean(weight, jnp.abs(y - row_mean(weight, y)[None]))[0])

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        q = jnp.asarray(self.q)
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

    def value(self, eta: Array, y: Array) -> Array:
        slope = self.slope(eta, y)
        turn = slope - self.multiplier
        return slope * (eta - y) + self.width[None, None, :] * (self.multiplier**2 - turn**2) / 2

    def slope(self, eta: Array, y: Array) -> Array:
        free = self.multiplier + (eta - y) / self.width[None, None, :]
        return jnp.clip(free, jnp.negative(self.exact.q), 1 - self.exact.q)

    def slack(self, eta: Array, y: Array) -> Array:
        """The exact loss's Fenchel gap at :meth:`slope`."""
        exact_slope = jnp.where(eta > y, 1, 0) - self.exact.q
        return (exact_slope - self.slope(eta, y)) * (eta - y)

    def lanes(self, index: Array) -> Self:
        return replace(self, multiplier=self.multiplier[..., index], width=self.width[index])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Custom(Loss):
    """The caller's smooth convex function of one prediction and one response."""

    function: Callable[[Array, Array], Array] = field(metadata={"static": True})
    name = "custom"

    def value(self, eta: Array, y: Array) -> Array:
        shape = jnp.broadcast_shapes(eta.shape, y.shape)
        values = self.function(*(jnp.broadcast_to(a, shape).ravel() for a in (eta, y)))
        if jnp.ndim(values) != 1 or len(values) != eta.size:
            raise ValueError("family(eta, y) must return one value for each row")
        return values.reshape(shape).astype(eta.dtype)

    def least(self, y: Array) -> Array:
        """Minus infinity for a loss that never stops falling."""
        fixed = jax.lax.stop_gradient(y)
        best = minimise_each(
            lambda eta: (self.slope(eta, fixed), self.curvature(eta, fixed)), jnp.zeros_like(y)
        )
        return jnp.where(jnp.abs(best) < 1e25, self.value(best, y), -jnp.inf)

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        """If every row falls the same way for ever, a search ends only where slopes underflow."""
        eta = jnp.broadcast_to(self.best_constant(y, jnp.zeros_like(y), weight), y.shape)
        bend, first = (row_mean(weight, self.curvature(at, y))[0] for at in (eta, 0 * eta))
        falls = jnp.abs(row_mean(weight, jnp.sign(self.slope(0 * eta, y)))[0]) > 1 - 1e-6
        return falls & (bend < jnp.finfo(y.dtype).eps ** 2 * first) & (first > 0)

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        unusable = any_row(~jnp.isfinite(least[:, 0]))
        faults = fault_where(3, "family(eta, y) must be finite, and bounded below in eta", unusable)
        return faults | fault_where(3, "family(eta, y) must be convex in eta", self._bends_down(y))

    def _bends_down(self, y: Array) -> Array:
        """A spot check, at predictions of many sizes around 0 and around ``y``."""

        def extremes(step: Array) -> Array:
            bend = self.curvature(jnp.stack([step + 0 * y, step + y]), y[None])
            bend = jnp.where(jnp.isfinite(bend), bend, 0)
            return jnp.stack([jnp.min(bend, axis=(0, 1, 2)), jnp.max(bend, axis=(0, 1, 2))])

        steps = jnp.asarray(np.outer([-1, 1], np.geomspace(1e-3, 1e3, 13)).ravel(), y.dtype)
        lowest, highest = jax.lax.map(extremes, steps).swapaxes(0, 1)
        # Rounding bends a straight tail a little either way.
        return jnp.min(lowest, axis=0) < -1e-4 * jnp.minimum(jnp.max(highest, axis=0), 1)


def _log_count(y: Array) -> Array:
    return jnp.log(_or_one(y))


def _or_one(value: Array) -> Array:
    return jnp.where(value > 0, value, 1)
