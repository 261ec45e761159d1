"""Checks float32's gaps against float64, on the data whose long sums round worst.

Sorted and binary columns make a running sum's errors all fall the same way.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np

import jaxreg
from benchmarks.harness import Array
from benchmarks.harness.suite import Row, Table
from jaxreg.backend.devices import gpu_options

N_ROWS, N_FEATURES = 2_000_000, 24
CASES = [f"{kind} {family}" for family in ("gaussian", "logistic") for kind in ("sorted", "binary")]
SHARES_OF_LAM_MAX = np.array([0.3, 1e-2, 1e-4, 0])
_NEWTON_STEPS = 3  # from a float32 answer, each squares the error
TABLE = Table("Float32's gaps against float64", "No fit's error should exceed its gap.")


def rows(names: Sequence[str], scale: float) -> Iterator[Row]:
    with ThreadPoolExecutor() as pool:
        yield from pool.map(partial(check, scale=scale), names)


def draw(kind: str, family: str, n_rows: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    X = X + 3 if kind == "sorted" else (X > 0.8).astype(np.float32)
    signal = (X - X.mean(axis=0))[:, :6] @ np.linspace(-1, 1, 6)
    y = signal + rng.logistic(size=n_rows)
    y = (y > 0 if family == "logistic" else y).astype(np.float32)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def excess(X: Array, y: Array, family: str, lam: float, start: Array) -> float:
    """How far the objective falls when float64 Newton steps refine ``start`` on its signs.

    ``X`` ends in a column of ones. This is a lower bound on the distance from the minimum.
    """
    slope = lam * np.sign(start) * (np.arange(len(start)) < len(start) - 1)

    def objective(coef: Array) -> float:
        eta = X @ coef
        losses = np.logaddexp(0, eta) - y * eta if family == "logistic" else (y - eta) ** 2 / 2
        return float(np.mean(losses) + lam * np.abs(coef[:-1]).sum())

    coef, active = start.copy(), np.flatnonzero(start)
    columns = X[:, active]
    for _ in range(_NEWTON_STEPS if family == "logistic" else 1):
        mean, curvature = X @ coef, np.ones(len(y))
        if family == "logistic":
            mean = 1 / (1 + np.exp(-mean))
            curvature = mean * (1 - mean)
        gradient = (mean - y) @ columns / len(y) + slope[active]
        coef[active] -= np.linalg.solve(columns.T * curvature @ columns / len(y), gradient)
    return objective(start) - objective(coef)


def check(name: str, scale: float) -> Row:
    """The fits that converged, and the largest share of its ``gap`` that any fit's error takes."""
    (kind, family), n_rows = name.split(), max(round(N_ROWS * scale), 1000)
    X, y = draw(kind, family, n_rows)
    exact = np.column_stack([X.astype(float), np.ones(n_rows)])
    lams = SHARES_OF_LAM_MAX * np.abs((y - y.mean(dtype=float)) @ exact).max() / n_rows
    fit = jax.jit(partial(jaxreg.lasso_path, family=family), compiler_options=gpu_options())
    path = jax.device_get(fit(X, y, lams))
    starts = np.column_stack([path.coef, path.intercept]).astype(float)
    errors = [excess(exact, y, family, float(a), b) for a, b in zip(path.lam, starts, strict=True)]
    return {
        "Job": name,
        "Rows": n_rows,
        "Converged": f"{path.converged.sum()} of {len(lams)}",
        "Error over gap": float(np.max(errors / path.gap)),
    }
