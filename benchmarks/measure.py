"""Find the loosest tolerance at which a solver meets the target gap, and time it there.

Fits that cannot change the ranking are cut, to keep a whole run to minutes:

- The ladder of tolerances, a factor of 10 apart, starts where that solver usually passes, skips
  rungs that the last gap shows to be hopeless, and ends at the first time-out. A peer that passes
  with room to spare is tried on the rung above too.
- A peer that times out at its defaults, which are looser, is not put on the ladder.
- Once a peer has passed, later peers get 20 times its time, but at least 3 s and at most the time
  limit. The same goes among the baselines.
- A time is the median of 5 runs, except for one that is both slow and far behind (`_runs_owed`).
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.records import Measurement
from benchmarks.remote import UNTIMED_LIMIT, Ask, Stopped
from benchmarks.solvers import SOLVERS, TARGET_GAP

RUNS = 5
MAX_FITS_ON_LADDER = {"float64": 8, "float32": 3}
SLOW_JAXREG_SECONDS = 8.0  # beyond this even jaxreg is run once


@dataclass(frozen=True)
class Effort:
    time_limit: float  # seconds for one fit by a peer or a baseline
    at_defaults: bool = True
    compiled_memory: bool = True  # costs a second compilation


def measure(record: Measurement, ask: Ask, effort: Effort, rivals: Sequence[Measurement]) -> None:
    """Fill in ``record`` step by step, so that it keeps what it has if the worker is stopped."""
    passed = [m for m in rivals if m.dtype == record.dtype]
    leader = min((m.seconds for m in passed if m.seconds), default=math.inf)
    of_its_kind = min(
        (m.seconds for m in passed if m.seconds and m.kind == record.kind), default=math.inf
    )
    if record.kind == "jaxreg":
        limit = max(effort.time_limit, UNTIMED_LIMIT / 2)  # any call may have to compile
    else:
        limit = min(effort.time_limit, max(3.0, round(20 * of_its_kind, 0)))
    record.time_limit = limit

    if record.kind == "jaxreg":
        record.first_call_seconds = ask("fit", tol=SOLVERS[record.solver].first_tol)
        record.peak_bytes = ask("peak_bytes")
    elif record.kind == "peer" and effort.at_defaults:
        _time_defaults(record, ask, limit)

    _climb_ladder(record, ask, limit)
    if record.seconds is not None:
        times = [record.seconds]
        for _ in range(_runs_owed(record.kind, record.seconds, leader, of_its_kind) - 1):
            times.append(ask("fit", 2 * limit, tol=record.tol))
            record.seconds, record.runs = statistics.median(times), len(times)

    if record.kind == "jaxreg" and effort.at_defaults:
        _time_defaults(record, ask, limit)
    if record.kind == "jaxreg" and record.dtype == "float64" and effort.compiled_memory:
        record.temporary_share = ask("temporary_share")


def _runs_owed(kind: str, seconds: float, leader: float, leader_of_its_kind: float) -> int:
    if kind == "jaxreg":
        return RUNS if seconds < SLOW_JAXREG_SECONDS else 1
    far_behind = seconds > max(3.0, 3 * leader) or seconds > max(0.5, 1.5 * leader_of_its_kind)
    return 1 if far_behind else RUNS


def _fit_and_score(
    record: Measurement, ask: Ask, limit: float, tol: float | None
) -> tuple[float, float]:
    seconds = ask("fit", limit, tol=tol)
    record.peak_bytes = record.peak_bytes or ask("peak_bytes")  # before the scorer adds to it
    gap = ask("score")
    return seconds, math.inf if math.isnan(gap) else gap


def _time_defaults(record: Measurement, ask: Ask, limit: float) -> None:
    seconds, record.default_gap = _fit_and_score(record, ask, limit, None)
    times = [seconds]
    # The ranking does not rest on these. jaxreg's first may include a compilation, so it repeats.
    while len(times) < RUNS and (min(times) < 0.3 or (record.kind == "jaxreg" and len(times) < 3)):
        times.append(ask("fit", 2 * limit, tol=None))
    record.default_seconds, record.default_runs = statistics.median(times), len(times)


def _climb_ladder(record: Measurement, ask: Ask, limit: float) -> None:
    solver, target = SOLVERS[record.solver], TARGET_GAP[record.dtype]
    gain_per_rung = 10**solver.gap_order
    rung, tried = 0, set[int]()
    while rung not in tried and len(tried) < MAX_FITS_ON_LADDER[record.dtype]:
        tried.add(rung)
        tol = solver.first_tol and float(f"{solver.first_tol / 10**rung:.0e}")
        seconds, gap = _fit_and_score(record, ask, limit, tol)
        record.ladder.append({"tol": tol, "seconds": seconds, "gap": gap})
        if gap <= target:
            record.tol, record.seconds, record.gap, record.runs = tol, seconds, gap, 1
            record.note = ask("remark")
            if record.kind != "peer" or gap * gain_per_rung > 2 * target:
                break
            rung -= 1
        elif record.runs or tol is None or gap == math.inf:
            break
        else:
            rung += max(1, int(math.log(gap / target, gain_per_rung)))
    if not record.runs:
        record.status = "inaccurate"
        record.note = f"best gap {min(step['gap'] for step in record.ladder):.1e}"


def note_stop(record: Measurement, stop: Stopped) -> None:
    """A time that has already passed stands, whatever stopped the worker afterwards."""
    if record.runs:
        record.note = f"later stopped: {stop.note}"
    else:
        record.status, record.note = stop.status, stop.note
