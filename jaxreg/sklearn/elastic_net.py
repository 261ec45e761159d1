"""The lasso and the elastic net, whose ``alpha`` is jaxreg's ``lam``."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.metadata_routing import UNUSED

from jaxreg.api import fits
from jaxreg.api.fits import lasso
from jaxreg.api.selection import cross_validate
from jaxreg.arrays import Numbers
from jaxreg.results import Fit
from jaxreg.selection.folds import Folds
from jaxreg.selection.results import CrossValidation
from jaxreg.sklearn.base import (
    SHARED_CONSTRAINTS,
    LinearRegressor,
    atomic,
    iterations,
    per_target,
)
from jaxreg.sklearn.bridge import Sample, solve
from jaxreg.sklearn.checks import read_grid
from jaxreg.sklearn.choosing import CV_CONSTRAINTS, Split, choose_by, pool_folds, read_splits
from jaxreg.sklearn.paths import GRID_CONSTRAINTS, enet_path, grid_options, lasso_path
from jaxreg.sklearn.precomputed import check_gram
from jaxreg.sklearn.routing import CrossValidated


@dataclass(repr=False, eq=False, kw_only=True)
class _SparseRegressor(LinearRegressor):
    max_iter: int | None = 1000
    tol: float = 1e-4
    positive: bool = False
    copy_X: bool = True
    random_state: Any = None
    selection: str = "cyclic"

    path = staticmethod(enet_path)

    def _sample(self, X: Numbers, y: Numbers, sample_weight: Numbers | None) -> Sample:
        sample = super()._sample(X, y, sample_weight)
        check_gram(self.precompute, sample, self.fit_intercept)
        return sample

    def _refit(self, sample: Sample, alpha: float, l1_ratio: float, init: Numbers = None) -> Fit:
        options = self._options()
        function = (
            lasso
            if l1_ratio == 1 and "penalty" not in options
            else partial(fits.fit, l1_ratio=l1_ratio)
        )
        return solve(function, sample, lam=alpha, init=init, **options)  # type: ignore[arg-type]

    def _keep(self, fit: Fit, dtype: np.dtype) -> None:
        super()._keep(fit, dtype)
        self.dual_gap_ = per_target(np.array(fit.gap, dtype))
        self.n_iter_ = per_target(iterations(fit).tolist())


@dataclass(repr=False, eq=False)
class SparseAtOneAlpha(_SparseRegressor):
    alpha: float = 1.0
    _: KW_ONLY
    precompute: bool | Numbers = False
    warm_start: bool = False

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    _parameter_constraints: ClassVar = {
        **linear_model.ElasticNet._parameter_constraints,
        **SHARED_CONSTRAINTS,
        "precompute": GRID_CONSTRAINTS["precompute"],
    }

    @atomic
    def fit(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None, check_input: bool = True
    ) -> Self:
        """The input is checked whatever ``check_input`` is."""
        sample = self._sample(X, y, sample_weight)
        fit = self._refit(sample, self.alpha, self.l1_ratio, self._warm_start(sample))
        self._keep(fit, sample.X.dtype)
        self._report(fit.status)
        return self

    @property
    def sparse_coef_(self) -> sparse.csr_array:
        return sparse.csr_array(np.atleast_2d(self.coef_))


@dataclass(repr=False, eq=False, kw_only=True)
class ElasticNet(SparseAtOneAlpha):
    """scikit-learn's ``ElasticNet``, with jaxreg's ``penalty_factor`` and ``standardize``.

    ``dual_gap_`` bounds the objective's distance from its minimum.
    """

    l1_ratio: float = 0.5


class Lasso(SparseAtOneAlpha):
    """scikit-learn's ``Lasso``: :class:`ElasticNet` at ``l1_ratio=1``."""

    l1_ratio = 1.0


@dataclass(repr=False, eq=False, kw_only=True)
class SparseOverAlphas(_SparseRegressor, CrossValidated):
    alphas: int | Numbers = 100
    eps: float = 1e-3
    cv: Any = None
    rule: str = "min"
    precompute: bool | str | Numbers = "auto"
    verbose: int = 0
    n_jobs: int | None = None

    _multi_output = False
    _parameter_constraints: ClassVar = GRID_CONSTRAINTS | SHARED_CONSTRAINTS | CV_CONSTRAINTS

    @atomic
    def fit(
        self,
        X: Numbers,
        y: Numbers,
        sample_weight: Numbers | None = None,
        groups: Numbers = None,
        **params: Any,
    ) -> Self:
        """``groups`` goes to the splitter. ``params`` are routed to whatever requests them."""
        sample = self._sample(X, y, sample_weight)
        metadata = self._fit_metadata(sample, X, y, sample_weight, groups, params)
        ratios = read_grid("l1_ratio", self.l1_ratio, upper=1)
        grid = grid_options(self.alphas, self.eps, ratios)
        automatic = "lams" not in grid
        splits = read_splits(self, sample.X, sample.y[:, 0], metadata.split)
        sweep = _sweep(sample, splits, l1_ratio=ratios, **grid, **self._options())

        lams = np.reshape(sweep.lams, (len(ratios), -1, 1))
        errors = np.reshape(sweep.fold_error, (len(ratios), len(splits), -1, 1)) / sample.y.shape[1]
        pooled = pool_folds(np.swapaxes(errors, 0, 1))
        (ratio,), (index,) = choose_by(self.rule, sample, lams, *pooled)
        alphas = np.array(lams[..., 0], float) if automatic else grid["lams"]
        self.alphas_ = per_target(alphas) if automatic else alphas
        self.alpha_ = float(alphas[ratio, index] if automatic else alphas[index])
        self.mse_path_ = np.array(np.squeeze(np.swapaxes(errors, 1, 2)))
        if "l1_ratio" in vars(self):
            self.l1_ratio_ = float(ratios[ratio])

        # jaxreg weighs folds by their size, so now and then it has refitted at another point.
        fit = sweep.fit_1se if self.rule == "1se" else sweep.fit
        if fit.lam != lams[ratio, index] or fit.l1_ratio != sample.dtype.type(ratios[ratio]):
            fit = self._refit(sample, self.alpha_, ratios[ratio])
        self._keep(fit, sample.X.dtype)
        self._report(sweep.status, fit.status)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class ElasticNetCV(SparseOverAlphas):
    """scikit-learn's ``ElasticNetCV``, with ``penalty_factor``, ``standardize`` and ``rule``.

    ``rule="1se"`` takes the largest alpha within one standard error of the least error.
    """

    l1_ratio: float | Numbers = 0.5


class LassoCV(SparseOverAlphas):
    """scikit-learn's ``LassoCV``: :class:`ElasticNetCV` at ``l1_ratio=1``."""

    l1_ratio = 1.0
    path = staticmethod(lasso_path)  # type: ignore[assignment]


def _sweep(sample: Sample, splits: list[Split], **options: Any) -> CrossValidation:
    """Folds that partition the rows share one pass over X. Others go as masks."""
    n_rows, tests = sample.n_rows, [test for _, test in splits]

    def counts(*parts: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate(parts), minlength=n_rows)

    even = len(tests) * max(map(len, tests)) <= 2 * n_rows
    if even and all(np.all(counts(*parts) == 1) for parts in [tests, *splits]):
        ids = np.empty(n_rows, int)
        for fold, test in enumerate(tests):
            ids[test] = fold
        return solve(cross_validate, sample, folds=ids, **options)
    masks = np.array([[counts(part) for part in split] for split in splits])
    return solve(cross_validate, sample, folds=Folds(masks[:, 0], masks[:, 1]), **options)
