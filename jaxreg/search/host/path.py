"""Walks down the lams in blocks, each on a working set: the features that are likely to matter.

A *row* here is a row of the grid: one lam, for every target.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxreg.backend.watching import watched
from jaxreg.problem.glm import Glm
from jaxreg.search.host.block import BlockSearch
from jaxreg.search.host.goals import Ending, Grid
from jaxreg.search.host.guesses import reach
from jaxreg.search.host.lanes import highest_scores

_LAMS_PER_BLOCK = 10
_LAMS_PER_QUICK_BLOCK = 20  # where lams share their steps
_LANES_PER_BLOCK = 256
_LARGE = 2**23  # entries of X, from which a block's memory matters
_ARRAYS_IN_X = 24  # arrays over a block's rows and lanes that must fit in the size of X
_CLASS_WIDTH = 4  # lanes that a class counts as, since its steps pass over the rows
_MANY_UNPENALISED = 150  # features, from which a concave penalty's path turns too often to foresee
_SPARE_COLUMNS = 40  # that a working set may have, beyond twice those that are required
_NEARLY_ACTIVE = 0.85  # the score from which a feature joins the working set
_MOST_IN_SET = 0.7  # of the columns: a larger working set saves less than it costs


class PathSearch:
    """The search for one target's path, or for those of several that share a Gram matrix."""

    def __init__(self, design: Any, penalty: Any, grid: Grid) -> None:
        self.design, self.penalty, self.grid = design, penalty, grid
        self.n_features, self.block = len(penalty.flatness), BlockSearch(design, penalty, grid)
        is_small = self.n_features <= 2 * _SPARE_COLUMNS * design.n_classes
        self.screens = not (is_small or penalty.is_dense or penalty.jumps)
        self._last_gradients: np.ndarray | None = (
            None  # the negative gradients of the last two rows
        )

    def run(self) -> None:
        """Solve each block on a working set, and widen that until no other feature should enter."""
        block, everything = self.block, np.arange(self.n_features)
        if not self.screens:  # The first block's length depends on the size of this set too.
            block.set_working_set(everything)
        for rows in self._blocks():
            self.grid.start_from_above(rows)
            penalty = self.penalty.lanes(self.grid.numbers(rows))
            features = self._first_working_set(rows, penalty) if self.screens else everything
            follows_path = self.grid.is_path
            while features is not None:
                own_penalty = penalty.features(features) if self.screens else penalty
                block.set_working_set(features)
                # Where the lams can share their steps they do. The rest are solved in turn.
                unsolved = block.solve_together(rows, own_penalty, follows_path)
                if unsolved is None:  # No shared method was tried.
                    block.solve_in_turn(self.grid.numbers(rows), rows, own_penalty, follows_path)
                elif len(unsolved):
                    block.solve_in_turn(unsolved, rows, own_penalty, follows_path=False)
                block.settle_free_features(rows, own_penalty)
                features, follows_path = self._wider_working_set(rows, penalty, features), False

    def _first_working_set(self, rows: range, penalty: Any) -> Any:
        required = self.grid.coef(rows).any(axis=0) | penalty.is_free
        return _working_set(
            self._extrapolated_scores(rows, penalty), required, self.design.n_classes, 2
        )

    def _wider_working_set(self, rows: range, penalty: Any, features: np.ndarray) -> Any:
        """None if no feature outside the set should enter in a lane that has steps left."""
        if len(features) == self.n_features:
            self.screens = False
            return None
        # One product checks every feature outside the set, in all these lanes.
        found, neg_grad = self.grid.found.lanes(self.grid.lanes(rows)), self._neg_grad(rows)
        score = highest_scores(penalty, found.coef.T, neg_grad)
        self._last_gradients = neg_grad[:, -2 * self.grid.n_targets :] if len(rows) > 1 else None
        is_inside = np.zeros(self.n_features, bool)
        is_inside[features] = True
        if not np.any(score[~is_inside] > 1):
            return None
        if (is_spent := found.n_steps >= self.grid.most_steps(rows)).any():
            wants_more = (penalty.score(found.coef.T, neg_grad)[~is_inside] > 1).any(axis=0)
            if not np.any(wants_more & ~is_spent):
                found.ending[wants_more] = Ending.OUT_OF_STEPS
                return None
        growth = 2 if penalty.is_sparse else 4  # A group or a ridge term lets many in at once.
        return _working_set(score, is_inside, self.design.n_classes, growth)

    def _blocks(self) -> Iterator[range]:
        """Each block's size depends on the fits before it."""
        n_rows, last, n_entries = len(self.grid.stops), 0, self.design.matrix.size
        is_large = (
            n_entries >= _LARGE and isinstance(self.design, Glm) and self.design.columns.is_dense
        )
        most = max(n_entries // (_ARRAYS_IN_X * self.design.lane_length), 2) if is_large else n_rows
        for first in watched(range(n_rows), n_rows if n_rows > _LAMS_PER_BLOCK else None):
            if first < last:
                continue
            size = min(self._block_size(max(first - 1, 0)), most)
            yield range(first, last := min(first + size, n_rows))

    def _block_size(self, row_above: int) -> int:
        if self.block.shares_steps(row_above):
            return _LAMS_PER_QUICK_BLOCK if self.screens else _LANES_PER_BLOCK
        if not self.penalty.is_convex and self.block.in_use(row_above) > _MANY_UNPENALISED:
            return 1
        # Targets and classes widen each product, as lams do.
        width = max(self.grid.n_targets, _CLASS_WIDTH * self.design.n_classes)
        return min(max(_LANES_PER_BLOCK // width, 1), _LAMS_PER_BLOCK)

    def _extrapolated_scores(self, rows: range, penalty: Any) -> np.ndarray:
        """The scores at the block's smallest lam, from a linearly extrapolated gradient."""
        grid, count = self.grid, self.grid.n_targets
        if grid.lams is None:
            return highest_scores(penalty, grid.coef(rows).T, self._neg_grad(rows))
        if self._last_gradients is None:
            neg_grad = self._neg_grad(rows[-1:])
        else:
            before, now = self._last_gradients[:, :count], self._last_gradients[:, count:]
            neg_grad = now + (now - before) * reach(grid.lams, rows.start, rows[-1])
        weakest = penalty.lanes(np.arange((len(rows) - 1) * count, len(rows) * count))
        return highest_scores(weakest, grid.coef(rows[-1:]).T, neg_grad)

    def _neg_grad(self, rows: range) -> np.ndarray:
        return self.grid.design_of(self.design, rows).neg_grad_at(self.grid.coef(rows).T)


def _working_set(
    score: np.ndarray, required: np.ndarray, n_classes: int, growth: int
) -> np.ndarray:
    """The required features and the most urgent others, each column with all its classes.

    Far from the answer nearly every feature is urgent, so the set's ``growth`` is limited.
    A group's members have one score, so they stay together.
    """
    score = np.where(required, np.inf, score)
    by_column = score if n_classes == 1 else score.reshape(-1, n_classes).max(axis=1)
    near = np.flatnonzero(by_column > _NEARLY_ACTIVE)
    most = growth * np.count_nonzero(by_column == np.inf) + _SPARE_COLUMNS
    if len(near) > most:
        near = near[by_column[near] >= np.partition(by_column[near], -most)[-most]]
    if len(near) > _MOST_IN_SET * len(by_column):
        return np.arange(len(score))
    columns = near if len(near) else np.flatnonzero(~(by_column < np.nanmax(by_column, initial=0)))
    return (n_classes * columns[:, None] + np.arange(n_classes)).ravel()
