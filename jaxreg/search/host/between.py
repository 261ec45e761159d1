"""Many lams at once, between a few that are already solved: the *anchors*.

The Hessian changes slowly along a path, so each lane takes Newton steps with a blend of its two
anchors' Hessians. The features that every anchor uses, with one sign, are *steady*, and are
eliminated once for all lanes. Each lane is left with a small lasso in the others.

Nothing safeguards these steps. A lane that does not converge quickly is left to ``active_set``.
Arrays here have a row for each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend.numpy_forms import linalg
from jaxreg.search.host.goals import Stop, enough_violation
from jaxreg.search.host.lanes import net_violation

MOST_ROUNDS = 25
_MOST_PIVOTS = 6  # changes to a lane's face within one round
_SLOW = 0.5  # A lane is given up if two rounds leave more than this share of its violation.
_LEAST_SHARE = 1e-4  # A sharper fall in the violation may only be the return from a wild step.
_MOST_MIX = 2  # A larger weight on the last step shows that the two steps are not comparable.
_JITTER = 1e-13  # of the diagonal, so that a singular face gives a long step and not an error


class Anchors(NamedTuple):
    coef: np.ndarray  # (anchors, features)
    candidates: np.ndarray  # the features that any lane between them is likely to use
    hessians: np.ndarray  # (anchors, candidates, candidates), with the penalty's
    blend: np.ndarray  # (lanes, anchors)


def search_between(
    design: Any, l1: np.ndarray, l2: np.ndarray, anchors: Anchors, foreseen: np.ndarray, stop: Stop
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each lane's coefficients, its number of steps, and whether it has converged.

    Each lane starts at its blend of the anchors, where its negative gradient is about ``foreseen``.
    """
    coef, model = anchors.blend @ anchors.coef, _Model(anchors, l1)
    sizes, count = np.abs(coef), len(coef)
    enough = enough_violation(design, stop, sizes.sum(axis=1), l1)
    allowed_error = stop.accuracy * sizes.max(axis=1) + 64 * stop.eps
    result, n_steps, is_reached = coef, np.ones(count, int), np.zeros(count, bool)
    coef = coef + model.step(coef, foreseen - l2 * coef, l1, enough)[0]
    live, last, earlier = np.arange(count), np.full(count, np.nan), np.full(count, np.nan)
    secant = _Secant(coef)

    for _ in range(MOST_ROUNDS):
        neg_grad = design.neg_grad_at(coef.T).T - l2 * coef
        violation = net_violation(coef, neg_grad, l1)
        worst = np.abs(violation).max(axis=1)
        step, has_pivoted = model.step(coef, neg_grad, l1, enough)
        coef = secant.moved(coef, step, violation, has_pivoted)
        n_steps[live] += 1

        # On an unchanged face this step will leave about the share that the last one left.
        share = np.maximum(np.fmin(2 * worst / last, 1), _LEAST_SHARE)
        is_done = (share * worst <= enough) & ~has_pivoted
        is_done &= share * np.abs(step).max(axis=1) <= allowed_error
        ends = is_done | (worst > _SLOW * earlier) | ~np.isfinite(worst)
        last, earlier = worst, last
        if np.count_nonzero(ends):
            result[live[is_done]], is_reached[live] = coef[is_done], is_done
            if len(kept := (~ends).nonzero()[0]) == 0:
                break
            model.keep(kept)
            secant.keep(kept)
            by_lane = live, coef, l1, l2, last, earlier, enough, allowed_error
            live, coef, l1, l2, last, earlier, enough, allowed_error = (a[kept] for a in by_lane)
    return result, n_steps, is_reached


class _Secant:
    """Corrects each step by what the last one showed of the Hessian's error (Anderson mixing)."""

    def __init__(self, like: np.ndarray) -> None:
        self.reached = self.step = self.violation = np.full_like(like, np.nan)

    def keep(self, lanes: np.ndarray) -> None:
        self.reached, self.step = self.reached[lanes], self.step[lanes]
        self.violation = self.violation[lanes]

    def moved(
        self, coef: np.ndarray, step: np.ndarray, violation: np.ndarray, has_pivoted: np.ndarray
    ) -> np.ndarray:
        reached, change = coef + step, violation - self.violation
        mix = np.vecdot(step, change) / np.vecdot(step - self.step, change)
        mix[has_pivoted | ~(np.abs(mix) < _MOST_MIX)] = np.nan
        mixed = reached - mix[:, None] * (reached - self.reached)
        self.reached, self.step, self.violation = reached, step, violation
        violation[has_pivoted] = np.nan  # A step across a kink shows nothing of the Hessian.
        return np.where(mixed * reached > 0, mixed, reached)


class _Model:
    """Each lane's quadratic model, with the steady features eliminated."""

    def __init__(self, anchors: Anchors, l1: np.ndarray) -> None:
        signs, self.blend = np.sign(anchors.coef[:, anchors.candidates]), anchors.blend
        is_steady = np.abs(signs.sum(axis=0)) == len(signs)
        is_steady |= ~l1[:, anchors.candidates].any(axis=0)
        self.steady, self.others = anchors.candidates[is_steady], anchors.candidates[~is_steady]
        self.steady_signs = signs[0, is_steady]

        diagonals = np.einsum("aii->ai", anchors.hessians)
        diagonals += _JITTER * diagonals + (diagonals == 0)
        steady_rows, other_rows = anchors.hessians[:, is_steady], anchors.hessians[:, ~is_steady]
        self.inverses = linalg.inv(steady_rows[:, :, is_steady])
        self.couplings = self.inverses @ steady_rows[:, :, ~is_steady]
        schur = other_rows[:, :, ~is_steady] - other_rows[:, :, is_steady] @ self.couplings
        self.schur = (self.blend @ schur.reshape(len(schur), -1)).reshape(len(l1), *schur.shape[1:])
        self.face = np.zeros((len(l1), len(self.others)), bool)
        self.face_inverse = np.zeros_like(self.schur)

    def keep(self, lanes: np.ndarray) -> None:
        self.blend, self.schur = self.blend[lanes], self.schur[lanes]
        self.face, self.face_inverse = self.face[lanes], self.face_inverse[lanes]

    def step(
        self, coef: np.ndarray, neg_grad: np.ndarray, l1: np.ndarray, margin: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step to the model's minimum, and whether it changes each lane's face."""
        steady, others, step = self.steady, self.others, np.zeros_like(coef)
        violation = neg_grad[:, steady] - l1[:, steady] * self.steady_signs
        downhill, before = (
            neg_grad[:, others] - self._blended(violation, self.couplings),
            coef[:, others],
        )
        after = self._small_lassos(before, downhill, l1[:, others], margin[:, None])
        step[:, others] = move = after - before
        step[:, steady] = self._blended(violation, self.inverses) - self._blended(
            move, self.couplings.swapaxes(1, 2)
        )
        return step, (np.sign(after) != np.sign(before)).any(axis=1)

    def _small_lassos(
        self, coef: np.ndarray, downhill: np.ndarray, l1: np.ndarray, margin: np.ndarray
    ) -> np.ndarray:
        """By block pivoting: solve on a face, drop what crossed 0, and add what pulls too hard."""
        signs = np.sign(coef)
        for pivot in range(_MOST_PIVOTS):
            enters = (signs == 0) & (np.abs(downhill) > l1 + margin)
            leaves = signs * coef < 0
            any_enters, any_leaves = np.count_nonzero(enters), np.count_nonzero(leaves)
            if pivot and not any_enters + any_leaves:
                return coef
            if any_enters:
                signs += np.sign(downhill) * enters
            if any_leaves:
                signs[leaves] = 0
                coef, downhill = coef * ~leaves, downhill + _times(self.schur, coef * leaves)
            self._use_faces(signs != 0)
            move = _times(self.face_inverse, (downhill - l1 * signs) * self.face) * self.face
            coef, downhill = coef + move, downhill - _times(self.schur, move)
        return coef * (signs * coef > 0)

    def _use_faces(self, face: np.ndarray) -> None:
        if np.count_nonzero(differs := face != self.face):
            changed = differs.any(axis=1).nonzero()[0]
            own, self.face = face[changed], face
            matrices = self.schur[changed] * (own[:, :, None] & own[:, None, :])
            np.einsum("aii->ai", matrices)[...] += ~own
            self.face_inverse[changed] = linalg.inv(matrices)

    def _blended(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """Each lane's vector times its blend of the anchors' matrices."""
        return np.einsum("la,alj->lj", self.blend, vectors @ matrices)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]
