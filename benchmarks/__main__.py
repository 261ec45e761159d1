"""Time jaxreg, its peers and NumPy baselines at equal duality gap.

Prints a table and writes results.json, results.md and results.png. The environment variables
JAXREG_DATA (a folder with golub, gasoline and spam as data/*.npz), JAXREG_ADELIE_PYTHON and
JAXREG_RSCRIPT say where to find the real data sets, adelie and R.
"""

import argparse
import math
import signal
import sys
import time
from collections.abc import Collection
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from benchmarks import gpu, machine, research, suites, table
from benchmarks.problems import REPOSITORY
from benchmarks.records import Measurement, Run
from benchmarks.solvers import SOLVERS
from benchmarks.tasks import TASKS

PRODUCT_SIZE = 8192  # large enough to show an accelerator's peak rate


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    selections: dict[str, Collection[str]] = {
        "tasks": TASKS,
        "problems": dict.fromkeys(n for task in TASKS.values() for n in task.problems + task.large),
        "solvers": SOLVERS,
    }
    for flag, names in selections.items():
        add(f"--{flag}", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    add("--gpu", action="store_true", help="the accelerator suite, which ends within 8 minutes")
    names, purpose = list(research.JOBS), "the research jobs that --gpu runs; by default all"
    add("--research", nargs="*", choices=names, default=names, metavar="NAME", help=purpose)
    add("--scale", type=positive, default=1.0, help="multiplies the synthetic problems' sizes")
    add(
        "--time-limit",
        type=positive,
        help="seconds for a rival's call, in place of the task's own limit",
    )
    add("--out", type=Path, default=REPOSITORY / "benchmarks" / "results", metavar="DIR")
    add("--report", type=Path, metavar="FILE.json", help="redraw a saved run, measuring nothing")
    return parser


def select_jobs(options: argparse.Namespace) -> list[suites.Job]:
    suite = suites.gpu_suite if options.gpu else suites.default_suite
    return [
        job
        for job in suite(options.tasks, options.time_limit)
        if job.problem in (options.problems or [job.problem])
        and job.solver in (options.solvers or [job.solver])
    ]


def run_jobs(jobs: list[suites.Job], options: argparse.Namespace) -> Run:
    start = time.monotonic()
    deadline = start + suites.GPU_DEADLINE_SECONDS if options.gpu else math.inf
    product_size = math.ceil(PRODUCT_SIZE * min(1, options.scale)) if options.gpu else 0
    run = Run(machine.describe(product_size), options.scale)
    file = options.out / "results.json"
    if options.gpu:
        ours = [job for job in jobs if SOLVERS[job.solver].kind == "jaxreg"]
        run, jobs = on_device(ours, options.research, run, file, deadline), jobs[len(ours) :]
    for measurement in suites.carry_out(jobs, options.scale, deadline):
        run.measurements.append(measurement)
        run.save(file)
    run.wall_seconds = time.monotonic() - start
    run.save(file)
    return run


def on_device(
    jobs: list[suites.Job], research_jobs: list[str], run: Run, file: Path, deadline: float
) -> Run:
    """In a process of its own, which the deadline can end and which frees the device after."""
    run.save(file)
    process = get_context("spawn").Process(
        target=gpu.carry_out, args=(jobs, research_jobs, run, file)
    )
    process.start()
    try:
        process.join(deadline - time.monotonic())
    finally:
        process.kill()
    run = Run.load(file)
    for job in jobs[len(run.measurements) :]:
        names = job.task, job.problem, job.solver
        run.measurements.append(Measurement(*names, "jaxreg", "float32", "skipped"))
    return run


def report(run: Run, folder: Path) -> None:
    markdown = table.render(run)
    print(markdown)
    (folder / "results.md").write_text(markdown)
    if find_spec("matplotlib") is None:
        print("No figure: install matplotlib, then redraw with --report.", file=sys.stderr)
        return
    from benchmarks import figure

    figure.draw(run, folder / "results.png")


def main(arguments: list[str] | None = None) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.report and not options.report.is_file():
        parser.error(f"{options.report} is not a file")
    if not (jobs := select_jobs(options)):
        parser.error("this suite has no measurement with those tasks, problems and solvers")
    options.out.mkdir(parents=True, exist_ok=True)
    report(Run.load(options.report) if options.report else run_jobs(jobs, options), options.out)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, ending the worker too
    main()
