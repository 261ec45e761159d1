"""What the persistent compilation cache saves a first call in a fresh process."""

import statistics
from collections.abc import Sequence
from tempfile import TemporaryDirectory

from benchmarks.harness.jobs import ACCURACY
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.suite import Options, Row, Rows, Table
from benchmarks.harness.worker import Ask

JOBS = "lasso tall", "lasso wide", "cv", "logistic-tall"
RUNS = 3
TABLE = Table(
    "The persistent cache",
    f"The seconds that a first call takes beyond a later one, as the median of {RUNS} processes.",
)


def run(options: Options) -> Rows:
    for name in options.chosen_jobs(JOBS) if options.chosen_solvers(["jaxreg"]) else ():
        empty, warm = zip(*(_empty_then_warm(name, options) for _ in range(RUNS)), strict=True)
        row: Row = {"Job": name, "Empty cache": _extra(empty), "Warm cache": _extra(warm)}
        yield TABLE, row


def _empty_then_warm(name: str, options: Options) -> list[Measurement]:
    with TemporaryDirectory() as folder:
        cache = {"JAX_ENABLE_COMPILATION_CACHE": "True", "JAX_COMPILATION_CACHE_DIR": folder}
        return measure(name, ACCURACY[name], ["jaxreg"] * 2, _first_call, options, variables=cache)


def _first_call(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    record.first_call_seconds, *later = (ask("fit", record.first_tol) for _ in range(1 + RUNS))
    record.seconds = statistics.median(later)


def _extra(records: Sequence[Measurement]) -> float | str:
    extras = []
    for record in records:
        if record.first_call_seconds is None or record.seconds is None:
            return record.outcome(None)
        extras.append(record.first_call_seconds - record.seconds)
    return statistics.median(extras)
