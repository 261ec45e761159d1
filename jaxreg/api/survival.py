"""The public call for survival curves."""

from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import Numbers, as_matrix, as_numbers, is_traced
from jaxreg.backend.programs import running, without_compiling
from jaxreg.faults import Faults
from jaxreg.frames import as_fitted, by_row, is_frame, listed, row_labels
from jaxreg.inputs.description import in_row_order
from jaxreg.inputs.families import as_cox
from jaxreg.inputs.limits import refuse_huge
from jaxreg.inputs.reading import read_data
from jaxreg.inputs.recalling import ROW_OPTIONS, family_of, recall
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.inputs.survival import survival_table
from jaxreg.losses.cox import Cox, Survival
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

    The baseline hazard is estimated from the training data, by the fit's rule for ties. So pass
    ``X`` and ``y`` as they were fitted, with any ``weights``, ``offset`` and
    ``family=Cox(strata=...)``. Leaving out one that the fit had raises.

    Args:
        times: By default those of the events.
        new_offset: The new rows' offsets.
        new_strata: Their strata, if the fit had any.
    """
    if not isinstance(fit, Fit) or fit.family != "cox" or as_cox(family) is None:
        raise ValueError("survival_curves needs a Fit of family='cox', and that family")
    if is_traced((X, y, fit, X_new)):
        raise ValueError("survival_curves works only outside jit, vmap and grad")
    if "offset" in fit.schema.given and new_offset is None:
        raise ValueError(
            "this fit has an offset: pass new_offset=, or 0 to leave it out on purpose"
        )
    given = Observed(X, y, weights, offset, None, family_of(fit, family))
    observed, _ = recall(fit.schema, given, Shrinkage(standardize=None), ROW_OPTIONS)
    observed = in_row_order(observed)
    table = np.asarray(survival_table(observed.y), float)
    if times is None:
        times = np.unique(table[table[:, -1] > 0, -2])
    times = np.ravel(as_numbers("times", times))
    new_rows = row_labels(X_new) if is_frame(X_new) else None
    new_offset = by_row("new_offset", new_offset, new_rows)
    X, X_new, fit = jax.device_get(
        (as_matrix("X", observed.X), as_matrix("X_new", as_fitted(X_new, fit.feature_names)), fit)
    )
    cells = np.size(fit.intercept) * X_new.shape[0] * len(times)
    refuse_huge("the curves", cells, "pass fewer times, or fewer rows at once")
    fit = replace(fit, coef=fit.coef.astype(float), intercept=fit.intercept.astype(float))
    with running("at-once"), jax.ensure_compile_time_eval():
        data = read_data(observed._replace(X=X, y=table), Shrinkage(), keeps_sparse=True)
        eta = np.asarray(fit.predict(data.X, offset=data.offset, linear=True))
        new = np.asarray(fit.predict(X_new, offset=new_offset, linear=True))
        n_rows = eta.shape[-1]
        (jump, top), faults = without_compiling(
            _baseline, jax.device_get(data), eta.reshape(-1, n_rows).T
        )
    report(None, faults, data)
    risk = np.exp(new.reshape(len(top), -1) - top[:, None])
    own, wanted = _strata(
        cast(Cox, observed.family),
        by_row("new_strata", new_strata, new_rows),
        n_rows,
        risk.shape[1],
    )
    curves, order = np.empty((*risk.shape, len(times))), np.lexsort((table[:, -2], own))
    new_order = np.argsort(wanted, kind="stable")
    strata, firsts = np.unique(wanted[new_order], return_index=True)
    starts, ends = (np.searchsorted(own[order], strata, side) for side in ("left", "right"))
    for start, end, members in zip(starts, ends, np.split(new_order, firsts[1:]), strict=False):
        rows = order[start:end]
        totals = np.pad(np.cumsum(jump[rows], axis=0), ((1, 0), (0, 0)))
        baseline = totals[np.searchsorted(table[rows, -2], times, "right")].T
        curves[:, members] = np.exp(risk[:, members, None] * -baseline[:, None])
    return SurvivalCurves(times, curves.reshape(*new.shape, len(times)))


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
    labels, own = np.unique(np.asarray(cox.strata), return_inverse=True)
    numbers = {label: number for number, label in enumerate(labels.tolist())}
    wanted = np.broadcast_to(new, n_new).tolist()
    if unknown := [label for label in dict.fromkeys(wanted) if label not in numbers]:
        raise ValueError(f"new_strata has labels that were not fitted: {listed(unknown)}")
    return own, np.array([numbers[label] for label in wanted], int)
