"""Reads a result for a table or a figure: one target's values in NumPy, and names as text."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.arrays import is_traced
from jaxreg.frames import listed
from jaxreg.outputs.described import Schema
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import read_names
from jaxreg.results import Fit, chosen_fit
from jaxreg.selection.results import Selection
from jaxreg.single_target import Outcome

_MEASURES = {"mse": "mean squared error", "mae": "mean absolute error", "auc": "AUC"}

Target = int | str | None


def is_estimator(result: Any) -> bool:
    """Whether this is a scikit-learn estimator, judged without importing scikit-learn."""
    return hasattr(result, "get_params") and hasattr(result, "fit_intercept")


def shown_part(result: Any) -> Any:
    """A result that only wraps a fit, as banded ridge does, is shown as that fit."""
    return result if isinstance(result, Selection) else chosen_fit(result)


def one_target(result: Any, target: Target) -> Any:
    """The result for one target, in NumPy arrays. A multinomial fit keeps its axis of classes."""
    result = shown_part(result)
    if not isinstance(result, Fit | Selection | Outcome):
        raise TypeError(f"expected a result of jaxreg, not a {type(result).__name__}")
    if is_traced(result):
        raise ValueError("a result can be shown only outside jit, vmap and grad")
    schema, result = result.schema, jax.device_get(result)._with_spread(result._feature_sd)
    fit = result.fit if isinstance(result, Selection) else result
    has_targets = isinstance(fit, Fit) and fit.has_targets
    # Apart from the targets, the only axis allowed is that of the lams in a path.
    if fit.status.ndim - has_targets > isinstance(result, Fit):
        raise ValueError("this is a batch of results: take one of them first")
    if not has_targets:
        if target is not None:
            raise ValueError("target picks a column of a 2-D y, and this result has none")
        return result
    index = pick(target, fit.status.shape[-1], "targets", schema.targets)

    def column(part: Any) -> Any:
        part = jax.tree.map(lambda array: array[..., index], part)
        return replace(part, has_targets=False) if isinstance(part, Fit) else part

    result = jax.tree.map(column, result, is_leaf=lambda part: isinstance(part, Fit))
    return result.with_schema(schema._replace(targets=schema.targets and (schema.targets[index],)))


def count_targets(result: Any) -> int | None:
    """The number of targets, or None unless ``y`` was 2-D."""
    if is_estimator(result):
        coef = _estimator_coef(result)
        return len(coef) if coef.ndim == 2 and not hasattr(result, "classes_") else None
    fit = chosen_fit(result)
    return fit.status.shape[-1] if isinstance(fit, Fit) and fit.has_targets else None


def has_classes(result: Any) -> bool:
    """Whether each class, or each target of a multi-task fit, has coefficients of its own."""
    if is_estimator(result):
        return len(getattr(result, "classes_", ())) > 2
    fit = chosen_fit(result)
    return isinstance(fit, Fit) and fit._has_columns and not fit.has_targets


def models_of(result: Any, target: Target) -> Models:
    if is_estimator(result):
        return _estimator_models(result, target)
    shown = one_target(result, target)
    if isinstance(shown, Outcome):
        if (models := shown._models()) is None:
            raise TypeError(f"a {type(shown).__name__} holds no coefficients")
        return models
    fit = shown if isinstance(shown, Fit) else shown.fit
    classes = None
    if has_classes(fit):
        joined = fit.target_names or range(fit.coef.shape[-1])
        classes = fit.classes.tolist() if fit.family == "multinomial" else list(joined)  # type: ignore[union-attr]
    if fit.status.ndim:
        intercept = None if fit.family == "cox" else np.reshape(fit.intercept, (len(fit), -1))
        return Models(coef_by_class(fit), intercept, fit.lam.tolist(), "lam", classes)
    fits = {"coef": fit} if shown is fit else {"lam_min": fit, "lam_1se": shown.fit_1se}
    coef = np.stack([coef_by_class(fit) for fit in fits.values()])
    intercept = np.stack([np.ravel(fit.intercept) for fit in fits.values()])
    return Models(coef, None if fit.family == "cox" else intercept, list(fits), None, classes)


def given_names(result: Any, names: Any) -> Any:
    """The caller's names, or else those that the result knows."""
    result = shown_part(result)
    known = getattr(result, "feature_names_in_" if is_estimator(result) else "feature_names", None)
    if names is None or known is None:
        return known if names is None else names
    # If the caller gives the fitted names in another order, as from a reordered frame, they would
    # label the wrong coefficients. The fitted order is used then.
    is_reordered = sorted(read_names(names, len(known))) == sorted(read_names(known, len(known)))
    return known if is_reordered else names


def spread_of(result: Any) -> np.ndarray | None:
    """The features' standard deviations, if the result knows them."""
    return getattr(shown_part(result), "_feature_sd", None)


def _estimator_coef(estimator: Any) -> np.ndarray:
    if not hasattr(estimator, "coef_"):
        raise ValueError(f"this {type(estimator).__name__} is not fitted yet")
    return np.asarray(getattr(estimator.coef_, "toarray", lambda: estimator.coef_)())


def _estimator_models(estimator: Any, target: Target) -> Models:
    coef = np.atleast_2d(_estimator_coef(estimator))
    intercept = np.broadcast_to(estimator.intercept_, len(coef))
    if not has_classes(estimator):
        index = pick(target, len(coef), "targets")
        models = Models.of(coef[index], intercept[index], ["coef"])
        return models._replace(intercept=None) if hasattr(estimator, "baseline_") else models
    if target is not None:
        raise ValueError("target picks a column of a 2-D y, and this result has none")
    return Models(coef.T[None], intercept[None], ["coef"], None, estimator.classes_.tolist())


def pick(target: Target, count: int, what: str, names: Any = None) -> int:
    """The index that ``target`` selects: by name if it is text, and otherwise by position."""
    if isinstance(target, str) and target in (names or ()):
        return names.index(target)
    if target is None and count == 1:
        return 0
    if not isinstance(target, int | np.integer) or not -count <= target < count:
        words = [name for name in names or () if isinstance(name, str)]
        choices = f"0 to {count - 1}" + (f" or one of {listed(words)}" if words else "")
        raise ValueError(f"there are {count} {what}: pass target={choices}, not {target!r}")
    return int(target)


def coef_by_class(fit: Fit) -> np.ndarray:
    """The coefficients as (*batch, p, classes), with one class unless the fit is multinomial."""
    coef = np.asarray(fit.coef)
    return coef if coef.ndim == fit.status.ndim + 2 else coef[..., None]


def by_curve(array: Any) -> np.ndarray:
    """Reshape to (curves, lams). There is a curve for each pair of ``l1_ratio`` and ``relax``."""
    return np.reshape(array, (-1, np.shape(array)[-1]))


def groups_of(result: Any) -> tuple[str, ...] | None:
    """The label of each feature's group, or None if the penalty had no groups."""
    return (
        result.groups_ if hasattr(result, "groups_") else getattr(result, "schema", Schema()).groups
    )


def best_cells(selection: Selection) -> np.ndarray:
    """A (curves, lams) mask of the points that are at ``lam_min`` and have the least error."""
    lams, mean = by_curve(selection.lams), by_curve(selection.mean)
    if np.isnan(mean).all():
        raise ValueError("every error is NaN: see the result's status")
    at_choice = np.where((lams == selection.lam_min) & ~np.isnan(mean), mean, np.inf)
    return np.isclose(at_choice, at_choice.min(), rtol=8 * np.finfo(mean.dtype).eps, atol=0)


def chosen_curve(selection: Selection) -> tuple[np.ndarray, ...]:
    """The lams, measures and standard errors at the chosen ``l1_ratio``."""
    row = best_cells(selection).any(axis=1).argmax()
    return tuple(by_curve(a)[row] for a in (selection.lams, measured(selection), selection.se))


def is_score(selection: Selection) -> bool:
    """Whether the measure is one for which higher is better. The result then holds 1 minus it."""
    return getattr(selection, "measure", None) in ("auc", "concordance")


def measured(selection: Selection) -> Any:
    return 1 - selection.mean if is_score(selection) else selection.mean


def error_title(selection: Selection) -> str:
    measure = getattr(selection, "measure", "mse") or "error"
    return f"held-out {_MEASURES.get(measure, measure)}"
