"""Coefficients, along a path or as dots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.display import (
    Target,
    given_names,
    groups_of,
    has_classes,
    is_estimator,
    models_of,
    one_target,
    pick,
    spread_of,
)
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import read_names
from jaxreg.plot.axes import WARNING_COLOUR, axes_or_new, count_on_top, scale_for_lams
from jaxreg.results import Fit
from jaxreg.selection.results import CrossValidation

_AXIS_LABELS = {
    "lam": "lam",
    "l1_norm": "L1 norm of the coefficients",
    "deviance": "deviance explained",
}
_LONGEST_LABEL = 24
_LABEL_POINTS = 9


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

    A cross-validation shows its path on all the rows. A result that keeps no path, such as one fit
    or an estimator, shows its ``n_labels`` largest effects as dots, with 95% intervals where it
    has them.

    Args:
        fit: A result that has coefficients, or a fitted estimator.
        names: One for each feature. By default those of the frame that was fitted.
        against: What the x axis shows: ``"lam"``, ``"l1_norm"`` or ``"deviance"``. For best
            subsets, ``"lam"`` shows the subset's size.
        scale: Multiplies each feature's coefficient. Pass the columns' standard deviations to
            compare features that have different units.
        n_labels: How many features, or groups, to colour and name: those whose effects per
            standard deviation grow largest.
        target: Which column of a 2-D ``y``, or which class of a multinomial fit, by position
            or by name.
    """
    if against not in _AXIS_LABELS:
        raise ValueError(f"against must be one of {list(_AXIS_LABELS)}, not {against!r}")
    if not isinstance(n_labels, int | np.integer) or n_labels < 0:
        raise ValueError(f"n_labels must be an integer of at least 0, not {n_labels!r}")
    spread = spread_of(fit) if scale is None else None
    if isinstance(fit, CrossValidation) and fit.path is not None:
        fit = fit.path
    models, shown = _read_models(fit, target, scale)
    ranked = _largest_first(models, spread)
    labels = read_names(given_names(fit, names), models.coef.shape[1])
    quantity = "coefficient" if scale is None else "scaled coefficient"
    converged = np.asarray(getattr(shown, "converged_" if is_estimator(fit) else "converged", True))
    if models.along is None:
        return _dots(axes_or_new(ax), models, labels, ranked, n_labels, quantity, bool(converged))
    if against == "deviance" and not isinstance(shown, Fit):
        raise ValueError(f"a {type(fit).__name__} does not hold its deviance: use against='lam'")
    places = np.array(models.titles)
    order = np.argsort(-places if models.along == "lam" else places, kind="stable")
    coef, converged = models.coef[order, :, 0], np.broadcast_to(converged, len(order))[order]
    x = np.abs(coef).sum(axis=1) if against == "l1_norm" else places[order]
    x = shown.deviance_explained[order] if against == "deviance" else x
    against = models.along if against == "lam" else against

    main = ranked[:n_labels]
    # Each group is labelled once, on the line of its largest member.
    if (groups := groups_of(fit)) is not None:
        main = ranked[np.sort(np.unique(np.array(groups)[ranked], return_index=True)[1])][:n_labels]
        labels = read_names(groups, len(groups))
    rest = ranked[~np.isin(ranked, main)]
    ax = axes_or_new(ax)
    if against == "lam":
        scale_for_lams(ax, x)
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
        style: dict[str, Any] = {"color": WARNING_COLOUR, "transform": ax.get_xaxis_transform()}
        ax.plot(failed, np.full(len(failed), 0.02), "x", label="not converged", **style)
        ax.legend(loc="upper left", frameon=False)
    ax.margins(x=0.005)
    ax.autoscale_view()
    ax.set_xlabel(_AXIS_LABELS.get(against, against))
    ax.set_ylabel(quantity)
    count_on_top(ax, x, np.count_nonzero(coef, axis=1))
    _label_ends(ax, lines, [labels[j] for j in main])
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


def _largest_first(models: Models, spread: np.ndarray | None) -> np.ndarray:
    """The features that are non-zero in any model, in decreasing order of their largest effect."""
    order = np.argsort(-models.sizes(spread), kind="stable")
    return order[models.sizes(None)[order] > 0]


def _dots(
    ax: Axes,
    models: Models,
    labels: list[str],
    ranked: np.ndarray,
    count: int,
    quantity: str,
    converged: bool,
) -> Axes:
    """Draw the ``count`` largest coefficients as dots, with one feature on each line."""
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
        legend.get_title().set(color=WARNING_COLOUR)
    return ax


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[:11]}…{text[-12:]}"


def _label_ends(ax: Axes, lines: list, labels: list[str]) -> None:
    """Label each line in the right margin, and move the labels apart so that none overlap."""
    ends = np.nan_to_num([line.get_xydata()[-1] for line in lines]).reshape(-1, 2)
    (low, high), order = ax.get_ylim(), np.argsort(ends[:, 1])
    points = 72 * ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi
    steps = np.arange(len(lines)) * min(1.35 * _LABEL_POINTS / points, 1 / max(len(lines), 1))
    # Labels must be at least one step apart. Subtract a step for each label below, and the
    # condition becomes that the heights do not decrease. The mean of a running maximum and a
    # running minimum meets it.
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
