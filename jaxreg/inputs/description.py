"""Reads what the numbers of a call leave out: names, class labels, and signs of a mistake."""

from typing import Any

import numpy as np

from jaxreg.arrays import Numbers, as_numbers, is_frame, is_readable
from jaxreg.inputs.families import read_family
from jaxreg.inputs.labels import read_labels
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.notices import suspect
from jaxreg.outputs.names import column_names, is_pandas, listed, matched
from jaxreg.outputs.prediction import check_offset
from jaxreg.outputs.schema import Described, Schema
from jaxreg.penalties.groups import Group


def describe(observed: Observed, shrinkage: Shrinkage) -> tuple[Observed, Schema]:
    """The call with any class labels turned into numbers, and what its result is to remember."""
    schema, loss = read_schema(observed, shrinkage), read_family(observed.family)
    if loss is not None and loss.joins_rows:
        return observed, schema._replace(targets=None)
    if loss is None or not (loss.has_classes or loss.name in ("logistic", "binomial")):
        return observed, schema
    if loss.has_classes and is_frame(observed.y):  # one-hot columns
        return observed, schema._replace(targets=None, classes=schema.targets)
    y, classes = read_labels(observed.y, is_binary=not loss.has_classes)
    if loss.name == "binomial" and classes and np.asarray(classes).dtype.kind in "iuf":
        return observed, schema._replace(classes=classes)  # counts must not pass for labels
    return observed._replace(y=y), schema._replace(classes=classes, is_numbered=y is not observed.y)


def read_schema(observed: Observed, shrinkage: Shrinkage) -> Schema:
    X, y = observed.X, observed.y
    if is_pandas(X) and is_frame(X):
        _check_categories(X)
        check_rows(X, y=y, weights=observed.weights, offset=observed.offset)
        for name in ("penalty_factor", "lower", "upper"):
            _check_index(name, getattr(shrinkage, name), X.columns, "columns")
    title = getattr(y, "name", None)
    targets = column_names(y) or (None if title is None or not str(title) else (str(title),))
    groups = (
        tuple(map(str, shrinkage.penalty.groups)) if isinstance(shrinkage.penalty, Group) else None
    )
    return Schema(column_names(X), targets, has_offset=_is_offset(observed.offset), groups=groups)


def as_fitted(observed: Observed, fit: Any) -> Observed:
    """The data of a call that examines ``fit``, with a frame's columns in the order fitted."""
    if not isinstance(fit, Described):
        return observed
    check_offset(fit.schema, observed.offset)
    return observed._replace(X=matched(observed.X, fit.feature_names))


def check_rows(X: Numbers, **by_row: Numbers) -> None:
    if is_pandas(X):
        for name, value in by_row.items():
            _check_index(name, value, X.index, "rows")


def _check_index(name: str, value: Numbers, labels: Any, axis: str) -> None:
    if not is_pandas(value) or len(value) != len(labels) or value.index.equals(labels):
        return
    if value.index.nlevels == labels.nlevels and set(value.index) == set(labels):
        suspect(
            f"The index of {name} has the labels of the {axis} of X in another order, and {name} "
            "is taken by position. Reindex it to match by label, or pass .to_numpy()."
        )


def _check_categories(X: Any) -> None:
    """Levels that are text are refused when the frame is read."""
    dtypes = X.dtypes.tolist()
    coded = [
        label
        for label, dtype in zip(X.columns.tolist(), dtypes, strict=True)
        if hasattr(dtype, "categories") and dtype.categories.dtype.kind in "iuf"
    ]
    if coded:
        suspect(
            f"X has category columns whose levels are numbers: {listed(coded)}. Each is fitted as "
            "one number. Use pandas.get_dummies for an effect per level, or .astype(float)."
        )


def _is_offset(offset: Numbers | None) -> bool:
    if offset is None:
        return False
    offset = as_numbers("offset", offset)
    return not is_readable(offset) or bool(np.asarray(offset).any())
