"""Null fits, and the tests for a missing optimum, for a loss other than least squares."""

from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.way import xp
from jaxreg.penalties.confined import Confined
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.glm import Glm
from jaxreg.problem.glm_form import GlmProblem, any_class, by_target
from jaxreg.problem.normal_form import Form, lane_targets
from jaxreg.problem.status import Status
from jaxreg.solvers.goal import Solution
from jaxreg.solvers.null import (
    Exactly,
    NullFit,
    may_have_free,
    null_at,
    only_free_penalty,
)


def null_fit(
    problem: GlmProblem, data: Data, form: Form, fit_free: Exactly, exactly: Exactly
) -> tuple[GlmProblem, NullFit]:
    """As :func:`null.null_fit`. A loss with a corner keeps the null fit's multipliers."""
    glm, (only_free, coef) = problem.design, only_free_penalty(problem.inner)
    recedes = xp.zeros(len(glm.unit), bool)
    inexact = glm.loss.has_classes and data.offset is not None
    if may_have_free(data, form) or only_free.bounded or inexact or glm.loss.has_corner:
        coef, recedes, slopes = fit_free(glm, only_free, coef, ~recedes)
        if slopes is not None:
            glm = glm.with_loss(glm.loss.rounded(slopes, glm.unit))
    # Whether there is an optimum depends on what a penalty leaves free, and not on its strength.
    if (even := problem.penalty(xp.ones_like(glm.unit)[None]).with_even_strength()) is not None:
        start = even.clip(xp.zeros_like(coef))
        recedes = recedes | _recedes(glm, even, start, xp.ones_like(recedes), exactly)
    recedes = recedes & ~_is_boxed(only_free, glm)
    if form.fit_intercept:
        lacking = glm.loss.lacks_intercept(by_target(glm.loss, glm.y), glm.weight)
        recedes = recedes | any_class(lacking, glm.y)
    neg_grad = glm.neg_grad(glm.predictor(coef))
    if glm.loss.has_corner:
        # At exactly lam_max the minimisers form a segment, and rounding would drift along it.
        neg_grad = glm.neg_grad_of(glm.loss.corner[0]) * (1 + xp.sqrt(xp.finfo(coef.dtype).eps))
    null = null_at(problem.inner, coef, xp.where(problem.targets.used[None, :], neg_grad, 0))
    return problem._replace(inner=problem.inner._replace(design=glm)), null._replace(
        recedes=recedes
    )


def with_missing_optima(
    problem: GlmProblem,
    lams: Array,
    null: NullFit,
    solution: Solution,
    tol: Array,
    by_newton: bool,
    exactly: Exactly,
) -> Solution:
    """Marks the lanes whose objective falls for ever, where the search could not tell."""
    penalty, targets, coef = problem.penalty(lams), lane_targets(lams), solution.coef
    glm, status = problem.design.lanes(targets), solution.status
    recedes = status == Status.NO_OPTIMUM
    if not by_newton:
        start = penalty.clip(null.coef[:, targets])
        recedes = recedes | _recedes(glm, penalty, start, lams.ravel() == 0, exactly)
    if not penalty.is_convex and glm.may_recede:
        recedes = recedes | _recedes_unchecked(glm, penalty, coef, tol, exactly)
    # Within a box there is an optimum, but rounding hides the slope long before the bounds.
    ending = xp.where(_is_boxed(penalty, glm), Status.STALLED, Status.NO_OPTIMUM)
    # A penalty stops every direction but the free features', which the null fit has tried.
    assert null.recedes is not None
    status = xp.where(null.recedes[targets], Status.NO_OPTIMUM, xp.where(recedes, ending, status))
    return solution._replace(status=status)


def _is_boxed(penalty: Penalty, glm: Glm) -> Array:
    """For each lane, whether every coefficient but the intercepts has two finite bounds."""
    if not penalty.bounded:
        return xp.zeros((), bool)
    return xp.all(xp.isfinite(xp.asarray(penalty.upper - penalty.lower))[glm.n_classes :], axis=0)


def _recedes_unchecked(
    glm: Glm, penalty: Penalty, coef: Array, tol: Array, exactly: Exactly
) -> Array:
    """Whether the loss falls for ever along the coefficients whose penalty has levelled off.

    Far out on a flat tail every gradient is tiny, so a path can pass for converged there. Whether
    a loss falls for ever does not depend on the start, so those coefficients are fitted from 0.
    """
    slope = xp.abs(penalty.slope(coef, xp.sign(coef)))
    is_level = ((coef != 0) & (slope * xp.abs(coef) <= tol)) | penalty.is_free[:, None]
    curvature = glm.loss.curvature(glm.predictor(coef), glm.y) * glm.weight[:, None, None]
    on_tail = (curvature * (glm.unit**2 / glm.scale)[None, None, :] < tol) & (glm.weight > 0)[
        :, None, None
    ]
    in_doubt = xp.any(on_tail, axis=(0, 1))
    in_doubt = in_doubt & xp.any(is_level & ~penalty.is_free[:, None], axis=0)
    by_lane = penalty.by_lane._replace(l1=xp.zeros_like(glm.unit), l2=None)
    held = ~(is_level & in_doubt[None, :])
    confined = Confined(penalty.by_feature._replace(l2=None), by_lane, penalty.flatness, held)
    start = confined.clip(xp.zeros_like(coef))
    return in_doubt & _recedes(glm, confined, start, in_doubt, exactly)


def _recedes(glm: Glm, penalty: Penalty, start: Array, wanted: Array, exactly: Exactly) -> Array:
    """Gradient steps cannot tell a missing optimum from a distant one, so Newton's are asked."""
    never = xp.zeros_like(wanted)
    if not glm.may_recede:
        return never
    return if_any(wanted, lambda: exactly(glm, penalty, start, wanted).recedes, never)
