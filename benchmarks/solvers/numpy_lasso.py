"""The lasso and elastic-net paths that a careful user would write in NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import TARGET_GAP, Runner, by_columns

Method = Callable[[Array, Array, Array, float, float], Iterator[Array]]
"""Ever better coefficients, from X'X / n, X'y / n, a starting point, l1 and l2."""


def _prepare(method: Method, problem: Problem) -> Runner:
    problem, target = replace(problem, X=by_columns(problem.X)), TARGET_GAP["float64"]
    return Runner(np.__version__, lambda tol: sparse_path(method, problem, tol or target), target)


def fista(gram: Array, moment: Array, coef: Array, l1: float, l2: float) -> Iterator[Array]:
    """Accelerated proximal gradient, restarted when its momentum points uphill."""
    step = 1 / _largest_eigenvalue_bound(gram)
    ahead, age = coef, 0
    while True:
        for _ in range(10):  # A gap costs about as much as a step.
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
    descent = moment - gram @ coef
    values, diagonal = coef.tolist(), gram.diagonal().tolist()  # Python floats are faster.
    while True:
        for j, row in enumerate(gram):
            point = descent.item(j) + diagonal[j] * values[j]
            new = (point - min(max(point, -l1), l1)) / (diagonal[j] + l2)
            if new != values[j]:
                descent -= (new - values[j]) * row
                values[j] = new
        yield np.array(values)


def sparse_path(method: Method, problem: Problem, tol: float) -> Array:
    """Warm starts on working sets from the strong rule, until the gap over all features is met."""
    X, y, l1_ratio = problem.X, problem.y, problem.l1_ratio
    n, p = X.shape
    full_gram = X.T @ X / n if problem.suits_gram else None
    moment, y_square = y @ X / n, y @ y / n

    def passes(coef: Array, moment: Array, descent: Array, lam: float) -> bool:
        residual_square = y_square - coef @ (moment + descent)
        return _duality_gap(coef, descent, residual_square, lam, l1_ratio) <= tol * y_square / 2

    path = np.zeros((len(problem.lams), p))
    coef, descent = np.zeros(p), moment
    for index, lam in enumerate(problem.lams):
        l1, l2 = lam * l1_ratio, lam * (1 - l1_ratio)
        previous_l1 = problem.lams[max(index - 1, 0)] * l1_ratio
        working = coef != 0
        while not passes(coef, moment, descent, lam):
            working |= np.abs(descent) >= 2 * l1 - previous_l1
            if full_gram is None:
                columns = X[:, working]
                gram = columns.T @ columns / n
            else:
                gram = full_gram[working].compress(working, axis=1)
            part = moment[working]
            iterates = method(gram, part, coef[working], l1, l2)
            coef[working] = next(b for b in iterates if passes(b, part, part - gram @ b, lam))
            if full_gram is None:
                descent = moment - (columns @ coef[working]) @ X / n
            else:
                descent = moment - full_gram @ coef
        path[index] = coef
    return path


def _duality_gap(
    coef: Array, descent: Array, residual_square: float, lam: float, l1_ratio: float
) -> float:
    """The stopping rule. It needs only ``descent = X'r / n`` and ``residual_square = r'r / n``."""
    l1, l2 = lam * l1_ratio, lam * (1 - l1_ratio)
    penalty = l1 * np.abs(coef).sum() + l2 / 2 * coef @ coef
    if l1_ratio == 1:
        shrink, conjugate = l1 / max(l1, np.abs(descent).max()), 0.0
    else:
        shrink, conjugate = 1.0, np.square(np.maximum(np.abs(descent) - l1, 0)).sum() / (2 * l2)
    return (1 - shrink) ** 2 * residual_square / 2 + penalty + conjugate - shrink * coef @ descent


def _largest_eigenvalue_bound(gram: Array) -> float:
    """Power iteration approaches from below, hence the margin."""
    vector = np.random.default_rng(0).standard_normal(len(gram))
    for _ in range(15):
        vector = gram @ (vector / np.linalg.norm(vector))
    return 1.1 * float(np.linalg.norm(vector))


by_fista = partial(_prepare, fista)
by_coordinate_descent = partial(_prepare, coordinate_descent)
