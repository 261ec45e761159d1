"""The model of a fit: stationarity on its exact support."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.derivatives.row_span import RowSpan
from jaxreg.derivatives.rules import root
from jaxreg.derivatives.smooth import SmoothDesign, smooth_problem
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem, lane_targets
from jaxreg.search.compiled import exactly
from jaxreg.solvers import hessian
from jaxreg.solvers.goal import Solution
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.spectral import Spectrum


class Found(NamedTuple):
    """What a solver found for an (L, T) grid."""

    problem: Any  # a Problem or a GlmProblem
    lams: Array
    solution: Solution


class Support(NamedTuple):
    """Where each coefficient stands, and what solves with the Hessian there."""

    face: Array  # free to move
    side: Array  # the sign in the penalty; at 0, that of the way a bound could push
    at_lower: Array
    at_upper: Array
    design: Any
    penalty_hessian: PenaltyHessian
    lam: Array
    spectrum: Spectrum | None
    is_closed_form: Array  # the lanes that ridge's closed form has solved
    mean_curvature: Array | None = None  # by which `design` and `penalty_hessian` were divided
    row_span: RowSpan | None = None  # for wide ridge in closed form

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty, coef: Array) -> "Support":
        penalty_hessian = penalty.hessian(coef)
        face = penalty.smooth_at(coef) & (
            problem.features.used[:, None] | (penalty_hessian.diagonal > 0)
        )
        at_lower, at_upper = coef <= penalty.lower, coef >= penalty.upper
        side = jnp.where(coef == 0, jnp.where(at_upper, -1, at_lower), jnp.sign(coef))
        lam, none = penalty.by_lane.l2, jnp.zeros(coef.shape[1], bool)
        assert lam is not None
        return cls(face, side, at_lower, at_upper, problem.design, penalty_hessian, lam, None, none)

    def fill(self, design: Any, penalty: Penalty, moving: Array) -> Array:
        """``moving`` on the face, and the kink or the bound elsewhere."""
        if self.row_span is not None:
            moving = self.row_span.turned(moving, design, penalty)
        held = jnp.where(self.at_upper, penalty.upper, jnp.where(self.at_lower, penalty.lower, 0))
        return jnp.where(self.face, moving, held.astype(moving.dtype))


def fit_model(inputs: tuple[Data, Array], found: Found, plan: Plan) -> tuple[Array, Array, Array]:
    """Coefficients (p, L, T), intercepts and objectives, from the data and an (L, T) grid."""
    (data, lams), frozen = inputs, found.problem
    penalty, targets = frozen.penalty(found.lams), lane_targets(lams)
    coef, spectrum = found.solution.coef, found.solution.spectrum
    if plan.may_stop_short and spectrum is None:
        coef = exactly.of_squares(
            frozen.design.lanes(targets), penalty, coef, coef[0], plan.schedule
        ).coef
    support = Support.of(frozen, penalty, coef)
    if spectrum is not None:
        any_free = jnp.any(frozen.features.used & (spectrum.scale == 0))
        is_accurate = frozen.targets.used[targets] & ~any_free & (found.solution.n_iter == 0)
        support = support._replace(spectrum=spectrum, is_closed_form=is_accurate)

    problem, design = smooth_problem(data, frozen, plan.form)
    penalty = problem.penalty(lams)
    if spectrum is not None and frozen.design.is_wide:
        span = RowSpan.of(design, penalty, spectrum, is_accurate, plan.form.fit_intercept)
        span = span if data.weights is None else span.with_weightless_rows(coef)
        support = support._replace(row_span=span)
    coef = stationary(design, penalty, support, coef, plan)
    objective = design.rss(coef) / 2
    objective += jnp.sum(penalty.value_on(coef, support.side), axis=0)
    units = problem.targets.norm[None, :] ** 2
    return *problem.restore(coef.reshape(-1, *lams.shape)), objective.reshape(lams.shape) * units


def stationary(design: Any, penalty: Penalty, support: Support, coef: Array, plan: Plan) -> Array:
    """``coef``, with the derivatives of the minimiser on its support."""
    solve = partial(_solve, plan=plan, is_convex=penalty.is_convex)
    moving = root(_slope, solve, (design, penalty), support, coef, support.row_span is None)
    return support.fill(design, penalty, moving)


def _slope(inputs: tuple[SmoothDesign, Penalty], support: Support, moving: Array) -> Array:
    design, penalty = inputs
    coef = support.fill(design, penalty, moving)
    slope = design.neg_grad(design.residual(coef)) - penalty.slope(coef, support.side)
    return jnp.where(support.face, slope, 0)


def _solve(support: Support, rhs: Array, plan: Plan, is_convex: bool) -> Array:
    design, face, penalty_hessian = support.design, support.face, support.penalty_hessian
    rhs = jnp.where(
        face, rhs if support.mean_curvature is None else rhs / support.mean_curvature[None, :], 0
    )
    solution = hessian.solve_lanes(
        design, face, penalty_hessian, rhs, ~support.is_closed_form, plan.schedule, is_convex
    )
    if support.spectrum is None:
        return solution
    is_tied = None if support.row_span is None else support.row_span.is_tied
    shared = hessian.solve_for_ridge(
        design, support.spectrum, support.lam, penalty_hessian.diagonal, rhs, not plan.path, is_tied
    )
    return jnp.where(support.is_closed_form[None, :], shared, solution)
