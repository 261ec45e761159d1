"""Turns class labels of any kind into the ids that the losses take."""

from typing import Any

import jax
import numpy as np

from jaxreg.arrays import Numbers, is_readable
from jaxreg.frames import listed

_FLAGS = np.False_, np.True_


def read_labels(y: Numbers, *, is_binary: bool) -> tuple[Numbers, tuple | None]:
    """``y`` as the loss takes it, and its classes in sorted order unless they are 0 to K - 1,
    or the integers -1 and 1.

    Numbers that cannot be labels are left for the checks on ``y`` to name.
    """
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        return y, None
    if not is_readable(y):
        return y, _FLAGS if y.dtype == bool else None
    try:
        values = np.asarray(y)
    except (ValueError, jax.errors.TracerArrayConversionError):
        return y, None
    if values.size == 0 or values.ndim not in ((1, 2) if is_binary else (1,)):
        return y, None
    if values.dtype.kind in "US" and isinstance(y, list | tuple):
        values = np.asarray(y, object)  # NumPy would spell a NaN among text as "nan"
    classes = _distinct(values)
    if classes.dtype.kind == "b":
        return y, _FLAGS
    if classes.dtype.kind in "iuf":
        is_whole = np.all(np.isfinite(classes) & (classes == np.round(classes)))
        is_plain = np.array_equal(classes, np.arange(len(classes)))
        if is_plain or not is_whole or (is_binary and len(classes) != 2):
            return y, None
        if is_binary and tuple(classes) == (-1, 1):
            # The fit itself records these as integers, since they may be traced.
            return y, tuple(classes) if classes.dtype.kind == "f" else None
    elif classes.dtype.kind in "cV":
        return y, None
    elif is_binary and len(classes) != 2:
        remedy = ": use family='multinomial'" if len(classes) > 2 else ""
        raise ValueError(f"logistic y needs 2 classes, not {listed(classes.tolist())}{remedy}")
    # Float labels count towards the precision of the fit, so their ids keep the type.
    ids = np.searchsorted(classes, values)
    return ids.astype(values.dtype) if values.dtype.kind == "f" else ids, tuple(classes)


def ids_of(name: str, y: Numbers, classes: tuple) -> np.ndarray:
    """For further labels, as :func:`read_labels` numbered the first."""
    values, known = np.asarray(y), np.array(classes)
    if not (is_known := np.isin(values, known)).all():
        stray = list(dict.fromkeys(values[~is_known].tolist()))
        raise ValueError(f"{name} has labels that were not fitted: {listed(stray)}")
    return np.argmax(values[..., None] == known, axis=-1)


def _distinct(values: np.ndarray) -> Any:
    try:
        classes = np.unique(values)
        if values.dtype.kind in "OmM" and any(c is None or c != c for c in classes):
            raise TypeError
    except TypeError:
        raise ValueError("y holds missing values, or labels of mixed types") from None
    is_scalar = classes.dtype == object and all(map(np.isscalar, classes))
    return np.array(classes.tolist()) if is_scalar else classes
