"""What a search is asked for, and what it reports."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np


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
    multiplier: np.ndarray  # with the next, a rounded corner. It has no rows for another loss.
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
        design = design.lanes(targets)
        if not design.has_corner:
            return design
        slopes = np.moveaxis(self.multiplier, 0, -1)
        return design.with_loss(design.loss.rounded(slopes, self.width))
