"""Walks down the lams in blocks, each on a working set: the features that are likely to matter."""

from typing import Any

import numpy as np

from jaxreg.backend.watching import watched
from jaxreg.search.active_set import ActiveSet
from jaxreg.search.corner import minimise_with_corner
from jaxreg.search.descent import Descender
from jaxreg.search.goals import Ending, Found, Stop
from jaxreg.search.lanes import Lane, highest_scores, lanes_of
from jaxreg.search.smooth import most_factorised, smooth_part
from jaxreg.solvers.jumps import best_jump

_LAMS_PER_BLOCK = 10
_LANES_PER_BLOCK = 256  # where many targets share a Gram matrix
_SPARE_COLUMNS = 40  # that a working set may have, beyond twice those that are required
_NEARLY_ACTIVE = 0.85  # the score from which a feature joins the working set
_MOST_IN_SET = 0.7  # of the columns: a larger working set saves less than it costs
_FEW_TARGETS = 6
_FEW_FEATURES = 150  # in use, up to which Newton steps cost little more than their overhead
_LONG_PASS = 2**20  # elements of a working set, from which lams gain by sharing each pass


class Walk:
    """The search for one target's path, or for those of several that share a Gram matrix.

    The lanes of ``penalty`` and ``found`` are a grid of lams by targets, numbered row by row, and
    each row has one of the ``stops``. With ``lams``, which fall, only the first row has a start,
    and each other follows from those before it. Without them each lane has a start of its own.
    """

    def __init__(
        self, design: Any, penalty: Any, found: Found, stops: list[Stop], lams: np.ndarray | None
    ) -> None:
        self.design, self.penalty, self.found = design, penalty, found
        self.stops, self.lams, self.n_targets = stops, lams, len(design.total)
        self.features = np.zeros(0, int)
        self.descent_helps = penalty.has_prox and not penalty.jumps and not design.has_corner
        self._steepest = 1.0
        self._trend: np.ndarray | None = None  # the negative gradients of the last two rows
        self._newton: dict[int, ActiveSet] = {}  # for the target that was searched last

    def run(self) -> None:
        per_block = min(max(_LANES_PER_BLOCK // self.n_targets, 1), _LAMS_PER_BLOCK)
        firsts = range(0, len(self.stops), per_block)
        for first in watched(firsts, len(firsts) if len(firsts) > 1 else None):
            self._search_block(range(first, min(first + per_block, len(self.stops))))

    def _search_block(self, rows: range) -> None:
        """Search a working set, and widen it until no feature outside it should enter."""
        found, lanes = self.found, self._lanes(rows)
        if self.lams is not None and rows.start > 0:
            last = self._lanes(range(rows.start - 1, rows.start))
            for array in found.coef, found.multiplier, found.width:
                array[lanes].reshape(len(rows), -1)[:] = array[last].ravel()
        penalty = self.penalty.lanes(np.arange(lanes.start, lanes.stop))
        n_features, follows = found.coef.shape[1], self.lams is not None
        if len(self.features) == n_features or self._needs_all(penalty):
            self._use(np.arange(n_features))
            return self._search_set(rows, penalty, follows)

        required = found.coef[lanes].any(axis=0) | penalty.is_free
        score = self._foreseen_scores(rows, penalty)
        while True:
            self._use(_working_set(score, required, self.design.n_classes))
            self._search_set(rows, penalty.features(self.features), follows)
            if len(self.features) == n_features:
                return None
            # One product checks every feature outside the set, in all these lanes.
            neg_grad = self._neg_grad(lanes)
            score = highest_scores(penalty, found.coef[lanes].T, neg_grad)
            required[self.features], follows = True, False
            is_spent = found.n_steps[lanes].min() >= self.stops[rows[-1]].most_steps
            if not np.any(score[~required] > 1):
                break
            if is_spent:
                found.ending[lanes] = Ending.OUT_OF_STEPS
                break
        self._trend = neg_grad[:, -2 * self.n_targets :] if len(rows) > 1 else None
        return None

    def _needs_all(self, penalty: Any) -> bool:
        is_small = len(penalty.flatness) <= 2 * _SPARE_COLUMNS * self.design.n_classes
        return is_small or penalty.is_dense or penalty.jumps

    def _foreseen_scores(self, rows: range, penalty: Any) -> np.ndarray:
        """Those of the block's last lams, if the gradient goes on as it has been going."""
        lanes, count = self._lanes(rows), self.n_targets
        if self.lams is None:
            return highest_scores(penalty, self.found.coef[lanes].T, self._neg_grad(lanes))
        last = slice(lanes.stop - count, lanes.stop)
        if self._trend is None:
            neg_grad = self._neg_grad(last)
        else:
            before, now = self._trend[:, :count], self._trend[:, count:]
            neg_grad = now + (now - before) * self._reach(rows.start, rows[-1], self.lams)
        weakest = penalty.lanes(np.arange(last.start, last.stop) - lanes.start)
        return highest_scores(weakest, self.found.coef[last].T, neg_grad)

    def _use(self, features: np.ndarray) -> None:
        """Make these the working set. If they already are, what was learnt of them is kept."""
        if not np.array_equal(features, self.features):
            self.features, self._newton = features, {}
            self.part = self.design.only(features)
            self._descender = Descender(self.part, self._steepest)

    def _search_set(self, rows: range, penalty: Any, follows: bool) -> None:
        lanes = self._lanes(rows)
        left = np.arange(lanes.start, lanes.stop)
        if (limit := self._descent_limit(rows, penalty)) > 0:
            left, follows = self._descend(rows, penalty, follows, limit), False
        if len(left) == 0:
            return
        penalty_of = lanes_of(penalty)
        for lane in left[np.argsort(left % self.n_targets, kind="stable")].tolist():
            is_following = follows and lane >= lanes.start + self.n_targets
            self._by_newton(lane, penalty_of(lane - lanes.start), is_following, follows)

    def _descent_limit(self, rows: range, penalty: Any) -> int:
        """The gradient steps that cost each lane about as much as Newton's would, or else 0."""
        if not self.descent_helps or self.stops[rows[-1]].is_careful:
            return 0
        part, size = self.part, len(self.features)
        in_use = int(np.count_nonzero(self.found.coef[self._lanes(rows).stop - 1]))
        # A ridge term or a group lets much of the working set in.
        count = size if penalty.is_dense else max(in_use, size // 3)
        if count > most_factorised(part):
            return 3000
        is_long = part.lane_length * size >= _LONG_PASS and not part.has_gram and len(rows) > 3
        if count <= _FEW_FEATURES and self.n_targets < _FEW_TARGETS and not is_long:
            return 0
        factorises = penalty.is_curved or len(rows) == 1 or self.n_targets >= _FEW_TARGETS
        return (400 if is_long else 150) + (300 + count) * factorises

    def _descend(self, rows: range, penalty: Any, follows: bool, limit: int) -> np.ndarray:
        """Returns the lanes that gradient steps did not finish."""
        found, lanes, features = self.found, self._lanes(rows), self.features
        start = found.coef[lanes][:, features].T
        if follows and rows.start >= 2 and penalty.is_convex:
            start = penalty.clip(self._extrapolated(rows, start, penalty))
        most_steps = np.repeat([self.stops[row].most_steps for row in rows], self.n_targets)
        limits = np.minimum(most_steps - found.n_steps[lanes], limit)
        targets = np.arange(len(limits)) % self.n_targets
        stop = min((self.stops[row] for row in rows), key=lambda stop: stop.gap)
        coef, n_steps, is_reached = self._descender.run(targets, penalty, start, stop, limits)
        is_sound = np.isfinite(coef.sum(axis=0))
        found.coef[lanes][:, features] = np.where(is_sound, coef, 0).T
        found.n_steps[lanes] += n_steps
        found.ending[lanes], self._steepest = Ending.REACHED, self._descender.steepest
        # A problem only gets harder along its path.
        self.descent_helps = 2 * np.count_nonzero(is_reached) >= len(is_reached) or limit >= 3000
        return lanes.start + np.flatnonzero(~is_reached)

    def _extrapolated(self, rows: range, start: np.ndarray, penalty: Any) -> np.ndarray:
        """Along the line through the last two fits, but not across 0."""
        assert self.lams is not None
        before = self.found.coef[self._lanes(range(rows.start - 2, rows.start - 1))]
        lams = self.lams if self.part.has_gram else np.log(self.lams)
        reach = np.concatenate([self._reach(rows.start, row, lams) for row in rows])
        guess = start + reach * (start - np.tile(before[:, self.features].T, len(rows)))
        is_kept = (guess * start > 0) | penalty.is_free[:, None] | penalty.is_dense
        return np.where(is_kept, guess, 0)

    @staticmethod
    def _reach(first: int, row: int, lams: np.ndarray) -> np.ndarray:
        """How far a row is beyond that before ``first``, as a multiple of the last drop."""
        reach = (lams[first - 1] - lams[row]) / (lams[first - 2] - lams[first - 1])
        return np.where(reach <= 2 * _LAMS_PER_BLOCK, reach, 0)

    def _by_newton(self, lane: int, penalty: Lane, is_following: bool, may_guess: bool) -> None:
        """With ``is_following``, the search goes on from where it ended for the lam before."""
        found, features, (row, target) = self.found, self.features, divmod(lane, self.n_targets)
        stop = self.stops[row]
        if found.n_steps[lane]:
            stop = stop._replace(most_steps=max(stop.most_steps - int(found.n_steps[lane]), 0))
        if target not in self._newton:
            loss = smooth_part(self.part.lanes(np.array([target])), stop.is_careful)
            self._newton = {target: ActiveSet(loss, len(features), stop.eps)}
        search = self._newton[target]
        smooth: Any = search.smooth
        guess = self._guess(lane) if may_guess and smooth.repays_guess else None
        if not is_following:
            search.coef = found.coef[lane, features]
        if guess is not None:
            search.try_guess(penalty, guess)
        elif not is_following:
            search.start_at(search.coef)

        if self.design.has_corner:
            multiplier = smooth.slopes() if is_following else found.multiplier[lane]
            n_steps, ending = minimise_with_corner(search, penalty, stop, multiplier)
            slopes, width = smooth.loss.corner
            found.multiplier[lane], found.width[lane] = slopes[..., 0], width[0]
        else:
            n_steps, ending = search.minimise(penalty, stop)
        if self.penalty.jumps:
            n_steps, ending = self._jump(search, penalty, stop, n_steps, ending)
        found.coef[lane, features] = search.coef if stop.is_careful else search.settled(penalty)
        found.n_steps[lane] += n_steps
        found.ending[lane] = ending
        if stop.is_careful and not self.design.has_corner:
            found.sensitivity[lane] = search.face.sensitivity()

    def _guess(self, lane: int) -> np.ndarray | None:
        """From the last three fits. A likelihood's path is smooth in the logarithm of lam."""
        if lane < 3 or self.lams is None or not self.penalty.is_convex:
            return None
        lams = self.lams[lane - 3 : lane + 1, 0]
        earlier, last, ahead = np.log(lams[:3] / lams[1:]).tolist()
        if not 0 < ahead <= 1.5 * min(earlier, last):
            return None
        coef = self.found.coef[lane - 3 : lane].take(self.features, axis=1)
        slope = (coef[2] - coef[1]) / last
        if np.count_nonzero(coef[0]) == np.count_nonzero(coef[2]):  # No feature has kinked it.
            slope += (slope - (coef[1] - coef[0]) / earlier) * ((ahead + last) / (earlier + last))
        return coef[2] + ahead * slope

    def _jump(
        self, search: ActiveSet, penalty: Any, stop: Stop, n_steps: int, ending: Ending
    ) -> tuple[int, Ending]:
        """Go on until no single coefficient can improve on the stationary point."""
        while ending != Ending.RECEDED:
            jump = best_jump(search.smooth.design, penalty.penalty, search.coef[:, None])  # type: ignore[arg-type]
            if not jump.gain[0] > max(stop.gap, 16 * stop.eps):
                break
            if n_steps >= stop.most_steps:
                return n_steps, Ending.OUT_OF_STEPS
            search.start_at(np.array(jump.coef[:, 0]))
            left = stop._replace(most_steps=stop.most_steps - n_steps - 1)
            more, ending = search.minimise(penalty, left)
            n_steps += more + 1
        return n_steps, ending

    def _neg_grad(self, lanes: slice) -> np.ndarray:
        found = self.found.lanes(lanes)
        targets = np.arange(len(found.coef)) % self.n_targets
        return found.design_of(self.design, targets).neg_grad_at(found.coef.T)

    def _lanes(self, rows: range) -> slice:
        return slice(rows.start * self.n_targets, rows.stop * self.n_targets)


def _working_set(score: np.ndarray, required: np.ndarray, n_classes: int) -> np.ndarray:
    """The required features and the most urgent others, each column with all its classes.

    Far from the answer nearly every feature is urgent, so the set at most doubles. A group's
    members have one score, so they stay together.
    """
    score = np.where(required, np.inf, score)
    by_column = score if n_classes == 1 else score.reshape(-1, n_classes).max(axis=1)
    near = np.flatnonzero(by_column > _NEARLY_ACTIVE)
    most = 2 * np.count_nonzero(by_column == np.inf) + _SPARE_COLUMNS
    if len(near) > most:
        near = near[by_column[near] >= np.partition(by_column[near], -most)[-most]]
    if len(near) > _MOST_IN_SET * len(by_column):
        return np.arange(len(score))
    columns = near if len(near) else np.flatnonzero(~(by_column < np.nanmax(by_column, initial=0)))
    return (n_classes * columns[:, None] + np.arange(n_classes)).ravel()
