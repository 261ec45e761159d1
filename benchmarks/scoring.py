"""The duality gap by which every solver is judged: NumPy float64, independent of jaxreg.

The objective is ``|y - X b|^2 / 2n + l1 |b|_1 + l2 |b|^2 / 2``, where ``l1 = lam * l1_ratio`` and
``l2 = lam * (1 - l1_ratio)``. The dual point is the residual, shrunk to feasibility for the lasso.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.problems import Array, Problem

CHUNK_ELEMENTS = 2**27  # X is converted to float64 a gigabyte at a time
MAX_SCORED_TARGETS = 16


def duality_gap(
    coef: Array, pull: Array, residual_square: Array, lam: Array, l1_ratio: float
) -> Array:
    """One gap per row of ``coef``, from ``pull = X'r / n`` and ``residual_square = r'r / n``."""
    l1, l2 = lam * l1_ratio, lam * (1 - l1_ratio)
    penalty = l1 * np.abs(coef).sum(axis=-1) + l2 / 2 * np.square(coef).sum(axis=-1)
    if l1_ratio == 1:
        shrink, conjugate = l1 / np.maximum(l1, np.abs(pull).max(axis=-1)), 0.0
    else:
        excess = np.maximum(np.abs(pull) - np.expand_dims(l1, -1), 0)
        shrink, conjugate = 1.0, np.square(excess).sum(axis=-1) / (2 * l2)
    alignment = (coef * pull).sum(axis=-1)
    return (1 - shrink) ** 2 * residual_square / 2 + penalty + conjugate - shrink * alignment


def float64_rows(X: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, in one NumPy buffer. A product with a JAX array would be left to JAX."""
    X = np.asarray(X)
    buffer = np.empty_like(X[: max(1, CHUNK_ELEMENTS // X.shape[1])], np.float64)
    for start in range(0, len(X), len(buffer)):
        rows, chunk = slice(start, start + len(buffer)), buffer[: len(X) - start]
        chunk[:] = X[rows]
        yield rows, chunk


def worst_logistic_gap(problem: Problem, coef: Array) -> float:
    """For the lasso with the mean log-loss, whose null objective is log 2."""
    coef = np.asarray(coef, np.float64).reshape(len(coef), -1)
    signs, lams = 2 * np.asarray(problem.y, np.float64) - 1, np.asarray(problem.lams, np.float64)
    miss, pull, loss = np.empty((len(coef), len(signs))), np.zeros_like(coef), np.zeros(len(coef))
    for rows, chunk in float64_rows(problem.X):
        margin = coef @ chunk.T * signs[rows]
        losses = np.logaddexp(0, -margin)
        miss[:, rows] = -np.expm1(-losses)
        pull += (miss[:, rows] * signs[rows]) @ chunk / len(signs)
        loss += losses.sum(axis=-1) / len(signs)
    miss *= np.minimum(lams / np.abs(pull).max(axis=-1), 1)[:, None]
    entropy = -sum(share * np.log(np.where(share > 0, share, 1)) for share in (miss, 1 - miss))
    primal = loss + lams * np.abs(coef).sum(axis=-1)
    return float(np.max(primal - np.mean(entropy, axis=-1)) / np.log(2))


def scored_targets(n_targets: int) -> Array:
    """An evenly spaced sample: scoring a thousand paths would take far longer than fitting them."""
    return np.linspace(0, n_targets - 1, min(n_targets, MAX_SCORED_TARGETS)).astype(int)


def worst_gap(problem: Problem, coef: Array) -> float:
    """The largest gap of a path (L, p) or (L, p, T), as a share of the null objective."""
    if problem.family == "logistic":
        return worst_logistic_gap(problem, coef)
    if problem.X.ndim == 3 or np.ndim(problem.l1_ratio):
        paths = zip(problem.paths(), np.moveaxis(coef, -1, 0), strict=True)
        return float(np.max([worst_gap(*path) for path in paths]))
    n, p = problem.X.shape
    n_lams = len(problem.lams)
    targets = scored_targets(problem.y.size // n)
    y = np.asarray(problem.y).reshape(n, -1).T[targets].astype(np.float64)
    lams = np.asarray(problem.lams, np.float64).reshape(n_lams, -1)[:, targets]
    coef = np.asarray(coef).reshape(n_lams, p, -1)[..., targets]
    coef = np.ascontiguousarray(coef.swapaxes(1, 2), np.float64)

    pull, residual_square = np.zeros_like(coef), np.zeros_like(lams)
    for rows, chunk in float64_rows(problem.X):
        residual = y[:, rows] - np.tensordot(coef, chunk.T, 1)
        pull += np.tensordot(residual, chunk, 1)
        residual_square += np.square(residual).sum(axis=-1)

    gaps = duality_gap(coef, pull / n, residual_square / n, lams, problem.l1_ratio)
    return float(np.max(gaps / (np.square(y).mean(axis=-1) / 2)))
