"""A problem made ready for any lams, in the way that suits its loss and solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jaxreg.backend.control import if_any, placeholder
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.way import is_at_once, xp
from jaxreg.derivatives import anchors, glm, hinged, solution
from jaxreg.derivatives.rules import with_model_derivatives
from jaxreg.derivatives.solution import Found
from jaxreg.designs.raw import has_square
from jaxreg.faults import any_fault
from jaxreg.losses.squared import Gaussian
from jaxreg.pipeline import grid, missing_optima, on_host, structured
from jaxreg.pipeline.choosing import objective_of
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import GlmProblem, build_glm_problem, class_columns
from jaxreg.problem.hinges import HingeRows
from jaxreg.problem.lane import Point
from jaxreg.problem.normal_form import NormalForm, Problem, build_problem, lane_targets
from jaxreg.problem.sources import Source, shares
from jaxreg.problem.structure import Structure
from jaxreg.search.compiled import exactly, proximal_newton, quadratic, ridge, textbook, walk
from jaxreg.solvers import spectral
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.null import Exactly, NullFit, may_have_free, null_fit
from jaxreg.solvers.plan import DEFAULT_MAX_ITER, Plan
from jaxreg.solvers.saddle import Method
from jaxreg.solvers.spectral import Spectrum

_NEAR_LAM_MAX = 0.999  # from this share of it a lane starts at the null fit, whatever rounding did
_FINE_GRID = 50  # lams, which are near enough to each other to need no stages between
# Twice the intercept's rounding is kept free. The allowed gap is tol / 2, so that takes 4 from tol.
_ROOM_FOR_ROUNDING = 4


def _exactly(compiled: Callable, plan: Plan, few: bool = False) -> Exactly:
    if is_at_once():
        return on_host.solve_exactly
    return partial(compiled, schedule=plan.schedule, few=few)


@dataclass(frozen=True)
class Setting(ABC):
    """What the solvers need besides the lams. Nothing that it holds has derivatives."""

    problem: NormalForm

    _fit_model = staticmethod(solution.fit_model)

    @staticmethod
    def of(data: Data, plan: Plan, source: Source | None = None) -> "Setting":
        """Centre and scale the data, and find the null fit or the decomposition that suits it."""
        data, source = stop_gradient((data, source))
        if data.is_structured:
            method = structured.choose_method(data, plan)
            return Structured(*structured.prepare(data, plan, method), method)
        if not data.is_least_squares:
            general = build_glm_problem(data, plan.form)
            solvers = (_exactly(exactly.of_loss, plan, few) for few in (True, False))
            return OtherLoss(*missing_optima.null_fit(general, data, plan.form, *solvers))
        kind = plan.design_kind(data) if source is None else None
        problem = build_problem(data, plan.form, source, kind)
        if plan.form.kind == "ridge" and plan.allows_closed_form(data):
            return (
                ClosedForm(problem, spectral.decompose(problem)) if plan.path else OneRidge(problem)
            )
        null = null_fit(
            problem, may_have_free(data, plan.form), _exactly(exactly.of_squares, plan, few=True)
        )
        is_wide = data.summary is None and len(data.X) < data.X.shape[1]
        return Squared(problem, null, is_wide)

    @property
    def invalid(self) -> Array:
        """For each target."""
        return any_fault(self.problem.faults, self.problem.design.total.shape)

    @abstractmethod
    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        """For the lanes of an (L, T) grid."""

    @abstractmethod
    def lam_max(self, data: Data, plan: Plan) -> Array:
        """With derivatives in ``data``, as the next two have."""

    @abstractmethod
    def ridge_span(self, data: Data, plan: Plan) -> grid.Span: ...

    def with_derivatives(
        self, values: tuple, data: Data, lams: Array, found: Found, invalid: Array, plan: Plan
    ) -> tuple[Array, Array, Array]:
        """The coefficients, intercepts and objectives."""
        return with_model_derivatives(
            values, partial(self._fit_model, plan=plan), (data, lams), found, invalid
        )

    def iteration_limit(self, asked: Array) -> Array | int:
        return asked

    def with_near_copies_marked(self, data: Data, lams: Array) -> Self:
        return replace(self, problem=self.problem.with_near_copies_marked(data, lams))

    def objective(self, lams: Array, coef: Array) -> Array:
        """In the normal form, for the lanes of an (L, T) grid."""
        return objective_of(self.problem, lams, coef)

    def _span_of(
        self, data: Data, problem: Problem, plan: Plan, spectrum: Spectrum | None = None
    ) -> grid.Span:
        if not has_square(data.X):
            return grid.trace_span(data, problem, plan.form)
        if spectrum is None:
            decompose = partial(spectral.decompose, problem)
            spectrum = if_any(problem.l1_ratio == 0, decompose, placeholder(decompose))
        model = partial(anchors.spectrum_model, plan=plan)
        scale, values = with_model_derivatives(
            spectrum[:2], model, data, (problem, spectrum), self.invalid
        )
        return grid.ridge_span(problem, spectrum._replace(scale=scale, values=values))


@dataclass(frozen=True)
class _Ridge(Setting):
    """Ridge without bounds."""

    problem: Problem

    def lam_max(self, data: Data, plan: Plan) -> Array:
        return xp.full_like(self.problem.design.total, xp.inf)

    def iteration_limit(self, asked: Array) -> int:
        return DEFAULT_MAX_ITER


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClosedForm(_Ridge):
    spectrum: Spectrum

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        if is_at_once():
            return on_host.solve_ridge(self.problem, lams, self.spectrum, goal)
        return ridge.solve_path(self.problem, lams, self.spectrum, goal, plan.schedule)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan, self.spectrum)

    def of_targets(self, index: Array) -> "ClosedForm":
        return ClosedForm(self.problem.of_targets(index), self.spectrum)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OneRidge(_Ridge):
    """It decomposes only if a factorisation fails, for a batch to share, or for derivatives."""

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        if not is_at_once():
            return ridge.solve_one(self.problem, lams, goal, plan.schedule)
        if not (attempt := on_host.solve_one_ridge(self.problem, lams, goal)).status.any():
            return attempt
        return on_host.solve_ridge(self.problem, lams, spectral.decompose(self.problem), goal)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan)


@dataclass(frozen=True)
class Iterative(Setting):
    """For the solvers that walk down from the null fit."""

    null: NullFit

    _lam_max_model: ClassVar[Any] = staticmethod(anchors.lam_max_model)

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        """Choose the starting points, and run the host's search or the compiled one."""
        starts = self.null.coef[:, None, :]
        # Leave room for what restoring the intercept will add to the gap.
        typical = xp.abs(starts) + 1 / len(starts)  # the coefficients will add up to about 1
        eps = float(xp.finfo(lams.dtype).eps)
        rounding = xp.max(xp.nan_to_num(self.problem.intercept_rounding(typical, eps)))
        goal = goal._replace(tol=xp.maximum(goal.tol - _ROOM_FOR_ROUNDING * rounding, goal.tol / 4))
        is_null = lams >= _NEAR_LAM_MAX * self.null.lam_max[None, :]
        if init is not None:
            starts = self.problem.normalise(init)
        if plan.solver != "auto":
            return self._by_gradients(lams, starts, is_null, goal, plan.solver == "fista")
        if not is_at_once():
            depth = self._depth(lams, plan) if init is None else None
            neg_grad = self.null.neg_grad if init is None else None
            lanes = walk.Grid(lams, starts, self.null.coef, neg_grad, is_null, depth)
            return self._in_blocks(lanes, goal, plan)
        if init is not None:
            is_null = is_null if starts.shape[1] > 1 else xp.any(is_null, axis=0, keepdims=True)
            starts = self._usable(self.null.in_place_of(starts, is_null), is_null).reshape(
                starts.shape
            )
        return on_host.solve_path(self.problem, lams, self.null, starts, init is None, goal)

    def _by_gradients(
        self, lams: Array, starts: Array, is_null: Array, goal: Goal, momentum: bool
    ) -> Solution:
        penalty = self.problem.penalty(lams)
        start = penalty.clip(self._usable(self.null.in_place_of(starts, is_null), lams))
        if is_at_once():
            return on_host.solve_by_gradients(self.problem, lams, start, goal, momentum)
        design = self.problem.design.lanes(lane_targets(lams))
        return textbook.solve(design, penalty, start, goal, momentum)

    def _depth(self, lams: Array, plan: Plan) -> Array | None:
        """How far each lam is below ``lam_max``, if long drops must be taken in stages."""
        is_coarse = len(lams) < _FINE_GRID and plan.form.kind != "ridge"
        if self.problem.penalty(lams).is_convex and not (is_coarse and self._is_wide):
            return None
        depth = xp.log(self.null.lam_max[None, :] / lams)
        return xp.where(xp.isfinite(depth), xp.maximum(depth, 0), 0)

    @property
    def _is_wide(self) -> bool:
        return self.problem.design.is_wide

    def _usable(self, start: Array, grid: Array) -> Array:
        """For the lanes of a grid of this shape."""
        return start

    def lam_max(self, data: Data, plan: Plan) -> Array:
        top = xp.where(self.invalid, xp.nan, self.null.lam_max)
        model = partial(self._lam_max_model, plan=plan)
        return with_model_derivatives(
            top, model, data, (self.problem, self.null.coef), self.invalid
        )

    @abstractmethod
    def _in_blocks(self, lanes: walk.Grid, goal: Goal, plan: Plan) -> Solution: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Squared(Iterative):
    problem: Problem
    is_wide: bool = field(metadata={"static": True})  # which a Gram matrix does not show

    @property
    def _is_wide(self) -> bool:
        return self.is_wide or self.problem.design.is_wide

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan)

    def _in_blocks(self, lanes: walk.Grid, goal: Goal, plan: Plan) -> Solution:
        design, penalty = self.problem.design, self.problem.penalty(lanes.position)
        return walk.solve(quadratic.solve, design, penalty, lanes, goal, plan.schedule)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OtherLoss(Iterative):
    problem: GlmProblem

    _fit_model = staticmethod(glm.fit_model)
    _lam_max_model = staticmethod(glm.lam_max_model)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        """That of least squares, at the loss's typical curvature."""
        Y = class_columns(data)[0]
        squares = data._replace(y=xp.zeros_like(Y[:, 0]), offset=None, loss=Gaussian())
        span = self._span_of(squares, build_problem(stop_gradient(squares), plan.form), plan)
        return span._replace(top=span.top * _typical_curvature(data))

    def _in_blocks(self, lanes: walk.Grid, goal: Goal, plan: Plan) -> Solution:
        glm, lams = self.problem.design, lanes.position
        if glm.may_recede and self.problem.inner.held is None:
            # From far out on a flat tail, steps could not show that there is no optimum.
            lanes = lanes._replace(is_null=lanes.is_null | (lams == 0))
        # These paths are nearer to straight in the logarithm of lam.
        lanes, penalty = (
            lanes._replace(position=xp.log(lams), neg_grad=None),
            self.problem.penalty(lams),
        )
        return walk.solve(proximal_newton.solve, glm, penalty, lanes, goal, plan.schedule)

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        found, to_rounding = (
            super().solve(lams, init, goal, plan),
            _exactly(exactly.of_loss, plan),
        )
        return missing_optima.with_missing_optima(
            self.problem, lams, self.null, found, goal.tol, plan.solver == "auto", to_rounding
        )

    def _usable(self, start: Array, grid: Array) -> Array:
        """A start that is far worse than none, or overflows, is dropped."""
        glm = self.problem.design.lanes(lane_targets(grid))
        return xp.where(glm.is_sane(glm.mean(glm.excess(glm.predictor(start))))[None, :], start, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Structured(Setting):
    """For constraints, a generalised lasso or an operator. Its grid ignores any constraints."""

    problem: GlmProblem
    rows: HingeRows
    method: Method = field(metadata={"static": True})

    @property
    def _structure(self) -> Structure:
        return Structure(self.problem, self.rows)

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        return structured.solve(self._structure, lams, init, goal, self.method)

    def lam_max(self, data: Data, plan: Plan) -> Array:
        data = data._replace(constraints=())
        if not data.is_structured:
            return Setting.of(data, plan).lam_max(data, plan)
        top = structured.lam_max(data, plan, self.invalid)
        return xp.where(self.problem.l1_ratio > 0, top, xp.inf)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        data = data._replace(constraints=())
        if not data.is_structured:
            return Setting.of(data, plan).ridge_span(data, plan)
        inner = self.problem.inner._replace(features=self.problem.features)
        span = grid.trace_span(data, inner, plan.form)
        return span._replace(top=span.top * _typical_curvature(data))

    def with_derivatives(
        self, values: tuple, data: Data, lams: Array, found: Found, invalid: Array, plan: Plan
    ) -> tuple[Array, Array, Array]:
        points = Point(found.solution.coef, found.solution.multipliers)  # type: ignore[arg-type]
        model = partial(hinged.fit_model, plan=plan, method=self.method)
        return with_model_derivatives(
            values, model, (data, lams), (self._structure, found.lams, points), invalid
        )

    def with_near_copies_marked(self, data: Data, lams: Array) -> Self:
        marked = structured.with_near_copies_marked(self._structure, data, lams)
        return replace(self, problem=marked.problem)

    def objective(self, lams: Array, coef: Array) -> Array:
        return structured.objectives(self._structure, lams, coef)


def _typical_curvature(data: Data) -> Array:
    return data.loss.typical_curvature(class_columns(data)[0], shares(data.row_weights))
