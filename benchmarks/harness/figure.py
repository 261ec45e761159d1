"""Draws the ratios in a table of times at equal accuracy."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness.report import cell
from benchmarks.harness.suite import Row

_MARKS = {"Ratio": ("later calls", "o", "#0072b2"), "Its ratio": ("first answer", "x", "#e69f00")}
_ALLOWANCE = 0.02  # A job is shaded if it takes over twice the peer's time plus these seconds.


def draw(rows: list[Row], file: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.19 * len(rows)), layout="constrained")
    axes, places = figure.add_subplot(), np.arange(len(rows))
    for heading, (label, marker, colour) in _MARKS.items():
        ratios = [_number(row[heading]) for row in rows]
        axes.scatter(ratios, places, marker=marker, color=colour, label=label, zorder=2)
    for place, row in enumerate(rows):
        if _number(row["jaxreg"]) > 2 * _number(row["Its time"]) + _ALLOWANCE:
            axes.axhspan(place - 0.5, place + 0.5, color="#f6d5d0", linewidth=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log",
        ylim=(len(rows), -1),
        xlabel="The fastest peer's time over jaxreg's: losses are left of 1",
    )
    axes.set_yticks(places, [cell(row["Job"]) for row in rows], fontsize=8)
    peers = [f"{row['Fastest peer'] or ''} {cell(row['Its time'])}" for row in rows]
    axes.secondary_yaxis("right").set_yticks(places, peers, fontsize=8)
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(axis="y", color="#eeeeee")
    figure.legend(loc="outside upper center", ncols=len(_MARKS), frameon=False)
    figure.savefig(file, dpi=100)


def _number(value: str | float | None) -> float:
    """A lower bound such as "over 10 s" is drawn at the bound."""
    if isinstance(value, str):
        return float(value.split()[1].replace(",", "")) if value.startswith("over ") else np.nan
    return np.nan if value is None else value
