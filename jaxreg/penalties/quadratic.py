"""Generalised ridge."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.linalg import cholesky_solver
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.penalties.interface import Penalty, outer
from jaxreg.penalties.shape import Shape, Units

_ROUNDING = 8  # times eps and the size: an eigenvalue that is less negative may be a rounded 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quadratic:
    """``lam (s b)' matrix (s b) / 2``: a Gaussian prior's precision, or a smoothness penalty.

    Attributes:
        matrix: ``(p, p)`` and positive semidefinite, so it may be singular. Only its symmetric
            part counts. It may be traced.
    """

    matrix: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Correlated(Shape):
    """That once it is read: its diagonal is in the penalty factors, and this has ones there."""

    pattern: Array
    eps: float = field(metadata={"static": True})  # of the data's precision

    kind = "ridge"

    @property
    def title(self) -> str:
        return "Quadratic"

    def faults(self) -> Faults:
        pattern = stop_gradient(self.pattern)
        slack = _ROUNDING * len(pattern) * self.eps
        solve = cholesky_solver(pattern + slack * xp.eye(len(pattern), dtype=pattern.dtype))
        message = "Quadratic's matrix must be finite and positive semidefinite"
        return fault_unless(0, message, xp.isfinite(solve(pattern[:, :1])))

    def enlarged(self, n_classes: int) -> Self:
        eye = xp.eye(n_classes, dtype=self.pattern.dtype)
        return replace(self, pattern=xp.kron(xp.pad(self.pattern, (1, 0)), eye))

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        positive = units.factor > 0
        root = xp.where(positive, xp.sqrt(xp.where(positive, units.factor, 1)), 0) * units.size
        pattern = self.pattern.astype(root.dtype)
        return Coupled(net.by_feature, net.by_lane, net.flatness, pattern, root, self.eps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coupled(Penalty):
    """Its null space is not known, so the certificate treats it as a part of the loss."""

    pattern: Array
    root: Array  # of each feature's ``l2`` factor
    eps: float = field(metadata={"static": True})  # of the data's precision

    has_prox = False

    @property
    def is_dense(self) -> bool:
        return True

    def value(self, coef: Array) -> Array:
        return coef * self._times(coef) / 2

    def change(self, coef: Array, new: Array) -> Array:
        return (new - coef) * self._times(new + coef) / 2

    def slope(self, coef: Array, side: Array) -> Array:
        return self._times(coef)

    def one_sided_slopes(self, coef: Array) -> tuple[Array, Array]:
        return (slope := self._times(coef)), slope

    def threshold(self, direction: Array) -> float:
        return 0.0

    def curvature(self, coef: Array) -> Array:
        return xp.asarray(outer(self.by_feature.l2, self.by_lane.l2, 0.0))

    def slope_change(self, coef: Array, trials: Array) -> Array:
        lanes = xp.repeat(xp.arange(coef.shape[1]), trials.shape[-1])
        moves = (trials - coef[..., None]).reshape(len(coef), -1)
        return self.lanes(lanes)._times(moves).reshape(trials.shape)

    def hessian(self, coef: Array, violation: Array | None = None) -> PenaltyHessian:
        vector = self.root[:, None] * xp.sqrt(self._strength)
        return PenaltyHessian(xp.finfo(coef.dtype).eps * vector**2, vector, self.pattern)

    def stiffness(self, rss: Array) -> Array:
        """The least eigenvalue of the penalised features' matrix, in each feature's units."""
        free = xp.diag((self.root == 0).astype(self.root.dtype))
        values = xp.linalg.eigh(self._finite_pattern + free)[0]
        least = xp.maximum(values[0] - _ROUNDING * self.eps * values[-1], 0)
        return least * self._strength * self.root[:, None] ** 2

    def with_even_strength(self) -> Self:
        values, vectors = xp.linalg.eigh(self._finite_pattern)
        held = xp.where(values > _ROUNDING * self.eps * values[-1], 1, 0)
        pattern = dot(vectors * held[None, :].astype(values.dtype), vectors.T)
        log_root = xp.log(xp.where(self.root > 0, self.root, 1))
        typical = xp.exp(
            xp.sum(log_root) / xp.maximum(xp.sum(self.root > 0), 1).astype(values.dtype)
        )
        by_lane = self.by_lane._replace(l2=xp.ones_like(self._strength[0]) / typical**2)
        return replace(self, pattern=pattern, by_lane=by_lane)

    def summation_error(self, coef: Array) -> Array:
        sizes = replace(self, pattern=xp.abs(self.pattern))._times(xp.abs(coef))
        return reduce_rows(maxima=[sizes])[0]

    def dual_overshoot(self, dual: Array) -> Array:
        return xp.zeros_like(dual)

    def fenchel_gap(self, coef: Array, dual: Array) -> Array:
        """Nothing is known of a point that is not stationary."""
        return xp.where(dual == self.nearest_subgradient(coef, dual), 0, xp.inf).astype(coef.dtype)

    @property
    def _finite_pattern(self) -> Array:
        return xp.where(xp.isfinite(self.pattern), self.pattern, 0)

    @property
    def _strength(self) -> Array:
        assert self.by_lane.l2 is not None
        return self.by_lane.l2[None, :]

    def _times(self, coef: Array) -> Array:
        return self._strength * self.root[:, None] * dot(self.pattern, self.root[:, None] * coef)
