"""Finds the loosest tolerance at which a solver meets the target gap, and times it there.

Fits that cannot change the ranking are cut, to keep a whole run to minutes:

- The tolerances are a factor of 10 apart. The search starts where that solver usually passes, skips
  those that the last gap shows to be hopeless, and ends at the first time-out. A peer that passes
  with room to spare is tried at the next looser one too.
- A peer that times out at its defaults, which are looser, is tried no further.
- Once a peer has passed, later peers get 20 times its time, but at least 3 s and at most the time
  limit. The same goes among the baselines.
- A time is the median of 5 runs, except for one that is both slow and far behind.
"""

import math
import statistics
from collections.abc import Sequence

from benchmarks.harness.measure import Measurement, Procedure
from benchmarks.harness.worker import UNTIMED_LIMIT, Ask
from benchmarks.solvers.runner import TARGET_GAP

RUNS = 5
_MOST_TOLERANCES = {"float64": 8, "float32": 3}
_SLOW_JAXREG_SECONDS = 8.0  # Beyond this even jaxreg is run once.
_QUICK_SECONDS = 0.3  # A time at the defaults that is below this is repeated.


def at_equal_accuracy(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    """The whole procedure, with the solver's time and gap at its defaults too."""
    if record.kind == "jaxreg":
        time_jaxreg(record, ask, earlier)
        if record.runs and (record.seconds or 0) < _SLOW_JAXREG_SECONDS:
            _time_defaults(record, ask)
    else:
        time_rival(record, ask, earlier, at_defaults=record.kind == "peer")


def without_defaults(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    """Only the time at the target gap, which is all that the ranking needs."""
    (time_jaxreg if record.kind == "jaxreg" else time_rival)(record, ask, earlier)


def time_jaxreg(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
    # Any call may have to compile.
    record.time_limit = max(record.time_limit, UNTIMED_LIMIT)
    record.first_call_seconds = ask("fit", record.first_tol, limit=record.time_limit)
    record.peak_bytes = ask("peak_bytes")
    search_tolerance(record, ask)
    if record.seconds and record.seconds < _SLOW_JAXREG_SECONDS:
        repeat(record, ask)


def with_program_bytes(procedure: Procedure) -> Procedure:
    """Add the memory of jaxreg's float64 program, which costs a second compilation."""

    def extended(record: Measurement, ask: Ask, earlier: Sequence[Measurement]) -> None:
        procedure(record, ask, earlier)
        if record.solver == "jaxreg":
            record.program_bytes = ask("program_bytes")

    return extended


def time_rival(
    record: Measurement, ask: Ask, earlier: Sequence[Measurement], at_defaults: bool = False
) -> None:
    passed = [(m.seconds, m.kind) for m in earlier if m.seconds and m.dtype == record.dtype]
    leader = min((seconds for seconds, _ in passed), default=math.inf)
    of_its_kind = min((s for s, kind in passed if kind == record.kind), default=math.inf)
    record.time_limit = min(record.time_limit, max(3.0, round(20 * of_its_kind, 0)))
    if at_defaults and record.first_tol is not None:
        _time_defaults(record, ask)
    search_tolerance(record, ask)
    if record.seconds and record.seconds <= min(max(3.0, 3 * leader), max(0.5, 1.5 * of_its_kind)):
        repeat(record, ask)


def search_tolerance(record: Measurement, ask: Ask) -> None:
    target, gain_per_step = TARGET_GAP[record.dtype], 10**record.gap_order
    step, tried = 0, set[int]()
    while step not in tried and len(tried) < _MOST_TOLERANCES[record.dtype]:
        tried.add(step)
        tol = record.first_tol and float(f"{record.first_tol / 10**step:.0e}")
        seconds, gap = fit_and_score(record, ask, tol)
        record.gap_by_tol[tol] = gap
        if gap <= target:
            record.tol, record.seconds, record.gap, record.runs = tol, seconds, gap, 1
            record.note = ask("remark")
            if record.kind != "peer" or tol is None or gap * gain_per_step > 2 * target:
                break
            step -= 1
        elif record.runs or tol is None or gap == math.inf:
            break
        else:
            step += max(1, int(math.log(gap / target, gain_per_step)))
    if not record.runs:
        record.status = "inaccurate"
        record.note = f"best gap {min(record.gap_by_tol.values()):.1e}"


def repeat(record: Measurement, ask: Ask) -> None:
    """Turn the one time that the search left into a median."""
    assert record.seconds is not None
    times = [record.seconds]
    while len(times) < RUNS:
        times.append(ask("fit", record.tol, limit=2 * record.time_limit))
        record.seconds, record.runs = statistics.median(times), len(times)


def fit_and_score(record: Measurement, ask: Ask, tol: float | None) -> tuple[float, float]:
    seconds = ask("fit", tol, limit=record.time_limit)
    record.peak_bytes = record.peak_bytes or ask("peak_bytes")  # The scorer would add to it.
    return seconds, ask("score")


def _time_defaults(record: Measurement, ask: Ask) -> None:
    """The ranking does not rest on these. jaxreg's first call may compile, so it is repeated."""
    seconds, record.default_gap = fit_and_score(record, ask, None)
    times, least_runs = [seconds], 3 if record.kind == "jaxreg" else 1
    while len(times) < (RUNS if min(times) < _QUICK_SECONDS else least_runs):
        times.append(ask("fit", None, limit=2 * record.time_limit))
    record.default_seconds = statistics.median(times)
