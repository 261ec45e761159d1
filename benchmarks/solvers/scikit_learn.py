"""scikit-learn. X is put in order before the clock starts, and a Gram matrix is formed on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit

from benchmarks.harness import Array
from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import (
    TARGET_GAP,
    Answer,
    Runner,
    by_columns,
    least_error,
    one_by_one,
    refit,
    stopping,
)

_WORTH_THREADS = 10**6  # entries of X, above which folds are fitted side by side


def prepare(problem: Problem) -> Runner:
    job = problem.job
    if job.call == "loo":
        return _leave_one_out(problem)
    if job.call == "cv":
        return _cross_validation(problem)
    if job.family != "gaussian" or job.call == "estimator":
        return _estimators(problem)
    if problem.X.ndim == 3 or np.ndim(problem.l1_ratio):
        return one_by_one(_paths, problem)
    return _paths(problem)


def _runner(problem: Problem, fit: Callable[[float | None], Any], **fields: Any) -> Runner:
    # For the squared loss, its tol bounds the gap as a share of twice the null objective.
    return Runner(sklearn.__version__, fit, TARGET_GAP[problem.X.dtype.name] / 2, **fields)


def _paths(problem: Problem) -> Runner:
    """``enet_path`` for each target, on one shared Gram matrix if that pays.

    It fits no intercept, and with centred data none is needed.
    """
    job = problem.job
    path = partial(linear_model.enet_path, l1_ratio=problem.l1_ratio)
    X, y = by_columns(problem.X) if job.tuned else problem.X, by_columns(problem.y)
    if not job.tuned or job.penalty == "multi-task":
        return _runner(
            problem, lambda tol: path(X, y, alphas=problem.lams, **stopping(tol, "max_iter"))[1].T
        )

    grids, strength = [one.lams for one in problem.paths()], problem.strength
    uses_gram = problem.suits_gram and len(problem.lams) * len(grids) > 1

    def fit(tol: float | None) -> list[Array]:
        design, targets = X, np.atleast_2d(y.T)
        if job.options:  # It takes neither weights nor factors, so they are put into the data.
            roots = np.sqrt(problem.weights)
            design, targets = X * roots[:, None] / strength, targets * roots
        options = {"positive": job.options, "check_input": False, "copy_X": False}
        options |= stopping(tol, "max_iter")
        gram = design.T @ design if uses_gram else False
        moments = targets @ design if uses_gram else [None] * len(targets)
        return [
            path(design, target, alphas=grid, precompute=gram, Xy=moment, **options)[1]
            for target, grid, moment in zip(targets, grids, moments, strict=True)
        ]

    def answer(paths: list[Array]) -> Answer:
        return Answer(np.transpose(paths) / np.reshape(strength, (-1, 1)))

    return _runner(problem, fit, answer=answer)


def _cross_validation(problem: Problem) -> Runner:
    """``ElasticNetCV``. For several ratios its default grids are the problem's."""
    job = problem.job
    X = by_columns(problem.X) if job.tuned else problem.X
    options = {"cv": PredefinedSplit(problem.folds), "fit_intercept": job.intercept}
    options["l1_ratio"] = np.atleast_1d(problem.l1_ratio).tolist()
    if problem.lams.ndim == 1:
        options["alphas"] = problem.lams
    if job.tuned:
        options["precompute"] = problem.suits_gram
        options["n_jobs"] = -1 if X.size > _WORTH_THREADS else None

    def fit(tol: float | None) -> tuple[Any, float | None]:
        model = linear_model.ElasticNetCV(**options, **stopping(tol, "max_iter"))
        return model.fit(X, problem.y), tol

    def answer(result: tuple[Any, float | None]) -> Answer:
        paths = prepare(problem.without_folds())
        return paths.answer(paths.fit(result[1]))

    def remark(result: tuple[Any, float | None]) -> str:
        return least_error(result[0].mse_path_.mean(axis=-1))

    return _runner(problem, fit, answer=answer, remark=remark)


def _leave_one_out(problem: Problem) -> Runner:
    X, n = by_columns(problem.X), len(problem.y)
    return Runner(
        sklearn.__version__,
        lambda _: linear_model.RidgeCV(n * problem.lams, fit_intercept=False).fit(X, problem.y),
        answer=lambda model: refit(model.coef_, model.alpha_ / n),
        remark=lambda model: least_error(-model.best_score_),
    )


def _estimators(problem: Problem) -> Runner:
    """An estimator for each lam, since the other losses have no path solver."""
    job = problem.job
    X = np.asarray(problem.X) if job.on_device else problem.X
    y = problem.y.argmax(axis=1) if job.family == "multinomial" else problem.y

    def estimator(lam: float, tol: float | None) -> Any:
        if job.family == "quantile":
            return linear_model.QuantileRegressor(alpha=lam, fit_intercept=job.intercept)
        options = {"fit_intercept": job.intercept, **stopping(tol, "max_iter")}
        if job.family == "gaussian":
            return linear_model.Lasso(lam, **options)
        if job.family == "poisson":
            return linear_model.PoissonRegressor(alpha=lam, **options)
        # liblinear takes no warm start, but reaches the gap far sooner than saga.
        options |= {"solver": "liblinear" if job.l1_ratio else "lbfgs", "l1_ratio": job.l1_ratio}
        return linear_model.LogisticRegression(C=1 / (len(y) * lam), **options)

    def fit(tol: float | None) -> list[Any]:
        return [estimator(lam, tol).fit(X, y) for lam in problem.lams]

    def answer(models: list[Any]) -> Answer:
        coef = np.array([model.coef_.T for model in models])
        return Answer(coef, np.array([model.intercept_ for model in models]))

    if job.family == "quantile":  # It solves a linear program, and has no tolerance.
        return Runner(sklearn.__version__, fit, answer=answer)
    return _runner(problem, fit, answer=answer)
