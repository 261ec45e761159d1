"""Matrix products, all at full precision."""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array, lax

_CHUNK_ELEMENTS = 2**20
_STRIPS = 4
_MIN_STRIP_WIDTH = 96


def dot(left: Array, right: Array) -> Array:
    """``left @ right``. Accelerators would otherwise round float32 to 8 or 11 bits."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def lower_strips(rows: Array) -> list[Array]:
    """The block lower triangle of ``rows @ rows.T``: XLA has no symmetric product."""
    size = rows.shape[0]
    count = _STRIPS if size >= _STRIPS * _MIN_STRIP_WIDTH else 1
    edges = [size * strip // count for strip in range(count + 1)]
    return [dot(rows[start:stop], rows[:stop].T) for start, stop in pairwise(edges)]


def symmetric_from(strips: list[Array]) -> Array:
    """The whole matrix, from :func:`lower_strips`."""
    if len(strips) == 1:
        return strips[0]
    size = strips[-1].shape[1]
    lower = jnp.concatenate([jnp.pad(s, ((0, 0), (0, size - s.shape[1]))) for s in strips])
    return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)


def sum_over_chunks(term: Callable[..., list[Array]], weight: Array, *arrays: Array) -> list[Array]:
    """Sum ``term(weight[rows], *arrays[rows])`` over chunks of rows.

    No temporary is the size of an array, and long float32 sums lose less. Rows that the last
    chunk shares with the one before get zero weight.
    """
    n_rows, width = arrays[0].shape
    count = -(-n_rows // min(max(_CHUNK_ELEMENTS // width, 2048), 8192))
    if count == 1:
        return term(weight, *arrays)
    length = -(-n_rows // count)

    def chunk(index: Array | int) -> list[Array]:
        start = jnp.minimum(index * length, n_rows - length)
        part, *rest = (lax.dynamic_slice_in_dim(a, start, length) for a in (weight, *arrays))
        return term(jnp.where(start + jnp.arange(length) >= index * length, part, 0), *rest)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, 0))
    return lax.fori_loop(0, count, lambda i, total: jax.tree.map(jnp.add, total, chunk(i)), zeros)
