"""Many lanes at once: gradient steps in float32 on the loss's quadratic model.

Each round takes the true gradient in float64, and the steps find a correction to the coefficients.
Lanes that these steps do not finish soon are left to Newton's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend.threads import matmul
from jaxreg.problem.glm import Glm
from jaxreg.search.host.goals import Stop, has_relative_gap
from jaxreg.search.host.lanes import is_plain_net
from jaxreg.search.host.momentum import take_steps
from jaxreg.solvers.momentum import HEAVY_BALL
from jaxreg.solvers.proximal import Descent

_STEPS_PER_CHECK = 6
_RESOLUTION = 4e-6  # the share of a violation that float32 steps cannot remove
_FORCING = 0.02  # Another loss's model is not worth solving much better than it fits.
_MOST_ROUNDS = 60
_STALE = 0.25  # a round that leaves this share of a violation calls for a new shared Hessian
_NEARLY_LEVEL = 0.6  # of a step's first slope: one that ends steeper uphill is shortened
_RELAXATION = 0.98  # of the steepest curvature in each round, so that steps can grow again


class Descended(NamedTuple):
    coef: np.ndarray
    n_steps: np.ndarray
    is_reached: np.ndarray


class Descender:
    """Holds what one working set's blocks of lanes have in common."""

    def __init__(self, design: Any, steepest: float) -> None:
        self.design, self.steepest = design, steepest
        self._shared: tuple[Any, float] | None = None  # one Hessian for all lanes, and its bound
        self._is_glm = isinstance(design, Glm)

    def run(
        self, targets: np.ndarray, penalty: Any, start: np.ndarray, stop: Stop, limit: np.ndarray
    ) -> Descended:
        """``start`` is (features, lanes), and each lane may take its ``limit`` of steps."""
        count = len(targets)
        result = Descended(start, np.zeros(count, np.int32), np.zeros(count, bool))
        live, flattest, last = np.arange(count), np.full(count, np.nan), np.full(count, np.inf)
        at = self._evaluate(self.design.lanes(targets), np.ascontiguousarray(start))
        self._shared = None

        for _ in range(_MOST_ROUNDS):
            nearest = penalty.nearest_subgradient(at.coef, at.neg_grad)
            violation = np.abs(at.neg_grad - nearest).max(axis=0)
            for_gap, for_accuracy, noise = self._enough(penalty, at.coef, stop)
            enough = np.maximum(np.fmin(for_gap, for_accuracy * flattest), noise)
            is_reached = violation <= enough
            goes_on = ~is_reached & (result.n_steps[live] < limit[live]) & (violation < np.inf)
            result.coef[:, live], result.is_reached[live] = at.coef, is_reached
            if not goes_on.any():
                break
            if np.any(violation[goes_on] > _STALE * last[goes_on]):
                self._shared = None
            if not goes_on.all():
                kept = np.flatnonzero(goes_on)
                at, penalty, live = at.lanes(kept), penalty.lanes(kept), live[kept]
                violation, flattest = violation[kept], flattest[kept]
                for_gap, for_accuracy, noise = for_gap[kept], for_accuracy[kept], noise[kept]

            is_exact = not self._is_glm or at.design.loss.is_quadratic
            floor = np.maximum((_RESOLUTION if is_exact else _FORCING) * violation, noise / 2)
            aims = np.stack([for_gap / 2, for_accuracy / 2, floor, violation])
            proposal, steps, flatter = self._minimise_model(
                at, penalty, aims, limit[live] - result.n_steps[live]
            )
            result.n_steps[live] += steps
            flattest, last = np.fmin(flattest, flatter), violation
            at = self._search_line(at, penalty, proposal)
        return result

    def _enough(self, penalty: Any, coef: np.ndarray, stop: Stop) -> tuple[np.ndarray, ...]:
        """The violation that the gap allows, that the accuracy allows for each unit of the
        flattest curvature, and that rounding may cause."""
        sizes = np.abs(coef)
        size, largest = 1 + sizes.sum(axis=0), sizes.max(axis=0)
        for_gap = stop.gap / size * ~penalty.is_off
        penalised = ~penalty.is_free
        if has_relative_gap(self.design):
            thresholds = penalty.threshold(sizes) + 0 * sizes
            for_gap *= thresholds.min(axis=0, where=thresholds > 0, initial=1)
        if (curvature := penalty.least_curvature) is not None and penalised.any():
            # A ridge term makes the gap a sum of the violations' squares.
            weakest = curvature[penalised].min(axis=0)
            for_gap = np.maximum(for_gap, np.sqrt(2 * stop.gap * weakest / len(coef)))
        for_accuracy = np.where(largest > 0, stop.accuracy * largest, np.inf)
        return (
            for_gap,
            for_accuracy,
            2 * stop.eps * (1 + np.sqrt(np.einsum("ij,ij->j", coef, coef))),
        )

    def _minimise_model(
        self, at: "_Point", penalty: Any, aims: np.ndarray, limit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the coefficients, the steps taken, and the flattest curvature that they met."""
        product, unit, ceiling = self._model(at)
        for_gap, for_accuracy, floor, violation = aims / unit
        stretch: Any = np.float32(1)
        if self._is_glm and self.design.loss.has_classes and is_plain_net(penalty):
            stretch = _class_stretch(at)
            product, penalty = partial(_stretched, product, stretch), _in_units(penalty, stretch)
            ceiling /= stretch.min() ** 2
        base = penalty.per(unit).around(
            at.coef * stretch, at.neg_grad / (unit * stretch), np.float32, True
        )
        steepest = np.float32(max(_RELAXATION * self.steepest, 1))
        state = Descent.at_rest(at.coef.shape, np.float32, steepest, violation)  # type: ignore[arg-type]
        count = np.minimum(limit, _STEPS_PER_CHECK)
        # A burst that overshot is taken back and counts no steps, so the bursts have a limit too.
        for _ in range(int(limit.max()) // _STEPS_PER_CHECK + 30):
            before, state = state, take_steps(product, base, state, count, ceiling, HEAVY_BALL)
            aim = np.fmax(np.fmin(for_gap, for_accuracy * unit * state.flattest), floor)
            # Where rounding allows no further progress, the violation stops changing.
            is_stuck = (state.steps > before.steps) & (state.violation == before.violation)
            has_arrived = (state.steps > 0) & (~(state.violation > aim) | is_stuck | (count == 0))
            count = np.minimum(limit - state.steps, _STEPS_PER_CHECK) * ~has_arrived
            if not count.any():
                break
        self.steepest = float(state.steepest)
        coef = base.moved(state.point.move) / stretch
        return coef, np.maximum(state.steps, 1), state.flattest * unit  # type: ignore[return-value]

    def _model(self, at: "_Point") -> tuple[Callable, np.ndarray, float]:
        """The product with each lane's Hessian over its ``unit``, and a bound on its curvature."""
        size, count = at.coef.shape
        if not self._is_glm:
            return self._quadratic_product, np.ones(count), size
        glm = at.design
        damping = None
        if glm.loss.is_piecewise:  # Where it is straight, a step would have no end.
            damping = np.full(count, 0.05), glm.excess(at.eta)
        if glm.shares_hessian:
            if self._shared is None:
                model, unit = glm.model(at.eta, damping)
                self._shared = (
                    model.mean_gram(np.ones(count, bool)),  # type: ignore[arg-type]
                    float(model.curvature_bound),
                )
                self._units = np.zeros(at.number.max() + 1)
                self._units[at.number] = unit
            return partial(matmul, self._shared[0]), self._units[at.number], self._shared[1]  # type: ignore[arg-type]
        model, unit = glm.model(at.eta, damping)
        ceiling, single = float(model.curvature_bound), model.in_precision(np.float32)
        if glm.gram is None:
            single = replace(single, columns=self._single_columns)
            if glm.columns.is_dense:
                by_row = jax.tree.map(_rows_contiguous, (single.curvature, single.coupling))
                single = replace(single, curvature=by_row[0], coupling=by_row[1])
        return single.apply, unit, ceiling

    @cached_property
    def _quadratic_product(self) -> Callable:
        if (gram := self.design.shared_gram) is not None:
            return partial(matmul, gram.astype(np.float32))
        return self._single_columns.apply

    @cached_property
    def _single_columns(self) -> Any:
        return self.design.columns.for_steps(np.float32)

    def _search_line(self, at: "_Point", penalty: Any, proposal: np.ndarray) -> "_Point":
        """Shorten each lane's step until the objective's slope at its end is nearly level."""
        new = self._evaluate(at.design, proposal)._replace(number=at.number)
        if not self._is_glm and penalty.is_convex:
            return new
        for _ in range(20):
            move, extra = new.coef - at.coef, penalty.change(at.coef, new.coef).sum(axis=0)
            promise = np.einsum("ij,ij->j", at.neg_grad, move) - extra
            ceiling = extra - np.einsum("ij,ij->j", new.neg_grad, move)
            is_rounding = np.abs(ceiling) <= 1e-14 * np.abs(move).sum(axis=0)
            late = np.flatnonzero(~((ceiling <= _NEARLY_LEVEL * promise) | is_rounding))
            if len(late) == 0:
                break
            share = np.clip(np.nan_to_num(promise / (promise + ceiling))[late], 0.1, 0.7)
            shorter = at.coef[:, late] + share * move[:, late]
            part = self._evaluate(at.design.lanes(late), penalty.lanes(late).clip(shorter))
            for whole, values in zip(new[1:4], part[1:4], strict=True):
                whole[..., late] = values
        return new

    def _evaluate(self, design: Any, coef: np.ndarray) -> "_Point":
        index = np.arange(coef.shape[1])
        if not self._is_glm:
            return _Point(design, coef, design.neg_grad_at(coef), np.empty((0, len(index))), index)
        eta = design.predictor(coef)
        return _Point(design, coef, design.neg_grad(eta), eta, index)


def _class_stretch(at: "_Point") -> np.ndarray:
    """For each feature, a unit in which its class has about the same curvature as the others.

    A rare class has little, and would otherwise need many more steps than a common one.
    """
    glm = at.design
    shares = glm.loss.curvature(at.eta[..., -1:], glm.y)[..., 0]
    by_class = glm.weight @ (shares * (1 - shares))
    stretch = np.sqrt(np.fmax(by_class / by_class.mean(), 1e-3)).astype(np.float32)
    return np.tile(stretch, len(glm.columns))[:, None]


def _stretched(product: Callable, stretch: np.ndarray, move: np.ndarray) -> np.ndarray:
    return product(move / stretch) / stretch


def _in_units(net: Any, stretch: np.ndarray) -> Any:
    (l1, l2, *_), unit = net.by_feature, stretch[:, 0].astype(float)
    l1, l2 = None if l1 is None else l1 / unit, None if l2 is None else l2 / unit**2
    return replace(net, by_feature=net.by_feature._replace(l1=l1, l2=l2))


def _rows_contiguous(array: np.ndarray) -> np.ndarray:
    """As in a product with X. NumPy is several times slower on operands that lie differently."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 0, -1)), -1, 0)


class _Point(NamedTuple):
    """Some lanes of a block, each at its own coefficients. Lanes are the last axis."""

    design: Any
    coef: np.ndarray
    neg_grad: np.ndarray
    eta: np.ndarray  # the predictor, which the squared loss goes without
    number: np.ndarray  # within the block

    def lanes(self, index: np.ndarray) -> "_Point":
        return _Point(self.design.lanes(index), *(a.take(index, axis=-1) for a in self[1:]))
