"""Matrix products, all at full precision."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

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
    edges = list(pairwise([0, *(strip.shape[1] for strip in strips)]))
    return jnp.block(
        [
            [strip, *(later[:, start:stop].T for later in strips[row + 1 :])]
            for row, (strip, (start, stop)) in enumerate(zip(strips, edges, strict=True))
        ]
    )


def chunk_rows(width: int) -> int:
    """How many rows to take at a time for a Gram matrix of this width.

    A CPU wants a chunk in its cache, and an accelerator wants few kernel launches.
    """
    if jax.default_backend() == "cpu":
        return min(max(2**19 // width, 512), 8192)
    return 8192


def probes(size: int, count: int, dtype: DTypeLike) -> Array:
    """Fixed vectors of mean square 1 that no structure in the data is likely to be normal to."""
    return jnp.asarray(np.random.RandomState(0).standard_normal((size, count)), dtype)
