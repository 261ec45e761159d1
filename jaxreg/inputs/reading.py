"""Checks a call's shapes, and casts its numbers. Values are checked within the program."""

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxreg.arrays import (
    Numbers,
    as_matrix,
    as_matrix_or_operator,
    as_numbers,
    cast,
    cast_columns,
    check_difference,
    densified,
    float_dtype,
    is_readable,
)
from jaxreg.backend.operators import is_operator
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.frames import by_column, by_entry, by_target, reordering
from jaxreg.inputs.families import (
    as_cox,
    for_each_quantile,
    one_hot,
    read_family,
    with_numbers_cast,
)
from jaxreg.inputs.penalties import kind_of, read_penalty
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.structure import checked_structure, listed_constraints, read_constraint
from jaxreg.inputs.survival import read_survival
from jaxreg.losses.interface import Loss
from jaxreg.operators import as_linear_map, beside
from jaxreg.outputs.described import Schema
from jaxreg.penalties.fused import Fused
from jaxreg.penalties.groups import MultiTask
from jaxreg.penalties.lq import Lq
from jaxreg.penalties.quadratic import Quadratic
from jaxreg.penalties.shape import Shape
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.results import Fit, chosen_fit
from jaxreg.solvers.plan import DEFAULT_MAX_ITER, Controls, Plan
from jaxreg.solvers.schedule import ACCELERATOR, CPU

MOST_LAMS = 10**7
MOST_COEFFICIENTS = 2**35

_MOST_LAMS_TO_CHOOSE_FROM = 10**5
_SCHEDULES = {"auto-cpu": CPU, "auto-accelerator": ACCELERATOR}
_SOLVERS = ("auto", "fista", "ista", *_SCHEDULES)


def read_data(
    observed: Observed,
    shrinkage: Shrinkage,
    *,
    keeps_sparse: bool = False,
    for_jax: bool = False,
    takes_operator: bool = False,
) -> Data:
    """``for_jax`` narrows host data by JAX's rules, as a transform does."""
    read_matrix = as_matrix_or_operator if takes_operator else as_matrix
    X, y, survival = read_matrix("X", observed.X), observed.y, None
    if (cox := as_cox(observed.family)) is not None:
        y, survival = read_survival(y, cox, X.shape[-1] if X.ndim else 0)
    y = as_numbers("y", y)
    X = X if keeps_sparse else densified(X)
    X = beside(X, y) if is_operator(X) else X
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (n, p) with n, p >= 1, not {X.shape}")
    n_rows, n_features = X.shape
    if y.ndim not in (1, 2) or len(y) != n_rows or y.size == 0:
        raise ValueError(
            f"y must have shape ({n_rows},) or ({n_rows}, T) to match X, not {y.shape}"
        )
    dtype = float_dtype(X, y)
    dtype = jax.dtypes.canonicalize_dtype(dtype) if for_jax else dtype
    loss = read_family(observed.family)
    has_classes = loss.has_classes
    if loss.differs_by_target:
        y = for_each_quantile(y, loss, isinstance(shrinkage.penalty, MultiTask))
    elif has_classes:
        y = one_hot(y)
    elif isinstance(shrinkage.penalty, MultiTask) and y.ndim == 2:
        has_classes = True
    offset = _optional("offset", observed.offset, dtype, (), (n_rows,), y.shape)
    if offset is not None and dtype == np.float32 and loss.of_residual:
        check_difference(y, as_numbers("offset", observed.offset), dtype)
    y = cast_columns("y", y, dtype)
    if has_classes:
        y, offset = jax.tree.map(lambda a: a[..., None] if a.ndim == 2 else a, (y, offset))
    by_target = [y.shape[1:]] * (y.ndim == 2)
    per_feature = (), (n_features,), *((n_features, *shape) for shape in by_target)
    per_row = (n_rows,), *((n_rows, *shape) for shape in by_target if observed.summary is None)
    factor = _optional("penalty_factor", shrinkage.penalty_factor, dtype, *per_feature)
    penalty, factor = read_penalty(shrinkage.penalty, factor, n_features, dtype)
    _check_combination(penalty, loss, shrinkage)
    ratio = 0.0 if kind_of(shrinkage.penalty) == "ridge" else shrinkage.l1_ratio
    data = Data(
        X=cast_columns("X", X, dtype),
        y=y,
        weights=_optional("weights", observed.weights, dtype, *per_row),
        offset=offset,
        penalty_factor=factor,
        lower=_optional("lower", shrinkage.lower, dtype, *per_feature),
        upper=_optional("upper", shrinkage.upper, dtype, *per_feature),
        l1_ratio=shaped("l1_ratio", ratio, dtype, ()),
        loss=survival or with_numbers_cast(loss, dtype),
        summary=observed.summary,
        penalty=penalty,
        constraints=tuple(
            read_constraint(c, n_features, dtype) for c in listed_constraints(shrinkage.constraints)
        ),
    )
    return checked_structure(data, shrinkage)


def _check_combination(penalty: Shape | None, loss: Loss, shrinkage: Shrinkage) -> None:
    if penalty is None:
        return
    if kind_of(shrinkage.penalty) and not is_known_to_be(shrinkage.l1_ratio, 1):
        raise ValueError(f"l1_ratio mixes the elastic net or groups, and not {penalty.title}")
    if isinstance(penalty, Lq) and loss.has_corner:
        raise ValueError("Lq needs a smooth loss, whose curvature tells it how far to jump")


def read_form(observed: Observed, shrinkage: Shrinkage) -> Form:
    return Form(
        kind_of(shrinkage.penalty) or shrinkage.kind,
        flag("fit_intercept", observed.fit_intercept) or as_cox(observed.family) is not None,
        flag("standardize", shrinkage.standardize),
    )


def read_plan(
    observed: Observed,
    shrinkage: Shrinkage,
    lams: Lams | None = None,
    solver: str = "auto",
    max_iter: Numbers | None = None,
) -> Plan:
    loss = read_family(observed.family)
    if loss.has_corner and solver in ("fista", "ista"):
        raise ValueError(f"solver={solver!r} needs a smooth loss: use 'auto' for quantiles")
    if solver in ("fista", "ista") and isinstance(shrinkage.penalty, Quadratic | Lq):
        raise ValueError(f"{type(shrinkage.penalty).__name__} needs solver='auto'")
    if solver in ("fista", "ista") and shrinkage.constraints:
        raise ValueError("constraints need solver='auto'")
    if solver == "ista" and (isinstance(shrinkage.penalty, Fused) or as_linear_map(observed.X)):
        raise ValueError("Fused and operators take solver='auto' or 'fista'")
    if solver not in _SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(map(repr, _SOLVERS))}, not {solver!r}")
    is_path = lams is not None and lams.is_path
    n_lams = count("n_lams", lams.n_lams) if lams and is_path and lams.given is None else None
    zeros = () if lams is None else _known_zeros(shrinkage.l1_ratio)
    if zeros and all(zeros):
        shrinkage = shrinkage._replace(kind="ridge")
    return Plan(
        known_ridge=zeros,
        has_max_iter=max_iter is not None,
        form=read_form(observed, shrinkage),
        family=loss.name,
        solver="auto" if solver in _SCHEDULES else solver,
        chosen_schedule=_SCHEDULES.get(solver),
        path=is_path,
        n_lams=n_lams or 1,
        may_be_ridge=n_lams is not None and _may_be_zero(shrinkage.l1_ratio),
    )


def _known_zeros(l1_ratio: Numbers) -> tuple[bool, ...]:
    ratios = as_numbers("l1_ratio", l1_ratio)
    zeros = np.asarray(ratios) == 0 if is_readable(ratios) else np.zeros(ratios.shape, bool)
    return tuple(zeros.ravel().tolist())


def is_known_to_be(l1_ratio: Numbers, value: float) -> bool:
    ratios = as_numbers("l1_ratio", l1_ratio)
    return is_readable(ratios) and bool(np.all(np.asarray(ratios) == value))


def _may_be_zero(l1_ratio: Numbers) -> bool:
    ratios = as_numbers("l1_ratio", l1_ratio)
    return not is_readable(ratios) or not np.all(np.asarray(ratios, np.float32))


def read_controls(
    data: Data, schema: Schema, lams: Lams | None, solving: Solving, *, keeps_path: bool = True
) -> Controls:
    """Without ``lams`` the program finds its own. One that chooses among them keeps no path."""
    dtype, values = data.X.dtype, None
    coef_shapes = [(data.X.shape[1], *data.y.shape[1:2])]
    if lams is not None and lams.is_path:
        values = None if lams.given is None else _read_lams(lams.given, data, schema)
        n_lams = lams.n_lams if values is None else len(values)
        _refuse_huge_result(data, n_lams, keeps_path)
        coef_shapes.append((n_lams, *coef_shapes[0]))
    elif lams is not None:
        values = per_target("lam", lams.given, data, schema)
    tol, max_iter, init, *_ = solving
    limit = as_numbers("max_iter", DEFAULT_MAX_ITER if max_iter is None else max_iter)
    if isinstance(limit, np.ndarray):
        limit = np.fmax(np.minimum(limit.astype(float), 2**30), -1)
    return Controls(
        lams=values,
        lam_min_ratio=_optional("lam_min_ratio", lams and lams.lam_min_ratio, dtype, ()),
        tol=read_tol(tol, dtype),
        max_iter=shaped("max_iter", limit, np.dtype(np.int32), ()),
        init=_optional("init", read_coef("init", init, data, schema), dtype, *coef_shapes),
    )


def per_target(name: str, value: Numbers, data: Data, schema: Schema) -> Array:
    """A number, or one for each target."""
    value = by_entry(name, value, schema.targets)
    return shaped(name, value, data.X.dtype, (), data.target_shape)


def read_coef(name: str, given: Fit | Numbers, data: Data, schema: Schema) -> Numbers:
    """Coefficients shaped ``([L,] p[, T])``, with any labels in the order of the data's."""
    if isinstance(given := chosen_fit(given), Fit):
        # A start from other columns is still a start, so only a reordering is undone.
        is_reordered = sorted(given.feature_names or ()) == sorted(schema.features or ())
        order = reordering(name, given.feature_names, schema.features) if is_reordered else None
        if order is None:
            return given.coef
        return without_compiling(
            lambda b: xp.take(b, np.array(order), -1 - given._has_columns), given.coef
        )
    if data.y.ndim == 1:
        return by_target(name, given, schema.features)
    return schema.by_column(name, by_entry(name, given, schema.features))


def _read_lams(given: Numbers, data: Data, schema: Schema) -> Array:
    lams = as_numbers("lams", by_column("lams", given, schema.targets))
    if lams.ndim == 0 or len(lams) == 0:
        raise ValueError(f"lams must be a sequence of at least one lam, not shape {lams.shape}")
    return shaped("lams", lams, data.X.dtype, (len(lams),), (len(lams), *data.target_shape))


def read_tol(tol: Numbers | None, dtype: np.dtype) -> Array:
    return shaped("tol", default_tol(dtype) if tol is None else tol, dtype, ())


def default_tol(dtype: np.dtype) -> float:
    return 1e-4 if dtype == np.float32 else 1e-8


def _refuse_huge_result(data: Data, n_lams: int, keeps_path: bool) -> None:
    call, most = ("a path", MOST_LAMS) if keeps_path else ("a search", _MOST_LAMS_TO_CHOOSE_FROM)
    if n_lams > most:
        raise ValueError(f"{call} can have at most {most:,} lams, not {n_lams:,}")
    n_rows, n_features = data.X.shape
    size = n_lams * n_features * (data.y.size // n_rows)
    if keeps_path and size > MOST_COEFFICIENTS:
        raise ValueError(
            f"the result would hold {size:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}: "
            "use fewer lams, or fit some of the targets at a time"
        )


def shaped(name: str, value: Numbers, dtype: np.dtype, *shapes: tuple[int, ...]) -> Array:
    array = as_numbers(name, value)
    if array.shape not in shapes:
        allowed = " or ".join(f"of shape {s}" if s else "a number" for s in dict.fromkeys(shapes))
        raise ValueError(f"{name} must be {allowed}, not of shape {array.shape}")
    return cast(array, dtype)


def _optional(name: str, value: Numbers, dtype: np.dtype, *shapes: tuple[int, ...]) -> Array | None:
    return None if value is None else shaped(name, value, dtype, *shapes)


def flag(name: str, value: bool | None) -> bool:
    if isinstance(value, Tracer) or value not in (True, False):
        raise ValueError(f"{name} must be a static True or False, not {value!r}")
    return bool(value)


def count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a static integer of at least 1, not {value!r}")
    return int(value)
