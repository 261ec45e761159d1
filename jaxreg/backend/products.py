"""Matrix products. All are at full precision, except those of gradient steps on tensor cores."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.backend.devices import on_mesh
from jaxreg.backend.threads import matmul, shared_if_large
from jaxreg.backend.way import or_at_once, platform, varying, xp

LONGEST_RUN = 8192  # terms in one sum on an accelerator: the certificate allows for about 100^2
NARROWEST_STRIP = 160  # columns
_MOST_STRIPS = 8
_MOST_CPU_STRIPS = 3  # More would save few products, and each pair is compiled on its own.
_STRIP = 512  # rows of a Gram matrix that the host adds to at a time
_SQUARED_AT_ONCE = 2**18  # elements
_VECTOR = 8  # columns that a CPU multiplies together
_ACCELERATOR_CHUNK = 2**25  # elements
_UNSPLIT = 512  # terms, up to which XLA does not split a sum among a GPU's cores
_ACCELERATOR_TILE = 512
_SHORT_SUM = 1024
_NARROW = 8  # columns, which cost little more than one
_BLOCKED_BY_BLAS = 2**14  # elements of a product. Smaller ones may get one running sum each.
TF32_EPS = 2.0**-11  # the most that it rounds an operand by

_is_rough = ContextVar("is_rough", default=False)


@or_at_once(matmul)
def dot(left: Array, right: Array) -> Array:
    """``left @ right``. Accelerators would otherwise round float32 to 8 or 11 bits."""
    if _is_rough.get():
        return rough_dot(left, right)
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def rough_dot(left: Array, right: Array) -> Array:
    """In TF32 on a GPU's tensor cores, and in three bfloat16 passes on a TPU."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGH)


def allows_tensor_cores(dtype: DTypeLike) -> bool:
    """The caller can rule them out, with JAX's own setting."""
    asked = jax.default_matmul_precision.value  # type: ignore[attr-defined]
    return dtype == np.float32 and asked not in ("highest", "float32")


def on_tensor_cores(product: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The same function, with a :func:`rough_dot` in place of each :func:`dot`."""

    def rough_product(direction: Array) -> Array:
        token = _is_rough.set(True)
        try:
            return product(direction)
        finally:
            _is_rough.reset(token)

    return rough_product


def _chain_dot(*factors: np.ndarray) -> np.ndarray:
    least = max(factor.size for factor in factors) * min(min(factor.shape) for factor in factors)
    return shared_if_large(least, np.linalg.multi_dot, factors)


@or_at_once(_chain_dot)
def chain_dot(*factors: Array) -> Array:
    """The product of several matrices, in the cheapest order."""
    return jnp.linalg.multi_dot(factors, precision=lax.Precision.HIGHEST)


def _tall_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return matmul(right.T, left.T).T if len(left) > right.shape[1] > 1 else matmul(left, right)


@or_at_once(_tall_dot)
def tall_dot(left: Array, right: Array) -> Array:
    """:func:`dot` of two matrices. BLAS is quicker with the result's longer side contiguous."""
    return dot(left, right)


def _squares_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    parts = np.array_split(left, -(-left.size // _SQUARED_AT_ONCE) or 1)
    return np.concatenate([matmul(part**2, right) for part in parts])


@or_at_once(_squares_dot)
def squares_dot(left: Array, right: Array) -> Array:
    """``left**2 @ right``, without holding all the squares."""
    return dot(left**2, right)


def _blocks(lefts: np.ndarray, rights: np.ndarray) -> np.ndarray:
    """BLAS gets them one at a time."""
    return shared_if_large(lefts[0].size * rights.shape[-1], np.matmul, lefts, rights)


def _long_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    (height, length), width = left.shape, right.shape[1]
    longest = LONGEST_RUN if left.dtype == np.float64 else _SHORT_SUM
    if length <= longest or height * width > _BLOCKED_BY_BLAS:
        return _tall_dot(left, right)
    whole = length // _SHORT_SUM * _SHORT_SUM
    lefts = left[:, :whole].reshape(height, -1, _SHORT_SUM).swapaxes(0, 1)
    sums = _blocks(lefts, right[:whole].reshape(-1, _SHORT_SUM, width)).sum(
        axis=0, dtype=np.float64
    )
    return (sums + left[:, whole:] @ right[whole:]).astype(left.dtype)


@or_at_once(_long_dot)
def long_dot(left: Array, right: Array) -> Array:
    """:func:`dot` of two matrices, for a sum over rows of the data.

    A CPU multiplies by a lone vector in one running sum, which on a million sorted rows loses
    four digits. Beside a vector of zeros, it sums in blocks. Those of a narrow product can still
    be too long for float32, so its rows are dealt out among several columns.
    """
    (height, length), width = left.shape, right.shape[1]
    hands = _NARROW // width if width else 0
    if length > LONGEST_RUN and hands > 1 and right.dtype == np.float32 and platform() == "cpu":
        if height < _NARROW:  # those columns would outgrow X, and two vectors sum in a tree
            return xp.stack([xp.stack([dot(row, column) for column in right.T]) for row in left])
        own = xp.arange(length)[:, None, None] % hands == xp.arange(hands)[None, :, None]
        dealt = xp.where(own, right[:, None], 0).reshape(length, hands * width)
        return xp.sum(long_dot(left, dealt).reshape(height, hands, width), axis=1)
    if length <= _SHORT_SUM or (height == 1) == (width == 1) or platform() != "cpu":
        return dot(left, right)
    left = xp.pad(left, ((0, int(height == 1)), (0, 0)))
    return dot(left, xp.pad(right, ((0, 0), (0, int(width == 1)))))[:height, :width]


@or_at_once(_long_dot)
def rows_dot(left: Array, right: Array) -> Array:
    """:func:`long_dot` for one tile's rows, which under XLA are few enough as they are."""
    return dot(left, right)


class Tiling(NamedTuple):
    """How to cut up the product ``A'A``, for which XLA has no symmetric routine."""

    rows: int  # of A, taken at a time
    strips: list[slice]  # of its columns

    @classmethod
    def for_width(cls, width: int, narrowest: int = NARROWEST_STRIP) -> Self:
        """A CPU wants tiles that fit its cache, and an accelerator wants few, large ones."""
        if platform() == "numpy":  # BLAS has the routine
            return cls(max(2**20 // width, 2048), [slice(0, width)])
        if platform() == "accelerator":  # :func:`lower_blocks` loops over the tiles
            rows = aligned(max(_ACCELERATOR_CHUNK // width, 2048))
            return cls(min(rows, LONGEST_RUN), [slice(0, width)])
        size = -(-width // (_VECTOR * min(max(width // narrowest, 1), _MOST_CPU_STRIPS))) * _VECTOR
        rows = min(max(2**19 // width, 512), 8192)
        return cls(rows, [slice(start, start + size) for start in range(0, width, size)])


def summed_squares(parts: Iterable[np.ndarray]) -> Any:
    """The sum of each ``part part'``, on the host, with no temporary as large as the result."""
    total: Any = None
    for part in parts:
        total = _long_dot(part, part.T) if total is None else _add_lower_blocks(total, part)
        del part  # It must go before the next one is made.
    for first in range(_STRIP, len(total), _STRIP):
        total[:first, first : first + _STRIP] = total[first : first + _STRIP, :first].T
    return total


def _add_lower_blocks(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    for first in range(0, len(part), _STRIP):
        rows, strip = slice(first, first + _STRIP), part[first : first + _STRIP]
        total[rows, rows] += _long_dot(strip, strip.T)
        if first:
            total[rows, :first] += matmul(strip, part[:first].T)
    return total


def lower_blocks(strips: list[Array]) -> list[list[Array]]:
    """The block lower triangle of ``A'A``, from strips of ``A'``."""
    if platform() == "accelerator" and len(strips) == 1:
        return [[_by_tiles(strips[0])]]
    return [
        [rows_dot(strip, other.T) for other in strips[: i + 1]] for i, strip in enumerate(strips)
    ]


def _by_tiles(matrix: Array) -> Array:
    """``matrix matrix'``. Each tile outside a loop would be compiled, and tuned, on its own."""
    height = len(matrix)
    count = min(height // _ACCELERATOR_TILE, _MOST_STRIPS)
    if count < 2 or on_mesh(matrix):
        return dot(matrix, matrix.T)
    size = -(-height // count)
    starts = np.minimum(np.arange(count, dtype=np.int32) * size, height - size)

    def add_tile(gram: Array, corner: Array) -> tuple[Array, None]:
        left, right = (lax.dynamic_slice_in_dim(matrix, start, size) for start in corner)
        return lax.dynamic_update_slice(gram, dot(left, right.T), tuple(corner)), None

    corners = jnp.asarray(starts[np.transpose(np.tril_indices(count))])
    gram, _ = lax.scan(add_tile, varying(jnp.zeros_like(matrix, shape=(height, height))), corners)
    return jnp.where(jnp.tri(height, dtype=bool), gram, gram.T)


def symmetric_from(blocks: list[list[Array]]) -> Array:
    """The whole matrix, from :func:`lower_blocks`."""
    if len(blocks) == 1:
        return blocks[0][0]
    return xp.block(
        [[*row, *(below[i].T for below in blocks[i + 1 :])] for i, row in enumerate(blocks)]
    )


def probes(size: int, count: int, dtype: DTypeLike) -> Array:
    """Fixed vectors of mean square 1 that no structure in the data is likely to be normal to."""
    return xp.asarray(_normals(2 ** (size * count).bit_length())[: size * count], dtype).reshape(
        size, count
    )


def inverse_trace(along: Any, squares: Any) -> Any:
    """The trace of a positive definite matrix's inverse, from the means of ``z'x`` and ``x'x``,
    where each ``x`` is the inverse times one of the :func:`probes`, ``z``.

    The first mean estimates it, but is far too small if the probes happen to be nearly normal to
    the flattest direction. Their ratio still sees that direction, and never exceeds the trace.
    """
    return xp.where(along > 0, xp.maximum(along, squares / along), along)


@cache
def _normals(count: int) -> np.ndarray:
    return np.random.RandomState(0).standard_normal(count)


def needs_padding(matrix: Array) -> bool:
    """Whether XLA would pad a copy of it for each product, unless its axes are :func:`aligned`."""
    return max(matrix.shape) > _UNSPLIT and platform() == "accelerator" and not on_mesh(matrix)


def aligned(length: int) -> int:
    """The next length that XLA can split into equal parts. It is at most a sixteenth more."""
    step = min(2 ** (length.bit_length() - 5), 512) if length > _UNSPLIT else 1
    return -(-length // step) * step


def padded_dot(matrix: Array, right: Array) -> Array:
    """:func:`dot`, for a matrix that may have more columns than ``right`` has rows."""
    extra = matrix.shape[1] - len(right)
    return dot(matrix, xp.pad(right, ((0, extra), (0, 0))) if extra else right)


def for_products(matrix: Array) -> Array:
    """What to give :func:`padded_dot` again and again."""
    if not needs_padding(matrix):
        return matrix
    extra = aligned(matrix.shape[1]) - matrix.shape[1]
    return lax.optimization_barrier(jnp.pad(matrix, ((0, 0), (0, extra))))


def chunk_elements(on_cpu: int) -> int:
    """How much to take at a time. A CPU has its cache to fit, and an accelerator few launches."""
    return _ACCELERATOR_CHUNK if platform() == "accelerator" else on_cpu
