"""One lasso fit under ``jit``, alone or with the gradient of a linear function of its result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.numpy_lasso import fista, sparse_path
from benchmarks.solvers.runner import Answer, Runner

Lasso = Callable[[Array, Array, Array, float | None], Array]
"""Coefficients, from X, y, lam and a tolerance."""


def prepare(lasso: Lasso, problem: Problem, version: str, first_tol: float) -> Runner:
    argnums, direction = problem.job.argnums, np.cos(np.arange(problem.X.shape[1]))
    arrays = jax.block_until_ready(jax.device_put((problem.X, problem.y, problem.lams)))
    exact = cache(partial(exact_gradients, problem, direction))

    def loss(X: Array, y: Array, lams: Array, tol: float | None) -> tuple[Array, Array]:
        coef = lasso(X, y, lams[0], tol)
        return direction @ coef, coef

    @jax.jit
    def call(*arguments: Any) -> tuple[Any, Array]:
        if not argnums:
            return (), loss(*arguments)[1]
        return jax.grad(loss, argnums, has_aux=True)(*arguments)

    def remark(result: tuple[Any, Array]) -> str:
        errors = [
            np.linalg.norm(found - exact()[index]) / np.linalg.norm(exact()[index])
            for index, found in zip(argnums, result[0], strict=True)
        ]
        return f"gradient error {np.max(errors):.1e}" if errors else ""

    return Runner(
        version,
        lambda tol: jax.block_until_ready(call(*arrays, tol)),
        first_tol,
        answer=lambda result: Answer(result[1]),
        remark=remark,
        device=arrays[0].device,
    )


def exact_gradients(problem: Problem, direction: Array) -> tuple[Array, Array, Array]:
    """Of ``direction @ coef`` in X, y and lam, in closed form on the support that NumPy finds."""
    X, y, (lam,) = problem.X, problem.y, problem.lams
    # From a cold start the baseline's working set would take every feature.
    descent = replace(problem, lams=np.geomspace(np.abs(y @ X).max() / len(X), lam, 40))
    signs = np.sign(sparse_path(fista, descent, 1e-12)[-1])
    on, (coef, adjoint) = signs != 0, np.zeros((2, len(signs)))
    rhs = np.c_[y @ X - len(X) * lam * signs, direction][on]
    coef[on], adjoint[on] = np.linalg.solve(X[:, on].T @ X[:, on], rhs).T
    in_x = np.outer(y - X @ coef, adjoint) - np.outer(X @ adjoint, coef)
    return in_x, X @ adjoint, -len(X) * adjoint @ signs
