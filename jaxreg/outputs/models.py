"""The linear models that a result holds, in one form for tables and figures."""

from typing import Any, NamedTuple, Self

import numpy as np


class Models(NamedTuple):
    coef: np.ndarray  # (models, p, classes), with one class unless they are multinomial
    intercept: np.ndarray | None  # (models, classes). A Cox model has none.
    titles: list  # a word for each model, or its place along a path
    along: str | None = None  # what the titles of a path are: "lam" or "size"
    classes: list | None = None
    interval: np.ndarray | None = None  # (2, p): for one model, its 95% limits

    @classmethod
    def of(cls, coef: Any, intercept: Any, titles: Any, along: str | None = None) -> Self:
        """From ``coef`` of shape ``([models,] p)``."""
        count = len(titles)
        coef, intercept = np.reshape(np.asarray(coef), (count, -1, 1)), np.asarray(intercept)
        return cls(coef, intercept.reshape(count, 1), list(titles), along)

    def sizes(self, spread: np.ndarray | None) -> np.ndarray:
        """Each feature's largest effect, per standard deviation if the ``spread`` is known."""
        largest = np.nan_to_num(np.abs(self.coef)).max(axis=(0, 2), initial=0)
        return largest if spread is None else largest * spread
