"""Cross-validation and leave-one-out.

No library returns its folds' coefficients, so a cross-validation's gap is that of the same
solver's paths on all rows, at the same tolerance. The least error shows that the curves agree.
"""

from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from benchmarks.problems import Array, Problem
from benchmarks.scoring import worst_gap
from benchmarks.solvers import on_cpu, on_jax
from benchmarks.solvers.runner import Runner, least_error, stopping

N_FOLDS = 5


def jaxreg_cv(problem: Problem, dtype: str, on_host: bool = False) -> Runner:
    """Its default grids are the problem's."""
    import jaxreg

    def call(X: Array, y: Array, lams: Array, tol: float | None) -> tuple[Any, float | None]:
        options: dict[str, Any] = {"l1_ratio": problem.l1_ratio, "folds": N_FOLDS, "tol": tol}
        return jaxreg.cross_validate(X, y, fit_intercept=False, shuffle=False, **options), tol

    def coef(result: tuple[Any, float | None]) -> Array:
        cv, tol = result
        X, y, _ = on_jax.on_device(problem, dtype, on_host)
        paths = [
            jaxreg.elastic_net_path(X, y, lams, ratio, fit_intercept=False, tol=tol).coef
            for lams, ratio in zip(cv.lams, problem.l1_ratio, strict=True)
        ]
        return np.stack(paths, axis=-1) * (1 if cv.converged else np.nan)

    return on_jax.runner_of(
        call, problem, dtype, on_host, coef=coef, remark=lambda r: least_error(r[0].mean)
    )


def elastic_net_cv(problem: Problem, dtype: str) -> Runner:
    """``ElasticNetCV`` on Gram matrices and all cores. Its default grids are the problem's."""
    from sklearn.linear_model import ElasticNetCV

    X, y, _ = on_cpu.on_host(problem, dtype)
    paths = on_cpu.scikit_learn(problem, dtype)

    def fit(tol: float | None) -> tuple[Any, float | None]:
        options = {"l1_ratio": list(problem.l1_ratio), "cv": N_FOLDS, **stopping(tol, "max_iter")}
        return ElasticNetCV(fit_intercept=False, precompute=True, n_jobs=-1, **options).fit(
            X, y
        ), tol

    return Runner(
        paths.version,
        fit,
        coef=lambda result: paths.coef(paths.fit(result[1])),
        remark=lambda result: least_error(result[0].mse_path_.mean(axis=-1)),
    )


def jaxreg_loo(problem: Problem, dtype: str) -> Runner:
    import jaxreg

    return on_jax.runner_of(
        lambda X, y, lams, tol: jaxreg.ridge_loo(X, y, lams, fit_intercept=False, tol=tol),
        problem,
        dtype,
        gap=lambda loo: _refit_gap(problem, loo.lam_min, loo.fit.coef),
        remark=lambda loo: least_error(loo.mean),
    )


def ridge_cv(problem: Problem, dtype: str) -> Runner:
    from sklearn.linear_model import RidgeCV

    X, y, lams = on_cpu.on_host(problem, dtype)
    return Runner(
        version("scikit-learn"),
        lambda _: RidgeCV(len(X) * lams, fit_intercept=False).fit(X, y),
        gap=lambda model: _refit_gap(problem, model.alpha_ / len(X), model.coef_),
        remark=lambda model: least_error(-model.best_score_),
    )


def _refit_gap(problem: Problem, lam: Array, coef: Array) -> float:
    return worst_gap(replace(problem, lams=np.array([lam])), np.array([coef]))
