"""The lasso of each column on all the others, as one batch.

Each of these *nodewise* fits uses a few columns of its own, so they share no working set, and a
call for each would spend its time preparing. Here every node has a small Gram matrix, one step of
coordinate descent moves them all, and one product checks them all against the other columns.
"""

import numpy as np

from jaxreg.api.fits import lasso
from jaxreg.problem.status import Status

_SET_SIZES = 16, 24, 32, 48, 64, 96
_SWEEPS = 30  # for each size
_NODES_AT_ONCE = 256
# Of lam. Any residual gives a valid standard error, and an accurate one only lessens the bias.
_VIOLATION = 0.01


def nodewise_residuals(Z: np.ndarray, lam: float | None) -> tuple[np.ndarray, int]:
    """What the other columns leave of each, and the worst status. Each has a mean square of 1."""
    columns, status = np.ascontiguousarray(Z.T), int(Status.CONVERGED)
    residuals = np.empty_like(columns)
    for nodes in np.array_split(np.arange(len(columns)), -(-len(columns) // _NODES_AT_ONCE)):
        correlations = _correlations(columns, nodes, columns[nodes])
        lams = _default_lams(correlations, len(Z)) if lam is None else np.full(len(nodes), lam)
        residuals[nodes], is_open = _descend(columns, nodes, lams, correlations)
        if is_open.any():  # Near copies are slow under coordinate descent.
            rest, factor = nodes[is_open], np.ones((len(columns), is_open.sum()))
            factor[rest, np.arange(len(rest))] = np.inf
            fit = lasso(Z, Z[:, rest], lams[is_open], penalty_factor=factor, fit_intercept=False)
            residuals[rest] = columns[rest] - fit.predict(Z).T
            status = max(status, int(fit.status.max()))
    return residuals.T, status


def _correlations(columns: np.ndarray, nodes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(nodes, columns): the negative gradients, with 0 for each node's own column."""
    correlations = residuals @ columns.T / columns.shape[1]
    correlations[np.arange(len(nodes)), nodes] = 0
    return correlations


def _default_lams(correlations: np.ndarray, n_rows: int) -> np.ndarray:
    """A lasso's lam should follow its noise, which is here guessed to be what the nearest other
    column leaves. Without that, a column with a near copy would keep much of its bias."""
    left = np.sqrt(np.maximum(1 - np.max(correlations**2, axis=1), 1e-4))
    return left * np.sqrt(np.log(correlations.shape[1] + 1) / n_rows)


def _descend(
    columns: np.ndarray, nodes: np.ndarray, lams: np.ndarray, neg_grad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals, and which nodes still violate their optimality conditions."""
    coef, residuals = np.zeros_like(neg_grad), columns[nodes]
    is_open = np.abs(neg_grad).max(axis=1) > lams
    for size in _SET_SIZES:
        if len(live := np.flatnonzero(is_open)) == 0:
            break
        score = np.where(coef[live] != 0, np.inf, np.abs(neg_grad[live]))
        score[np.arange(len(live)), nodes[live]] = -1
        size = min(size, len(columns) - 1)
        chosen = live[:, None], np.argpartition(score, -size, axis=1)[:, -size:]
        sets = columns[chosen[1]]
        grams = sets @ sets.swapaxes(1, 2) / columns.shape[1]
        coef[chosen] = _sweeps(grams, coef[chosen], neg_grad[chosen], lams[live])

        residuals[live] = columns[nodes[live]] - (coef[chosen][:, None] @ sets)[:, 0]
        neg_grad[live] = slope = _correlations(columns, nodes[live], residuals[live])
        excess = np.abs(slope).max(axis=1) - lams[live]
        signs = np.sign(coef[chosen])
        shortfall = np.max(np.abs(signs) * lams[live, None] - signs * neg_grad[chosen], axis=1)
        is_open[live] = np.maximum(excess, shortfall) > _VIOLATION * lams[live]
    return residuals, is_open


def _sweeps(
    grams: np.ndarray, coef: np.ndarray, neg_grad: np.ndarray, lams: np.ndarray
) -> np.ndarray:
    """Coordinate descent, with the nodes along the last axis so that each step is contiguous."""
    grams, coef, neg_grad = grams.transpose(1, 2, 0).copy(), coef.T.copy(), neg_grad.T.copy()
    for _ in range(_SWEEPS):
        before = coef.copy()
        for j, gram in enumerate(grams):
            target = coef[j] + neg_grad[j]
            new = target - np.minimum(np.maximum(target, -lams), lams)
            neg_grad -= gram * (new - coef[j])
            coef[j] = new
        if np.all(np.abs(coef - before) < _VIOLATION / 10 * lams):
            break
    return coef.T
