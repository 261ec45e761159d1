"""Checks of input that scikit-learn's own validation lets through, or explains badly."""

from numbers import Real

import numpy as np
from scipy import sparse
from sklearn.utils import check_scalar

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.frames import is_frame
from jaxreg.sklearn.labels import column_labels

_TIMES = np.datetime64, np.timedelta64


def read_grid(name: str, values: Numbers, upper: float = np.finfo(float).max) -> np.ndarray:
    grid = np.array(as_numbers(name, values), float, ndmin=1)
    if grid.ndim != 1 or grid.size == 0 or not np.all((grid >= 0) & (grid <= upper)):
        allowed = "between 0 and 1" if upper == 1 else "that are not negative, NaN or too large"
        raise ValueError(f"{name} must be one or more numbers {allowed}, not {values!r}")
    return grid


def read_alphas(alphas: Numbers) -> np.ndarray:
    """An error names the entry at fault, since a grid can be long."""
    for index, alpha in enumerate(np.ravel(as_numbers("alphas", alphas)).tolist()):
        check_scalar(alpha, f"alphas[{index}]", Real, min_val=0.0)
    return read_grid("alphas", alphas)


def checked_labels(X: Numbers) -> list | None:
    """A frame's column labels. scikit-learn's own message would not name a bad column."""
    if is_frame(X):
        as_numbers("X", X)
    return column_labels(X)


def time_units(name: str, value: Numbers) -> set[str]:
    """The units of any dates or durations. A missing one would be cast to the number -9e18."""
    if sparse.issparse(value):
        return set()
    array = np.asarray(value)
    if array.dtype == object:
        times: list = [entry for entry in array.flat if isinstance(entry, _TIMES)]
    else:
        times = [array] if array.dtype.kind in "mM" else []
    if any(np.isnat(part).any() for part in times):
        raise ValueError(f"{name} holds a missing date or duration (NaT): fill or drop it")
    return {"{1} {0}".format(*np.datetime_data(part.dtype)) for part in times}
