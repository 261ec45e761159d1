"""The gap of a path with an intercept, in NumPy float64 and independent of jaxreg."""

import numpy as np
from scipy.optimize import root

from benchmarks.grid.scoring import conjugate, loss_and_slope
from benchmarks.problems import Array
from benchmarks.race.jobs import Job, as_columns, cox

_EVERY = 9  # of the lams are scored, the last one among them


def worst_gap(job: Job, coef: Array, intercept: Array) -> float:
    """As a share of the null objective. ``coef`` is (lams, features, classes).

    Cox's loss has no handy dual. Its score is the largest violation of the optimality conditions
    times the coefficients' L1 norm, which is what a lasso's gap comes to near its minimum.
    """
    coef, lams = coef[::_EVERY], job.lams[::_EVERY, None, None]
    eta, sizes = job.X @ coef + intercept[::_EVERY, None], np.abs(coef).sum(axis=(1, 2))
    if job.family == "cox":
        pull = -job.X.T @ cox(eta, job.y)[1] / len(job.X)
        violation = np.where(coef == 0, np.abs(pull) - lams, np.abs(pull - lams * np.sign(coef)))
        return np.max(violation.max(axis=(1, 2)) * sizes) / cox(0 * eta[:1], job.y)[0].mean()

    y = as_columns(job.family, job.y)
    losses = loss_and_slope(job.family, eta, y)[0].sum(axis=2).mean(axis=1)
    slopes = np.stack([_centred_slopes(job.family, each, y) for each in eta])
    pull = np.abs(job.X.T @ slopes).max(axis=(1, 2), keepdims=True) / len(y)
    dual = conjugate(job.family, slopes / np.maximum(pull / lams, 1), y).sum(axis=2).mean(axis=1)
    return np.max(losses + lams[:, 0, 0] * sizes + dual) / losses[0]


def _centred_slopes(family: str, eta: Array, y: Array) -> Array:
    """A dual point's slopes must sum to 0, as they do at the best intercept."""

    def mean_slope(shift: Array) -> Array:
        return loss_and_slope(family, eta + shift, y)[1].mean(axis=0)

    return loss_and_slope(family, eta + root(mean_slope, np.zeros(y.shape[1]), method="lm").x, y)[1]
