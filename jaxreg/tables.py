"""A result as a summary for a terminal or a notebook, or as a frame of coefficients."""

from importlib import import_module
from typing import Any

import numpy as np

from jaxreg.analysis.survival import SurvivalCurves
from jaxreg.display import (
    Target,
    chosen_curve,
    coef_by_class,
    count_targets,
    error_title,
    given_names,
    groups_of,
    is_estimator,
    models_of,
    one_target,
    pick,
    shown_part,
    spread_of,
)
from jaxreg.exact.results import Optimality
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import Summary, Table, of_columns, printable, read_names, verdict
from jaxreg.results import Fit, span
from jaxreg.selection.banded import BandedRidge
from jaxreg.selection.results import Criteria, Selection
from jaxreg.single_target import Outcome

__all__ = ["coefficients", "summary"]

_NAMED_CHANGES = 4
_MOST_CURVES = 8
_FIT_COLUMNS = ["lam", "non-zero", "explained", "gap"]


def summary(
    result: Any, names: Any = None, *, target: Target = None, max_rows: int = 20
) -> Summary:
    """Tables to print, or to leave at the end of a notebook's cell.

    Each fit shows its lam, its number of features, its deviance explained and its gap. One fit,
    or the two that cross-validation selects, also shows its non-zero coefficients. A path shows
    the lams at which features, or their groups, enter or leave.

    Args:
        result: Any result of jaxreg's functions, or a fitted estimator.
        names: One for each feature. By default those of the frame that was fitted.
        target: Which column of a 2-D ``y``, by position or by name.
        max_rows: The most lams or features to list. The features that are kept have the largest
            effects per standard deviation.
    """
    if not isinstance(max_rows, int | np.integer) or max_rows < 2:
        raise ValueError(f"max_rows must be an integer of at least 2, not {max_rows!r}")
    if isinstance(result, Criteria | Optimality | SurvivalCurves):
        if target is not None:
            raise ValueError(f"a summary of {type(result).__name__} lists every target")
        return Summary(type(result).__name__, [_table_of(result, max_rows)])
    if isinstance(result, BandedRidge):
        plain = summary(result.fit, names, target=target, max_rows=max_rows)
        return Summary(
            f"banded ridge, {plain.title}", [_bands_table(result, target), *plain.tables]
        )
    result = shown_part(result)
    names, spread = given_names(result, names), spread_of(result)
    if isinstance(result, Outcome):
        return one_target(result, target)._summary(names, max_rows)
    models = models_of(result, target)
    labels = read_names(names, models.coef.shape[1])
    if (groups := groups_of(result)) is not None:
        groups = tuple(read_names(groups, len(groups)))
        labels = [f"{group}: {label}" for group, label in zip(groups, labels, strict=True)]
    if is_estimator(result):
        return Summary(
            _title_of_estimator(result), [_coefficients_table(models, labels, spread, max_rows)]
        )
    shown = one_target(result, target)
    fit = shown if isinstance(shown, Fit) else shown.fit
    if isinstance(shown, Selection):
        tables = [_choices_table(shown), _coefficients_table(models, labels, spread, max_rows)]
    elif fit.status.ndim:
        tables = [_path_table(fit, labels, groups, spread, max_rows)]
    else:
        measures = Table([_FIT_COLUMNS, _fit_cells(fit)], ">>>>")
        tables = [measures, _coefficients_table(models, labels, spread, max_rows)]
    ratio = span(np.asarray(fit.l1_ratio), ".3g")
    parts = [fit.family, *[fit.penalty] * (fit.penalty != "elastic_net")]
    parts += [f"l1_ratio {ratio}"] * fit.is_convex
    parts += [] if fit.relax is None else [f"relax {span(np.asarray(fit.relax), '.3g')}"]
    caveat = "" if fit.is_convex else " (to a stationary point: gap is no bound)"
    return Summary(
        f"{', '.join(parts)}, {len(labels)} features: {verdict(shown.status)}{caveat}", tables
    )


def coefficients(
    result: Any, names: Any = None, *, target: Target = None, library: str = "pandas"
) -> Any:
    """A frame with a row for the intercept and for each feature, and a column for each model.

    A path has a column for each lam. With several targets or classes, a pandas frame has two levels
    of columns. A polars frame joins the two levels in one name, and has the features' names in a
    first column, ``feature``. Survival curves give a row for each time, and a column for each
    curve.

    Args:
        result: A result that has coefficients, or a fitted estimator.
        names: One for each feature. By default those of the frame that was fitted.
        target: One column of a 2-D ``y``, by position or by name. By default all.
        library: ``"pandas"`` or ``"polars"``.
    """
    if library not in ("pandas", "polars"):
        raise ValueError(f"library must be 'pandas' or 'polars', not {library!r}")
    if isinstance(result, SurvivalCurves):
        curves = {f"row {i}": curve for i, curve in enumerate(_curves_of_one_fit(result))}
        frame = import_module(library).DataFrame({"time": result.times} | curves)
        return frame.set_index("time") if library == "pandas" else frame
    result = shown_part(result)
    count = count_targets(result) if target is None else None
    target_names = getattr(result, "target_names", None) or range(count or 0)
    keys, columns = [], []
    for index in range(count) if count else [target]:
        models = models_of(result, index)
        outputs = [target_names[index]] if count else models.classes  # type: ignore[index]
        keys += [(title, output) for title in models.titles for output in outputs or [None]]
        whole = models.coef
        if models.intercept is not None:
            whole = np.concatenate([models.intercept[:, None], whole], axis=1)
        columns += list(whole.swapaxes(1, 2).reshape(-1, whole.shape[1]))
    labels = ["(intercept)"] * (models.intercept is not None)
    labels += read_names(given_names(result, names), models.coef.shape[1], str)
    frames = import_module(library)
    if library == "polars":
        titles = [str(title) if outputs is None else f"{title}[{of}]" for title, of in keys]
        # A path may repeat a lam, but polars does not allow two columns with the same name.
        if len(set(titles)) < len(titles):
            titles = [f"{place}: {title}" for place, title in enumerate(titles)]
        return frames.DataFrame({"feature": labels, **dict(zip(titles, columns, strict=True))})
    header = frames.MultiIndex.from_tuples(keys, names=[models.along, None])
    header = header.droplevel(1) if outputs is None else header
    return frames.DataFrame(np.transpose(columns), frames.Index(labels, name="feature"), header)


def _title_of_estimator(estimator: Any) -> str:
    chosen = [name for name in ("alpha_", "l1_ratio_") if hasattr(estimator, name)]
    parts = [f"{name} {span(np.asarray(getattr(estimator, name)), '.4g')}" for name in chosen]
    title = ", ".join([type(estimator).__name__, *parts, f"{estimator.n_features_in_} features"])
    if not hasattr(estimator, "converged_"):
        return title
    return f"{title}: {'converged' if estimator.converged_ else 'NOT CONVERGED'}"


def _table_of(result: Criteria | Optimality | SurvivalCurves, max_rows: int) -> Table:
    if isinstance(result, SurvivalCurves):
        return _survival_table(result, max_rows)
    shape = result[0].shape
    labels = [", ".join(map(str, index)) for index in np.ndindex(shape)]
    if isinstance(result, Criteria):
        return _criteria_table(result, labels, max_rows)
    columns = {name: a for name, a in result._asdict().items() if a.shape == shape}
    return of_columns(labels, columns).cut(max_rows)


def _criteria_table(criteria: Criteria, labels: list[str], max_rows: int) -> Table:
    """A table of evenly spaced lams, together with the lams of least AIC and least BIC."""
    df, aic, bic = (np.ravel(array) for array in criteria)
    least = {
        name: np.argmin(np.nan_to_num(a, nan=np.inf)) for name, a in (("AIC", aic), ("BIC", bic))
    }
    listed = np.union1d(_spaced(len(df), max_rows - 2 * (len(df) > max_rows)), list(least.values()))
    lams = np.full(len(df), np.nan) if criteria.lam is None else np.ravel(criteria.lam)
    rows = [["", "lam", "df", "aic", "bic", "least"]]
    for i in listed:
        marks = " ".join(name for name, place in least.items() if place == i)
        rows.append([labels[i], f"{lams[i]:.4g}", *(f"{a[i]:.2f}" for a in (df, aic, bic)), marks])
    return Table(rows, ">>>>><", _shown_note(len(listed), len(df), "lams"))


def _curves_of_one_fit(curves: SurvivalCurves) -> np.ndarray:
    if curves.survival.ndim > 2:
        raise ValueError("these are the curves of a batch of fits: take one fit first")
    return np.atleast_2d(curves.survival)


def _survival_table(curves: SurvivalCurves, max_rows: int) -> Table:
    survival, listed = _curves_of_one_fit(curves), _spaced(len(curves.times), max_rows)
    columns = {f"row {i}": curve[listed] for i, curve in enumerate(survival[:_MOST_CURVES])}
    notes = (
        _shown_note(len(listed), len(curves.times), "times"),
        _shown_note(len(columns), len(survival), "rows"),
    )
    return of_columns(
        [f"time {t:g}" for t in curves.times[listed]], columns, " ".join(filter(None, notes))
    )


def _bands_table(banded: BandedRidge, target: Target) -> Table:
    lams, error = np.asarray(banded.band_lams), np.asarray(banded.error)
    if error.ndim:
        index = pick(target, len(error), "targets", banded.target_names)
        lams, error = lams[:, index], error[index]
    note = f"Held-out mean squared error {error:.4g}. The bands are in the order of their labels."
    return of_columns([f"band {number}" for number in range(len(lams))], {"lam": lams}, note)


def _spaced(count: int, most: int) -> np.ndarray:
    """At most ``most`` evenly spaced indices into ``count`` items."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def _shown_note(shown: int, count: int, what: str) -> str:
    return f"{shown} of {count} {what} shown." if shown < count else ""


def _support(fit: Fit) -> np.ndarray:
    return np.any(coef_by_class(fit) != 0, axis=-1)


def _fit_cells(fit: Fit) -> list[str]:
    # Rounding first keeps a null fit from showing a negative zero.
    explained = round(float(fit.deviance_explained), 3) + 0.0
    gap = f"{fit.gap:.1e}{'' if fit.converged else ' !'}"
    return [f"{fit.lam:#.4g}".rstrip("."), str(_support(fit).sum()), f"{explained:.1%}", gap]


def _choices_table(selection: Selection) -> Table:
    lams, mean, se = chosen_curve(selection)
    rows = [["", *_FIT_COLUMNS, error_title(selection)]]
    for label, fit in {"lam_min": selection.fit, "lam_1se": selection.fit_1se}.items():
        index = np.argmax(lams == fit.lam)
        rows.append([label, *_fit_cells(fit), f"{mean[index]:.4g} +- {se[index]:.3g}"])
    note = "lam_min is at an end of the grid: a wider one may do better."
    return Table(rows, "<>>>>>", note if selection.at_edge else "")


def _path_table(
    path: Fit, names: list[str], groups: tuple[str, ...] | None, spread: Any, max_rows: int
) -> Table:
    """A table of the lams at which features, or their groups, enter or leave the path."""
    support, sizes = _support(path), np.abs(coef_by_class(path)).max(axis=-1)
    sizes = sizes if spread is None else sizes * spread
    if groups is not None:
        distinct, places = np.unique(groups, return_inverse=True)
        names, sizes = distinct.tolist(), np.array([np.bincount(places, row**2) for row in sizes])
        support = np.array([np.bincount(places, used, len(names)) > 0 for used in support])
    changes = np.flatnonzero(np.any(support[1:] != support[:-1], axis=1)) + 1
    listed = np.unique([0, *changes, len(path) - 1]) if changes.size else np.arange(len(path))
    listed = listed[_spaced(len(listed), max_rows)]
    rows, before = [["", *_FIT_COLUMNS, "change"]], np.zeros(len(names), bool)
    for index in listed:
        moved = np.flatnonzero(support[index] != before)
        moved = moved[np.argsort(-sizes[index, moved], kind="stable")]
        words = [("-" if before[j] else "+") + names[j] for j in moved[:_NAMED_CHANGES]]
        if len(moved) > _NAMED_CHANGES:
            words.append(f"and {len(moved) - _NAMED_CHANGES} more")
        rows.append([str(index), *_fit_cells(path[index]), " ".join(words)])
        before = support[index]
    return Table(rows, ">>>>><", _shown_note(len(listed), len(path), "lams"))


def _coefficients_table(models: Models, names: list[str], spread: Any, max_rows: int) -> Table:
    coef = np.hstack(list(models.coef))
    classes = [f"[{printable(label)}]" for label in models.classes or ()] or [""]
    header = [title + label for title in models.titles for label in classes]
    used = np.flatnonzero(np.any(coef != 0, axis=1))
    listed = np.sort(used[np.argsort(-models.sizes(spread)[used], kind="stable")[:max_rows]])
    rows = [["", *header]]
    if models.intercept is not None:
        rows.append(["(intercept)", *(f"{value:.4g}" for value in models.intercept.ravel())])
    rows += [[names[j], *(f"{value:.4g}" if value else "." for value in coef[j])] for j in listed]
    smaller = "smaller in their own units" if spread is None else "smaller"
    left_out = (len(used) - len(listed), smaller), (len(names) - len(used), "at 0")
    note = ", ".join(f"{count} {kind}" for count, kind in left_out if count)
    return Table(rows, "<" + ">" * len(header), note and f"Not shown: {note}.")
