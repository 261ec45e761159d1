"""The features' standard deviations, by which tables and plots rank their effects."""

from typing import Any

import numpy as np

_SAMPLED_CELLS = 2**17
_FEWEST_ROWS = 64


def feature_spread(X: Any) -> np.ndarray:
    """For a NumPy or SciPy matrix. A ranking needs few digits, so a large array is sampled."""
    with np.errstate(all="ignore"):
        if not isinstance(X, np.ndarray):
            X = X.astype(float, copy=False)
            mean, square = (np.asarray(part.mean(axis=0)).ravel() for part in (X, X.power(2)))
            return np.sqrt(np.maximum(square - mean**2, 0))
        step = max(len(X) // max(_SAMPLED_CELLS // X.shape[1], _FEWEST_ROWS), 1)
        spread = X[::step].std(axis=0, dtype=float)
        if step > 1:  # The sample can miss every row of a rare level.
            for column in np.flatnonzero(spread == 0):
                spread[column] = X[:, column].std(dtype=float)
        return spread
