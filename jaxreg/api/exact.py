"""The public functions for constrained fits, exact paths, best subsets and optimality checks."""

from functools import partial

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg import single_target
from jaxreg.arrays import Numbers, as_numbers, cast, is_traced
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.exact.best_subset import search_subsets
from jaxreg.exact.constrained import meet_bound
from jaxreg.exact.lars_path import default_max_knots, follow_path
from jaxreg.exact.optimality import Claim, check_claims
from jaxreg.exact.results import LarsPath, Optimality, Subsets
from jaxreg.frames import by_target, row_labels
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.families import Family
from jaxreg.inputs.reading import (
    count,
    flag,
    per_target,
    read_coef,
    read_controls,
    read_plan,
    read_tol,
    shaped,
)
from jaxreg.inputs.recalling import FEATURE_OPTIONS, ROW_OPTIONS, read_recalled, recall
from jaxreg.inputs.records import Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report, report_fits
from jaxreg.outputs.described import Schema
from jaxreg.problem.data import Data
from jaxreg.problem.status import Status
from jaxreg.results import Fit, chosen_fit
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.progress import watching
from jaxreg.single_target import USE_FLOAT64
from jaxreg.solvers.subsets import count_subsets

MOST_SUBSETS = 2**28

_PATH_ADVICE = {
    Status.MAX_ITER: "the path stops short of lam = 0: raise max_knots",
    Status.STALLED: f"rounding has moved a knot off the path: {USE_FLOAT64}",
}
_SUBSET_ADVICE = {Status.STALLED: f"rounding may hide a better subset (see .gap): {USE_FLOAT64}"}


def constrained(
    X: Numbers,
    y: Numbers,
    bound: Numbers,
    *,
    l1_ratio: ArrayLike = 1.0,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    progress: bool = False,
) -> Fit:
    """Minimise the loss subject to a bound on the penalty::

        sum_j pf_j (l1_ratio |s_j b_j| + (1 - l1_ratio) (s_j b_j)^2 / 2) <= bound

    So ``bound`` is the radius of the L1 ball, or half the squared radius of the L2 ball. The
    other arguments are those of :func:`elastic_net`.

    Args:
        bound: At least 0: a number, or ``(T,)``.
        max_iter: The limit on iterations for each lam tried.

    Returns:
        The :func:`elastic_net` fit whose ``lam`` is the constraint's multiplier, which is 0 if
        the bound is slack. ``objective`` includes the penalty. ``gap`` also bounds the loss less
        its constrained minimum.
    """
    shrinkage = Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize)
    observed = Observed(X, y, weights, offset, fit_intercept, family)
    (data, schema), plan = read_call(observed, shrinkage), read_plan(observed, shrinkage)
    controls = read_controls(data, schema, None, Solving(tol, max_iter))
    bound = per_target("bound", bound, data, schema)
    with watching(flag("progress", progress)):
        fit, faults = meet_bound(data, bound, controls, plan=plan)
    report_fits(fit, fit.status, faults, data)
    return described(fit, schema, data)


def lars_path(
    X: Numbers,
    y: Numbers,
    *,
    method: str = "lasso",
    max_knots: int | None = None,
    weights: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    progress: bool = False,
) -> LarsPath:
    """The exact piecewise-linear path, from ``lam_max`` down to 0, by least angle regression.

    The arguments not listed are those of :func:`lasso`.

    Args:
        y: ``(n,)``.
        method: ``"lasso"`` drops a coefficient that reaches 0. ``"lar"`` lets it pass through.
        max_knots: The static number of knots to make room for. By default ``min(n, p) + 1`` for
            ``"lar"``, and 2 to 8 times as many for the lasso, which outside a JAX transform can
            grow 16 times more. A longer path is cut short, with ``Status.MAX_ITER``.
        tol: The accuracy to which each knot is checked. It does not change the path.
    """
    if method not in ("lasso", "lar"):
        raise ValueError(f"method must be 'lasso' or 'lar', not {method!r}")
    shrinkage = Shrinkage(penalty_factor=penalty_factor, standardize=standardize)
    data, form, schema = single_target.read(Observed(X, y, weights, None, fit_intercept), shrinkage)
    is_lasso = method == "lasso"
    room = default_max_knots(data.X.shape, is_lasso)
    room = room if max_knots is None else count("max_knots", max_knots)
    tol = read_tol(tol, data.X.dtype)
    for growth in (1, 4, 16) if max_knots is None else (1,):
        with watching(flag("progress", progress)):
            path, faults = follow_path(
                data, tol, form=form, is_lasso=is_lasso, max_knots=growth * room
            )
        if is_traced(path) or int(path.status) != Status.MAX_ITER:
            break
    report(path, faults, data, _PATH_ADVICE)
    if not is_traced(path):
        length = int(path.n_knots)
        path = without_compiling(partial(jax.tree.map, lambda a: a[:length] if a.ndim else a), path)
    return described(path, schema, data)


def best_subset(
    X: Numbers,
    y: Numbers,
    max_size: int | None = None,
    *,
    criterion: str = "bic",
    folds: int | Folds | Numbers | None = None,
    key: Array | int | None = None,
    shuffle: bool = True,
    weights: Numbers | None = None,
    fit_intercept: bool = True,
    tol: ArrayLike | None = None,
) -> Subsets:
    """The least-squares model of least residual sum of squares at each size, by trying all.

    Args:
        y: ``(n,)``.
        max_size: The largest size, static. By default ``p``, or as many as the rows can
            determine. More than 2^28 subsets in all are refused.
        criterion: How to choose the size: ``"bic"``, or ``"cv"``, which repeats the search in
            each fold.
        folds: For ``"cv"``, as in :func:`cross_validate`, as are ``key`` and ``shuffle``: 5 by
            default.
        tol: The largest ``gap`` to accept, as a share of the ``rss`` with no features.
    """
    data, form, schema = single_target.read(
        Observed(X, y, weights, None, fit_intercept), Shrinkage(is_unpenalised=True)
    )
    (n_rows, n_features), dtype = data.X.shape, data.X.dtype
    most = min(n_features, max(n_rows - form.fit_intercept, 1))
    most = most if max_size is None else count("max_size", max_size)
    if most > n_features:
        raise ValueError(f"max_size must be at most the {n_features} columns of X, not {most}")
    _refuse_long_search(n_features, most)
    if criterion not in ("bic", "cv"):
        raise ValueError(f"criterion must be 'bic' or 'cv', not {criterion!r}")
    splits = None
    if criterion == "cv":
        splits = read_folds(5 if folds is None else folds, key, shuffle, row_labels(X, y), data)
    elif folds is not None or key is not None:
        raise ValueError("folds and key need criterion='cv'")
    result, faults = search_subsets(data, read_tol(tol, dtype), splits, form=form, max_size=most)
    report(result, faults, data, _SUBSET_ADVICE)
    return described(result, schema, data)


def optimality(
    X: Numbers,
    y: Numbers,
    fit: Fit | Numbers,
    *,
    lam: Numbers | None = None,
    l1_ratio: Numbers | None = None,
    intercept: Numbers | None = None,
    bound: Numbers | None = None,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool | None = None,
    standardize: bool | None = None,
    tol: ArrayLike | None = None,
) -> Optimality:
    """Check a fit, a path or anyone's coefficients against the optimality conditions.

    The options are those of :func:`elastic_net`. A :class:`Fit` supplies ``fit_intercept`` and
    ``standardize``, which are otherwise True and False. Any weights, offset, factors or bounds
    that it had must be passed again, and leaving one out raises. The result has no derivatives.

    Args:
        fit: A :class:`Fit` of the squared loss, or coefficients shaped ``(*batch, p[, T])``.
        lam: A number, or ``(*batch[, T])``, as are the next three. By default the fit's.
        l1_ratio: By default the fit's, or 1 for coefficients.
        intercept: By default the fit's, or the best one for the coefficients.
        bound: That of :func:`constrained`, to check the constraint too.
    """
    if isinstance(fit := chosen_fit(fit), Fit):
        _check_kind(fit)
    fitted = fit.schema if isinstance(fit, Fit) else Schema()
    observed, shrinkage = recall(
        fitted,
        Observed(X, y, weights, offset, fit_intercept),
        Shrinkage("elastic_net", 1.0, penalty_factor, lower, upper, standardize),
        ROW_OPTIONS + FEATURE_OPTIONS,
    )
    (data, schema), plan = (
        read_recalled(fitted, observed, shrinkage),
        read_plan(observed, shrinkage),
    )
    tol = read_tol(tol, data.X.dtype)
    given = {"intercept": intercept, "lam": lam, "l1_ratio": l1_ratio, "bound": bound}
    given = {name: by_target(name, value, schema.targets) for name, value in given.items()}
    claims, shape = _read_claims(data, schema, fit, given)
    result, faults = check_claims(data, claims, tol, plan=plan)
    report(result, faults)

    def unflatten(array: Array) -> Array:
        array = array.reshape((*shape, *array.shape[1:]))
        return array.swapaxes(-1, -2) if data.y.ndim == 2 and array.ndim > len(shape) else array

    return without_compiling(partial(jax.tree.map, unflatten), result)


def _refuse_long_search(n_features: int, max_size: int) -> None:
    if count_subsets(n_features, max_size, MOST_SUBSETS) <= MOST_SUBSETS:
        return
    allowed = 0
    while count_subsets(n_features, allowed + 1) <= MOST_SUBSETS:
        allowed = allowed + 1
    raise ValueError(
        f"{n_features} features have more than {MOST_SUBSETS:,} subsets of up to {max_size}, "
        f"which is too many to try: set max_size to {allowed} or less, or select features with "
        "lars_path, lasso_path or cross_validate"
    )


def _check_kind(fit: Fit) -> None:
    if fit.family != "gaussian":
        raise ValueError(f"optimality is for the squared loss, not family={fit.family!r}")
    if fit.penalty != "elastic_net":
        raise ValueError(f"optimality is for the elastic net, not penalty={fit.penalty}")
    if fit.relax is not None:
        raise ValueError("optimality is for a penalised fit, and this one is relaxed")


def _read_claims(
    data: Data, schema: Schema, fit: Fit | Numbers, given: dict[str, Numbers]
) -> tuple[Claim, tuple[int, ...]]:
    """The solutions to check, and the shape ``(*batch[, T])`` that they came in."""
    dtype, targets = data.X.dtype, data.y.shape[1:]
    defaults = {"l1_ratio": 1.0}
    if isinstance(fit, Fit):
        if fit.has_targets != bool(targets):
            raise ValueError("fit must be a Fit to this X and y")
        defaults = {name: getattr(fit, name) for name in ("lam", "l1_ratio", "intercept")}
    elif given["lam"] is None:
        raise ValueError("lam is needed to check coefficients that are not in a Fit")
    coef = cast(as_numbers("fit", read_coef("fit", fit, data, schema)), dtype)
    ending = (data.X.shape[1], *targets)
    if coef.shape[-len(ending) :] != ending:
        raise ValueError(f"fit must have coefficients that end in {ending}, not {coef.shape}")
    shape = (*coef.shape[: -len(ending)], *targets)
    coef = without_compiling(
        lambda a: (a.swapaxes(-1, -2) if targets else a).reshape(-1, ending[0]), coef
    )

    def per_lane(name: str) -> Array | None:
        value = defaults.get(name) if given[name] is None else given[name]
        if value is None:
            return None
        value = shaped(name, value, dtype, (), targets, shape)
        return without_compiling(lambda value: xp.broadcast_to(value, shape).ravel(), value)

    lanes = map(per_lane, ("intercept", "lam", "l1_ratio", "bound"))
    target = np.broadcast_to(np.arange(*targets) if targets else 0, shape).ravel()
    return Claim._make([coef, *lanes, target]), shape
