"""The duality gap of any job's coefficients, in NumPy float64 and independent of jaxreg."""

from functools import partial

import numpy as np
from scipy.special import expit, logsumexp, softmax, xlogy

from benchmarks.grid.cells import HUBER_DELTA, MCP_GAMMA, TWEEDIE_POWER, Cell, Job, sizes
from benchmarks.problems import Array
from benchmarks.scoring import scored_targets


def loss_and_slope(family: str, eta: Array, y: Array) -> tuple[Array, Array]:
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


def conjugate(family: str, slope: Array, y: Array) -> Array:
    mean = np.maximum(y + slope, 0)
    if family == "logistic":
        return xlogy(mean, mean) + xlogy(rest := np.maximum(1 - mean, 0), rest)
    if family == "multinomial":
        return xlogy(mean, mean)
    if family == "poisson":
        return xlogy(mean, mean) - mean + y - xlogy(y, y)
    return slope * (y + slope / 2)


def _cox(eta: Array, y: Array) -> tuple[Array, Array]:
    """For rows in order of time, without ties."""
    events, risk = y[:, 1:], np.exp(eta)
    at_risk = np.cumsum(risk[:, ::-1], axis=1)[:, ::-1]
    return events * (np.log(at_risk) - eta), risk * np.cumsum(events / at_risk, axis=1) - events


def _tweedie(eta: Array, y: Array) -> tuple[Array, Array]:
    low, high = 1 - TWEEDIE_POWER, 2 - TWEEDIE_POWER
    falling, rising = y * np.exp(low * eta), np.exp(high * eta)
    return y**high / (low * high) - falling / low + rising / high, rising - falling


def _each(matrix: Array, stack: Array) -> Array:
    """``matrix @ stack``, for a sparse matrix too."""
    flat = matrix @ stack.swapaxes(0, 1).reshape(stack.shape[1], -1)
    return flat.reshape(len(flat), len(stack), -1).swapaxes(0, 1)


def has_no_dual(cell: Cell) -> bool:
    return cell.family in ("cox", "tweedie") or cell.model == "mcp"


def _first_order_gap(job: Job, coef: Array) -> float:
    """Where there is no handy dual: the largest breach of optimality times the coefficients' L1
    norm, which is what a lasso's gap comes to near its minimum."""
    loss = {"cox": _cox, "tweedie": _tweedie}.get(
        job.cell.family, partial(loss_and_slope, "gaussian")
    )
    y, eta, lam = job.y.reshape(len(job.X), -1), _each(job.X, coef), job.lams[:, None, None]
    urge = -_each(job.X.T, loss(eta, y)[1]) / len(y)
    slope = np.maximum(lam - np.abs(coef) / MCP_GAMMA, 0) if job.cell.model == "mcp" else lam
    breach = np.where(coef == 0, np.abs(urge) - lam, np.abs(urge - slope * np.sign(coef)))
    norms = np.maximum(np.abs(coef).sum(axis=1), job.lams[0])
    return float(np.max(breach.max(axis=1) * norms) / loss(0 * eta[:1], y)[0].mean())


def worst_gap(job: Job, coef: Array) -> float:
    """For (L, p[, width]) coefficients, as a share of the null objective."""
    family, ratio, share = job.cell.family, job.cell.l1_ratio, job.weights / len(job.y)
    y, coef = job.y.reshape(len(share), -1), np.reshape(coef, (len(job.lams), job.X.shape[1], -1))
    if has_no_dual(job.cell):
        return _first_order_gap(job, coef)
    together = (1, 2) if family == "multinomial" or job.cell.model == "multi-task" else (1,)
    if together == (1,):
        y, coef = (array[..., scored_targets(y.shape[1])] for array in (y, coef))

    def total(values: Array) -> Array:
        return values.sum(together, keepdims=True)

    values, slope = loss_and_slope(family, _each(job.X, coef), y)
    lam = job.lams[:, None, None] * job.strength[:, None]
    l1, l2, urge = lam * ratio, lam * (1 - ratio), -_each(job.X.T, share[:, None] * slope)
    urge = np.maximum(urge, 0) if job.cell.options else sizes(job.cell, urge)
    gap = total(l1 * sizes(job.cell, coef)) + total(l2 * coef**2 / 2)
    if ratio == 1:
        slope = slope / np.maximum((urge / l1).max(together, keepdims=True), 1)
    else:
        gap += total(np.maximum(urge - l1, 0) ** 2 / (2 * l2))
    gap += total(share[:, None] * (values + conjugate(family, slope, y)))
    return float(np.max(gap / total(share[:, None] * loss_and_slope(family, 0 * values, y)[0])))
