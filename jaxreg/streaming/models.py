"""The public calls that fit to moments."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreg import calls
from jaxreg.arrays import Numbers
from jaxreg.calls import Arguments
from jaxreg.results import Fit
from jaxreg.selection import models as selection
from jaxreg.selection.results import CrossValidation
from jaxreg.streaming.moments import Moments, as_groups, stacked


def path(
    moments: Moments,
    lams: Numbers | None = None,
    *,
    l1_ratio: ArrayLike = 1.0,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
) -> Fit:
    """What :func:`jaxreg.elastic_net_path` gives on the rows that ``moments`` summarises."""
    return calls.fit("elastic_net", {**locals(), **_as_rows(stacked([moments]))})


def cross_validate(
    folds: Sequence[Moments] | Moments,
    lams: Numbers | None = None,
    *,
    l1_ratio: Numbers = 1.0,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    chunk_size: int | None = None,
    progress: bool = False,
) -> CrossValidation:
    """What :func:`jaxreg.cross_validate` gives for the squared error, with no pass over the rows.

    Args:
        folds: Each fold's own rows: a sequence of :class:`Moments`, or one with a leading axis.
    """
    given = dict(locals())
    parts = folds if isinstance(folds, Moments) else stacked(list(folds))
    if parts.weight.ndim != 1 or len(parts.weight) < 2:
        raise ValueError("folds must hold one Moments for each of at least 2 folds")
    given |= {"folds": np.arange(len(parts.weight)), "key": None, "error": None}
    return selection.run_cross_validation(given | _as_rows(parts))


@jax.jit
def _as_rows(parts: Moments) -> Arguments:
    """Each part stands as one weighted row, so that folds and checks treat it like any other."""
    groups, y_shape = as_groups(parts), (-1, *parts.xy.shape[2:])
    X, y = groups.features.origin, groups.targets.origin.reshape(y_shape)
    return {"X": X, "y": y, "weights": parts.weight, "summary": groups}
