"""Held-out errors for survival times, whose rows cannot be scored one by one."""

from typing import cast

from jax import Array

from jaxreg.backend.indexing import add_at
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.losses.cox import Survival
from jaxreg.losses.interface import or_one
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.sources import shares
from jaxreg.results import Fit
from jaxreg.selection.concordance import discordance
from jaxreg.selection.folds import Splits
from jaxreg.selection.measures import Error
from jaxreg.selection.scores import predictor_of


def held_out(
    data: Data, splits: Splits, fold: Array, path: Fit, problem: NormalForm, error: Error
) -> Array:
    """One fold's (L, T) errors.

    A small fold has few risk sets of its own. So its deviance is taken as the deviance of the test
    and training rows together, minus that of the training rows (Verweij and van Houwelingen, 1993).
    """
    loss, weight = cast(Survival, data.loss), shares(data.row_weights)
    eta = predictor_of(path, problem)(data.X, data.target_columns[1])
    lanes, (rows, multiplier) = eta.reshape(len(eta), 1, -1), splits.testing(fold)
    if error == "concordance":
        scores = discordance(loss, rows, weight[rows] * multiplier, lanes[rows, 0])
        return scores.reshape(eta.shape[1:])
    training = weight * splits.training(fold)
    tested = add_at(xp.zeros_like(weight), rows, weight[rows] * multiplier)
    loss = loss.weighted(weight)  # This sorts the rows once, for both deviances below.

    def deviance(weight: Array) -> Array:
        return 2 * row_mean(weight, loss.weighted(weight).excess(lanes, lanes, lanes))

    extra = deviance(training + tested) - deviance(training)
    return extra.reshape(eta.shape[1:]) / or_one(xp.sum(tested))
