"""The duality gap of any job's coefficients, in NumPy float64 and independent of jaxreg."""

import numpy as np
from scipy.special import expit, logsumexp, softmax, xlogy

from benchmarks.grid.cells import HUBER_DELTA, Job
from benchmarks.problems import Array
from benchmarks.scoring import scored_targets


def _loss(family: str, eta: Array, y: Array) -> tuple[Array, Array]:
    """Values and slopes."""
    if family == "logistic":
        return np.logaddexp(0, eta) - y * eta, expit(eta) - y
    if family == "multinomial":
        return y * (logsumexp(eta, axis=-1, keepdims=True) - eta), softmax(eta, axis=-1) - y
    if family == "poisson":
        return np.exp(eta) - y * eta - y + xlogy(y, y), np.exp(eta) - y
    limit = HUBER_DELTA if family == "huber" else np.inf
    slope = np.clip(eta - y, -limit, limit)
    return slope * (eta - y - slope / 2), slope


def _conjugate(family: str, slope: Array, y: Array) -> Array:
    mean = np.maximum(y + slope, 0)
    if family == "logistic":
        return xlogy(mean, mean) + xlogy(rest := np.maximum(1 - mean, 0), rest)
    if family == "multinomial":
        return xlogy(mean, mean)
    if family == "poisson":
        return xlogy(mean, mean) - mean + y - xlogy(y, y)
    return slope * (y + slope / 2)


def worst_gap(job: Job, coef: Array) -> float:
    """For (L, p[, width]) coefficients, as a share of the null objective."""
    family, ratio, share = job.cell.family, job.cell.l1_ratio, job.weights / len(job.X)
    y, coef = job.y.reshape(len(job.X), -1), np.reshape(coef, (len(job.lams), job.X.shape[1], -1))
    together = (1, 2) if family == "multinomial" else (1,)
    if family != "multinomial":
        y, coef = (array[..., scored_targets(y.shape[1])] for array in (y, coef))

    def total(values: Array) -> Array:
        return values.sum(together, keepdims=True)

    values, slope = _loss(family, job.X @ coef, y)
    lam = job.lams[:, None, None] * job.strength[:, None]
    l1, l2, urge = lam * ratio, lam * (1 - ratio), -job.X.T @ (share[:, None] * slope)
    urge = np.maximum(urge, 0) if job.cell.options else np.abs(urge)
    gap = total(l1 * np.abs(coef) + l2 * coef**2 / 2)
    if ratio == 1:
        slope = slope / np.maximum((urge / l1).max(together, keepdims=True), 1)
    else:
        gap += total(np.maximum(urge - l1, 0) ** 2 / (2 * l2))
    gap += total(share[:, None] * (values + _conjugate(family, slope, y)))
    return float(np.max(gap / total(share[:, None] * _loss(family, 0 * values, y)[0])))
