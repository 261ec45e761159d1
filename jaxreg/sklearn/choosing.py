"""Cross-validation by scikit-learn's rules: its splitters, its scorers, and equal fold weights."""

from collections.abc import Callable, Iterable
from copy import copy
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_method_params

from jaxreg.backend.programs import without_compiling
from jaxreg.selection.choice import choose
from jaxreg.sklearn.bridge import Sample

Split = tuple[np.ndarray, np.ndarray]
"""The numbers of the training rows and of the test rows."""

CV_CONSTRAINTS = {"cv": ["cv_object"], "rule": [StrOptions({"min", "1se"})]}


class Chosen(NamedTuple):
    """The indices of the chosen ratio and alpha, for each target."""

    ratio: np.ndarray
    alpha: np.ndarray


def read_splits(
    estimator: Any, X: np.ndarray, y: np.ndarray, arguments: dict[str, Any]
) -> list[Split]:
    splitter = check_cv(estimator.cv, y, classifier=is_classifier(estimator))
    splits = list(splitter.split(X, y, **arguments))
    if not splits or any(len(part) == 0 for split in splits for part in split):
        raise ValueError("cv must give at least one split, each with training and test rows")
    rows = np.arange(X.shape[0])  # indexing these turns masks and negative numbers into row numbers
    return [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits]


def training_rows(sample: Sample, train: np.ndarray) -> Sample:
    training = sample.rows(train)
    if not training.weights.any():
        raise ValueError("cv must leave each fold some training rows with weight")
    return training


def scorer_with_classes(scorer: Any, classes: np.ndarray) -> Any:
    """A copy of the scorer that passes the full list of classes to its metric, if that takes one.

    Otherwise the metric would infer the classes from the rows that it scores, which may lack some.
    """
    if not hasattr(scorer, "_score_func"):
        return scorer
    parameters, keywords = signature(scorer._score_func).parameters, {"labels": classes}
    if "labels" not in parameters:
        return scorer
    if len(classes) == 2 and "pos_label" in parameters and parameters["pos_label"].default is None:
        keywords["pos_label"] = classes[1]
    scorer = copy(scorer)
    scorer._kwargs = keywords | scorer._kwargs
    return scorer


def score_fold(
    scorer: Callable,
    models: Iterable,
    X: np.ndarray,
    y: np.ndarray,
    arguments: dict[str, Any],
    test: np.ndarray,
) -> list[float]:
    """Each model's score on the rows ``test``, or NaN if those rows all have a weight of 0."""
    arguments = _check_method_params(X, arguments, test)
    if not np.any(arguments.get("sample_weight", 1)):
        return [np.nan for _ in models]
    X, y = X[test], y[test]
    return [scorer(model, X, y, **arguments) for model in models]


def pool_folds(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the folds and its standard error, ignoring folds that could not be scored."""
    scored = losses[~np.isnan(losses).reshape(len(losses), -1).all(axis=1)]
    if len(scored) == 0:
        raise ValueError("Every fold's score is NaN: change cv or scoring")
    return scored.mean(axis=0), scored.std(axis=0) / np.sqrt(max(len(scored) - 1, 1))


def choose_by(rule: str, sample: Sample, alphas: Any, mean: Any, se: Any) -> Chosen:
    """Apply ``rule`` to curves of losses, which must broadcast to (ratios, alphas, targets)."""
    curves = (np.asarray(a, sample.dtype) for a in np.broadcast_arrays(alphas, mean, se))
    choice = without_compiling(choose, *curves)
    return Chosen(choice.ratio, choice.lams[int(rule == "1se")])
