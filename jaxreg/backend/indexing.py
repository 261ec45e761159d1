"""Updates and selections, which NumPy and JAX spell differently."""

from typing import Any

import numpy as np
from jax import Array, lax

from jaxreg.backend.way import or_at_once, platform, varying, xp

_LONG_SORT = 2**16
_ROWS_GATHERED = 256


def _put(array: Any, index: Any, values: Any, *, unique: bool = False, reuse: bool = False) -> Any:
    array = array if reuse else array.copy()
    array[index] = values
    return array


@or_at_once(_put)
def put(array: Array, index: Any, values: Any, *, unique: bool = False, reuse: bool = False) -> Any:
    """``array`` with ``values`` at ``index``. With ``reuse``, nothing may read ``array`` again."""
    return array.at[index].set(values, unique_indices=unique, wrap_negative_indices=False)


def _add_at(array: Any, index: Any, values: Any) -> Any:
    np.add.at(array := array.copy(), index, values)
    return array


@or_at_once(_add_at)
def add_at(array: Array, index: Any, values: Any) -> Array:
    """A repeated index adds each of its values."""
    return array.at[index].add(values)


def _max_at(array: Any, index: Any, values: Any) -> Any:
    np.maximum.at(array := array.copy(), index, values)
    return array


@or_at_once(_max_at)
def max_at(array: Array, index: Any, values: Any) -> Array:
    return array.at[index].max(values)


@or_at_once(lambda array, rows: array.take(rows, axis=0))
def take(array: Array, rows: Array) -> Array:
    """``array[rows]``, without the checks that XLA would compile."""
    return xp.asarray(array).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _submatrix(matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Some rows at a time, since all those rows in full can be far larger than the result."""
    if len(index) <= _ROWS_GATHERED:
        return matrix.take(index, axis=0).take(index, axis=1)
    result = np.empty((len(index), len(index)), matrix.dtype)
    for first in range(0, len(index), _ROWS_GATHERED):
        rows = slice(first, first + _ROWS_GATHERED)
        result[rows] = matrix.take(index[rows], axis=0).take(index, axis=1)
    return result


@or_at_once(_submatrix)
def submatrix(matrix: Array, index: Array) -> Array:
    return matrix.at[index[:, None], index[None, :]].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


@or_at_once(
    lambda array, start, length, axis=0: array[
        (*[slice(None)] * axis, slice(start, start + length))
    ]
)
def window(array: Array, start: Array | int, length: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(array, start, length, axis)


def _top_k(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-scores, stable=True)[:count]
    return scores[order], order


@or_at_once(_top_k)
def top_k(scores: Array, count: int) -> tuple[Array, Array]:
    """The highest scores and their places. A tie goes to the earlier."""
    is_long = len(scores) >= max(_LONG_SORT, 4 * count) and scores.dtype == np.float32
    if platform() == "accelerator" and is_long:  # it would sort them all
        chosen = flagged_first(_among_highest(scores, count), count)
        values, places = lax.top_k(scores[chosen], count)
        return values, chosen[places]
    values, places = lax.top_k(scores, count)
    return values, places


def _among_highest(scores: Array, count: int) -> Array:
    """The lowest of them is found a byte at a time, on integers that sort as the floats do."""
    bits, sign = lax.bitcast_convert_type(scores, np.uint32), np.uint32(2**31)
    keys = xp.where(bits >= sign, ~bits, bits | sign)

    def with_byte(lowest: Array, shift: Array) -> tuple[Array, None]:
        trials = lowest | (xp.arange(256, dtype=np.uint32) << shift)
        reached = xp.sum(keys[None, :] >= trials[:, None], axis=1, dtype="i4") >= count
        return xp.max(xp.where(reached, trials, lowest)), None

    lowest, _ = lax.scan(with_byte, varying(xp.uint32(0)), xp.array([24, 16, 8, 0], np.uint32))
    above, tied = keys > lowest, keys == lowest
    return above | (tied & (xp.cumsum(tied, dtype="i4") <= count - xp.sum(above, dtype="i4")))


def flagged_first(flags: Array, count: int) -> Array:
    """The places of :func:`top_k` for 0s and 1s. An accelerator would sort them all."""
    if platform() != "accelerator":
        return top_k(flags, count)[1]
    places, before = xp.arange(len(flags), dtype="i4"), xp.cumsum(flags > 0, dtype="i4")
    ranks = xp.where(flags > 0, before - 1, before[-1] + places - before)
    return xp.zeros(count, "i4").at[ranks].set(places, mode="drop", unique_indices=True)


def one_hot(index: Array, count: int, dtype: Any) -> Array:
    return (index[:, None] == xp.arange(count)[None, :]).astype(dtype)


def _nonzero_rows(array: np.ndarray) -> np.ndarray | None:
    if 4 * np.count_nonzero(array[:, -1]) >= len(array):  # One column often settles it.
        return None
    rows = np.flatnonzero(array.any(axis=1))
    return rows if 0 < 4 * len(rows) < len(array) else None


@or_at_once(_nonzero_rows)
def nonzero_rows(array: Array) -> Array | None:
    """Their places, if they are few and shapes may depend on values."""
    return None


@or_at_once(lambda array, index: array[:, index])
def take_columns(array: Array, index: Array) -> Array:
    return take_lanes(array, index)


def _take_lanes(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """A single target is not copied. Each lane's rows are contiguous, as in a product with X."""
    if array.shape[-1] > 1 and array.strides[-1]:
        return array.T[index].T
    shared, count = np.asfortranarray(array[..., :1]), len(index)
    return shared if count == 1 else np.broadcast_to(shared, (*array.shape[:-1], count))


@or_at_once(_take_lanes)
def take_lanes(array: Array, index: Array) -> Array:
    """``array[..., index]``, for an array over the rows."""
    if array.shape[-1] == 1:
        return xp.broadcast_to(array, (*array.shape[:-1], len(index)))
    return (
        xp.asarray(array).at[..., index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def unbroadcast(array: Any) -> Any:
    """With a single lane, if :func:`take_lanes` only repeated that one. It is for the host."""
    return array if array.strides[-1] else array[..., :1]
