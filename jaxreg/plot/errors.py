"""The held-out errors of a cross-validation."""

from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes

from jaxreg.arrays import Numbers, as_numbers
from jaxreg.display import (
    Target,
    best_cells,
    by_curve,
    chosen_curve,
    error_title,
    is_score,
    measured,
    one_target,
)
from jaxreg.plot.axes import WARNING_COLOUR, axes_or_new, count_on_top, scale_for_lams
from jaxreg.selection.results import CrossValidation, Selection


def cv_curve(cv: Selection, *, target: Target = None, ax: Axes | None = None) -> Axes:
    """The held-out error at the chosen ``l1_ratio``, one standard error, and both choices of lam.

    Args:
        cv: The result of ``cross_validate`` or ``ridge_loo``.
        target: Which column of a 2-D ``y``.
    """
    cv = _read_selection(cv, target)
    lams, mean, se = chosen_curve(cv)
    ax = axes_or_new(ax)
    scale_for_lams(ax, lams)
    ax.errorbar(lams, mean, se, fmt="o", markersize=2.5, ecolor="0.75", elinewidth=0.8)
    for (label, lam), style in zip(_choices(cv).items(), ("--", ":"), strict=True):
        ax.axvline(lam, color="0.15", linestyle=style, linewidth=1.1, label=label)
    ax.set(xlabel="lam", ylabel=error_title(cv))
    if not is_score(cv):
        _keep_minimum_visible(ax, mean[np.argmax(lams)], mean, se)
    if (counts := getattr(cv, "n_nonzero", None)) is not None:
        count_on_top(ax, lams, by_curve(counts)[best_cells(cv).any(axis=1).argmax()])
    _legend(ax, cv, framealpha=1)
    return ax


def _keep_minimum_visible(ax: Axes, null_error: float, mean: np.ndarray, se: np.ndarray) -> None:
    """Limit the y axis if overfitting raises the error enough to flatten the rest of the curve."""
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
        l1_ratio: The sequence of ratios that was passed to ``cross_validate``.
        target: Which column of a 2-D ``y``.
    """
    result = _read_selection(cv, target)
    lams, mean = by_curve(result.lams), by_curve(measured(result))
    best: Any = best_cells(result).any(axis=1)
    ratios = np.ravel(as_numbers("l1_ratio", l1_ratio))
    if result.relax is not None and len(ratios) and len(lams) % len(ratios) == 0:
        own = np.arange(len(lams)) // len(ratios) == best.argmax() // len(ratios)
        lams, mean, best = lams[own], mean[own], best[own]  # the curves at the chosen `relax`
    chosen = np.isclose(ratios, result.l1_ratio)
    if len(ratios) != len(lams) or not np.any(chosen & best):
        raise ValueError("l1_ratio must be the sequence that cross_validate was given, in order")

    ax, finite = axes_or_new(ax), mean[np.isfinite(mean)]
    scale_for_lams(ax, lams)
    # The values that matter lie close to the best, so those get most of the colours.
    norm = colors.PowerNorm(2.5 if is_score(result) else 0.4, finite.min(), finite.max())
    palette = "viridis" if is_score(result) else "viridis_r"
    order = np.argsort(ratios)
    for height, row in enumerate(order):
        grid, first = np.unique(lams[row], return_index=True)
        edges, band = _cell_edges(ax, grid), [height - 0.5, height + 0.5]
        mesh = ax.pcolormesh(edges, band, mean[row, first][None], norm=norm, cmap=palette)
    for (label, lam), marker in zip(_choices(result).items(), "*o", strict=True):
        style: dict[str, Any] = {"color": "white", "markeredgecolor": "black", "clip_on": False}
        size = 13 if marker == "*" else 7
        ax.plot(lam, chosen[order].argmax(), marker, markersize=size, label=label, **style)
    ax.set_yticks(range(len(order)), [f"{ratio:g}" for ratio in ratios[order]])
    ax.set(xlabel="lam", ylabel="l1_ratio")
    ax.figure.colorbar(mesh, ax=ax, label=error_title(result))
    # The legend goes above the map, where it hides no cell.
    _legend(ax, result, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _read_selection(cv: Selection, target: Target) -> Selection:
    if not isinstance(cv, Selection):
        raise ValueError("cv must be the result of cross_validate or ridge_loo")
    return one_target(cv, target)


def _cell_edges(ax: Axes, grid: np.ndarray) -> np.ndarray:
    """The edges of the map's cells, midway between neighbouring lams on the axis's own scale."""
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
        legend.get_title().set(text="not converged", color=WARNING_COLOUR)
