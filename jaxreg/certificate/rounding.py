"""The allowance for rounding: how far above its minimum an objective may be without showing it."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.hints import stored
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import LossAt, Smooth
from jaxreg.penalties.interface import Penalty

_RESOLVED = 0.01  # sensitivity times eps. A singular Hessian gives about 1/2.


class Point(NamedTuple):
    """What one evaluation of the gradient shows. The first three are by feature and lane."""

    coef: Array
    violation: Array
    margin: Array  # how far the negative gradient lies within the penalty's subgradients
    rss: Array  # for other losses, the deviance
    penalty_value: Array
    l1_norm: Array
    largest_violation: Array
    loss: LossAt | None  # unless it is the squared loss


class Rounding(NamedTuple):
    """For each lane."""

    size: Array  # the norms of the target and the coefficients
    in_gradient: Array  # the error in one entry of the gradient
    noise: Array  # a violation this small may be rounding alone

    @classmethod
    def at(cls, design: Smooth, penalty: Penalty, at: Point, squares: Array, count: Array) -> Self:
        """``squares`` sums the squared coefficients, and ``count`` those that are not 0."""
        eps, loss = xp.finfo(at.coef.dtype).eps, at.loss
        size = terms = design.total + xp.sqrt(squares)  # The first is 0 or 1, and so its own root.
        if loss is not None:
            terms = 1 + loss.mean_curvature * (xp.sqrt(squares) + loss.reach)
        terms = terms + penalty.summation_error(at.coef)
        in_long_sums = 0 if loss is None else loss.summation_error
        noise = stored(eps * (terms * (4 + xp.sqrt(count)) + in_long_sums))
        return cls(size, 2 * eps * terms, noise)


def allowance(
    design: Smooth,
    penalty: Penalty,
    at: Point,
    rounding: Rounding,
    forgiven: tuple[Array, Array],
    sensitivity: Array,
    duality_gap: Array,
) -> Array:
    """The least of three bounds on what the violations within the noise can cost, and then what
    flat directions may hide.

    ``forgiven`` holds those violations' sum, each times its coefficient's size, and the largest
    that may be hidden at a kink.
    """
    eps, (size, in_gradient, noise) = xp.finfo(at.coef.dtype).eps, rounding
    is_within_noise = at.largest_violation <= noise
    most_error = error = xp.minimum(at.largest_violation, noise) + in_gradient
    if at.loss is not None:
        # A steep loss magnifies the rounding in its slopes, but they are still a dual point.
        in_slopes = eps * (at.loss.summation_error + 4 * size)
        in_gradient = xp.minimum(in_gradient, in_slopes)
        error = xp.minimum(most_error, at.largest_violation + in_slopes)

    # The minimiser may lie as far on the other side of 0, which doubles the cost.
    cost, at_kinks = 2 * forgiven[0], forgiven[1]
    by_slope = cost + error * size
    by_curvature = most_error**2 * sensitivity + at_kinks * at.l1_norm
    if at.loss is not None:
        # Along a column with extreme rows, the curvature can end as the loss levels off in them.
        is_flat = (penalty.flatness > 0)[:, None]
        (along_flat,) = reduce_rows(maxima=[xp.where(is_flat, xp.abs(at.violation), 0)])
        by_curvature = by_curvature + 2 * along_flat * size
    # A penalty weaker than the noise can fall along a direction that only damping has curved.
    # A squared loss whose Hessian is far from singular has no such direction.
    is_regular = (sensitivity * eps < _RESOLVED**2) & (at.loss is None)
    by_curvature = by_curvature + xp.where(
        is_regular, 0, xp.minimum(cost, xp.abs(at.penalty_value))
    )
    least = xp.where(is_within_noise & (by_curvature < by_slope), by_curvature, by_slope)
    if (curvature := penalty.least_curvature) is not None:
        by_penalty = _by_penalty(curvature, at, in_gradient, size)
        least = xp.where(is_within_noise, xp.fmin(least, by_penalty), least)

    # Another loss's curvature here says nothing of a tail that an extreme row is about to reach.
    trusted = sensitivity if at.loss is None else xp.full_like(sensitivity, xp.inf)
    # An extreme row's square swallows some of every later term in a Gram matrix's sum.
    in_flat = error + noise if design.holds_gram else error

    def with_hidden_fall() -> Array:
        # This and the gap are squares of slopes along the same directions, and the slopes add up.
        fall = _hidden_fall(penalty, at, trusted, in_flat)
        fall = fall + 2 * xp.sqrt(fall) * xp.sqrt(xp.fmax(duality_gap, 0))
        return least + xp.fmin(fall, xp.abs(at.rss / 2 + at.penalty_value))

    return if_any(penalty.flatness > 0, with_hidden_fall, least)


def _by_penalty(curvature: Array, at: Point, error: Array, size: Array) -> Array:
    """A penalty's own curvature bounds what a violation can hide, however large the minimiser."""
    most = xp.where(at.margin > error[None, :], 0, xp.abs(at.violation) + error[None, :])
    curved, straight = reduce_rows(
        sums=[xp.where(curvature > 0, most**2 / curvature, 0), xp.where(curvature > 0, 0, most)]
    )
    return curved + straight * size


def _hidden_fall(penalty: Penalty, at: Point, sensitivity: Array, error: Array) -> Array:
    """The other bounds take the minimiser to be as large as the fit. It may be far larger, along
    directions so flat that ``error`` hides their slope, unless a factorisation rules that out."""
    inverse_curvature = xp.where(at.margin > error[None, :], 0, penalty.inverse_curvature(at.rss))
    total, at_kinks = reduce_rows(
        [inverse_curvature, xp.where(penalty.smooth_at(at.coef), 0, inverse_curvature)]
    )
    resolved = sensitivity * xp.finfo(at.coef.dtype).eps < _RESOLVED
    return error**2 / 2 * xp.fmin(total, xp.where(resolved, sensitivity + at_kinks, xp.inf))
