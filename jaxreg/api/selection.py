"""The public functions that choose a penalty."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.api.dispersion import with_theta
from jaxreg.api.fits import run_fit
from jaxreg.arrays import Numbers, as_numbers, cast
from jaxreg.frames import row_labels
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.families import Family
from jaxreg.inputs.limits import refuse_huge
from jaxreg.inputs.penalties import AnyPenalty, kind_of
from jaxreg.inputs.reading import (
    count,
    flag,
    is_known_to_be,
    per_target,
    read_controls,
    read_plan,
)
from jaxreg.inputs.recalling import (
    FEATURE_OPTIONS,
    ROW_OPTIONS,
    family_of,
    penalty_of,
    read_recalled,
    recall,
)
from jaxreg.inputs.records import Constraints, Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report, report_fits
from jaxreg.outputs.described import Schema
from jaxreg.problem.data import Data
from jaxreg.results import Fit, required_fit
from jaxreg.selection import criteria, leave_one_out, sweep
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.measures import Error, read_error
from jaxreg.selection.progress import watching
from jaxreg.selection.results import Criteria, CrossValidation, LeaveOneOut


class Folding(NamedTuple):
    """The arguments that are particular to cross-validation."""

    folds: int | Folds | Numbers
    key: Array | int | None
    shuffle: bool
    error: Error
    chunk_size: int | None
    progress: bool
    keep_predictions: bool = False


def cross_validate(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    penalty: AnyPenalty = None,
    l1_ratio: Numbers = 1.0,
    relax: Numbers = 0.0,
    folds: int | Folds | Numbers = 5,
    key: Array | int | None = None,
    shuffle: bool = True,
    error: Error = None,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    constraints: Constraints = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
    chunk_size: int | None = None,
    progress: bool = False,
    keep_predictions: bool = False,
) -> CrossValidation:
    """Choose ``lam`` and ``l1_ratio`` for each target by cross-validation, and refit.

    Each fold is centred and standardised on its own training rows. The arguments not listed
    are those of :func:`fit_path`.

    ```python
    cv = jaxreg.cross_validate(X, y, folds=5)
    print(cv.lam_min, cv.predict(X[:3], rule="1se"))
    ```

    Args:
        lams: ``(L,)`` or ``(L, T)``. By default each ratio and target has its own grid, from all
            the rows.
        l1_ratio: A number or a sequence, from 0 to 1.
        relax: Likewise. The curves then have an axis of shares before that of the ratios.
        folds: A static count of random folds, which for classes are stratified; a concrete id for
            each row, where rows with one id are left out together; or :class:`Folds`.
        key: An integer or a ``jax.random`` key, which decides the random folds. It is 0 by default.
        shuffle: False makes a count of folds consecutive blocks of rows, as for a time series.
        error: ``"deviance"``, ``"mse"``, ``"mae"``, ``"misclassification"``, or ``"auc"`` or
            ``"concordance"``, which are held as 1 less the score. Or a function:
            ``error(prediction, y)`` takes the mean predictions and the responses, and gives each
            row's error, of which a fold's is the weighted mean. By default it is the deviance:
            for the squared loss, the squared error. A new function compiles again.
        chunk_size: How many paths to hold at once, a path being one fold, ratio and target. A
            target's ratios stay together. It changes memory and speed, not the results.
        progress: Whether to show a tqdm bar.
        keep_predictions: Whether the result holds every out-of-fold prediction.
    """
    return run_cross_validation(
        Observed(X, y, weights, offset, fit_intercept, family),
        Shrinkage(
            "elastic_net",
            l1_ratio,
            penalty_factor,
            lower,
            upper,
            standardize,
            penalty,
            relax,
            constraints,
        ),
        Lams(lams, n_lams, lam_min_ratio),
        Solving(tol, max_iter, init, solver),
        Folding(folds, key, shuffle, error, chunk_size, progress, keep_predictions),
    )


def ridge_loo(
    X: Numbers,
    y: Numbers,
    lams: Numbers | None = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: ArrayLike | None = None,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    chunk_size: int | None = None,
    progress: bool = False,
) -> LeaveOneOut:
    """Choose ridge's ``lam`` for each target by exact leave-one-out, from one decomposition.

    The errors are those of ``n`` refits that keep ``lam * sum(weights)`` and the columns' scales
    as they are on all rows. ``chunk_size`` is the number of targets to score at once, and the
    other arguments are those of :func:`ridge_path`.
    """
    observed = Observed(X, y, weights, offset, fit_intercept)
    shrinkage = Shrinkage("ridge", 0.0, penalty_factor, standardize=standardize)
    grid = Lams(lams, n_lams, lam_min_ratio)
    (data, schema), plan = read_call(observed, shrinkage), read_plan(observed, shrinkage, grid)
    controls = read_controls(data, schema, grid, Solving(tol), keeps_path=False)
    with watching(flag("progress", progress)):
        result, status, faults = leave_one_out.run(
            data, controls, plan=plan, chunk_size=_chunk_size(chunk_size)
        )
    report_fits(result, status, faults, data)
    return described(result, schema, data)


def information_criteria(
    X: Numbers,
    y: Numbers,
    fit: Any,
    *,
    noise_var: Numbers | None = None,
    penalty: AnyPenalty = None,
    family: Family | None = None,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool | None = None,
    standardize: bool | None = None,
) -> Criteria:
    """The degrees of freedom, AIC and BIC of a fit or a path, given its data.

    AIC is ``-2 log L + 2 df`` and BIC is ``-2 log L + log(n) df``. ``df`` is
    the trace of the hat matrix on the support, which for the lasso counts the non-zero
    coefficients that are off their bounds. The intercept adds 1. A group's or a concave penalty's
    curvature enters the hat matrix, and a relaxed fit blends ``df`` as it does its coefficients.
    A cross-validation stands for its fit at ``lam_min``: pass ``cv.path`` for every lam.

    The loss, ``fit_intercept`` and ``standardize`` come from the fit. Any weights, offset, strata,
    factors or bounds that it had must be passed again, and leaving one out raises.

    Args:
        noise_var: The errors' variance, a number or ``(T,)``. By default each fit has its own
            mean squared residual, which favours interpolation unless ``n`` is well above ``p``.
            For the gamma and Tweedie losses it is the dispersion, which each fit also estimates.
        family: Needed for strata, as ``Cox(strata=...)``. See docs/cross-validation.md.
        penalty: Needed for a group's ``factor``, for ``Quadratic`` and for a function.
    """
    fit = required_fit(fit)
    if fit.family in criteria.WITHOUT_LIKELIHOOD:
        raise ValueError(f"AIC and BIC need a likelihood, and this fit is {fit.family}")
    if fit.penalty == "Kernel":
        raise ValueError("AIC and BIC do not cover kernel ridge, whose own result holds df")
    if fit.penalty == "MultiTask" and fit.family != "multinomial":
        raise ValueError("AIC and BIC are for one target's likelihood, and MultiTask joins several")
    observed, shrinkage = recall(
        fit.schema,
        Observed(X, y, weights, offset, fit_intercept, family_of(fit, family)),
        Shrinkage("elastic_net", 1.0, penalty_factor, lower, upper, standardize, penalty),
        (*ROW_OPTIONS, *FEATURE_OPTIONS, "penalty"),
    )
    shrinkage = shrinkage._replace(penalty=penalty_of(fit, penalty))
    data, schema = read_recalled(fit.schema, observed, shrinkage, keeps_sparse=True)
    dtype, shape = data.X.dtype, (data.X.shape[1], *data.y.shape[1:2])
    if fit.has_targets != (data.y.ndim == 2):
        raise ValueError("fit must be a Fit to this X and y")
    if noise_var is not None and not data.loss.has_dispersion:
        raise ValueError(f"the {fit.family} loss has no noise_var")
    if fit.coef.shape[-len(shape) :] != shape:
        raise ValueError(f"fit must have coefficients that end in {shape}, not {fit.coef.shape}")
    if noise_var is not None:
        noise_var = per_target("noise_var", noise_var, data, schema)
    fit = jax.tree.map(lambda a: cast(a, dtype) if a.dtype.kind == "f" else a, fit)
    plan = read_plan(observed, shrinkage)
    result, faults = criteria.run(data, fit.with_schema(Schema()), noise_var, plan=plan)
    report(result, faults, data)
    return result


def run_cross_validation(
    observed: Observed, shrinkage: Shrinkage, lams: Lams, solving: Solving, folding: Folding
) -> CrossValidation:
    ratios = as_numbers("l1_ratio", shrinkage.l1_ratio)

    def sparsest_path(known: Observed) -> Fit:
        return run_fit(known, shrinkage._replace(l1_ratio=ratios.max(), relax=0.0), lams, solving)

    observed = with_theta(observed, sparsest_path)
    if is_lasso := is_known_to_be(ratios, 1):
        shrinkage = shrinkage._replace(kind="lasso")
    # Any one ratio serves to check the rest of the arguments.
    one_ratio = shrinkage._replace(l1_ratio=float(is_lasso))
    data, schema = read_call(observed, one_ratio, keeps_sparse=True, takes_operator=True)
    if ratios.ndim > 1 or ratios.size == 0:
        raise ValueError(f"l1_ratio must be a number or a sequence, not of shape {ratios.shape}")
    ratios = 0 * ratios if kind_of(shrinkage.penalty) == "ridge" else ratios
    data, shares = (
        data._replace(l1_ratio=cast(ratios, data.X.dtype)),
        _read_shares(shrinkage.relax, data),
    )
    plan = read_plan(observed, shrinkage, lams, solving.solver, solving.max_iter)
    rows = row_labels(observed.X, observed.y)
    folds = read_folds(folding.folds, folding.key, folding.shuffle, rows, data)
    error, progress = read_error(folding.error, data.loss), flag("progress", folding.progress)
    if error == "auc" and data.y.ndim == 3:
        raise ValueError("error='auc' scores one target at a time, and MultiTask joins them")
    predicts = flag("keep_predictions", folding.keep_predictions)
    options = sweep.Sweep(
        error, _chunk_size(folding.chunk_size), progress, predicts, shares is not None
    )
    controls = read_controls(data, schema, lams, solving, keeps_path=False)
    if predicts:
        n_curves = ratios.size * (1 if shares is None else shares.size)
        cells = n_curves * controls.count_lams(plan) * data.y.size
        refuse_huge("the kept predictions", cells, "use fewer lams, or leave out keep_predictions")
    result, status, faults = sweep.run(data, controls, folds, shares, plan=plan, sweep=options)
    report_fits(result, status, faults, data, schema.features)
    if not callable(folding.error):
        default = "mse" if data.loss.is_quadratic else "deviance"
        result = replace(result, measure=folding.error or default)
    return described(result, schema, data)


def _read_shares(relax: Numbers, data: Data) -> Array | None:
    shares = as_numbers("relax", relax)
    if shares.ndim > 1 or shares.size == 0:
        raise ValueError(f"relax must be a number or a sequence, not of shape {shares.shape}")
    return None if shares.ndim == 0 and is_known_to_be(shares, 0) else cast(shares, data.X.dtype)


def _chunk_size(given: int | None) -> int | None:
    return None if given is None else count("chunk_size", given)
