"""Turns data, as people hold it, into float arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

Numbers = Any
"""An array, a number, nested lists, a data frame or a series."""

_LOSSY_SHARE = 0.01  # of a column's range


def as_numbers(name: str, value: Numbers) -> Any:
    """A real JAX or NumPy array, not yet cast."""
    if hasattr(value, "toarray") or hasattr(value, "todense"):
        raise ValueError(f"{name} is sparse: densify it first, for example with .toarray()")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill or drop them")
    try:
        array = value if isinstance(value, Array) else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers") from error
    if array.dtype == object:
        array = _from_objects(name, array, getattr(value, "columns", None))
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def float_dtype(*arrays: Any) -> np.dtype:
    """The widest float among the arrays, at least float32; JAX's default if there is none."""
    sizes = [a.dtype.itemsize for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) <= 4 else np.float64)


def cast(array: Any, dtype: np.dtype) -> Array:
    """NumPy input is cast by NumPy: JAX would first wrap a 64-bit integer to 32 bits."""
    if isinstance(array, Array):
        return array if array.dtype == dtype and not array.weak_type else jnp.asarray(array, dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def cast_columns(name: str, array: Any, dtype: np.dtype) -> Array:
    """:func:`cast`, refusing to round away what varies within a column."""
    result = cast(array, dtype)
    narrowed = array.dtype != dtype and array.dtype.itemsize >= dtype.itemsize
    if not narrowed or isinstance(result, Tracer) or array.size == 0:
        return result
    columns = np.asarray(array).reshape(len(array), -1)
    with np.errstate(all="ignore"):
        low, high = columns.min(axis=0).astype(float), columns.max(axis=0).astype(float)
        allowed = _LOSSY_SHARE * (high - low)
        spacing = np.spacing(np.maximum(-low, high).astype(dtype))
        suspects = np.flatnonzero((allowed > 0) & np.isfinite(allowed) & ~(spacing <= allowed))
        exact = columns[:, suspects].astype(np.longdouble)
        lossy = suspects[np.abs(exact.astype(dtype) - exact).max(axis=0) > allowed[suspects]]
    if lossy.size:
        where = f"column {lossy[0]} of {name}" if array.ndim == 2 else name
        remedy = ", or enable jax_enable_x64" if dtype == np.float32 else ""
        raise ValueError(
            f"{where} runs from {low[lossy[0]]:.12g} to {high[lossy[0]]:.12g}, which {dtype} "
            f"cannot resolve: centre or rescale it first{remedy}"
        )
    return result


def _from_objects(name: str, array: Any, labels: Any) -> np.ndarray:
    """Frames with mixed or nullable columns arrive as Python objects."""
    columns = array.reshape(len(array) if array.ndim else 1, -1)
    result = np.empty(columns.shape)
    for index, column in enumerate(columns.T):
        try:
            if any(isinstance(entry, str | bytes) for entry in column):
                raise ValueError
            result[:, index] = column
        except (TypeError, ValueError):
            label = index if labels is None else labels[index]
            where = f"column {label!r} of {name}" if array.ndim == 2 else name
            raise ValueError(f"{where} holds text or missing values: it must be numeric") from None
    return result.reshape(array.shape)
