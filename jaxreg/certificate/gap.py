"""The duality gap, with the allowance for rounding added."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.certificate.rounding import Point, Rounding, allowance
from jaxreg.designs.interface import LossAt, Smooth
from jaxreg.penalties.interface import Penalty


class Certificate(NamedTuple):
    """What one evaluation of the gradient says about each lane."""

    neg_grad: Array  # (p, lanes)
    rss: Array  # for other losses, the deviance
    objective: Array
    gap: Array
    floor: Array  # the least gap that `allowed_gap` may ask of a fit with a small objective
    violation: Array  # the largest breach of an optimality condition
    noise: Array  # a violation this small may be rounding alone
    l1_norm: Array
    largest: Array
    loss: LossAt | None = None  # unless it is the squared loss

    def allowed_gap(self, tol: Array, total: Array) -> Array:
        """``tol`` of the null objective. A small objective asks for more, or a tiny lam would
        pass with the wrong support."""
        size = xp.abs(self.objective)
        null = xp.where(total > 0, total / 2, size)
        return xp.minimum(tol * null, xp.maximum(xp.sqrt(tol) * size, self.floor))


def certify(design: Smooth, penalty: Penalty, coef: Array, sensitivity: Array) -> Certificate:
    """Bound each lane's distance from the minimum.

    ``sensitivity`` is the trace of the inverse Hessian on the support where a factorisation has
    measured it, and infinite elsewhere.
    """
    neg_grad, rss, explained_terms, loss = design.evaluate(coef)
    nearest, margin = penalty.contact(coef, neg_grad)
    magnitude, violation = xp.abs(coef), neg_grad - nearest
    explained, squares, l1_norm, count, penalty_value, largest, worst = reduce_rows(
        sums=[explained_terms, coef**2, magnitude, coef != 0, penalty.value(coef)],
        maxima=[magnitude, xp.abs(violation)],
    )
    rss = xp.maximum(rss - explained, 0)
    at = Point(coef, violation, margin, rss, penalty_value, l1_norm, worst, loss)
    rounding, objective = Rounding.at(design, penalty, at, squares, count), rss / 2 + penalty_value

    gap, forgiven, l1_value = duality_gap(penalty, at, nearest, rounding)
    if penalty.is_convex:  # The minimum is not below 0.
        gap = xp.where(gap < objective, gap, xp.abs(objective))
    for_rounding = allowance(design, penalty, at, rounding, forgiven, sensitivity, gap)
    has_l1_term = (l1_value > 0) & (not design.has_corner)
    return Certificate(
        neg_grad=neg_grad,
        rss=rss,
        objective=objective,
        gap=gap + for_rounding,
        floor=xp.where(has_l1_term, 0, 2 * for_rounding),
        violation=worst,
        noise=rounding.noise,
        l1_norm=l1_norm,
        largest=largest,
        loss=loss,
    )


def certify_ridge(design: Smooth, penalty: Penalty, coef: Array) -> Certificate:
    """:func:`certify` for the squared loss with ridge, in fewer passes over the coefficients.

    The duality gap is then the violations' squares over the penalty's curvature, and the allowance
    adds their rounding to each. The gap is infinite wherever that says nothing: with a free
    feature, a flat column or a lam of 0.
    """
    factor, lam = penalty.by_feature.l2, penalty.by_lane.l2
    assert factor is not None and lam is not None
    neg_grad, rss, explained_terms, _ = design.evaluate(coef)
    violation, ones = neg_grad - factor[:, None] * lam[None, :] * coef, xp.ones_like(factor)
    squares, weighted = dot(xp.stack([ones, factor]), coef**2)
    violation_squares, twice_penalty = violation**2, lam * weighted
    explained, worst = reduce_rows(sums=[explained_terms], maxima=[violation_squares])
    rss, worst, unused = xp.maximum(rss - explained, 0), xp.sqrt(worst), xp.zeros_like(rss)
    at = Point(coef, violation, unused, rss, twice_penalty / 2, unused, worst, None)
    rounding = Rounding.at(design, penalty, at, squares, xp.full_like(rss, len(coef)))
    # By the triangle inequality, the violations' norm and that of their rounding add up.
    norm = xp.sqrt(dot(1 / factor, violation_squares))
    bound = (norm + rounding.in_gradient * xp.sqrt(xp.sum(1 / factor))) ** 2 / lam
    gap = xp.where(xp.any(penalty.flatness > 0) | xp.isnan(bound), xp.inf, bound)
    objective = (rss + twice_penalty) / 2
    return Certificate(neg_grad, rss, objective, gap, unused, worst, rounding.noise, unused, unused)


def kernel_gap(
    mismatch: Array, solution: Array, lam: Array, size: Array, diagonal: Array, level: Array
) -> Array:
    """Kernel ridge's gap at the dual point ``lam solution``, where ``mismatch`` is the residual of
    its linear equations.

    The allowance covers the product with a matrix of this ``size`` and ``diagonal``, both in the
    mismatch and in the objective, and an intercept whose terms add up to ``level``.
    """
    eps = xp.finfo(solution.dtype).eps
    in_mismatch = 2 * eps * ((size + lam) * xp.linalg.norm(solution, axis=0) + level)
    in_objective = 2 * eps * lam * dot(xp.abs(diagonal), solution**2)
    return (xp.linalg.norm(mismatch, axis=0) + in_mismatch) ** 2 / 2 + in_objective


def duality_gap(
    penalty: Penalty, at: Point, nearest: Array, rounding: Rounding
) -> tuple[Array, tuple[Array, Array], Array]:
    """The dual point is the negative gradient times ``1 - shrinkage``, for the least ``shrinkage``
    that makes it feasible. ``nearest`` is the subgradient that is closest to the gradient.

    A free feature has a dual point only if its gradient is exactly 0, which rounding never gives.
    So violations within the noise are *forgiven*. The second result is what :func:`allowance`
    needs to charge for them. The third is the penalty's L1 part, which shares a reduction here.
    """
    coef, loss, noise = at.coef, at.loss, rounding.noise[None, :]
    forgiven, magnitude = xp.clip(at.violation, -noise, noise), xp.abs(coef)
    dual = nearest + (at.violation - forgiven)
    # Rounding may hide a violation at a kink, unless the gradient is well within its subgradients.
    hidden = xp.where(penalty.smooth_at(coef), 0, rounding.in_gradient[None, :] - at.margin)
    shrinkage, most_hidden = reduce_rows(maxima=[penalty.dual_overshoot(dual), hidden])
    of_penalty, forgiven_cost, l1_value = reduce_rows(
        sums=[
            penalty.fenchel_gap(coef, (1 - shrinkage)[None, :] * dual),
            xp.abs(forgiven) * magnitude,
            penalty.threshold(coef) * magnitude,
        ]
    )
    if loss is None:
        of_loss = shrinkage**2 * at.rss / 2
    else:
        of_loss = loss.slack + xp.fmin(shrinkage * loss.excess, shrinkage**2 * loss.pearson)
        if not loss.has_corner:  # The slopes belong to a rounded predictor.
            eps = xp.finfo(coef.dtype).eps
            of_loss = of_loss + eps / 2 * rounding.in_gradient * (rounding.size + loss.reach)
    return xp.maximum(of_penalty, 0) + of_loss, (forgiven_cost, most_hidden), l1_value
