"""Checks the labels of pandas arguments, which scikit-learn would ignore."""

from collections import Counter
from typing import Any

from jaxreg.frames import column_names, is_frame, is_pandas


def column_labels(value: Any) -> list | None:
    """A frame's column labels, which in pandas need not be text. None for anything else."""
    if not is_frame(value):
        return None
    return list(value.columns if is_pandas(value) else column_names(value) or ())


def check_row_order(**arguments: Any) -> None:
    """Refuse two arguments that label the same rows in different orders.

    Unrelated indices say nothing about the order, so those rows pair by position.
    """
    indices = [(name, value.index) for name, value in arguments.items() if is_pandas(value)]
    for place, (name, index) in enumerate(indices):
        for other, expected in indices[:place]:
            if not index.equals(expected) and Counter(index) == Counter(expected):
                raise ValueError(
                    f"{name} has the index of {other} in another order: align it, as with "
                    f"{name}.loc[{other}.index], or pass an array to pair the rows by position"
                )


def check_column_labels(name: str, labels: list | None, fitted: list | None) -> None:
    """Refuse column labels that differ from those that were fitted.

    scikit-learn's own check covers only labels that are strings, and only those of X.
    """
    # NaN does not equal itself, so labels that differ are compared again as text.
    if labels and fitted and labels != fitted and list(map(str, labels)) != list(map(str, fitted)):
        raise ValueError(f"The columns of {name} must be those given to fit, in the same order")


def by_column(name: str, value: Any, columns: list) -> Any:
    """A series in the order of ``columns``. Anything else is taken to be in that order already."""
    if not is_pandas(value) or list(value.index) == columns:
        return value
    places = {label: place for place, label in enumerate(value.index)}
    if not (len(value) == len(places) == len(columns) and places.keys() == set(columns)):
        raise ValueError(
            f"{name}'s index must hold each column label of X once: relabel it, or pass an array "
            "to pair it with the columns by position"
        )
    return value.iloc[[places[label] for label in columns]]


def check_mask_order(cv: Any, **data: Any) -> None:
    """:func:`check_row_order` for the boolean masks in a list of splits.

    A series of row numbers is not checked, since its index does not refer to the rows.
    """
    for split in cv if isinstance(cv, list | tuple) else ():
        for rows in split:
            if getattr(rows, "dtype", None) in ("bool", "boolean"):
                check_row_order(**data, cv=rows)
