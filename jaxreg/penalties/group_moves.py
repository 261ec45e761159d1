"""Gradient steps under a sum of norms, written so that rounding is a share of the move."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.penalties.hessian import group_sums
from jaxreg.penalties.interface import violation_by_step


class GroupMoves(NamedTuple):
    """A :class:`Local`. All but the first two are by feature and lane, in the moves' dtype."""

    exact: Array  # the base
    groups: Array
    coef: Array
    unit: Array  # the direction of the feature's group, or 0
    length: Array  # that group's norm
    slope: Array  # the negative gradient, less the penalty's gradient where it has one
    radius: Array
    is_member: Array  # 1 where the radius is above 0
    is_active: Array  # 1 where the length is above 0
    l2: Array | None

    def prox(self, move: Array, step: Array, last: Array) -> Array:
        reach, move = step * self.radius, move + step * self.slope
        damping = 1 if self.l2 is None else 1 + step * self.l2
        # The point to shrink is `before` along the group's direction, plus the move.
        before = self.length * damping + reach * self.is_active
        rise = self._sums(move * (2 * before * self.unit + move))
        after = xp.sqrt(xp.maximum(before * before + rise, xp.finfo(move.dtype).tiny))
        # Products are quicker than selections in NumPy, and these ones are exact.
        stays, after = (after > reach).astype(move.dtype), xp.maximum(after, reach)
        move = move + reach / after * (self.unit * (rise / (after + before)) - move)
        return move * (stays / damping) - self.coef * (1 - stays)

    def hessian_times(self, move: Array, hessian_product: Array) -> Array:
        return hessian_product if self.l2 is None else hessian_product + self.l2 * move

    def violation(self, move: Array, hessian_product: Array) -> Array:
        return violation_by_step(self, move, hessian_product)

    def moved(self, move: Array) -> Array:
        return xp.where(move == -self.coef, 0, self.exact + move)

    def _sums(self, values: Array) -> Array:
        return group_sums(self.is_member * values, self.groups)
