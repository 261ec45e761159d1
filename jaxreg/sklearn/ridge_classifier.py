"""Classification by ridge regression on targets of -1 and 1."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxreg.arrays import Numbers
from jaxreg.sklearn.base import SHARED_CONSTRAINTS, LinearClassifier, LinearEstimator
from jaxreg.sklearn.bridge import Sample
from jaxreg.sklearn.checks import read_grid
from jaxreg.sklearn.choosing import CV_CONSTRAINTS
from jaxreg.sklearn.ridge import AtOneAlpha, OverAlphas


class _SignCodedClassifier(LinearClassifier):
    """A classifier that codes each class as a target of -1 or 1."""

    def decision_function(self, X: Numbers) -> np.ndarray:
        """A score for the second class, or with more classes or labels one for each."""
        return self._linear(X)

    def predict(self, X: Numbers) -> np.ndarray:
        return self._decode(self._linear(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _sample(self, X: Numbers, y: Numbers, sample_weight: Numbers | None) -> Sample:
        X, labels, weights = self._read(X, y, sample_weight, multi_output=True)
        check_classification_targets(labels)
        self._binarizer = LabelBinarizer(neg_label=-1).fit(labels)
        self.classes_ = self._binarizer.classes_
        if len(self.classes_) < 2:
            raise ValueError(f"y needs at least 2 classes, but has one class: {self.classes_[0]}")
        if self._binarizer.y_type_ != "multilabel-indicator":
            labels = column_or_1d(labels, warn=True)
        if self.class_weight:
            by_row = compute_sample_weight(self.class_weight, labels)
            weights = weights * read_grid("class_weight", by_row)
            if not weights.any():
                raise ValueError("class_weight leaves no rows with weight")
        signs = self._binarizer.transform(labels)
        self._target_shape = signs.shape[1:]
        return Sample.of(X, signs, weights)

    def _decode(self, scores: np.ndarray) -> np.ndarray:
        return self._binarizer.inverse_transform(scores, threshold=0)


@dataclass(repr=False, eq=False, kw_only=True)
class RidgeClassifier(_SignCodedClassifier, AtOneAlpha):
    """scikit-learn's ``RidgeClassifier``, with jaxreg's ``penalty_factor`` and ``standardize``."""

    class_weight: dict | str | None = None

    _parameter_constraints: ClassVar = (
        linear_model.RidgeClassifier._parameter_constraints | SHARED_CONSTRAINTS
    )


@dataclass(repr=False, eq=False, kw_only=True)
class RidgeClassifierCV(_SignCodedClassifier, OverAlphas):
    """scikit-learn's ``RidgeClassifierCV``, with ``penalty_factor``, ``standardize`` and ``rule``.

    By default leave-one-out scores by squared error, and any other ``cv`` by accuracy.
    """

    class_weight: dict | str | None = None

    alpha_per_target: ClassVar[bool] = False
    _parameter_constraints: ClassVar = (
        linear_model.RidgeClassifierCV._parameter_constraints | SHARED_CONSTRAINTS | CV_CONSTRAINTS
    )

    def _unfitted(self, sample: Sample) -> LinearEstimator:
        model = RidgeClassifier(class_weight=self.class_weight)
        model.classes_, model._binarizer = self.classes_, self._binarizer
        model._target_shape = self._target_shape
        return model

    def _scored_target(self, sample: Sample) -> np.ndarray:
        return self._decode(sample.y)
