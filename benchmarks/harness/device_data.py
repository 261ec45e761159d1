"""A design matrix of several gigabytes, drawn in float32 on JAX's device."""

import math

import jax
import numpy as np

from benchmarks.harness.jobs import Recipe

# Each doubles the length of a moving average; after 32 terms the AR(1) tail is below rounding.
LAGS = (1, 2, 4, 8, 16)


def draw_design(recipe: Recipe, correlation: float) -> jax.Array:
    """Standardised AR(1) columns. Rows are drawn by blocks, so no temporary is as large as X."""
    n_blocks = math.gcd(recipe.n, 100)

    def draw_block(key: jax.Array) -> tuple[jax.Array, ...]:
        rows = jax.random.normal(key, (recipe.n // n_blocks, recipe.p + sum(LAGS)), np.float32)
        for lag in LAGS:
            rows = jax.lax.optimization_barrier(rows)  # Fusion would repeat the work for each term.
            rows = rows[:, lag:] + correlation**lag * rows[:, :-lag]
        return rows, rows.mean(axis=0), (rows**2).mean(axis=0)

    @jax.jit
    def draw(key: jax.Array) -> tuple[jax.Array, ...]:
        blocks, means, squares = jax.lax.map(draw_block, jax.random.split(key, n_blocks))
        mean = means.mean(axis=0)
        return blocks.reshape(recipe.n, recipe.p), mean, (squares.mean(axis=0) - mean**2) ** 0.5

    in_place = jax.jit(lambda X, mean, sd: (X - mean[None]) / sd[None], donate_argnums=0)
    return in_place(*draw(jax.random.key(0)))
