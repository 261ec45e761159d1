"""What a careful user would write in NumPy. Each function returns a path of shape (L, p)."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.problems import Array, Problem
from benchmarks.scoring import duality_gap

# Ever better coefficients, from (X'X / n, X'y / n, starting point, l1, l2).
Method = Callable[[Array, Array, Array, float, float], Iterator[Array]]


def ridge_by_solves(problem: Problem) -> Array:
    """Form the Gram matrix of the smaller side once, then solve once for each lam."""
    X, y = problem.X, problem.y
    gram, rhs = (X.T @ X, X.T @ y) if problem.suits_gram else (X @ X.T, y)
    shift = len(y) * np.eye(len(gram))
    solutions = np.array([np.linalg.solve(gram + lam * shift, rhs) for lam in problem.lams])
    return solutions if problem.suits_gram else solutions @ X


def ridge_by_svd(problem: Problem) -> Array:
    """One thin SVD serves every lam."""
    if problem.suits_gram:
        left, values, right = np.linalg.svd(problem.X, full_matrices=False)
    else:  # LAPACK is quicker on the tall orientation
        right, values, left = (part.T for part in np.linalg.svd(problem.X.T, full_matrices=False))
    filters = values / (values**2 + len(problem.y) * problem.lams[:, None])
    return (filters * (problem.y @ left)) @ right


def fista(gram: Array, moment: Array, coef: Array, l1: float, l2: float) -> Iterator[Array]:
    """Accelerated proximal gradient, restarted when its momentum points uphill."""
    step = 1 / _largest_eigenvalue_bound(gram)
    ahead, age = coef, 0
    while True:
        for _ in range(10):  # a gap costs about as much as a step
            point = ahead + step * (moment - gram @ ahead)
            new = (point - point.clip(-step * l1, step * l1)) / (1 + step * l2)
            move = new - coef
            age = 0 if (ahead - new) @ move > 0 else age + 1
            coef, ahead = new, new + age / (age + 3) * move
        yield coef


def coordinate_descent(
    gram: Array, moment: Array, coef: Array, l1: float, l2: float
) -> Iterator[Array]:
    """Cyclic coordinate descent with covariance updates."""
    pull = moment - gram @ coef
    values, diagonal = coef.tolist(), gram.diagonal().tolist()  # Python floats are faster
    while True:
        for j, row in enumerate(gram):
            point = pull.item(j) + diagonal[j] * values[j]
            new = (point - min(max(point, -l1), l1)) / (diagonal[j] + l2)
            if new != values[j]:
                pull -= (new - values[j]) * row
                values[j] = new
        yield np.array(values)


def sparse_path(method: Method, problem: Problem, tol: float) -> Array:
    """Warm starts on working sets from the strong rule, until the gap over all features is met."""
    X, y, l1_ratio = problem.X, problem.y, problem.l1_ratio
    n, p = X.shape
    full_gram = X.T @ X / n if problem.suits_gram else None
    moment, y_square = y @ X / n, y @ y / n

    def passes(coef: Array, moment: Array, pull: Array, lam: float) -> bool:
        residual_square = y_square - coef @ (moment + pull)
        return bool(duality_gap(coef, pull, residual_square, lam, l1_ratio) <= tol * y_square / 2)

    path = np.zeros((len(problem.lams), p))
    coef, pull = np.zeros(p), moment
    for index, lam in enumerate(problem.lams):
        l1, l2 = lam * l1_ratio, lam * (1 - l1_ratio)
        previous_l1 = problem.lams[max(index - 1, 0)] * l1_ratio
        working = coef != 0
        while not passes(coef, moment, pull, lam):
            working |= np.abs(pull) >= 2 * l1 - previous_l1
            if full_gram is None:
                columns = X[:, working]
                gram = columns.T @ columns / n
            else:
                gram = full_gram[working].compress(working, axis=1)
            part = moment[working]
            iterates = method(gram, part, coef[working], l1, l2)
            coef[working] = next(b for b in iterates if passes(b, part, part - gram @ b, lam))
            if full_gram is None:
                pull = moment - (columns @ coef[working]) @ X / n
            else:
                pull = moment - full_gram @ coef
        path[index] = coef
    return path


def _largest_eigenvalue_bound(gram: Array) -> float:
    """Power iteration approaches from below, hence the margin."""
    vector = np.random.default_rng(0).standard_normal(len(gram))
    for _ in range(15):
        vector = gram @ (vector / np.linalg.norm(vector))
    return 1.1 * float(np.linalg.norm(vector))
