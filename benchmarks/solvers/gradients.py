"""One lasso fit, alone or with the gradient of a fixed linear function of its coefficients."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.problems import Array, Problem
from benchmarks.solvers import on_jax
from benchmarks.solvers.runner import Adapter, Runner

Lasso = Callable[[Array, Array, Array, float | None], Array]
"""Coefficients, from X, y, lam and a tolerance."""

_INPUTS = {"one-fit": (), "grad-lam": (2,), "grad-all": (0, 1, 2)}


def jaxreg(X: Array, y: Array, lam: Array, tol: float | None) -> Array:
    import jaxreg

    return jaxreg.lasso(X, y, lam, fit_intercept=False, tol=tol).coef


def jaxopt(X: Array, y: Array, lam: Array, tol: float | None) -> Array:
    """With its default implicit differentiation."""
    solver, data = on_jax.proximal_gradient(X, y, tol)
    return solver.run(0 * X[0], (lam, 0.0), data).params


def adapters(lasso: Lasso) -> dict[str, Adapter]:
    return {call: partial(_runner, lasso, inputs) for call, inputs in _INPUTS.items()}


def _runner(lasso: Lasso, inputs: tuple[int, ...], problem: Problem, dtype: str) -> Runner:
    import jax

    direction = np.cos(np.arange(problem.X.shape[1]))

    def loss(X: Array, y: Array, lams: Array, tol: float | None) -> tuple[Array, Array]:
        coef = lasso(X, y, lams[0], tol)
        return direction @ coef, coef[None]

    @jax.jit
    def call(*arguments: Any) -> tuple[Array, Any]:
        if not inputs:
            return loss(*arguments)[1], ()
        (_, coef), slopes = jax.value_and_grad(loss, inputs, has_aux=True)(*arguments)
        return coef, slopes

    exact = cache(partial(exact_gradients, problem, direction))

    def remark(result: tuple[Array, Any]) -> str:
        errors = [
            np.linalg.norm(found - exact()[index]) / np.linalg.norm(exact()[index])
            for index, found in zip(inputs, result[1], strict=True)
        ]
        return f"gradient error {np.max(errors):.1e}" if errors else ""

    runner = on_jax.runner_of(call, problem, dtype, coef=lambda result: result[0], remark=remark)
    if lasso is jaxopt:  # a peer's compilation is not timed
        for tol in (None, 1.0):
            runner.fit(tol)
        return replace(runner, version=version("jaxopt"))
    return runner


def exact_gradients(problem: Problem, direction: Array) -> tuple[Array, Array, Array]:
    """Of ``direction @ coef`` in X, y and lam, in closed form on the support that NumPy finds."""
    X, y, (lam,) = problem.X, problem.y, problem.lams
    # From a cold start the baseline's working set would take every feature.
    descent = replace(problem, lams=np.geomspace(np.abs(y @ X).max() / len(X), lam, 40))
    signs = np.sign(baselines.sparse_path(baselines.fista, descent, 1e-12)[-1])
    on, (coef, adjoint) = signs != 0, np.zeros((2, len(signs)))
    rhs = np.c_[y @ X - len(X) * lam * signs, direction][on]
    coef[on], adjoint[on] = np.linalg.solve(X[:, on].T @ X[:, on], rhs).T
    in_x = np.outer(y - X @ coef, adjoint) - np.outer(X @ adjoint, coef)
    return in_x, X @ adjoint, -len(X) * adjoint @ signs
