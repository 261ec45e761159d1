"""Cox's proportional hazards, as estimators."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from jaxreg.analysis.assessment import assess
from jaxreg.analysis.survival import baseline_hazard
from jaxreg.api.fits import elastic_net
from jaxreg.api.selection import cross_validate
from jaxreg.arrays import Numbers
from jaxreg.inputs.survival import survival_table
from jaxreg.losses.cox import Cox
from jaxreg.results import Fit
from jaxreg.selection.folds import Folds
from jaxreg.sklearn.base import SHARED_CONSTRAINTS, LinearEstimator, atomic, iterations
from jaxreg.sklearn.bridge import Sample, solve
from jaxreg.sklearn.choosing import CV_CONSTRAINTS, read_splits
from jaxreg.sklearn.labels import check_mask_order, check_row_order

_RATIO = Interval(Real, 0, 1, closed="both")
_CONSTRAINTS = SHARED_CONSTRAINTS | {
    "ties": [StrOptions({"efron", "breslow"})],
    "tol": [Interval(Real, 0, None, closed="left"), None],
}


@dataclass(repr=False, eq=False, kw_only=True)
class _CoxModel(LinearEstimator):
    ties: str = "efron"
    tol: float | None = None

    def predict(self, X: Numbers) -> np.ndarray:
        """The logarithm of each row's risk, relative to the mean training row."""
        return self._linear(X)

    def predict_survival(self, X: Numbers, times: Numbers) -> np.ndarray:
        """``(rows, times)``: each row's chance of no event up to and at each time."""
        rows = self._rows(X)
        return self.baseline_.survival(rows, times)

    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """Harrell's concordance."""
        self._check_scored(X, y, sample_weight=sample_weight)
        rows, weights = self._rows(X), None if sample_weight is None else np.asarray(sample_weight)
        return float(
            assess(self.baseline_, rows, survival_table(y), weights=weights)["concordance"]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _sample(self, X: Numbers, y: Numbers, sample_weight: Numbers | None) -> Sample:
        table = survival_table(y) if getattr(getattr(y, "dtype", None), "names", None) else y
        X, table, weights = self._read(X, table, sample_weight, multi_output=True)
        # Float32 would make false ties among the times.
        return Sample(X, survival_table(table).astype(float), weights, np.dtype(float))

    def _keep_model(self, fit: Fit, sample: Sample) -> None:
        self.coef_, self.intercept_ = np.array(fit.coef), float(fit.intercept)
        names = getattr(self, "feature_names_in_", None)
        fit = fit.with_schema(fit.schema._replace(features=None if names is None else tuple(names)))
        self.baseline_ = baseline_hazard(sample.X, sample.y, fit, weights=sample.weights)
        self.n_iter_ = iterations(fit).item()


@dataclass(repr=False, eq=False, kw_only=True)
class CoxRegressor(_CoxModel):
    """Cox's model with an elastic net, whose ``alpha`` is jaxreg's ``lam``.

    ``y`` has the columns ``(time, event)`` or ``(start, stop, event)``, or is scikit-survival's
    structured array. The fitted ``baseline_`` is a :class:`jaxreg.BaselineHazard`.
    """

    alpha: float = 0.01
    l1_ratio: float = 1.0

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [_RATIO],
    }

    @atomic
    def fit(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        sample = self._sample(X, y, sample_weight)
        penalty = {"lam": self.alpha, "l1_ratio": self.l1_ratio}
        fit = solve(elastic_net, sample, family=Cox(self.ties), **penalty, **self._options())
        self._keep_model(fit, sample)
        self._report(fit.status)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class CoxRegressorCV(_CoxModel):
    """:class:`CoxRegressor`, with ``alpha_`` and ``l1_ratio_`` chosen by cross-validation.

    ``alphas`` is a count or a sequence. If ``cv`` is a count, the folds are random and stratified
    by event, and are the same in every call. ``scoring`` is ``"deviance"`` or ``"concordance"``,
    and ``rule`` is ``"min"`` or ``"1se"``. The fitted ``cv_`` is a :class:`jaxreg.CrossValidation`.
    """

    alphas: Any = 100
    l1_ratio: Any = 1.0
    cv: Any = 5
    scoring: str = "deviance"
    rule: str = "min"

    _parameter_constraints: ClassVar = (
        _CONSTRAINTS
        | CV_CONSTRAINTS
        | {
            "alphas": [Interval(Integral, 1, None, closed="left"), "array-like"],
            "l1_ratio": [_RATIO, "array-like"],
            "scoring": [StrOptions({"deviance", "concordance"})],
        }
    )

    @atomic
    def fit(
        self,
        X: Numbers,
        y: Numbers,
        sample_weight: Numbers | None = None,
        groups: Numbers | None = None,
    ) -> Self:
        check_row_order(X=X, groups=groups)
        check_mask_order(self.cv, X=X)
        sample = self._sample(X, y, sample_weight)
        grid = {"n_lams" if isinstance(self.alphas, Integral) else "lams": self.alphas}
        self.cv_ = solve(
            cross_validate,
            sample,
            family=Cox(self.ties),
            l1_ratio=self.l1_ratio,
            folds=self._folds(sample, groups),
            error=self.scoring,
            **grid,
            **self._options(),
        )
        fit = self.cv_.fit if self.rule == "min" else self.cv_.fit_1se
        self.alpha_, self.l1_ratio_ = float(fit.lam), float(fit.l1_ratio)
        self._keep_model(fit, sample)
        self._report(self.cv_.status)
        return self

    def _folds(self, sample: Sample, groups: Numbers | None) -> int | Folds:
        if self.cv is None or isinstance(self.cv, Integral):
            if groups is not None:
                raise ValueError("groups needs a splitter as cv, such as GroupKFold")
            return 5 if self.cv is None else int(self.cv)
        splits = read_splits(self, sample.X, sample.y[:, -1], {"groups": groups})
        counts = [
            [np.bincount(rows, minlength=sample.n_rows) for rows in split] for split in splits
        ]
        return Folds(*np.swapaxes(counts, 0, 1))
