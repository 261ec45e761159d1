"""The referee for penalties other than the elastic net, which it hands to cvxpy."""

from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from campaign.losses import Array
from campaign.problems import Problem
from campaign.referee import Referee


class ConicReferee(Referee):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        given, n_features = problem.penalty, self.X.shape[1]
        self.kind, self.ratio = problem.layout.penalty, problem.l1_ratio
        self.matrix, self.share = getattr(given, "matrix", None), getattr(given, "l1_share", 0)
        groups = np.array(getattr(given, "groups", range(n_features)))
        factor = getattr(
            given, "factor", problem.options.get("penalty_factor", np.ones(n_features))
        )
        self.members = [(np.flatnonzero(groups == g), float(f)) for g, f in enumerate(factor) if f]
        by_feature = factor[groups] if self.matrix is None else np.diag(self.matrix)
        self.l1 = self.ratio * by_feature * self.scale
        self.l2 = (1 - self.ratio) * by_feature * self.scale**2

    def penalty(self, coef: Array) -> Array:
        return np.array([self._penalty(np, self.scale[:, None] * each) for each in coef])

    def solve(self, lams: Array) -> tuple[Array, Array]:
        n_features, n_classes = self.X.shape[1], len(self.constant)
        point, lam = cp.Variable((n_features + 1, n_classes)), cp.Parameter(nonneg=True)
        coef = cp.multiply(1 / self.unit[:, None], point[1:])
        counted = self.loss.weight > 0
        eta = (self.Z * counted[:, None]) @ point + self.null_eta[0]
        total = cp.sum(self.loss.weight @ self.loss.expression(eta))
        total = total + lam * self._penalty(cp, cp.multiply(self.scale[:, None], coef))
        lower, upper = np.isfinite(self.lower), np.isfinite(self.upper)
        bounds = [coef[lower] >= self.lower[lower, None]] if lower.any() else []
        bounds += [coef[upper] <= self.upper[upper, None]] if upper.any() else []
        posed, points = cp.Problem(cp.Minimize(total / self.null_objective), bounds), []
        for lam.value in lams:
            with suppress(cp.SolverError):
                posed.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
            points.append(np.zeros(point.shape) if point.value is None else point.value)
        found = np.array(points)
        coef = np.clip(found[:, 1:] / self.unit[:, None], self.lower[:, None], self.upper[:, None])
        return coef, self.has_intercept * (found[:, 0] + self.constant - self.centre @ coef)

    def _penalty(self, library: Any, scaled: Any) -> Any:
        """In NumPy or cvxpy, for (features, classes)."""
        if self.matrix is not None and library is np:
            return np.sum(scaled * (self.matrix @ scaled)) / 2
        if self.matrix is not None:
            values, vectors = np.linalg.eigh(self.matrix)
            return cp.sum_squares((vectors * np.sqrt(values * (values > 1e-12))).T @ scaled) / 2
        norm = np.linalg.norm if library is np else cp.norm
        axis, total = int(self.kind == "multi-task"), 0
        for rows, factor in self.members:
            part = scaled[rows]
            size = (1 - self.share) * factor * library.sum(norm(part, 2, axis=axis))
            size = size + self.share * library.sum(library.abs(part))
            total = total + self.ratio * size + (1 - self.ratio) * factor * library.sum(part**2) / 2
        return total
