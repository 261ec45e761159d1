"""The duality gap by which every solver is judged: NumPy float64, independent of jaxreg.

The objective is the mean loss plus ``l1 |b| + l2 |b|^2 / 2``, where ``l1 = lam * l1_ratio`` and
``l2 = lam * (1 - l1_ratio)``. The dual point is the loss's slope, shrunk to feasibility if there
is no ``l2``.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

from benchmarks.harness import Array
from benchmarks.harness.jobs import MCP_GAMMA
from benchmarks.harness.objective import conjugate, loss_and_slope, magnitudes
from benchmarks.harness.problem import Problem

CHUNK_ELEMENTS = 2**27  # X is converted to float64 a gigabyte at a time.
MAX_SCORED_TARGETS = 16  # Scoring a thousand paths would take far longer than fitting them.


def worst_gap(problem: Problem, coef: Array, intercept: Array = 0.0) -> float:
    """The largest gap of (L, p[, width]) coefficients, as a share of the null objective.

    It is infinite for a path that holds NaN, breaks a bound, or was cut short by its solver.
    """
    n_lams, p, width = len(problem.lams), problem.X.shape[-1], problem.width
    if np.size(coef) != n_lams * p * width:
        return np.inf
    coef = np.asarray(coef).reshape(n_lams, p, width)
    if problem.job.options and coef.min() < 0:
        return np.inf
    if problem.job.intercept and np.any(intercept):
        intercept = np.reshape(intercept, (n_lams, width))
    else:
        intercept = np.zeros((n_lams, width))

    if problem.X.ndim == 3 or np.ndim(problem.l1_ratio):
        paths = enumerate(problem.paths())
        return max(worst_gap(path, coef[..., index], intercept[:, index]) for index, path in paths)
    if problem.has_several_paths:
        sample = np.linspace(0, width - 1, min(width, MAX_SCORED_TARGETS)).astype(int)
        problem, coef, intercept = problem.select(sample), coef[..., sample], intercept[:, sample]

    coef = coef.astype(np.float64)
    y = np.asarray(problem.y, np.float64).reshape(problem.X.shape[0], -1)
    eta = _times(problem.X, coef) + intercept[:, None]
    lam = np.asarray(problem.lams, np.float64).reshape(n_lams, 1, -1)
    lam = lam * np.reshape(problem.strength, (p if np.ndim(problem.factor) else 1, -1))
    if problem.job.family == "quantile":
        gaps = _median_excess(problem, coef, eta, y, lam)
    elif problem.job.has_dual:
        gaps = _duality_gaps(problem, coef, eta, y, lam)
    else:
        gaps = _first_order_gaps(problem, coef, eta, y, lam)

    null_eta = _with_best_intercept(problem, np.zeros_like(eta[:1]), y)
    null = _mean(problem, loss_and_slope(problem.job.family, null_eta, y)[0])
    worst = float(np.max(gaps / null))
    return np.inf if np.isnan(worst) else worst


def _duality_gaps(problem: Problem, coef: Array, eta: Array, y: Array, lam: Array) -> Array:
    job, axes = problem.job, _axes_of_a_path(problem)
    loss, slope = loss_and_slope(job.family, eta, y)
    if job.intercept:  # A dual point's slopes must sum to 0, as they do at the best intercept.
        slope = loss_and_slope(job.family, _with_best_intercept(problem, eta, y), y)[1]
    gradient = _gradient(problem, slope)
    # A coefficient that is bounded below by 0 can follow only a negative gradient.
    descent = np.maximum(-gradient, 0) if job.options else magnitudes(job, gradient)

    l1, l2 = lam * problem.l1_ratio, lam * (1 - problem.l1_ratio)
    penalty = (l1 * magnitudes(job, coef)).sum(axes, keepdims=True)
    if problem.l1_ratio == 1:
        slope = slope / np.maximum((descent / l1).max(axes, keepdims=True), 1)
    else:
        penalty_conjugate = np.maximum(descent - l1, 0) ** 2 / (2 * l2)
        penalty += (l2 * coef**2 / 2 + penalty_conjugate).sum(axes, keepdims=True)
    return _mean(problem, loss + conjugate(job.family, slope, y)) + penalty


def _first_order_gaps(problem: Problem, coef: Array, eta: Array, y: Array, lam: Array) -> Array:
    """The largest violation of the optimality conditions times the coefficients' L1 norm, which
    is what a lasso's gap comes to near its minimum."""
    gradient = _gradient(problem, loss_and_slope(problem.job.family, eta, y)[1])
    l1 = np.maximum(lam - np.abs(coef) / MCP_GAMMA, 0) if problem.job.penalty == "mcp" else lam
    violation = np.where(coef == 0, np.abs(gradient) - lam, np.abs(gradient + l1 * np.sign(coef)))
    # Without a floor on the norm, coefficients that are all 0 would pass at every lam.
    norm = np.maximum(np.abs(coef).sum(axis=1, keepdims=True), lam.max())
    return np.maximum(violation, 0).max(axis=1, keepdims=True) * norm


def _median_excess(problem: Problem, coef: Array, eta: Array, y: Array, lam: Array) -> Array:
    """The slope of the median's loss gives no tight dual point, so a linear program finds one."""
    constraints = np.vstack([problem.X.T, -problem.X.T]) / len(y)
    duals = [
        -optimize.linprog(y[:, 0], constraints, [l1] * len(constraints), bounds=(-0.5, 0.5)).fun
        for l1 in lam.ravel()
    ]
    penalty = (lam * np.abs(coef)).sum(axis=1, keepdims=True)
    primal = _mean(problem, loss_and_slope("quantile", eta, y)[0]) + penalty
    return primal - np.reshape(duals, primal.shape) / len(y)


def _with_best_intercept(problem: Problem, eta: Array, y: Array) -> Array:
    if not problem.job.intercept:
        return eta

    def mean_slope(shift: Array, one_eta: Array) -> Array:
        return loss_and_slope(problem.job.family, one_eta + shift, y)[1].mean(axis=0)

    start = np.zeros(y.shape[1])
    return np.stack([one + optimize.root(mean_slope, start, (one,), method="lm").x for one in eta])


def _axes_of_a_path(problem: Problem) -> tuple[int, ...]:
    return (1,) if problem.has_several_paths else (1, 2)


def _weighted(problem: Problem, by_row: Array) -> Array:
    return by_row * (np.reshape(problem.weights, (-1, 1)) / by_row.shape[1])


def _mean(problem: Problem, by_row: Array) -> Array:
    return _weighted(problem, by_row).sum(_axes_of_a_path(problem), keepdims=True)


def _times(X: Array, coef: Array) -> Array:
    """``X @ coef``, as one matrix product for each run of rows."""
    columns = np.hstack(coef)
    product = np.vstack([chunk @ columns for _, chunk in _float64_rows(X)])
    return product.reshape(len(product), len(coef), -1).swapaxes(0, 1)


def _gradient(problem: Problem, slope: Array) -> Array:
    """That of the mean loss in the coefficients."""
    columns = _weighted(problem, slope).swapaxes(0, 1).reshape(slope.shape[1], -1)
    product: Array = sum(chunk.T @ columns[rows] for rows, chunk in _float64_rows(problem.X))
    return product.reshape(len(product), len(slope), -1).swapaxes(0, 1)


def _float64_rows(X: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, in one NumPy buffer. A product with a JAX array would be left to JAX."""
    X = X if sparse.issparse(X) else np.asarray(X)
    if X.dtype == np.float64:
        yield slice(None), X
        return
    buffer = np.empty_like(X[: max(1, CHUNK_ELEMENTS // X.shape[1])], np.float64)
    for start in range(0, len(X), len(buffer)):
        rows, chunk = slice(start, start + len(buffer)), buffer[: len(X) - start]
        chunk[:] = X[rows]
        yield rows, chunk
