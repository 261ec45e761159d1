"""What a search is asked for, and what it reports."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from jaxreg.problem.glm import Glm


class Stop(NamedTuple):
    """When a fit is good enough to be offered for proof. Sizes are in the normal form."""

    gap: float  # 0 goes on until rounding stops the search
    accuracy: float  # the coefficients' error, as a share of the largest
    most_steps: int
    eps: float  # of the precision in which the problem was prepared
    may_recede: bool = False  # whether the objective could fall for ever

    @property
    def is_careful(self) -> bool:
        """Such a search takes only Newton steps, each with a new Hessian."""
        return self.gap == 0


def has_relative_gap(design: Any) -> bool:
    """Whether this loss's gap counts a violation as a share of the L1 strength."""
    return isinstance(design, Glm) and (design.loss.joins_rows or design.loss.is_piecewise)


def enough_violation(design: Any, stop: Stop, l1_norm: Any, thresholds: np.ndarray) -> np.ndarray:
    """The violation at which each lane's gap is small enough. ``thresholds`` has a row for each."""
    gap = stop.gap
    if has_relative_gap(design):
        gap = gap * thresholds.min(axis=1, where=thresholds > 0, initial=1)
    return np.maximum(gap / (1 + l1_norm), 2 * stop.eps * (1 + l1_norm))


class Ending(IntEnum):
    """Why a search stopped."""

    REACHED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    RECEDED = 3


class Found(NamedTuple):
    """The searches fill these in. Each has a first axis over the lanes."""

    coef: np.ndarray
    n_steps: np.ndarray
    ending: np.ndarray
    sensitivity: np.ndarray  # the inverse Hessian's trace, where a careful search measured it
    # These two smooth the quantile loss. For other losses `multiplier` is empty.
    multiplier: np.ndarray
    width: np.ndarray

    @classmethod
    def starting_at(cls, coef: np.ndarray, design: Any, targets: np.ndarray) -> Self:
        """For lanes with these ``targets``, which number the design's own lanes."""
        count = len(coef)
        multiplier, width = np.empty((count, 0, 0)), np.zeros(count)
        if design.has_corner:
            slopes, widths = design.loss.corner
            multiplier, width = np.moveaxis(slopes, -1, 0)[targets], widths[targets]
        steps, ending = np.zeros((2, count), np.int32)
        return cls(coef, steps, ending, np.full(count, np.inf), multiplier, width)

    def lanes(self, index: Any) -> Self:
        return type(self)(*(array[index] for array in self))

    def update(self, index: Any, part: "Found") -> None:
        for whole, values in zip(self, part, strict=True):
            whole[index] = values

    def design_of(self, design: Any, targets: np.ndarray) -> Any:
        """The design of these lanes, with any corner rounded as the search left it."""
        if not design.has_corner:  # One target serves any number of lanes.
            return design if len(design.total) == 1 else design.lanes(targets)
        design = design.lanes(targets)
        slopes = np.moveaxis(self.multiplier, 0, -1)
        return design.with_loss(design.loss.rounded(slopes, self.width))


class Grid(NamedTuple):
    """Lanes that form a grid of lams by targets, numbered row by row.

    With ``lams``, which fall, it is a path: only the first row has a start, and each other row
    follows from those above it. Without them each lane has a start of its own.
    """

    found: Found
    stops: list[Stop]  # for each row
    n_targets: int
    lams: np.ndarray | None = None  # (rows, targets)

    @property
    def is_path(self) -> bool:
        return self.lams is not None

    def lanes(self, rows: range) -> slice:
        return slice(rows.start * self.n_targets, rows.stop * self.n_targets)

    def numbers(self, rows: range) -> np.ndarray:
        return np.arange(rows.start * self.n_targets, rows.stop * self.n_targets)

    def coef(self, rows: range) -> np.ndarray:
        """A view, with a row for each lane."""
        return self.found.coef[self.lanes(rows)]

    def most_steps(self, rows: range) -> np.ndarray:
        """For each lane."""
        return np.repeat([self.stops[row].most_steps for row in rows], self.n_targets)

    def stop_of(self, lane: int) -> Stop:
        """With only the steps that the lane has left."""
        stop, taken = self.stops[lane // self.n_targets], int(self.found.n_steps[lane])
        return stop._replace(most_steps=max(stop.most_steps - taken, 0)) if taken else stop

    def strictest(self, rows: range) -> Stop:
        return min(self.stops[rows.start : rows.stop], key=lambda stop: stop.gap)

    def design_of(self, design: Any, rows: range) -> Any:
        targets = self.numbers(rows) % self.n_targets
        return self.found.lanes(self.lanes(rows)).design_of(design, targets)

    def start_from_above(self, rows: range) -> None:
        if self.is_path and rows.start > 0:
            above = self.lanes(range(rows.start - 1, rows.start))
            for array in self.found.coef, self.found.multiplier, self.found.width:
                array[self.lanes(rows)].reshape(len(rows), -1)[:] = array[above].ravel()
