"""The lasso and least-angle paths, from knot to knot, with a Cholesky factor that grows.

Between knots the active coefficients solve ``G b = Z'y - lam threshold side``, so they and every
gradient are linear in lam.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, qr_delete

from jaxreg.backend.watching import watched
from jaxreg.solvers.knots import Knots

# The inverse Gram matrix's trace is updated by subtraction. It is worked out afresh once it has
# fallen to this share of its peak.
_CANCELLED = 1e-3


class _Event(NamedTuple):
    lam: float
    feature: int
    side: float  # the sign of the feature's negative gradient
    action: int  # 1 adds the feature, -1 drops it, and 0 ends the path


class _Active:
    """The active features, and the upper factor of their Gram matrix, packed column by column."""

    def __init__(self, most: int) -> None:
        self.members, self.side = np.zeros(0, int), np.zeros(0)  # A free feature's side is 0.
        self.inverse_diagonal, self._peak = np.zeros(0), 0.0
        self._most, self._packed = most, np.zeros(most * (most + 1) // 2)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return (
            self._solve_triangular(self._solve_triangular(rhs, transposed=True))
            if len(rhs)
            else rhs
        )

    def add(self, feature: int, side: float, overlap: Any, square: float, eps: float) -> bool:
        """False if the active features already span it, to within rounding."""
        count = len(self.members)
        column = self._solve_triangular(overlap, transposed=True) if count else overlap
        weights, pivot = (
            self._solve_triangular(column) if count else overlap,
            square - column @ column,
        )
        if count == self._most or not pivot > 8 * eps * (1 + weights @ weights):
            return False
        self._packed[len(self._factor) :][: count + 1] = np.append(column, np.sqrt(pivot))
        self.members, self.side = np.append(self.members, feature), np.append(self.side, side)
        self.inverse_diagonal = np.append(self.inverse_diagonal + weights**2 / pivot, 1 / pivot)
        self._peak = max(self._peak, self.inverse_diagonal.sum())
        return True

    def drop(self, feature: int) -> None:
        count, stays = len(self.members), self.members != feature
        place, column = int(stays.argmin()), self.solve(1.0 * ~stays)
        self.inverse_diagonal = (self.inverse_diagonal - column**2 / column[place])[stays]
        upper = lapack.dtpttr(count, self._factor)[0]
        self.members, self.side = self.members[stays], self.side[stays]
        if count == 1:
            return
        upper = qr_delete(np.eye(count, order="F"), upper, place, 1, "col", True, False)[1][:-1]
        self._factor[:] = lapack.dtrttp(upper)[0]
        if not self.inverse_diagonal.sum() > _CANCELLED * self._peak:
            self.inverse_diagonal = np.sum(lapack.dtrtri(upper)[0] ** 2, axis=1)
            self._peak = self.inverse_diagonal.sum()

    @property
    def _factor(self) -> np.ndarray:
        return self._packed[: len(self.members) * (len(self.members) + 1) // 2]

    def _solve_triangular(self, rhs: np.ndarray, transposed: bool = False) -> np.ndarray:
        return blas.dtpsv(len(rhs), self._factor, rhs, trans=transposed)


def follow(design: Any, threshold: Any, most: int, may_drop: bool, max_knots: int) -> Knots:
    """The path of the design's one target, for the penalty ``lam sum(threshold |b|)``.

    ``most`` bounds the design's rank. The lasso ``may_drop`` a feature whose coefficient reaches 0.
    """
    dtype, eps = threshold.dtype, float(np.finfo(threshold.dtype).eps)
    moment, threshold = design.null_neg_grad()[:, 0].astype(float), threshold.astype(float)
    active, event = _Active(most), _Event(float(np.finfo(dtype).max), -1, 0, 1)
    is_barred = np.zeros(len(moment), bool)  # dependent on the active features
    knots: list[tuple] = []

    def coef_at(lam: float) -> np.ndarray:
        members, coef = active.members, np.zeros(len(moment))
        own = active.solve(moment[members] - lam * (active.side * threshold[members]))
        # A tie leaves coefficients that are 0 but for rounding, which may have either sign. At a
        # lam of 0 the certificate cannot detect a wrong sign, but it can detect a 0 in its place.
        size = active.side * own if may_drop else np.abs(own)
        is_zero = (size <= (4 * eps if lam > 0 else -np.sqrt(eps))) & (active.side != 0)
        coef[members] = np.where(is_zero, 0, own)
        return coef

    for _ in watched(itertools.count(), None):
        event = _next_event(design, moment, threshold, active, event, is_barred, may_drop)
        lam, feature, side, action = event
        if action < 0:
            active.drop(feature)
            is_barred[:] = False
        coef = coef_at(lam)
        if action > 0:
            overlap, square = design.overlap(active.members, np.array(feature))
            side *= threshold[feature] > 0
            is_barred[feature] = not active.add(feature, side, overlap.astype(float), square, eps)
            if is_barred[feature] or threshold[feature] == 0:
                continue
        knots.append((lam, coef, feature, action, active.inverse_diagonal.sum()))
        if action == 0 or len(knots) == max_knots:
            break
    types = dtype, dtype, np.int32, np.int32, dtype
    columns = map(np.array, zip(*knots, strict=True), types)
    return Knots._make([*columns, np.int32(len(knots))])


def _next_event(
    design: Any,
    moment: np.ndarray,
    threshold: np.ndarray,
    active: _Active,
    last: _Event,
    is_barred: np.ndarray,
    may_drop: bool,
) -> _Event:
    """The first condition to break on the way to least squares on the active features."""
    members, eps = active.members, float(np.finfo(design.total.dtype).eps)
    final, rate = active.solve(moment[members]), active.solve(active.side * threshold[members])
    explained, gradient_rate = design.apply_sparse(
        members, np.array([final, rate], design.total.dtype)
    )
    final_neg_grad, coef = moment - explained, final - last.lam * rate

    def crossing(breach: np.ndarray, speed: np.ndarray) -> np.ndarray:
        """The lam at which a condition breaks, if at a lam of 0 it has this ``breach``.

        Ties are made exact. Taking the lowest feature first then rules out cycles.
        """
        return np.where(breach < (1 - 16 * eps) * last.lam * speed, breach / speed, last.lam)

    # A column that the active ones span has no final gradient, so it never enters.
    noise = eps * (1 + np.sqrt(coef @ coef + final @ final)) * (2 + np.sqrt(len(members)) / 4)
    side, size = np.sign(final_neg_grad), np.abs(final_neg_grad)
    lams = np.where(
        (size > noise) & ~is_barred, crossing(size, threshold - side * gradient_rate), 0
    )
    if last.feature >= 0 and side[last.feature] == last.side:  # That would undo the last event.
        lams[last.feature] = 0
    lams[members], side[members] = 0, active.side
    if may_drop:
        crosses = active.side * final < -noise * np.sqrt(np.abs(active.inverse_diagonal))
        exits = crossing(-active.side * final, -active.side * rate)
        lams[members] = np.where(crosses & (members != last.feature), exits, 0)
    if not lams[feature := int(lams.argmax())] > 0:
        return _Event(0, -1, 0, 0)
    return _Event(lams[feature], feature, side[feature], -1 if feature in members else 1)
