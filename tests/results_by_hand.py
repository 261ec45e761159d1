"""Results built from scikit-learn's solutions: showing one then needs no compiled program."""

from dataclasses import replace

import jax
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lasso_path

from jaxreg import CrossValidation, Fit

X, y = load_diabetes(return_X_y=True)
NAMES = load_diabetes().feature_names
AWKWARD = ["$a_$", "_hidden", "<b>&", "two\nlines", "体重", "x" * 60, 7, "$5 or $6", "%s {}", "\\"]
RATIOS = [1.0, 0.2, 0.6]


def path_of(X, y):
    lams, coef, gap = lasso_path(X - X.mean(axis=0), y - y.mean(), tol=1e-8, max_iter=10**5)
    intercept, ones = y.mean() - X.mean(axis=0) @ coef, np.ones(len(lams))
    error = np.mean((y[:, None] - X @ coef - intercept) ** 2, axis=0)
    return Fit(
        coef=coef.T,
        intercept=intercept,
        lam=lams,
        l1_ratio=ones,
        objective=error / 2 + lams * np.abs(coef).sum(axis=0),
        deviance_explained=1 - error / y.var(),
        gap=gap,
        n_iter=ones.astype(int),
        status=0 * ones.astype(int),
    )


PATH = path_of(X, y)


def selection():
    """Least at the second ratio's 60th lam, and within a standard error from its 50th."""
    lams = PATH.lam / np.array(RATIOS)[:, None]
    mean = 3000 + (np.arange(100) - 60) ** 2 + np.array([40.0, 0, 20])[:, None]
    fits = [replace(PATH[i], lam=lams[1, i], l1_ratio=np.float64(0.2)) for i in (60, 50)]
    se, folds = np.full_like(mean, 100), mean[:, None]
    return CrossValidation(lams, mean, se, *fits, np.False_, np.int32(0), folds)


def with_targets(*fits):
    return replace(jax.tree.map(lambda *a: np.stack(a, axis=-1), *fits), has_targets=True)


def with_classes(fit):
    """Three classes, the last with no features."""
    coef, intercept = (np.stack([a, -a, 0 * a], axis=-1) for a in (fit.coef, fit.intercept))
    return replace(fit, coef=coef, intercept=intercept, family="multinomial")
