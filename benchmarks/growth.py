"""How a path's time and memory grow with its data."""

from benchmarks.harness.equal_accuracy import time_jaxreg, with_program_bytes
from benchmarks.harness.jobs import GROWTH
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.suite import Options, Row, Rows, Table

PROCEDURE = with_program_bytes(time_jaxreg)
TABLE = Table(
    "Growth",
    "Lasso paths, compiled unless X is sparse. A program's memory is X, its temporaries and its\n"
    "results. Each job is compared with the first of its kind here.",
)


def run(options: Options) -> Rows:
    for jobs in GROWTH:
        first = None
        for name in options.chosen_jobs(jobs):
            for record in measure(name, jobs[name], ["jaxreg"], PROCEDURE, options):
                yield TABLE, row(record, first)
                first = first or record


def row(record: Measurement, first: Measurement | None) -> Row:
    def growth(value: float | None, base: float | None) -> float | None:
        return value / base if value and base else None

    size = sum(record.program_bytes.values())
    base_size = sum(first.program_bytes.values()) if first else None
    return {
        "Job": record.job,
        "Size": record.size,
        "Entries of X": record.entries,
        "First call, s": record.first_call_seconds,
        "Later calls, s": record.outcome(record.seconds),
        "Times as long": growth(record.seconds, first.seconds if first else None),
        "Program's MB": size / 1e6 or None,
        "Times as much": growth(size, base_size),
        "Process's peak MB": record.peak_megabytes,
    }
