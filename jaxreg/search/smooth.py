"""The smooth part of one target's objective on a working set, as the active-set method sees it."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from jaxreg.designs.interface import Design
from jaxreg.problem.glm import Glm

_SURELY_SHORT = 0.02  # A step of this norm moves by 1 only a row that is 50 deviations out.


class SmoothPart(Protocol):
    """It stands at one point, which :meth:`move_to` changes."""

    is_quadratic: bool
    n_classes: int
    most_active: int  # features, beyond which the batched engine's gradient steps are quicker
    needs_relative_breach: bool  # whether the gap counts a breach as a share of the L1 strength
    rank: int  # a bound on that of its Hessian

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        """Returns the negative gradient there."""

    def hessian(self, features: np.ndarray) -> np.ndarray: ...

    def step_length(self, step: np.ndarray) -> float:
        """The share of a Newton step from here that is sure to lower the loss."""


def smooth_part(design: Any, features: np.ndarray) -> SmoothPart:
    """For a design with one lane."""
    if not isinstance(design, Glm):
        return Quadratic(design, features)
    return (PartialLikelihood if design.loss.joins_rows else Likelihood)(design, features)


class Quadratic:
    """The squared loss, through the working set's Gram matrix."""

    is_quadratic, n_classes, most_active = True, 1, 200
    needs_relative_breach = False

    def __init__(self, design: Design, features: np.ndarray) -> None:
        part: Any = design.only(features)  # type: ignore[arg-type]
        self.gram, self.moment = part.full_gram(), part.null_neg_grad()[:, 0]
        self.rank = design.max_rank

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        return self.moment - self.gram @ coef

    def hessian(self, features: np.ndarray) -> np.ndarray:
        return self.gram.take(features, axis=0).take(features, axis=1)

    def step_length(self, step: np.ndarray) -> float:
        return 1.0


class Likelihood:
    """A loss of each row alone, through the rows. A feature is a pair of a column and a class."""

    is_quadratic, most_active = False, 400
    needs_relative_breach = False

    def __init__(self, glm: Any, features: np.ndarray) -> None:
        is_whole = len(features) == len(glm.columns) * glm.n_classes
        self.glm: Any = glm if is_whole else glm.only(features)
        self.columns, self.loss, self.unit = self.glm.columns, self.glm.loss, float(glm.unit[0])
        self.weight = self.glm.weight[:, None] * (self.unit / float(glm.scale[0]))
        self.rank = int(np.count_nonzero(glm.weight)) * glm.n_classes
        # With each class contiguous, NumPy sums over the classes many times faster.
        self.base, self.y = np.asfortranarray(self.glm.base), np.asfortranarray(self.glm.y)
        self.eta, self.n_classes = self.base, glm.n_classes

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        self.eta = self.base + self._predictor(coef)[..., None]
        slope = self.loss.slope(self.eta, self.y)[..., 0]
        return -self.columns.products(self.weight * slope).ravel()

    def hessian(self, features: np.ndarray) -> np.ndarray:
        column, of_class = np.divmod(features, self.glm.n_classes)
        columns = self.columns.take(column)
        curvature = self.unit * self.weight * self.loss.curvature(self.eta, self.y)[..., 0]
        if not self.loss.has_classes:
            return columns.gram(np.maximum(curvature[:, 0], 0))
        scaled = columns.dense() * np.sqrt(curvature.T)[of_class]
        hessian = np.zeros((len(features), len(features)))
        for one_class in range(self.n_classes):
            members = np.flatnonzero(of_class == one_class)
            hessian[members[:, None], members] = (part := scaled[members]) @ part.T
        scaled *= np.sqrt(self.loss.coupling(self.eta)[..., 0].T)[of_class]
        return hessian - scaled @ scaled.T

    def step_length(self, step: np.ndarray) -> float:
        """These losses' curvature grows by at most a factor of e for each unit of the predictor."""
        if (step @ step) ** 0.5 * self.unit < _SURELY_SHORT:
            return 1.0
        longest = np.abs(self._predictor(step)).max(initial=0, where=self.weight > 0)
        return 1.0 if longest < 1 else float(np.log1p(longest) / longest)

    def _predictor(self, coef: np.ndarray) -> np.ndarray:
        return self.columns.combine(self.unit * coef.reshape(len(self.columns), -1))


class PartialLikelihood(Likelihood):
    """Cox's loss, whose risk sets join the rows."""

    needs_relative_breach = True

    def __init__(self, glm: Any, features: np.ndarray) -> None:
        super().__init__(glm, features)
        # Without tied events, Efron's rule is Breslow's, which takes half the work.
        self.loss = replace(self.loss, is_efron=bool(self.loss.events.passed.any()))
        self.sorted_columns = self.columns.dense().take(self.loss.sets.order, axis=1)

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        self.hazards = self.loss.hazards(self.base + self._predictor(coef)[..., None])
        self.expected = self.hazards.expected(self.hazards.jump)
        slope = self.hazards.unsorted(self.expected) - self.y
        return -self.columns.products(self.weight * slope[..., 0])[:, 0]

    def hessian(self, features: np.ndarray) -> np.ndarray:
        """The sum over the events of the covariance of the columns within each risk set."""
        at, columns = self.hazards, self.sorted_columns[features]
        events = np.flatnonzero(at.events.is_event)
        if at.sets.entry is None and at.efron is None:  # Each risk set is then a tail of the rows.
            tails = np.cumsum((columns * (at.events.weight * at.risk[:, 0]).T)[:, ::-1], axis=1)
            totals = tails.take(-1 - at.sets.tied_from[events], axis=1)
        else:
            totals = at.totals(at.risk * columns.T[:, None])[events, 0].T
        totals *= np.sqrt(at.jump / at.denominator)[events].T
        columns *= np.sqrt(at.events.weight * np.maximum(self.expected, 0)).T
        return (columns @ columns.T - totals @ totals.T) * (self.unit**2 / self.glm.scale)
