"""The objective and its minimiser in NumPy float64 and cvxpy, sharing no code with jaxreg."""

from dataclasses import dataclass

import numpy as np
import pytest


def base(dtype=np.float32, n=60, p=8, seed=0):
    """X, y and weights for a small, well-behaved problem."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = X[:, :3] @ [2, -1, 0.5] + 1 + 0.3 * rng.normal(size=n)
    return X.astype(dtype), y.astype(dtype), rng.uniform(0.5, 2, n).astype(dtype)


def correlated(n, p, n_targets=None, shared=0.5, seed=1):
    """X whose columns all have one correlation, and y from about 10 of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + np.sqrt(shared / (1 - shared)) * rng.normal(size=(n, 1))
    coef = rng.normal(size=(p, n_targets or 1)) * (rng.random((p, n_targets or 1)) < 10 / p)
    Y = X @ coef + rng.normal(size=(n, n_targets or 1))
    return X, Y if n_targets else Y[:, 0]


def assert_same(actual, expected, share=1e-3):
    """Equal to within a share of the largest expected value."""
    expected = np.asarray(expected, float)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=share * np.abs(expected).max(), equal_nan=False
    )


@dataclass
class Exact:
    """One fit's problem. The arguments are those of `jaxreg.elastic_net`."""

    X: object
    y: object
    lam: float
    l1_ratio: float = 1.0
    weights: object = 1.0
    offset: object = 0.0
    penalty_factor: object = 1.0
    lower: object = -np.inf
    upper: object = np.inf
    fit_intercept: bool = True
    standardize: bool = False

    def __post_init__(self):
        self.X = np.asarray(self.X, float)
        n, p = self.X.shape
        self.y = np.asarray(self.y, float) - np.asarray(self.offset, float)
        self.w = np.broadcast_to(np.asarray(self.weights, float), n)
        self.w = self.w / self.w.sum()
        self.lower, self.upper, factor = (
            np.broadcast_to(np.asarray(value, float), p)
            for value in (self.lower, self.upper, self.penalty_factor)
        )
        sd = np.sqrt(self.w @ (self.X - self.w @ self.X) ** 2) if self.standardize else 1
        self.l1 = float(self.lam) * float(self.l1_ratio) * factor * sd
        self.l2 = float(self.lam) * (1 - float(self.l1_ratio)) * factor * sd**2
        self.x_mean, self.y_mean = (self.fit_intercept * self.w @ a for a in (self.X, self.y))
        self.Z = np.sqrt(self.w)[:, None] * (self.X - self.x_mean)
        self.target = np.sqrt(self.w) * (self.y - self.y_mean)
        self.null_objective = self.target @ self.target / 2
        self.norms = np.linalg.norm(self.Z, axis=0)
        self.norms[self.norms <= 1e-14 * np.abs(self.x_mean)] = 0

    def intercept(self, coef):
        return self.y_mean - self.x_mean @ coef

    def objective(self, coef, intercept=None):
        coef = np.asarray(coef, float)
        loss = np.sum((self.target - self.Z @ coef) ** 2)
        if intercept is not None:
            loss += (float(intercept) - self.intercept(coef)) ** 2
        return loss / 2 + self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2

    def excess(self, fit, best=None):
        """How far a fit's objective lies above that of the minimiser `best`."""
        best = self.solve() if best is None else best
        return self.objective(fit.coef, fit.intercept) - self.objective(best)

    def solve(self, start=None, sweeps=5000, must_settle=True):
        """Coordinate descent until nothing moves, helped along by solves on the support."""
        coef = np.clip(np.zeros_like(self.l1) if start is None else start, self.lower, self.upper)
        for _ in range(sweeps):
            coef = min(coef, self._towards_solution_on_support(coef), key=self.objective)
            moved, residual = 0, self.target - self.Z @ coef
            for j in np.flatnonzero(self.norms):
                column, norm = self.Z[:, j], self.norms[j]
                pull = column @ residual + norm**2 * coef[j]
                new = np.sign(pull) * max(abs(pull) - self.l1[j], 0) / (norm**2 + self.l2[j])
                new = min(max(new, self.lower[j]), self.upper[j])
                residual -= column * (new - coef[j])
                moved, coef[j] = max(moved, abs(new - coef[j]) * norm), new
            if moved <= 1e-13 * np.sqrt(self.null_objective):
                return coef
        assert not must_settle, "coordinate descent did not settle"
        return coef

    def _towards_solution_on_support(self, coef):
        on = (coef != 0) & (self.lower < coef) & (coef < self.upper) & (self.norms > 0)
        Z, norms, b = self.Z[:, on] / self.norms[on], self.norms[on], coef[on]
        slope = Z.T @ (self.target - self.Z @ coef)
        slope -= (self.l1[on] * np.sign(b) + self.l2[on] * b) / norms
        step = np.linalg.solve(Z.T @ Z + np.diag(self.l2[on] / norms**2 + 1e-12), slope) / norms
        crossing = (b * (b + step) < 0) & (self.l1[on] > 0)
        new = coef.copy()
        new[on] += step * np.min(-b[crossing] / step[crossing], initial=1)
        return np.clip(new, self.lower, self.upper)

    def solve_with_cvxpy(self):
        """An interior-point solve on scaled columns, with its rounding swept up afterwards."""
        cp = pytest.importorskip("cvxpy")
        size = np.sqrt(2 * self.null_objective) or 1.0
        unit = size / np.where(self.norms > 0, self.norms, 1)
        b = cp.Variable(len(unit))
        objective = cp.sum_squares(self.target / size - (self.Z * unit / size) @ b) / 2
        objective += (self.l1 * unit / size**2) @ cp.abs(b)
        objective += (self.l2 * unit**2 / size**2) @ cp.square(b) / 2
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        limits = [b[low] >= (self.lower / unit)[low]] * int(low.any())
        limits += [b[high] <= (self.upper / unit)[high]] * int(high.any())
        cp.Problem(cp.Minimize(objective), limits).solve(cp.CLARABEL)
        return self.solve(b.value * unit, sweeps=30, must_settle=False)
