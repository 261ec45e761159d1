"""The elastic net at one lam: Newton steps on the features in use, which enter and leave.

With the signs of those features fixed, the objective is smooth. A step that would change a sign
stops where that coefficient reaches 0, and the feature leaves. A feature enters when its gradient
exceeds its penalty.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from jaxreg.search.smooth import SmoothPart

_JITTER = 1e-13  # lets a singular Hessian factorise; its long step then ends at a sign change
_SHARED_AMONG_THREADS = 128  # features, from which OpenBLAS factorises on several threads
_ROUNDING = 2e-15  # a gradient this small, for each unit of the coefficients, is noise


class Stop(NamedTuple):
    """When a fit is good enough to be offered for proof."""

    gap: float
    accuracy: float  # the next Newton step, as a share of the largest coefficient
    most_steps: int


class Found(NamedTuple):
    n_steps: int
    is_reached: bool  # False if the search gave up


class ActiveSet:
    """The search's state, which carries over from one lam to the next."""

    def __init__(self, smooth: SmoothPart, coef: np.ndarray, l1_factor: np.ndarray) -> None:
        """A feature with a factor of 0 is free: it is always active, and may change its sign. One
        with an infinite factor never is."""
        self.smooth, self.coef = smooth, coef
        self.neg_grad = smooth.move_to(coef)
        self.active = np.flatnonzero((l1_factor == 0) | ((coef != 0) & (l1_factor < np.inf)))
        self.sign = np.where(l1_factor == 0, 0, np.sign(coef))[self.active]
        self._hessian = np.empty((0, 0))  # of the active features, and some that may join them
        self._places = np.full(len(coef), -1)  # of each feature in that, or -1
        self._factor: np.ndarray | None = None  # Cholesky's, for the active features

    def guess(self, coef: np.ndarray) -> None:
        """Start the next lam from these coefficients, except where they change a sign."""
        values = coef[self.active]
        self.coef[self.active] = np.where(values * self.sign < 0, self.coef[self.active], values)
        self.neg_grad = self.smooth.move_to(self.coef)

    def minimise(self, l1: np.ndarray, l2: np.ndarray | None, stop: Stop) -> Found:
        """For these strengths on each feature of the working set.

        A *breach* is the objective's gradient in an active feature. An *excess* is how far an
        inactive feature's gradient exceeds its L1 strength. At the minimum neither is above 0.
        """
        self._l1, self._l2 = l1, l2
        if l2 is not None:
            self._factor = None
        gap, last_breach = stop.gap, np.inf
        if self.smooth.needs_relative_breach and stop.accuracy < 1:
            gap *= l1.min(where=l1 > 0, initial=1)
        for n_steps in range(stop.most_steps + 1):
            downhill = self._downhill()
            breach = _largest(np.abs(downhill))
            excess = np.abs(self.neg_grad) - l1
            excess[self.active] = 0
            size = 1 + blas.dasum(self.coef)
            enough = max(gap / size, _ROUNDING * size)

            # A column's gradients sum to 0 over the classes, so one can carry the others' errors.
            least_excess = self.smooth.n_classes * max(enough, 2 * breach)
            is_growing = _largest(excess) > least_excess
            if is_growing:
                self._enter(excess, least_excess)
                downhill = self._downhill()
            elif breach > enough and self._is_stale(breach / last_breach):
                self._forget_hessian()
            if len(self.active) > self.smooth.most_active:
                break
            if (step := self._newton_step(downhill)) is None:
                break

            if breach <= enough and not is_growing:
                error = _largest(np.abs(step))
                if error <= stop.accuracy * _largest(np.abs(self.coef)) + 10 * _ROUNDING:
                    return Found(n_steps, True)
                if breach >= last_breach / 2:  # Rounding has stopped it on a singular support.
                    break
            is_same_support = self._advance(step, downhill) and not is_growing
            last_breach = max(breach, _ROUNDING) if is_same_support else np.inf
        return Found(n_steps, False)

    def _is_stale(self, share_left: float) -> bool:
        """Whether the last step left so much of the gradient that a new Hessian would pay.

        The more features are active, the more a Hessian costs beside a step.
        """
        limit = min(max(len(self.active) / self.smooth.most_active, 0.05), 0.3)
        return share_left > limit and not self.smooth.is_quadratic

    def polished(self) -> np.ndarray:
        """With one exact Newton step on the free features: the proof needs their gradient at 0."""
        free, coef = self.active[self.sign == 0], self.coef.copy()
        if np.count_nonzero(self.neg_grad[free]):
            hessian = self.smooth.hessian(free) + _JITTER * np.eye(len(free))
            _, step, failure = lapack.dposv(hessian, self.neg_grad[free])
            coef[free] += 0 if failure else step
        return coef

    def _downhill(self) -> np.ndarray:
        """The objective's negative gradient in the active features."""
        active = self.active
        downhill = self.neg_grad[active] - self._l1[active] * self.sign
        return downhill if self._l2 is None else downhill - self._l2[active] * self.coef[active]

    def _enter(self, excess: np.ndarray, least: float) -> None:
        """Only the most urgent enter at once, since correlated ones would push each other out."""
        new, count = (excess > least).nonzero()[0], len(self.active)
        room = max(min(4 + count // 4, self.smooth.rank - 2 - count), 1)
        if len(new) > 1:
            new = new[np.argsort(-excess[new])[:room]]
            # All the classes of a column together could drift, so they enter one at a time.
            if self.smooth.n_classes > 1:
                new = new[np.unique(new // self.smooth.n_classes, return_index=True)[1]]
        self.active = np.concatenate([self.active, new])
        self.sign = np.concatenate([self.sign, np.sign(self.neg_grad[new])])
        self._factor = None

    def _forget_hessian(self) -> None:
        self._places, self._factor = np.full(len(self.coef), -1), None

    def _form_hessian(self) -> None:
        urgency = np.abs(self.neg_grad) / self._l1
        urgency[self.active] = np.inf
        count = len(urgency) if self.smooth.is_quadratic else 3 * len(self.active) // 2 + 16
        features = np.sort(np.argsort(-urgency)[:count])
        self._hessian, self._places = self.smooth.hessian(features), np.full(len(urgency), -1)
        self._places[features] = np.arange(len(features))

    def _newton_step(self, downhill: np.ndarray) -> np.ndarray | None:
        """None if the Hessian does not factorise."""
        if len(downhill) == 0:
            return downhill
        if self._factor is None:
            if _largest(-self._places[self.active]) > 0:
                self._form_hessian()
            places = self._places[self.active]
            matrix = self._hessian.take(places, axis=0).take(places, axis=1)
            l2 = 0 if self._l2 is None else self._l2[self.active]
            matrix.ravel()[:: len(matrix) + 1] += _JITTER + l2
            if (factor := _cholesky(matrix)) is None:
                return None
            self._factor = factor
        return lapack.dpotrs(self._factor, downhill)[0]

    def _advance(self, step: np.ndarray, downhill: np.ndarray) -> bool:
        """Minimise the quadratic model over the present signs. True if no feature left."""
        target = self.coef.copy()
        target[self.active] = 0
        active, sign = self.active, self.sign
        values = self.coef[self.active]
        while np.count_nonzero(crosses := (values + step) * self.sign < 0):
            reach = np.where(crosses, -values / step, np.inf)
            length = reach.min()
            stays = reach > length
            values, downhill = (values + length * step)[stays], (1 - length) * downhill[stays]
            self.active, self.sign, self._factor = self.active[stays], self.sign[stays], None
            found = self._newton_step(downhill)
            step = 0 * downhill if found is None else found
        target[self.active] = values + step

        length = self.smooth.step_length(target - self.coef)
        if length < 1:  # Features that were to leave have then not reached 0.
            target = self.coef + length * (target - self.coef)
            stays = (target[active] != 0) | (sign == 0)
            self.active, self.sign = active[stays], sign[stays]
            self._forget_hessian()
        self.coef, self.neg_grad = target, self.smooth.move_to(target)
        return len(self.active) == len(active)


def _largest(values: np.ndarray) -> float:
    """On a short array this takes a fraction of the time that ``max`` does."""
    return values[values.argmax()] if len(values) else 0.0


def _cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The upper factor, in LAPACK's layout.

    NumPy and SciPy each have a pool of threads, and the idle one spins. So SciPy's routine, which
    is quicker to call, gets only matrices too small to be shared among threads.
    """
    if len(matrix) < _SHARED_AMONG_THREADS:
        factor, failure = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return None if failure else factor
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None
