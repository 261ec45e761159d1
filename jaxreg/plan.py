"""What a compiled program is told besides the data."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.arguments import Faults, fault_unless, fault_where
from jaxreg.problem.normal_form import Form
from jaxreg.solvers.schedule import Schedule

DEFAULT_MAX_ITER = 100_000


@dataclass(frozen=True)
class Plan:
    """Everything that selects a compiled program, besides shapes and dtypes."""

    form: Form
    family: str
    solver: str
    schedule: Schedule
    path: bool = True
    n_lams: int = 100


class Controls(NamedTuple):
    lams: Array | None  # (L,) or (L, T); for a single fit () or (T,)
    lam_min_ratio: Array | None
    tol: Array
    max_iter: Array
    init: Array | None  # shaped like one fit's coef, or like the path's


def control_faults(controls: Controls, lams: Array, plan: Plan) -> Faults:
    name, ratio = "lams" if plan.path else "lam", controls.lam_min_ratio
    faults = fault_where(
        4, f"{name} must be finite and not negative", ~(jnp.isfinite(lams) & (lams >= 0))
    )
    faults |= fault_unless(
        0, "tol must be finite and not negative", jnp.isfinite(controls.tol) & (controls.tol >= 0)
    )
    faults |= fault_unless(0, "max_iter must not be negative", controls.max_iter >= 0)
    if ratio is not None:
        faults |= fault_unless(0, "lam_min_ratio must lie in (0, 1]", (ratio > 0) & (ratio <= 1))
    if controls.init is not None:
        faults |= fault_unless(0, "init holds NaN or infinity", jnp.isfinite(controls.init))
    return faults
