"""Starts for the next lams of a path, by extrapolation from the fits before them."""

from typing import Any

import numpy as np

from jaxreg.search.host.goals import Grid

_FARTHEST = 20  # times the last drop in lam, beyond which that drop says nothing
_LONGEST_DROP = 0.7  # in the logarithm of lam. A path curves too much over a longer one.


def reach(lams: np.ndarray, first: int, row: int) -> np.ndarray:
    """How far a row is beyond the row before ``first``, as a multiple of the last drop."""
    multiple = (lams[first - 1] - lams[row]) / (lams[first - 2] - lams[first - 1])
    return np.where(multiple <= _FARTHEST, multiple, 0)


def along_line(
    grid: Grid, rows: range, features: np.ndarray, penalty: Any, in_logs: bool
) -> np.ndarray:
    """(features, lanes) starts on the line through the last two fits, but not across 0."""
    assert grid.lams is not None
    lams = np.log(grid.lams) if in_logs else grid.lams
    last = grid.coef(rows)[:, features].T
    before = np.tile(grid.coef(range(rows.start - 2, rows.start - 1))[:, features].T, len(rows))
    multiples = np.array([reach(lams, rows.start, row) for row in rows])
    if in_logs:
        multiples *= lams[rows.start - 2] - lams[rows.start - 1] <= _LONGEST_DROP
    guess = last + multiples.ravel() * (last - before)
    is_kept = (guess * last > 0) | penalty.is_free[:, None] | penalty.is_dense
    return penalty.clip(np.where(is_kept, guess, 0))


def along_curve(grid: Grid, lane: int, features: np.ndarray) -> np.ndarray | None:
    """From one target's last three fits. A likelihood's path is smooth in the logarithm of lam."""
    if lane < 3 or grid.lams is None:
        return None
    lams = grid.lams[lane - 3 : lane + 1, 0]
    earlier, last, ahead = np.log(lams[:3] / lams[1:]).tolist()
    if not 0 < ahead <= 1.5 * min(earlier, last):
        return None
    coef = grid.found.coef[lane - 3 : lane].take(features, axis=1)
    slope = (coef[2] - coef[1]) / last
    if np.count_nonzero(coef[0]) == np.count_nonzero(coef[2]):  # No feature has put a kink in it.
        slope += (slope - (coef[1] - coef[0]) / earlier) * ((ahead + last) / (earlier + last))
    return coef[2] + ahead * slope
