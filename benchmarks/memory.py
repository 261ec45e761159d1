"""The memory that a call needs when it runs at once."""

from collections.abc import Sequence

from benchmarks.harness.jobs import MEMORY
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.suite import Options, Rows, Table
from benchmarks.harness.worker import Ask

TABLE = Table("Memory", "The peak that tracemalloc sees during a call at the default tol.")


def run(options: Options) -> Rows:
    for name in options.chosen_jobs(MEMORY):
        for record in measure(name, MEMORY[name], ["jaxreg-numpy"], _trace, options):
            peak = record.outcome(record.traced_share)
            yield TABLE, {"Job": name, "Size": record.size, "Peak over X": peak, "Gap": record.gap}


def _trace(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    record.traced_share = ask("traced_share")
    record.gap = ask("score")
