"""skglm's solvers on working sets, warm started along the path, after numba has compiled them."""

from importlib.metadata import version

import numpy as np
import skglm
from skglm.datafits import Logistic
from skglm.penalties import L1
from skglm.solvers import ProxNewton

from benchmarks.harness import Array
from benchmarks.harness.jobs import GROUP_SIZE, MCP_GAMMA
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Runner, by_columns, stopping

_MOST_ITERATIONS = 10_000  # Some of its solvers allocate an array of this length.


def prepare(problem: Problem) -> Runner:
    job, X, y = problem.job, by_columns(problem.X), problem.y

    def path(X: Array, lams: Array, tol: float | None) -> Array:
        options = {"fit_intercept": False, **stopping(tol, "max_iter", _MOST_ITERATIONS)}
        if job.family == "logistic":
            solver, coefs = ProxNewton(**options), [np.zeros(X.shape[1])]
            for lam in lams:
                start = coefs[-1].copy()
                coefs.append(solver.solve(X, 2 * y - 1, Logistic(), L1(lam), start, X @ start)[0])
            return np.array(coefs[1:])
        if job.penalty == "group":
            model = skglm.GroupLasso(GROUP_SIZE, warm_start=True, **options)
            alphas = lams * np.sqrt(GROUP_SIZE)
            return np.array([model.set_params(alpha=a).fit(X, y).coef_.copy() for a in alphas])
        if job.penalty == "mcp":
            return skglm.MCPRegression(gamma=MCP_GAMMA, **options).path(X, y, lams)[1].T
        return skglm.ElasticNet(l1_ratio=problem.l1_ratio, **options).path(X, y, lams)[1].T

    path(X[:, : 2 * GROUP_SIZE], problem.lams[::16], 1e-8)
    return Runner(version("skglm"), lambda tol: path(X, problem.lams, tol), first_tol=1e-7)
