"""One lam at a time: Newton steps on the features in use, which enter and leave.

Away from the penalty's kinks and bounds, the objective is smooth. A step stops where a coefficient
meets such an *edge*, and that feature leaves. A feature enters when its gradient exceeds its
penalty's slope.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from jaxreg.search.host.face import Face
from jaxreg.search.host.goals import Ending, Stop, has_relative_gap
from jaxreg.search.host.lanes import Edges, LanePenalty, Net, net_violation
from jaxreg.search.host.smooth import SmoothPart

_SUFFICIENT = 0.01  # of the fall that a step's first slope promises
_NEARLY_LEVEL = 0.2  # of that slope: a step that ends no steeper uphill needs no other test
_TRUSTING_STEPS = 15  # after which every step must be seen to lower the objective
_MOST_TRIALS = 60  # of a step's length
_TRIALS_PAST_EDGES = 4  # On a singular face a step can be any number of times too long.
_FLAT = 1e-10  # a violation this small, beside a long Newton step, shows that there is no optimum
_PATIENCE = 3  # steps that gain nothing beyond rounding
_INVISIBLE = 0.01  # of the objective's rounding: a smaller decrease counts only if violations fall
_IDLE_PIVOT = 1 / 16  # A step that changes the face and gains nothing counts as this much of one.


class _Violations(NamedTuple):
    """How far a point is from meeting the optimality conditions."""

    on_face: float  # the largest among the features in use
    off_face: float  # the largest among the others
    outside: np.ndarray  # each of those others', and 0 on the face
    least_to_enter: float
    noise: float  # a violation this small may be rounding alone
    size: float  # 1 plus the coefficients' L1 norm
    has_entrants: bool
    gap_is_met: bool


class _Progress:
    """Counts the steps that gain nothing beyond rounding."""

    def __init__(self) -> None:
        self.last = np.inf  # the violation before the last step, if that kept the face
        self._idle = 0.0

    @property
    def has_stalled(self) -> bool:
        return self._idle >= _PATIENCE

    def record(self, before: _Violations, decrease: float, is_same_face: bool, eps: float) -> None:
        is_invisible = decrease <= _INVISIBLE * eps * before.size
        if is_invisible and before.on_face > self.last / 2:
            self._idle += 1
        elif decrease <= before.noise**2:
            self._idle += 1 if is_same_face else _IDLE_PIVOT
        self.last = max(before.on_face, before.noise) if is_same_face else np.inf


class ActiveSet:
    """The search's state on one working set. It carries over from one lam to the next."""

    def __init__(self, smooth: SmoothPart, size: int, eps: float) -> None:
        self.smooth, self.face = smooth, Face(smooth, size, eps)

    def start_at(self, coef: np.ndarray) -> None:
        self.coef, self.neg_grad = coef, self.smooth.move_to(coef)

    def try_guess(self, penalty: LanePenalty, guess: np.ndarray) -> None:
        """Move towards ``guess`` as far as the edges allow, unless the loss is steep there."""
        before = self.coef
        step = (guess - before) * penalty.smooth_at(before)
        self.start_at(_along(before, step, penalty.edges(before, step, step), 1.0))
        if not self.neg_grad @ self.neg_grad < len(before):
            self.start_at(before)

    def minimise(self, penalty: LanePenalty, stop: Stop) -> tuple[int, Ending]:
        """Returns the number of steps, and why they stopped."""
        face, gap, progress = self.face, self._gap_to_reach(penalty, stop), _Progress()
        face.set_members(penalty.smooth_at(self.coef))
        if not penalty.is_straight:
            face.penalty_changed(penalty.is_curved)
        refactorises = stop.is_careful or stop.may_recede

        for n_steps in range(stop.most_steps + 1):
            # Measure how far the optimality conditions are from holding.
            violation = penalty.violation(self.coef, self.neg_grad)
            now = self._measure(violation, gap, stop.eps)
            if not now.on_face + now.off_face < np.inf:
                return n_steps, Ending.STALLED
            if now.gap_is_met and now.on_face <= now.noise and not refactorises:
                return n_steps, Ending.REACHED

            # Renew the Hessian if that will pay, let features enter, and solve for the step.
            self.smooth.damp(now.on_face + now.off_face)
            if refactorises or (not now.gap_is_met and self._is_stale(now.on_face / progress.last)):
                face.forget_hessian()
            elif penalty.is_curved:
                face.penalty_changed(is_curved=True)
            if now.has_entrants:
                self._enter(penalty, now.outside, now.least_to_enter)
            step = face.solve(penalty, self.coef, self.neg_grad, violation)

            if (ending := self._ending(penalty, stop, now, violation, step)) is not None:
                return n_steps, ending
            if progress.has_stalled or n_steps == stop.most_steps:
                face.set_members(penalty.smooth_at(self.coef))
                break

            count, is_trusting = len(face.features), n_steps < _TRUSTING_STEPS and not refactorises
            decrease = self._advance(penalty, violation, step, is_trusting)
            is_same_face = len(face.features) == count and not now.has_entrants
            progress.record(now, decrease, is_same_face, stop.eps)
        return n_steps, Ending.STALLED if progress.has_stalled else Ending.OUT_OF_STEPS

    def follow_segment(self, l1: np.ndarray, shares: np.ndarray, stop: Stop) -> np.ndarray:
        """The fits for falling ``shares`` of the ``l1`` strength that was just solved.

        The path of the squared loss and the lasso is straight until a feature enters or leaves.
        This returns as many fits as lie before that, and moves to the last.
        """
        net, coef, smooth = Net(l1, None, l1[:0], False), self.coef, self.smooth
        subgradient = l1 * np.sign(coef)
        direction = self.face.solve(net, coef, self.neg_grad, subgradient)
        gradient_change = smooth.move_to(coef + direction) - self.neg_grad
        drops = 1 - shares[:, None]
        coefs, neg_grads = coef + drops * direction, self.neg_grad + drops * gradient_change
        violations = np.abs(net_violation(coefs, neg_grads, shares[:, None] * l1)).max(axis=1)
        # Only an exact solve is trusted, since nothing here measures the coefficients' error.
        is_exact = violations <= 8 * stop.eps * (1 + blas.dasum(coef) + blas.dasum(direction))
        count = len(shares) if is_exact.all() else int(is_exact.argmin())
        if count:
            self.start_at(coefs[count - 1])
        return coefs[:count]

    def _gap_to_reach(self, penalty: LanePenalty, stop: Stop) -> float:
        if penalty.is_off:  # Without a penalty, the proof needs a gradient of 0.
            return 0
        is_relative = has_relative_gap(self.smooth.design) and stop.accuracy < 1
        return stop.gap * penalty.least_threshold if is_relative else stop.gap

    def _measure(self, violation: np.ndarray, gap: float, eps: float) -> _Violations:
        outside, features = np.abs(violation), self.face.features
        on_face, size = _largest(outside[features]), 1 + blas.dasum(self.coef)
        outside[features] = 0
        noise = eps * (1 + self.face.stiffness * (size - 1))
        # The gap is about the largest violation times the coefficients' L1 norm.
        enough = max(gap / size, noise)
        # A column's gradients sum to 0 over the classes, so one can carry the others' errors.
        least = self.smooth.n_classes * max(enough, 4 * noise, 2 * on_face)
        has_entrants = (off_face := _largest(outside)) > least
        gap_is_met = on_face <= enough and not has_entrants
        return _Violations(on_face, off_face, outside, least, noise, size, has_entrants, gap_is_met)

    def _ending(
        self,
        penalty: LanePenalty,
        stop: Stop,
        now: _Violations,
        violation: np.ndarray,
        step: np.ndarray,
    ) -> Ending | None:
        """The Newton step estimates the coefficients' error. None if the search must go on."""
        if stop.may_recede and self.smooth.is_long(step):
            is_flat = max(now.on_face, now.off_face) <= _FLAT and not now.has_entrants
            is_endless = is_flat and penalty.edges(self.coef, violation, step) is None
            return Ending.RECEDED if is_endless else None
        if not now.gap_is_met:
            return None
        is_accurate = _largest(np.abs(step)) <= stop.accuracy * _largest(np.abs(self.coef))
        return Ending.REACHED if is_accurate or now.on_face <= now.noise else None

    def _is_stale(self, share_left: float) -> bool:
        """Whether the last step left so much of the violation that a new Hessian would pay.

        The more features are in use, the more a Hessian costs beside a step. On short data,
        though, Python's own overhead is most of either.
        """
        count = len(self.face.features)
        return share_left > min(max(count / 600, count * self.smooth.rank / 1e6, 0.03), 0.3)

    def _enter(self, penalty: LanePenalty, outside: np.ndarray, least: float) -> None:
        """Only the most urgent enter at once, since correlated ones would push each other out."""
        new, count = (outside > least).nonzero()[0], len(self.face.features)
        room = 4 + count // 4
        if penalty.is_straight:  # More features than rows would make the Hessian singular.
            room = max(min(room, self.smooth.rank - 2 - count), 1)
        if penalty.is_curved:  # A group's members must enter together.
            score = penalty.score(self.coef, self.neg_grad)
            new = ((outside > 0) & (score >= np.sort(score[new])[-room:][0])).nonzero()[0]
        elif len(new) > 1:
            new = new[np.argsort(-outside[new])[:room]]
            # All the classes of a column together could drift, so they enter one at a time.
            if self.smooth.n_classes > 1 and penalty.is_straight:
                new = new[np.unique(new // self.smooth.n_classes, return_index=True)[1]]
        self.face.add(new)

    def _advance(
        self, penalty: LanePenalty, violation: np.ndarray, step: np.ndarray, is_trusting: bool
    ) -> float:
        """Take the Newton step, or a part of it. Returns the decrease that its slope predicted."""
        face, coef, neg_grad = self.face, self.coef, self.neg_grad
        # A feature that has just entered, and would go the wrong way, leaves again.
        while (edges := penalty.edges(coef, violation, step)) is not None and edges[0].min() <= 0:
            face.remove(edges[0] <= 0)
            step = face.solve(penalty, coef, neg_grad, violation)

        target = None
        if edges is None:
            target = coef + step
        elif face.is_factorised and not self.smooth.is_piecewise:
            target = self._past_edges(penalty, violation, step, edges)
        if target is not None and face.is_fresh and is_trusting and not penalty.is_curved:
            self.start_at(target)  # The loss is quadratic and the factor current: no line search.
            return violation @ step

        predicted = self._search_line(penalty, violation, step, target, is_trusting)
        face.set_members(penalty.smooth_at(self.coef))
        return predicted

    def _past_edges(
        self, penalty: LanePenalty, violation: np.ndarray, step: np.ndarray, edges: Edges | None
    ) -> np.ndarray:
        """Minimise the quadratic model. At each edge a feature leaves, and the others go on."""
        point = self.coef
        while edges is not None:
            length = max(edges[0].min(), 0)
            point, violation = _along(point, step, edges, length), (1 - length) * violation
            self.face.remove(edges[0] <= length)
            step = self.face.solve(penalty, self.coef, self.neg_grad, violation)
            edges = penalty.edges(point, violation, step)
        return point + step

    def _search_line(
        self,
        penalty: LanePenalty,
        violation: np.ndarray,
        step: np.ndarray,
        target: np.ndarray | None,
        is_trusting: bool,
    ) -> float:
        """Try ``target``, and then ever shorter steps, until the objective falls."""
        smooth, coef, neg_grad, length = self.smooth, self.coef, self.neg_grad, 1.0
        if smooth.is_piecewise:
            hessian: Any = penalty.hessian(coef, violation)
            curvature = 0 if hessian is None else max(step @ hessian.apply(step[:, None])[:, 0], 0)
            length, target = smooth.best_length(step, violation @ step, curvature), None
            if not 0.8 < length < 1.25:
                self.face.forget_hessian()
            step, length = length * step, 1.0
        before = smooth.mark()

        for trial in range(_MOST_TRIALS):
            edges = None if target is not None else penalty.edges(coef, violation, step)
            self.start_at(_along(coef, step, edges, length) if target is None else target)
            move, penalty_change = self.coef - coef, penalty.change(coef, self.coef)
            predicted = neg_grad @ move - penalty_change
            # The loss is convex, so its slope at the end bounds the objective's change.
            most_change = penalty_change - self.neg_grad @ move
            if predicted > 0 and most_change < np.inf:
                if most_change <= (_NEARLY_LEVEL * predicted if is_trusting else 0):
                    return predicted
                rise = smooth.rise_since(before)
                change = (most_change - predicted) / 2 if rise is None else rise + penalty_change
                if -np.inf < change <= -_SUFFICIENT * predicted:
                    return predicted
            if not np.count_nonzero(move):
                break
            self.face.forget_hessian()
            if target is None or penalty.edges(coef, violation, step) is None:
                # It aims for where the slope, taken as linear, would be 0.
                share = (
                    predicted / (predicted + most_change)
                    if predicted > 0 and most_change > 0
                    else 0.3
                )
                shorter = length * (min(share, 0.7) if share > 0.1 else 0.1)
                first_edge = np.inf if edges is None else edges[0].min()
                takes_edge = shorter < first_edge or trial >= _TRIALS_PAST_EDGES
                length = first_edge if takes_edge and first_edge < length else shorter
            target = None
        self.start_at(coef)
        return 0.0


def _along(coef: np.ndarray, step: np.ndarray, edges: Edges | None, length: float) -> np.ndarray:
    """Each coefficient stops at its edge."""
    moved = coef + length * step
    return moved if edges is None else np.where(edges[0] <= length, edges[1], moved)


def _largest(values: np.ndarray) -> float:
    """On a short array this takes a fraction of the time that ``max`` does."""
    return values[values.argmax()] if len(values) else 0.0
