"""Reads a call's column names, class labels and options, for its result to remember."""

from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from jaxreg.arrays import Numbers, as_numbers, is_readable
from jaxreg.backend.operators import is_operator
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import on_host
from jaxreg.categories import encoding_of
from jaxreg.frames import (
    by_row,
    column_names,
    is_frame,
    row_labels,
)
from jaxreg.inputs.by_column import options_by_feature, with_encoding, with_reference_levels
from jaxreg.inputs.families import as_cox, read_family
from jaxreg.inputs.labels import read_labels
from jaxreg.inputs.reading import flag, read_data
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.structure import with_columns_matched
from jaxreg.outputs.described import Described, Schema
from jaxreg.outputs.precision import needs_float64
from jaxreg.outputs.spread import feature_spread
from jaxreg.penalties.groups import Group
from jaxreg.problem.data import Data

Result = TypeVar("Result", bound=Described)


def read_call(
    observed: Observed, shrinkage: Shrinkage, *, encodes: bool = True, **options: bool
) -> tuple[Data, Schema]:
    """The call's numbers, matched by label, and what its result is to remember.

    Unless it ``encodes`` categories, it refuses them. The options are those of :func:`read_data`.
    """
    observed, schema = _encode_labels(in_row_order(observed), _read_schema(observed, shrinkage))
    if encodes:
        observed, schema = _encode_categories(observed, shrinkage, schema)
    by_target = {
        name: schema.by_column(name, getattr(observed, name)) for name in ("offset", "weights")
    }
    observed = observed._replace(**by_target)
    shrinkage = with_columns_matched(options_by_feature(shrinkage, schema), schema)
    if isinstance(shrinkage.penalty, Group):
        schema = schema._replace(groups=tuple(map(str, shrinkage.penalty.groups)))
    data = read_data(observed, shrinkage, **options)
    # Several quantiles of one y are several targets, which that y's name does not tell apart.
    if data.y.ndim == 2 and len(schema.targets or ()) == 1 < data.n_targets:
        schema = schema._replace(targets=None)
    return data, schema


def described(result: Result, schema: Schema, data: Data) -> Result:
    """The result as the caller gets it. NumPy arrays become read-only, as JAX's are."""
    if not on_host(data):
        return result.with_schema(schema)
    for array in jax.tree.leaves(result):
        array.flags.writeable = False
    if is_operator(data.X):  # which has no rows to try, and no columns to measure
        return result.with_schema(schema)
    if (model := result._linear()) is not None and data.X.dtype == np.float64:
        schema = schema._replace(needs_float64=needs_float64(model, data))
    if data.summary is None:
        spread = feature_spread(data.X.to_scipy() if is_sparse(data.X) else data.X)
    else:
        spread = np.max(np.asarray(data.summary.features.sd), axis=0)
    return result.with_schema(schema)._with_spread(spread)


def _read_schema(observed: Observed, shrinkage: Shrinkage) -> Schema:
    title, cox = getattr(observed.y, "name", None), as_cox(observed.family)
    targets = column_names(observed.y) or (None if title is None else (str(title),))
    options = {
        "weights": observed.weights if _is_weighted(observed) else None,
        "offset": observed.offset if _is_offset(observed.offset) else None,
        "strata": cox and cox.strata,
        "penalty_factor": shrinkage.penalty_factor,
        "lower": shrinkage.lower,
        "upper": shrinkage.upper,
        "constraints": shrinkage.constraints or None,
        "penalty": getattr(shrinkage.penalty, "factor", None),
    }
    names = observed.names or Schema()
    return Schema(
        features=column_names(observed.X) or names.features,
        targets=None if cox or targets == ("",) else targets or names.targets,
        given=tuple(name for name, value in options.items() if value is not None),
        fit_intercept=flag("fit_intercept", observed.fit_intercept),
        standardize=flag("standardize", shrinkage.standardize),
        ties=None if cox is None else cox.ties,
    )


def _is_weighted(observed: Observed) -> bool:
    """Moments always have a total weight, which without weights is their count of rows."""
    if observed.summary is None:
        return True
    total, n_rows = observed.summary.weight, observed.summary.n_rows
    return is_readable(total) and not np.allclose(total, n_rows, 1e-6, 0)


def _is_offset(offset: Numbers | None) -> bool:
    if offset is None:
        return False
    offset = as_numbers("offset", offset)
    return not is_readable(offset) or bool(np.asarray(offset).any())


def in_row_order(observed: Observed) -> Observed:
    """With each series or frame in the order of the index of ``X``, or else of ``y``."""
    rows, family = row_labels(observed.X, observed.y), observed.family
    if rows is None:
        return observed
    if (cox := as_cox(family)) is not None:
        family = replace(cox, strata=by_row("strata", cox.strata, rows))
    names = "y", "weights", "offset"
    matched = {name: by_row(name, getattr(observed, name), rows) for name in names}
    return observed._replace(family=family, **matched)


def _encode_labels(observed: Observed, schema: Schema) -> tuple[Observed, Schema]:
    """With any class labels turned into numbers."""
    loss = read_family(observed.family)
    if not loss.classifies:
        return observed, schema
    schema = schema._replace(is_multinomial=loss.has_classes)
    if loss.has_classes and is_frame(observed.y):  # one-hot columns
        return observed, schema._replace(targets=None, classes=schema.targets)
    y, classes = read_labels(observed.y, is_binary=not loss.has_classes)
    if loss.name == "binomial" and classes and np.asarray(classes).dtype.kind in "iuf":
        return observed, schema  # A numeric binomial y holds proportions, and not classes.
    classes = classes or (observed.names or Schema()).classes
    return observed._replace(y=y), schema._replace(classes=classes)


def _encode_categories(
    observed: Observed, shrinkage: Shrinkage, schema: Schema
) -> tuple[Observed, Schema]:
    """A call that examines a fit has that fit's levels, and any other finds its own."""
    if observed.names is not None:
        schema = with_encoding(schema, observed.names.encoding)
    elif (encoding := encoding_of(observed.X)) is not None:
        has_intercept = bool(schema.fit_intercept) or schema.ties is not None
        schema = with_reference_levels(with_encoding(schema, encoding), shrinkage, has_intercept)
    if schema.encoding is None:
        return observed, schema
    return observed._replace(X=schema.rows(observed.X)), schema
