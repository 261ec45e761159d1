"""The duality gap, with an allowance for rounding. docs/solvers.md derives it."""

from functools import partial
from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.hints import stored
from jaxreg.backend.reductions import any_row, reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import LossAt

_RESOLVED = 0.01  # sensitivity times eps. A singular Hessian gives about 1/2.


class Certificate(NamedTuple):
    """What one evaluation of the gradient says about each lane."""

    neg_grad: Array  # (p, lanes)
    rss: Array  # for other losses, the deviance
    objective: Array
    gap: Array
    floor: Array  # a gap this small says nothing more about the support
    violation: Array  # the largest breach of an optimality condition
    noise: Array  # a violation this small may be rounding alone
    l1_norm: Array
    largest: Array
    loss: LossAt | None = None  # unless it is the squared loss

    @classmethod
    def blank(cls, neg_grad: Array, by_lane: Array) -> Self:
        return cls(neg_grad, **dict.fromkeys(cls._fields[1:-1], by_lane), loss=None)

    def per(self, unit: Array) -> Self:
        """For an objective that is divided by each lane's ``unit``."""
        by_lane = "rss", "objective", "gap", "floor", "violation", "noise"
        scaled = {name: getattr(self, name) / unit for name in by_lane}
        return self._replace(neg_grad=self.neg_grad / unit[None, :], loss=None, **scaled)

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
    eps = xp.finfo(coef.dtype).eps
    neg_grad, rss, less, loss = design.evaluate(coef)
    magnitude = xp.abs(coef)
    nearest, margin = penalty.contact(coef, neg_grad)
    violation = neg_grad - nearest
    explained, squares, l1_norm, count, penalty_value, largest, worst = reduce_rows(
        sums=[less, coef**2, magnitude, coef != 0, penalty.value(coef)],
        maxima=[magnitude, xp.abs(violation)],
    )
    rss = xp.maximum(rss - explained, 0)
    size = xp.sqrt(design.total) + xp.sqrt(squares)
    force = size if loss is None else 1 + loss.mean_curvature * (xp.sqrt(squares) + loss.reach)
    force = force + penalty.blur(coef)
    noise = stored(eps * (force * (4 + xp.sqrt(count)) + (0 if loss is None else loss.blur)))

    # A free feature has a dual point only if its gradient is exactly 0, which rounding never gives.
    # So violations up to `noise` leave the dual point, and are charged for below.
    forgiven = xp.clip(violation, -noise[None, :], noise[None, :])
    dual = nearest + (violation - forgiven)
    # Rounding may hide a breach at a kink, unless the gradient is well within its subgradients.
    overshoot, worst_at_kink = reduce_rows(
        maxima=[
            penalty.dual_overshoot(dual),
            xp.where(penalty.smooth_at(coef), 0, (2 * eps * force)[None, :] - margin),
        ]
    )
    gap, forgiven_cost, l1_value = reduce_rows(
        sums=[
            penalty.fenchel_gap(coef, (1 - overshoot)[None, :] * dual),
            xp.abs(forgiven) * magnitude,
            penalty.threshold(coef) * magnitude,
        ]
    )
    gap = xp.maximum(gap, 0)
    if loss is None:
        gap = gap + overshoot**2 * rss / 2
    else:
        gap = gap + (loss.slack + xp.fmin(overshoot * loss.excess, overshoot**2 * loss.pearson))

    in_sums = 2 * eps * force
    doubt = error = xp.minimum(worst, noise) + 2 * eps * force
    if loss is not None:
        # A steep loss magnifies the rounding in its slopes, but they are still a dual point.
        in_sums = xp.minimum(in_sums, eps * (loss.blur + 4 * size))
        error = xp.minimum(doubt, worst + eps * (loss.blur + 4 * size))
        gap = gap + (0 if loss.has_corner else eps**2 * force * (size + loss.reach))
    forgiven_cost = 2 * forgiven_cost  # the minimiser may lie as far the other side of 0
    by_slope = forgiven_cost + error * size
    by_curvature = doubt**2 * sensitivity + worst_at_kink * l1_norm
    # A penalty weaker than the noise can fall along a direction that only damping has curved.
    by_curvature = by_curvature + xp.minimum(forgiven_cost, xp.abs(penalty_value))
    allowance = xp.where((worst <= noise) & (by_curvature < by_slope), by_curvature, by_slope)
    if penalty.least_curvature is not None:
        by_penalty = _by_penalty(penalty.least_curvature, violation, margin, in_sums, size)
        allowance = xp.where(worst <= noise, xp.fmin(allowance, by_penalty), allowance)
    objective = rss / 2 + penalty_value

    # Another loss's curvature here says nothing of a tail that an extreme row is about to reach.
    lasting = sensitivity if loss is None else xp.full_like(sensitivity, xp.inf)
    # An extreme row's square swallows some of every later term in a Gram matrix's sum.
    swamped = error + noise if design.holds_gram else error
    hidden = partial(_hidden_fall, penalty, coef, margin, rss, lasting, swamped)
    hidden_fall = if_any(any_row(penalty.flatness > 0), hidden, xp.zeros_like(error))
    allowance = allowance + xp.fmin(hidden_fall, xp.abs(objective))
    owes_support = (l1_value > 0) & (loss is None or not loss.has_corner)
    if penalty.is_convex:  # the minimum is not below 0
        gap = xp.where(gap < objective, gap, xp.abs(objective))
    return Certificate(
        neg_grad=neg_grad,
        rss=rss,
        objective=objective,
        gap=gap + allowance,
        floor=xp.where(owes_support, 0, 2 * allowance),
        violation=worst,
        noise=noise,
        l1_norm=l1_norm,
        largest=largest,
        loss=loss,
    )


def _by_penalty(
    curvature: Array, violation: Array, margin: Array, error: Array, size: Array
) -> Array:
    """A penalty's own curvature bounds what a breach can hide, however large the minimiser is."""
    breach = xp.where(margin > error[None, :], 0, xp.abs(violation) + error[None, :])
    curved, straight = reduce_rows(
        sums=[xp.where(curvature > 0, breach**2 / curvature, 0), xp.where(curvature > 0, 0, breach)]
    )
    return curved + straight * size


def _hidden_fall(
    penalty: Penalty, coef: Array, margin: Array, rss: Array, sensitivity: Array, error: Array
) -> Array:
    """The usual allowance is at the size of ``coef``. The minimiser may be far larger, along
    directions so flat that ``error`` hides their slope, unless a factorisation rules that out."""
    held = margin > error[None, :]
    compliance = xp.where(held, 0, penalty.compliance(rss))
    total, at_kinks = reduce_rows([compliance, xp.where(penalty.smooth_at(coef), 0, compliance)])
    resolved = sensitivity * xp.finfo(coef.dtype).eps < _RESOLVED
    return error**2 / 2 * xp.fmin(total, xp.where(resolved, sensitivity + at_kinks, xp.inf))
