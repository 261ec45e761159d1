"""The gap of a problem with hinges.

Any multipliers within their limits put a line under each hinge. With those lines the problem is an
ordinary one, whose certificate bounds its minimum from below.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate, certify
from jaxreg.designs.interface import Evaluation
from jaxreg.problem.lane import Lane, Point

_ROUNDINGS = 64  # Residuals of this size are those of an exact fit.


def certify_hinged(lane: Lane, point: Point) -> Certificate:
    """``neg_grad`` includes the lines' slopes. The gap is infinite if a constraint is broken."""
    hinges, excess = lane.hinges, lane.hinges.excess(point.coef)
    multipliers, value = xp.clip(point.multipliers, hinges.low, hinges.high), hinges.penalty(excess)
    tilted: Any = _Tilted(lane, multipliers, excess, value)
    proof = certify(tilted, lane.penalty, point.coef, xp.full_like(value, xp.inf))
    rounding = hinges.rounding(point.coef)
    is_broken = xp.isinf(hinges.steepest(excess)) & ~(xp.abs(excess) <= rounding)
    gap = xp.where(xp.any(is_broken) | xp.isnan(proof.gap), xp.inf, proof.gap)
    # As with an L1 term, a small objective asks for a small gap, or the knots could be wrong.
    # An exact fit is spared that, since all that is left of its objective is rounding.
    strength = xp.where(xp.isfinite(hinges.high), hinges.high, 0)
    least = (_ROUNDINGS * xp.finfo(gap.dtype).eps) ** 2 + xp.sum(strength * rounding, axis=0)
    floor = xp.where(xp.any(strength > 0), 0, proof.floor)
    floor = xp.where(proof.objective <= least, xp.inf, floor)
    return proof._replace(gap=gap, floor=floor, rss=xp.maximum(proof.rss - 2 * value, 0))


class _Tilted(NamedTuple):
    """The loss and the hinges, as the smooth part of a problem."""

    lane: Lane
    multipliers: Array
    excess: Array
    value: Array  # the hinges' own

    holds_gram = has_corner = False  # type: ignore[misc]

    @property
    def total(self) -> Array:
        return self.lane.glm.total

    def evaluate(self, coef: Array) -> Evaluation:
        hinges, multipliers, excess = self.lane.hinges, self.multipliers, self.excess
        neg_grad, rss, explained_terms, loss = self.lane.glm.evaluate(coef)
        assert loss is not None
        if not hinges.matrix.blocks:
            return Evaluation(neg_grad, rss, explained_terms, loss)
        steepest, eps = hinges.steepest(excess), xp.finfo(coef.dtype).eps
        above_lines = xp.abs((xp.where(xp.isinf(steepest), 0, steepest) - multipliers) * excess)
        # A sum with large multipliers loses more, both in the gradient and in a row's excess. The
        # difference of two equal coefficients is exact.
        sizes = hinges.magnitudes.transposed_dot(xp.abs(multipliers))
        terms = hinges.magnitudes.dot(xp.abs(coef)) + xp.abs(hinges.level)
        slope = xp.where(xp.isinf(steepest), multipliers, steepest)
        in_excess = xp.where(hinges.ties[:, 1:] > 0, 0, eps * xp.abs(slope) * terms)
        loss = loss._replace(
            slack=loss.slack + xp.sum(above_lines + in_excess, axis=0),
            # Shrinking the dual point shrinks the multipliers too, which lowers the lines.
            excess=loss.excess + xp.abs(xp.sum(multipliers * excess, axis=0)),
            pearson=xp.full_like(loss.pearson, xp.inf),
            summation_error=loss.summation_error + 2 * xp.max(sizes, axis=0),
        )
        neg_grad = neg_grad - hinges.matrix.transposed_dot(multipliers)
        return Evaluation(neg_grad, rss + 2 * self.value, explained_terms, loss)
