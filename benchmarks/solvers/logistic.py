"""The peers' logistic lasso paths, without an intercept. glmnet's is in ``on_cpu``."""

from importlib.metadata import version

import numpy as np

from benchmarks.problems import Array, Problem
from benchmarks.solvers.on_cpu import on_host
from benchmarks.solvers.runner import Runner, stopping


def scikit_learn(problem: Problem, dtype: str) -> Runner:
    """liblinear, which takes no warm start but reaches this gap far sooner than saga."""
    from sklearn.linear_model import LogisticRegression

    X, y, lams = on_host(problem, dtype)
    X = np.ascontiguousarray(X)

    def fit(tol: float | None) -> Array:
        options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False}
        options |= stopping(tol, "max_iter")
        models = (LogisticRegression(C=1 / (len(y) * lam), **options) for lam in lams)
        return np.vstack([model.fit(X, y).coef_ for model in models])

    return Runner(version("scikit-learn"), fit)


def skglm(problem: Problem, dtype: str) -> Runner:
    """Proximal Newton on working sets, warm started, after numba has compiled it."""
    from skglm.datafits import Logistic
    from skglm.penalties import L1
    from skglm.solvers import ProxNewton

    X, y, lams = on_host(problem, dtype)

    def path(X: Array, lams: Array, tol: float | None) -> Array:
        limits = {} if tol is None else {"tol": tol, "max_iter": 10_000}
        solver, coefs = ProxNewton(fit_intercept=False, **limits), [np.zeros(X.shape[1])]
        for lam in lams:
            start = coefs[-1].copy()
            coefs.append(solver.solve(X, 2 * y - 1, Logistic(), L1(lam), start, X @ start)[0])
        return np.array(coefs[1:])

    path(X[:, :5], lams[::33], 1e-8)
    return Runner(version("skglm"), lambda tol: path(X, lams, tol))
