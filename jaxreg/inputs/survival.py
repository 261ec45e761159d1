"""Reads survival times."""

from typing import Any

import numpy as np

from jaxreg.arrays import Numbers, as_numbers, distinct_labels, is_readable, is_traced
from jaxreg.losses.cox import Cox, Survival


def read_survival(y: Numbers, family: Cox, n_features: int) -> tuple[Any, Survival]:
    """The column of events, and a loss that holds the rest."""
    if family.ties not in ("efron", "breslow"):
        raise ValueError(f"ties must be 'efron' or 'breslow', not {family.ties!r}")
    table: Any = survival_table(y)
    table = np.asarray(table) if is_readable(table) else table
    times: Any = table[:, :-1]
    event: Any = table[:, -1]
    if is_readable(times):  # as ranks, since float32 would make false ties
        if np.isnan(times).any():
            raise ValueError("y holds a time that is NaN")
        times = np.unique(times, return_inverse=True)[1].reshape(times.shape).astype(np.int32)
    start = times[:, 0] if times.shape[1] == 2 else None
    strata = None if family.strata is None else _read_strata(family.strata, len(table))
    is_wide = 4 * n_features >= len(table)
    return event, Survival(times[:, -1], start, strata, event > 0, family.ties == "efron", is_wide)


def survival_table(y: Numbers) -> Any:
    """``(time, event)`` or ``(start, stop, event)``."""
    if (names := getattr(getattr(y, "dtype", None), "names", None)) is not None:
        events = [name for name in names if y.dtype[name].kind == "b"]
        if len(events) != 1:
            raise ValueError("a structured cox y must have one boolean field, for the events")
        y = np.column_stack([y[name] for name in names if name not in events] + [y[events[0]]])
    table = as_numbers("y", y)
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise ValueError(
            "cox y must have the columns (time, event) or (start, stop, event), "
            f"not shape {table.shape}"
        )
    return table


def _read_strata(strata: Numbers, n_rows: int) -> Any:
    if np.shape(strata) != (n_rows,):
        raise ValueError(
            f"strata must label each of the {n_rows} rows, not have shape {np.shape(strata)}"
        )
    if is_traced(strata):
        return strata
    labels = np.asarray(strata, object if isinstance(strata, list | tuple) else None)
    return distinct_labels("strata", labels)[1].astype(np.int32)
