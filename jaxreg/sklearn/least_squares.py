"""Least squares with no penalty."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model

from jaxreg.api.fits import ridge
from jaxreg.arrays import Numbers
from jaxreg.results import Fit
from jaxreg.sklearn.base import LinearRegressor, atomic
from jaxreg.sklearn.bridge import Sample, solve

_DEFAULT_TOL = 1e-6


# RANSACRegressor has a default min_samples only for an instance of scikit-learn's class.
@linear_model.LinearRegression.register
@dataclass(repr=False, eq=False, kw_only=True)
class LinearRegression(LinearRegressor):
    """scikit-learn's ``LinearRegression``. Of several best fits it gives the one of least norm.

    Directions whose singular value is at most ``tol`` times the largest are left out. If ``tol`` is
    at or below its default, a direction is kept if its singular value is small only because of the
    columns' units. With ``positive=True`` or a sparse ``X``, all directions are kept, and there is
    no ``rank_`` or ``singular_``.
    """

    tol: float = _DEFAULT_TOL
    positive: bool = False
    copy_X: bool = True
    n_jobs: int | None = None
    penalty_factor: None = field(default=None, init=False)
    standardize: bool = field(default=False, init=False)

    _parameter_constraints: ClassVar = linear_model.LinearRegression._parameter_constraints

    @atomic
    def fit(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        sample = self._sample(X, y, sample_weight)
        self._forget("rank_", "singular_")
        fit = (
            self._solve(sample)
            if self.positive or sparse.issparse(sample.X)
            else self._solve_within_rank(sample)
        )
        self._keep(fit, sample.X.dtype)
        # As in scikit-learn's class, a y of shape (n, 1) keeps its target axis in `coef_`.
        self.coef_ = self.coef_.reshape(*self._target_shape, -1)
        self._report(fit.status)
        return self

    def _solve(self, sample: Sample) -> Fit:
        # This estimator's `tol` is a cutoff for singular values, so it must not reach the solver.
        options = self._options() | {"tol": None}
        return solve(ridge, sample, lam=0.0, **options)

    def _solve_within_rank(self, sample: Sample) -> Fit:
        X, weights = sample.X.astype(sample.dtype, copy=False), sample.weights
        centre = np.zeros(X.shape[1], X.dtype)
        # Subtract one row before taking the mean, so that a constant column becomes exactly 0.
        if self.fit_intercept:
            origin = X[weights.argmax()]
            centre = origin + np.average(X - origin, 0, weights).astype(X.dtype)
        X = X - centre
        weighted = np.sqrt(weights).astype(X.dtype)[:, None] * X
        triangle = np.asarray(np.linalg.qr(weighted, "r"))
        _, singular, directions = np.linalg.svd(triangle, full_matrices=False)
        kept = singular > max(self.tol, np.finfo(X.dtype).eps) * singular[0]
        if self.tol <= _DEFAULT_TOL and not kept.all():
            level = np.abs(centre) * np.sqrt(weights.sum())
            kept[: _rank_in_any_units(triangle, level, sample.X.dtype)] = True
            kept &= singular > len(singular) * np.finfo(float).eps * singular[0]
        self.rank_, self.singular_ = int(kept.sum()), singular.astype(sample.X.dtype)
        # Fit in the basis of the singular vectors that are kept. The columns are then orthogonal,
        # so the solver's Gram matrix does not suffer from the square of X's condition number.
        directions = np.where(kept[:, None], directions, 0)
        fit = self._solve(sample._replace(X=X @ directions.T))
        coef = directions.T @ fit.coef
        return replace(fit, coef=coef, intercept=fit.intercept - centre @ coef)


def _rank_in_any_units(triangle: np.ndarray, level: np.ndarray, dtype: np.dtype) -> int:
    """The rank of X once its columns are scaled to equal norms.

    ``triangle`` is the R of the centred X's QR decomposition. ``level`` is the norm of what
    centring subtracted from each column.
    """
    # A column that varies only by the rounding of its mean must not be scaled up into a feature.
    rounding = 10 * np.finfo(dtype).eps * level
    scale = np.maximum(np.linalg.norm(triangle.astype(float), axis=0), rounding / _DEFAULT_TOL)
    singular = np.linalg.svdvals(triangle / np.where(scale > 0, scale, 1))
    return int(np.sum(singular > _DEFAULT_TOL * max(singular[0], 1)))
