"""What a researcher would write in JAX without a library: a fixed count of steps, no checks."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def fista(gradient: Any, prox: Any, start: Array, lipschitz: Array, steps: Any) -> Array:
    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, ahead = state
        new = prox(ahead - gradient(ahead) / lipschitz, 1 / lipschitz)
        return new, new + number / (number + 3) * (new - coef)

    return lax.fori_loop(0, steps, step, (start, start))[0]


def elastic_net(X: Array, Y: Array, lam: Any, l1_ratio: Any, steps: Any) -> Array:
    """For centred data, whose rows are scaled by the roots of weights that sum to 1."""

    def prox(point: Array, step: Array) -> Array:
        radius = step * lam * l1_ratio
        return (point - jnp.clip(point, -radius, radius)) / (1 + step * lam * (1 - l1_ratio))

    is_tall = len(X) >= X.shape[1]
    gram, moment = X.T @ X if is_tall else X @ X.T, X.T @ Y
    lipschitz = lax.stop_gradient(jnp.linalg.eigvalsh(lax.stop_gradient(gram))[-1])

    def gradient(coef: Array) -> Array:
        return (gram @ coef if is_tall else X.T @ (X @ coef)) - moment

    return fista(gradient, prox, jnp.zeros_like(moment), lipschitz, steps)


def masked_lasso(X: Array, Y: Array, mask: Array, lam: float, steps: Any) -> Array:
    """Each column of ``Y`` has its own rows, and all share each product with ``X``."""
    share = mask / mask.sum(axis=0, keepdims=True)

    def prox(point: Array, step: Array) -> Array:
        return point - jnp.clip(point, -step * lam, step * lam)

    def gradient(coef: Array) -> Array:
        return X.T @ (share * (X @ coef - Y))

    lipschitz = jnp.linalg.eigvalsh(X @ X.T)[-1] * share.max(axis=0, keepdims=True)
    return fista(gradient, prox, jnp.zeros((X.shape[1], Y.shape[1]), X.dtype), lipschitz, steps)


def centred(array: Array, weights: Array | None = None) -> Array:
    share = jnp.ones(len(array), array.dtype) if weights is None else weights
    share = jnp.expand_dims(share / share.sum(), range(1, array.ndim))
    return (array - jnp.sum(share * array, axis=0, keepdims=True)) * jnp.sqrt(share)


def wide_ridge(X: Array, Y: Array, lam: float) -> Array:
    X, Y = centred(X), centred(Y)
    return X.T @ jnp.linalg.solve(X @ X.T + lam * jnp.eye(len(X), dtype=X.dtype), Y)


def multinomial(X: Array, Y: Array, lam: float, steps: Any, by_newton: bool) -> Array:
    """A ridge on all but the intercepts."""
    X = jnp.pad(X - X.mean(axis=0, keepdims=True), ((0, 0), (1, 0)), constant_values=1)
    start = jnp.zeros((X.shape[1], Y.shape[1]), X.dtype)

    def objective(coef: Array) -> Array:
        loss = -jnp.sum(Y * jax.nn.log_softmax(X @ coef)) / len(X)
        return loss + lam * (jnp.sum(coef[1:] ** 2) + jnp.sum(coef[0]) ** 2) / 2

    def newton_step(_: Array, coef: Array) -> Array:
        hessian = jax.hessian(objective)(coef).reshape(coef.size, coef.size)
        return coef - jnp.linalg.solve(hessian, jax.grad(objective)(coef).ravel()).reshape(
            coef.shape
        )

    if by_newton:
        return lax.fori_loop(0, steps, newton_step, start)[1:]
    lipschitz = jnp.linalg.eigvalsh(X.T @ X)[-1] / len(X) / 2 + lam * Y.shape[1]
    return fista(jax.grad(objective), lambda point, _: point, start, lipschitz, steps)[1:]
