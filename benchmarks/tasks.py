"""What is fitted: the penalty, its grid of lams, and the problems and solvers it applies to."""

from dataclasses import dataclass

import numpy as np

from benchmarks.problems import REAL, SYNTHETIC, Array, Problem

N_LAMS = 100


@dataclass(frozen=True)
class Task:
    l1_ratio: float
    problems: tuple[str, ...]
    solvers: tuple[str, ...]

    def pose(self, X: Array, y: Array) -> Problem:
        """Add the grid: down from ``lam_max``, or for ridge across a standardised X's spectrum."""
        if self.l1_ratio == 0:
            return Problem(X, y, np.geomspace(1e3, 1e-3, N_LAMS), self.l1_ratio)
        n, p = X.shape
        lam_max = np.abs(np.asarray(y.T @ X)).max(axis=-1) / (n * self.l1_ratio)
        shares = np.geomspace(1, 1e-3 if n > p else 1e-2, N_LAMS)
        return Problem(X, y, np.multiply.outer(shares, lam_max), self.l1_ratio)


JAXREG = ("jaxreg", "jaxreg-float32")
# Likely leaders come first, because a fast time shortens what is spent on those that follow.
PEERS = ("scikit-learn", "glmnet", "adelie", "celer", "skglm", "jaxopt")
SPARSE_SOLVERS = (*JAXREG, *PEERS, "numpy-fista", "numpy-cd")

TASKS = {
    "lasso": Task(1.0, (*SYNTHETIC, *REAL), SPARSE_SOLVERS),
    "ridge": Task(0.0, ("tall", "wide"), (*JAXREG, "numpy-solve", "numpy-svd")),
    "elastic-net": Task(0.5, (*SYNTHETIC, *REAL), SPARSE_SOLVERS),
}
