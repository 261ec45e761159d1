"""The referee for constraints and for penalties other than the elastic net. It uses cvxpy."""

from contextlib import suppress
from dataclasses import astuple
from typing import Any

import cvxpy as cp
import numpy as np

from campaign.losses import Array
from campaign.problems import Problem
from campaign.referee import Referee
from jaxreg.penalties import Fused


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
        self.constraints = problem.options.get("constraints")
        self.fusion = self.matrix if isinstance(given, Fused) else None
        self.matrix = None if isinstance(given, Fused) else self.matrix
        by_feature = factor[groups] if self.matrix is None else np.diag(self.matrix)
        self.l1 = self.ratio * by_feature * self.scale
        self.l2 = (1 - self.ratio) * by_feature * self.scale**2

    def penalty(self, coef: Array) -> Array:
        return np.array([self._penalty(np, self.scale[:, None] * each) for each in coef])

    def breach(self, coef: Array) -> Array:
        if self.constraints is None:
            return super().breach(coef)
        A, low, high = astuple(self.constraints)
        values, size = A @ coef.astype(np.longdouble), np.abs(coef) * self.unit[:, None]
        # Rounding is relative to the largest effect on the predictor, or to the null residuals.
        largest = np.maximum(size.max(axis=(1, 2)), 0.01 * self.spread)[:, None, None]
        terms = (
            np.abs(A) @ np.abs(coef)
            + np.abs(A).max(axis=1)[:, None] * largest / self.unit.max() / 10
        )
        breach = np.maximum(low[:, None] - values, values - high[:, None])
        return np.max(np.where(breach > 0, breach / terms, 0), axis=(1, 2))

    @property
    def spread(self) -> float:
        """The change in the predictor that the null fit's residuals stand for."""
        slope = self.loss.derivatives(self.null_eta, np.eye(len(self.X)), 0)[0]
        weight = np.where(self.loss.weight > 0, self.loss.weight, 1)[:, None]
        return 2 * self.null_objective / np.sqrt(np.sum(slope[0] ** 2 / weight))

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
        for row, low, high in (
            zip(*astuple(self.constraints), strict=True) if self.constraints else ()
        ):
            row = row.astype(float)
            if low == high:
                bounds += [row @ coef == low]
            else:
                bounds += [row @ coef >= low] * bool(low > -np.inf) + [row @ coef <= high] * bool(
                    high < np.inf
                )
        posed, points = cp.Problem(cp.Minimize(total / self.null_objective), bounds), []
        for lam.value in lams:
            with suppress(cp.SolverError):
                posed.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
            points.append(np.zeros(point.shape) if point.value is None else point.value)
        found = np.array(points)
        slopes = np.clip(
            found[:, 1:] / self.unit[:, None], self.lower[:, None], self.upper[:, None]
        )
        if self.constraints is not None:
            slopes = np.apply_along_axis(self._onto_constraints, 1, slopes)
        return slopes, self.has_intercept * (found[:, 0] + self.constant - self.centre @ slopes)

    def _onto_constraints(self, coef: Array) -> Array:
        """cvxpy meets them to about 1e-11, and a rival must meet them to within rounding."""
        (A, low, high), near = astuple(self.constraints), 1e-10 * self.spread / self.unit  # type: ignore[arg-type]
        for edge in 0 * coef, self.lower, self.upper:
            coef = np.where(np.abs(coef - edge) < near, edge, coef)
        is_free = (coef != 0) & (coef > self.lower) & (coef < self.upper)
        level = np.where(A @ coef - low < high - A @ coef, low, high)
        binds = np.abs(A @ coef - level) < 10 * np.abs(A) @ near
        for _ in range(2):
            move = np.linalg.lstsq(A[binds] * is_free * near, (level - A @ coef)[binds])[0]
            coef = np.clip(coef + move * near * is_free, self.lower, self.upper)
        return coef

    def _penalty(self, library: Any, scaled: Any) -> Any:
        """In NumPy or cvxpy, for (features, classes)."""
        if self.fusion is not None:
            fused = library.sum(library.abs(self.fusion.astype(float) @ scaled))
            return (1 - self.share) * fused + self.share * library.sum(library.abs(scaled))
        if self.kind is None:
            sizes = self.l1 / np.where(self.scale > 0, self.scale, 1) @ library.abs(scaled)
            squares = self.l2 / np.where(self.scale > 0, self.scale, 1) ** 2 @ scaled**2
            return library.sum(sizes + squares / 2)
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
