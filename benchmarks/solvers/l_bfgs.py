"""SciPy's L-BFGS, for a ridge with Huber's loss at a fixed delta, which no estimator has."""

import numpy as np
import scipy
from scipy.optimize import minimize

from benchmarks.harness import Array
from benchmarks.harness.objective import loss_and_slope
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Runner


def prepare(problem: Problem) -> Runner:
    X, y, (lam,) = problem.X, problem.y, problem.lams

    def objective(coef: Array) -> tuple[float, Array]:
        loss, slope = loss_and_slope(problem.job.family, X @ coef, y)
        return loss.mean() + lam * coef @ coef / 2, slope @ X / len(y) + lam * coef

    def fit(tol: float | None) -> Array:
        options = {} if tol is None else {"gtol": tol, "ftol": 0}
        start = np.zeros(X.shape[1])
        return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x

    return Runner(scipy.__version__, fit, first_tol=1e-6, gap_order=2.0)
