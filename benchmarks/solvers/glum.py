"""glum's lasso path for Tweedie's loss."""

from importlib.metadata import version

from glum import GeneralizedLinearRegressor, TweedieDistribution

from benchmarks.harness import Array
from benchmarks.harness.jobs import TWEEDIE_POWER
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Runner, by_columns


def prepare(problem: Problem) -> Runner:
    X = by_columns(problem.X)

    def fit(tol: float | None) -> Array:
        model = GeneralizedLinearRegressor(
            family=TweedieDistribution(TWEEDIE_POWER),
            alpha=list(problem.lams),
            alpha_search=True,
            l1_ratio=1,
            fit_intercept=False,
            gradient_tol=tol,
        )
        return model.fit(X, problem.y).coef_path_

    return Runner(version("glum"), fit, first_tol=1e-6)
