"""The fit that every large enough lam gives, and the lam at which it stops being optimal."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.design import ColumnDesign
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.penalty import Penalty, Terms
from jaxreg.problem.reductions import reduce_rows
from jaxreg.solvers import newton
from jaxreg.solvers.rounds import Goal, Iterate, Round, run_rounds
from jaxreg.solvers.schedule import Schedule

_FEW_FREE_FEATURES = 64


class NullFit(NamedTuple):
    coef: Array  # (p, T)
    lam_max: Array  # (T,)


def null_fit(problem: Problem, may_have_free: bool, schedule: Schedule) -> NullFit:
    """Penalised coefficients as near 0 as their bounds allow, and the free ones fitted."""
    design, dtype = problem.design, problem.l1_ratio.dtype
    at_one = problem.penalty(jnp.ones((1, len(design.total)), dtype))
    factor = problem.factors.l2 if problem.factors.l1 is None else problem.factors.l1
    assert factor is not None
    coef = at_one.clip(jnp.zeros((len(factor), len(design.total)), dtype))
    penalised = (factor > 0)[:, None]
    if may_have_free:
        # No pull in the normal form comes near this threshold.
        wall = jnp.where(factor > 0, 1 / jnp.finfo(dtype).eps, 0).astype(dtype)
        pinned = Penalty(
            problem.factors._replace(l1=wall, l2=None),
            Terms(jnp.ones_like(design.total), None, *at_one.by_lane[2:]),
        )
        coef = _fit_free(problem, pinned, coef, schedule)
    pull = design.evaluate(coef)[0] if may_have_free or at_one.bounded else design.null_pull()

    urge = jnp.abs(pull)
    if at_one.bounded:
        outward = jnp.where(
            pull > 0, (coef >= 0) & (coef < at_one.upper), (coef <= 0) & (coef > at_one.lower)
        )
        urge = jnp.where(outward, urge, 0)
    counted = penalised & (urge > 0)
    resistance = jnp.where(counted, at_one.l1 + at_one.l2 * jnp.abs(coef), 1)

    (lam_max,) = reduce_rows(maxima=[jnp.where(counted, urge / resistance, 0)])
    return NullFit(coef, jnp.where(problem.l1_ratio > 0, lam_max, jnp.inf))


def _fit_free(problem: Problem, pinned: Penalty, start: Array, schedule: Schedule) -> Array:
    design, n_features = problem.design, len(start)
    few = min(
        _FEW_FREE_FEATURES,
        design.columns.shape[1] if isinstance(design, ColumnDesign) else n_features,
    )
    faces = (few, n_features) if few < n_features else (n_features,)
    exactly = Goal(
        jnp.zeros((), start.dtype), jnp.int32(10 * n_features + 100), jnp.zeros((), start.dtype)
    )

    def improve(now: Round, memory: None) -> tuple[Iterate, None]:
        live = now.live & (now.certificate.violation > now.certificate.noise)
        return newton.polish(
            design, pinned, now._replace(live=live), exactly, schedule, faces
        ), None

    solution, _ = run_rounds(
        design, pinned, Iterate.start(start), exactly, improve, None, patience=1
    )
    return solution.iterate.coef
