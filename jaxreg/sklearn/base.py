"""What every estimator does: validate, pass options on, report, and predict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.frames import is_frame
from jaxreg.notices import warn
from jaxreg.outputs.spread import feature_spread
from jaxreg.problem import status
from jaxreg.problem.status import Status
from jaxreg.results import Fit
from jaxreg.sklearn.bridge import Sample
from jaxreg.sklearn.checks import checked_labels, time_units
from jaxreg.sklearn.labels import by_column, check_column_labels, check_row_order, column_labels

Method = TypeVar("Method", bound=Callable)

STEPS_PER_ITERATION = 100
"""Limits written for scikit-learn's solvers, whose iterations do more, stay ample."""

SHARED_CONSTRAINTS: dict[str, list] = {
    "fit_intercept": ["boolean"],
    "standardize": ["boolean"],
    "penalty_factor": ["array-like", None],
}

_FLOATS = [np.float64, np.float32]
_ADVICE = {
    Status.MAX_ITER: "it reached max_iter: raise that",
    Status.STALLED: "rounding stopped it: use float64, scale X, or raise tol or the penalty",
    Status.NO_OPTIMUM: "no optimum exists, as for separable classes or zero counts: "
    "penalise every feature",
}


class ConvergenceWarning(status.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches a filter for either library's warning."""


def atomic(fit: Method) -> Method:
    """A ``fit`` that raises leaves the estimator as it was, and never half of each model."""

    @wraps(fit)
    def guarded(self: Any, *arguments: Any, **named: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **named)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


@dataclass(repr=False, eq=False, kw_only=True)
class LinearEstimator(BaseEstimator):
    """A dataclass's ``__init__`` stores its arguments unchanged, as scikit-learn asks."""

    fit_intercept: bool = True
    penalty_factor: Numbers | None = None
    standardize: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None, **checks: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._validate_params()
        self._column_labels = checked_labels(X)
        self._target_labels = column_labels(y)
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        time_units("y", y)
        time_units("sample_weight", sample_weight)
        self._time_units = set() if is_frame(X) else time_units("X", X)
        if len(self._time_units) > 1:
            raise ValueError("X holds dates or durations in several units: convert them to numbers")
        if self._time_units:
            warn(
                "X holds dates or durations, so their coefficients and penalties are per count "
                "of their own unit: convert them to numbers to choose the unit",
                UserWarning,
            )
        X, y = validate_data(self, X, y, dtype=_FLOATS, accept_sparse=["csr", "csc"], **checks)
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.any():
            raise ValueError("sample_weight must not be zero for every row")
        self._feature_sd = feature_spread(X)
        return X, y, weights

    def _options(self) -> dict[str, Any]:
        """Those of the estimator's parameters that jaxreg's functions take as options."""
        max_iter = getattr(self, "max_iter", None)
        return {
            "fit_intercept": bool(self.fit_intercept),
            "standardize": bool(self.standardize),
            "penalty_factor": self._penalty_factor(),
            "lower": 0.0 if getattr(self, "positive", False) else None,
            "tol": getattr(self, "tol", None),
            "max_iter": max_iter and min(int(max_iter) * STEPS_PER_ITERATION, 2**30),
        }

    def _penalty_factor(self) -> np.ndarray | None:
        if self.penalty_factor is None:
            return None
        factor = np.asarray(as_numbers("penalty_factor", self._by_column("penalty_factor")), float)
        if factor.shape != (self.n_features_in_,):
            raise ValueError(
                f"penalty_factor must have one value for each of the {self.n_features_in_} "
                f"features, not shape {factor.shape}"
            )
        return factor

    def _by_column(self, option: str) -> Any:
        """An option with a value for each column. An array's columns are labelled by number."""
        unlabelled = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return by_column(option, getattr(self, option), self._column_labels or list(unlabelled))

    def _warm_start(self, sample: Sample) -> np.ndarray | None:
        if not getattr(self, "warm_start", False) or not hasattr(self, "coef_"):
            return None
        shape = (sample.X.shape[1], *sample.y.shape[1:])
        start = (self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_).T
        if start.size != np.prod(shape) or len(start) != shape[0]:
            raise ValueError("warm_start needs the features and targets of the previous fit")
        return start.reshape(shape)

    def _keep(self, fit: Fit, dtype: np.dtype) -> None:
        """A fit with a target axis, in scikit-learn's shapes."""
        self.coef_ = per_target(np.array(fit.coef.T, dtype, order="C"))
        intercept = np.array(fit.intercept, dtype).reshape(self._target_shape)[()]
        self.intercept_ = intercept if self.fit_intercept else 0.0

    def _forget(self, *attributes: str) -> None:
        """For those that only some fits set."""
        for name in attributes:
            self.__dict__.pop(name, None)

    def _report(self, *statuses: Numbers) -> None:
        self.converged_ = report(type(self).__name__, *statuses)

    def _linear(self, X: Numbers) -> np.ndarray:
        return safe_sparse_dot(self._rows(X), self.coef_.T, dense_output=True) + self.intercept_

    def _rows(self, X: Numbers) -> Any:
        check_is_fitted(self, "coef_")
        labels = checked_labels(X)
        units = set() if is_frame(X) else time_units("X", X)
        if units and units != getattr(self, "_time_units", units):
            raise ValueError(
                "X holds dates or durations in a unit that fit did not see: convert them to the "
                "unit, or to the numbers, that were fitted"
            )
        X = validate_data(self, X, dtype=_FLOATS, accept_sparse=["csr", "csc"], reset=False)
        check_column_labels("X", labels, getattr(self, "_column_labels", None))
        return X

    def _check_scored(self, X: Numbers, y: Numbers, **others: Any) -> None:
        """The labels of what ``score`` was given."""
        check_row_order(X=X, y=y, **others)
        fitted = getattr(self, "_target_labels", None)
        if fitted and set(labels := column_labels(y) or []) == set(fitted):
            check_column_labels("y", labels, fitted)


class LinearClassifier(ClassifierMixin, LinearEstimator):
    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """The accuracy."""
        self._check_scored(X, y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight=sample_weight)


class LinearRegressor(RegressorMixin, LinearEstimator):
    _multi_output: ClassVar[bool] = True

    def predict(self, X: Numbers) -> np.ndarray:
        return self._linear(X)

    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """The share of the variance that the model explains."""
        self._check_scored(X, y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._multi_output
        return tags

    def _sample(self, X: Numbers, y: Numbers, sample_weight: Numbers | None) -> Sample:
        """``y`` always gets a target axis."""
        X, y, weights = self._read(
            X, y, sample_weight, y_numeric=True, multi_output=self._multi_output
        )
        self._target_shape = y.shape[1:]
        return Sample.of(X, as_numbers("y", y).reshape(len(y), -1), weights)


def report(subject: str, *statuses: Numbers) -> bool:
    """Whether every fit converged. If not, it warns."""
    found = set(np.concatenate([np.ravel(codes) for codes in statuses]).tolist())
    if found != {Status.CONVERGED}:
        causes = "; ".join(advice for cause, advice in _ADVICE.items() if cause in found)
        warn(f"{subject} did not converge, because {causes}.", ConvergenceWarning)
    return found == {Status.CONVERGED}


def per_target(values: Any) -> Any:
    """scikit-learn drops the axis of a lone target."""
    return values[0] if len(values) == 1 else values


def iterations(fit: Fit) -> np.ndarray:
    """In the units of ``max_iter``. Certifying a start that is already right counts 1."""
    return np.maximum(-(-np.asarray(fit.n_iter) // STEPS_PER_ITERATION), 1)
