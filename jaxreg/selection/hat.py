"""What ridge's hat matrix ``H`` leaves of each row, by a spectrum or by a factorisation."""

from dataclasses import replace
from operator import call
from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import if_any, repeat
from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.linalg import symmetric_solve
from jaxreg.backend.products import chain_dot, dot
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
_SETTLED = 0.01  # the most that the last of them may change the degrees of freedom


class Leftover(NamedTuple):
    """Row i's error when it is left out is ``residual[i] / slack[i]``."""

    residual: Array  # (n, ..., T) in the normal form's units, unweighted
    slack: Array  # (n, ...): 1 less the diagonal of H


class Basis(NamedTuple):
    """Orthonormal directions among the rows, each of which ridge shrinks by its own factor."""

    directions: Array  # (n, k), or 0 where the spectrum is not resolved
    spectrum: Spectrum
    target: Array  # (n, T), less the fit of the free features
    outside: Array  # (n,): the slack at lam = 0
    inverse_root: Array  # (n,): undoes the rows' weights
    interpolates: Array  # at lam = 0
    smallest: Array  # no eigenvalue that matters is below this

    @classmethod
    def of(cls, data: Data, problem: Problem, spectrum: Spectrum, plan: Plan) -> Self:
        rows, design = data.rows, problem.design
        if not design.is_wide:
            design = rows.column_design(problem.features, problem.targets)
        taken = rows.weight * plan.form.fit_intercept
        if data.penalty_factor is not None:
            free = problem.features.used & (spectrum.scale == 0)
            design, spectrum, leverage = if_any(
                free,
                lambda: _without_free(problem, design, free, plan),
                (design, spectrum, xp.zeros_like(taken)),
            )
            taken = taken + leverage

        (scale, values, directions), resolved = spectrum, spectrum.resolved
        if not problem.design.is_wide:
            directions = design.combine(scale[:, None] * directions) * rsqrt(values)[None, :]
        directions = xp.where(resolved[None, :], directions, 0)
        counted = rows.weight > 0
        interpolates = xp.sum(resolved) + xp.sum(taken) > xp.sum(counted) - 0.5
        complete = interpolates | (xp.sum(resolved) == xp.sum(scale > 0))
        return cls(
            directions,
            spectrum,
            design.target,
            xp.where(interpolates, 0, 1 - taken - xp.sum(directions**2, axis=1)),
            xp.where(counted, rsqrt(rows.weight), 0),
            interpolates,
            xp.where(complete, spectrum.least_resolved, 0),
        )

    def leftover(self, lams: Array, targets: Array) -> Leftover:
        """For every pair of a lam and a target."""
        values, target = self.spectrum.values, self.target[:, targets]
        # Where both residual and slack vanish with lam, a tiny lam gives the limit of their ratio.
        tiny = xp.where(self.interpolates, xp.finfo(lams.dtype).eps * self.smallest, 0)
        lams = xp.maximum(lams, xp.nan_to_num(tiny, posinf=0))[None, :]
        left = xp.where(self.spectrum.resolved[:, None], lams / (values[:, None] + lams), 0)
        along = dot(self.directions.T, target)
        beyond = xp.where(self.interpolates, 0, target - dot(self.directions, along))
        within = dot(self.directions, (left[..., None] * along[:, None]).reshape(len(left), -1))
        residual = beyond[:, None] + within.reshape(len(target), lams.size, -1)
        slack = self.outside[:, None] + dot(self.directions**2, left)
        return Leftover(residual * self.inverse_root[:, None, None], slack)

    def exact_rows(self, floor: Array) -> Array:
        """Where the fit interpolates, a slack is a sum of positive terms and may be tiny. The
        exception is a row that the free features fit by themselves, which no direction reaches."""
        return self.interpolates & (xp.sum(self.directions**2, axis=1) > floor)

    def resolves(self, lams: Array, accuracy: Array) -> Array:
        return self.spectrum.resolves(lams + self.smallest, accuracy)


def _without_free(
    problem: Problem, design: ColumnDesign, free: Array, plan: Plan
) -> tuple[ColumnDesign, Spectrum, Array]:
    """The data less its projection on the free features, and the projection's diagonal."""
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
    data: Data, frozen: Problem, lam: Array, targets: Array, plan: Plan, *, is_derived: bool = False
) -> Leftover:
    """For one lam. Scale does not trouble it, but it costs ``n p^2``.

    It is NaN where rounding decides the leverages. It has derivatives only if it ``is_derived``,
    which gives up the directions in which the Hessian is nearly singular.
    """
    problem, design = smooth_rows(data, frozen, plan.form)
    assert problem.factors.l2 is not None
    l2, weight, face = lam * problem.factors.l2, design.weight, frozen.features.used
    bend, columns = PenaltyHessian(stop_gradient(l2)), xp.where(face[:, None], design.columns(), 0)

    given = (columns, weight, l2), (frozen.design, face, bend)

    def hessian(given: tuple, coef: Array) -> Array:
        columns, weight, l2 = given[0]
        return chain_dot(columns, weight[:, None] * columns.T, coef) + l2[:, None] * coef

    def solve(given: tuple, rhs: Array) -> Array:
        design, face, bend = given[1]
        return pseudo_solve(design, face, bend, rhs, plan.schedule)

    def refine(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The columns have no part in a singular direction, so a slight damping is all they need.
        damped = bend.plus((16 + 4 * len(face) ** 0.5) * xp.finfo(lam.dtype).eps)
        left, capacities = (
            columns - hessian(given, state[0]),
            plan.schedule.face_capacities(frozen.design, len(face)),
        )
        step = with_face_solver(frozen.design, face, damped, call, left, capacities, True)
        return state[0] + step, xp.sum(weight[None, :] * columns * step)

    if is_derived:
        coef = symmetric_solve(hessian, solve, given, columns)
    else:
        coef, df_change = repeat(_REFINEMENTS, refine, (xp.zeros_like(columns), 0 * lam))
        coef = coef * nan_where(~(xp.abs(df_change) < _SETTLED), coef)
    target = design.target[:, targets]
    fitted = dot(columns.T, dot(coef, weight[:, None] * target))
    leverage = weight * (plan.form.fit_intercept + xp.sum(columns * coef, axis=0))
    return Leftover(target - fitted, 1 - leverage)
