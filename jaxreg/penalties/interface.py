"""What solvers may ask of a penalty, which sees only coefficients of shape (features, lanes)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.indexing import take
from jaxreg.backend.way import xp
from jaxreg.penalties.hessian import PenaltyHessian

_HIGHEST_SCORE = 1e30  # finite in float32, and so below that of a feature in use


class Terms(NamedTuple):
    """One factor of each of the penalty's parts. None leaves the part out of the program."""

    l1: Array | None
    l2: Array | None
    lower: Array | None
    upper: Array | None

    @property
    def either(self) -> Array:
        """``l1`` or ``l2``: both are 0 for a free feature, and for no other."""
        factor = self.l2 if self.l1 is None else self.l1
        assert factor is not None
        return factor


class Local(Protocol):
    """The objective as a function of a ``move`` away from some coefficients.

    ``hessian_product`` is the loss's Hessian times the move, by which ``neg_grad`` has fallen.
    """

    def prox(self, move: Array, step: Array, last: Array) -> Array:
        """Finish a gradient step from the move ``last``, which has yet to take the base's slope."""

    def hessian_times(self, move: Array, hessian_product: Array) -> Array: ...

    def violation(self, move: Array, hessian_product: Array) -> Array:
        """The least downhill slope that a subgradient gives."""

    def moved(self, move: Array) -> Array:
        """The coefficients, landing exactly on zeros and bounds."""


@dataclass(frozen=True)
class Penalty(ABC):
    """A penalty on ``lower <= b <= upper``. The defaults suit a convex sum over features.

    Strengths and bounds are each the outer product of a factor per feature and one per lane.
    """

    by_feature: Terms
    by_lane: Terms
    flatness: Array  # by feature, as scaling.flatness gives it

    is_convex: ClassVar[bool] = True
    is_curved: ClassVar[bool] = False  # its pieces are far from quadratic, so Newton steps search
    has_prox: ClassVar[bool] = True  # or only Newton steps are taken

    @abstractmethod
    def value(self, coef: Array) -> Array:
        """Each coefficient's share."""

    @abstractmethod
    def slope(self, coef: Array, side: Array) -> Array:
        """The derivative. ``side`` is each coefficient's sign, and at 0 picks the side."""

    @abstractmethod
    def threshold(self, direction: Array) -> Array | float:
        """The size of the slope that a coefficient meets on leaving 0 that way."""

    @abstractmethod
    def curvature(self, coef: Array) -> Array: ...

    def slope_change(self, coef: Array, trials: Array) -> Array:
        """On the way to ``trials``, which have a last axis more and pass no kink."""
        return self.curvature(coef)[..., None] * (trials - coef[..., None])

    def hessian(self, coef: Array, violation: Array | None = None) -> PenaltyHessian:
        """A Newton step's ``violation`` shows which way a coefficient at a kink will go."""
        return PenaltyHessian(self.curvature(coef))

    @abstractmethod
    def dual_overshoot(self, dual: Array) -> Array:
        """The share of each ``dual`` entry that must go for the conjugate to be finite."""

    @abstractmethod
    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        """``h(coef) + h*(dual) - coef dual`` per coefficient, for a feasible ``dual``."""

    def around(self, coef: Array, neg_grad: Array, dtype: DTypeLike, free: Array | bool) -> Local:
        """For moves in ``dtype``. A feature that is not ``free`` stays put if its product is 0."""
        return _ByProx(
            self, coef, xp.where(free, neg_grad, 0), self.curvature(coef).astype(dtype), free
        )

    def prox(self, point: Array, step: Array, last: Array) -> Array:
        """For the default :meth:`around`. A penalty that is not convex is taken as at ``last``."""
        raise NotImplementedError

    @property
    def jumps(self) -> bool:
        """Whether a stationary point may be improved by :meth:`jump`."""
        return False

    def jump(self, coef: Array, neg_grad: Array, diagonal: Array) -> tuple[Array, Array]:
        """Each coefficient's best value with the others fixed, and what moving there gains."""
        raise NotImplementedError

    def summation_error(self, coef: Array) -> Array | float:
        """For each lane, what sums within :meth:`slope` may lose, in roundings."""
        return 0.0

    def with_even_strength(self) -> "Penalty | None":
        """If more than the free features are unpenalised: a penalty that leaves the same
        directions free, and holds all the others about as firmly as the loss does."""
        return None

    def stronger(self, factor: Array) -> Self:
        """At each lane's lam times its ``factor``."""
        return self.per(1 / factor)

    @property
    def is_sparse(self) -> bool:
        """Whether a solution needs no more features than there are rows."""
        return False

    @property
    def is_dense(self) -> bool:
        """Whether nothing holds a coefficient still, so that a working set would be all of them."""
        return self.by_feature.l1 is None and not self.bounded

    @property
    def least_curvature(self) -> Array | None:
        """Anywhere, if that can be above 0."""
        return None

    def change(self, coef: Array, new: Array) -> Array:
        """Two near values would cancel, so a short way is taken by its middle's slope."""
        is_short = xp.abs(new - coef) < xp.finfo(coef.dtype).eps ** 0.4 * xp.abs(coef)
        by_slope = self.slope((coef + new) / 2, xp.sign(coef)) * (new - coef)
        return xp.where(is_short, by_slope, self.value(new) - self.value(coef))

    def value_on(self, coef: Array, side: Array) -> Array:
        """:meth:`value`, with the derivatives of that ``side``."""
        return self.value(coef)

    def stiffness(self, rss: Array) -> Array | float:
        """A curvature that the penalty is as good as, for holding the minimiser near."""
        return 0.0

    def features(self, index: Array) -> Self:
        by_feature, flatness = jax.tree.map(
            lambda a: take(a, index), (self.by_feature, self.flatness)
        )
        return replace(self, by_feature=by_feature, flatness=flatness)

    def lanes(self, index: Array) -> Self:
        return replace(self, by_lane=jax.tree.map(lambda a: take(a, index), self.by_lane))

    def per(self, unit: Array) -> Self:
        """The penalty of an objective that is divided by each lane's ``unit``."""
        l1, l2 = jax.tree.map(lambda part: part / unit, self.by_lane[:2])
        return replace(self, by_lane=self.by_lane._replace(l1=l1, l2=l2))

    @property
    def is_free(self) -> Array:
        """For each feature, whether no lam penalises it."""
        return self.by_feature.either == 0

    @property
    def is_off(self) -> Array:
        """For each lane, whether its lam is 0."""
        return xp.equal(sum(part for part in self.by_lane[:2] if part is not None), 0)

    @property
    def lower(self) -> Array | float:
        return outer(self.by_feature.lower, self.by_lane.lower, -xp.inf)

    @property
    def upper(self) -> Array | float:
        return outer(self.by_feature.upper, self.by_lane.upper, xp.inf)

    @property
    def bounded(self) -> bool:
        return self.by_feature.lower is not None

    def clip(self, coef: Array) -> Array:
        return xp.clip(coef, self.lower, self.upper) if self.bounded else coef

    def one_sided_slopes(self, coef: Array) -> tuple[Array, Array]:
        return self.slope(coef, xp.where(coef > 0, 1, -1)), self.slope(
            coef, xp.where(coef < 0, -1, 1)
        )

    def subgradients(self, coef: Array) -> tuple[Array, Array]:
        """The least and the greatest."""
        low, high = self.one_sided_slopes(coef)
        if self.bounded:
            low = xp.where(coef <= self.lower, -xp.inf, low)
            high = xp.where(coef >= self.upper, xp.inf, high)
        return low, high

    def nearest_subgradient(self, coef: Array, neg_grad: Array) -> Array:
        """The subgradient at ``coef`` closest to ``neg_grad``, which at the optimum equals it."""
        return xp.clip(neg_grad, *self.subgradients(coef))

    def contact(self, coef: Array, neg_grad: Array) -> tuple[Array, Array]:
        """:meth:`nearest_subgradient`, and how far ``neg_grad`` lies within the subgradients."""
        low, high = self.subgradients(coef)
        return xp.clip(neg_grad, low, high), xp.minimum(neg_grad - low, high - neg_grad)

    def inverse_curvature(self, rss: Array) -> Array:
        """An error ``e`` in a gradient hides a fall of up to ``e^2 / 2`` times this."""
        return xp.fmin(
            xp.divide(1, xp.asarray(self.stiffness(rss), rss.dtype)), self.flatness[:, None]
        )

    def score(self, coef: Array, neg_grad: Array) -> Array:
        """How near each coefficient is to moving: above 1 if it should, and infinite if it has."""
        score = xp.abs(neg_grad) / (self.threshold(neg_grad) + xp.finfo(coef.dtype).eps ** 2)
        score = xp.where(coef != 0, xp.inf, xp.minimum(score, _HIGHEST_SCORE))
        if not self.bounded:
            return score
        content = self.nearest_subgradient(coef, neg_grad) == neg_grad
        return xp.where(((coef <= self.lower) | (coef >= self.upper)) & content, 0, score)

    def has_kink(self, like: Array) -> Array | bool:
        """At 0."""
        ones = xp.ones_like(like)
        return self.threshold(ones) + self.threshold(-ones) != 0

    def smooth_at(self, coef: Array) -> Array:
        """Which coefficients are off every kink and bound."""
        smooth = (coef != 0) | xp.logical_not(self.has_kink(coef))
        return smooth & (coef > self.lower) & (coef < self.upper) if self.bounded else smooth

    def piece(self, coef: Array, direction: Array) -> tuple[Array, Array]:
        """The ends of the smooth piece that each coefficient is on, or is about to enter."""
        side = xp.where(self.has_kink(coef), xp.where(coef == 0, direction, coef), 0)
        low = xp.maximum(xp.where(side > 0, 0, -xp.inf).astype(coef.dtype), self.lower)
        high = xp.minimum(xp.where(side < 0, 0, xp.inf).astype(coef.dtype), self.upper)
        return low, high

    def room(self, coef: Array, violation: Array, direction: Array) -> tuple[Array, Array]:
        """The length of step at which each coefficient meets a kink or a bound, and that edge."""
        low, high = self.piece(coef, violation)
        edge = xp.where(direction > 0, high, low)
        return xp.where(direction == 0, xp.inf, (edge - coef) / direction), edge

    def entry_lams(self, null: Array, neg_grad: Array, diagonal: Array | None = None) -> Array:
        """For a lam of 1: the lam below which each coefficient leaves the null fit, or else 0."""
        downhill = xp.abs(neg_grad)
        if self.bounded:
            up, down = (null >= 0) & (null < self.upper), (null <= 0) & (null > self.lower)
            downhill = xp.where(xp.where(neg_grad > 0, up, down), downhill, 0)
        resistance = xp.abs(self.slope(null, xp.sign(xp.where(null == 0, neg_grad, null))))
        counted = (resistance > 0) & (downhill > 0)
        unresisted = xp.where((downhill > 0) & ~self.is_free[:, None], xp.inf, 0)
        return xp.where(counted, downhill / xp.where(counted, resistance, 1), unresisted)


class _ByProx(NamedTuple):
    """A :class:`Local` that works in the coefficients' own precision."""

    penalty: Penalty
    coef: Array
    neg_grad: Array
    curvature: Array
    free: Array | bool

    def prox(self, move: Array, step: Array, last: Array) -> Array:
        point = self.coef + (move + step * self.neg_grad)
        new = self.penalty.clip(self.penalty.prox(point, step, self.moved(last)))
        return xp.where(self.free & (step > 0), (new - self.coef).astype(move.dtype), move)

    def hessian_times(self, move: Array, hessian_product: Array) -> Array:
        return hessian_product + self.curvature * move

    def violation(self, move: Array, hessian_product: Array) -> Array:
        return violation_by_step(self, move, hessian_product)

    def moved(self, move: Array) -> Array:
        return landed(self.penalty, self.coef, move)


def violation_by_step(local: Local, move: Array, hessian_product: Array) -> Array:
    """A unit step. Subgradients would magnify the rounding in a small group's direction."""
    return local.prox(move - hessian_product, xp.ones((), move.dtype), move) - move


def outer(by_feature: Array | None, by_lane: Array | None, absent: float) -> Array | float:
    if by_feature is None or by_lane is None:
        return absent
    return by_feature[:, None] * by_lane[None, :]


def landed(penalty: Penalty, coef: Array, move: Array) -> Array:
    """``coef + move``. A move that is the rounded way to 0 or to a bound ends exactly there."""
    new = xp.where(move == -coef.astype(move.dtype), 0, coef + move)
    if penalty.bounded:
        new = xp.where(move <= (penalty.lower - coef).astype(move.dtype), penalty.lower, new)
        new = xp.where(move >= (penalty.upper - coef).astype(move.dtype), penalty.upper, new)
    return xp.where(move == 0, coef, penalty.clip(new))
