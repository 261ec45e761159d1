"""Problems of several gigabytes, made in float32 on JAX's device."""

import math

import jax
import numpy as np

from benchmarks.problems import NEIGHBOUR_CORRELATION, Recipe, draw_response

# Each doubles the length of a moving average; after 32 terms the AR(1) tail is below rounding.
LAGS = (1, 2, 4, 8, 16)


def draw(recipe: Recipe) -> tuple[jax.Array, jax.Array]:
    """X and y. Rows are drawn a block at a time, so that no temporary is as large as X."""
    n_blocks = math.gcd(recipe.n, 100)

    def draw_block(key: jax.Array) -> tuple[jax.Array, ...]:
        rows = jax.random.normal(key, (recipe.n // n_blocks, recipe.p + sum(LAGS)), np.float32)
        for lag in LAGS:
            rows = jax.lax.optimization_barrier(rows)  # or fusion repeats the work for each term
            rows = rows[:, lag:] + NEIGHBOUR_CORRELATION**lag * rows[:, :-lag]
        return rows, rows.mean(axis=0), (rows**2).mean(axis=0)

    @jax.jit
    def draw_design(key: jax.Array) -> tuple[jax.Array, ...]:
        blocks, means, squares = jax.lax.map(draw_block, jax.random.split(key, n_blocks))
        mean = means.mean(axis=0)
        return blocks.reshape(recipe.n, recipe.p), mean, (squares.mean(axis=0) - mean**2) ** 0.5

    standardise_in_place = jax.jit(lambda X, mean, sd: (X - mean) / sd, donate_argnums=0)
    X = standardise_in_place(*draw_design(jax.random.key(0)))
    with jax.default_matmul_precision("highest"):
        return X, draw_response(X, recipe, np.random.default_rng(0))
