"""Solves a few lams of a block roughly, one at a time, and the rest together between them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxreg.search.host.active_set import ActiveSet
from jaxreg.search.host.between import MOST_ROUNDS, Anchors, search_between
from jaxreg.search.host.class_shifts import curve_class_shifts
from jaxreg.search.host.goals import Stop
from jaxreg.search.host.lanes import Net, net_strengths

FEWEST_STEPS = 10 * MOST_ROUNDS  # that a lane must be allowed, so that these need not be counted
_FIRST_STRIDE, _SHORTEST_STRIDE, _LONGEST_STRIDE = 12, 6, 25  # lams from one anchor to the next
_MOVE = 0.6  # in the predictor between two anchors, over which the Hessian is nearly linear
_ROUGH = 1e-2  # the violation that an anchor may have, as a share of the L1 strength
_NEARLY_ACTIVE = 0.97  # of its threshold: a feature with this gradient at an anchor is a candidate
_TINY = 24  # candidates, up to which all the lanes share each step, and not just neighbours
_POWER = 0.3  # A likelihood's path is nearest to straight in about this power of lam.


class _Anchor(NamedTuple):
    """Or several, along a first axis."""

    place: Any  # among the lams
    coef: np.ndarray
    neg_grad: np.ndarray
    hessian: np.ndarray  # the loss's


def search_by_anchors(
    search: ActiveSet, penalty: Any, lams: np.ndarray, stop: Stop
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a plain elastic net with a lane for each of the falling ``lams``.

    Returns each lane's coefficients, its number of steps, and whether it has converged.
    """
    (l1, l2), free, smooth = net_strengths(penalty), np.flatnonzero(penalty.is_free), search.smooth
    coef, n_steps, is_reached = np.empty_like(l1), np.zeros(len(l1), int), np.zeros(len(l1), bool)
    places, points, neg_grads, hessians = _solve_anchors(search, l1, l2, free, stop, n_steps)
    is_candidate = (points != 0) | (np.abs(neg_grads) >= _NEARLY_ACTIVE * l1[places])
    is_candidate[:, 0] = True  # so that there is always one

    position = -(lams ** (1 if smooth.is_quadratic else _POWER))
    blend = np.stack([np.interp(position, position[places], row) for row in np.eye(len(places))], 1)
    is_tiny = np.count_nonzero(is_candidate.any(axis=0)) <= _TINY
    for first, last in [(0, len(places) - 1)] if is_tiny else pairwise(range(len(places))):
        own, lanes = slice(first, last + 1), slice(places[first] + (first > 0), places[last] + 1)
        candidates = np.flatnonzero(is_candidate[own].any(axis=0))
        models = hessians[own].take(candidates, axis=1).take(candidates, axis=2)
        for model, place in zip(models, places[own], strict=True):
            np.einsum("ii->i", model)[...] += l2[place, candidates]
            if smooth.ignores_class_shift:
                curve_class_shifts(model, candidates, free, smooth.n_classes)
        anchors = Anchors(points[own], candidates, models, blend[lanes, own])
        foreseen = _foreseen(points[own], neg_grads[own], hessians[own], anchors.blend)
        coef[lanes], steps, is_reached[lanes] = search_between(
            smooth.design, l1[lanes], l2[lanes], anchors, foreseen, stop
        )
        n_steps[lanes] += steps
    return coef, n_steps, is_reached


def _solve_anchors(
    search: ActiveSet,
    l1: np.ndarray,
    l2: np.ndarray,
    free: np.ndarray,
    stop: Stop,
    n_steps: np.ndarray,
) -> _Anchor:
    """The first and last lams are anchors. The others lie closer where the predictor moves fast."""
    smooth: Any = search.smooth
    anchors, place, stride = [], 0, _LONGEST_STRIDE if smooth.is_quadratic else _FIRST_STRIDE
    while True:
        net = Net(l1[place], l2[place] if l2[place].any() else None, free, False)
        rough = stop._replace(gap=_ROUGH * max(net.least_threshold, 1e-6), accuracy=1)
        n_steps[place] += search.minimise(net, rough)[0]
        anchors.append(_Anchor(place, search.coef, search.neg_grad, search.face.whole_hessian()))
        if (left := len(l1) - 1 - place) == 0:
            return _Anchor(*map(np.array, zip(*anchors, strict=True)))
        if place and not smooth.is_quadratic:
            move = np.linalg.norm(search.coef - anchors[-2].coef) * smooth.unit
            stride = min(max(stride * _MOVE / (move + 1e-9), _SHORTEST_STRIDE), _LONGEST_STRIDE)
        place += -(-left // max(round(left / stride), 1))


def _foreseen(
    points: np.ndarray, neg_grads: np.ndarray, hessians: np.ndarray, blend: np.ndarray
) -> np.ndarray:
    """The negative gradient at each lane's blend of the points, by cubic Hermite interpolation."""
    moves = np.diff(points, axis=0)[..., None]
    change = np.diff(neg_grads, axis=0)
    at_start, at_end = (change + (end @ moves)[..., 0] for end in (hessians[:-1], hessians[1:]))
    inside = blend[:, :-1] * blend[:, 1:]
    return blend @ neg_grads - inside * blend[:, :-1] @ at_start + inside * blend[:, 1:] @ at_end
