"""Finds the place in the caller's data that an error or a warning is about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreg.arrays import densified, is_readable
from jaxreg.backend.sparse import is_sparse
from jaxreg.problem.data import Data
from jaxreg.problem.status import Status
from jaxreg.results import Fit

_WORTH_SEARCHING = 2**24  # elements of X, for the sake of a warning
_RUNAWAY = 10  # on the predictor's scale, where a probability or a rate is as good as 0
_EXTREME = 1000  # times a column's median deviation: float32's squares then lose the other rows


def place_of_fault(message: str, found: np.ndarray, data: Data) -> str:
    """A suffix for ``message``, or nothing. ``found`` is the fault's flag."""
    if data.summary is None and message.startswith("X holds") and is_readable(data.X):
        if is_sparse(data.X):
            entry = np.argmin(np.isfinite(data.X.values))
            return f" (column {np.searchsorted(data.X.starts, entry, 'right') - 1})"
        return _first("column", ~np.isfinite(data.X).all(axis=0))
    if message.startswith("penalty_factor") and data.penalty_factor is not None:
        return _first(
            "column",
            ~(np.asarray(data.penalty_factor).T >= 0).all(
                axis=0 if data.penalty_factor.ndim == 2 else ()
            ),
        )
    if message.startswith("lower and upper") and data.lower is not None and data.upper is not None:
        is_ordered = np.asarray(data.lower).T <= np.asarray(data.upper).T
        return _first("column", ~is_ordered.all(axis=0 if is_ordered.ndim == 2 else ()))
    if data.y.ndim != 2:
        return ""
    if data.summary is None and message.startswith("y holds") and is_readable(data.y):
        return _first("target", ~np.isfinite(data.y).all(axis=0))
    by_target = found.shape == data.y.shape[1:] and not found.all()
    return _first("target", found) if by_target else ""


def extreme_cells(data: Data) -> str:
    """A sentence on values like missing-value codes, which stall a fit, or nothing."""
    if data.summary is not None or not is_readable(data.X):
        return ""
    if math.prod(data.X.shape) > _WORTH_SEARCHING:
        return ""
    X = np.asarray(densified(data.X))
    deviation = np.abs(X - np.median(X, axis=0))
    usual = np.median(deviation, axis=0)
    rows, columns = np.nonzero((deviation / _EXTREME > usual) & (usual > 0))
    if len(rows) == 0:
        return ""
    return (
        f" X has extreme values in {len(set(rows))} of its rows, such as "
        f"{X[rows[0], columns[0]]:.8g} in row {rows[0]}, column {columns[0]}."
    )


def runaway_column(fit: Any, data: Data, names: Sequence | None) -> str:
    """A sentence on the column that has gone furthest in a fit with no optimum, or nothing."""
    if not isinstance(fit, Fit) or not is_readable(data.X) or not is_readable(fit.coef):
        return ""
    (n_rows, n_features), coef = data.X.shape, np.abs(np.asarray(fit.coef, float))
    is_lost = np.asarray(fit.status) == Status.NO_OPTIMUM
    if n_rows * n_features > _WORTH_SEARCHING or not is_lost.any():
        return ""
    coef = coef.reshape(-1, n_features, data.y.size // n_rows)
    coef = coef * is_lost.reshape(len(coef), 1, -1)
    effect = coef.max(axis=(0, 2)) * np.ptp(np.asarray(densified(data.X)), axis=0)
    if not effect[column := int(effect.argmax())] > _RUNAWAY:
        return ""
    name = names[column] if names else column
    return f" The coefficient that runs furthest is that of column {name!r}."


def _first(kind: str, flags: np.ndarray | np.bool) -> str:
    return f" ({kind} {np.argmax(flags)})" if flags.ndim and flags.any() else ""
