"""Ridge's peers. Cross-validation gives each target its best lam, and refits."""

import numpy as np
import scipy.linalg

from benchmarks.grid.cells import N_BANDS, N_FOLDS, Job
from benchmarks.problems import Array


def _fitted(X: Array, Y: Array, lams: Array) -> Array:
    """(L, p, T) coefficients at (L, 1 or T) lams, from one ``eigh``."""
    is_wide = len(X) < X.shape[1]
    values, vectors = np.linalg.eigh(X @ X.T if is_wide else X.T @ X)
    along = vectors.T @ (Y if is_wide else X.T @ Y)
    weights = np.hstack([along / (values[:, None] + len(X) * lam) for lam in lams])
    coef = np.linalg.multi_dot([X.T, vectors, weights]) if is_wide else vectors @ weights
    return coef.reshape(X.shape[1], len(lams), -1).swapaxes(0, 1)


def numpy_direct(job: Job, _: float | None) -> Array:
    X, Y = job.X, job.y.reshape(len(job.X), -1)
    if len(job.lams) > 1:
        return _fitted(X, Y, job.lams)
    is_wide = len(X) < X.shape[1]
    matrix = (X @ X.T if is_wide else X.T @ X) + len(X) * job.lams[0] * np.eye(min(X.shape))
    solved = scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), Y if is_wide else X.T @ Y)
    return X.T @ solved if is_wide else solved


def numpy_folds(job: Job, _: float | None) -> Array:
    """One ``eigh`` for each fold and candidate, on Gram matrices or kernels formed once."""
    X, Y, is_banded = job.X, job.y.reshape(len(job.X), -1), job.cell.call == "banded"
    scales = 1 / np.sqrt(job.candidates[:, job.bands]) if is_banded else np.ones((1, X.shape[1]))
    is_wide, errors = len(X) < X.shape[1], np.zeros((len(scales), len(job.lams), Y.shape[1]))
    if is_wide:
        parts = np.array_split(X, N_BANDS if is_banded else 1, axis=1)
        kernels = np.stack([part @ part.T for part in parts])
    for test in np.array_split(np.arange(len(X)), N_FOLDS):
        train = np.delete(np.arange(len(X)), test)
        known, unknown = Y[train], Y[test]
        if not is_wide:
            rows = X[train]
            gram, moment = rows.T @ rows, rows.T @ known
        for number, (error, scale) in enumerate(zip(errors, scales, strict=True)):
            if is_wide:
                kernel = (
                    np.tensordot(1 / job.candidates[number], kernels, 1)
                    if is_banded
                    else kernels[0]
                )
                matrix, across, given = (
                    kernel[np.ix_(train, train)],
                    kernel[np.ix_(test, train)],
                    known,
                )
            else:
                matrix, across, given = (
                    scale[:, None] * gram * scale,
                    X[test] * scale,
                    scale[:, None] * moment,
                )
            values, vectors = np.linalg.eigh(matrix)
            across, along = across @ vectors, vectors.T @ given
            for at_lam, lam in zip(error, job.lams, strict=True):
                at_lam += np.sum(
                    (unknown - across / (values + len(train) * lam) @ along) ** 2, axis=0
                )
    candidate, lam = np.divmod(errors.reshape(-1, Y.shape[1]).argmin(axis=0), len(job.lams))
    coef = np.zeros((X.shape[1], Y.shape[1]))
    for number in np.unique(candidate):
        own, scale = candidate == number, scales[number]
        coef[:, own] = scale[:, None] * _fitted(X * scale, Y[:, own], job.lams[lam[own]][None])[0]
    return coef


def himalaya(job: Job, _: float | None) -> Array:
    """Its kernel solvers for wide data, and its primal ones for tall."""
    from himalaya import kernel_ridge, ridge
    from sklearn.model_selection import KFold

    X, Y, is_banded = job.X, job.y.reshape(len(job.X), -1), job.cell.call == "banded"
    parts = np.array_split(X, N_BANDS if is_banded else 1, axis=1)
    options = {
        "n_iter": 1 / job.candidates if is_banded else np.ones((1, 1)),
        "alphas": len(X) * job.lams,
        "cv": KFold(N_FOLDS),
        "progress_bar": False,
        "n_targets_batch": 1000,
    }
    if len(X) >= X.shape[1]:
        return ridge.solve_group_ridge_random_search(parts, Y, return_weights=True, **options)[1]
    kernels, search = (
        np.stack([x @ x.T for x in parts]),
        kernel_ridge.solve_multiple_kernel_ridge_random_search,
    )
    return search(kernels, Y, return_weights="primal", Xs=parts, **options)[1]


def scikit_learn_loo(job: Job, _: float | None) -> Array:
    from sklearn.linear_model import RidgeCV

    return RidgeCV(len(job.X) * job.lams, fit_intercept=False).fit(job.X, job.y).coef_
