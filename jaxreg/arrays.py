"""Turns data, as people hold it, into float arrays."""

from dataclasses import replace
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `sparse` on first use
from jax import Array
from jax.core import Tracer

from jaxreg.backend.operators import is_operator
from jaxreg.backend.sparse import Sparse, from_jax, from_scipy, is_sparse
from jaxreg.backend.way import on_host
from jaxreg.frames import as_frame, column_names, is_frame, is_pandas
from jaxreg.operators import as_linear_map, with_closure_as_arguments

Numbers = Any
"""An array, a number, nested lists, a data frame or a series."""

MOST_DENSIFIED = 2**27
_EXACT_IN_FLOAT32 = 2**24
_LOSSY_SHARE = 0.01  # of a column's range


def as_numbers(name: str, value: Numbers) -> Any:
    """A real JAX or NumPy array, not yet cast."""
    if is_frame(value):
        return _from_frame(name, value)
    if is_operator(value) or as_linear_map(value) is not None:
        raise ValueError(
            f"this call needs the columns of {name}, and an operator has only products"
        )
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
        array = _from_objects(name, array)
    if not _is_real(array.dtype):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_matrix_or_operator(name: str, value: Numbers) -> Any:
    linear_map = value if is_operator(value) else as_linear_map(value)
    return as_matrix(name, value) if linear_map is None else linear_map


def as_matrix(name: str, value: Numbers) -> Any:
    """:func:`as_numbers`, but a sparse matrix or frame becomes a :class:`Sparse`."""
    if is_sparse(value):
        return value
    if is_frame(value):
        has_sparse = is_pandas(value) and any(hasattr(t, "fill_value") for t in value.dtypes)
        return (
            _from_sparse_frame(name, value)
            if has_sparse and len(value)
            else as_numbers(name, value)
        )
    is_scipy = hasattr(value, "tocsc")
    if not is_scipy and not hasattr(value, "n_batch"):
        return as_numbers(name, value)
    if not _is_real(value.dtype):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    if value.ndim == 1:
        return value.toarray() if is_scipy else value.todense()
    if value.ndim != 2 or 0 in value.shape:
        raise ValueError(f"{name} must have shape (n, p) with n, p >= 1, not {value.shape}")
    return from_scipy(value) if is_scipy else from_jax(value)


def densified(X: Any) -> Any:
    """For a method that needs every cell."""
    if not is_sparse(X):
        return X
    if (cells := X.shape[0] * X.shape[1]) > MOST_DENSIFIED:
        raise ValueError(
            f"this call needs a dense X, and the sparse one has {cells:,} cells, beyond the limit "
            f"of {MOST_DENSIFIED:,}: use fit, fit_path or cross_validate, which keep it sparse"
        )
    return X.columns().dense().T if isinstance(X.values, Array) else X.to_scipy().toarray()


def is_readable(array: Any) -> bool:
    """Whether its values are known, and all within this process."""
    if is_operator(array):
        return False
    array = array.values if is_sparse(array) else array
    return not isinstance(array, Tracer) and getattr(array, "is_fully_addressable", True)


def is_traced(result: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(result))


def is_too_wide(dtype: np.dtype) -> bool:
    """Whether JAX, as it is now set, would narrow it."""
    return dtype == np.float64 and not jax.enable_x64.value  # type: ignore[attr-defined]


def float_dtype(*arrays: Any) -> np.dtype:
    """The widest float among the arrays, at least float32, or float64 if there is none.

    The first array is the data. Unless that is on the host, JAX may narrow the answer.
    """
    sizes = [a.dtype.itemsize for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    is_wide = max(sizes, default=8) > 4 or any(map(_has_long_integers, arrays))
    dtype = np.dtype(np.float64 if is_wide else np.float32)
    return dtype if on_host(arrays[0]) else jax.dtypes.canonicalize_dtype(dtype)


def _has_long_integers(array: Any) -> bool:
    """Such as timestamps, which float32 would round."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu":
        return False
    return max(int(array.max(initial=0)), -int(array.min(initial=0))) > _EXACT_IN_FLOAT32


def cast(array: Any, dtype: np.dtype) -> Array:
    """NumPy input is cast by NumPy: JAX would first wrap a 64-bit integer to 32 bits."""
    if is_operator(array):
        numbers = jax.tree.map(lambda a: cast(a, dtype) if a.dtype.kind == "f" else a, array)
        return with_closure_as_arguments(replace(numbers, zero=cast(array.zero, dtype)))  # type: ignore[return-value]
    if is_sparse(array):
        return array.with_values(cast(array.values, dtype))  # type: ignore[return-value]
    if isinstance(array, Array) and not (is_too_wide(dtype) and is_readable(array)):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        return array if array.dtype == dtype and not array.weak_type else jnp.asarray(array, dtype)
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype)  # type: ignore[return-value]


def cast_columns(name: str, array: Any, dtype: np.dtype) -> Array:
    """:func:`cast`, refusing to round away what varies within a column.

    Host data is narrowed only where it meets JAX arrays or a transform.
    """
    result = cast(array, dtype)
    narrowed = array.dtype != dtype and array.dtype.itemsize >= dtype.itemsize
    if not narrowed or not is_readable(result) or array.size == 0:
        return result
    if is_sparse(array):  # a column that holds a 0 has a range as large as its values
        numbers = np.flatnonzero(np.diff(array.starts) >= len(array))
        columns = jax.device_get(array).to_scipy()[:, numbers].toarray()
    else:
        columns = np.asarray(array).reshape(len(array), -1)
        numbers = np.arange(columns.shape[1])
    with np.errstate(all="ignore"):
        low, high = columns.min(axis=0).astype(float), columns.max(axis=0).astype(float)
        allowed = _LOSSY_SHARE * (high - low)
        spacing = np.spacing(np.maximum(-low, high).astype(dtype))
        suspects = np.flatnonzero((allowed > 0) & np.isfinite(allowed) & ~(spacing <= allowed))
        exact = columns[:, suspects].astype(np.longdouble)
        lossy = suspects[np.abs(exact.astype(dtype) - exact).max(axis=0) > allowed[suspects]]
    if lossy.size:
        where = f"column {numbers[lossy[0]]} of {name}" if array.ndim == 2 else name
        remedy = ", or enable jax_enable_x64" if dtype == np.float32 else ""
        raise ValueError(
            f"{where} runs from {low[lossy[0]]:.12g} to {high[lossy[0]]:.12g}, which {dtype} "
            f"cannot resolve: centre or rescale it first{remedy}"
        )
    return result


def check_difference(y: Any, offset: Any, dtype: np.dtype) -> None:
    """A large offset can cancel a large ``y``, whose rounding is then all that is left."""
    if not is_readable(y) or not is_readable(offset) or y.dtype == offset.dtype == dtype:
        return
    with np.errstate(all="ignore"):
        exact, rounded = (
            np.asarray(y, kind).T - np.asarray(offset, kind).T for kind in (np.float64, dtype)
        )
        error, allowed = np.abs(rounded - exact).max(axis=-1), _LOSSY_SHARE * np.ptp(exact, axis=-1)
    if np.any((error > allowed) & (allowed > 0)):
        raise ValueError(
            f"{dtype} cannot resolve y less the offset: subtract the offset from y first, or "
            "enable jax_enable_x64"
        )


@cache  # JAX's test is slow enough to show in a small fit
def _is_real(dtype: np.dtype) -> bool:
    """NumPy counts durations, of kind "m", as integers."""
    kinds = jnp.floating, jnp.integer, bool
    return dtype.kind != "m" and any(jnp.issubdtype(dtype, kind) for kind in kinds)


def _from_frame(name: str, frame: Any) -> np.ndarray:
    """Column by column: converted whole, a mixed frame is slow or turns dates into numbers."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    labels = column_names(frame) or ()
    if is_pandas(frame) and all(isinstance(t, np.dtype) and t.kind in "fiu" for t in frame.dtypes):
        array = np.asarray(frame)
    else:
        columns = zip(labels, as_frame(frame).iter_columns(), strict=True)
        array = np.stack([_from_column(f"column {k!r} of {name}", c) for k, c in columns]).T
    if (missing := np.isnan(array).any(axis=0)).any():
        label = labels[missing.argmax()]
        raise ValueError(f"column {label!r} of {name} holds missing values: fill or drop them")
    return array


def _from_column(name: str, column: Any) -> np.ndarray:
    """From a narwhals series."""
    import narwhals

    if column.dtype in (narwhals.Categorical, narwhals.Enum):
        raise ValueError(
            f"{name} holds categories, and this call needs numbers: make an indicator column for "
            "each level, or convert it to numbers for one slope"
        )
    if column.dtype.is_nested():
        raise ValueError(f"{name} is nested: it must be numeric")
    if column.null_count():
        raise ValueError(f"{name} holds missing values: fill or drop them")
    return as_numbers(name, column.to_numpy())


def _from_sparse_frame(name: str, frame: Any) -> Sparse:
    rows, values = [], []
    for label, column in frame.items():
        held = column.array
        if not hasattr(held, "sp_values"):
            column = _from_frame(name, column.to_frame(label))[:, 0]
        is_implicit = getattr(held, "fill_value", None) == 0
        cells = as_numbers(f"column {label!r} of {name}", held.sp_values if is_implicit else column)
        if np.isnan(cells).any():
            raise ValueError(f"column {label!r} of {name} holds missing values: fill or drop them")
        rows.append(held.sp_index.to_int_index().indices if is_implicit else np.flatnonzero(cells))
        values.append(cells if is_implicit else cells[rows[-1]])
    parts = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return from_scipy(scipy.sparse.csc_array(parts, frame.shape))


def _from_objects(name: str, array: Any) -> np.ndarray:
    """NumPy's own cast would parse text, count a date's ticks, and drop an imaginary part."""
    columns = array.reshape(len(array) if array.ndim else 1, -1)
    for index, column in enumerate(columns.T):
        for kind in set(map(type, column)):
            if not issubclass(kind, Real | Decimal | np.bool_) or issubclass(kind, np.timedelta64):
                where = f"column {index} of {name}" if array.ndim == 2 else name
                raise ValueError(
                    f"{where} holds text, missing values or other objects ({kind.__name__}): it "
                    "must be numeric"
                )
    return array.astype(float)


def distinct_labels(name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels in order, each value's place among them, and their counts."""
    try:
        labels, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        if any(label is None or label != label for label in labels):
            raise TypeError
    except TypeError:
        raise ValueError(f"{name} holds missing ids, or ids of mixed types") from None
    return labels, places, counts
