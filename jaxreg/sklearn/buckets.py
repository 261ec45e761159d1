"""Pads data to one of a few shapes, so that similar problems share a compiled program.

A row of weight 0 and a column of zeros leave a fit as it was.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_SMALL = 2**15  # elements. Below this a fit costs its overhead, so buckets can be coarse.
_SHORTEST_SIDE = 32
_FEWEST_TALL_ROWS = 512
_STEPS_PER_DOUBLING = 8


class Layout(NamedTuple):
    """A padded shape, and where in it the data's rows go."""

    n_rows: int
    n_features: int
    places: slice | np.ndarray

    @classmethod
    def of(cls, n_rows: int, n_features: int) -> Self:
        steps, rows, features = _STEPS_PER_DOUBLING, n_rows, n_features
        if is_small(n_rows, n_features):
            steps, features = 1, max(n_features, _SHORTEST_SIDE)
            rows = max(n_rows, _FEWEST_TALL_ROWS if n_rows >= n_features else _SHORTEST_SIDE)
        rows = _round_up(rows, steps)
        if n_rows < n_features:  # wide data stays wide: its Gram matrix would be singular
            features = max(features, rows + 1)
        return cls(rows, _round_up(features, steps), slice(n_rows))

    @classmethod
    def by_fold(cls, tests: Sequence[np.ndarray], n_features: int) -> Self:
        """Blocks of one length, each starting with the rows of one fold of a partition."""
        rows, features, _ = cls.of(len(tests) * max(map(len, tests)), n_features)
        block, places = -(-rows // len(tests)), np.empty(sum(map(len, tests)), int)
        for fold, test in enumerate(tests):
            places[test] = fold * block + np.arange(len(test))
        return cls(block * len(tests), features, places)

    def pad_matrix(self, X: np.ndarray, dtype: np.dtype) -> np.ndarray:
        padded = np.zeros((self.n_rows, self.n_features), dtype)
        padded[self.places, : X.shape[1]] = X
        return padded

    def pad_rows(self, values: np.ndarray, fill: float | np.ndarray = 0) -> np.ndarray:
        padded = np.full((self.n_rows, *values.shape[1:]), fill, values.dtype)
        padded[self.places] = values
        return padded

    def pad_features(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        extra = np.full((self.n_features - len(values), *values.shape[1:]), fill)
        return np.concatenate([values, extra])


def is_small(n_rows: int, n_features: int) -> bool:
    return max(n_rows, _SHORTEST_SIDE) * max(n_features, _SHORTEST_SIDE) <= _SMALL


def _round_up(size: int, steps_per_doubling: int) -> int:
    step = max(2 ** (size.bit_length() - 1) // steps_per_doubling, 1)
    return -(-size // step) * step
