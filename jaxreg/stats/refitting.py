"""The unpenalised model on the features that a fit selected, with its standard errors."""

from functools import partial
from typing import Any, cast

import jax
import numpy as np

from jaxreg.api.dispersion import with_theta
from jaxreg.api.fits import run_fit
from jaxreg.arrays import Numbers, as_matrix, distinct_labels, is_traced
from jaxreg.backend.programs import running, without_compiling
from jaxreg.backend.sparse import is_sparse
from jaxreg.frames import by_row, listed, row_labels
from jaxreg.inputs.description import in_row_order, read_call
from jaxreg.inputs.families import Family
from jaxreg.inputs.limits import refuse_huge
from jaxreg.inputs.recalling import ROW_OPTIONS, family_of, recall
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.losses.cox import Survival
from jaxreg.losses.negative_binomial import NegativeBinomial
from jaxreg.notices import suspect
from jaxreg.outputs.described import Schema
from jaxreg.outputs.spread import feature_spread
from jaxreg.outputs.tabular import read_names
from jaxreg.problem.data import Data
from jaxreg.problem.status import Status
from jaxreg.results import Fit, required_fit
from jaxreg.selection.criteria import WITHOUT_LIKELIHOOD, likelihood_weights
from jaxreg.stats.inference import Inference, require_independent

_TOL = 1e-11
_FEW_CLUSTERS = 20


def refit(
    X: Numbers,
    y: Numbers,
    fit: Any,
    *,
    robust: bool = False,
    clusters: Numbers | None = None,
    family: Family | None = None,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
) -> Inference:
    """Fit the selected features again with no penalty and no bounds, and give standard errors.

    The standard errors ignore the selection, so on the rows that chose the features the p values
    are too small. On other rows they are valid. The call computes in NumPy's float64, and works
    only outside JAX transforms.

    If all the levels of a category were selected, the first is dropped and becomes the reference.
    Otherwise the levels that were not selected together form the reference.

    Args:
        fit: One fit to one target, or a cross-validation. Its loss must be a likelihood.
        robust: Whether to use the sandwich estimate (HC0, or Lin and Wei's for Cox), which holds
            even if the model has the variance wrong.
        clusters: A label for each row, such as its patient. Rows with one label may be dependent,
            and the standard errors are then robust.
        family: Needed for strata. ``NegativeBinomial()`` estimates ``theta`` again.
        weights: Any weights, offset or strata that the fit had must be passed again.
    """
    fit = required_fit(fit)
    if is_traced((X, y, fit)) or fit.status.ndim or fit.penalty in ("MultiTask", "Kernel"):
        raise ValueError(
            "refit takes one fit of features to one target, outside jit, vmap and grad"
        )
    if fit.penalty == "Fused":
        raise ValueError("refit takes the features that a fit selects, and Fused selects knots")
    if fit.family in WITHOUT_LIKELIHOOD:
        raise ValueError(f"refit needs a likelihood, and this fit is {fit.family}")
    fitted = family_of(fit, family)
    given = Observed(
        X, y, weights, offset, None, family if isinstance(family, NegativeBinomial) else fitted
    )
    observed = in_row_order(recall(fit.schema, given, Shrinkage(standardize=None), ROW_OPTIONS)[0])
    clusters = by_row("clusters", clusters, row_labels(X, y))
    features = _selected_features(fit)
    names = tuple(np.array(read_names(fit.feature_names, len(fit.coef), str))[features].tolist())
    columns = _dense_columns(fit.schema.rows(X), features, len(fit.coef))
    # A column of zeros stands in for an empty selection.
    observed = observed._replace(
        X=columns if len(features) else np.zeros((len(columns), 1)),
        names=Schema(classes=fit.schema.classes),
    )

    def unpenalised(observed: Observed) -> Fit:
        return run_fit(observed, Shrinkage("ridge", 0.0), Lams.one(0.0), Solving(_TOL))

    with running("at-once"):
        observed = with_theta(observed, unpenalised)
        data = jax.device_get(read_call(observed, Shrinkage())[0])
        is_centred = bool(observed.fit_intercept) or fit.family == "cox"
        has_intercept, centre = (
            is_centred and fit.family != "cox",
            columns.mean(axis=0) * is_centred,
        )
        counted = slice(None) if data.weights is None else data.weights > 0
        scale = _scales(columns[counted], names, is_centred)
        plain = unpenalised(observed)
        eta = np.asarray(plain.predict(data.X, offset=data.offset, linear=True))
    Z = np.column_stack([np.ones((len(columns), int(has_intercept))), (columns - centre) / scale])
    is_robust = robust or clusters is not None
    covariance, df = without_compiling(
        partial(
            _covariance,
            is_robust=is_robust,
            clusters=clusters,
            names=names,
            has_optimum=bool(plain.status != Status.NO_OPTIMUM),
        ),
        data,
        Z,
        eta,
    )

    # Back to the caller's units. A multinomial's classes are compared with the first.
    back = np.diag(np.r_[[1.0] * has_intercept, 1 / scale])
    back[: int(has_intercept), int(has_intercept) :] = -centre / scale
    stderr = np.sqrt(np.einsum("ia,akbk,ib->ik", back, covariance, back, optimize=True))
    estimate = np.concatenate([np.asarray(plain.intercept)[None], plain.coef[: len(features)]])
    if fit.family == "multinomial":
        estimate = estimate[:, 1:] - estimate[:, :1]
    stderr = stderr.reshape(len(stderr), *estimate.shape[1:])
    if plain.status == Status.NO_OPTIMUM:
        stderr = np.full_like(stderr, np.inf)
    parts: Any = {"intercept": estimate[0], "intercept_stderr": stderr[0]} if has_intercept else {}
    note = f"{'Robust s' if is_robust else 'S'}tandard errors and p values ignore the selection."
    if (classes := fit.classes) is not None and fit.family != "binomial":
        note += f" The odds are against the class {classes.tolist()[0]!r}."
    if fit.levels:
        note += " A category's levels that are not listed are its reference."
    result = Inference(
        plain.status,
        estimate[1:],  # type: ignore[arg-type]
        stderr[int(has_intercept) :],
        features,  # type: ignore[arg-type]
        df,
        **parts,  # type: ignore[arg-type]
        family=fit.family,
        note=note,
    )
    schema = Schema(names, fit.schema.targets, fit.schema.classes, fit.family == "multinomial")
    return result.with_schema(schema)._with_spread(feature_spread(columns) if names else None)


def _selected_features(fit: Fit) -> np.ndarray:
    """The indices of the selected features, without any level that must serve as a reference."""
    is_used: Any = np.reshape(fit.coef, (len(fit.coef), -1)).any(axis=1)
    first, has_constant = 0, fit.schema.fit_intercept or fit.family == "cox"
    for column in fit.schema.encoding or ():
        own = slice(first, first := first + len(column.features))
        if column.levels and not column.has_reference and is_used[own].all():
            # If the model has no intercept, the first category with all its levels selected keeps
            # them all, since together they act as the intercept.
            is_used[own.start] = not has_constant
            has_constant = True
    return np.flatnonzero(is_used)


def _dense_columns(X: Numbers, features: np.ndarray, n_features: int) -> np.ndarray:
    X = jax.device_get(as_matrix("X", X))
    if X.shape[1:] != (n_features,):
        raise ValueError(f"X must have shape (n, {n_features}), not {X.shape}")
    refuse_huge("the selected columns", len(X) * len(features), "select fewer")
    return (X.to_scipy()[:, features].toarray() if is_sparse(X) else X[:, features]).astype(float)


def _scales(columns: np.ndarray, names: tuple[str, ...], is_centred: bool) -> np.ndarray:
    """Each column's root mean square. Constant or linearly dependent columns raise."""
    if not np.isfinite(columns).all():
        raise ValueError("X holds NaN or infinity")
    if len(names) + is_centred >= len(columns):
        raise ValueError(f"refit needs more rows than parameters, and {len(names)} were selected")
    is_constant = np.ptp(columns, axis=0) == 0 if is_centred else ~columns.any(axis=0)
    if is_constant.any():
        raise ValueError(
            f"the selected features {listed(np.array(names)[is_constant].tolist())} do not vary in "
            "these rows, as when a level is absent: use other rows, or merge rare levels"
        )
    columns = columns - is_centred * columns.mean(axis=0)
    scale = np.sqrt(np.mean(columns**2, axis=0))
    require_independent((columns / scale).T @ (columns / scale) / len(columns), names)
    return scale


def _covariance(
    data: Data,
    Z: Any,
    eta: Any,
    is_robust: bool,
    clusters: Any,
    names: tuple[str, ...],
    has_optimum: bool,
) -> tuple[Any, Any]:
    """The covariance of the coefficients of ``Z``, and the degrees of freedom for their tests.

    The covariance has shape (k, classes, k, classes).
    """
    weights, repeats = likelihood_weights(data.loss, data.row_weights)
    loss, eta = (
        data.loss.weighted(weights),
        np.where(weights > 0, eta.T, 0).T.reshape(len(Z), -1, 1),
    )
    y = loss.labels(data.y.reshape(eta.shape))
    slope, residual_df = loss.slope(eta, y)[:, :, 0], np.count_nonzero(weights) - Z.shape[1]
    # The curvature is linear in y, so putting the fitted mean in place of y gives the expected
    # information. The sandwich estimate uses the observed information.
    response: Any = y if is_robust or loss.joins_rows or loss.has_classes else loss.mean(eta)
    curvature, coupling = loss.hessian(eta, response)
    classes = range(int(loss.has_classes), eta.shape[1])

    def block(a: int, b: int) -> Any:
        own = (a == b) * curvature[:, a, 0]
        own = own if coupling is None else own - coupling[:, a, 0] * coupling[:, b, 0]
        return Z.T @ (Z * (weights * own)[:, None])

    information = np.block([[block(a, b) for b in classes] for a in classes])
    if loss.joins_rows:
        hazards = loss.across(eta, np.sum(weights, keepdims=True))  # type: ignore[arg-type]
        size = np.sqrt(np.diag(information))
        information = information - Z.T @ hazards.apply(Z[:, None])[:, 0]
        # A feature that is constant within each risk set, such as a stratum's indicator, has no
        # effect on the partial likelihood.
        if has_optimum:
            require_independent(information / np.outer(size, size), names, "within the risk sets")
    covariance, df = np.linalg.pinv(information, hermitian=True), np.inf
    if is_robust:
        if loss.joins_rows:
            scores = _cox_scores(cast(Survival, loss), eta, Z)
        else:
            scores = np.hstack([Z * slope[:, [a]] for a in classes])
        covariance = covariance @ _score_variance(scores, weights, repeats, clusters) @ covariance
    elif loss.has_dispersion:
        covariance = covariance * (weights @ (slope[:, 0] ** 2 / curvature[:, 0, 0])) / residual_df
        df = residual_df if loss.is_quadratic else np.inf
    shape = len(classes), Z.shape[1]
    return covariance.reshape(*shape, *shape).transpose(1, 0, 3, 2), np.asarray(df, float)


def _score_variance(scores: Any, weights: Any, repeats: Any, clusters: Any) -> Any:
    """The variance of the summed scores. A row that is repeated counts as that many rows."""
    if clusters is None:
        return scores.T @ (scores * (weights**2 / np.maximum(repeats, 1))[:, None])
    if np.shape(clusters) != (len(scores),):
        raise ValueError(f"clusters must label each of the {len(scores)} rows")
    labels, places, _ = distinct_labels("clusters", np.asarray(clusters))
    if len(labels) < 2:
        raise ValueError("clusters must hold at least 2 different labels")
    if len(labels) < _FEW_CLUSTERS:
        suspect(f"With only {len(labels)} clusters, robust standard errors are far too small.")
    sums = np.zeros((len(labels), scores.shape[1]))
    np.add.at(sums, places, scores * weights[:, None])
    return sums.T @ sums


def _cox_scores(loss: Survival, eta: Any, Z: Any) -> Any:
    """Each row's score residual in the Cox model.

    At each event time, take the row's features minus their risk-weighted mean over the risk set.
    The residual sums these differences, each times the row's observed minus expected events.
    """
    at = loss.hazards(eta)
    Z = Z[at.sets.order]
    means = at.in_band(at.totals(at.risk * Z[:, None])) / at.denominator
    observed = at.events.is_event * (Z - loss.mean_of_ties(means))
    return at.unsorted(observed - Z * at.expected(at.jump) + at.expected(at.jump * means))[:, 0]
