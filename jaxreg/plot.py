"""Figures of paths and of cross-validation. They need the extra ``plot``.

Each draws on the ``Axes`` given, or on a new figure, and returns it. Models grow from left to
right, so lam falls that way.
"""

from jaxreg.display import by_curve, groups_of
from jaxreg.extras import require

require("matplotlib", extra="plot")

from typing import Any

import numpy as np
from matplotlib import colors, pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.display import (
    Target,
    best_cells,
    chosen_curve,
    error_title,
    given_names,
    has_classes,
    is_estimator,
    models_of,
    one_target,
    pick,
)
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import read_names
from jaxreg.results import Fit
from jaxreg.selection.results import CrossValidation, Selection

__all__ = ["cv_curve", "cv_map", "path"]

_AXIS_LABELS = {
    "lam": "lam",
    "l1_norm": "L1 norm of the coefficients",
    "deviance": "deviance explained",
}
_LONGEST_LABEL = 24
_LABEL_POINTS = 9
_WARNING_COLOUR = "crimson"


def path(
    fit: Any,
    names: Any = None,
    *,
    against: str = "lam",
    scale: Numbers | None = None,
    n_labels: int = 10,
    target: Target = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient along a path. The top axis counts the non-zeros.

    A result that keeps no path, such as one fit, a cross-validation or an estimator, shows its
    ``n_labels`` largest coefficients as dots, with 95% intervals where it has them.

    Args:
        fit: A result that has coefficients, or a fitted estimator.
        names: One for each feature. By default those of the frame that was fitted.
        against: ``"lam"``, ``"l1_norm"`` or ``"deviance"``. Subsets have a size for a lam.
        scale: Multiplies each feature's coefficient. Pass the columns' standard deviations to
            compare features that have different units.
        n_labels: How many features, or groups, to colour and name: those that grow largest.
        target: Which column of a 2-D ``y``, or which class of a multinomial fit, by position
            or by name.
    """
    if against not in _AXIS_LABELS:
        raise ValueError(f"against must be one of {list(_AXIS_LABELS)}, not {against!r}")
    if not isinstance(n_labels, int | np.integer) or n_labels < 0:
        raise ValueError(f"n_labels must be an integer of at least 0, not {n_labels!r}")
    models, shown = _read_models(fit, target, scale)
    labels = read_names(given_names(fit, names), models.coef.shape[1])
    quantity = "coefficient" if scale is None else "scaled coefficient"
    converged = np.asarray(getattr(shown, "converged_" if is_estimator(fit) else "converged", True))
    if models.along is None:
        return _dots(_axes(ax), models, labels, n_labels, quantity, bool(converged))
    if against == "deviance" and not isinstance(shown, Fit):
        raise ValueError(f"a {type(fit).__name__} does not hold its deviance: use against='lam'")
    places = np.array(models.titles)
    order = np.argsort(-places if models.along == "lam" else places, kind="stable")
    coef, converged = models.coef[order, :, 0], np.broadcast_to(converged, len(order))[order]
    x = np.abs(coef).sum(axis=1) if against == "l1_norm" else places[order]
    x = shown.deviance_explained[order] if against == "deviance" else x
    against = models.along if against == "lam" else against

    ranked = _largest_first(coef)
    main = ranked[:n_labels]
    if (groups := groups_of(fit)) is not None:  # each is named at its largest member
        main = ranked[np.sort(np.unique(np.array(groups)[ranked], return_index=True)[1])][:n_labels]
        labels = read_names(groups, len(groups))
    rest = ranked[~np.isin(ranked, main)]
    ax = _axes(ax)
    if against == "lam":
        _scale_for_lams(ax, x)
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=1)
    background = [np.column_stack([x, coef[:, j]]) for j in rest]
    ax.add_collection(LineCollection(background, colors="0.78", linewidths=0.6, zorder=1))
    lines = [ax.plot(x, coef[:, j], marker="o" if len(x) == 1 else "")[0] for j in main]
    if groups is not None:
        for line, leader in zip(lines, main, strict=True):
            members = [j for j in rest if groups[j] == groups[leader]]
            for member in members:
                ax.plot(x, coef[:, member], color=line.get_color())
    if not converged.all():
        failed = x[~converged]
        style: dict[str, Any] = {"color": _WARNING_COLOUR, "transform": ax.get_xaxis_transform()}
        ax.plot(failed, np.full(len(failed), 0.02), "x", label="not converged", **style)
        ax.legend(loc="upper left", frameon=False)
    ax.margins(x=0.005)
    ax.autoscale_view()
    ax.set_xlabel(_AXIS_LABELS.get(against, against))
    ax.set_ylabel(quantity)
    _count_on_top(ax, x, np.count_nonzero(coef, axis=1))
    _label_ends(ax, lines, [labels[j] for j in main])
    return ax


def cv_curve(cv: Selection, *, target: Target = None, ax: Axes | None = None) -> Axes:
    """The held-out error at the chosen ``l1_ratio``, one standard error, and both choices of lam.

    Args:
        cv: The result of ``cross_validate`` or ``ridge_loo``.
        target: Which column of a 2-D ``y``.
    """
    cv = _read_selection(cv, target)
    lams, mean, se = chosen_curve(cv)
    ax = _axes(ax)
    _scale_for_lams(ax, lams)
    ax.errorbar(lams, mean, se, fmt="o", markersize=2.5, ecolor="0.75", elinewidth=0.8)
    for (label, lam), style in zip(_choices(cv).items(), ("--", ":"), strict=True):
        ax.axvline(lam, color="0.15", linestyle=style, linewidth=1.1, label=label)
    ax.set(xlabel="lam", ylabel=error_title(cv))
    _keep_minimum_visible(ax, mean[np.argmax(lams)], mean, se)
    if (counts := getattr(cv, "n_nonzero", None)) is not None:
        _count_on_top(ax, lams, by_curve(counts)[best_cells(cv).any(axis=1).argmax()])
    _legend(ax, cv, framealpha=1)
    return ax


def _keep_minimum_visible(ax: Axes, null_error: float, mean: np.ndarray, se: np.ndarray) -> None:
    """Overfitting can raise the error a hundredfold, which would flatten the rest of the curve."""
    best = np.argmin(np.nan_to_num(mean, nan=np.inf))
    low = mean[best] - se[best]
    span = max(null_error, mean[best] + se[best]) - low
    if span > 0 and np.nanmax(mean + se) > low + 5 * span:
        ax.set_ylim(low - span / 4, low + 3 * span)


def cv_map(
    cv: CrossValidation, l1_ratio: Numbers, *, target: Target = None, ax: Axes | None = None
) -> Axes:
    """The held-out error at every ratio and lam, with both choices marked.

    Args:
        cv: The result of ``cross_validate``.
        l1_ratio: The sequence that it was given.
        target: Which column of a 2-D ``y``.
    """
    result = _read_selection(cv, target)
    lams, mean = by_curve(result.lams), by_curve(result.mean)
    best: Any = best_cells(result).any(axis=1)
    ratios = np.ravel(as_numbers("l1_ratio", l1_ratio))
    if result.relax is not None and len(ratios) and len(lams) % len(ratios) == 0:
        own = np.arange(len(lams)) // len(ratios) == best.argmax() // len(ratios)
        lams, mean, best = lams[own], mean[own], best[own]  # at the chosen share
    chosen = np.isclose(ratios, result.l1_ratio)
    if len(ratios) != len(lams) or not np.any(chosen & best):
        raise ValueError("l1_ratio must be the sequence that cross_validate was given, in order")

    ax, finite = _axes(ax), mean[np.isfinite(mean)]
    _scale_for_lams(ax, lams)
    # The errors that matter lie close to the least, so those get most of the colours.
    norm = colors.PowerNorm(0.4, finite.min(), finite.max())
    order = np.argsort(ratios)
    for height, row in enumerate(order):
        grid, first = np.unique(lams[row], return_index=True)
        edges, band = _cell_edges(ax, grid), [height - 0.5, height + 0.5]
        mesh = ax.pcolormesh(edges, band, mean[row, first][None], norm=norm, cmap="viridis_r")
    for (label, lam), marker in zip(_choices(result).items(), "*o", strict=True):
        style: dict[str, Any] = {"color": "white", "markeredgecolor": "black", "clip_on": False}
        size = 13 if marker == "*" else 7
        ax.plot(lam, chosen[order].argmax(), marker, markersize=size, label=label, **style)
    ax.set_yticks(range(len(order)), [f"{ratio:g}" for ratio in ratios[order]])
    ax.set(xlabel="lam", ylabel="l1_ratio")
    ax.figure.colorbar(mesh, ax=ax, label=error_title(result))
    # Above the map, where it hides no cell.
    _legend(ax, result, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _read_models(result: Any, target: Target, scale: Numbers | None) -> tuple[Models, Any]:
    """One class's coefficients as they are to be drawn, and the result for that target."""
    column = None if has_classes(result) else target
    models = models_of(result, column)
    if models.classes is not None:
        index = pick(target, len(models.classes), "classes", models.classes)
        models = models._replace(coef=models.coef[..., [index]])
    if scale is not None:
        scale = np.ravel(as_numbers("scale", scale))
        if len(scale) != models.coef.shape[1]:
            raise ValueError(f"scale must have {models.coef.shape[1]} values, not {len(scale)}")
        interval = None if models.interval is None else models.interval * scale
        models = models._replace(coef=models.coef * scale[:, None], interval=interval)
    return models, result if is_estimator(result) else one_target(result, column)


def _largest_first(coef: np.ndarray) -> np.ndarray:
    """The features that are ever used, from (models, p) coefficients."""
    size = np.nan_to_num(np.abs(coef)).max(axis=0)
    return np.argsort(-size, kind="stable")[: np.count_nonzero(size)]


def _dots(
    ax: Axes, models: Models, labels: list[str], count: int, quantity: str, converged: bool
) -> Axes:
    ranked = _largest_first(models.coef[..., 0])
    main = ranked[:count]
    heights = np.arange(len(main))
    for title, coef, marker in zip(models.titles, models.coef[..., 0], "ox", strict=False):
        ax.plot(coef[main], heights, marker, label=title)
    if models.interval is not None:
        ax.hlines(heights, *models.interval[:, main], color="0.5", zorder=1, label="95% interval")
    ax.axvline(0, color="0.6", linewidth=0.6, zorder=1)
    ax.set_yticks(heights, [_shortened(labels[j]) for j in main], parse_math=False, usetex=False)
    ax.yaxis.set_inverted(True)
    rest = f" ({len(ranked) - count} smaller not shown)" if len(ranked) > count else ""
    ax.set_xlabel(quantity + rest)
    legend = ax.legend()
    if not converged:
        legend.set_title("not converged")
        legend.get_title().set(color=_WARNING_COLOUR)
    return ax


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[:11]}…{text[-12:]}"


def _read_selection(cv: Selection, target: Target) -> Selection:
    if not isinstance(cv, Selection):
        raise ValueError("cv must be the result of cross_validate or ridge_loo")
    return one_target(cv, target)


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _scale_for_lams(ax: Axes, lams: np.ndarray) -> None:
    """A plain log scale would drop lam = 0."""
    if np.any(lams == 0):
        exponents = np.log10(lams[lams > 0] if lams.any() else [1])
        decades = 10.0 ** np.arange(np.floor(exponents.min()), exponents.max() + 0.01)
        ax.set_xscale("symlog", linthresh=decades[0], linscale=len(decades) / 8)
        ax.xaxis.set_major_locator(ticker.FixedLocator([0, *decades], nbins=8))
    else:
        ax.set_xscale("log")
    ax.xaxis.set_inverted(True)


def _cell_edges(ax: Axes, grid: np.ndarray) -> np.ndarray:
    """Midway between neighbours, as the axis shows them."""
    warp = ax.xaxis.get_transform()
    at = warp.transform(grid.astype(float))
    half = np.diff(at) / 2 if len(at) > 1 else np.array([0.1])
    return warp.inverted().transform(np.r_[at[0] - half[0], at[:-1] + half, at[-1] + half[-1]])


def _choices(cv: Selection) -> dict[str, float]:
    lams = {"lam_min": cv.lam_min, "lam_1se": cv.lam_1se}
    return {f"{name} = {lam:.3g}": float(lam) for name, lam in lams.items()}


def _legend(ax: Axes, cv: Selection, **style: Any) -> None:
    legend = ax.legend(title=f"l1_ratio = {cv.l1_ratio:.3g}", **style)
    if not cv.converged:
        legend.get_title().set(text="not converged", color=_WARNING_COLOUR)


def _count_on_top(ax: Axes, x: np.ndarray, counts: np.ndarray) -> None:
    """At the fits nearest to a few evenly spaced places."""
    at = ax.xaxis.get_transform().transform(x.astype(float))
    known = np.flatnonzero(np.isfinite(at))
    if known.size and ax.get_xscale() != "symlog":  # which a secondary axis cannot follow
        places = np.linspace(at[known].min(), at[known].max(), 7)
        nearest = np.unique(known[np.abs(at[known] - places[:, None]).argmin(axis=1)])
        top = ax.secondary_xaxis("top", xlabel="non-zero coefficients")
        top.set_ticks(x[nearest], [str(count) for count in counts[nearest]])
        top.tick_params(which="minor", top=False, labeltop=False)


def _label_ends(ax: Axes, lines: list, labels: list[str]) -> None:
    """In the right margin, moved apart so that none overlap."""
    ends = np.nan_to_num([line.get_xydata()[-1] for line in lines]).reshape(-1, 2)
    (low, high), order = ax.get_ylim(), np.argsort(ends[:, 1])
    points = 72 * ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi
    steps = np.arange(len(lines)) * min(1.35 * _LABEL_POINTS / points, 1 / max(len(lines), 1))
    # Less a step for each label below, the heights need only be in order.
    slack = (ends[order, 1] - low) / (high - low) - steps
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    for index, height in zip(order, slack.clip(0, 1 - steps.max(initial=0)) + steps, strict=True):
        text, colour = labels[index], lines[index].get_color()
        ax.annotate(
            _shortened(text),
            tuple(ends[index]),
            (1.04, height),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.5, "relpos": (0, 0.5)},
            annotation_clip=False,
            color=colour,
            fontsize=_LABEL_POINTS,
            verticalalignment="center",
            parse_math=False,
            usetex=False,
        )
