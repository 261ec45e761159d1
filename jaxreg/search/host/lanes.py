"""The penalty at one lam, as Newton steps see it: on plain vectors over a working set."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.hessian import PenaltyHessian

Edges = tuple[np.ndarray, np.ndarray]
"""For each coefficient, the length of step at which it meets a kink or a bound, and its value."""

_HUGE = 1e300
_ENTERING_LENGTH = 1e-3  # of its violation: a group this short is stiff across its own direction


class LanePenalty(Protocol):
    is_off: bool  # whether lam is 0
    is_curved: bool  # whether its Hessian changes from one point to the next
    is_straight: bool  # whether that Hessian is 0

    @property
    def least_threshold(self) -> float:
        """The smallest slope at a kink, or 1 if that is less."""

    def violation(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        """How far the loss's negative gradient is from the penalty's nearest subgradient."""

    def smooth_at(self, coef: np.ndarray) -> np.ndarray:
        """Which coefficients are off every kink and bound."""

    def free_at(self, coef: np.ndarray) -> np.ndarray:
        """The places of those that are also unpenalised."""

    def score(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        """Above 1 for a coefficient that should enter. A group's members tie."""

    def hessian(self, coef: np.ndarray, violation: np.ndarray) -> PenaltyHessian | None:
        """The Hessian, unless it is 0."""

    def edges(self, coef: np.ndarray, violation: np.ndarray, step: np.ndarray) -> Edges | None:
        """None if the whole step meets none. One at a kink leaves it towards its violation."""

    def change(self, coef: np.ndarray, new: np.ndarray) -> float: ...


def lanes_of(penalty: Any) -> Callable[[int], LanePenalty]:
    """From a lane's number to its penalty."""
    if not is_plain_net(penalty):
        return lambda lane: AnyPenalty(penalty.lanes(np.array([lane])))
    is_off: Any = penalty.is_off.tolist()
    l1, l2 = net_strengths(penalty)
    has_l2, free = set(np.flatnonzero(l2.any(axis=1)).tolist()), np.flatnonzero(penalty.is_free)
    return lambda lane: Net(l1[lane], l2[lane] if lane in has_l2 else None, free, is_off[lane])


def highest_scores(penalty: Any, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
    """Each feature's highest score in any lane. That of a feature in use means nothing."""
    if not is_plain_net(penalty) or penalty.by_feature.l1 is None:
        return penalty.score(coef, neg_grad).max(axis=1)
    sizes = np.abs(neg_grad.T, order="C")
    sizes /= np.maximum(penalty.by_lane.l1, 1 / _HUGE)[:, None]
    return sizes.max(axis=0) / np.maximum(penalty.by_feature.l1, 1 / _HUGE)


def is_plain_net(penalty: Any) -> bool:
    return type(penalty) is ElasticNet and not penalty.bounded


def net_strengths(penalty: Any) -> tuple[np.ndarray, np.ndarray]:
    """A plain elastic net's two strengths, each with a row for every lane."""
    l1, l2 = strengths = np.empty((2, len(penalty.is_off), len(penalty.flatness)))
    strengths[0].T[:], strengths[1].T[:] = penalty.l1, penalty.l2
    return l1, l2


def net_violation(coef: np.ndarray, neg_grad: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """A coefficient that is not 0 pushes the subgradient to the end that has its sign."""
    return neg_grad - np.minimum(np.maximum(neg_grad + _HUGE * coef, -l1), l1)


class Net:
    """The elastic net without bounds, in as few calls of NumPy as can be."""

    is_curved = False

    def __init__(
        self, l1: np.ndarray, l2: np.ndarray | None, free: np.ndarray, is_off: bool
    ) -> None:
        self.l1, self.l2, self.free, self.is_off = l1, l2, free, is_off
        self.is_straight, self._is_kinked = l2 is None, l1 > 0

    @property
    def least_threshold(self) -> float:
        return self.l1.min(where=self._is_kinked, initial=1)

    def violation(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        if self.l2 is not None:
            neg_grad = neg_grad - self.l2 * coef
        return net_violation(coef, neg_grad, self.l1)

    def smooth_at(self, coef: np.ndarray) -> np.ndarray:
        return coef.astype(bool) | ~self._is_kinked

    def free_at(self, coef: np.ndarray) -> np.ndarray:
        return self.free

    def score(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        return np.abs(neg_grad) / self.l1

    def hessian(self, coef: np.ndarray, violation: np.ndarray) -> PenaltyHessian | None:
        return None if self.l2 is None else PenaltyHessian(self.l2)  # type: ignore[arg-type]

    def edges(self, coef: np.ndarray, violation: np.ndarray, step: np.ndarray) -> Edges | None:
        crosses = ((coef + step) * np.where(coef, coef, violation) < 0) & self._is_kinked
        if not np.count_nonzero(crosses):
            return None
        return np.where(crosses, -coef / step, np.inf), np.zeros(len(coef))

    def change(self, coef: np.ndarray, new: np.ndarray) -> float:
        change = self.l1.dot(np.abs(new) - np.abs(coef))
        return change if self.l2 is None else change + self.l2.dot((new - coef) * (new + coef)) / 2


class AnyPenalty:
    """Any penalty with one lane, through the methods that the compiled search uses."""

    def __init__(self, penalty: Any) -> None:
        self.penalty, self.is_curved = penalty, penalty.is_curved
        self.is_off = bool(penalty.is_off[0])
        self.is_straight = penalty.is_sparse and not penalty.is_curved

    @cached_property
    def least_threshold(self) -> float:
        thresholds = np.asarray(self.penalty.threshold(np.ones((len(self.penalty.flatness), 1))))
        return thresholds.min(where=thresholds > 0, initial=1)

    def violation(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        return neg_grad - self.penalty.nearest_subgradient(coef[:, None], neg_grad[:, None])[:, 0]

    def smooth_at(self, coef: np.ndarray) -> np.ndarray:
        return self.penalty.smooth_at(coef[:, None])[:, 0]

    def free_at(self, coef: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.smooth_at(coef) & self.penalty.is_free)

    def score(self, coef: np.ndarray, neg_grad: np.ndarray) -> np.ndarray:
        return self.penalty.score(coef[:, None], neg_grad[:, None])[:, 0]

    def hessian(self, coef: np.ndarray, violation: np.ndarray) -> PenaltyHessian | None:
        near = np.where(coef, coef, _ENTERING_LENGTH * violation)
        return self.penalty.hessian(near[:, None]).lane(0)

    def edges(self, coef: np.ndarray, violation: np.ndarray, step: np.ndarray) -> Edges | None:
        room, edge = self.penalty.room(coef[:, None], violation[:, None], step[:, None])
        return (room[:, 0], edge[:, 0]) if np.count_nonzero(room <= 1) else None

    def change(self, coef: np.ndarray, new: np.ndarray) -> float:
        return self.penalty.change(coef[:, None], new[:, None]).sum()
