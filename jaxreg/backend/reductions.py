"""Reductions over rows, in the forms that run and compile fastest."""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.backend.devices import is_spread, row_parts
from jaxreg.backend.products import aligned, long_dot
from jaxreg.backend.way import or_at_once, platform, varying

T = TypeVar("T")

_FOLD = 8  # a CPU vectorises a reduction only if it is short enough to unroll
_WORTH_FOLDING = 2**13  # elements, which repay a second kernel
_MANY_ROWS = 32
_SHORT_SUM = 512
_CACHED_ELEMENTS = 2**17


def _reduce_rows(sums: Sequence = (), maxima: Sequence = ()) -> list:
    dtype = np.result_type(np.float32, *sums, *maxima)
    return [_sum(a, dtype) for a in sums] + [_largest(a.astype(dtype, copy=False)) for a in maxima]


def _sum(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy's own takes a step of its outer loop for each row, however short."""
    if array.ndim != 2 or len(array) < _MANY_ROWS:
        return np.add.reduce(array, 0, dtype)
    return np.ones(len(array), dtype) @ array


def _largest(array: np.ndarray) -> np.ndarray:
    if len(array) >= 4 * _MANY_ROWS and array.flags.c_contiguous:
        whole = len(array) // _MANY_ROWS * _MANY_ROWS
        heads = np.maximum.reduce(array[:whole].reshape(-1, _MANY_ROWS, *array.shape[1:]))
        array = np.concatenate([heads, array[whole:]])
    return np.maximum.reduce(array, 0, initial=0)


@or_at_once(_reduce_rows)
def reduce_rows(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> Sequence[Array]:
    """Sums, then maxima (of at least 0), over the first axis of arrays of one shape.

    One kernel does them all. On a CPU ``jnp.sum`` takes up to three kernels for each, and runs
    several times slower on a narrow array.
    """
    dtype = jnp.result_type(jnp.float32, *sums, *maxima)
    operands = [operand.astype(dtype) for operand in jnp.broadcast_arrays(*sums, *maxima)]
    if platform() == "accelerator":  # which fuses these, but would store a joint one's operands
        # XLA takes many seconds over the maximum of a large array that it knows to be all 0.
        zero = lax.optimization_barrier(jnp.zeros((), dtype))
        largest = [jnp.max(jnp.maximum(a, zero), axis=0, initial=0) for a in operands[len(sums) :]]
        return [jnp.sum(operand, axis=0) for operand in operands[: len(sums)]] + largest
    is_large = len(operands[0]) > _MANY_ROWS or operands[0].size >= _WORTH_FOLDING
    if len(operands) == 1 and is_large:
        # XLA would give a lone reduction several slow kernels, so it gets a twin that is used.
        return [lax.max(*reduce_rows([*sums, *sums], [*maxima, *maxima]))]
    combine = [lax.add] * len(sums) + [lax.max] * len(maxima)

    def reduce(operands: Sequence[Array]) -> Sequence[Array]:
        return lax.reduce(
            operands,
            [dtype.type(0)] * len(operands),
            lambda left, right: [f(a, b) for f, a, b in zip(combine, left, right, strict=True)],
            (0,),
        )

    first = operands[0]
    worth_folding = len(first) >= 4 * _FOLD and first.size >= max(8 * len(first), _WORTH_FOLDING)
    if worth_folding and not is_spread(first):
        whole = len(first) // _FOLD * _FOLD
        heads = reduce([a[:whole].reshape(_FOLD, -1, *a.shape[1:]) for a in operands])
        operands = [jnp.concatenate([h, a[whole:]]) for h, a in zip(heads, operands, strict=True)]
    return reduce(operands)


@or_at_once(np.logical_or.reduce)
def any_row(flags: Array) -> Array:
    """``jnp.any(flags, axis=0)``, in one kernel."""
    if len(flags) <= _MANY_ROWS or platform() == "accelerator":
        return jnp.any(flags, axis=0)
    if flags.size >= _WORTH_FOLDING:
        return reduce_rows(sums=[flags])[0] > 0
    # A twin that the result depends on keeps XLA from splitting the reduction.
    never = np.zeros((), bool)
    return lax.reduce(
        (flags, flags), (never, never), lambda a, b: (a[0] | b[0] | b[1], a[1] | b[1]), (0,)
    )[0]


def _weighted_sums(weight: np.ndarray, values: np.ndarray) -> list:
    """Some rows at a time, so that the sizes stay in the cache."""
    sums, length = np.zeros((3, values.shape[1]), values.dtype), _CACHED_ELEMENTS // values.shape[1]
    for first in range(0, len(values), length + 1):
        own, part = weight[first : first + length + 1], values[first : first + length + 1]
        sizes = np.abs(part)
        sums[0] += np.abs(own) @ sizes
        sums[1] += own @ part
        sums[2] += (own != 0).astype(own.dtype) @ np.not_equal(part, 0, out=sizes)
    return list(sums)


@or_at_once(_weighted_sums)
def weighted_sums(weight: Array, values: Array) -> Sequence[Array]:
    """For the terms of ``weight @ values``: their sizes' sum, their sum, and how many are not 0."""
    terms = weight[:, None] * values
    return reduce_rows(sums=[jnp.abs(terms), terms, terms != 0])


def row_mean(weight: Array, values: Array) -> Array:
    """For weights that sum to 1. On a CPU a product loses less in a long sum than a reduction."""
    if platform() == "accelerator":  # where reductions are trees
        return jnp.sum(jnp.expand_dims(weight, range(1, values.ndim)) * values, axis=0)
    return long_dot(weight[None, :], values.reshape(len(weight), -1)).reshape(values.shape[1:])


def row_means(weight: Array, *matrices: Array) -> Sequence[Array]:
    """The :func:`row_mean` of each of these, which XLA need not store."""
    is_short = len(weight) <= _SHORT_SUM or weight.dtype == np.float64
    if platform() == "cpu" and is_short:
        return reduce_rows(sums=[weight[:, None] * matrix for matrix in matrices])
    return [row_mean(weight, matrix) for matrix in matrices]


def unfused_rows(values: Array) -> int:
    """How many rows to take at a time for sums of elementwise terms. An accelerator stores none."""
    if platform() == "accelerator":
        return len(values)
    return max(_CACHED_ELEMENTS // values.shape[1], len(values) // 64, 16)


def sum_over_rows(term: Callable[..., T], most_rows: int, weight: Array, *arrays: Array) -> T:
    """:func:`sum_over_chunks` for rows of the data. On a mesh each device sums its own."""
    if (count := row_parts(weight, *arrays)) == 1:
        return sum_over_chunks(term, most_rows, weight, *arrays)
    parts = (array.reshape(count, -1, *array.shape[1:]) for array in (weight, *arrays))
    sums = jax.vmap(partial(sum_over_chunks, term, most_rows))(*parts)
    return jax.tree.map(lambda array: jnp.sum(array, axis=0), sums)


def _sum_over_chunks(term: Callable[..., T], most_rows: int, *arrays: np.ndarray) -> T:
    n_rows = len(arrays[0])
    length = -(-n_rows // -(-n_rows // most_rows))
    terms = (term(*(a[row : row + length] for a in arrays)) for row in range(0, n_rows, length))
    return functools.reduce(partial(jax.tree.map, np.add), terms)


@or_at_once(_sum_over_chunks)
def sum_over_chunks(term: Callable[..., T], most_rows: int, weight: Array, *arrays: Array) -> T:
    """Sum ``term(weight[rows], *arrays[rows])`` over chunks of at most ``most_rows`` rows.

    No temporary is the size of an array, and long float32 sums lose less. Rows that the last
    chunk shares with the one before get zero weight.
    """
    n_rows = len(weight)
    count = -(-n_rows // most_rows)
    if count == 1:
        return term(weight, *arrays)
    length = -(-n_rows // count)
    if platform() == "accelerator":
        length = min(aligned(length), most_rows)

    def chunk(index: Array | int) -> T:
        start = jnp.minimum(index * length, n_rows - length)
        part, *rest = (lax.dynamic_slice_in_dim(a, start, length) for a in (weight, *arrays))
        return term(jnp.where(start + jnp.arange(length) >= index * length, part, 0), *rest)

    zeros = varying(jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, 0)))
    return lax.fori_loop(0, count, lambda i, total: jax.tree.map(jnp.add, total, chunk(i)), zeros)


@or_at_once(lambda values: np.cumsum(values, 0, np.float64).astype(values.dtype, copy=False))
def running_sum(values: Array) -> Array:
    """Down the rows. NumPy's adds one term at a time, which float32 could not bear."""
    return jnp.cumsum(values, axis=0)


@or_at_once(np.maximum.accumulate)
def running_max(values: Array) -> Array:
    return lax.cummax(values)
