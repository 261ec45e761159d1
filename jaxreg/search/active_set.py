"""One lam at a time: Newton steps on the features in use, which enter and leave.

Away from the penalty's kinks and bounds, the objective is smooth. A step stops where a coefficient
meets such an *edge*, and that feature leaves. A feature enters when its gradient exceeds its
penalty's slope.
"""

import numpy as np
from scipy.linalg import blas

from jaxreg.search.face import Face
from jaxreg.search.goals import Ending, Stop
from jaxreg.search.lanes import Edges, Lane, Net, net_violation
from jaxreg.search.smooth import SmoothPart

_SUFFICIENT = 0.01  # of the fall that a step's first slope promises
_NEARLY_LEVEL = 0.2  # of that slope: a step that ends no steeper uphill needs no other test
_TRUSTING_STEPS = 15  # after which every step must be seen to lower the objective
_MOST_TRIALS = 60  # of a step's length
_TRIALS_PAST_EDGES = 4  # On a singular face a step can be any number of times too long.
_FLAT = 1e-10  # a breach this small, beside a long Newton step, shows that there is no optimum
_PATIENCE = 3  # steps that gain nothing beyond rounding


class ActiveSet:
    """The search's state on one working set. It carries over from one lam to the next."""

    def __init__(self, smooth: SmoothPart, size: int, eps: float) -> None:
        self.smooth, self.face = smooth, Face(smooth, size, eps)

    def start_at(self, coef: np.ndarray) -> None:
        self.coef, self.neg_grad = coef, self.smooth.move_to(coef)

    def try_guess(self, penalty: Lane, guess: np.ndarray) -> None:
        """Move towards ``guess`` as far as the edges allow, unless the loss is steep there."""
        before = self.coef
        step = (guess - before) * penalty.smooth_at(before)
        self.start_at(_along(before, step, penalty.edges(before, step, step), 1.0))
        if not self.neg_grad @ self.neg_grad < len(before):
            self.start_at(before)

    def minimise(self, penalty: Lane, stop: Stop) -> tuple[int, Ending]:
        """Returns the number of steps, and why they stopped.

        The *breach* is the largest violation of the optimality conditions on the face, and the
        *excess* is the largest off it.
        """
        face, smooth = self.face, self.smooth
        face.become(penalty.smooth_at(self.coef))
        if not penalty.is_straight:
            face.penalty_changed(penalty.is_curved)
        gap = 0 if penalty.is_off else stop.gap
        if smooth.needs_relative_breach and stop.accuracy < 1:
            gap *= penalty.least_threshold
        is_wary = stop.is_careful or stop.may_recede
        last_breach, idle = np.inf, 0.0

        for n_steps in range(stop.most_steps + 1):
            violation = penalty.violation(self.coef, self.neg_grad)
            sizes = np.abs(violation)
            breach = _largest(sizes[face.features])
            sizes[face.features] = 0
            excess, size = _largest(sizes), 1 + blas.dasum(self.coef)
            if not breach + excess < np.inf:
                return n_steps, Ending.STALLED
            noise = stop.eps * (1 + face.stiffness * (size - 1))
            enough = max(gap / size, noise)

            # A column's gradients sum to 0 over the classes, so one can carry the others' errors.
            least_excess = smooth.n_classes * max(enough, 4 * noise, 2 * breach)
            is_growing = excess > least_excess
            is_near = breach <= enough and not is_growing
            if is_near and breach <= noise and not is_wary:
                return n_steps, Ending.REACHED
            smooth.damp(breach + excess)
            if is_wary or (not is_near and self._is_stale(breach / last_breach)):
                face.forget_hessian()
            elif penalty.is_curved:
                face.penalty_changed(penalty.is_curved)
            if is_growing:
                self._enter(penalty, sizes, least_excess)
            step = face.solve(penalty, self.coef, self.neg_grad, violation)

            is_receding = stop.may_recede and smooth.is_long(step)
            if is_receding and max(breach, excess) <= _FLAT and not is_growing:
                if penalty.edges(self.coef, violation, step) is None:
                    return n_steps, Ending.RECEDED
            elif is_near and not is_receding:
                error = _largest(np.abs(step))
                if breach <= noise or error <= stop.accuracy * _largest(np.abs(self.coef)):
                    return n_steps, Ending.REACHED
            if idle >= _PATIENCE or n_steps == stop.most_steps:
                face.become(penalty.smooth_at(self.coef))
                break

            count = len(face.features) - is_growing
            is_trusting = n_steps < _TRUSTING_STEPS and not is_wary
            promise = self._advance(penalty, violation, step, is_trusting)
            is_same_face = len(face.features) == count and not is_growing
            if promise <= stop.eps * size / 100 and breach > last_breach / 2:
                idle += 1
            elif promise <= noise**2:
                idle += 1 if is_same_face else 1 / 16
            last_breach = max(breach, noise) if is_same_face else np.inf
        return n_steps, Ending.STALLED if idle >= _PATIENCE else Ending.OUT_OF_STEPS

    def coast(self, l1: np.ndarray, shares: np.ndarray, stop: Stop) -> np.ndarray:
        """The fits for falling ``shares`` of the ``l1`` strength that was just solved.

        The path of the squared loss and the lasso is straight until a feature enters or leaves.
        This returns as many fits as lie before that, and moves to the last.
        """
        net, coef, smooth = Net(l1, None, l1[:0], False), self.coef, self.smooth
        pull = l1 * np.sign(coef)
        direction = self.face.solve(net, coef, self.neg_grad, pull)
        turn = smooth.move_to(coef + direction) - self.neg_grad
        drops = 1 - shares[:, None]
        coefs, neg_grads = coef + drops * direction, self.neg_grad + drops * turn
        violations = np.abs(net_violation(coefs, neg_grads, shares[:, None] * l1)).max(axis=1)
        # Only an exact solve is trusted, since nothing here measures the coefficients' error.
        is_exact = violations <= 8 * stop.eps * (1 + blas.dasum(coef) + blas.dasum(direction))
        count = len(shares) if is_exact.all() else int(is_exact.argmin())
        if count:
            self.start_at(coefs[count - 1])
        return coefs[:count]

    def _is_stale(self, share_left: float) -> bool:
        """Whether the last step left so much of the breach that a new Hessian would pay.

        The more features are in use, the more a Hessian costs beside a step. On short data,
        though, Python's own overhead is most of either.
        """
        count = len(self.face.features)
        return share_left > min(max(count / 600, count * self.smooth.rank / 1e6, 0.03), 0.3)

    def _enter(self, penalty: Lane, excess: np.ndarray, least: float) -> None:
        """Only the most urgent enter at once, since correlated ones would push each other out."""
        new, count = (excess > least).nonzero()[0], len(self.face.features)
        room = 4 + count // 4
        if penalty.is_straight:  # More features than rows would make the Hessian singular.
            room = max(min(room, self.smooth.rank - 2 - count), 1)
        if penalty.is_curved:  # A group's members must enter together.
            score = penalty.score(self.coef, self.neg_grad)
            new = ((excess > 0) & (score >= np.sort(score[new])[-room:][0])).nonzero()[0]
        elif len(new) > 1:
            new = new[np.argsort(-excess[new])[:room]]
            # All the classes of a column together could drift, so they enter one at a time.
            if self.smooth.n_classes > 1 and penalty.is_straight:
                new = new[np.unique(new // self.smooth.n_classes, return_index=True)[1]]
        self.face.add(new)

    def _advance(
        self, penalty: Lane, violation: np.ndarray, step: np.ndarray, is_trusting: bool
    ) -> float:
        """Take the Newton step, or a part of it. Returns the fall that its first slope promised."""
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
            self.start_at(target)  # The model is the objective itself.
            return violation @ step

        promise = self._search_line(penalty, violation, step, target, is_trusting)
        face.become(penalty.smooth_at(self.coef))
        return promise

    def _past_edges(
        self, penalty: Lane, violation: np.ndarray, step: np.ndarray, edges: Edges | None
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
        penalty: Lane,
        violation: np.ndarray,
        step: np.ndarray,
        target: np.ndarray | None,
        is_trusting: bool,
    ) -> float:
        """Try ``target``, and then ever shorter steps, until the objective falls."""
        smooth, coef, neg_grad, length = self.smooth, self.coef, self.neg_grad, 1.0
        if smooth.is_piecewise:
            bend = penalty.bend(coef, violation)
            curvature = 0 if bend is None else max(float(step @ bend.apply(step[:, None])[:, 0]), 0)  # type: ignore[arg-type]
            length, target = smooth.best_length(step, violation @ step, curvature), None
            if not 0.8 < length < 1.25:
                self.face.forget_hessian()
            step, length = length * step, 1.0
        before = smooth.mark()

        for trial in range(_MOST_TRIALS):
            edges = None if target is not None else penalty.edges(coef, violation, step)
            self.start_at(_along(coef, step, edges, length) if target is None else target)
            move, extra = self.coef - coef, penalty.change(coef, self.coef)
            promise = neg_grad @ move - extra
            # The loss is convex, so its slope at the end bounds the objective's change.
            ceiling = extra - self.neg_grad @ move
            if promise > 0 and ceiling < np.inf:
                if ceiling <= (_NEARLY_LEVEL * promise if is_trusting else 0):
                    return promise
                rise = smooth.rise_since(before)
                change = (ceiling - promise) / 2 if rise is None else rise + extra
                if -np.inf < change <= -_SUFFICIENT * promise:
                    return promise
            if not np.count_nonzero(move):
                break
            self.face.forget_hessian()
            if target is None or penalty.edges(coef, violation, step) is None:
                # It aims for where the slope, taken as linear, would be 0.
                share = promise / (promise + ceiling) if promise > 0 and ceiling > 0 else 0.3
                shorter = length * (min(share, 0.7) if share > 0.1 else 0.1)
                first_edge = np.inf if edges is None else edges[0].min()
                is_near = shorter < first_edge or trial >= _TRIALS_PAST_EDGES
                length = first_edge if is_near and first_edge < length else shorter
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
