"""Fits scikit-learn's logistic models with jaxreg, and returns tables of their coefficients."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxreg.api.fits import elastic_net, elastic_net_path
from jaxreg.conventions import from_sklearn_ridge
from jaxreg.problem.status import Status
from jaxreg.sklearn.base import iterations
from jaxreg.sklearn.bridge import Sample, solve

_ABSENT_INTERCEPT = -1e3
"""The intercept of a class with no weight. It gives a probability of 0, and is still finite."""


class Solved(NamedTuple):
    """One fit or a path of them. For a path, each field has a leading axis for the alphas."""

    table: np.ndarray  # (..., classes, p + 1), with the intercepts last. Two classes take one row.
    n_iter: np.ndarray
    status: np.ndarray


def class_totals(sample: Sample) -> np.ndarray:
    """Each class's weight. ``y`` is one-hot, or for two classes marks the second."""
    y = sample.y
    return sample.weights @ (y if y.ndim == 2 else np.c_[1 - y, y])


def solve_logistic(
    sample: Sample, alphas: Any, intercept_column: float | None, **options: Any
) -> Solved:
    """Fit at one alpha, or along a path of them.

    Pass ``intercept_column`` to imitate liblinear. Its intercept is the coefficient of a constant
    feature with that value, and is penalised like any other coefficient.
    """
    if intercept_column is None:
        return _with_absent_classes(sample, alphas, options)
    X, factor, init = sample.X, options["penalty_factor"], options.get("init")
    options |= {
        "fit_intercept": False,
        "penalty_factor": None if factor is None else np.append(factor, 1),
        "init": None if init is None else np.append(init, 0),
    }
    constant = np.full((sample.n_rows, 1), intercept_column, X.dtype)
    widened = sample._replace(
        X=sparse.hstack([X, constant], "csr") if sparse.issparse(X) else np.c_[X, constant]
    )
    solved = _with_absent_classes(widened, alphas, options)
    scale = np.append(np.ones(X.shape[1]), intercept_column)
    return solved._replace(table=solved.table[..., :-1] * scale)


def _with_absent_classes(sample: Sample, alphas: Any, options: dict[str, Any]) -> Solved:
    """Fit even if some classes have no weight, which jaxreg's own functions do not allow."""
    present = class_totals(sample) > 0
    if present.all():
        return _solve(sample, alphas, options)
    if not options["fit_intercept"]:
        return _solve(_padded(sample, present, options["standardize"]), alphas, options)

    # The loss keeps falling as an absent class's intercept goes to minus infinity. In that limit,
    # the other classes are fitted as if it did not exist.
    (n_features,), batch = sample.X.shape[1:], np.shape(alphas)
    table = np.zeros((*batch, len(present), n_features + 1))
    table[..., ~present, -1] = _ABSENT_INTERCEPT
    if present.sum() == 1:
        table = table if sample.y.ndim == 2 else np.diff(table, axis=-2)
        return Solved(table, np.ones(batch, int), np.full(batch, Status.CONVERGED))
    if options.get("init") is not None:
        options = options | {"init": options["init"][:, present]}
    rest = sample.rows(np.flatnonzero(sample.weights))
    solved = _solve(rest._replace(y=rest.y[:, present]), alphas, options)
    table[..., present, :] = solved.table
    return solved._replace(table=table)


def _padded(sample: Sample, present: np.ndarray, standardize: bool) -> Sample:
    """Add a row of zeros for each absent class, so that every class has weight.

    Without an intercept, such a row's loss is a constant, so the fit does not change.
    """
    if standardize:
        raise ValueError("A class with no weight needs fit_intercept=True or standardize=False")
    X, y, weights, dtype = sample
    labels = np.eye(len(present), dtype=y.dtype)[~present]
    zeros = np.zeros((len(labels), X.shape[1]), X.dtype)
    return Sample(
        sparse.vstack([X, zeros], "csr") if sparse.issparse(X) else np.r_[X, zeros],
        np.concatenate([y, labels if y.ndim == 2 else labels[:, 1]]),
        np.pad(weights, (0, len(labels)), "mean"),
        dtype,
    )


def _solve(sample: Sample, alphas: Any, options: dict[str, Any]) -> Solved:
    lams = from_sklearn_ridge(sample.weights.sum(), alphas)
    options = options | {"family": "multinomial" if sample.y.ndim == 2 else "logistic"}
    if np.ndim(lams):
        fit = solve(elastic_net_path, sample, lams=lams, **options)
    else:
        fit = solve(elastic_net, sample, lam=lams, **options)
    coef, intercept = np.asarray(fit.coef), np.asarray(fit.intercept)
    if sample.y.ndim == 1:
        coef, intercept = coef[..., None], intercept[..., None]
    else:
        # Adding the same vector to every class's coefficients does not change the loss. So they are
        # centred over the classes, unless there is an L1 term, which centring could increase.
        smooth = np.asarray(fit.lam * fit.l1_ratio == 0)[..., None, None]
        coef = coef - smooth * coef.mean(axis=-1, keepdims=True)
    table = np.concatenate([coef, intercept[..., None, :]], axis=-2).swapaxes(-1, -2)
    n_iter = np.minimum(iterations(fit), options["max_iter"])  # max_iter=0 takes no step
    return Solved(table, n_iter, np.asarray(fit.status))
