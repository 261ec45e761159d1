"""The methods that solve a block of lams on a working set, and which of them suits its size.

Two methods let the lams share their steps: ``anchors``, while few features are in use, and
``descent``, where there are many. Whatever they leave is finished one lam at a time by
``active_set``, which can solve anything alone.
"""

from typing import Any

import numpy as np

from jaxreg.problem.glm import Glm
from jaxreg.search.host.active_set import ActiveSet
from jaxreg.search.host.anchors import FEWEST_STEPS, search_by_anchors
from jaxreg.search.host.corner import minimise_with_corner
from jaxreg.search.host.descent import Descender
from jaxreg.search.host.free import settle_free
from jaxreg.search.host.goals import Ending, Grid
from jaxreg.search.host.guesses import along_curve, along_line
from jaxreg.search.host.jumps import minimise_with_jumps
from jaxreg.search.host.lanes import LanePenalty, is_plain_net, lanes_of
from jaxreg.search.host.smooth import most_factorised, smooth_part

# These sizes were measured. Each is where two methods take about the same time.
_FEW_IN_USE = 24  # features, up to which a step costs little more than Python's overhead
_MANY_IN_USE = 300  # from which gradient steps are tried before Newton's
_MANY_ROWS = 500  # from which a Hessian costs so much that anchors pay with more features in use
_LARGEST_ANCHORED_SET = 400
_FEWEST_ANCHORED_LAMS = 5
_MANY_TARGETS = 6
_LONG_PASS = 2**20  # elements of a working set, from which lams gain by sharing each pass
_MOST_KINKS = 3  # lams in a row that each have a kink, after which a path is taken as curved

# What solving one lam by Newton steps costs, counted in one lane's gradient steps.
_STEPS_PER_UPDATE = 150  # where the last lam's factor can be updated
_STEPS_PER_LONG_PASS = 400  # where each step reads many rows
_STEPS_PER_FACTORISATION = 300  # more, where it must factorise afresh
_UNFACTORISED_STEPS = 3000  # for a support that is too large for Newton steps to be cheap


class BlockSearch:
    """It keeps what it has learnt of a working set, for as long as that stays the same."""

    def __init__(self, design: Any, penalty: Any, grid: Grid) -> None:
        self.design, self.penalty, self.grid = design, penalty, grid
        self.features, self._steepest = np.zeros(0, int), 1.0
        self.part: Any = None  # the design of those features
        self._newton: dict[int, ActiveSet] = {}  # for the target that was searched last

        is_glm = isinstance(design, Glm)
        is_one_net = grid.is_path and grid.n_targets == 1 and is_plain_net(penalty)
        self.has_straight_segments = is_one_net and penalty.is_sparse and not is_glm
        self.anchors_help = is_one_net and not (
            design.loss.is_piecewise if is_glm else self.has_straight_segments
        )
        self.descent_helps = penalty.has_prox and not penalty.jumps and not design.has_corner

    def shares_steps(self, row: int) -> bool:
        """Whether the lams after this row can be solved many at a time, so a long block pays."""
        in_use = self.in_use(row)
        n_samples = len(self.design.weight) if isinstance(self.design, Glm) else 0
        most = _MANY_IN_USE if n_samples > max(4 * in_use, _MANY_ROWS) else _FEW_IN_USE
        has_anchors = self.anchors_help and len(self.features) <= _LARGEST_ANCHORED_SET
        return (has_anchors or self.has_straight_segments) and in_use <= most

    def set_working_set(self, features: np.ndarray) -> None:
        if not np.array_equal(features, self.features):
            self._release()
            self.features, self.part = features, self.design.only(features).for_rounds()
            self._descender = Descender(self.part, self._steepest)

    def solve_together(self, rows: range, penalty: Any, follows_path: bool) -> np.ndarray | None:
        """Returns the lanes that are left unsolved, or None if sharing steps would not pay.

        If it ``follows_path``, these lams have not been searched yet, so each starts from the fit
        before it. Otherwise each starts from its own coefficients.
        """
        if follows_path and self._suits_anchors(rows):
            return self._by_anchors(rows, penalty)
        limit = self._descent_limit(rows, penalty)
        return self._by_descent(rows, penalty, follows_path, limit) if limit else None

    def settle_free_features(self, rows: range, penalty: Any) -> None:
        for _ in range(self._settling_steps(rows, penalty)):
            coef, design = self.grid.coef(rows), self.grid.design_of(self.part, rows)
            coef[:, self.features] = settle_free(design, penalty, coef[:, self.features].T).T

    def _release(self) -> None:
        """The last working set's columns must go before the next one's are gathered."""
        self.part = None
        self._descender, self._newton = Descender(None, self._steepest), {}

    def _settling_steps(self, rows: range, penalty: Any) -> int:
        """Each Newton step on the free features squares their gradient."""
        stop = self.grid.strictest(rows)
        if not penalty.is_free.any() or (
            stop.is_careful and (stop.may_recede or self.design.has_corner)
        ):
            return 0
        return 1 if stop.gap**2 < stop.eps / 10 else 2

    def solve_in_turn(
        self, lanes: np.ndarray, rows: range, penalty: Any, follows_path: bool
    ) -> None:
        """Each of these lanes in turn, by the active-set method."""
        grid, found = self.grid, self.grid.found
        penalty_of, first = lanes_of(penalty), grid.lanes(rows).start
        waiting = lanes[np.argsort(lanes % grid.n_targets, kind="stable")].tolist()
        n_kinks_in_a_row = 0
        while waiting:
            lane = waiting.pop(0)
            own, search = penalty_of(lane - first), self._active_set(lane)
            self._start(search, lane, own, follows_path, is_first=lane < first + grid.n_targets)
            stop = grid.stop_of(lane)

            if self.design.has_corner:
                n_steps, ending = minimise_with_corner(search, own, stop, found, lane)
            else:
                n_steps, ending = search.minimise(own, stop)
            if self.penalty.jumps:
                n_steps, ending = minimise_with_jumps(search, own, stop, n_steps, ending)

            found.coef[lane, self.features], found.ending[lane] = search.coef, ending
            found.n_steps[lane] += n_steps
            if stop.is_careful and not self.design.has_corner:
                found.sensitivity[lane] = search.face.sensitivity()
            if (
                follows_path
                and self.has_straight_segments
                and waiting
                and n_kinks_in_a_row < _MOST_KINKS
            ):
                count = self._follow_segment(search, lane, own, len(waiting))
                waiting, n_kinks_in_a_row = waiting[count:], 0 if count else n_kinks_in_a_row + 1

    def _active_set(self, lane: int) -> ActiveSet:
        row, target = divmod(lane, self.grid.n_targets)
        if target not in self._newton:
            stop = self.grid.stops[row]
            smooth = smooth_part(self.part.lanes(np.array([target])), stop.is_careful)
            self._newton = {target: ActiveSet(smooth, len(self.features), stop.eps)}
        return self._newton[target]

    def _start(
        self, search: ActiveSet, lane: int, penalty: LanePenalty, follows_path: bool, is_first: bool
    ) -> None:
        """On a path, the search keeps the state that the lam before left, unless this is the
        block's first lam."""
        found, guess = self.grid.found, None
        if follows_path and search.smooth.repays_guess and self.penalty.is_convex:
            guess = along_curve(self.grid, lane, self.features)
        if is_first or not follows_path:
            search.start_at(found.coef[lane, self.features])
        elif self.design.has_corner:
            found.multiplier[lane] = search.smooth.slopes()
        if guess is not None:
            search.try_guess(penalty, guess)

    def _follow_segment(self, search: ActiveSet, lane: int, penalty: Any, most: int) -> int:
        """Fill in the next lanes, as far as the path is straight. Returns their number."""
        assert self.grid.lams is not None
        found, lams = self.grid.found, self.grid.lams[lane : lane + most + 1, 0]
        coefs = search.follow_segment(
            penalty.l1, lams[1:][lams[1:] > 0] / lams[0], self.grid.stops[lane]
        )
        filled = slice(lane + 1, lane + 1 + len(coefs))
        found.coef[filled, self.features], found.ending[filled] = coefs, Ending.REACHED
        return len(coefs)

    def in_use(self, row: int) -> int:
        coef = self.grid.coef(range(row, row + 1))[-1]
        return len(coef) if self.penalty.is_dense else int(np.count_nonzero(coef))

    def _suits_anchors(self, rows: range) -> bool:
        if not self.anchors_help or len(rows) < _FEWEST_ANCHORED_LAMS:
            return False
        assert self.grid.lams is not None
        has_steps = self.grid.stops[rows[-1]].most_steps >= FEWEST_STEPS
        return has_steps and self.shares_steps(rows[0]) and self.grid.lams[rows[-1], 0] > 0

    def _by_anchors(self, rows: range, penalty: Any) -> np.ndarray:
        """Returns the lanes that are left unfinished, as :meth:`_by_descent` does."""
        grid, search = self.grid, self._active_set(rows.start)
        assert grid.lams is not None
        search.start_at(grid.coef(rows)[0, self.features])
        lams = grid.lams[rows.start : rows.stop, 0]
        return self._kept(rows, *search_by_anchors(search, penalty, lams, grid.strictest(rows)))

    def _descent_limit(self, rows: range, penalty: Any) -> int:
        """The gradient steps that cost each lane about as much as Newton's would, or else 0."""
        if not self.descent_helps or self.grid.stops[rows[-1]].is_careful:
            return 0
        part, has_many_targets = self.part, self.grid.n_targets >= _MANY_TARGETS
        # A ridge term or a group lets much of the working set in.
        likely = len(self.features) // 3
        if part.n_classes > 1 and self.design.is_wide:
            likely //= part.n_classes
        count = max(self.in_use(rows[-1]), likely)
        if count > most_factorised(part):
            return _UNFACTORISED_STEPS
        is_long = part.matrix.size * part.n_classes >= _LONG_PASS and not part.has_gram
        is_long &= len(rows) > 3
        factorises = penalty.is_curved or len(rows) == 1 or has_many_targets
        most = _MANY_IN_USE if penalty.is_sparse and not factorises else _MANY_IN_USE // 2
        if count <= most and not has_many_targets and not is_long:
            return 0
        steps = _STEPS_PER_LONG_PASS if is_long else _STEPS_PER_UPDATE
        return steps + (_STEPS_PER_FACTORISATION + count) * factorises

    def _by_descent(self, rows: range, penalty: Any, follows_path: bool, limit: int) -> np.ndarray:
        grid = self.grid
        start = grid.coef(rows)[:, self.features].T
        if follows_path and rows.start >= 2 and penalty.is_convex:
            start = along_line(grid, rows, self.features, penalty, in_logs=not self.part.has_gram)
        limits = np.minimum(grid.most_steps(rows) - grid.found.n_steps[grid.lanes(rows)], limit)
        targets = np.arange(len(limits)) % grid.n_targets
        coef, n_steps, is_reached = self._descender.run(
            targets, penalty, start, grid.strictest(rows), limits
        )
        self._steepest = self._descender.steepest
        # A problem only gets harder along its path.
        self.descent_helps = is_reached.mean() >= 0.5 or limit >= _UNFACTORISED_STEPS
        return self._kept(rows, coef.T, n_steps, is_reached)

    def _kept(
        self, rows: range, coef: np.ndarray, n_steps: np.ndarray, is_reached: np.ndarray
    ) -> np.ndarray:
        found = self.grid.found.lanes(self.grid.lanes(rows))
        coef[~np.isfinite(coef.sum(axis=1))] = 0
        found.coef[:, self.features], found.ending[:] = coef, Ending.REACHED
        found.n_steps[:] += n_steps
        return self.grid.numbers(rows)[~is_reached]
