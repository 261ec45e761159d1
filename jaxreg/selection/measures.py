"""The error measures that can be asked for by name.

Lower is always better, so the AUC and the concordance are subtracted from 1.

Predictors are (rows, L, classes, T), and labels are (rows, 1, classes, T).
"""

from collections.abc import Callable

from jax import Array

from jaxreg.backend.reductions import running_sum
from jaxreg.backend.way import xp
from jaxreg.losses.interface import Loss

Error = Callable[[Array, Array], Array] | str | None
"""``error(prediction, y)``, which gives one value for each row, or a name. None is the deviance."""

NAMES = "deviance", "mse", "mae", "misclassification", "auc", "concordance"
OF_CLASSES = NAMES[3:5]


def read_error(error: Error, loss: Loss) -> Error:
    is_cox = loss.joins_rows
    if is_cox and error not in (None, "deviance", "concordance"):
        raise ValueError("error must be 'deviance' or 'concordance' for survival times")
    if error == "concordance" and not is_cox:
        raise ValueError("error='concordance' needs family='cox'")
    if error is None or callable(error):
        return error
    if not isinstance(error, str) or error not in NAMES:
        names = ", ".join(map(repr, NAMES))
        raise ValueError(
            f"error must be a function of (prediction, y) or one of {names}, not {error!r}"
        )
    if error in OF_CLASSES and not loss.classifies:
        raise ValueError(f"error={error!r} needs a family that has classes, such as 'logistic'")
    if error == "auc" and loss.has_classes:
        raise ValueError("error='auc' needs two classes: use family='logistic'")
    return None if error == "deviance" or (error == "mse" and loss.is_quadratic) else error


def by_row(name: str, loss: Loss, eta: Array, y: Array) -> Array:
    """Each row's error, as (rows, L, T). With several classes, mse and mae sum over the classes."""
    if name == "misclassification":
        if eta.shape[2] == 1:
            return xp.where(eta > 0, 1 - y, y)[:, :, 0]
        chosen = xp.argmax(eta, axis=2, keepdims=True)
        return 1 - xp.take_along_axis(xp.broadcast_to(y, eta.shape), chosen, axis=2)[:, :, 0]
    miss = y - loss.mean(eta.swapaxes(2, 3)).swapaxes(2, 3)
    return xp.sum(miss**2 if name == "mse" else xp.abs(miss), axis=2)


def one_less_auc(weight: Array, eta: Array, y: Array) -> Array:
    """1 minus the AUC, as (L, T).

    It is the weighted share of (positive, negative) pairs in which the negative row has the higher
    predictor. A tie counts half.
    """
    eta, y, weight = xp.broadcast_arrays(eta[:, :, 0], y[:, :, 0], weight[:, None, None])
    order = xp.argsort(eta, axis=0)
    eta, ones, zeros = (
        xp.take_along_axis(a, order, axis=0) for a in (eta, weight * y, weight * (1 - y))
    )
    through, is_new, edge = (
        running_sum(ones),
        eta[1:] != eta[:-1],
        xp.ones_like(eta[:1], bool),
    )
    # For each row, the weight of the positive rows that rank strictly below it (`before`), and of
    # those that rank below it or tie with it (`after`).
    before = xp.maximum.accumulate(
        xp.where(xp.concatenate([edge, is_new]), through - ones, 0), axis=0
    )
    after = xp.minimum.accumulate(
        xp.where(xp.concatenate([is_new, edge]), through, xp.inf)[::-1], axis=0
    )[::-1]
    return xp.sum(zeros * (before + after) / 2, axis=0) / (through[-1] * xp.sum(zeros, axis=0))
