"""Ridge and its held-out errors, by a plain solve for each fold and lam."""

import numpy as np
from oracle import Exact

LAMS = np.geomspace(10, 1e-3, 5)


def solved(X, y, lam, **options):
    exact = Exact(X, y, lam, 0, **options)
    coef = np.linalg.solve(exact.Z.T @ exact.Z + np.diag(exact.l2), exact.Z.T @ exact.target)
    return coef, exact.intercept(coef)


def fold_errors(X, Y, fold, lams=LAMS, weights=None, offset=0.0, error=np.square, **options):
    weights, Y = np.ones(len(X)) if weights is None else weights, (Y.T - offset).T

    def one(k, lam, y):
        coef, intercept = solved(X, y, lam, weights=weights * (fold != k), **options)
        return np.average(error(y - X @ coef - intercept), weights=weights * (fold == k))

    return np.array([[[one(k, lam, y) for y in Y.T] for lam in lams] for k in np.unique(fold)])
