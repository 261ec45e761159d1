"""Measure jaxreg beside its peers. With no suite named, it measures the README's figures.

It prints its tables, and writes results.json, results.md and the figures. The environment variables
JAXREG_DATA, JAXREG_ADELIE_PYTHON and JAXREG_RSCRIPT say where to find the real data sets, adelie
and R. See docs/benchmarks.md.
"""

import argparse
import math
import re
import signal
import sys
import time
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import REPOSITORY, machine
from benchmarks.harness.report import Report
from benchmarks.harness.suite import Options
from benchmarks.solvers import SOLVERS

# A suite is a module here and its function from `Options` to `Rows`. They run in this order. Those
# that start JAX in this process come last, since it then keeps most of a GPU's memory.
SUITES = {
    "gpu": "gpu.run",
    "race": "race.run",
    "headline": "accuracy.run_headline",
    "accuracy": "accuracy.run",
    "everyday": "accuracy.run_everyday",
    "many-targets": "accuracy.run_many_targets",
    "compiled": "compiled.run",
    "research": "compiled.run_research",
    "structured": "structured.run",
    "workflows": "workflows.run",
    "cache": "cache.run",
    "memory": "memory.run",
    "growth": "growth.run",
    "streaming": "streaming.run",
    "exact": "exact.run",
    "coverage": "coverage.run",
    "waits": "waits.run",
    "programs": "programs.run",
}
README_SUITES = ["race", "headline", "compiled"]
ALL_SUITES = [name for name in SUITES if name not in ("gpu", "headline", "programs")]


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(text) from error


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=", ".join([*SUITES, "or all"]))
    add("--gpu", action="store_true", help="the suite gpu, which ends within 8 minutes")
    add("--only", type=pattern, default="", help="a regular expression for the jobs' names")
    add("--solvers", nargs="+", choices=SOLVERS, metavar="NAME", help=", ".join(SOLVERS))
    add("--scale", type=positive, default=1.0, help="multiplies the sizes of synthetic data")
    add("--time-limit", type=positive, help="seconds for a rival's call, in place of the job's")
    add("--card", type=existing_file, help="for programs: XLA's description of an absent CUDA card")
    add("--own-jit", action="store_true", help="for programs: compile as a caller's jit would")
    add("--out", type=Path, default=REPOSITORY / "benchmarks" / "results", metavar="DIR")
    add("--report", type=existing_file, metavar="FILE.json", help="redraw a saved run")
    return parser


def run_suites(names: list[str], options: Options, folder: Path) -> Report:
    """The report is saved after every row, so that a run that is cut short keeps what it has."""
    start, report = time.monotonic(), Report(machine.describe())
    if overrides := [name for name in machine.BLAS_OVERRIDES if name in report.facts]:
        print(f"Unset {' and '.join(overrides)}: BLAS may be on an older kernel.", file=sys.stderr)
    if options.scale != 1:
        report.facts["Synthetic data scaled by"] = f"{options.scale:g}"
    for name in names:
        module, function = SUITES[name].split(".")
        suite = getattr(import_module(f"benchmarks.{module}"), function)
        for table, row in suite(options):
            report.add(table, row)
            report.facts["Run time"] = f"{time.monotonic() - start:.0f} s"
            report.save(folder)
    return report


def draw_figures(report: Report, folder: Path) -> None:
    tables = {title: rows for title, rows in report.tables.items() if "Fastest peer" in rows[0]}
    if tables and find_spec("matplotlib") is None:
        print("No figure: install matplotlib, then redraw with --report.", file=sys.stderr)
        return
    for title, rows in tables.items():
        from benchmarks.harness import figure

        figure.draw(rows, folder / f"{'-'.join(re.findall('[a-z0-9]+', title.lower()))}.png")


def main(arguments: list[str] | None = None) -> None:
    parser = build_parser()
    flags = parser.parse_args(arguments)
    named = [*flags.suites, *["gpu"] * flags.gpu, *ALL_SUITES * ("all" in flags.suites)]
    if unknown := set(named) - {*SUITES, "all"}:
        parser.error(f"there is no suite {min(unknown)}: choose from {', '.join(SUITES)}, or all")
    flags.out.mkdir(parents=True, exist_ok=True)
    if flags.report:
        report = Report.load(flags.report)
        report.save(flags.out)
    else:
        options = Options(**{field.name: getattr(flags, field.name) for field in fields(Options)})
        names = [name for name in SUITES if name in (named or README_SUITES)]
        report = run_suites(names, options, flags.out)
    if not report.tables:
        parser.error("those suites have no such job or solver")
    print(report.markdown())
    draw_figures(report, flags.out)


if __name__ == "__main__":
    # Unwinding, as after Ctrl-C, ends the worker too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
