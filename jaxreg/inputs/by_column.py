"""Matches the options that have a value for each column to the features.

A category is one column of the frame and several features, one for each level.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.arrays import as_numbers, is_readable, is_traced
from jaxreg.backend.way import xp
from jaxreg.categories import Encoding, columns_of_features, features_of, with_references
from jaxreg.frames import by_column, by_entry, listed, reordering
from jaxreg.inputs.penalties import read_penalty
from jaxreg.inputs.records import Shrinkage
from jaxreg.outputs.described import Schema
from jaxreg.penalties.groups import Group
from jaxreg.penalties.quadratic import Quadratic

_DEFAULTS = {"penalty_factor": 1.0, "lower": -np.inf, "upper": np.inf}


def with_encoding(schema: Schema, encoding: Encoding | None) -> Schema:
    return (
        schema._replace(encoding=encoding, features=features_of(encoding)) if encoding else schema
    )


def with_reference_levels(schema: Schema, shrinkage: Shrinkage, has_intercept: bool) -> Schema:
    """Gives a reference level to each category that is known to be unpenalised."""
    assert schema.encoding is not None and schema.features is not None
    factor: Any = 0.0
    if not shrinkage.is_unpenalised:
        factor = _read_option("penalty_factor", shrinkage.penalty_factor, schema)
    if not shrinkage.is_unpenalised and isinstance(shrinkage.penalty, Group):
        groups = _groups_by_feature(shrinkage.penalty, schema)
        factor = read_penalty(groups, None, len(schema.features), np.dtype(float))[1]
    if factor is None or not is_readable(factor := as_numbers("penalty_factor", factor)):
        return schema
    is_free = np.asarray(factor) == 0
    is_free = is_free.all(axis=1) if is_free.ndim == 2 else is_free
    free = set(np.array(schema.features)[np.broadcast_to(is_free, len(schema.features))])
    return with_encoding(schema, with_references(schema.encoding, free, has_intercept))


def options_by_feature(shrinkage: Shrinkage, schema: Schema) -> Shrinkage:
    options = {name: _read_option(name, getattr(shrinkage, name), schema) for name in _DEFAULTS}
    penalty = shrinkage.penalty
    if isinstance(penalty, Group):
        penalty = _groups_by_feature(penalty, schema)
    elif isinstance(penalty, Quadratic):
        name, features = "Quadratic's matrix", schema.features
        penalty = Quadratic(by_column(name, by_entry(name, penalty.matrix, features), features))
    return shrinkage._replace(penalty=penalty, **options)


def for_each_feature(name: str, value: Any, schema: Schema) -> Any:
    """Repeats each column's value for all the features that the column becomes."""
    if schema.encoding is None or (np.ndim(value) == 0 and not is_traced(value)):
        return by_entry(name, value, schema.features)
    value = by_entry(name, value, schema.columns)
    value = as_numbers(name, value) if is_traced(value) else np.asarray(value)
    if value.ndim and len(value) != len(schema.encoding):
        raise ValueError(
            f"{name} must have a value for each of the frame's {len(schema.encoding)} columns, "
            f"not {len(value)}. A dict can name one level, as in 'town[Ayr]'"
        )
    return value[_column_numbers(schema.encoding)] if value.ndim else value


def _read_option(name: str, value: Any, schema: Schema) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return _read_dict(name, {str(key): number for key, number in value.items()}, schema)
    return for_each_feature(name, by_column(name, value, schema.targets), schema)


def _read_dict(name: str, given: dict[str, Any], schema: Schema) -> Any:
    """A level's own entry overrides its column's."""
    if (features := schema.features) is None:
        raise ValueError(f"{name} is a dict, so X must be a frame, whose columns it names")
    known = {*features, *(schema.columns or ())}
    for column in schema.encoding or ():
        if name == "penalty_factor":  # A factor of 0 is what made this level the reference.
            known.update(column._replace(has_reference=False).features)
    if strangers := [key for key in given if key not in known]:
        raise ValueError(
            f"{name} names {listed(strangers)}, which is no column of X, or is a reference level"
        )
    columns = features if schema.encoding is None else columns_of_features(schema.encoding)
    values = [
        given.get(feature, given.get(column, _DEFAULTS[name]))
        for feature, column in zip(features, columns, strict=True)
    ]
    if any(np.ndim(number) for number in given.values()):
        raise ValueError(f"each value in the dict {name} must be a number")
    return xp.stack(values) if is_traced(values) else values


def _groups_by_feature(penalty: Group, schema: Schema) -> Group:
    labels, columns = penalty.groups, schema.columns
    if labels is None and columns is None:
        raise ValueError(
            "Group() makes a group of each column of a frame: for an array, give labels"
        )
    if labels is None:
        labels = columns
    elif order := reordering("groups", penalty._columns, columns):
        labels = tuple(labels[place] for place in order)
    if schema.encoding is not None:
        labels = tuple(for_each_feature("groups", np.array(labels, object), schema))
    return replace(penalty, groups=labels, _columns=schema.features)


def _column_numbers(encoding: Encoding) -> np.ndarray:
    return np.repeat(np.arange(len(encoding)), [len(column.features) for column in encoding])
