"""Time a grid of jobs beside their best peers, and write grid.json and grid.png."""

import argparse
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.grid.cells import CELLS, LARGE, Cell
from benchmarks.grid.ours import time_ours
from benchmarks.grid.peers import peers_of, time_peer
from benchmarks.problems import REPOSITORY

_OURS = {"float64": ("o", "#0072b2"), "float32": ("|", "#009e73"), "first answer": ("x", "#e69f00")}
_ALLOWANCE = 0.02  # seconds on top of twice the peer's
_FAR_AHEAD = 3  # times jaxreg's time, beyond which a peer need not finish
_START_UP = {"skglm": 40}  # seconds, where it is more than a few
_RUNGS = 4  # a peer's search for its tolerance may take this many times its limit


def _apart(function: Callable, *arguments: Any, seconds: float | None = None) -> Any:
    """In a process group of its own, so that a stopped peer's R cannot slow the next cell."""
    pool = multiprocessing.get_context("forkserver").Pool(1, os.setpgrp)
    group = pool.apply(os.getpid)
    try:
        return pool.apply_async(function, arguments).get(seconds)
    finally:
        pool.terminate()
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def _time_peer(name: str, cell: Cell, scale: float, limit: float) -> float:
    patience = None if cell.model == "ridge" else _START_UP.get(name, 5) + _RUNGS * limit
    if name != "adelie":
        return _apart(time_peer, name, cell, scale, limit, seconds=patience)
    python = os.environ.get("JAXREG_ADELIE_PYTHON", sys.executable)
    command = python, "-m", time_peer.__module__, name, CELLS.index(cell), scale, limit
    return float(subprocess.check_output(list(map(str, command)), cwd=REPOSITORY, timeout=patience))


def measure(cell: Cell, scale: float, dtypes: list[str]) -> dict[str, Any]:
    """A peer that is stopped has a time of infinity, and was slower than ``limit``."""
    row = {"name": cell.name, **_apart(time_ours, cell, scale, dtypes), "peers": {}}
    first = row.get("first answer", 0) * (_FAR_AHEAD if cell.draws else 1)  # never compiled
    row["limit"] = max(_FAR_AHEAD * row[dtypes[0]], first, 0.3)
    for name in peers_of(cell):
        try:
            row["peers"][name] = _time_peer(name, cell, scale, row["limit"])
        except (multiprocessing.TimeoutError, subprocess.TimeoutExpired):
            row["peers"][name] = np.inf
        except (ModuleNotFoundError, FileNotFoundError, subprocess.CalledProcessError):
            print(f"{name} is missing, or failed")
    return row


def best_peer(row: dict[str, Any]) -> tuple[str, float]:
    name = min(row["peers"], key=row["peers"].get, default=None)
    if name is None:
        return "no peer", np.nan
    return (name, row["peers"][name]) if np.isfinite(row["peers"][name]) else ("over", row["limit"])


def draw(rows: list[dict[str, Any]], file: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.19 * len(rows)), layout="constrained")
    axes, places = figure.add_subplot(), np.arange(len(rows))
    peers, seconds = zip(*map(best_peer, rows), strict=True)
    for kind, (marker, colour) in _OURS.items():
        ratios = np.divide(seconds, [row.get(kind, np.nan) for row in rows])
        axes.scatter(ratios, places, marker=marker, color=colour, label=kind, zorder=2)
    for place, row, peer in zip(places, rows, seconds, strict=True):
        if row.get("float64", 0) > 2 * peer + _ALLOWANCE:
            axes.axhspan(place - 0.5, place + 0.5, color="#f6d5d0", linewidth=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log",
        ylim=(len(rows), -1),
        xlabel="The best peer's time over jaxreg's: losses are left of 1",
    )
    axes.set_yticks(places, [row["name"] for row in rows], fontsize=8)
    axes.secondary_yaxis("right").set_yticks(
        places, [f"{p} {s:.3g} s" for p, s in zip(peers, seconds, strict=True)], fontsize=8
    )
    axes.grid(axis="y", color="#eeeeee")
    figure.legend(loc="outside upper center", ncols=len(_OURS), frameon=False)
    figure.savefig(file, dpi=100)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grid", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="a regular expression for the cells' names")
    add("--large", action="store_true", help="the two jobs with 10,000 targets instead")
    add("--dtypes", nargs="+", choices=["float64", "float32"], default=["float64", "float32"])
    add("--scale", type=float, default=1.0, help="multiplies the sizes")
    add("--out", type=Path, default=REPOSITORY / "benchmarks" / "results", metavar="DIR")
    options, rows = parser.parse_args(arguments), []
    if not (
        cells := [c for c in (LARGE if options.large else CELLS) if re.search(options.only, c.name)]
    ):
        parser.error("no cell has such a name")
    options.out.mkdir(parents=True, exist_ok=True)
    multiprocessing.set_forkserver_preload(["benchmarks.grid.ours", "benchmarks.grid.peers"])
    for cell in cells:
        rows.append(row := measure(cell, options.scale, options.dtypes))
        figures = {kind: row[kind] for kind in (*_OURS, "peak MB") if kind in row} | row["peers"]
        print(
            cell.name,
            *(f"{name} {value:.3g}" for name, value in figures.items()),
            sep=" | ",
            flush=True,
        )
        (options.out / "grid.json").write_text(json.dumps(rows, indent=1))
    draw(rows, options.out / "grid.png")


if __name__ == "__main__":
    main()
