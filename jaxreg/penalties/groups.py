"""Features that enter and leave together."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxreg.arrays import is_traced
from jaxreg.backend.control import repeat
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import max_at, put
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.frames import Names, entry_names
from jaxreg.penalties.elastic_net import ElasticNet, soft
from jaxreg.penalties.group_moves import GroupMoves
from jaxreg.penalties.hessian import PenaltyHessian, group_sums
from jaxreg.penalties.interface import Local, Penalty, outer
from jaxreg.penalties.shape import Shape, Units

_DUAL_NORM_STEPS = 40  # of Newton's method, which passes at least one kink in each


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Group:
    """The group lasso, mixed with ridge by ``l1_ratio``::

        lam sum_g factor_g (l1_ratio ||s_g b_g|| + (1 - l1_ratio) ||s_g b_g||^2 / 2)

    Attributes:
        groups: A concrete label for each column. A group's columns need not be adjacent. A
            series is matched to a frame's columns by name. By default each column of a frame is a
            group, which keeps a category's indicators together.
        factor: A number, one for each label in sorted order, or a dict for some of the labels. By
            default the root of the group's size. 0 leaves a group unpenalised. It may be traced.
    """

    groups: Any = field(default=None, metadata={"static": True})
    factor: Any = None
    _columns: Names | None = field(
        default=None, kw_only=True, repr=False, metadata={"static": True}
    )

    def __post_init__(self) -> None:
        if self.groups is not None and type(self.groups) is not tuple:
            if is_traced(self.groups) or np.ndim(self.groups) != 1:
                raise ValueError("groups must hold a concrete label for each column of X")
            object.__setattr__(self, "_columns", entry_names(self.groups))
            object.__setattr__(self, "groups", tuple(np.asarray(self.groups, object).tolist()))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseGroup(Group):
    """:class:`Group`, with zeros within the groups too.

    In a penalised group, ``factor_g ||s_g b_g||`` becomes ``1 - l1_share`` of itself, plus
    ``l1_share`` of the L1 norm.

    Attributes:
        l1_share: From 0 (the group lasso) to 1 (the lasso). It may be traced.
    """

    l1_share: ArrayLike = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiTask:
    """A feature's coefficients for all targets, or all classes, are one group.

    The targets' losses add up to one problem, as in scikit-learn's ``MultiTaskElasticNet``. So only
    ``coef`` and ``intercept`` end in an axis of targets. ``penalty_factor`` weighs the groups.
    """


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Numbered(Shape):
    """Any of those, once read. Each group's factor is in its members' penalty factors."""

    groups: Array
    l1_share: Array | None
    name: str = field(metadata={"static": True})

    kind = "elastic_net"

    @property
    def title(self) -> str:
        return self.name

    def faults(self) -> Faults:
        if self.l1_share is None:
            return {}
        allowed = (self.l1_share >= 0) & (self.l1_share <= 1)
        return fault_unless(0, "SparseGroup's l1_share must lie in [0, 1]", allowed)

    def bound_faults(self, lower: Array, upper: Array) -> Faults:
        """A bound at 0 leaves a cone, on which a group still shrinks along a straight line."""
        is_cone = ((lower == 0) | (lower == -xp.inf)) & ((upper == 0) | (upper == xp.inf))
        return fault_unless(1, f"{self.title} takes only bounds that are 0 or infinite", is_cone)

    def norms(self, norm: Array, scale: Array, penalised: Array) -> Array:
        """A group's prox needs one unit for all its members. No column's norm then exceeds 1."""
        counted = penalised & (scale > 0)
        size = xp.where(counted, norm / xp.where(counted, scale, 1), 0)
        largest = max_at(xp.zeros_like(size), self.groups, size)[self.groups]
        return xp.where((largest > 0) & (scale > 0), largest * scale, norm)

    def enlarged(self, n_classes: int) -> Self:
        first = xp.pad(self.groups + 1, (1, 0))[:, None] * n_classes
        classes = xp.arange(n_classes, dtype=first.dtype) * (self.name != "MultiTask")
        return replace(self, groups=(first + classes[None, :]).ravel())

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        if net.by_feature.l1 is None:
            return net
        radius, each = net.by_feature.l1, None
        if self.l1_share is not None:
            radius = (1 - self.l1_share) * radius
            each = xp.where(units.factor > 0, self.l1_share * units.size, 0)
        return Grouped(net.by_feature, net.by_lane, net.flatness, self.groups, radius, each)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grouped(Penalty):
    """The sum of the groups' ``||radius b||``, plus an elastic net whose ``l1`` factor is ``each``.

    A group's members have one radius, or 0 if they are free. Only derivatives see them differ.
    """

    groups: Array
    radius: Array  # by feature, as is the next
    each: Array | None

    is_curved = True

    @property
    def _rest(self) -> ElasticNet:
        return ElasticNet(self.by_feature._replace(l1=self.each), self.by_lane, self.flatness)

    @property
    def _radius(self) -> Array:
        return xp.asarray(outer(self.radius, self.by_lane.l1, 0.0))

    @property
    def least_curvature(self) -> Array | None:
        return self._rest.least_curvature

    def features(self, index: Array) -> Self:
        groups = self.groups[index]
        places = put(self.groups, groups, xp.arange(len(index), dtype=groups.dtype))
        each = None if self.each is None else self.each[index]
        part = super().features(index)
        return replace(part, groups=places[groups], radius=self.radius[index], each=each)

    def value(self, coef: Array) -> Array:
        return self._norm_slope(coef) * coef + self._rest.value(coef)

    def value_on(self, coef: Array, side: Array) -> Array:
        return self._norm_slope(coef) * coef + self._rest.value_on(coef, side)

    def change(self, coef: Array, new: Array) -> Array:
        weight = self.radius[:, None]
        both = self._length(weight * coef) + self._length(weight * new)
        rise = _per(weight * (new + coef), both) * (new - coef)
        return self._radius * rise + self._rest.change(coef, new)

    def slope(self, coef: Array, side: Array) -> Array:
        return self._norm_slope(coef) + self._rest.slope(coef, side)

    def threshold(self, direction: Array) -> Array:
        return self._radius + self._rest.l1

    def curvature(self, coef: Array) -> Array:
        return self._rest.curvature(coef)

    def stiffness(self, rss: Array) -> Array:
        return xp.fmax(self._rest.l2, self.threshold(rss) ** 2 / rss[None, :])

    def hessian(self, coef: Array, violation: Array | None = None) -> PenaltyHessian:
        """A group that is about to enter is taken to move as far as its violation."""
        radius, (unit, length) = self._radius, self._heading(coef, violation)
        if violation is not None:  # the two parts would cancel
            length = xp.maximum(length, xp.sqrt(xp.finfo(coef.dtype).eps) * radius)
        across = _per(radius, length)
        return PenaltyHessian(
            self.curvature(coef) + across, xp.sqrt(across) * unit, groups=self.groups
        )

    def room(self, coef: Array, violation: Array, direction: Array) -> tuple[Array, Array]:
        """A group ends where it would pass the plane through 0."""
        unit, _ = self._heading(coef, violation)
        along, length = (group_sums(unit * a, self.groups) for a in (direction, coef))
        room = xp.where((along < 0) & (self._radius > 0), length / -along, xp.inf)
        if self.each is not None or self.bounded:
            room = xp.minimum(room, xp.abs(self._rest.room(coef, violation, direction)[0]))
        return room, xp.zeros_like(coef)

    def smooth_at(self, coef: Array) -> Array:
        return (self._is_active(coef) | (self._radius == 0)) & self._rest.smooth_at(coef)

    def nearest_subgradient(self, coef: Array, neg_grad: Array) -> Array:
        return self.contact(coef, neg_grad)[0]

    def contact(self, coef: Array, neg_grad: Array) -> tuple[Array, Array]:
        radius, norm_slope = self._radius, self._norm_slope(coef)
        nearest, margin = self._rest.contact(coef, neg_grad - norm_slope)
        left = self._members(neg_grad - nearest)
        length, at_kink = self._length(left), ~self._is_active(coef) & (radius > 0)
        nearest = nearest + xp.where(
            at_kink, left * xp.minimum(_per(radius, length), 1), norm_slope
        )
        count = group_sums(xp.ones_like(coef[:, :1]), self.groups)
        within = xp.maximum((radius - length) / xp.sqrt(count), margin)
        return nearest, xp.where(at_kink, within, margin)

    def score(self, coef: Array, neg_grad: Array) -> Array:
        """A group's members tie, so that a working set takes it whole."""
        radius, l1 = self._radius, self._rest.l1
        length = self._length(self._members(soft(self.clip(neg_grad), l1)))
        score = xp.minimum((length + l1) / (radius + l1 + xp.finfo(coef.dtype).eps ** 2), 1e30)
        score = xp.where(self._is_active(coef), xp.inf, score)
        return xp.where(radius > 0, score, self._rest.score(coef, neg_grad))

    def around(self, coef: Array, neg_grad: Array, dtype: DTypeLike, free: Array | bool) -> Local:
        if self.each is not None or self.bounded:
            return super().around(coef, neg_grad, dtype, free)
        radius, (unit, length) = xp.where(free, self._radius, 0), self._heading(coef, None)
        l2 = None if self.by_feature.l2 is None else xp.where(free, self.curvature(coef), 0)
        slope = xp.where(free, neg_grad - radius * unit - self._rest.l2 * coef, 0)
        parts = coef, unit, length, slope, radius, radius > 0, length > 0, l2
        return GroupMoves(
            coef, self.groups, *stored(jax.tree.map(lambda a: a.astype(dtype), parts))
        )

    def prox(self, point: Array, step: Array, last: Array) -> Array:
        return self._shrunk(point, step) / (1 + step * self._rest.l2)

    def dual_overshoot(self, dual: Array) -> Array:
        """With an L1 part this is a bound: the dual ball holds the round one of both radii."""
        radius, rest = self._radius, self._rest
        excess = self._length(self._members(soft(self.clip(dual), rest.l1))) - radius
        share = xp.where((excess > 0) & (rest.l2 == 0), excess / (excess + radius + rest.l1), 0)
        return xp.where(radius > 0, share, rest.dual_overshoot(dual))

    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        best = _per(self._shrunk(dual, 1.0), self.curvature(coef))
        return self.change(best, coef) - dual * (coef - best)

    def entry_lams(self, null: Array, neg_grad: Array, diagonal: Array | None = None) -> Array:
        radius, l1 = self._radius, self._rest.l1
        neg_grad = self.clip(neg_grad)
        scaled = _per(neg_grad, radius)
        if self.each is None:
            return self._length(scaled)

        def step(_: Array, lam: Array) -> Array:
            left = xp.abs(soft(scaled, lam * _per(l1, radius)))
            length = self._length(left)
            fall = 1 + _per(group_sums(left * _per(l1, radius), self.groups), length)
            return lam + (length - lam) / fall

        lams = repeat(_DUAL_NORM_STEPS, step, xp.zeros_like(scaled))
        return xp.where(radius > 0, lams, _per(xp.abs(neg_grad), l1 + 0 * radius))

    def _members(self, values: Array) -> Array:
        return xp.where(self._radius > 0, values, 0)

    def _length(self, values: Array) -> Array:
        squares = group_sums(values * values, self.groups)
        return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))

    def _is_active(self, coef: Array) -> Array:
        return self._length(self.radius[:, None] * coef) > 0

    def _norm_slope(self, coef: Array) -> Array:
        """The norm's gradient, or 0 where it has none."""
        weighted = self.radius[:, None] * coef
        return self._radius * _per(weighted, self._length(weighted))

    def _heading(self, coef: Array, violation: Array | None) -> tuple[Array, Array]:
        way = coef if violation is None else xp.where(self._is_active(coef), coef, violation)
        length = self._length(way := self._members(way))
        return _per(way, length), length

    def _shrunk(self, point: Array, step: Array | float) -> Array:
        point = self.clip(point if self.each is None else soft(point, step * self._rest.l1))
        length, reach = self._length(self._members(point)), step * self._radius
        return xp.where(reach > 0, point * _per(xp.maximum(length - reach, 0), length), point)


def _per(top: Array | float, bottom: Array) -> Array:
    """A quotient that is 0, and has derivatives, where ``bottom`` is 0."""
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)
