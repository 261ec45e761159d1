"""Logistic regression, whose ``alpha = 1 / C`` is jaxreg's ``lam`` times the sum of the weights.

scikit-learn 1.10 renamed ``C`` and dropped ``penalty``. Both spellings work here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils._metadata_requests import _raise_for_params
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxreg.arrays import Numbers
from jaxreg.notices import warn
from jaxreg.sklearn.base import SHARED_CONSTRAINTS, LinearClassifier, atomic
from jaxreg.sklearn.bridge import Sample
from jaxreg.sklearn.checks import read_grid
from jaxreg.sklearn.choosing import (
    CV_CONSTRAINTS,
    choose_by,
    pool_folds,
    read_splits,
    score_fold,
    scorer_with_classes,
    training_rows,
)
from jaxreg.sklearn.logistic_solver import Solved, class_totals, solve_logistic
from jaxreg.sklearn.routing import CrossValidated, Metadata, is_routing

_UNSET = Hidden(StrOptions({"deprecated", "warn"}))  # scikit-learn's placeholders
_GRID = [Interval(Integral, 1, None, closed="left"), "array-like"]
# The solver names of scikit-learn 1.10, which include all those of 1.9.
_SOLVERS = {"auto", "lbfgs", "liblinear", "sag", "saga"} | {
    f"newton-{kind}" for kind in ("cd", "cd-gram", "cg", "cholesky")
}
_CONSTRAINTS: dict[str, list] = SHARED_CONSTRAINTS | {
    "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, _UNSET],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "tol": [Interval(Real, 0, None, closed="left")],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "solver": [StrOptions(_SOLVERS)],
    "dual": ["boolean", _UNSET],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
    "n_jobs": [Integral, None],
    "intercept_scaling": [Interval(Real, 0, None, closed="neither"), _UNSET],
}


class _Unstated(float):
    """Marks the default in ``l1_ratios``, so that it can be told from a 0 that the user gave.

    The mark is a type because ``clone`` keeps a value's type, but not a tuple's identity.
    """


@dataclass(repr=False, eq=False, kw_only=True)
class _Classifier(LinearClassifier):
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

    def sparsify(self) -> Self:
        """Hold ``coef_`` as a sparse array, which is smaller if most of it is 0."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo :meth:`sparsify`."""
        check_is_fitted(self, "coef_")
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()  # type: ignore[attr-defined]
        return self

    def _class_scores(self, X: Numbers) -> np.ndarray:
        scores = self._linear(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _sample(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None
    ) -> tuple[Sample, np.ndarray]:
        """The validated training data, and each row's index into ``classes_``."""
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least 2 classes, but has one class: {self.classes_[0]}")
        self._check_liblinear()
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights)
            weights = weights * totals[totals > 0].mean() / np.where(totals > 0, totals, 1)[labels]
        elif self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            weights = weights * read_grid("class_weight", by_class)[labels]
        one_hot = labels[:, None] == np.arange(len(self.classes_))
        sample = Sample.of(X, one_hot[:, 1] if len(self.classes_) == 2 else one_hot, weights)
        if absent := self._absent_classes(sample):
            message = f"The weights leave class {absent[0]!r} no rows"
            if len(self.classes_) - len(absent) < 2:
                raise ValueError(f"{message}, and a fit needs at least 2 classes")
            warn(f"{message}, so the model cannot learn it", UserWarning)
        return sample, labels

    def _absent_classes(self, sample: Sample) -> list:
        """The classes that have no weight in ``sample``."""
        return self.classes_[class_totals(sample) == 0].tolist()

    def _check_liblinear(self) -> None:
        if self.solver == "liblinear" and len(self.classes_) > 2:
            raise ValueError("solver='liblinear' has no multinomial loss: leave solver out")
        if self.solver == "liblinear" and self.fit_intercept and self.standardize:
            raise ValueError(
                "solver='liblinear' penalises the intercept, for which standardize=True has no "
                "scale: leave solver out"
            )

    def _solve(self, sample: Sample, alphas: Any, l1_ratio: float, init: Numbers = None) -> Solved:
        penalised = self.solver == "liblinear" and self.fit_intercept
        scaling = 1.0 if _is_unset(self.intercept_scaling) else self.intercept_scaling
        column = scaling if penalised else None
        return solve_logistic(
            sample, alphas, column, l1_ratio=l1_ratio, init=init, **self._options()
        )

    def _effective_l1_ratio(self, l1_ratio: Any) -> Any:
        """The ``l1_ratio`` to fit with. A ``penalty`` of "l1" or "l2" overrides the one given."""
        if self.penalty == "elasticnet" and _is_unset(l1_ratio):
            raise ValueError("penalty='elasticnet' needs an l1_ratio")
        given = 0.0 if _is_unset(l1_ratio) else l1_ratio
        if self.penalty not in ("l1", "l2"):
            return given
        implied = float(self.penalty == "l1")
        if not np.isin(given, [0, implied]).all():  # 0 is the default
            warn(f"penalty={self.penalty!r} overrides an l1_ratio of {given}", UserWarning)
        return implied

    def _keep(self, table: Any, dtype: np.dtype) -> None:
        self.coef_, self.intercept_ = table[:, :-1].astype(dtype), table[:, -1].astype(dtype)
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
        if inverse == 1 or self.alpha == 1:
            alpha = self.alpha / inverse
        elif np.isclose(self.alpha, 1 / inverse, rtol=1e-12, atol=0):
            alpha = self.alpha
        else:
            raise ValueError("Set either C or alpha = 1 / C, not both")
        if self.penalty is None:
            if alpha not in (0, 1):
                warn("penalty=None overrides C and alpha", UserWarning)
            alpha = 0
        solved = self._solve(
            sample, alpha, self._effective_l1_ratio(self.l1_ratio), self._warm_start(sample)
        )
        self._keep(solved.table, sample.X.dtype)
        self.n_iter_ = solved.n_iter.reshape(1)
        self._report(solved.status)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class LogisticRegressionCV(_Classifier, CrossValidated):
    """scikit-learn's ``LogisticRegressionCV``, with ``penalty_factor``, ``standardize``, ``rule``.

    Give either ``Cs`` or ``alphas``. ``rule="1se"`` takes the strongest penalty within one
    standard error of the best score. ``scores_``, ``n_iter_`` and ``coefs_paths_`` start with
    axes for the folds, the ratios and the penalties, as in scikit-learn 1.10, unless
    ``use_legacy_attributes=True``. ``refit=False`` averages each fold's best fit.
    """

    Cs: int | Numbers = 10
    alphas: int | Numbers = 10
    l1_ratios: Numbers = (_Unstated(0),)
    cv: Any = None
    scoring: Any = None
    rule: str = "min"
    refit: bool = True
    use_legacy_attributes: bool = False

    _methods_that_score = "fit", "score"
    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        **CV_CONSTRAINTS,
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), _UNSET],
        "Cs": [*_GRID, _UNSET],
        "alphas": _GRID,
        "l1_ratios": ["array-like", None, _UNSET],
        "scoring": [
            StrOptions(set(get_scorer_names())),
            callable,
            None,
            Hidden(StrOptions({"warn"})),
        ],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", _UNSET],
    }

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
        sample, labels = self._sample(X, y, sample_weight)
        if self.rule == "1se" and not self.refit:
            raise ValueError("rule='1se' needs refit=True, since one fold has no standard error")
        self.alphas_, self.Cs_ = self._grids()
        self.l1_ratios_ = read_grid("l1_ratios", self._effective_l1_ratio(self.l1_ratios), upper=1)

        metadata = self._fit_metadata(sample, X, y, sample_weight, groups, params)
        scores, folds, is_complete = self._score_folds(sample, labels, metadata)
        pooled = pool_folds(-scores[..., None])
        if self.refit:
            table, status = self._refit(sample, *self._choose(sample, *pooled))
            self._report(folds.status, status)
        else:
            table = self._average(sample, scores[is_complete], folds.table[is_complete])
            self._report(folds.status)
        self._keep(table, sample.X.dtype)
        paths = folds.table if self.fit_intercept else folds.table[..., :-1]
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths.astype(sample.X.dtype)
        self.n_iter_ = folds.n_iter
        if self.use_legacy_attributes and not _is_unset(self.use_legacy_attributes):
            self._reshape_as_legacy()
        return self

    def score(
        self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None, **params: Any
    ) -> float:
        """The score that ``scoring`` names. ``params`` are routed to the scorer."""
        _raise_for_params(params, self, "score")
        self._check_scored(X, y, sample_weight=sample_weight, **params)
        arguments = {} if sample_weight is None else {"sample_weight": sample_weight}
        if is_routing():
            routed = self._route("score", arguments, params).scorer.score
            arguments = arguments if self._given_scorer() is None else routed
            if sample_weight is not None and not any(
                v is sample_weight for v in arguments.values()
            ):
                raise TypeError("The scorer has declined sample_weight: see its set_score_request")
        scorer = self._scorer()
        # These metrics fail on rows that lack a class, unless they are given the list of classes.
        if self.scoring in ("neg_log_loss", "neg_brier_score"):
            scorer = scorer_with_classes(scorer, self.classes_)
        return scorer(self, X, y, **arguments)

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

    def _score_folds(
        self, sample: Sample, labels: np.ndarray, metadata: Metadata
    ) -> tuple[np.ndarray, Solved, np.ndarray]:
        """The scores and the fits, with axes for the folds, the ratios and the penalties.

        The third result says, for each fold, whether its training rows include every class that has
        weight.
        """
        # A named metric such as "f1" needs the classes as numbers. A caller's own scorer may refer
        # to a class by its label, so it gets the labels.
        classes = self.classes_ if callable(self.scoring) else np.arange(len(self.classes_))
        scorer, y = scorer_with_classes(self._scorer(), classes), classes[labels]
        paths, scores, unseen = [], [], []
        for train, test in read_splits(self, sample.X, labels, metadata.split):
            training = training_rows(sample, train)
            unseen.append(
                set(self._absent_classes(training)).difference(self._absent_classes(sample))
            )
            for ratio in self.l1_ratios_:
                paths.append(self._solve(training, self.alphas_, ratio))
                models = self._candidates(classes, ratio, paths[-1].table, sample.X.dtype)
                scores.append(score_fold(scorer, models, sample.X, y, metadata.score, test))
        if lost := sorted(set.union(*unseen)):
            warn(f"A training fold lacks the classes {lost}: use a stratified cv", UserWarning)

        def by_fold(values: Any) -> np.ndarray:
            return np.reshape(values, (-1, len(self.l1_ratios_), *np.shape(values[0])))

        is_complete = np.array([not lacking for lacking in unseen])
        return by_fold(scores), Solved(*map(by_fold, zip(*paths, strict=True))), is_complete

    def _candidates(
        self, classes: np.ndarray, ratio: float, tables: np.ndarray, dtype: np.dtype
    ) -> Iterator[LogisticRegression]:
        """A fitted estimator for each penalty, to pass to the scorer."""
        shared = {field.name: getattr(self, field.name) for field in fields(_Classifier)}
        shared |= {"penalty_factor": self._penalty_factor(), "l1_ratio": float(ratio)}
        for C, alpha, table in zip(self.Cs_.tolist(), self.alphas_.tolist(), tables, strict=True):
            model = LogisticRegression(C=C, alpha=alpha, **shared)
            model.classes_, model.n_features_in_ = classes, self.n_features_in_
            model._keep(table, dtype)
            yield model

    def _choose(self, sample: Sample, loss: np.ndarray, se: Any) -> tuple[int, int]:
        """Indices of a ratio and of a penalty."""
        (ratio,), (index,) = choose_by(self.rule, sample, self.alphas_[:, None], loss, se)
        return ratio, index

    def _refit(self, sample: Sample, ratio: int, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Fit all rows at the chosen penalty. Returns the table of coefficients and its status."""
        self.alpha_, self.C_ = float(self.alphas_[index]), float(self.Cs_[index])
        self.l1_ratio_ = float(self.l1_ratios_[ratio])
        down_to_it = np.unique(self.alphas_[self.alphas_ >= self.alpha_])
        path = self._solve(sample, down_to_it, self.l1_ratio_)
        return path.table[0], path.status[0]

    def _average(self, sample: Sample, scores: np.ndarray, tables: np.ndarray) -> np.ndarray:
        """Average the best fit of each fold that could be scored.

        The caller must leave out any fold whose training rows lack a class. That fold's intercept
        for the class is so low that the average would never predict it.
        """
        folds = np.flatnonzero(~np.isnan(scores).all(axis=(1, 2)))
        if len(folds) == 0:
            raise ValueError(
                "refit=False needs a scored fold that trains on every class: change cv"
            )
        ratio, index = np.transpose([self._choose(sample, -scores[k, ..., None], 0) for k in folds])
        self.C_, self.l1_ratio_ = (
            float(self.Cs_[index].mean()),
            float(self.l1_ratios_[ratio].mean()),
        )
        self.alpha_ = 1 / self.C_
        return tables[folds, ratio, index].mean(axis=0)

    def _reshape_as_legacy(self) -> None:
        """Give the fitted attributes the shapes that they had before scikit-learn 1.10.

        Scores and paths become dicts by class. The axis of ratios comes after that of the Cs, and
        is dropped if no ratios were given.
        """
        classes = self.classes_[-len(self.coef_) :]
        unstated = _is_unset(self.l1_ratios) or isinstance(next(iter(self.l1_ratios)), _Unstated)

        def reordered(values: np.ndarray) -> np.ndarray:
            return values[:, 0] if unstated else values.swapaxes(1, 2)

        by_class = np.moveaxis(reordered(self.coefs_paths_), -2, 0)
        self.coefs_paths_ = dict(zip(classes, by_class, strict=True))
        self.scores_ = {label: reordered(self.scores_).copy() for label in classes}
        self.n_iter_ = reordered(self.n_iter_)[None]
        for name in "C_", "l1_ratio_":
            setattr(self, name, np.full(len(classes), getattr(self, name)))

    def _scorer(self) -> Any:
        return self._given_scorer() or get_scorer("accuracy")


def _is_unset(value: Any) -> bool:
    return value is None or isinstance(value, str)
