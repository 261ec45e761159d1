"""Recognises data frames, and puts labelled arguments in the order of the data's labels.

Frames of every library have column names. Only pandas also has labels for the rows of a frame and
the entries of a series.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.notices import suspect

Names = tuple[str, ...]
Rows = Any
"""A pandas index, or None if the rows have no labels."""

_MOST_LISTED = 4
_UNLABELLED = np.ndarray, np.generic, jax.Array, list, tuple, str, int, float, type(None)
_REMEDY = "Give it the same labels, or pass .to_numpy() to go by position"


def is_pandas(value: Any) -> bool:
    """Whether this is a pandas frame or series, and so has an index."""
    return hasattr(type(value), "iloc")


def is_frame(value: Any) -> bool:
    return value.ndim == 2 if is_pandas(value) else as_frame(value) is not None


def as_frame(value: Any) -> Any:
    """The value as a narwhals frame, or None if it is not a frame.

    The columns of a pandas frame are renamed 0 to p - 1, since narwhals refuses repeated names.
    """
    if isinstance(value, _UNLABELLED):
        return None
    import narwhals  # Importing it takes longer than a small fit to arrays does.

    arrow = narwhals.dependencies.get_pyarrow()
    if arrow is not None and isinstance(value, arrow.RecordBatch):
        value = arrow.table(value)
    elif is_pandas(value) and value.ndim == 2:
        value = value.set_axis(range(value.shape[1]), axis=1)
    frame = narwhals.from_native(value, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise ValueError("a lazy frame cannot be read: call .collect() first")
    return frame if isinstance(frame, narwhals.DataFrame) else None


def column_names(value: Any) -> Names | None:
    """A frame's column names, or None for anything else.

    They are converted to text, so that they can be saved, and so that they still match after the
    frame is written to a CSV file and read back.
    """
    if is_pandas(value):
        return _as_text(value.columns) if value.ndim == 2 else None
    return None if (frame := as_frame(value)) is None else tuple(frame.columns)


def entry_names(value: Any) -> Names | None:
    """A pandas index as text, for entries that stand for features or targets."""
    return _as_text(value.index) if is_pandas(value) else None


def row_labels(*data: Any) -> Rows:
    """The index of the first argument that has one, or None."""
    return next((part.index for part in data if is_pandas(part)), None)


def by_row(name: str, value: Any, rows: Rows) -> Any:
    """A series or a frame in the order of ``rows``. A wrong length is left to the shape checks."""
    if rows is None or not is_pandas(value) or len(value) != len(rows) or value.index.equals(rows):
        return value
    if not (value.index.is_unique and rows.is_unique):
        raise ValueError(
            f"the index of {name} differs from that of the data, and repeats labels, so their "
            f"rows cannot be matched. {_REMEDY}"
        )
    is_alike = value.index.nlevels == rows.nlevels
    places = value.index.get_indexer(rows) if is_alike else np.full(len(rows), -1)
    if (places < 0).any():
        missing = listed(rows[places < 0].tolist())
        raise ValueError(f"the index of {name} lacks the data's rows {missing}. {_REMEDY}")
    return value.iloc[places]


def by_entry(name: str, value: Any, names: Names | None) -> Any:
    """A series or a frame with one entry or row for each of ``names``, in their order."""
    order = reordering(name, entry_names(value), names) if names else None
    return value if order is None else value.iloc[order]


def by_column(name: str, value: Any, names: Names | None) -> Any:
    """A frame with one column for each of ``names``, in their order."""
    return _take_columns(value, reordering(name, column_names(value), names) if names else None)


def by_target(name: str, value: Any, targets: Names | None) -> Any:
    """Put a series' entries, or a frame's columns, in the order of ``targets``."""
    return (by_column if is_frame(value) else by_entry)(name, value, targets)


def reordering(name: str, given: Names | None, wanted: Names | None) -> list[int] | None:
    """Where each wanted name is among those given, or None if there is nothing to reorder.

    A wrong length is left to the shape checks, and a single entry cannot be out of order.
    """
    if given is None or wanted is None or len(given) != len(wanted) or len(given) == 1:
        return None
    return places_of(name, given, wanted)


def as_fitted(X: Any, fitted: Names | None) -> Any:
    """A frame's columns, or the entries of one of its rows, in the order that was fitted."""
    if fitted is None:
        return X
    is_row = is_pandas(X) and X.ndim == 1
    given = entry_names(X) if is_row else column_names(X)
    if given is None or (order := places_of("X", given, fitted)) is None:
        return X
    if extra := _not_in(given, fitted):
        suspect(f"X has columns that were not fitted, which are ignored: {listed(extra)}.")
    return X.iloc[order] if is_row else _take_columns(X, order)


def listed(names: Sequence[Any]) -> str:
    """The first few names, quoted for a message, and a count of the rest."""
    more = len(names) - _MOST_LISTED
    shown = (str(name) if isinstance(name, str) else name for name in names[:_MOST_LISTED])
    return ", ".join(map(repr, shown)) + (f" and {more} more" if more > 0 else "")


def places_of(name: str, given: Names, wanted: Names) -> list[int] | None:
    """The position of each wanted name in ``given``, or None if the two are identical.

    ``given`` may hold extra names. A wanted name that is missing or repeated raises.
    """
    if given == wanted:
        return None
    missing, extra = _not_in(wanted, given), _not_in(given, wanted)
    if missing or not len(set(wanted)) == len(wanted) == len(given) - len(extra):
        cause = f"lacks the columns {listed(missing)}" if missing else "repeats a column's name"
        cause += f", and has {listed(extra)}" if extra else ""
        raise ValueError(f"{name} {cause}. {_REMEDY}")
    places = {label: place for place, label in enumerate(given)}
    return [places[label] for label in wanted]


def _not_in(names: Names, others: Names) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]


def _take_columns(frame: Any, order: list[int] | None) -> Any:
    if order is None:
        return frame
    return frame.iloc[:, order] if is_pandas(frame) else as_frame(frame)[:, order].to_native()


def _as_text(index: Any) -> Names:
    return tuple(map(str, index.tolist()))
