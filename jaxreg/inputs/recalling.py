"""Rebuilds the problem that a fit solved, for a call that examines the fit on its data."""

from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.arrays import Numbers, is_readable
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.categories import columns_of_features
from jaxreg.faults import Faults, fault_unless
from jaxreg.frames import as_fitted, listed
from jaxreg.inputs.description import read_call
from jaxreg.inputs.families import Family, as_cox, read_family
from jaxreg.inputs.labels import ids_of
from jaxreg.inputs.penalties import AnyPenalty
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.losses import Loss
from jaxreg.outputs.described import Schema
from jaxreg.outputs.prediction import check_precision
from jaxreg.penalties import MCP, SCAD, Fused, Group, Lq, MultiTask, SparseGroup
from jaxreg.problem.data import Data
from jaxreg.results import Fit

_KNOWN_PENALTIES: tuple[type, ...] = Group, SparseGroup, MultiTask, MCP, SCAD, Lq
ROW_OPTIONS = "weights", "offset", "strata"
FEATURE_OPTIONS = "penalty_factor", "lower", "upper"


def recall(
    schema: Schema, observed: Observed, shrinkage: Shrinkage, needed: tuple[str, ...]
) -> tuple[Observed, Shrinkage]:
    """The call, with the fit's flags in place of None and its columns in the order fitted.

    A result holds no data, so each ``needed`` option that the fit had must be given again.
    """
    if "constraints" in schema.given:
        raise ValueError("this call does not cover a fit that was made with constraints")
    require_given(schema, observed, shrinkage, needed)
    given = observed._asdict() | shrinkage._asdict()

    def fitted_flag(name: str, default: bool) -> bool:
        fitted = getattr(schema, name)
        if given[name] is None:
            return default if fitted is None else fitted
        if fitted is not None and given[name] != fitted:
            raise ValueError(f"this fit was made with {name}={fitted}: leave {name} out here")
        return given[name]

    observed = observed._replace(
        X=observed.X if schema.encoding else as_fitted(observed.X, schema.features),
        y=_in_fitted_order(observed.y, schema),
        fit_intercept=fitted_flag("fit_intercept", True),
        names=schema,
    )
    return observed, shrinkage._replace(standardize=fitted_flag("standardize", False))


def require_given(
    schema: Schema, observed: Observed, shrinkage: Shrinkage, needed: tuple[str, ...]
) -> None:
    cox = as_cox(observed.family)
    given: dict[str, Any] = (
        observed._asdict() | shrinkage._asdict() | {"strata": cox and cox.strata}
    )
    if missing := [name for name in schema.given if name in needed and given[name] is None]:
        options = ("family=Cox(strata=...)" if name == "strata" else name for name in missing)
        raise ValueError(
            f"this fit was made with {' and '.join(options)}, which a result does not hold: pass "
            "the same here"
        )


def _in_fitted_order(y: Numbers, schema: Schema) -> Numbers:
    """One-hot columns can have named the classes in any order, and as text."""
    if schema.is_multinomial and schema.classes and np.ndim(y) == 1 and is_readable(y):
        is_text = isinstance(schema.classes[0], str)
        return ids_of("y", np.asarray(y, str if is_text else None), schema.classes)
    return schema.by_column("y", y)


def read_recalled(
    schema: Schema, observed: Observed, shrinkage: Shrinkage, **options: bool
) -> tuple[Data, Schema]:
    """:func:`read_call` after :func:`recall`, refusing data that the fit cannot be judged on."""
    data, now = read_call(observed, shrinkage, **options)
    check_precision(schema, "model", data.X.dtype)
    if schema.classes and now.classes and schema.classes != now.classes:
        raise ValueError(f"y must have the fitted classes, {listed(schema.classes)}")
    return data, now


def family_of(fit: Fit, given: Family | None) -> Family:
    """The fit's family. The caller has to give it only for strata, or for a loss of their own."""
    if given is not None and (name := read_family(given).name) != fit.family:
        raise ValueError(f"this fit's family is {fit.family!r}, not {name!r}")
    if (cox := as_cox(given or fit.family)) is not None:
        ties = fit.schema.ties or cox.ties
        if cox.ties not in (ties, type(cox).ties):
            raise ValueError(f"this fit was made with ties={ties!r}, not {cox.ties!r}")
        return replace(cox, ties=ties)
    if given is not None and getattr(given, "theta", 0) is not None:
        return given
    kind, numbers = Loss.by_name.get(fit.family), fit.loss_numbers or {}
    if kind is None or not is_dataclass(kind) or {f.name for f in fields(kind)} != set(numbers):
        raise ValueError(f"pass the family of this {fit.family} fit, with its numbers")
    return kind(**without_compiling(partial(jax.tree.map, lambda a: a.ravel()[0]), numbers))


def penalty_of(fit: Fit, given: AnyPenalty) -> AnyPenalty:
    """The fit's penalty. The caller has to give it for a group's factor, a matrix or a function."""
    if fit.penalty == "Fused" or isinstance(given, Fused):
        raise ValueError("this call does not cover the penalty Fused")
    if given is not None or fit.penalty == "elastic_net":
        name = type(given).__name__ if isinstance(given, _KNOWN_PENALTIES) else fit.penalty
        if name != fit.penalty:
            raise ValueError(f"this fit's penalty is {fit.penalty}, not {name}")
        return given
    kind = next((kind for kind in _KNOWN_PENALTIES if kind.__name__ == fit.penalty), None)
    if kind is None:
        raise ValueError(f"pass the penalty of this {fit.penalty} fit")
    numbers = without_compiling(partial(jax.tree.map, lambda a: a.ravel()[0]), fit.penalty_numbers)
    if fit.groups is None:
        return kind(**(numbers or {}))
    columns = (
        columns_of_features(fit.schema.encoding) if fit.schema.encoding else range(len(fit.groups))
    )
    return kind(tuple(dict(zip(columns, fit.groups, strict=True)).values()), **(numbers or {}))


def penalty_faults(fit: Fit, penalty: Any) -> Faults:
    """The same as :func:`loss_faults`."""
    return _number_faults("penalty", fit.penalty_numbers, penalty)


def loss_faults(fit: Fit, loss: Loss) -> Faults:
    """For a loss whose numbers are not those of every fit in the batch."""
    return _number_faults("family", fit.loss_numbers, loss)


def _number_faults(option: str, numbers: dict[str, Any] | None, setting: Any) -> Faults:
    faults: Faults = {}
    for name, fitted in (numbers or {}).items():
        message = (
            f"the {option}'s {name} must be the fit's: leave {option} out, and vmap over fits in "
            "which it differs"
        )
        is_same = xp.isclose(fitted, getattr(setting, name, fitted), np.finfo(np.float32).eps, 0)
        faults |= fault_unless(0, message, is_same)
    return faults
