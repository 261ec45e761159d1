"""The race at defaults: jaxreg's very first call beside the best time of its faster peer."""

import statistics
from collections.abc import Sequence

from benchmarks.harness.equal_accuracy import fit_and_score
from benchmarks.harness.jobs import RACE
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.suite import Options, Row, Rows, Table
from benchmarks.harness.worker import Ask

OURS = "jaxreg-numpy"
N_PROCESSES = 3
# A peer makes from 2 to 10 calls, stopping once they have taken this long.
PEER_SECONDS, PEER_RUNS = 2.0, range(2, 11)

TIMES = Table(
    "The race at defaults",
    "jaxreg's median first call of three fresh processes, and the peer's best of several calls.\n"
    "A gap is the largest on the path. The ratio is jaxreg's time over the peer's.",
)
OVERALL, DETAILS = Table("The race: overall"), Table("The race: each solver")


def run(options: Options) -> Rows:
    ratios = []
    for name in options.chosen_jobs(RACE):
        job = RACE[name]
        records = measure(name, job, [*[OURS] * N_PROCESSES, *job.rivals], _at_defaults, options)
        if records:
            yield TIMES, (row := summary(records))
            ratios += [row["Ratio"]] if isinstance(row["Ratio"], float) else []
        for record in records:
            yield DETAILS, record.details()
    if ratios:
        ahead, mean = sum(ratio < 1 for ratio in ratios), statistics.geometric_mean(ratios)
        yield OVERALL, {"Jobs": len(ratios), "Ahead on": ahead, "Geometric mean ratio": mean}


def _at_defaults(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    if record.solver == OURS and earlier:  # The answer is the first process's, which was scored.
        record.default_seconds = ask("fit", None)
        return
    seconds, record.default_gap = fit_and_score(record, ask, None)
    times = [seconds]
    while record.solver != OURS and _is_owed_a_run(times):
        times.append(ask("fit", None, limit=record.time_limit))
    record.default_seconds, record.runs = min(times), len(times)


def _is_owed_a_run(times: list[float]) -> bool:
    return len(times) < PEER_RUNS[0] or (len(times) < PEER_RUNS[-1] and sum(times) < PEER_SECONDS)


def summary(records: Sequence[Measurement]) -> Row:
    row: Row = {"Job": records[0].job, "Size": records[0].size}
    ours = [record for record in records if record.solver == OURS]
    peers = [record for record in records if record.solver != OURS]
    seconds = ratio = None
    if ours:
        times = [record.default_seconds for record in ours if record.default_seconds]
        has_converged = len(times) == len(ours) and ours[0].default_gap != float("inf")
        seconds = statistics.median(times) if has_converged else None
        failure = next((record.status for record in ours if record.status != "ok"), "inaccurate")
        row |= {"jaxreg, ms": 1e3 * seconds if seconds else failure, "Gap": ours[0].default_gap}
    if peers:
        peer = min(peers, key=lambda record: record.default_seconds or float("inf"))
        row["Peer"] = peer.solver
        row["Peer, ms"] = peer.outcome(peer.default_seconds and 1e3 * peer.default_seconds)
        row["Peer's gap"] = peer.default_gap
        ratio = seconds and peer.default_seconds and seconds / peer.default_seconds
    return row | {"Ratio": ratio}
