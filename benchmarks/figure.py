"""A run as bar charts, one panel for each task and problem."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.records import Run
from benchmarks.table import outcome

COLOURS = {"jaxreg": "#0072b2", "peer": "#e69f00", "baseline": "#999999"}


def draw(run: Run, file: Path) -> None:
    cases = run.by_case()
    n_columns = min(3, len(cases))
    n_rows = math.ceil(len(cases) / n_columns)
    figure = Figure(figsize=(4.6 * n_columns, 3 * n_rows + 0.4), layout="constrained")
    figure.supxlabel("Seconds for the path at equal gap (hatched: stopped)", fontsize="medium")
    for index, ((task, problem), case) in enumerate(cases.items(), start=1):
        axes = figure.add_subplot(n_rows, n_columns, index)
        lengths = [m.seconds or (m.time_limit if m.status == "over" else None) for m in case]
        drawn = [length for length in lengths if length] or [1.0]
        left = min(drawn) / 3
        bars = axes.barh(
            [m.solver for m in case],
            [(length or left) - left for length in lengths],
            left=left,
            color=[COLOURS[m.kind] for m in case],
            hatch=["" if m.seconds else "///" for m in case],
            edgecolor="white",
        )
        axes.bar_label(bars, [outcome(m) for m in case], padding=3, fontsize="small")
        axes.set(title=f"{task}, {problem}", xscale="log", xlim=(left, max(drawn) * 8))
        axes.tick_params(which="minor", labelbottom=False)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
