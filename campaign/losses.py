"""Each loss in NumPy alone. Predictors are (lanes, rows, classes), and ``y`` is (rows, classes)."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import expit, softmax, xlogy

Array = Any


@dataclass
class Loss:
    y: Array
    weight: Array  # summing to 1

    total_weight = 1.0

    def rows(self, eta: Array) -> Array:
        """Each row's loss less the saturated model's, in the precision of ``eta``."""
        raise NotImplementedError

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        """Each row's first and second derivatives."""
        raise NotImplementedError

    def constant(self) -> Array:
        """The best intercept, or one near it."""
        return self.weight @ self.y

    def least(self) -> float:
        """The saturated model's loss, where jaxreg's objective includes it."""
        return 0.0

    def expression(self, eta: Any) -> Any:
        """:meth:`rows` for cvxpy, up to a constant."""
        raise NotImplementedError

    def total(self, eta: Array) -> Array:
        return self.rows(eta).sum(axis=2) @ self.weight

    def smoothed(self, eta: Array, barrier: float) -> Array:
        return self.total(eta)

    def derivatives(self, eta: Array, Z: Array, barrier: float) -> tuple[Array, Array]:
        """Those of :meth:`smoothed` in the coefficients of ``Z``."""
        slope, curvature = (self.weight[:, None] * part for part in self.slopes(eta))
        return Z.T @ slope, Z.T @ (curvature * Z)


def smoothed_size(size: Array, barrier: float) -> tuple[Array, Array, Array]:
    """A norm with a log barrier on its cone: the value, the slope per size, and the curvature."""
    root = np.hypot(barrier, size)
    return (
        root - barrier * np.log(barrier + root),
        1 / (barrier + root),
        barrier / root / (barrier + root),
    )


class Squared(Loss):
    def expression(self, eta: Any) -> Any:
        return cp.square(eta - self.y) / 2

    def rows(self, eta: Array) -> Array:
        return (eta - self.y) ** 2 / 2

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        return eta - self.y, np.ones_like(eta)


class Logistic(Loss):
    def expression(self, eta: Any) -> Any:
        return cp.logistic(eta) - cp.multiply(self.y, eta)

    def rows(self, eta: Array) -> Array:
        y = self.y.astype(eta.dtype)
        entropy = sum(share * np.log(np.where(share > 0, share, 1)) for share in (y, 1 - y))
        return y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta) + entropy

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        yes, no = expit(eta), expit(-eta)
        return (1 - self.y) * yes - self.y * no, yes * no

    def constant(self) -> Array:
        return np.log((self.weight @ self.y) / (self.weight @ (1 - self.y)))

    def least(self) -> float:
        return -(self.weight @ (xlogy(self.y, self.y) + xlogy(1 - self.y, 1 - self.y))).item()


class Multinomial(Loss):
    def expression(self, eta: Any) -> Any:
        return cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(self.y, eta), axis=1)

    def rows(self, eta: Array) -> Array:
        return self.y * (np.logaddexp.reduce(eta, axis=2, keepdims=True) - eta)

    def constant(self) -> Array:
        return np.log(self.weight @ self.y)

    def derivatives(self, eta: Array, Z: Array, barrier: float) -> tuple[Array, Array]:
        chance, (n_lanes, n_rows, n_classes) = softmax(eta, axis=2), eta.shape
        spread = (Z[None, :, :, None] * chance[:, :, None, :]).reshape(n_lanes, n_rows, -1)
        hessian = -spread.mT @ (self.weight[:, None] * spread)
        for k in range(n_classes):
            own = self.weight[:, None] * chance[..., k, None]
            hessian[:, k::n_classes, k::n_classes] += Z.T @ (own * Z)
        return Z.T @ (self.weight[:, None] * (chance - self.y)), hessian


class Poisson(Loss):
    def expression(self, eta: Any) -> Any:
        return cp.exp(eta) - cp.multiply(self.y, eta)

    def rows(self, eta: Array) -> Array:
        miss = eta - np.log(np.where(self.y > 0, self.y, 1).astype(eta.dtype))
        return np.where(self.y > 0, self.y * (np.expm1(miss) - miss), np.exp(eta))

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        return np.exp(eta) - self.y, np.exp(eta)

    def constant(self) -> Array:
        return np.log(self.weight @ self.y)

    def least(self) -> float:
        return (self.weight @ (self.y - xlogy(self.y, self.y))).item()


@dataclass
class Huber(Loss):
    delta: float

    def expression(self, eta: Any) -> Any:
        return cp.huber(eta - self.y, self.delta) / 2

    def rows(self, eta: Array) -> Array:
        size = np.abs(eta - self.y)
        return np.where(size < self.delta, size**2 / 2, self.delta * (size - self.delta / 2))

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        """The straight parts get a little curvature, so that a step stays finite."""
        size = np.abs(eta - self.y)
        curvature = np.where(size < self.delta, 1, 1e-3 * self.delta / size)
        return np.clip(eta - self.y, -self.delta, self.delta), curvature

    def constant(self) -> Array:
        return np.quantile(self.y, 0.5, axis=0, weights=self.weight, method="inverted_cdf")


@dataclass
class Quantile(Loss):
    q: float

    def expression(self, eta: Any) -> Any:
        return cp.abs(eta - self.y) / 2 + (0.5 - self.q) * (eta - self.y)

    def rows(self, eta: Array) -> Array:
        return np.abs(eta - self.y) / 2 + (0.5 - self.q) * (eta - self.y)

    def constant(self) -> Array:
        return np.quantile(self.y, self.q, axis=0, weights=self.weight, method="inverted_cdf")

    def smoothed(self, eta: Array, barrier: float) -> Array:
        miss = self.weight[:, None] * (eta - self.y)
        return np.sum(smoothed_size(miss / 2, barrier)[0] + (0.5 - self.q) * miss, axis=(1, 2))

    def derivatives(self, eta: Array, Z: Array, barrier: float) -> tuple[Array, Array]:
        half = self.weight[:, None] / 2
        _, per_size, curvature = smoothed_size(size := half * (eta - self.y), barrier)
        slope = half * (size * per_size + 1 - 2 * self.q)
        return Z.T @ slope, Z.T @ (half**2 * curvature * Z)


@dataclass
class Tweedie(Loss):
    power: float

    def expression(self, eta: Any) -> Any:
        rise, fall = 2 - self.power, 1 - self.power
        return (cp.exp(rise * eta) / rise if rise else eta) + cp.multiply(
            self.y / -fall, cp.exp(fall * eta)
        )

    def rows(self, eta: Array) -> Array:
        y, rise, fall = self.y.astype(eta.dtype), 2 - self.power, 1 - self.power
        miss = eta - np.log(np.where(y > 0, y, 1))
        if rise == 0:
            return np.expm1(-miss) + miss
        positive = y**rise * (np.expm1(rise * miss) / rise - np.expm1(fall * miss) / fall)
        return np.where(y > 0, positive, np.exp(rise * eta) / rise)

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        own, observed = np.exp((2 - self.power) * eta), self.y * np.exp((1 - self.power) * eta)
        return own - observed, (2 - self.power) * own + (self.power - 1) * observed

    def constant(self) -> Array:
        return np.log(self.weight @ self.y)


@dataclass
class NegativeBinomial(Loss):
    theta: float

    def expression(self, eta: Any) -> Any:
        return cp.multiply(
            self.y + self.theta, cp.logistic(eta - np.log(self.theta))
        ) - cp.multiply(self.y, eta)

    def rows(self, eta: Array) -> Array:
        y, level = self.y.astype(eta.dtype), np.log(eta.dtype.type(self.theta))
        apart = np.logaddexp(0, level - eta) - np.log1p(self.theta / np.where(y > 0, y, 1))
        return y * apart + self.theta * (np.logaddexp(eta, level) - np.log(y + self.theta))

    def slopes(self, eta: Array) -> tuple[Array, Array]:
        share, rest = expit(eta - np.log(self.theta)), expit(np.log(self.theta) - eta)
        return self.theta * share - self.y * rest, (self.y + self.theta) * share * rest

    def constant(self) -> Array:
        return np.log(self.weight @ self.y)


@dataclass
class Cox(Loss):
    """Each event's denominator is written out as a row of weights on the risks."""

    strata: Array
    is_efron: bool

    def __post_init__(self) -> None:
        times, event = self.y[:, :-1], self.y[:, -1] * (self.weight > 0)
        start, stop = times[:, 0] * (times.shape[1] - 1), times[:, -1]
        sets, shares, least = [], [], []
        for stratum, time in set(zip(self.strata[event > 0], stop[event > 0], strict=True)):
            at_risk = (self.strata == stratum) & (start < time) & (time <= stop)
            tied = at_risk & (stop == time) & (event > 0)
            for passed in np.arange(tied.sum()) / tied.sum() * self.is_efron:
                sets.append(self.weight * (at_risk - passed * tied))
                shares.append(self.weight[tied].mean())
                least.append((1 - passed) * self.weight[tied].sum())
        self.sets, self.shares, self.floors = np.array(sets), np.array(shares), np.array(least)
        self.y = event[:, None]

    def total(self, eta: Array) -> Array:
        eta = eta[..., 0] - eta[:, self.weight.argmax()]
        return self._logs(eta) @ self.shares - eta @ (self.weight * self.y[:, 0])

    def constant(self) -> Array:
        return np.zeros(1)

    def least(self) -> float:
        return self.shares @ np.log(self.floors * self.total_weight)

    def derivatives(self, eta: Array, Z: Array, barrier: float) -> tuple[Array, Array]:
        chances = softmax(eta.mT + np.log(self.sets), axis=2)
        expected, means = (self.shares @ chances)[..., None], chances @ Z
        hessian = Z.T @ (expected * Z) - means.mT @ (self.shares[:, None] * means)
        return Z.T @ (expected - self.weight[:, None] * self.y), hessian

    def _logs(self, eta: Array) -> Array:
        top = np.where(self.weight > 0, eta, -np.inf).max(axis=1, keepdims=True)
        sums = np.exp(np.minimum(eta - top, 0)) @ self.sets.T
        if sums.min() > 1e-200:
            return top + np.log(sums / self.floors)
        return np.logaddexp.reduce(eta[:, None] + np.log(self.sets), axis=2) - np.log(self.floors)
