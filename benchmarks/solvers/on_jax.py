"""Solvers that run on JAX's device. Arrays are placed there before the clock starts."""

from functools import partial
from importlib.metadata import version
from typing import Any

from benchmarks.problems import Array, Problem
from benchmarks.solvers.runner import Runner, stopping


def _on_device(problem: Problem, dtype: str) -> list[Array]:
    import jax

    arrays = (problem.X, problem.y, problem.lams)
    return jax.block_until_ready([jax.numpy.asarray(array, dtype) for array in arrays])


def jaxreg(problem: Problem, dtype: str) -> Runner:
    """The public call, outside ``jit``, with its input checks and its certificate."""
    import jax

    import jaxreg

    by_ratio: dict[float, Any] = {0: jaxreg.ridge_path, 1: jaxreg.lasso_path}
    elastic_net_path = partial(jaxreg.elastic_net_path, l1_ratio=problem.l1_ratio)
    path = partial(by_ratio.get(problem.l1_ratio, elastic_net_path), fit_intercept=False)
    arrays = _on_device(problem, dtype)

    def temporary_bytes() -> int:
        analysis: Any = jax.jit(path).lower(*arrays).compile().memory_analysis()
        return int(analysis.temp_size_in_bytes)

    return Runner(
        getattr(jaxreg, "__version__", "checkout"),
        fit=lambda tol: jax.block_until_ready(path(*arrays, **stopping(tol))),
        coef=lambda fit: fit.coef,
        temporary_bytes=temporary_bytes,
        device=arrays[0].device,
    )


def jaxopt(problem: Problem, dtype: str) -> Runner:
    """FISTA with its line search, warm started along the path in one compiled program."""
    import jax
    from jaxopt import ProximalGradient
    from jaxopt.prox import prox_elastic_net

    def path(X: Array, y: Array, lams: Array, tol: float | None) -> Array:
        n, p = X.shape
        gram, moment = X.T @ X / n, y @ X / n  # the compiler drops these where they are unused

        def loss(coef: Array) -> tuple[Array, Array]:
            """Its value and its gradient."""
            if problem.suits_gram:
                gradient = gram @ coef - moment
                return coef @ (gradient - moment) / 2, gradient
            residual = X @ coef - y
            return residual @ residual / (2 * n), residual @ X / n

        stop = stopping(tol, "maxiter")
        solver = ProximalGradient(loss, prox_elastic_net, value_and_grad=True, **stop)

        def solve(start: Array, lam: Array) -> tuple[Array, Array]:
            coef = solver.run(start, (lam * problem.l1_ratio, 1 / problem.l1_ratio - 1)).params
            return coef, coef

        return jax.lax.scan(solve, jax.numpy.zeros(p, dtype), lams)[1]

    arrays = _on_device(problem, dtype)
    at_defaults, at_tol = (jax.jit(path).lower(*arrays, tol).compile() for tol in (None, 1.0))
    return Runner(
        version("jaxopt"),
        fit=lambda tol: (at_tol if tol else at_defaults)(*arrays, tol).block_until_ready(),
        device=arrays[0].device,
    )
