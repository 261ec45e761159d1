"""himalaya's searches for each target's ridge: on kernels if X is wide, and otherwise primal."""

from importlib.metadata import version

import numpy as np
from himalaya.kernel_ridge import solve_multiple_kernel_ridge_random_search
from himalaya.ridge import solve_group_ridge_random_search
from sklearn.model_selection import PredefinedSplit

from benchmarks.harness.problem import Problem
from benchmarks.solvers.runner import Answer, Runner, refit


def prepare(problem: Problem) -> Runner:
    n = len(problem.y)
    Y, bands = problem.y.reshape(n, -1), np.array_split(problem.X, problem.candidates.shape[1], 1)
    options = {
        "n_iter": 1 / problem.candidates,
        "alphas": n * problem.lams,
        "cv": PredefinedSplit(problem.folds),
        "progress_bar": False,
        "n_targets_batch": 1000,
    }

    def fit(_: float | None) -> tuple:
        if problem.suits_gram:
            return solve_group_ridge_random_search(bands, Y, return_weights=True, **options)
        kernels = np.stack([band @ band.T for band in bands])
        return solve_multiple_kernel_ridge_random_search(
            kernels, Y, return_weights="primal", Xs=bands, **options
        )

    def answer(result: tuple) -> Answer:
        log_inverse_alphas, coef = result[:2]
        return refit(coef, 1 / n, factor=np.exp(-log_inverse_alphas)[problem.bands])

    return Runner(version("himalaya"), fit, answer=answer)
