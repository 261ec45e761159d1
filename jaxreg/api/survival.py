"""The public call for survival curves."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import Numbers, as_numbers, is_traced
from jaxreg.backend.programs import lightly, numpy_results, running
from jaxreg.faults import Faults
from jaxreg.inputs.families import as_cox
from jaxreg.inputs.reading import read_data
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.inputs.survival import survival_table
from jaxreg.losses.cox import Cox, Survival
from jaxreg.outputs.names import listed
from jaxreg.problem.data import Data, option_faults
from jaxreg.results import Fit


class SurvivalCurves(NamedTuple):
    """The result of :func:`survival_curves`.

    Attributes:
        times: ``(K,)``.
        survival: ``(*batch, m, K)``: each new row's chance of no event up to and at each time.
    """

    times: np.ndarray
    survival: np.ndarray


def survival_curves(
    X: Numbers,
    y: Numbers,
    fit: Fit,
    X_new: Numbers,
    times: Numbers | None = None,
    *,
    family: str | Cox = "cox",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    new_offset: Numbers | None = None,
    new_strata: Numbers | None = None,
) -> SurvivalCurves:
    """The survival curves that a Cox fit or path gives new rows. It works in NumPy's float64.

    The baseline hazard is Breslow's or Efron's estimate from the training data, so pass ``X``,
    ``y``, ``family``, ``weights`` and ``offset`` as they were fitted.

    Args:
        times: By default those of the events.
        new_offset: The new rows' offsets.
        new_strata: Their strata, if the fit had any.
    """
    if not isinstance(fit, Fit) or fit.family != "cox" or (cox := as_cox(family)) is None:
        raise ValueError("survival_curves needs a Fit of family='cox', and that family")
    if is_traced((X, y, fit, X_new)):
        raise ValueError("survival_curves works only outside jit, vmap and grad")
    table = np.asarray(survival_table(y), float)
    if times is None:
        times = np.unique(table[table[:, -1] > 0, -2])
    times = np.ravel(as_numbers("times", times))
    with jax.enable_x64(True), numpy_results(), running("at-once"):
        data = read_data(
            Observed(X, table, weights, offset, family=cox), Shrinkage(), keeps_sparse=True
        )
        wide = jax.tree.map(partial(np.asarray, dtype=float), (fit.coef, fit.intercept))
        fit = replace(fit, coef=wide[0], intercept=wide[1])
        eta, new = (
            np.asarray(fit.predict(rows, offset=shift, linear=True))
            for rows, shift in ((X, offset), (X_new, new_offset))
        )
        n_rows = eta.shape[-1]
        (jump, top), faults = lightly(_baseline, data, eta.reshape(-1, n_rows).T)
    report(None, faults, data)
    risk = np.exp(new.reshape(len(top), -1) - top[:, None])
    own, wanted = _strata(cox, new_strata, n_rows, risk.shape[1])
    hazard = np.empty((*risk.shape, len(times)))
    for stratum in np.unique(wanted):
        rows = np.flatnonzero(own == stratum)
        rows = rows[np.argsort(table[rows, -2])]
        totals = np.pad(np.cumsum(jump[rows], axis=0), ((1, 0), (0, 0)))
        baseline = totals[np.searchsorted(table[rows, -2], times, "right")].T
        hazard[:, wanted == stratum] = risk[:, wanted == stratum, None] * baseline[:, None]
    return SurvivalCurves(times, np.exp(-hazard).reshape(*new.shape, len(times)))


def _baseline(data: Data, eta: Array) -> tuple[tuple[Array, Array], Faults]:
    """The hazard's jump at each row's stop, for a predictor of ``top``."""
    loss, y = cast(Survival, data.loss_on_rows), data.y[:, None, None]
    at, faults = loss.hazards(eta[:, None]), loss.faults(y, data.row_weights, y)
    return (at.unsorted(at.jump)[:, 0], at.top), faults | option_faults(data)


def _strata(
    cox: Cox, new: Numbers | None, n_rows: int, n_new: int
) -> tuple[np.ndarray, np.ndarray]:
    if (cox.strata is None) != (new is None):
        raise ValueError("new_strata is needed if the family has strata, and only then")
    if new is None:
        return np.zeros(n_rows), np.zeros(n_new)
    own, wanted = np.asarray(cox.strata), np.broadcast_to(new, n_new)
    if unknown := [label for label in np.unique(wanted).tolist() if label not in own]:
        raise ValueError(f"new_strata has labels that were not fitted: {listed(unknown)}")
    return own, wanted
