"""The peers for groups, shared supports, MCP and Tweedie's loss. Each returns (L, p[, width])."""

import os

import numpy as np

from benchmarks.grid.cells import GROUP_SIZE, MCP_GAMMA, TWEEDIE_POWER, Job
from benchmarks.problems import Array


def skglm(job: Job, tol: float) -> Array:
    """Warm started down the path."""
    import skglm

    options = {"fit_intercept": False, "tol": tol, "max_iter": 10_000, "warm_start": True}
    if job.cell.model == "mcp":
        model = skglm.MCPRegression(gamma=MCP_GAMMA, **options)
        return model.path(job.X, job.y, job.lams)[1].T
    model = skglm.GroupLasso(GROUP_SIZE, **options)
    return np.array(
        [
            model.set_params(alpha=lam * GROUP_SIZE**0.5).fit(job.X, job.y).coef_.copy()
            for lam in job.lams
        ]
    )


def multi_task(job: Job, tol: float) -> Array:
    from sklearn.linear_model import lasso_path

    return lasso_path(job.X, job.y, alphas=job.lams, tol=tol, max_iter=10**6)[1].T


def glum(job: Job, tol: float) -> Array:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    model = GeneralizedLinearRegressor(
        family=TweedieDistribution(TWEEDIE_POWER),
        alpha=list(job.lams),
        alpha_search=True,
        l1_ratio=1,
        fit_intercept=False,
        gradient_tol=tol,
    )
    return model.fit(job.X, job.y).coef_path_


def adelie(job: Job, tol: float) -> Array:
    import adelie

    state = adelie.grpnet(
        job.X,
        adelie.glm.gaussian(job.y),
        groups=np.arange(0, job.X.shape[1], GROUP_SIZE),
        lmda_path=job.lams,
        intercept=False,
        early_exit=False,
        progress_bar=False,
        n_threads=os.cpu_count() or 1,
        tol=tol,
        max_iters=10**8,
    )
    return state.betas.toarray()
