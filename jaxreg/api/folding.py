"""Reads a call's folds, and warns of those that the order of the rows makes misleading."""

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import Numbers, is_readable
from jaxreg.notices import suspect
from jaxreg.problem.data import Data

_LOG_ODDS = 9  # shuffled normal rows pass the limit less than once in exp(9) calls
_TELLING_SHARE = 0.05  # of y's variance: with many rows, less is detectable but harmless
_MOST_TARGETS = 32


def read_key(key: Array | int | None) -> Array | None:
    """An integer is a seed."""
    dtype = getattr(key, "dtype", None)
    is_seed = dtype is not None and np.ndim(key) == 0 and jax.dtypes.issubdtype(dtype, np.integer)  # type: ignore[arg-type]
    if is_seed or type(key) is int:
        return jax.random.key(key)  # type: ignore[arg-type]
    if key is not None and (dtype is None or dtype in (bool, np.float32, np.float64)):
        raise ValueError(f"key must be an integer or a jax.random key, not {key!r}")
    return key  # type: ignore[return-value]


def check_order(data: Data, folds: Numbers, key: Array | int | None) -> None:
    """An analysis of variance of ``y`` between consecutive blocks of rows."""
    is_stratified = data.loss is not None and data.loss.stratifies
    if key is not None or is_stratified or not isinstance(folds, int | np.integer):
        return
    if not all(map(is_readable, (data.y, data.weights, data.offset))):
        return
    Y = _columns(data.y)
    if data.offset is not None and (data.loss is None or data.loss.of_residual):
        Y = Y - _columns(data.offset)
    if data.weights is not None:
        Y = Y[np.asarray(data.weights) > 0]
    if len(Y) <= folds:
        return
    with np.errstate(all="ignore"):
        Y = Y - Y[0]  # so that a constant leaves no rounding
        Y = Y - Y.mean(axis=0)
        between = sum(len(block) * block.mean(axis=0) ** 2 for block in np.array_split(Y, folds))
        share = np.nan_to_num(between / np.sum(Y**2, axis=0)).max()
    # Laurent and Massart's bound on the tail of a chi-squared variable.
    df, log_odds = folds - 1, _LOG_ODDS + np.log(Y.shape[1])
    by_chance = (df + 2 * np.sqrt(df * log_odds) + 2 * log_odds) / (len(Y) - 1)
    if share > max(by_chance, _TELLING_SHARE):
        suspect(
            f"The rows seem to be ordered: the {folds} consecutive folds explain {share:.0%} of "
            f"the variance of y, where chance would give {df / (len(Y) - 1):.1%}. Pass key=0 to "
            "shuffle them, or give folds an id for each row to keep the blocks."
        )


def _columns(array: Array) -> np.ndarray:
    values = np.atleast_1d(np.asarray(array))
    return values.reshape(len(values), -1)[:, :_MOST_TARGETS].astype(float)
