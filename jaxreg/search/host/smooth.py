"""One target's loss on a working set, as Newton steps see it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from jaxreg.backend.threads import matmul
from jaxreg.designs.matrix import MOST_FACTORISED, Dense
from jaxreg.problem.glm import Glm, is_long

_ROUNDING = 64 * np.finfo(float).eps  # of a mean loss: a smaller change in it says nothing
_WRITTEN_OUT = 2**22  # elements, up to which a Hessian is formed from a dense copy of its columns
_CACHED = 2**17  # elements
_MOST_DAMPING = 0.01


class SmoothPart(ABC):
    """It stands at one point, which :meth:`move_to` changes."""

    is_quadratic = False
    repays_guess = True  # whether a start is worth extrapolating from the lams before
    by_gram = False  # whether gradients come from a Gram matrix, and not from the rows
    ignores_class_shift = False
    is_piecewise = False  # quadratic in pieces, so that it has a :meth:`best_length`

    def __init__(self, design: Any, rank: int) -> None:
        self.design, self.n_classes = design, design.n_classes
        self.rank = rank  # a bound on that of its Hessian
        self.most_factorised = most_factorised(design)

    @abstractmethod
    def move_to(self, coef: np.ndarray) -> np.ndarray:
        """Returns the negative gradient there."""

    @abstractmethod
    def hessian(self, features: np.ndarray) -> np.ndarray:
        """Of these features, which are in order."""

    @abstractmethod
    def model(self) -> tuple[Any, float]:
        """The Hessian as an operator, and the number that multiplies it."""

    def worth_forming(self, count: int) -> int:
        """How many features to form a Hessian of, if ``count`` are in use. More will enter."""
        return count + count // 4 + 12

    def mark(self) -> Any:
        """What :meth:`rise_since` needs of the present point."""
        return None

    def rise_since(self, mark: Any) -> float | None:
        """In the loss. None if the slopes at the two ends tell it better."""
        return None

    def is_long(self, step: np.ndarray) -> bool:
        """Whether a Newton step is too long to show that a minimiser is near."""
        return False

    def damp(self, violation: float) -> None:  # noqa: B027
        """Tells a loss that is straight in places how far the search has to go."""

    def slopes(self) -> np.ndarray:
        """Each row's, at the present point."""
        raise NotImplementedError

    def best_length(self, step: np.ndarray, fall: float, curvature: float) -> float:
        """For an objective that starts with the slope ``-fall``, and a penalty's ``curvature``."""
        raise NotImplementedError


def most_factorised(design: Any) -> int:
    """The features whose Hessian there is room to write out."""
    return max(MOST_FACTORISED, int(design.matrix.size**0.5))


def smooth_part(design: Any, is_careful: bool) -> SmoothPart:
    """For a design with one lane."""
    if not isinstance(design, Glm):
        return LeastSquares(design, is_careful)
    if design.loss.is_piecewise:
        return Piecewise(design, is_careful)
    return (PartialLikelihood if design.loss.joins_rows else Likelihood)(design, is_careful)


class LeastSquares(SmoothPart):
    """The squared loss. A careful search takes its gradients from the rows, if they are there."""

    is_quadratic, repays_guess = True, False

    def __init__(self, design: Any, is_careful: bool) -> None:
        super().__init__(design, design.max_rank + 2 * design.holds_gram)
        self.gram = design.shared_gram
        self.by_gram = self.gram is not None and (design.holds_gram or not is_careful)
        self.moment = design.null_neg_grad()[:, 0].copy() if self.by_gram else None

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        if self.by_gram:
            return self.moment - self.gram.dot(coef)
        return self.design.neg_grad_at(coef[:, None])[:, 0]

    def hessian(self, features: np.ndarray) -> np.ndarray:
        is_held = self.gram is not None and len(features) == len(self.gram)
        return self.gram if is_held else self.design.subgram(features)

    def model(self) -> tuple[Any, float]:
        return self.design, 1.0

    def worth_forming(self, count: int) -> int:
        return 3 * count // 2 + 32 if self.gram is None else len(self.gram)


class Likelihood(SmoothPart):
    """A loss of each row alone, through the rows. A feature is a pair of a column and a class."""

    def __init__(self, glm: Any, is_careful: bool) -> None:
        super().__init__(glm, int(np.count_nonzero(glm.weight)) * glm.n_classes)
        self.columns, self.loss, self.unit = glm.columns, glm.loss, float(glm.unit[0])
        self.weight = glm.weight[:, None] * (-self.unit / float(glm.scale[0]))
        # With each class contiguous, NumPy sums over the classes many times faster.
        self.base, self.y = np.asfortranarray(glm.base), np.asfortranarray(glm.y)
        self.eta, self.ignores_class_shift = self.base, glm.loss.has_classes
        self._products = self.columns.long_products if is_careful else self.columns.products

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        self.eta = self.base + self._shift(coef)
        return self._products(self.weight * self.slopes()).ravel()

    def hessian(self, features: np.ndarray) -> np.ndarray:
        curvature = -self.unit * self.weight * self._curvature()[..., 0]
        if self.n_classes == 1:
            return self._columns(features).gram(np.maximum(curvature[:, 0], 0))
        column, of_class = np.divmod(features, self.n_classes)
        if self.columns.is_dense:
            return self._class_hessian(self.columns, column, of_class, curvature)
        used, column = np.unique(column, return_inverse=True)
        if len(used) * len(curvature) > _WRITTEN_OUT:
            model, scale = self.model()
            return scale * model.subgram(features)
        return self._class_hessian(Dense(self._columns(used).dense()), column, of_class, curvature)

    def model(self) -> tuple[Any, float]:
        model, scale = self.design.with_loss(self.loss).model(self.eta, None)
        return model, float(scale[0])

    def slopes(self) -> np.ndarray:
        return self.loss.slope(self.eta, self.y)[..., 0]

    def mark(self) -> Any:
        return self.eta

    def rise_since(self, mark: Any) -> float | None:
        glm = self.design
        before, after = (self.loss.excess(eta, self.y, glm.least) for eta in (mark, self.eta))
        rise, size = glm.mean(after - before)[0], glm.mean(np.abs(before) + np.abs(glm.least))[0]
        return None if abs(rise) <= _ROUNDING * (1 + size) else rise

    def is_long(self, step: np.ndarray) -> bool:
        return bool(is_long(self._shift(step), self.eta, self.loss.has_classes)[0])  # type: ignore[arg-type]

    def _shift(self, coef: np.ndarray) -> Any:
        return self.columns.combine(self.unit * coef.reshape(-1, self.n_classes))[..., None]

    def _curvature(self) -> np.ndarray:
        return self.loss.curvature(self.eta, self.y)

    def _columns(self, features: np.ndarray) -> Any:
        return self.columns if len(features) == len(self.columns) else self.columns.take(features)

    def _class_hessian(
        self, columns: Any, column: np.ndarray, of_class: np.ndarray, curvature: np.ndarray
    ) -> np.ndarray:
        """Each feature is one ``column`` of these dense ones, in one class."""
        hessian, coupling = (
            np.zeros((len(column), len(column))),
            self.loss.hessian(self.eta, self.y)[1],
        )
        order = np.argsort(of_class, kind="stable")
        ends = np.searchsorted(of_class[order], np.arange(self.n_classes + 1)).tolist()
        roots = np.sqrt(curvature.T)
        length = max(_CACHED // len(column), 256)
        for first in range(0, len(curvature), length):
            rows = slice(first, first + length)
            scaled = np.require(columns.rows(rows).take(column[order]).dense(), None, ["C", "O"])
            for one_class, (start, end) in enumerate(pairwise(ends)):
                part = scaled[start:end]
                part *= roots[one_class, rows]
                hessian[start:end, start:end] += matmul(part, part.T)
                if coupling is not None:
                    part *= np.sqrt(coupling[rows, one_class, 0])
            if coupling is not None:
                hessian -= matmul(scaled, scaled.T)
        back = np.argsort(order)
        return hessian.take(back, axis=0).take(back, axis=1)


class Piecewise(Likelihood):
    """Huber's loss, or a rounded corner: the slope is a straight line, clipped at both ends.

    Few rows may have any curvature, so every row is given a little, which fades near the minimum.
    """

    is_piecewise = True
    _damping = _MOST_DAMPING

    def __init__(self, glm: Any, is_careful: bool) -> None:
        super().__init__(glm, is_careful)
        self.repays_guess = not glm.has_corner

    def damp(self, violation: float) -> None:
        self._damping = min(_MOST_DAMPING * violation, _MOST_DAMPING)

    def model(self) -> tuple[Any, float]:
        model, _ = super().model()
        curvature = -self.unit * self.weight[..., None] * self._curvature()
        scale = max(float(curvature.sum()) / self.n_classes, np.finfo(float).tiny)
        return replace(model, curvature=curvature / scale), scale

    def best_length(self, step: np.ndarray, fall: float, curvature: float) -> float:
        """The objective's slope along the step rises in straight pieces. This finds its zero."""
        line, steepness, low, high = self.loss.unclipped(self.eta, self.y)
        shift = self._shift(step)
        rate = shift * steepness
        curvatures = (rate * shift * self.weight[..., None] / -self.unit).ravel()
        ends = ((low - line) / rate).ravel(), ((high - line) / rate).ravel()
        enters, leaves = np.maximum(np.minimum(*ends), 0), np.maximum(*ends)
        rows = ((leaves > 0) & (leaves < np.inf) & (curvatures > 0)).nonzero()[0]
        knots = np.concatenate([[0], enters[rows], leaves[rows]])
        order = knots.argsort()
        knots = knots[order]
        rises = np.concatenate([[curvature], curvatures[rows], -curvatures[rows]])[order].cumsum()
        slopes = np.concatenate([[0], (rises[:-1] * np.diff(knots)).cumsum()]) - fall
        last = max(int(np.count_nonzero(slopes < 0)) - 1, 0)
        length = knots[last] - slopes[last] / rises[last] if rises[last] > 0 else knots[last]
        return length if 0 < length < np.inf else 1.0

    def _curvature(self) -> np.ndarray:
        return super()._curvature() + self._damping * float(self.design.scale[0]) / self.unit**2


class PartialLikelihood(Likelihood):
    """Cox's loss, whose risk sets join the rows."""

    def move_to(self, coef: np.ndarray) -> np.ndarray:
        self.eta = self.base + self._shift(coef)
        self.hazards = self.loss.hazards(self.eta)
        self.expected = self.hazards.expected(self.hazards.jump)
        slope = self.hazards.unsorted(self.expected) - self.y
        return self._products(self.weight * slope[..., 0])[:, 0]

    def hessian(self, features: np.ndarray) -> np.ndarray:
        """The sum over the events of the covariance of the columns within each risk set."""
        if len(features) * len(self.y) > 4 * _WRITTEN_OUT:
            model, scale = self.model()
            return scale * model.subgram(features)
        at, events = self.hazards, self._events
        weight = at.unsorted(at.events.weight * np.maximum(self.expected, 0))[:, 0, 0]
        squares, means = (
            self._columns(features).gram(weight),
            np.empty((len(features), len(events))),
        )
        length = max(_CACHED // len(self.y), 8)
        for first in range(0, len(features), length):
            means[first : first + length] = self._risk_set_sums(features[first : first + length])
        means *= (np.sqrt(at.jump) / np.sqrt(at.denominator))[events].T
        return (squares - matmul(means, means.T)) * (self.unit**2 / self.design.scale)

    def _risk_set_sums(self, features: np.ndarray) -> np.ndarray:
        """Of these columns times the risks, at each event."""
        at, events = self.hazards, self._events
        columns = self._columns(features).dense().take(at.sets.order, axis=1)
        if at.sets.entry is not None or at.efron is not None:
            return at.totals(at.risk * columns.T[:, None])[events, 0].T
        columns *= (at.events.weight * at.risk[:, 0]).T  # Each risk set is a tail of the rows.
        return np.cumsum(columns[:, ::-1], axis=1).take(-1 - at.sets.tied_from[events], axis=1)

    @cached_property
    def _events(self) -> np.ndarray:
        return np.flatnonzero(self.loss.events.is_event)
