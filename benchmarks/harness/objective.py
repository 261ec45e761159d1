"""The losses and penalties in NumPy, independent of jaxreg.

A linear predictor ``eta`` is (..., n, width), and coefficients are (..., p, width).
"""

import numpy as np
from scipy.special import expit, log_softmax, xlogy

from benchmarks.harness import Array
from benchmarks.harness.jobs import GROUP_SIZE, HUBER_DELTA, TWEEDIE_POWER, Job


def loss_and_slope(family: str, eta: Array, y: Array) -> tuple[Array, Array]:
    """Each row's loss, and the derivative of their sum in ``eta``."""
    if family == "logistic":
        return np.logaddexp(0, eta) - y * eta, expit(eta) - y
    if family == "multinomial":
        log_chance = log_softmax(eta, axis=-1)
        return -y * log_chance, np.exp(log_chance) - y
    if family == "poisson":
        return np.exp(eta) - y * eta - y + xlogy(y, y), np.exp(eta) - y
    if family == "tweedie":
        low, high = 1 - TWEEDIE_POWER, 2 - TWEEDIE_POWER
        falling, rising = y * np.exp(low * eta), np.exp(high * eta)
        return y**high / (low * high) - falling / low + rising / high, rising - falling
    if family == "cox":
        return _cox(eta, y)
    residual = eta - y
    if family == "quantile":  # of the median
        return np.abs(residual) / 2, np.sign(residual) / 2
    slope = np.clip(residual, -HUBER_DELTA, HUBER_DELTA) if family == "huber" else residual
    return slope * (residual - slope / 2), slope


def _cox(eta: Array, y: Array) -> tuple[Array, Array]:
    """With Breslow's rule for ties."""
    times, events, risk = y[:, 0], y[:, 1:], np.exp(eta)
    order = np.argsort(times)
    first, end = (np.searchsorted(times[order], times, side) for side in ("left", "right"))
    at_risk = np.cumsum(risk[..., order[::-1], :], axis=-2)[..., len(y) - 1 - first, :]
    hazard = np.cumsum((events / at_risk)[..., order, :], axis=-2)[..., end - 1, :]
    return events * (np.log(at_risk) - eta), risk * hazard - events


def conjugate(family: str, slope: Array, y: Array) -> Array:
    """The convex conjugate of each row's loss."""
    if family in ("gaussian", "huber"):
        return slope * (y + slope / 2)
    mean = np.maximum(y + slope, 0)
    if family == "logistic":
        return xlogy(mean, mean) + xlogy(rest := np.maximum(1 - mean, 0), rest)
    if family == "poisson":
        return xlogy(mean, mean) - mean + y - xlogy(y, y)
    return xlogy(mean, mean)


def magnitudes(job: Job, values: Array) -> Array:
    """Each value's size as the penalty sees it. Their sum is the penalty's norm, and the largest
    is its dual norm."""
    if job.penalty == "multi-task":
        return np.linalg.norm(values, axis=-1, keepdims=True)
    if job.penalty == "group":
        grouped = values.reshape(*values.shape[:-2], -1, GROUP_SIZE)
        return np.repeat(np.sqrt(np.mean(grouped**2, axis=-1)), GROUP_SIZE, axis=-1)[..., None]
    return np.abs(values)
