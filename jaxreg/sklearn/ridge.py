"""Ridge regression, whose ``alpha`` is jaxreg's ``lam`` times the sum of the weights."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from jaxreg.api.fits import ridge, ridge_path
from jaxreg.api.selection import ridge_loo
from jaxreg.arrays import Numbers
from jaxreg.conventions import from_sklearn_ridge
from jaxreg.inputs.reading import default_tol
from jaxreg.results import Fit
from jaxreg.sklearn.base import (
    SHARED_CONSTRAINTS,
    LinearEstimator,
    LinearRegressor,
    atomic,
    iterations,
    per_target,
)
from jaxreg.sklearn.bridge import Sample, solve
from jaxreg.sklearn.checks import read_alphas, read_grid
from jaxreg.sklearn.choosing import (
    CV_CONSTRAINTS,
    choose_by,
    pool_folds,
    read_splits,
    score_fold,
    training_rows,
)
from jaxreg.sklearn.left_out import predict_left_out
from jaxreg.sklearn.ridge_folds import fold_scores
from jaxreg.sklearn.routing import CrossValidated, Metadata

# The values of `scoring` that can be computed from mean squared errors alone.
_SQUARED_SCORES = None, "neg_mean_squared_error", "r2"


@dataclass(repr=False, eq=False)
class AtOneAlpha(LinearEstimator):
    """The base of ``Ridge`` and ``RidgeClassifier``, each of which supplies ``_sample``."""

    alpha: float | Numbers = 1.0
    _: KW_ONLY
    max_iter: int | None = None
    tol: float = 1e-4
    positive: bool = False
    copy_X: bool = True
    solver: str = "auto"
    random_state: Any = None

    @atomic
    def fit(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        sample, alpha = self._sample(X, y, sample_weight), read_grid("alpha", self.alpha)
        if len(alpha) not in (1, sample.y.shape[1]):
            raise ValueError(
                f"alpha must be a number or one for each of the {sample.y.shape[1]} targets"
            )
        # scikit-learn's default solver is exact whatever `tol` is.
        options = self._options() | {"tol": min(self.tol, default_tol(sample.dtype))}
        fit = _fit_at(alpha, sample, options)
        self._keep(fit, sample.X.dtype)
        self.n_iter_, self.solver_ = iterations(fit), "auto"
        self._report(fit.status)
        return self


@dataclass(repr=False, eq=False)
class OverAlphas(CrossValidated):
    """The base of ``RidgeCV`` and ``RidgeClassifierCV``."""

    alphas: Numbers = (0.1, 1.0, 10.0)
    _: KW_ONLY
    cv: Any = None
    scoring: Any = None
    rule: str = "min"
    store_cv_results: bool = False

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
        sample, alphas = self._sample(X, y, sample_weight), read_alphas(self.alphas)
        metadata = self._fit_metadata(sample, X, y, sample_weight, groups, params)
        self._forget("cv_results_")
        if self.cv is not None:
            fit, statuses = self._over_folds(sample, alphas, metadata)
        elif not metadata.split:
            fit, statuses = self._leave_one_out(sample, alphas, metadata)
        else:
            raise ValueError("groups needs a cv that splits by group")
        self._keep(fit, sample.X.dtype)
        self._report(fit.status, *statuses)
        return self

    def _unfitted(self, sample: Sample) -> LinearEstimator:
        """An estimator for one alpha, with everything that it needs to predict but coefficients."""
        raise NotImplementedError

    def _scored_target(self, sample: Sample) -> np.ndarray:
        """The ``y`` that a scorer compares the predictions with."""
        raise NotImplementedError

    def _candidate(self, sample: Sample, alpha: float, fit: Fit | None = None) -> LinearEstimator:
        """An estimator at ``alpha``, to pass to a scorer.

        Without a ``fit``, the estimator returns its input as its linear predictor. That lets a
        scorer score leave-one-out predictions, which are passed to it in place of X.
        """
        model = self._unfitted(sample).set_params(
            alpha=float(alpha),
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            penalty_factor=self._penalty_factor(),
        )
        model.n_features_in_ = self.n_features_in_
        if fit is None:
            model._linear = np.asarray
        else:
            model._keep(fit, sample.X.dtype)
        return model

    def _over_folds(
        self, sample: Sample, alphas: np.ndarray, metadata: Metadata
    ) -> tuple[Fit, list]:
        if self.alpha_per_target:
            raise ValueError("alpha_per_target=True needs cv=None")
        if self.store_cv_results:
            raise ValueError(
                "Only leave-one-out keeps results: cv!=None and store_cv_results clash"
            )

        def path_on(rows: Sample) -> Fit:
            lams = from_sklearn_ridge(rows.weights.sum(), alphas)
            return solve(ridge_path, rows, lams=lams, **self._options())

        y = self._scored_target(sample)
        splits = read_splits(self, sample.X, y, metadata.split)
        is_dense_regression = not is_classifier(self) and not sparse.issparse(sample.X)
        if is_dense_regression and self.scoring in _SQUARED_SCORES:
            by_r2 = self.scoring != "neg_mean_squared_error"
            if quick := fold_scores(sample, splits, alphas, by_r2, self._options()):
                index = self._choose(sample, alphas, *pool_folds(-quick[0][..., None]))
                return _fit_at(alphas[index], sample, self._options()), [quick[1]]
        scorer, scores, statuses = check_scoring(self._unfitted(sample), self.scoring), [], []
        for train, test in splits:
            path = path_on(training_rows(sample, train))
            models = (self._candidate(sample, *each) for each in zip(alphas, path, strict=True))
            scores.append(score_fold(scorer, models, sample.X, y, metadata.score, test))
            statuses.append(path.status)
        loss, se = pool_folds(-np.array(scores)[..., None])
        return path_on(sample)[self._choose(sample, alphas, loss, se)[0]], statuses

    def _leave_one_out(
        self, sample: Sample, alphas: np.ndarray, metadata: Metadata
    ) -> tuple[Fit, list]:
        if np.count_nonzero(sample.weights) < 2:
            raise ValueError("Leave-one-out needs more than one sample with weight")
        # A classifier's scorer sees classes, and not the signs that are fitted.
        needs_only_mse = self.scoring in ([None] if is_classifier(self) else _SQUARED_SCORES)
        if needs_only_mse and not self.store_cv_results:
            return self._by_squared_error(sample, alphas)
        if self.rule == "1se" and not needs_only_mse:
            raise ValueError("rule='1se' needs a cv for this scoring, which has no standard error")

        predictions, statuses = predict_left_out(sample, alphas, self._options())
        if self.store_cv_results:
            errors = sample.weights[:, None] * (sample.y - predictions) ** 2
            stored = np.moveaxis(errors if self.scoring is None else predictions, 0, -1)
            shape = sample.n_rows, *self._target_shape, len(alphas)
            self.cv_results_ = stored.reshape(shape).astype(sample.X.dtype)
        if needs_only_mse:
            fit, more = self._by_squared_error(sample, alphas)
            return fit, statuses + more
        loss = -self._score_predictions(sample, alphas, predictions, metadata.score)
        if np.isnan(loss).all(axis=0).any():
            raise ValueError("Every alpha's score is NaN: change scoring")
        index = self._choose(sample, alphas, loss, 0)
        return _fit_at(alphas[index], sample, self._options()), statuses

    def _score_predictions(
        self, sample: Sample, alphas: np.ndarray, predictions: np.ndarray, arguments: dict[str, Any]
    ) -> np.ndarray:
        """The scores of leave-one-out predictions, with a row for each alpha.

        There is one column, or with ``alpha_per_target`` one for each target.
        """
        scorer, y, scores = self._given_scorer(), self._scored_target(sample), []
        assert scorer is not None
        for alpha, predicted in zip(alphas, predictions, strict=True):
            model = self._candidate(sample, alpha)
            if self.alpha_per_target:
                pairs = list(zip(predicted.T, sample.y.T, strict=True))
            else:
                pairs = [(per_target(predicted.T).T, y)]
            scores.append([scorer(model, *pair, **arguments) for pair in pairs])
        return np.array(scores)

    def _by_squared_error(self, sample: Sample, alphas: np.ndarray) -> tuple[Fit, list]:
        """Choose alpha from ``ridge_loo``'s mean squared errors. Returns the fit and statuses."""
        (_, y, weights, _), options = sample, self._options()
        shared = y.shape[1] > 1 and not self.alpha_per_target
        if shared and self.rule == "1se":
            raise ValueError("rule='1se' for several targets needs a cv, or an alpha for each")
        lams = from_sklearn_ridge(weights.sum(), alphas)
        loo = solve(ridge_loo, sample, lams=lams, **options)

        unit, floor = (weights.mean() if self.scoring is None else 1), 0
        if self.scoring == "r2":
            variance = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
            unit, floor = 1 / np.where(variance > 0, variance, 1), -1
        loss, se = np.asarray(loo.mean) * unit + floor, np.asarray(loo.se) * unit
        if shared:
            loss, se = loss.mean(axis=1, keepdims=True), se[:, :1]
        index = self._choose(sample, alphas, loss, se)
        fit = loo.fit_1se if self.rule == "1se" else loo.fit
        if np.any(fit.lam != loo.lams[index, 0]):
            fit = _fit_at(alphas[index], sample, options)
        return fit, [loo.status]

    def _choose(self, sample: Sample, alphas: np.ndarray, loss: Any, se: Any) -> np.ndarray:
        """Set ``alpha_`` and ``best_score_``. Returns each curve's index into ``alphas``."""
        index = choose_by(self.rule, sample, alphas[None, :, None], loss, se).alpha
        self.alpha_ = per_target(alphas[index])
        self.best_score_ = per_target(-loss[index, np.arange(len(index))])
        return index


class Ridge(LinearRegressor, AtOneAlpha):
    """scikit-learn's ``Ridge``, with jaxreg's ``penalty_factor`` and ``standardize``."""

    _parameter_constraints: ClassVar = (
        linear_model.Ridge._parameter_constraints | SHARED_CONSTRAINTS
    )


@dataclass(repr=False, eq=False, kw_only=True)
class RidgeCV(LinearRegressor, OverAlphas):
    """scikit-learn's ``RidgeCV``, with ``penalty_factor``, ``standardize`` and ``rule``.

    ``rule="1se"`` takes the largest alpha within one standard error of the best score.
    """

    alpha_per_target: bool = False
    gcv_mode: str | None = None

    _parameter_constraints: ClassVar = (
        linear_model.RidgeCV._parameter_constraints | SHARED_CONSTRAINTS | CV_CONSTRAINTS
    )

    def _unfitted(self, sample: Sample) -> LinearEstimator:
        model = Ridge()
        model._target_shape = self._scored_target(sample).shape[1:]
        return model

    def _scored_target(self, sample: Sample) -> np.ndarray:
        return per_target(sample.y.T).T


def _fit_at(alpha: np.ndarray, sample: Sample, options: dict[str, Any]) -> Fit:
    lam = from_sklearn_ridge(sample.weights.sum(), np.broadcast_to(alpha, sample.y.shape[1:]))
    return solve(ridge, sample, lam=lam, **options)
