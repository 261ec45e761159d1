"""Reads constraints, and refuses the options that a structured problem does not take."""

from typing import Any

import numpy as np

from jaxreg.arrays import as_numbers, cast, is_readable
from jaxreg.backend.operators import is_operator
from jaxreg.backend.way import xp
from jaxreg.frames import by_column, by_entry, by_row, is_frame, row_labels
from jaxreg.inputs.matrices import for_structure, is_chain, read_matrix_rows
from jaxreg.inputs.records import Shrinkage
from jaxreg.outputs.described import Schema
from jaxreg.penalties.fused import Fused, Fusion
from jaxreg.penalties.groups import Numbered
from jaxreg.problem.constraints import Constraint, LinearConstraint
from jaxreg.problem.data import Data


def listed_constraints(given: Any) -> list:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def with_columns_matched(shrinkage: Shrinkage, schema: Schema) -> Shrinkage:
    """With the columns of any frame in the order of the features, and a tuple of constraints."""

    def matched(name: str, matrix: Any) -> Any:
        return (by_column if is_frame(matrix) else by_entry)(name, matrix, schema.features)

    penalty, constraints = shrinkage.penalty, []
    if isinstance(penalty, Fused):
        penalty = Fused(matched("Fused's matrix", penalty.matrix), penalty.l1_share)
    for one in listed_constraints(shrinkage.constraints):
        if not all(hasattr(one, name) for name in ("A", "lb", "ub")):
            raise ValueError(
                "constraints must be a LinearConstraint(A, lb, ub) or a list of them, not a "
                f"{type(one).__name__}"
            )
        rows = row_labels(one.A) if is_frame(one.A) else None
        limits = by_row("lb", one.lb, rows), by_row("ub", one.ub, rows)
        constraints.append(LinearConstraint(matched("the constraints' A", one.A), *limits))
    return shrinkage._replace(penalty=penalty, constraints=tuple(constraints))


def read_constraint(given: LinearConstraint, n_features: int, dtype: np.dtype) -> Constraint:
    matrix = read_matrix_rows("the constraints' A", given.A, n_features, dtype)

    def read_limit(name: str, value: Any) -> Any:
        if (limit := as_numbers(name, value)).shape not in ((), (1,), (len(matrix),)):
            raise ValueError(
                f"{name} must be a number, or have one for each of the {len(matrix)} rows of A, "
                f"not shape {limit.shape}"
            )
        library: Any = np if isinstance(limit, np.ndarray) else xp
        return library.broadcast_to(cast(limit, dtype), (len(matrix),))

    lower, upper = read_limit("lb", given.lb), read_limit("ub", given.ub)
    is_range = np.ones(len(matrix), bool)
    for limit in filter(is_readable, (lower, upper)):
        is_range = is_range & np.isfinite(np.asarray(limit))
    if is_readable(lower) and is_readable(upper):
        is_range = is_range & (np.asarray(lower) != np.asarray(upper))
    return Constraint(matrix, lower, upper, bool(is_range.any()), is_chain(matrix))


def checked_structure(data: Data, shrinkage: Shrinkage) -> Data:
    """With X in the form that suits it: an identity from ``np.eye`` becomes sparse."""
    if not data.is_structured:
        return data
    subject = (
        "an operator" if is_operator(data.X) else "constraints" if data.constraints else "Fused"
    )
    refused = {
        "the quantile loss, which is not smooth": data.loss.has_corner,
        "relax": not is_readable(relax := as_numbers("relax", shrinkage.relax)) or relax.any(),
    }
    if data.penalty is not None and not isinstance(data.penalty, Fusion):
        is_group = isinstance(data.penalty, Numbered) and data.penalty.name != "MultiTask"
        refused[f"the penalty {data.penalty.title}"] = not is_group or bool(data.constraints)
    if is_operator(data.X):
        refused["standardize, which needs the columns of X"] = shrinkage.standardize
        refused["constraints, which need the columns of X"] = bool(data.constraints)
    for option, is_given in refused.items():
        if is_given:
            raise ValueError(f"{subject} cannot be combined with {option}")
    return data._replace(X=for_structure(data.X))
