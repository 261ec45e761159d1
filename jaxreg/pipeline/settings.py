"""A problem made ready for any lams, in the way that suits its loss and solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import jax
from jax import Array

from jaxreg.backend.control import if_any, placeholder, unless_swept
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.way import xp
from jaxreg.derivatives import anchors, glm, solution
from jaxreg.derivatives.rules import modelled
from jaxreg.derivatives.solution import Found
from jaxreg.designs.raw import has_square
from jaxreg.faults import any_fault
from jaxreg.pipeline import grid
from jaxreg.pipeline.on_host import can_search, search_then_prove, suits_search
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import GlmProblem, build_glm_problem, class_columns
from jaxreg.problem.normal_form import Posed, Problem, build_problem, lane_targets
from jaxreg.problem.sources import Source, shares
from jaxreg.problem.status import Status
from jaxreg.solvers import blocks, cholesky, glm_paths, spectral, textbook
from jaxreg.solvers.null import NullFit, may_have_free, null_fit
from jaxreg.solvers.plan import DEFAULT_MAX_ITER, Plan
from jaxreg.solvers.rounds import Goal, Solution
from jaxreg.solvers.spectral import Spectrum

_NEAR_LAM_MAX = 0.999  # from this share of it a lane starts at the null fit, whatever rounding did
_FINE_GRID = 50  # lams, which are near enough to each other to need no stages between
_ROOM_FOR_ROUNDING = 4  # twice the intercept's, in units of `tol`, whose null objective is 1/2


@dataclass(frozen=True)
class Setting(ABC):
    """What the solvers need besides the lams. Nothing that it holds has derivatives."""

    problem: Posed

    _fit_model = staticmethod(solution.fit_model)

    @staticmethod
    def of(data: Data, plan: Plan, source: Source | None = None) -> "Setting":
        data, source = stop_gradient((data, source))
        if data.loss is not None:
            general = build_glm_problem(data, plan.form)
            general, null = glm_paths.null_fit(general, data, plan.form, plan.schedule)
            return OtherLoss(general, null, suits_search(data, plan))
        problem = build_problem(
            data, plan.form, source, source is None and plan.reads_columns(data)
        )
        if plan.form.kind == "ridge" and plan.allows_closed_form(data):
            return (
                ClosedForm(problem, spectral.decompose(problem)) if plan.path else OneRidge(problem)
            )
        null = null_fit(problem, may_have_free(data, plan.form), plan.schedule)
        return Squared(problem, null, suits_search(data, plan))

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
        return modelled(values, partial(self._fit_model, plan=plan), (data, lams), found, invalid)

    def iteration_limit(self, asked: Array) -> Array | int:
        return asked

    def found(self, lams: Array, solved: Solution) -> Found:
        return Found(self.problem, lams, solved.iterate, None, solved.slopes)

    def _span_of(
        self, data: Data, problem: Problem, plan: Plan, spectrum: Spectrum | None = None
    ) -> grid.Span:
        if not has_square(data.X):
            return grid.trace_span(data, problem, plan.form)
        if spectrum is None:
            decompose = partial(spectral.decompose, problem)
            spectrum = if_any(problem.l1_ratio == 0, decompose, placeholder(decompose))
        model = partial(anchors.spectrum_model, plan=plan)
        scale, values = modelled(spectrum[:2], model, data, (problem, spectrum), self.invalid)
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
        design, penalty = self.problem.design, self.problem.elastic_net(lams)
        return spectral.solve(
            design, penalty, self.spectrum, lane_targets(lams), goal, plan.schedule
        )

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan, self.spectrum)

    def found(self, lams: Array, solved: Solution) -> Found:
        return super().found(lams, solved)._replace(spectrum=self.spectrum)

    def of_targets(self, index: Array) -> "ClosedForm":
        return ClosedForm(self.problem.of_targets(index), self.spectrum)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OneRidge(_Ridge):
    """It decomposes only if a factorisation fails, for a batch to share, or for derivatives."""

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        def by_spectrum(problem: Problem, lams: Array, goal: Goal) -> Solution:
            return ClosedForm(problem, spectral.decompose(problem)).solve(lams, None, goal, plan)

        def by_factor(problem: Problem, lams: Array, goal: Goal) -> Solution:
            penalty, scale = problem.elastic_net(lams), spectral.metric(problem)
            attempt = cholesky.solve(problem.design, penalty, scale, goal)
            failed = attempt.status != Status.CONVERGED
            return if_any(failed, partial(by_spectrum, problem, lams, goal), attempt)

        arguments = self.problem, lams, goal
        return unless_swept(by_factor, by_spectrum, arguments, self.problem.design.matrix)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan)

    @staticmethod
    def _fit_model(
        inputs: tuple[Data, Array], found: Found, plan: Plan
    ) -> tuple[Array, Array, Array]:
        setting = ClosedForm(found.problem, spectral.decompose(found.problem))
        tol = xp.sqrt(xp.finfo(found.lams.dtype).eps)
        solved = setting.solve(found.lams, None, Goal.at(tol, xp.int32(DEFAULT_MAX_ITER)), plan)
        return solution.fit_model(inputs, setting.found(found.lams, solved), plan)


@dataclass(frozen=True)
class _FromNull(Setting):
    """For the solvers that walk down from the null fit."""

    null: NullFit
    searches: bool = field(metadata={"static": True})  # on the host, by the active-set method

    _lam_max_model: ClassVar[Any] = staticmethod(anchors.lam_max_model)

    def solve(self, lams: Array, init: Array | None, goal: Goal, plan: Plan) -> Solution:
        starts = self.null.coef[:, None, :]
        # Leave room for what restoring the intercept will add to the gap.
        typical = xp.abs(starts) + 1 / len(starts)  # the coefficients will add up to about 1
        rounding = xp.max(xp.nan_to_num(self.problem.intercept_rounding(typical)))
        goal = goal._replace(tol=xp.maximum(goal.tol - _ROOM_FOR_ROUNDING * rounding, goal.tol / 4))
        if init is not None:
            starts = self.problem.normalise(init)

        def batched(lams: Array, resumed: Array | None = None) -> Solution:
            is_cold = init is None and resumed is None
            return self._batched(lams, starts if resumed is None else resumed, is_cold, goal, plan)

        if not self.searches or not can_search(self.null, self.invalid, lams, starts, goal):
            return batched(lams)
        first_lams = xp.maximum(xp.max(lams, axis=0), self.null.lam_max * (init is None))
        return search_then_prove(self.problem, lams, starts, first_lams, goal, batched)

    def _batched(
        self, lams: Array, starts: Array, is_cold: bool, goal: Goal, plan: Plan
    ) -> Solution:
        is_null = lams >= _NEAR_LAM_MAX * self.null.lam_max[None, :]
        depth, is_wide = None, self.problem.design.is_wide
        is_coarse = is_wide and plan.form.kind != "ridge" and len(lams) < _FINE_GRID
        if is_cold and (is_coarse or not self.problem.penalty(lams).is_convex):
            depth = xp.log(self.null.lam_max[None, :] / lams)
            depth = xp.where(xp.isfinite(depth), xp.maximum(depth, 0), 0)
        return self._iterate(lams, starts, is_null, depth, goal, plan)

    def lam_max(self, data: Data, plan: Plan) -> Array:
        top = xp.where(self.invalid, xp.nan, self.null.lam_max)
        model = partial(self._lam_max_model, plan=plan)
        return modelled(top, model, data, (self.problem, self.null.coef), self.invalid)

    @abstractmethod
    def _iterate(
        self,
        lams: Array,
        starts: Array,
        is_null: Array,
        depth: Array | None,
        goal: Goal,
        plan: Plan,
    ) -> Solution: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Squared(_FromNull):
    problem: Problem

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        return self._span_of(data, self.problem, plan)

    def _iterate(
        self,
        lams: Array,
        starts: Array,
        is_null: Array,
        depth: Array | None,
        goal: Goal,
        plan: Plan,
    ) -> Solution:
        design, penalty, null = self.problem.design, self.problem.penalty(lams), self.null.coef
        if plan.solver == "auto":
            return blocks.solve(
                design, penalty, lams, starts, null, is_null, depth, goal, plan.schedule
            )
        start = penalty.clip(self.null.in_place_of(starts, is_null))
        design = design.lanes(lane_targets(lams))
        return textbook.solve(design, penalty, start, goal, plan.solver == "fista")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OtherLoss(_FromNull):
    problem: GlmProblem

    _fit_model = staticmethod(glm.fit_model)
    _lam_max_model = staticmethod(glm.lam_max_model)

    def ridge_span(self, data: Data, plan: Plan) -> grid.Span:
        """That of least squares, at the loss's typical curvature."""
        assert data.loss is not None
        Y = class_columns(data)[0]
        curvature = data.loss.typical_curvature(Y, shares(data.row_weights))
        data = data._replace(y=xp.zeros_like(Y[:, 0]), offset=None, loss=None)
        span = self._span_of(data, build_problem(stop_gradient(data), plan.form), plan)
        return span._replace(top=span.top * curvature)

    def _iterate(
        self,
        lams: Array,
        starts: Array,
        is_null: Array,
        depth: Array | None,
        goal: Goal,
        plan: Plan,
    ) -> Solution:
        return glm_paths.solve(
            self.problem, lams, self.null, starts, is_null, depth, goal, plan.solver, plan.schedule
        )
