"""A job with its numbers filled in, which is what every solver and the scorer are given."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.jobs import Job


@dataclass(frozen=True)
class Problem:
    """It may hold several paths: one for each column of ``y``, each with its own ``X`` if that
    has a third axis, or one for each of several ratios."""

    job: Job
    X: Array
    y: Array  # Classes are one-hot rows. For Cox's model a row is a time and an event.
    lams: Array  # (L,), or (L, paths)
    l1_ratio: Array
    weights: Array = 1.0  # or (n,), of mean 1
    factor: Array = 1.0  # on the penalty: (p,), or (p, paths)
    folds: Array = None  # each row's fold, from 0
    candidates: Array = None  # (C, bands): factors on each band's lam, for a search to try

    @property
    def width(self) -> int:
        """The columns of coefficients: targets, classes or ratios."""
        if np.ndim(self.l1_ratio):
            return len(self.l1_ratio)
        return 1 if self.job.family == "cox" else self.y.size // self.y.shape[0]

    @property
    def has_several_paths(self) -> bool:
        is_joint = self.job.family == "multinomial" or self.job.penalty == "multi-task"
        return self.width > 1 and not is_joint

    @property
    def suits_gram(self) -> bool:
        """Whether the p x p Gram matrix is no larger than X."""
        return not self.job.is_sparse and self.X.shape[-2] >= self.X.shape[-1]

    @property
    def bands(self) -> Array:
        """Each feature's band. The bands are consecutive, and as even as they can be."""
        return np.sort(np.arange(self.X.shape[1]) % self.candidates.shape[1])

    @property
    def strength(self) -> Array:
        """The factor on each feature's lam, standardising included."""
        if not self.job.options:
            return self.factor
        mean = np.average(self.X, 0, self.weights)
        return self.factor * np.sqrt(np.average((self.X - mean) ** 2, 0, self.weights))

    def astype(self, dtype: str) -> "Problem":
        return replace(self, X=self.X.astype(dtype, copy=False), y=self.y.astype(dtype, copy=False))

    def select(self, index: int | Array) -> "Problem":
        """The path with that index, or the paths with those indices."""

        def pick(array: Array, ndim: int) -> Array:
            return array.T[index].T if np.ndim(array) == ndim else array

        return replace(
            self,
            X=self.X[index] if self.X.ndim == 3 else self.X,
            y=pick(self.y, 2),
            lams=pick(self.lams, 2),
            l1_ratio=pick(self.l1_ratio, 1),
            factor=pick(self.factor, 2),
        )

    def paths(self) -> list["Problem"]:
        """Each path as a problem of its own."""
        return list(map(self.select, range(self.width))) if self.has_several_paths else [self]

    def without_folds(self) -> "Problem":
        """A cross-validation's paths on all the rows."""
        return replace(self, job=replace(self.job, call="path"))
