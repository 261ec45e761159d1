"""jaxopt's FISTA with its line search. A peer's compilation is not timed."""

from importlib.metadata import version
from typing import Any

import jax
from jaxopt import ProximalGradient
from jaxopt.prox import prox_elastic_net

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers import gradients
from benchmarks.solvers.runner import Runner, stopping

_FIRST_TOL = 1e-7


def prepare(problem: Problem) -> Runner:
    """A path is warm started, in one compiled program."""
    if problem.job.call == "gradient":
        runner = gradients.prepare(_lasso, problem, version("jaxopt"), _FIRST_TOL)
        for tol in (None, 1.0):
            runner.fit(tol)
        return runner

    def path(X: Array, y: Array, lams: Array, tol: float | None) -> Array:
        solver, data = _solver_and_data(X, y, tol)

        def solve(start: Array, lam: Array) -> tuple[Array, Array]:
            penalty = lam * problem.l1_ratio, 1 / problem.l1_ratio - 1
            coef = solver.run(start, penalty, data).params
            return coef, coef

        return jax.lax.scan(solve, 0 * X[0], lams)[1]

    arrays = jax.block_until_ready(jax.device_put((problem.X, problem.y, problem.lams)))
    at_defaults, at_tol = (jax.jit(path).lower(*arrays, tol).compile() for tol in (None, 1.0))
    return Runner(
        version("jaxopt"),
        lambda tol: (at_tol if tol else at_defaults)(*arrays, tol).block_until_ready(),
        _FIRST_TOL,
        device=arrays[0].device,
    )


def _lasso(X: Array, y: Array, lam: Array, tol: float | None) -> Array:
    """With its default implicit differentiation."""
    solver, data = _solver_and_data(X, y, tol)
    return solver.run(0 * X[0], (lam, 0.0), data).params


def _solver_and_data(X: Array, y: Array, tol: float | None) -> tuple[Any, tuple[Array, Array]]:
    """The data are a Gram matrix unless X is wide."""
    n, p = X.shape

    def loss_and_gradient(coef: Array, data: tuple[Array, Array]) -> tuple[Array, Array]:
        residual = data[0] @ coef - data[1]
        if n >= p:
            return coef @ (residual - data[1]) / 2, residual
        return residual @ residual / (2 * n), residual @ data[0] / n

    stop = stopping(tol, "maxiter")
    solver = ProximalGradient(loss_and_gradient, prox_elastic_net, value_and_grad=True, **stop)
    return solver, (X.T @ X / n, y @ X / n) if n >= p else (X, y)
