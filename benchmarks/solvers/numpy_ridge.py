"""The ridge fits that a careful user would write in NumPy."""

import numpy as np
import scipy.linalg

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Answer, Runner, refit


def by_solves(problem: Problem) -> Runner:
    """Form the Gram matrix of the smaller side once, then solve once for each lam."""
    X, y = problem.X, problem.y

    def fit(_: float | None) -> Array:
        gram, rhs = _normal_equations(X, y)
        shift = len(y) * np.eye(len(gram))
        solutions = np.array([np.linalg.solve(gram + lam * shift, rhs) for lam in problem.lams])
        return solutions if problem.suits_gram else solutions @ X

    return Runner(np.__version__, fit)


def by_svd(problem: Problem) -> Runner:
    """One thin SVD serves every lam."""
    X, y = problem.X, problem.y

    def fit(_: float | None) -> Array:
        if problem.suits_gram:
            left, values, right = np.linalg.svd(X, full_matrices=False)
        else:  # LAPACK is quicker on the tall orientation.
            right, values, left = (part.T for part in np.linalg.svd(X.T, full_matrices=False))
        filters = values / (values**2 + len(y) * problem.lams[:, None])
        return (filters * (y @ left)) @ right

    return Runner(np.__version__, fit)


def fastest(problem: Problem) -> Runner:
    """A Cholesky factor for one lam, and ``eigh`` for several."""
    X, Y = problem.X, problem.y.reshape(len(problem.y), -1)
    if problem.job.call == "one":
        return Runner(np.__version__, lambda _: _by_cholesky(X, Y, problem.lams[0]))
    if problem.job.call == "path":
        return Runner(np.__version__, lambda _: _by_eigh(X, Y, problem.lams))
    return Runner(np.__version__, lambda _: _search(problem, Y), answer=lambda answer: answer)


def _normal_equations(X: Array, Y: Array) -> tuple[Array, Array]:
    """In the dual form if X is wide."""
    return (X @ X.T, Y) if len(X) < X.shape[1] else (X.T @ X, X.T @ Y)


def _by_cholesky(X: Array, Y: Array, lam: float) -> Array:
    gram, rhs = _normal_equations(X, Y)
    factor = scipy.linalg.cho_factor(gram + len(X) * lam * np.eye(len(gram)))
    solved = scipy.linalg.cho_solve(factor, rhs)
    return X.T @ solved if len(X) < X.shape[1] else solved


def _by_eigh(X: Array, Y: Array, lams: Array) -> Array:
    """(L, p, T) coefficients at (L,) or (L, T) lams."""
    gram, rhs = _normal_equations(X, Y)
    values, vectors = np.linalg.eigh(gram)
    rotated = vectors.T @ rhs
    weights = np.hstack([rotated / (values[:, None] + len(X) * lam) for lam in lams])
    is_wide = len(X) < X.shape[1]
    coef = np.linalg.multi_dot([X.T, vectors, weights]) if is_wide else vectors @ weights
    return coef.reshape(X.shape[1], len(lams), -1).swapaxes(0, 1)


def _search(problem: Problem, Y: Array) -> Answer:
    """Give each target its best candidate and lam by cross-validation, and refit."""
    factors = problem.candidates[:, problem.bands]
    errors = _held_out_errors(problem, Y)
    candidate, lam = np.divmod(errors.reshape(-1, Y.shape[1]).argmin(axis=0), len(problem.lams))
    lams, coef = problem.lams[lam], np.zeros((problem.X.shape[1], Y.shape[1]))
    for number in np.unique(candidate):
        own, scale = candidate == number, 1 / np.sqrt(factors[number])
        coef[:, own] = scale[:, None] * _by_eigh(problem.X * scale, Y[:, own], lams[None, own])[0]
    return refit(coef, lams, factor=factors[candidate].T)


def _held_out_errors(problem: Problem, Y: Array) -> Array:
    """(C, L, T), from one ``eigh`` for each fold and candidate, of matrices formed once."""
    X, candidates = problem.X, problem.candidates
    errors = np.zeros((len(candidates), len(problem.lams), Y.shape[1]))
    if not problem.suits_gram:
        kernels = np.stack([band @ band.T for band in np.array_split(X, candidates.shape[1], 1)])
    for fold in range(problem.job.n_folds):
        train, test = problem.folds != fold, problem.folds == fold
        known, held_out = Y[train], Y[test]
        if problem.suits_gram:
            rows = X[train]
            gram, moment = rows.T @ rows, rows.T @ known
        for errors_by_lam, candidate in zip(errors, candidates, strict=True):
            if problem.suits_gram:
                scale = 1 / np.sqrt(candidate[problem.bands, None])
                matrix, predictor, rhs = scale * gram * scale.T, X[test] * scale.T, scale * moment
            else:
                kernel = np.tensordot(1 / candidate, kernels, 1)
                matrix, predictor = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
                rhs = known
            values, vectors = np.linalg.eigh(matrix)
            predictor, rhs = predictor @ vectors, vectors.T @ rhs
            for error, lam in zip(errors_by_lam, problem.lams, strict=True):
                prediction = predictor / (values + len(known) * lam) @ rhs
                error += np.sum((held_out - prediction) ** 2, axis=0)
    return errors
