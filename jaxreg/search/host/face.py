"""The *face*: the features that a Newton step moves, and the means to solve for that step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads `sparse.linalg` on first use

from jaxreg.backend.products import inverse_trace, probes
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.search.host.class_shifts import curve_class_shifts
from jaxreg.search.host.factors import Cholesky, InverseFactor
from jaxreg.search.host.lanes import LanePenalty
from jaxreg.search.host.smooth import SmoothPart
from jaxreg.solvers.face import by_elimination

_JITTER = 16  # times eps. It lets a singular Hessian factorise, and the step then ends at an edge.
_UNSEEN = 8  # times eps. The proof forgives a violation this small.
_MOST_ROUNDING = 1e3  # times eps. A larger violation is not the work of rounding alone.
_CONCAVE = 1.5  # From this ratio of jitter to curvature, taking the drift off would overshoot.
_MOST_PROJECTIONS = 20
_NEGLIGIBLE = 0.01  # of a step
_WORTH_UPDATING = 72  # features, from which a new factor costs more than changing the old one
_FEW = 256  # features beyond twice the rows, which cost less to factorise than to eliminate
_CONCAVITY = 1, 0.9, 0.8, 0.7, 0.6, 0.4, 0  # shares of a negative curvature, tried in turn
_ITERATIVE_SHARE = 1e-3  # of the violation, which conjugate gradients may leave
_MOST_ITERATIVE_STEPS = 1000


class Face:
    """The Hessian is kept while the point moves, until :meth:`forget_hessian`."""

    def __init__(self, smooth: SmoothPart, size: int, eps: float) -> None:
        self.smooth, self.eps = smooth, eps
        self.features, self.is_member = np.zeros(0, int), np.zeros(size, bool)
        self._hessian = np.empty((0, 0))  # of the members, and of some that may join them
        self._places = np.full(size, -1)  # of each feature in that, or -1
        self._factor: Any = None
        self._solved = 0  # the members that the factor covers, which come first
        self.is_factorised = True  # False if it is too large, which makes each change costly
        self.stiffness = 1.0  # the Hessian's largest diagonal, up to 1, which scales rounding
        self._concavity = 0  # the place in `_CONCAVITY` that last gave a factor
        self.is_fresh = False  # whether the factor is that of the present point and penalty

    def set_members(self, is_member: np.ndarray) -> None:
        if np.count_nonzero(is_member != self.is_member):
            self.remove(~is_member)
            self.add((is_member & ~self.is_member).nonzero()[0])

    def add(self, new: np.ndarray) -> None:
        """The factor catches up at the next solve."""
        self.features = np.concatenate([self.features, new])
        self.is_member[new] = True

    def remove(self, leaves: np.ndarray) -> None:
        """``leaves`` is a mask over the working set."""
        stays = ~leaves[self.features]
        if np.count_nonzero(stays) == len(stays):
            return
        self._make_updatable()
        if isinstance(self._factor, InverseFactor) and self._factor.keep(stays[: self._solved]):
            self._solved = int(np.count_nonzero(stays[: self._solved]))
        else:
            self._factor = None
        self.features, self.is_member = self.features[stays], self.is_member & ~leaves

    def penalty_changed(self, is_curved: bool) -> None:
        """A large factor outlasts a change in a ridge term, since steps with it still converge."""
        self.is_fresh = False
        if is_curved or not isinstance(self._factor, InverseFactor):
            self._factor = None

    def forget_hessian(self) -> None:
        self._factor = None
        if not self.smooth.is_quadratic:
            self._places.fill(-1)

    def whole_hessian(self) -> np.ndarray:
        """That of the working set at the present point. The next steps use it too."""
        self.forget_hessian()
        self._places = np.arange(len(self._places))
        self._hessian = self.smooth.hessian(self._places)
        return self._hessian

    def solve(
        self, penalty: LanePenalty, coef: np.ndarray, neg_grad: np.ndarray, violation: np.ndarray
    ) -> np.ndarray:
        """The Newton step for this violation, over the whole working set."""
        step, features = np.zeros(len(coef)), self.features
        if len(features) == 0:
            return step
        if self._factor is None or self._solved < len(features):
            self._prepare(penalty, coef, neg_grad, violation)
        values = self._factor.solve(violation[features])
        if type(self._factor) is Cholesky and self._factor.is_singular:
            values = self._without_drift(values, violation[features], 1 + np.sqrt(coef @ coef))
        step[features] = values
        return step

    def sensitivity(self) -> float:
        """An estimate of the inverse Hessian's trace, from the last factor."""
        if self._factor is None or self._solved < len(self.features) or not self.is_factorised:
            return np.inf if len(self.features) else 0.0
        vectors = probes(len(self.features), 2, float).T
        if type(self._factor) is Cholesky:
            vectors = vectors * ~self._factor.is_zero_column
        solved = np.array([self._factor.solve(vector) for vector in vectors])
        # The sum over both probes doubles the estimate, as a margin.
        return float(inverse_trace(np.sum(vectors * solved), np.sum(solved**2)))

    def _without_drift(self, step: np.ndarray, violation: np.ndarray, size: float) -> np.ndarray:
        """Rounding alone would move the fit far along a direction in which nothing changes."""
        factor = self._factor
        flat_violation = np.abs(factor.jitter * step).max() / (self.eps * size)
        if flat_violation > _MOST_ROUNDING:
            return step
        # Along an eigenvector, `drift` is the step times jitter / (eigenvalue + jitter).
        drift = factor.solve(factor.jitter * step)
        is_concave = drift @ factor.solve(factor.jitter * drift) > _CONCAVE * (drift @ drift)
        if self.smooth.by_gram and (is_concave or flat_violation > _UNSEEN):
            # Rounding can give a singular Gram matrix a small negative eigenvalue. The objective
            # is then unbounded along that eigenvector, so step to its stationary point.
            return factor.solve_indefinite(violation, self.eps)
        # What is left of a drift must not outweigh the step, or the line search would see only it.
        for _ in range(_MOST_PROJECTIONS if flat_violation <= _UNSEEN else 0):
            rest = step - drift
            if drift @ drift <= _NEGLIGIBLE**2 * (rest @ rest):
                return rest
            rest_drift = factor.solve(factor.jitter * rest)
            if not rest_drift @ rest_drift < drift @ drift:  # A negative eigenvalue magnifies it.
                break
            step, drift = rest, rest_drift
        return step

    def _prepare(
        self, penalty: LanePenalty, coef: np.ndarray, neg_grad: np.ndarray, violation: np.ndarray
    ) -> None:
        smooth, count, penalty_hessian = (
            self.smooth,
            len(self.features),
            penalty.hessian(coef, violation),
        )
        self.is_factorised = count <= min(smooth.most_factorised, 2 * smooth.rank + _FEW)
        if not self.is_factorised and (solve := self._without_hessian(penalty_hessian)) is not None:
            self._factor, self._solved, self.is_fresh = _Solver(solve), count, False
            return
        self.is_factorised, places = True, self._places[self.features]
        if places[places.argmin()] < 0:
            self._form_hessian(penalty.score(coef, neg_grad))
            places = self._places[self.features]
        if isinstance(self._factor, InverseFactor) and (
            penalty_hessian is None or penalty_hessian.vector is None
        ):
            old = self._solved
            rows = self._hessian[places[old:]].take(places, axis=1)
            corner = _plus_penalty(rows[:, old:], penalty_hessian, self.features[old:])
            if self._factor.append(rows[:, :old].T, corner):
                self._solved = count
                return
        hessian = self._hessian.take(places, axis=0).take(places, axis=1)
        if smooth.ignores_class_shift:
            free = self.features if penalty.is_off else penalty.free_at(coef)
            if penalty.is_curved and penalty_hessian is not None and penalty_hessian.vector is None:
                # A concave penalty is level where its slopes cancel, and drift would leave the fit.
                over_classes = np.abs(violation.reshape(-1, smooth.n_classes).sum(axis=1))
                is_level = np.repeat(over_classes <= _MOST_ROUNDING * self.eps, smooth.n_classes)
                free = np.flatnonzero(self.is_member & is_level & (penalty_hessian.diagonal == 0))
            curve_class_shifts(hessian, self.features, free, smooth.n_classes)
        self._factor, self._solved = self._factorise(hessian, penalty_hessian), count
        self.is_fresh = smooth.is_quadratic and self._factor.solve is not _steepest
        if not penalty.is_curved and (penalty_hessian is None or penalty_hessian.vector is None):
            self._make_updatable()  # This factor may serve many steps.

    def _make_updatable(self) -> None:
        is_regular = type(self._factor) is Cholesky and not self._factor.is_singular
        if is_regular and self._solved >= _WORTH_UPDATING:
            self._factor = InverseFactor(self._factor)

    def _form_hessian(self, score: np.ndarray) -> None:
        count = self.smooth.worth_forming(len(self.features))
        features = np.arange(len(score))
        if count < len(score):
            score[self.features] = np.inf
            features = np.union1d(np.argpartition(-score, count)[:count], self.features)
        self._hessian = self.smooth.hessian(features)
        self.stiffness = min(self._hessian.diagonal().max(), 1)
        self._places.fill(-1)
        self._places[features] = np.arange(len(features))
        self._factor = None if not self.smooth.is_quadratic else self._factor

    def _factorise(self, hessian: np.ndarray, penalty_hessian: PenaltyHessian | None) -> Any:
        jitter, factor = _JITTER * self.eps, None
        if penalty_hessian is None or not np.count_nonzero(penalty_hessian.diagonal < 0):
            factor = Cholesky.of(_plus_penalty(hessian, penalty_hessian, self.features), jitter)
            return factor or _Solver(_steepest)
        # A concave penalty can outweigh the loss's curvature. Its tangent never does.
        first = max(self._concavity - 1, 0) if len(hessian) >= _WORTH_UPDATING else 0
        for place in range(first, len(_CONCAVITY)):
            self._concavity, share = place, _CONCAVITY[place]
            diagonal: Any = np.maximum(penalty_hessian.diagonal, share * penalty_hessian.diagonal)
            less_concave = penalty_hessian._replace(diagonal=diagonal)
            matrix = _plus_penalty(hessian.copy(), less_concave, self.features)
            if (factor := Cholesky.of(matrix, jitter, 1 if share else 12)) is not None:
                break
        return factor or _Solver(_steepest)

    def _without_hessian(
        self, penalty_hessian: PenaltyHessian | None
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        """Through systems as large as the rows if there are few, or else by conjugate gradients.

        None if a factorisation is still the better way.
        """
        smooth, features, size = self.smooth, self.features, len(self.is_member)
        model, scale = smooth.model()
        penalty_hessian = penalty_hessian or PenaltyHessian(np.zeros(size))  # type: ignore[arg-type]
        diagonal: Any = np.maximum(penalty_hessian.diagonal, 0) + _JITTER * self.eps * scale
        penalty_hessian = penalty_hessian._replace(diagonal=diagonal)

        def spread(values: np.ndarray) -> Any:
            whole = np.zeros((size, 1))
            whole[features, 0] = values
            return whole

        if (
            penalty_hessian.vector is None
            and model.has_root
            and smooth.rank <= smooth.most_factorised // 2
        ):
            columns, rows = model.root_columns()
            solve = by_elimination(columns, rows, self.is_member, diagonal / scale)  # type: ignore[arg-type]
            return lambda rhs: np.nan_to_num(solve(spread(rhs))[features, 0] / scale)
        if len(features) <= smooth.most_factorised:
            return None

        def product(values: np.ndarray) -> np.ndarray:
            direction = spread(values)
            return (scale * model.apply(direction) + penalty_hessian.apply(direction))[features, 0]

        linalg, shape = scipy.sparse.linalg, (len(features),) * 2
        hessian = linalg.LinearOperator(shape, product, dtype=float)
        preconditioner = scipy.sparse.diags_array(1 / (scale + diagonal[features]))
        limits = {"rtol": _ITERATIVE_SHARE, "maxiter": _MOST_ITERATIVE_STEPS}
        return lambda rhs: linalg.cg(hessian, rhs, M=preconditioner, **limits)[0]


class _Solver:
    def __init__(self, solve: Callable[[np.ndarray], np.ndarray]) -> None:
        self.solve = solve


def _steepest(violation: np.ndarray) -> np.ndarray:
    """Stands in for a Hessian that has overflowed."""
    return violation


def _plus_penalty(
    hessian: np.ndarray, penalty_hessian: PenaltyHessian | None, features: np.ndarray
) -> np.ndarray:
    """It may overwrite ``hessian``."""
    if penalty_hessian is not None:
        hessian = penalty_hessian.added_to(hessian, features)  # type: ignore[arg-type, assignment]
        np.einsum("ii->i", hessian)[...] += penalty_hessian.diagonal[features]
    return hessian
