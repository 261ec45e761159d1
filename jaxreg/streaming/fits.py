"""The public calls that fit to moments."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.api.fits import run_fit
from jaxreg.api.selection import Folding, run_cross_validation
from jaxreg.arrays import Numbers
from jaxreg.backend.programs import program
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.outputs.described import Schema
from jaxreg.problem.sources import Groups
from jaxreg.results import Fit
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
    return run_fit(
        _observed(stacked([moments]), fit_intercept),
        Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver),
    )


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
    parts = folds if isinstance(folds, Moments) else stacked(list(folds))
    if parts.weight.ndim != 1 or len(parts.weight) < 2:
        raise ValueError("folds must hold one Moments for each of at least 2 folds")
    return run_cross_validation(
        _observed(parts, fit_intercept),
        Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver),
        Folding(np.arange(len(parts.weight)), None, False, None, chunk_size, progress),
    )


def _observed(parts: Moments, fit_intercept: bool) -> Observed:
    X, y, groups = _as_rows(parts.with_schema(Schema()))
    return Observed(X, y, parts.weight, None, fit_intercept, summary=groups, names=parts.schema)


@program(places=False)
def _as_rows(parts: Moments) -> tuple[Array, Array, Groups]:
    """Represent each part as one weighted row, so that folds and input checks work unchanged.

    Returns those rows of X and y, and the summaries from which the fits are really computed.
    """
    groups, y_shape = as_groups(parts), (-1, *parts.xy.shape[2:])
    return groups.features.origin, groups.targets.origin.reshape(y_shape), groups
