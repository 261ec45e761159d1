"""The program behind ``optimality``: the KKT conditions at given coefficients."""

from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import for_each, with_capacity
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import top_k
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate, certify
from jaxreg.designs.interface import Design
from jaxreg.exact.constrained import penalty_of
from jaxreg.exact.results import Optimality
from jaxreg.faults import Faults, any_fault, fault_where, nan_where, unless_positive
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem, build_problem
from jaxreg.solvers.hessian import pseudo_solve
from jaxreg.solvers.plan import Plan

# The test of independence is compiled for this many features, and for the largest possible rank.
_SMALL_CAPACITY = 64


class Claim(NamedTuple):
    """Solutions to check, one in each row."""

    coef: Array  # (lanes, p)
    intercept: Array | None  # None means the intercept that is optimal for `coef`
    lam: Array
    l1_ratio: Array
    bound: Array | None  # on the penalty, for a constrained fit
    target: Array  # the column of y that each solution is for


@program("plan", work=lambda data, claims, _, plan: plan.work(data, len(claims.lam)))
def check_claims(data: Data, claims: Claim, tol: Array, *, plan: Plan) -> tuple[Optimality, Faults]:
    data, claims, tol = stop_gradient((data, claims, tol))
    problem = build_problem(data, plan.form)
    return for_each(partial(_check, data, problem, tol, plan), claims)


def _check(
    data: Data, problem: Problem, tol: Array, plan: Plan, claim: Claim
) -> tuple[Optimality, Faults]:
    faults = _faults(problem, claim, tol)
    target, given = claim.target[None], claim.coef[:, None]
    problem = problem._replace(
        design=problem.design.lanes(target),
        targets=jax.tree.map(lambda array: array[target], problem.targets),
        l1_ratio=claim.l1_ratio,
    )
    design, features, unit = problem.design, problem.features, problem.targets.norm[0]
    penalty, eps = problem.elastic_net(claim.lam[None, None]), xp.finfo(given.dtype).eps
    coef = given * features.norm[:, None] / unit
    # Rescaling can move a coefficient off its bound by rounding, so put it back.
    for limit in (penalty.lower, penalty.upper) if penalty.bounded else ():
        coef = xp.where(xp.abs(coef - limit) <= 8 * eps * xp.abs(coef), limit, coef)

    here = certify(design, penalty, coef, xp.full(1, xp.inf, coef.dtype))
    violation = xp.abs(here.neg_grad - penalty.nearest_subgradient(coef, here.neg_grad))
    base, there, gap = _base_of_dual_point(design, penalty, coef, here, plan)
    dual_neg_grad, share = _dual_neg_grad(penalty, base, there)

    rows = data.rows
    slopes = xp.where(features.used[:, None], base * unit / features.norm[:, None], 0)
    residual = problem.targets.centred(rows.Y[:, target]) - dot(features.centred(rows.X), slopes)
    best_intercept = problem.targets.centre[0] - dot(features.centre, claim.coef)
    shift = xp.abs(
        best_intercept - (best_intercept if claim.intercept is None else claim.intercept)
    )
    gap = gap[0] * unit**2 + shift**2 / 2

    factor = xp.ones((), coef.dtype) if data.penalty_factor is None else data.penalty_factor
    left_out = xp.broadcast_to(xp.isinf(factor), len(coef))[:, None]
    breach = xp.abs(coef - penalty.clip(coef)) * unit / features.norm[:, None]
    stationarity, slackness, feasibility = (
        largest[0]
        for largest in reduce_rows(
            maxima=[
                violation * features.norm[:, None] * unit,
                violation * xp.abs(coef) * unit**2,
                xp.where(left_out, xp.abs(given), breach),
            ]
        )
    )
    feasible = feasibility == 0
    if claim.bound is not None:
        sd = features.sd if plan.form.standardize else None
        room = claim.bound - penalty_of(data._replace(l1_ratio=claim.l1_ratio), given, sd)[0]
        unspent = xp.where(claim.lam > 0, claim.lam * xp.abs(room), 0)
        feasibility, slackness = xp.maximum(feasibility, -room), xp.maximum(slackness, unspent)
        feasible = feasible & (room >= -16 * eps * claim.bound)
        gap = gap + unspent

    invalid = any_fault(faults, ())
    nan_if_invalid, gap = nan_where(invalid, gap), xp.where(feasible, gap, xp.inf)
    movable = _movable(penalty, base, dual_neg_grad, there.gap) & ~left_out[:, 0]
    result = Optimality(
        optimal=~invalid & (gap <= here.allowed_gap(tol, design.total)[0] * unit**2),
        unique=~invalid & _independent(design, movable, min(data.X.shape)),
        gap=gap * nan_if_invalid,
        objective=(here.objective[0] * unit**2 + shift**2 / 2) * nan_if_invalid,
        stationarity=xp.maximum(stationarity, shift) * nan_if_invalid,
        feasibility=feasibility * nan_if_invalid,
        slackness=slackness * nan_if_invalid,
        active=claim.coef != 0,
        dual=share * rows.weight * residual[:, 0] * nan_if_invalid,
    )
    return result, faults


def _faults(problem: Problem, claim: Claim, tol: Array) -> Faults:
    targets = problem.design.total.shape
    faults = {
        message: xp.broadcast_to(found, targets)[claim.target]
        for message, found in problem.faults.items()
    }
    faults |= unless_positive("lam", claim.lam, or_zero=True)
    faults |= unless_positive("tol", tol, or_zero=True)
    mixes = (claim.l1_ratio >= 0) & (claim.l1_ratio <= 1)
    faults |= fault_where(1, "l1_ratio must lie in [0, 1]", ~mixes)
    finite = xp.all(xp.isfinite(claim.coef))
    if claim.intercept is not None:
        finite = finite & xp.isfinite(claim.intercept)
    if claim.bound is not None:
        faults |= fault_where(0, "bound must not be negative or NaN", ~(claim.bound >= 0))
    return faults | fault_where(4, "fit holds NaN or infinity", ~finite)


def _base_of_dual_point(
    design: Design, penalty: ElasticNet, coef: Array, here: Certificate, plan: Plan
) -> tuple[Array, Certificate, Array]:
    """Choose the point from which the dual point is built.

    Returns that point, its certificate, and the gap at ``coef``. The point is ``coef`` itself or
    the result of one Newton step from it, whichever gives the smaller gap. An infeasible ``coef``
    is never used. The step matters for an unpenalised feature, whose gradient must be 0 for the
    dual point to be feasible.
    """
    l2 = penalty.curvature(coef)
    slope = here.neg_grad - penalty.nearest_subgradient(coef, here.neg_grad)
    face = penalty.smooth_at(coef)
    step = pseudo_solve(
        design, face[:, 0], PenaltyHessian(l2[:, 0]), xp.where(face, slope, 0), plan.schedule
    )
    moved = penalty.clip(xp.clip(coef + step, *penalty.piece(coef, step)))
    there = certify(design, penalty, moved, xp.full_like(here.gap, xp.inf))
    # The decrease in the objective, in a form that does not cancel.
    decrease = ((here.neg_grad + there.neg_grad) / 2 - l2 * (coef + moved) / 2) * (moved - coef)
    decrease = decrease + penalty.l1 * (xp.abs(coef) - xp.abs(moved))
    gap = there.gap + xp.maximum(xp.sum(decrease), 0)
    better = (gap < here.gap)[0] | xp.any(coef != penalty.clip(coef))
    return jax.tree.map(partial(xp.where, better), (moved, there, gap), (coef, here, here.gap))


def _dual_neg_grad(penalty: ElasticNet, coef: Array, found: Certificate) -> tuple[Array, Array]:
    """The negative gradient at the dual point, and the factor that scales the residual to it."""
    violation = found.neg_grad - penalty.nearest_subgradient(coef, found.neg_grad)
    neg_grad = found.neg_grad - xp.clip(violation, -found.noise[0], found.noise[0])
    share = 1 - reduce_rows(maxima=[penalty.dual_overshoot(neg_grad)])[0][0]
    return share * neg_grad, share


def _movable(penalty: ElasticNet, coef: Array, neg_grad: Array, gap: Array) -> Array:
    """Which coefficients could differ between two solutions.

    All solutions have the same gradient, and it lies within ``sqrt(2 gap)`` of the gradient at the
    dual point. Suppose that this whole range lies inside the penalty's subdifferential at a kink or
    a bound. Then the coefficient is at that kink or bound in every solution. A coefficient with an
    L2 term is also the same in every solution.
    """
    reach = xp.sqrt(2 * gap[0])
    low, high = penalty.subgradients(coef)
    held = (low < neg_grad - reach) & (neg_grad + reach < high)
    return (~held & (penalty.l2 == 0))[:, 0]


def _independent(design: Design, chosen: Array, most: int) -> Array:
    """Whether the chosen columns are linearly independent by more than rounding error.

    The loss is then strictly convex in their coefficients.
    """

    def at(capacity: int) -> Array:
        on, members = top_k(chosen.astype(xp.float32), capacity)
        gram = xp.where(xp.outer(on, on) > 0, design.subgram(members), xp.diag(1 - on))
        values = xp.linalg.eigvalsh(gram)
        return values[0] > 16 * xp.finfo(values.dtype).eps * values[-1]

    count = xp.sum(chosen)
    return (count <= most) & with_capacity(count, sorted({min(_SMALL_CAPACITY, most), most}), at)
