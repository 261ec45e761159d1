"""Reductions over rows, in the forms that XLA runs and compiles fastest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.problem.devices import is_spread, row_parts
from jaxreg.problem.products import long_dot

T = TypeVar("T")

_FOLD = 8  # a CPU vectorises a reduction only if it is short enough to unroll


def reduce_rows(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> Sequence[Array]:
    """Sums, then maxima (of at least 0), over the first axis of arrays that broadcast together.

    One kernel does them all. On a CPU ``jnp.sum`` takes up to three kernels for each, and runs
    several times slower on a narrow array.
    """
    if len(sums) + len(maxima) == 1:  # XLA would split a lone reduction up again
        return reduce_rows([*sums, *sums], [*maxima, *maxima])[:1]
    dtype = jnp.result_type(jnp.float32, *sums, *maxima)
    operands = [operand.astype(dtype) for operand in jnp.broadcast_arrays(*sums, *maxima)]
    combine = [lax.add] * len(sums) + [lax.max] * len(maxima)

    def reduce(operands: Sequence[Array]) -> Sequence[Array]:
        return lax.reduce(
            operands,
            [dtype.type(0)] * len(operands),
            lambda left, right: [f(a, b) for f, a, b in zip(combine, left, right, strict=True)],
            (0,),
        )

    first = operands[0]
    worth_folding = len(first) >= 4 * _FOLD and first.size >= 8 * len(first)
    if worth_folding and jax.default_backend() == "cpu" and not is_spread(first):
        whole = len(first) // _FOLD * _FOLD
        heads = reduce([a[:whole].reshape(_FOLD, -1, *a.shape[1:]) for a in operands])
        operands = [jnp.concatenate([h, a[whole:]]) for h, a in zip(heads, operands, strict=True)]
    return reduce(operands)


def any_row(flags: Array) -> Array:
    """``jnp.any(flags, axis=0)``, in one kernel."""
    return reduce_rows(sums=[flags])[0] > 0


def row_mean(weight: Array, values: Array) -> Array:
    """For weights that sum to 1. A product loses less in a long sum than a reduction does."""
    return long_dot(weight[None, :], values.reshape(len(weight), -1)).reshape(values.shape[1:])


def sum_over_rows(term: Callable[..., T], most_rows: int, weight: Array, *arrays: Array) -> T:
    """:func:`sum_over_chunks` for rows of the data. On a mesh each device sums its own."""
    if (count := row_parts(weight, *arrays)) == 1:
        return sum_over_chunks(term, most_rows, weight, *arrays)
    parts = (array.reshape(count, -1, *array.shape[1:]) for array in (weight, *arrays))
    sums = jax.vmap(partial(sum_over_chunks, term, most_rows))(*parts)
    return jax.tree.map(lambda array: jnp.sum(array, axis=0), sums)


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

    def chunk(index: Array | int) -> T:
        start = jnp.minimum(index * length, n_rows - length)
        part, *rest = (lax.dynamic_slice_in_dim(a, start, length) for a in (weight, *arrays))
        return term(jnp.where(start + jnp.arange(length) >= index * length, part, 0), *rest)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, 0))
    return lax.fori_loop(0, count, lambda i, total: jax.tree.map(jnp.add, total, chunk(i)), zeros)
