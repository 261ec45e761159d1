"""Ridge's residuals and leverages, from which its leave-one-out errors follow.

A row's leverage is its diagonal entry in the hat matrix ``H``, and its *slack* is 1 minus its
leverage. :class:`Basis` finds these for all lams from one eigendecomposition. :func:`factorised`
finds them for one lam, and is used where the eigendecomposition is not accurate enough.
"""

from dataclasses import replace
from operator import call
from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import if_any, repeat
from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.linalg import symmetric_solve
from jaxreg.backend.products import chain_dot, dot, squares_dot
from jaxreg.backend.way import xp
from jaxreg.derivatives.smooth import smooth_rows
from jaxreg.designs.columns import ColumnDesign
from jaxreg.designs.matrix import Dense
from jaxreg.faults import nan_where
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem
from jaxreg.solvers.face import with_face_solver
from jaxreg.solvers.hessian import pseudo_solve
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.spectral import Spectrum, decompose

_REFINEMENTS = 4
_DF_TOLERANCE = 0.01  # the most that the last refinement may change the degrees of freedom


class LooTerms(NamedTuple):
    """Row i's leave-one-out residual is ``residual[i] / slack[i]``."""

    residual: Array  # (n, ..., T) in the normal form's units, unweighted
    slack: Array  # (n, ...): 1 less the diagonal of H


class Basis(NamedTuple):
    """The left singular vectors of X. Ridge shrinks the fit along each by a factor of its own."""

    directions: Array  # (n, k). A column is 0 if its eigenvalue cannot be told from 0.
    spectrum: Spectrum
    target: Array  # (n, T), minus its projection on the unpenalised features
    outside: Array  # (n,): the slack at lam = 0
    inverse_root: Array  # (n,): 1 / sqrt(weight), which removes the weights from a residual
    interpolates: Array  # whether the fit at lam = 0 passes through every row
    smallest: Array  # the smallest non-zero eigenvalue, or 0 if rounding may hide a smaller one

    @classmethod
    def of(cls, data: Data, problem: Problem, spectrum: Spectrum, plan: Plan) -> Self:
        rows, design = data.rows, problem.design
        if not design.is_wide:
            design = rows.column_design(problem.features, problem.targets)
        free_leverage = rows.weight * plan.form.fit_intercept
        if data.penalty_factor is not None:
            free = problem.features.used & (spectrum.scale == 0)
            design, spectrum, leverage = if_any(
                free,
                lambda: _without_free(problem, design, free, plan),
                (design, spectrum, xp.zeros_like(free_leverage)),
            )
            free_leverage = free_leverage + leverage

        (scale, values, directions), resolved = spectrum, spectrum.resolved
        if not problem.design.is_wide:
            directions = scale[:, None] * directions * rsqrt(values)[None, :]
        directions = xp.where(resolved[None, :], directions, 0)
        if not problem.design.is_wide:
            directions = design.combine(directions)
        counted = rows.weight > 0
        interpolates = xp.sum(resolved) + xp.sum(free_leverage) > xp.sum(counted) - 0.5
        complete = interpolates | (xp.sum(resolved) == xp.sum(scale > 0))
        return cls(
            directions,
            spectrum,
            design.target,
            xp.where(interpolates, 0, 1 - free_leverage - _squared_norms(directions)),
            xp.where(counted, rsqrt(rows.weight), 0),
            interpolates,
            xp.where(complete, spectrum.least_resolved, 0),
        )

    def loo_terms(self, lams: Array, targets: Array) -> LooTerms:
        """The residuals and the slacks for every pair of a lam and a target."""
        values, target = self.spectrum.values, self.target[:, targets]
        # If the fit interpolates, the residual and the slack both tend to 0 with lam. A tiny lam in
        # place of 0 gives the limit of their ratio.
        tiny = xp.where(self.interpolates, xp.finfo(lams.dtype).eps * self.smallest, 0)
        lams = xp.maximum(lams, xp.nan_to_num(tiny, posinf=0))[None, :]
        # The share of the target along each direction that ridge leaves in the residual.
        unfitted = xp.where(self.spectrum.resolved[:, None], lams / (values[:, None] + lams), 0)
        along = dot(self.directions.T, target)
        beyond = xp.where(self.interpolates, 0, target - dot(self.directions, along))
        within = dot(
            self.directions, (unfitted[..., None] * along[:, None]).reshape(len(unfitted), -1)
        )
        residual = beyond[:, None] + within.reshape(len(target), lams.size, -1)
        slack = self.outside[:, None] + squares_dot(self.directions, unfitted)
        return LooTerms(residual * self.inverse_root[:, None, None], slack)

    def exact_rows(self, floor: Array) -> Array:
        """The rows whose slack is accurate however small it is.

        If the fit interpolates, a slack is a sum of positive terms, so nothing cancels. The
        exception is a row that the unpenalised features fit by themselves. Its entries in
        ``directions`` are only rounding error.
        """
        return self.interpolates & (_squared_norms(self.directions) > floor)

    def resolves(self, lams: Array, accuracy: Array) -> Array:
        return self.spectrum.resolves(lams + self.smallest, accuracy)


def _squared_norms(rows: Array) -> Array:
    return squares_dot(rows, xp.ones_like(rows[0]))


def _without_free(
    problem: Problem, design: ColumnDesign, free: Array, plan: Plan
) -> tuple[ColumnDesign, Spectrum, Array]:
    """Project the unpenalised features out of the data.

    Returns the projected design, its spectrum, and each row's leverage on those features.
    """
    columns, no_penalty = design.root(), xp.zeros(free.shape, design.total.dtype)
    coef = pseudo_solve(problem.design, free, PenaltyHessian(no_penalty), columns, plan.schedule)
    rest = replace(
        design,
        columns=Dense(columns - chain_dot(columns, coef.T, columns)),
        target=design.target - design.combine(dot(coef, design.target)),
    )
    held = problem.design
    held = rest if held.is_wide else replace(held, gram=rest.full_gram())
    return rest, decompose(problem._replace(design=held)), xp.sum(coef * columns, axis=0)


def factorised(
    data: Data,
    frozen: Problem,
    lam: Array,
    targets: Array,
    plan: Plan,
    *,
    differentiable: bool = False,
) -> LooTerms:
    """The residuals and the slacks at one lam, by a factorisation.

    This stays accurate when the columns' scales differ widely, but it costs ``n p^2`` for each lam.
    The result is NaN if iterative refinement of the leverages does not converge.

    If ``differentiable``, a single solve replaces the refinement. That solve has derivatives, but
    leaves out the directions in which the Hessian is nearly singular.
    """
    problem, design = smooth_rows(data, frozen, plan.form)
    assert problem.factors.l2 is not None
    l2, weight, face = lam * problem.factors.l2, design.weight, frozen.features.used
    penalty_hessian = PenaltyHessian(stop_gradient(l2))
    columns = xp.where(face[:, None], design.columns(), 0)

    given = (columns, weight, l2), (frozen.design, face, penalty_hessian)

    def hessian(given: tuple, coef: Array) -> Array:
        columns, weight, l2 = given[0]
        return chain_dot(columns, weight[:, None] * columns.T, coef) + l2[:, None] * coef

    def solve(given: tuple, rhs: Array) -> Array:
        design, face, penalty_hessian = given[1]
        return pseudo_solve(design, face, penalty_hessian, rhs, plan.schedule)

    def refine(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The right-hand sides are the rows of X, which have no component in the Hessian's null
        # space. So a slight damping is enough to make the solve safe.
        damped = penalty_hessian.plus((16 + 4 * len(face) ** 0.5) * xp.finfo(lam.dtype).eps)
        remainder, capacities = (
            columns - hessian(given, state[0]),
            plan.schedule.face_capacities(frozen.design, len(face)),
        )
        step = with_face_solver(frozen.design, face, damped, call, remainder, capacities, True)
        return state[0] + step, xp.sum(weight[None, :] * columns * step)

    if differentiable:
        coef = symmetric_solve(hessian, solve, given, columns)
    else:
        coef, df_change = repeat(_REFINEMENTS, refine, (xp.zeros_like(columns), 0 * lam))
        coef = coef * nan_where(~(xp.abs(df_change) < _DF_TOLERANCE), coef)
    target = design.target[:, targets]
    fitted = dot(columns.T, dot(coef, weight[:, None] * target))
    leverage = weight * (plan.form.fit_intercept + xp.sum(columns * coef, axis=0))
    return LooTerms(target - fitted, 1 - leverage)
