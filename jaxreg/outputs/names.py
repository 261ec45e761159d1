"""Reads a frame's column names, and matches them to those that were fitted."""

from collections.abc import Sequence
from typing import Any

from jaxreg.arrays import Numbers, is_frame
from jaxreg.notices import suspect

Names = tuple[str, ...]

_MOST_LISTED = 4


def is_pandas(value: Any) -> bool:
    """A frame or a series, which have an index."""
    return hasattr(type(value), "iloc")


def column_names(value: Numbers) -> Names | None:
    """As text, so that they can be stored, and still match after a trip through a CSV file."""
    if not is_frame(value):
        return None
    return tuple(map(str, value.columns.tolist() if is_pandas(value) else value.columns))


def matched(X: Numbers, fitted: Names | None) -> Numbers:
    """A frame's columns, or the entries of one of its rows, in the order that was fitted."""
    if fitted is None:
        return X
    is_row = is_pandas(X) and X.ndim == 1
    given = tuple(map(str, X.index)) if is_row else column_names(X)
    if given is None or (order := order_of("X", given, fitted)) is None:
        return X
    if is_row:
        return X.iloc[order]
    return X.iloc[:, order] if is_pandas(X) else X[:, order]


def order_of(what: str, given: Names, fitted: Names) -> list[int] | None:
    """Where each fitted name is among those given, or None to go by position."""
    if given == fitted:
        return None
    places, known = {name: place for place, name in enumerate(given)}, set(fitted)
    missing = [name for name in fitted if name not in places]
    extra = [name for name in given if name not in known]
    if not missing and len(known) == len(fitted) == len(given) - len(extra):
        if extra:
            suspect(f"{what} has columns that were not fitted, which are ignored: {listed(extra)}.")
        return [places[name] for name in fitted]
    cause = f"lacks the fitted columns {listed(missing)}" if missing else "repeats a column's name"
    cause += f", and has {listed(extra)}" if extra else ""
    if len(given) != len(fitted):
        raise ValueError(f"{what} {cause}")
    suspect(f"{what} {cause}. Its columns are taken by position: rename them to match by name.")
    return None


def listed(names: Sequence[Any]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")
