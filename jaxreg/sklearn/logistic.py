"""Logistic regression, whose ``alpha = 1 / C`` is jaxreg's ``lam`` times the sum of the weights.

scikit-learn 1.10 renamed ``C`` and dropped ``penalty``. Both spellings work here.
"""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import check_scoring, log_loss, make_scorer
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxreg.api.fits import elastic_net, elastic_net_path
from jaxreg.arrays import Numbers
from jaxreg.conventions import from_sklearn_ridge
from jaxreg.results import Fit
from jaxreg.sklearn.base import SHARED_CONSTRAINTS, LinearEstimator, atomic, iterations
from jaxreg.sklearn.bridge import Sample, solve
from jaxreg.sklearn.checks import read_grid
from jaxreg.sklearn.choosing import (
    CV_CONSTRAINTS,
    choose_by,
    pool_folds,
    read_splits,
    score_path,
    training_rows,
)

_UNSET = Hidden(StrOptions({"deprecated", "warn"}))  # scikit-learn's placeholders
_GRID = [Interval(Integral, 1, None, closed="left"), "array-like"]
_CONSTRAINTS: dict[str, list] = SHARED_CONSTRAINTS | {
    "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, _UNSET],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "tol": [Interval(Real, 0, None, closed="left")],
    "max_iter": [Interval(Integral, 1, None, closed="left")],
    "solver": [str],
}


@dataclass(repr=False, eq=False, kw_only=True)
class _Classifier(ClassifierMixin, LinearEstimator):
    penalty: str | None = "deprecated"
    class_weight: dict | str | None = None
    tol: float = 1e-4
    max_iter: int = 100
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1.0
    random_state: Any = None
    verbose: int = 0
    n_jobs: int | None = None

    def decision_function(self, X: Numbers) -> np.ndarray:
        """The log odds of the second class, or with more classes a score for each."""
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Numbers) -> np.ndarray:
        winners = self._class_scores(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: Numbers) -> np.ndarray:
        return softmax(self._class_scores(X), axis=1)

    def predict_log_proba(self, X: Numbers) -> np.ndarray:
        return log_softmax(self._class_scores(X), axis=1)

    def _class_scores(self, X: Numbers) -> np.ndarray:
        scores = self._linear(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _sample(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None
    ) -> tuple[Sample, np.ndarray]:
        """Also each row's index into ``classes_``."""
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least 2 classes, but has one class: {self.classes_[0]}")
        if self.solver == "liblinear" and (self.fit_intercept or len(self.classes_) > 2):
            raise ValueError(
                "solver='liblinear' penalises the intercept and has no multinomial loss, so it "
                "fits another model than jaxreg does: leave solver out"
            )
        self._check_classes(labels, weights, "y")
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights)
            weights = weights * (totals.mean() / totals)[labels]
        elif self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            weights = weights * read_grid("class_weight", by_class)[labels]
            self._check_classes(labels, weights, "class_weight")
        one_hot = labels[:, None] == np.arange(len(self.classes_))
        return Sample.of(X, one_hot[:, 1] if len(self.classes_) == 2 else one_hot, weights), labels

    def _check_classes(self, labels: np.ndarray, weights: np.ndarray, source: str) -> None:
        totals = np.bincount(labels, weights, len(self.classes_))
        if not totals.all():
            absent = self.classes_.tolist()[totals.argmin()]
            raise ValueError(f"{source} leaves class {absent!r} no rows with weight")

    def _options(self) -> dict[str, Any]:
        family = "logistic" if len(self.classes_) == 2 else "multinomial"
        return super()._options() | {"family": family}

    def _mix(self, l1_ratio: Any) -> Any:
        """``penalty``, where it is given, overrides the ratio."""
        if self.penalty == "elasticnet" and _is_unset(l1_ratio):
            raise ValueError("penalty='elasticnet' needs an l1_ratio")
        implied: dict[str | None, float] = {"l1": 1.0, "l2": 0.0}
        return implied.get(self.penalty, 0.0 if _is_unset(l1_ratio) else l1_ratio)

    def _keep(self, fit: Fit, dtype: np.dtype) -> None:
        table = _table(fit).astype(dtype)
        self.coef_, self.intercept_ = table[:, :-1].copy(), table[:, -1].copy()
        self.solver_ = "auto"


@dataclass(repr=False, eq=False, kw_only=True)
class LogisticRegression(_Classifier):
    """scikit-learn's ``LogisticRegression``, with ``penalty_factor`` and ``standardize``.

    Give either ``C`` or ``alpha = 1 / C``. More than two classes are fitted as a multinomial.
    """

    C: float = 1.0
    alpha: float = 1.0
    l1_ratio: float | None = 0.0
    warm_start: bool = False

    _parameter_constraints: ClassVar = _CONSTRAINTS | {
        "C": [Interval(Real, 0, None, closed="right"), _UNSET],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "warm_start": ["boolean"],
    }

    @atomic
    def fit(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        sample, _ = self._sample(X, y, sample_weight)
        inverse = 1 if _is_unset(self.C) else self.C
        if inverse != 1 and self.alpha != 1:
            raise ValueError("Set either C or alpha = 1 / C, not both")
        alpha = 0 if self.penalty is None else self.alpha / inverse
        fit = solve(
            elastic_net,
            sample,
            lam=from_sklearn_ridge(sample.weights.sum(), alpha),
            l1_ratio=self._mix(self.l1_ratio),
            init=self._warm_start(sample),
            **self._options(),
        )
        self._keep(fit, sample.X.dtype)
        self.n_iter_ = iterations(fit).reshape(1)
        self._report(fit.status)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class LogisticRegressionCV(_Classifier):
    """scikit-learn's ``LogisticRegressionCV``, with ``penalty_factor``, ``standardize``, ``rule``.

    Give either ``Cs`` or ``alphas``. ``rule="1se"`` takes the strongest penalty within one
    standard error of the best score. ``scores_``, ``n_iter_`` and ``coefs_paths_`` start with
    axes for the folds, the ratios and the penalties, as in scikit-learn 1.10.
    """

    Cs: int | Numbers = 10
    alphas: int | Numbers = 10
    l1_ratios: Numbers = (0.0,)
    cv: Any = None
    scoring: Any = None
    rule: str = "min"
    refit: bool = True
    use_legacy_attributes: bool = False

    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        **CV_CONSTRAINTS,
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), _UNSET],
        "Cs": [*_GRID, _UNSET],
        "alphas": _GRID,
        "l1_ratios": ["array-like", None, _UNSET],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", _UNSET],
    }

    @atomic
    def fit(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None, groups: Numbers = None
    ) -> Self:
        """``groups`` goes to the splitter."""
        sample, labels = self._sample(X, y, sample_weight)
        if not self.refit:
            raise ValueError("refit=False is not supported")
        if self.use_legacy_attributes and not _is_unset(self.use_legacy_attributes):
            raise ValueError("use_legacy_attributes=True is not supported")
        self.alphas_, self.Cs_ = self._grids()
        self.l1_ratios_ = read_grid("l1_ratios", self._mix(self.l1_ratios), upper=1)

        weighted = sample_weight is not None or self.class_weight is not None
        statuses = self._score_folds(sample, labels, groups, weighted)
        pooled = pool_folds(-self.scores_[..., None])
        (ratio,), (index,) = choose_by(self.rule, sample, self.alphas_[:, None], *pooled)
        self.alpha_, self.C_ = float(self.alphas_[index]), float(self.Cs_[index])
        self.l1_ratio_ = float(self.l1_ratios_[ratio])
        fit = self._path(
            sample, np.unique(self.alphas_[self.alphas_ >= self.alpha_]), self.l1_ratio_
        )[0]
        self._keep(fit, sample.X.dtype)
        self._report(fit.status, *statuses)
        return self

    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """By ``scoring``."""
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._scorer(self)(self, X, y, **weighted)

    def _grids(self) -> tuple[np.ndarray, np.ndarray]:
        """The alphas and the Cs."""
        Cs, alphas = 10 if _is_unset(self.Cs) else self.Cs, self.alphas
        if not any(isinstance(grid, Integral) and grid == 10 for grid in (Cs, alphas)):
            raise ValueError("Set either Cs or alphas = 1 / Cs, not both")
        if isinstance(Cs, Integral) and isinstance(alphas, Integral):
            Cs = np.logspace(-4, 4, int(alphas if Cs == 10 else Cs))
        with np.errstate(divide="ignore"):
            if isinstance(Cs, Integral):
                alphas = read_grid("alphas", alphas)
                return alphas, 1 / alphas
            Cs = read_grid("Cs", Cs, upper=np.inf)
            return read_grid("1 / Cs", 1 / Cs), Cs

    def _path(self, sample: Sample, alphas: np.ndarray, l1_ratio: float) -> Fit:
        lams = from_sklearn_ridge(sample.weights.sum(), alphas)
        return solve(elastic_net_path, sample, lams=lams, l1_ratio=l1_ratio, **self._options())

    def _score_folds(
        self, sample: Sample, labels: np.ndarray, groups: Numbers, weighted: bool
    ) -> list:
        """Sets what is kept of each fold, and returns the statuses."""
        # A named metric such as "f1" needs numbered classes. A caller's own may name a class.
        model = LogisticRegression()
        model.classes_ = self.classes_ if callable(self.scoring) else np.arange(len(self.classes_))
        scorer, splits = self._scorer(model), read_splits(self, sample.X, labels, groups)
        for train, _ in splits:
            self._check_classes(labels[train], sample.weights[train], "A training fold of cv")
        paths, scores = [], []
        for train, test in splits:
            training = training_rows(sample, train)
            weights = sample.weights[test] if weighted else None
            held_out = sample.X[test], model.classes_[labels[test]], weights
            for ratio in self.l1_ratios_:
                paths.append(self._path(training, self.alphas_, ratio))
                scores.append(score_path(scorer, model, paths[-1], *held_out))

        def by_fold(values: list) -> np.ndarray:
            return np.reshape(values, (len(splits), -1, *np.shape(values[0])))

        self.scores_, self.n_iter_ = by_fold(scores), by_fold(list(map(iterations, paths)))
        tables = by_fold(list(map(_table, paths))).astype(sample.X.dtype)
        self.coefs_paths_ = tables if self.fit_intercept else tables[..., :-1]
        return [path.status for path in paths]

    def _scorer(self, model: _Classifier) -> Any:
        if self.scoring == "neg_log_loss":  # told the labels, since a fold may lack some
            return make_scorer(
                log_loss,
                greater_is_better=False,
                response_method="predict_proba",
                labels=model.classes_,
            )
        return check_scoring(model, "accuracy" if self.scoring in (None, "warn") else self.scoring)


def _is_unset(value: Any) -> bool:
    return value is None or isinstance(value, str)


def _table(fit: Fit) -> np.ndarray:
    """(*batch, classes, p + 1), with the intercepts last. Two classes take one row."""
    coef, intercept = np.asarray(fit.coef), np.asarray(fit.intercept)
    if fit.family == "logistic":
        coef, intercept = coef[..., None], intercept[..., None]
    return np.concatenate([coef, intercept[..., None, :]], axis=-2).swapaxes(-1, -2)
