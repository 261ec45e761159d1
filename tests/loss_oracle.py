"""The objectives of the other losses in NumPy float64 and cvxpy, sharing no code with jaxreg."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import logsumexp, xlogy

import jaxreg


def draw(family, n=60, p=8, seed=0, shared=0.0):
    """X, and a y that suits the family."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - shared) * rng.normal(size=(n, p)) + np.sqrt(shared) * rng.normal(size=(n, 1))
    eta = X[:, :3] @ [1, -0.7, 0.4] + 0.3
    if family == "logistic":
        return X, (eta + rng.logistic(size=n) > 0).astype(float)
    if family == "poisson":
        return X, rng.poisson(np.exp(eta)).astype(float)
    if family == "multinomial":
        scores = np.column_stack([eta, X[:, 1], -eta]) + rng.gumbel(size=(n, 3))
        ids = np.append([0, 1, 2], scores[3:].argmax(axis=1))
        return X, np.eye(3)[ids]
    return X, 2 * eta + rng.standard_t(2, size=n)


@dataclass
class ExactLoss:
    """One fit's problem. The arguments are those of `jaxreg.elastic_net`."""

    X: object
    y: object
    lam: float
    l1_ratio: float = 1.0
    family: object = "logistic"
    weights: object = 1.0
    offset: object = 0.0
    penalty_factor: object = 1.0
    lower: object = -np.inf
    upper: object = np.inf
    fit_intercept: bool = True
    standardize: bool = False

    def __post_init__(self):
        self.X, self.y = np.asarray(self.X, float), np.asarray(self.y, float)
        n, p = self.X.shape
        if self.family == "multinomial" and self.y.ndim == 1:
            self.y = np.eye(int(self.y.max()) + 1)[self.y.astype(int)]
        self.y, offset = self.y.reshape(n, -1), np.asarray(self.offset, float)
        self.offset = np.broadcast_to(
            offset.reshape(n, -1) if offset.ndim else offset, self.y.shape
        )
        self.w = np.broadcast_to(np.asarray(self.weights, float), n)
        self.w = self.w / self.w.sum()
        self.lower, self.upper, factor = (
            np.broadcast_to(np.asarray(value, float), p)
            for value in (self.lower, self.upper, self.penalty_factor)
        )
        self.sd = np.sqrt(self.w @ (self.X - self.w @ self.X) ** 2)
        sd = self.sd if self.standardize else 1
        self.l1 = float(self.lam) * float(self.l1_ratio) * factor * sd
        self.l2 = float(self.lam) * (1 - float(self.l1_ratio)) * factor * sd**2

    def losses(self, eta):
        y, residual = self.y, self.y - eta
        if self.family == "logistic":
            return (np.logaddexp(0, eta) - y * eta)[:, 0]
        if self.family == "poisson":
            return (np.exp(eta) - y * eta)[:, 0]
        if self.family == "multinomial":
            return logsumexp(eta, axis=1) - np.sum(y * eta, axis=1)
        if isinstance(self.family, jaxreg.Huber):
            size, delta = np.abs(residual[:, 0]), self.family.delta
            return np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
        return np.maximum(self.family.q * residual, (self.family.q - 1) * residual)[:, 0]

    def objective(self, coef, intercept):
        coef = np.asarray(coef, float).reshape(len(self.l1), -1)
        eta = self.X @ coef + np.asarray(intercept, float) + self.offset
        penalty = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return self.w @ self.losses(eta) + penalty.sum()

    @property
    def least(self):
        """The saturated model's loss."""
        return self.w @ (self.y - xlogy(self.y, self.y))[:, 0] if self.family == "poisson" else 0

    @property
    def null_objective(self):
        none = np.zeros((len(self.l1), self.y.shape[1]))
        return self.objective(none, self.solve(features=False)[1]) - self.least

    def solve(self, features=True):
        """Coefficients and intercept, by an interior-point method on standardised columns."""
        cp = pytest.importorskip("cvxpy")
        unit, centre = 1 / np.where(self.sd > 0, self.sd, 1), self.fit_intercept * self.w @ self.X
        b, b0 = cp.Variable((len(unit), self.y.shape[1])), cp.Variable((1, self.y.shape[1]))
        ones = np.ones((len(self.y), 1)) * self.fit_intercept
        eta = ((self.X - centre) * unit * features) @ b + ones @ b0 + self.offset
        residual = (self.y - eta)[:, 0]
        if self.family in ("logistic", "poisson", "multinomial"):
            total = {"logistic": cp.logistic, "poisson": cp.exp}.get(self.family)
            losses = total(eta[:, 0]) if total else cp.log_sum_exp(eta, axis=1)
            losses -= cp.sum(cp.multiply(self.y, eta), axis=1)
        elif isinstance(self.family, jaxreg.Huber):
            losses = cp.huber(residual, self.family.delta) / 2
        else:
            losses = cp.maximum(self.family.q * residual, (self.family.q - 1) * residual)
        objective = self.w @ losses + cp.sum((self.l1 * unit) @ cp.abs(b))
        if self.l2.any():
            objective += cp.sum((self.l2 * unit**2) @ cp.square(b)) / 2
        limits = [b[j] >= low / unit[j] for j, low in enumerate(self.lower) if low > -np.inf]
        limits += [b[j] <= high / unit[j] for j, high in enumerate(self.upper) if high < np.inf]
        tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
        cp.Problem(cp.Minimize(objective), limits).solve(cp.CLARABEL, **tight)
        coef = np.clip(b.value * unit[:, None], self.lower[:, None], self.upper[:, None]) * features
        intercept = self.fit_intercept * b0.value[0] - centre @ coef
        if self.family == "multinomial":
            return coef, intercept - intercept.mean()
        return coef[:, 0], intercept[0]
