"""The public call for banded ridge."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.arrays import Numbers, as_numbers, cast, is_readable, is_traced
from jaxreg.frames import by_column, row_labels
from jaxreg.inputs.by_column import for_each_feature
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.reading import count, flag, read_controls, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report_fits
from jaxreg.problem.data import Data
from jaxreg.selection import banded
from jaxreg.selection.banded import BandedRidge, Bands
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.progress import watching

_CONCENTRATIONS = 0.1, 1.0  # of the Dirichlet draws: some favour one band, and some mix them
_LEAST_SHARE = 1e-6  # which keeps every factor finite


def banded_ridge(
    X: Numbers,
    y: Numbers,
    bands: Numbers,
    lams: Numbers | None = None,
    *,
    candidates: int | Numbers = 20,
    steps: int = 0,
    folds: int | Folds | Numbers = 5,
    key: Array | int | None = None,
    shuffle: bool = True,
    n_lams: int = 20,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    progress: bool = False,
) -> BandedRidge:
    """Ridge with a strength for each band of features, chosen for each target by cross-validation.

    Each candidate is tried at every lam. The arguments not listed are those of
    :func:`cross_validate`.

    Args:
        bands: A concrete label for each column of ``X``.
        lams: ``(L,)`` or ``(L, T)``. By default the grid of :func:`ridge_path`.
        candidates: ``(C, B)`` positive factors, by which each band's strength exceeds lam. A count
            takes equal factors first, and then a fixed sequence of random ones.
        steps: Gradient steps on each target's held-out error, after the search. They run
            compiled, and decompose each fold again for every target and step.
    """
    observed = Observed(X, y, weights, offset, fit_intercept)
    shrinkage, grid = Shrinkage("ridge", 0.0, standardize=standardize), Lams(lams, n_lams)
    (data, schema), plan = read_call(observed, shrinkage), read_plan(observed, shrinkage, grid)
    controls = read_controls(data, schema, grid, Solving(tol), keeps_path=False)
    splits = read_folds(folds, key, shuffle, row_labels(X, y), data)
    steps = 0 if isinstance(steps, int) and steps == 0 else count("steps", steps)
    given = _read_bands(for_each_feature("bands", bands, schema), candidates, data)
    with watching(flag("progress", progress)):
        result, faults = banded.run(data, controls, splits, given, plan=plan, steps=steps)
    report_fits(result, result.status, faults, data)
    return described(result, schema._replace(given=(*schema.given, "penalty_factor")), data)


def _read_bands(bands: Numbers, candidates: int | Numbers, data: Data) -> Bands:
    if is_traced(bands) or np.shape(bands) != data.X.shape[1:]:
        raise ValueError(
            f"bands must hold a concrete label for each of the {data.X.shape[1]} columns"
        )
    labels, of_feature = np.unique(np.asarray(bands), return_inverse=True)
    if np.any(labels != labels):
        raise ValueError("bands holds a missing label")
    if isinstance(candidates, int | np.integer):
        candidates = _drawn(count("candidates", int(candidates)), len(labels))
    factors = as_numbers("candidates", by_column("candidates", candidates, tuple(map(str, labels))))
    if factors.shape[1:] != labels.shape or len(factors) == 0:
        raise ValueError(f"candidates must have shape (C, {len(labels)}), not {factors.shape}")
    if is_readable(factors) and not np.all((np.asarray(factors) > 0) & np.isfinite(factors)):
        raise ValueError("candidates must be finite and positive")
    return Bands(of_feature, cast(factors, data.X.dtype))  # type: ignore[arg-type]


def _drawn(n_candidates: int, n_bands: int) -> np.ndarray:
    rng = np.random.RandomState(0)
    mixes = [rng.dirichlet([_CONCENTRATIONS[i % 2]] * n_bands) for i in range(n_candidates - 1)]
    return 1 / np.maximum([np.ones(n_bands), *(n_bands * mix for mix in mixes)], _LEAST_SHARE)
