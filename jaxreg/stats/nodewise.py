"""The lasso of each column on all the others, as one batch.

The column that is being predicted is called a *node*. Each node's fit uses a few columns of its
own, so the fits share no working set. A separate call of ``lasso`` for each would spend most of its
time on setting up.

Here every node has its own working set and a small Gram matrix. Each step of coordinate descent
updates all the nodes at once, and one matrix product checks their optimality conditions.
"""

import numpy as np

from jaxreg.api.fits import lasso
from jaxreg.problem.status import Status

_SET_SIZES = 16, 24, 32, 48, 64, 96  # of the working sets, tried in turn
_SWEEPS = 30  # the most passes of coordinate descent at each size
_NODES_AT_ONCE = 256
# A node is solved when no optimality condition is off by more than this share of its lam. Any
# residual gives a valid standard error, and a more accurate one only lessens the bias.
_VIOLATION = 0.01


def nodewise_residuals(Z: np.ndarray, lam: float | None) -> tuple[np.ndarray, int]:
    """Each column's residual from its lasso on the other columns, and the worst status.

    The columns of ``Z`` must have a mean square of 1.

    The column that is most correlated with a node is not penalised. Otherwise a near copy would
    leave a residual along the node itself, and its interval would be far too narrow.
    """
    columns, status = np.ascontiguousarray(Z.T), int(Status.CONVERGED)
    residuals = np.empty_like(columns)
    for nodes in np.array_split(np.arange(len(columns)), -(-len(columns) // _NODES_AT_ONCE)):
        correlations, rows = _correlations(columns, nodes, columns[nodes]), np.arange(len(nodes))
        coef, factor = np.zeros_like(correlations), np.ones_like(correlations)
        nearest = rows, np.abs(correlations).argmax(axis=1)
        coef[nearest], factor[nearest] = correlations[nearest], 0
        factor[rows, nodes] = np.inf
        # A lasso's lam should be proportional to the noise's standard deviation. That is estimated
        # from the node's residual on its most correlated column alone.
        noise = np.sqrt(np.maximum(1 - coef[nearest] ** 2, np.finfo(float).eps))
        lams = noise * np.sqrt(np.log(len(columns) + 1) / len(Z))
        lams = lams if lam is None else np.full_like(lams, lam)

        residuals[nodes], is_unsolved = _solve_on_working_sets(columns, nodes, coef, lams, factor)
        if is_unsolved.any():  # Highly correlated columns are slow under coordinate descent.
            rest, own = nodes[is_unsolved], factor[is_unsolved].T
            fit = lasso(Z, Z[:, rest], lams[is_unsolved], penalty_factor=own, fit_intercept=False)
            residuals[rest] = columns[rest] - fit.predict(Z).T
            status = max(status, int(fit.status.max()))
    return residuals.T, status


def _correlations(columns: np.ndarray, nodes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(nodes, columns): the negative gradients, with 0 for each node's own column."""
    correlations = residuals @ columns.T / columns.shape[1]
    correlations[np.arange(len(nodes)), nodes] = 0
    return correlations


def _solve_on_working_sets(
    columns: np.ndarray, nodes: np.ndarray, coef: np.ndarray, lams: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve on growing working sets, and update ``coef`` in place.

    Returns the residuals, and which nodes still violate their optimality conditions.
    """
    residuals, thresholds = columns[nodes] - coef @ columns, lams[:, None] * factor
    neg_grad = _correlations(columns, nodes, residuals)
    is_unsolved = np.any(np.abs(neg_grad) - thresholds > _VIOLATION * lams[:, None], axis=1)
    for size in _SET_SIZES:
        if len(live := np.flatnonzero(is_unsolved)) == 0:
            break
        score = np.where(coef[live] != 0, np.inf, np.abs(neg_grad[live]) - thresholds[live])
        size, allowed = min(size, len(columns) - 1), _VIOLATION * lams[live]
        chosen = live[:, None], np.argpartition(score, -size, axis=1)[:, -size:]
        sets = columns[chosen[1]]
        grams = sets @ sets.swapaxes(1, 2) / columns.shape[1]
        coef[chosen] = _coordinate_descent(
            grams, coef[chosen], neg_grad[chosen], thresholds[chosen], allowed
        )

        residuals[live] = columns[nodes[live]] - (coef[chosen][:, None] @ sets)[:, 0]
        neg_grad[live] = _correlations(columns, nodes[live], residuals[live])
        above = np.max(np.abs(neg_grad[live]) - thresholds[live], axis=1)
        signs = np.sign(coef[chosen])
        below = np.max(np.abs(signs) * thresholds[chosen] - signs * neg_grad[chosen], axis=1)
        is_unsolved[live] = np.maximum(above, below) > allowed
    return residuals, is_unsolved


def _coordinate_descent(
    grams: np.ndarray,
    coef: np.ndarray,
    neg_grad: np.ndarray,
    thresholds: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Coordinate descent, with the nodes along the last axis so that each step is contiguous."""
    grams, coef, neg_grad = grams.transpose(1, 2, 0).copy(), coef.T.copy(), neg_grad.T.copy()
    for _ in range(_SWEEPS):
        before = coef.copy()
        for j, (gram, threshold) in enumerate(zip(grams, thresholds.T, strict=True)):
            target = coef[j] + neg_grad[j]
            new = target - np.minimum(np.maximum(target, -threshold), threshold)
            neg_grad -= gram * (new - coef[j])
            coef[j] = new
        if np.all(np.abs(coef - before) < allowed / 10):
            break
    return coef.T
