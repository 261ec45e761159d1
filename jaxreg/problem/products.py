"""Matrix products, all at full precision."""

from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

T = TypeVar("T")

_MOST_STRIPS = 8
_SHORT_SUM = 1024


def once(values: T) -> T:
    """Small arrays that a large one uses. XLA would work them out again for each element."""
    return lax.optimization_barrier(values)


def dot(left: Array, right: Array) -> Array:
    """``left @ right``. Accelerators would otherwise round float32 to 8 or 11 bits."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def long_dot(left: Array, right: Array) -> Array:
    """:func:`dot` of two matrices, for a sum over rows of the data.

    A CPU multiplies by a lone vector in one running sum, which on a million sorted rows loses
    four digits. Beside a vector of zeros, it sums in blocks.
    """
    (height, length), width = left.shape, right.shape[1]
    if length <= _SHORT_SUM or (height == 1) == (width == 1):
        return dot(left, right)
    left = jnp.pad(left, ((0, int(height == 1)), (0, 0)))
    return dot(left, jnp.pad(right, ((0, 0), (0, int(width == 1)))))[:height, :width]


class Tiling(NamedTuple):
    """How to cut up the product ``A'A``, for which XLA has no symmetric routine."""

    rows: int  # of A, taken at a time
    strips: list[slice]  # of its columns

    @classmethod
    def for_width(cls, width: int) -> Self:
        """A CPU wants tiles that fit its cache, and an accelerator wants few, large ones."""
        on_cpu = jax.default_backend() == "cpu"
        count = min(max(width // (160 if on_cpu else 500), 1), _MOST_STRIPS)
        size = -(-width // count)
        rows = min(max(2**19 // width, 512), 8192) if on_cpu else 16384
        return cls(rows, [slice(start, start + size) for start in range(0, width, size)])


def lower_blocks(strips: list[Array]) -> list[list[Array]]:
    """The block lower triangle of ``A'A``, from strips of ``A'``."""
    return [[dot(strip, other.T) for other in strips[: i + 1]] for i, strip in enumerate(strips)]


def symmetric_from(blocks: list[list[Array]]) -> Array:
    """The whole matrix, from :func:`lower_blocks`."""
    return jnp.block(
        [[*row, *(below[i].T for below in blocks[i + 1 :])] for i, row in enumerate(blocks)]
    )


def probes(size: int, count: int, dtype: DTypeLike) -> Array:
    """Fixed vectors of mean square 1 that no structure in the data is likely to be normal to."""
    return jnp.asarray(np.random.RandomState(0).standard_normal((size, count)), dtype)
