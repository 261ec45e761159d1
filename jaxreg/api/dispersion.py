"""Estimates the negative binomial's ``theta``, for a call that leaves it out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads `optimize` and `special` on first use

from jaxreg.arrays import as_numbers
from jaxreg.backend.way import under_transform
from jaxreg.inputs.description import in_row_order
from jaxreg.inputs.records import Observed
from jaxreg.inputs.reporter import quietly
from jaxreg.losses.negative_binomial import NegativeBinomial
from jaxreg.notices import warn
from jaxreg.problem.status import ConvergenceWarning
from jaxreg.results import Fit

_MOST_ROUNDS = 25
_SETTLED = 1e-5  # the change in the logarithm of theta
# These two are logarithms of theta over the mean count.
_WIDEST = 14
_AS_POISSON = 9  # The variance is then within 0.01% of Poisson's.


def with_theta(observed: Observed, solve: Callable[[Observed], Fit]) -> Observed:
    """Alternates between fitting and the ``theta`` of highest likelihood for that fit's means.

    Of a path, the fit with the least BIC decides, because the last may interpolate.
    """
    if not isinstance(observed.family, NegativeBinomial) or observed.family.theta is not None:
        return observed
    observed = in_row_order(observed)
    if under_transform() or np.ndim(observed.y) != 1:
        raise ValueError(
            "NegativeBinomial() estimates theta for one target, outside JAX transforms: pass theta"
        )
    y = np.asarray(as_numbers("y", observed.y), float)
    theta = float(np.fmax(np.mean(y), np.finfo(np.float32).eps))
    for _ in range(_MOST_ROUNDS):
        with quietly():
            fit = solve(observed._replace(family=NegativeBinomial(theta)))
        means = np.asarray(fit.predict(observed.X, offset=observed.offset), float).reshape(
            -1, len(y)
        )
        exposure = (
            np.ones(len(y)) if observed.weights is None else np.asarray(observed.weights, float)
        )
        rows = exposure > 0
        thetas, neg_log_likelihoods = np.transpose(
            [_best_theta(y[rows], m[rows], exposure[rows]) for m in means]
        )
        sizes = np.count_nonzero(np.reshape(fit.coef, (len(means), -1)), axis=1)
        before, theta = (
            theta,
            float(thetas[np.argmin(2 * neg_log_likelihoods + np.log(rows.sum()) * sizes)]),
        )
        if abs(np.log(theta / before)) < max(_SETTLED, np.finfo(fit.coef.dtype).eps ** 0.4):
            break
    else:
        warn(
            f"Not converged: theta still moves, from {before:.4g} to {theta:.4g}.",
            ConvergenceWarning,
        )
    return observed._replace(family=NegativeBinomial(theta))


def _best_theta(rate: np.ndarray, mean: np.ndarray, exposure: np.ndarray) -> tuple[float, float]:
    """The best theta for these means, and minus the log likelihood at it. That leaves out the
    terms that are the same for every fit."""
    count, expected = exposure * rate, exposure * mean
    # Counts and exposures repeat, and the gamma function is slow.
    (counts, exposures), repeats = np.unique([count, exposure], axis=1, return_counts=True)

    def neg_log_likelihood(log_theta: float) -> Any:
        theta = np.exp(log_theta)
        log_ways = scipy.special.gammaln(counts + theta * exposures) - scipy.special.gammaln(
            theta * exposures
        )
        log_odds = scipy.special.xlogy(count, expected / (theta * exposure))
        return (
            np.sum((count + theta * exposure) * np.log1p(mean / theta) - log_odds)
            - repeats @ log_ways
        )

    if not count.any():
        raise ValueError("y is 0 in every row, so theta cannot be estimated")
    middle = np.log(count.sum() / exposure.sum())
    limits = middle - _WIDEST, middle + _WIDEST
    best = scipy.optimize.minimize_scalar(
        neg_log_likelihood, bounds=limits, options={"xatol": _SETTLED / 10}
    )
    # So far out the likelihood is flat, and its rounding would keep theta from settling.
    is_poisson = best.x > middle + _AS_POISSON
    return float(np.exp(limits[1] if is_poisson else best.x)), float(best.fun)
