"""Walks one target's lams from the largest down, on working sets that serve several each."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend.watching import watched
from jaxreg.search.active_set import ActiveSet, Stop
from jaxreg.search.smooth import smooth_part

_LAMS_PER_SET = 10
_SPARE_COLUMNS = 40  # in a working set, beyond a quarter more than are required


class Penalties(NamedTuple):
    """The elastic net at each lam. A strength is a feature's factor times a lam's level."""

    l1_factor: np.ndarray  # infinite for a feature that keeps its starting value
    l1_level: np.ndarray
    l2_factor: np.ndarray | None
    l2_level: np.ndarray


class Path(NamedTuple):
    coef: np.ndarray  # (lams, features)
    n_steps: np.ndarray
    is_reached: np.ndarray


def search_path(design: Any, penalties: Penalties, start: np.ndarray, stops: list[Stop]) -> Path:
    """``design`` has one lane, and the lams fall. The search ends at the first that defeats it."""
    n_lams = len(stops)
    path = Path(np.zeros((n_lams, len(start))), np.zeros(n_lams, np.int32), np.zeros(n_lams, bool))
    urgency = np.abs(design.neg_grad_at(start[:, None])[:, 0]) / penalties.l1_factor
    firsts = range(0, n_lams, _LAMS_PER_SET)
    for first in watched(firsts, len(firsts) if n_lams > _LAMS_PER_SET else None):
        lams = slice(first, min(first + _LAMS_PER_SET, n_lams))
        required = (penalties.l1_factor == 0) | (start != 0)
        while True:
            features = _working_set(urgency, required, design.n_classes)
            _search_lams(design, features, penalties, start, lams, stops, path)
            if not path.is_reached[lams].all():
                return path
            if len(features) == len(start):
                break
            # One product checks every feature outside the set, at all these lams.
            coef = path.coef[lams].T
            pull = np.abs(design.lanes(np.zeros(coef.shape[1], int)).neg_grad_at(coef))
            urgency = (pull / penalties.l1_level[lams]).max(axis=1) / penalties.l1_factor
            required[features] = True
            if not np.any(urgency[~required] > 1):
                break
        start = path.coef[lams.stop - 1]
    return path


def _working_set(urgency: np.ndarray, required: np.ndarray, n_classes: int) -> np.ndarray:
    """The required features and the most urgent others, each column with all its classes."""
    urgency = np.where(required, np.inf, urgency)
    by_column = urgency if n_classes == 1 else urgency.reshape(-1, n_classes).max(axis=1)
    size = np.count_nonzero(by_column == np.inf) * 5 // 4 + _SPARE_COLUMNS
    if 5 * size >= 4 * len(by_column):
        return np.arange(len(urgency))
    columns = np.sort(np.argpartition(-by_column, size)[:size])
    return (n_classes * columns[:, None] + np.arange(n_classes)).ravel()


def _search_lams(
    design: Any,
    features: np.ndarray,
    penalties: Penalties,
    start: np.ndarray,
    lams: slice,
    stops: list[Stop],
    path: Path,
) -> None:
    """Fills in ``path`` at these lams, as far as it can."""
    l1_factor, levels = penalties.l1_factor[features], penalties.l1_level
    l2_factor = None if penalties.l2_factor is None else penalties.l2_factor[features]
    search = ActiveSet(smooth_part(design, features), start[features], l1_factor)
    path.is_reached[lams] = False
    for lam in range(lams.start, lams.stop):
        if lam >= 3 and not search.smooth.is_quadratic:
            search.guess(
                _extrapolated(path.coef[lam - 3 : lam, features], levels[lam - 3 : lam + 1])
            )
        l2 = None if l2_factor is None else l2_factor * penalties.l2_level[lam]
        found = search.minimise(l1_factor * levels[lam], l2, stops[lam])
        if not found.is_reached:
            return
        path.coef[lam, features] = search.polished()
        path.n_steps[lam], path.is_reached[lam] = found


def _extrapolated(coef: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """From the last three fits. A likelihood's path is smooth in the logarithm of lam."""
    earlier, last, ahead = np.log(levels[:3] / levels[1:]).tolist()
    if not 0 < ahead <= 1.5 * min(earlier, last):
        return coef[2]
    slope, slope_before = (coef[2] - coef[1]) / last, (coef[1] - coef[0]) / earlier
    if np.count_nonzero(coef[0]) == np.count_nonzero(coef[2]):  # No feature has put a kink in it.
        slope += (slope - slope_before) * ((ahead + last) / (earlier + last))
    return coef[2] + ahead * slope
