"""How a path's time and memory grow with its data."""

from benchmarks.harness.equal_accuracy import time_jaxreg
from benchmarks.harness.jobs import GROWTH
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.suite import Options, Row, Rows, Table

TABLE = Table(
    "Growth",
    "Lasso paths, compiled unless X is sparse. A program's memory is X, its temporaries and its\n"
    "results. Each job is compared with the smallest of its kind.",
)


def run(options: Options) -> Rows:
    for jobs in GROWTH:
        smallest = None
        for name in options.chosen_jobs(jobs):
            for record in measure(name, jobs[name], ["jaxreg"], time_jaxreg, options):
                yield TABLE, row(record, smallest)
                smallest = smallest or record


def row(record: Measurement, smallest: Measurement | None) -> Row:
    def growth(value: float | None, base: float | None) -> float | None:
        return value / base if value and base else None

    size = sum(record.program_bytes.values())
    base_size = sum(smallest.program_bytes.values()) if smallest else None
    return {
        "Job": record.job,
        "Size": record.size,
        "Entries of X": record.entries,
        "First call, s": record.first_call_seconds,
        "Later calls, s": record.outcome(record.seconds),
        "Times as long": growth(record.seconds, smallest.seconds if smallest else None),
        "Program's MB": size / 1e6 or None,
        "Times as much": growth(size, base_size),
        "Process's peak MB": record.peak_megabytes,
    }
