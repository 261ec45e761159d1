"""jaxreg beside its peers and the NumPy baselines, each at the same duality gap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from benchmarks.harness import jobs
from benchmarks.harness.equal_accuracy import (
    at_equal_accuracy,
    with_program_bytes,
    without_defaults,
)
from benchmarks.harness.measure import Measurement, Procedure, measure
from benchmarks.harness.report import cell
from benchmarks.harness.suite import Options, Row, Rows, Table

COMPILED, AT_ONCE, FLOAT32 = "jaxreg", "jaxreg-numpy", "jaxreg-float32"
HEADLINE = "lasso tall", "lasso correlated", "lasso wide", "cv", "logistic-tall", "diabetes path"
# The other rivals are slower on those jobs, and the README has no float32 time for them.
HEADLINE_SOLVERS = COMPILED, AT_ONCE, "scikit-learn", "glmnet", "adelie", "celer"
HEADLINE_LIMIT = 10.0  # seconds for a call by a peer
LEGEND = (
    "Seconds at a largest duality gap of 1e-6 of the null objective, or 1e-4 in float32. A ratio\n"
    "is the rival's time over jaxreg's in float64. The first answer is the very first call on\n"
    "NumPy arrays in a process. jaxreg's other times are compiled, unless X is sparse."
)


def run(options: Options) -> Rows:
    procedure = with_program_bytes(at_equal_accuracy)
    return _compare("Paths, sweeps and gradients", jobs.ACCURACY, options, procedure)


def run_headline(options: Options) -> Rows:
    """It measures no more than the README shows, so that `make bench` keeps to 15 minutes."""
    table = {name: replace(jobs.ACCURACY[name], time_limit=HEADLINE_LIMIT) for name in HEADLINE}
    options = replace(options, solvers=options.chosen_solvers(HEADLINE_SOLVERS))
    return _compare("Six jobs at equal accuracy", table, options, without_defaults)


def run_everyday(options: Options) -> Rows:
    return _compare("Everyday jobs", jobs.EVERYDAY, options)


def run_many_targets(options: Options) -> Rows:
    return _compare("Ridge with 10,000 targets", jobs.MANY_TARGETS, options)


def _compare(
    title: str,
    table: Mapping[str, jobs.Job],
    options: Options,
    procedure: Procedure = at_equal_accuracy,
) -> Rows:
    for name in options.chosen_jobs(table):
        job = table[name]
        records = measure(name, job, [*_ways(job), *job.rivals], procedure, options)
        if records:
            yield Table(title, LEGEND), summary(records)
        for record in records:
            yield Table(f"{title}: each solver"), record.details()


def _ways(job: jobs.Job) -> list[str]:
    """A transform cannot run at once, and the reference gradients need float64."""
    if job.call in ("gradient", "vmap", "loop"):
        return [COMPILED]
    if isinstance(job.data, jobs.Recipe) and job.data.separate:
        return [COMPILED, FLOAT32]
    return [COMPILED, AT_ONCE, FLOAT32]


def summary(records: Sequence[Measurement]) -> Row:
    by_solver = {record.solver: record for record in records}
    ours, at_once, float32 = map(by_solver.get, (COMPILED, AT_ONCE, FLOAT32))
    peers, baselines = ([m for m in records if m.kind == kind] for kind in ("peer", "baseline"))
    peer, baseline = _fastest(peers), _fastest(baselines)
    # The first call counts only if its tolerance was the one that passed.
    passed = at_once and at_once.tol == at_once.first_tol and at_once.seconds
    first_answer = at_once.first_call_seconds if at_once and passed else None
    return {
        "Job": records[0].job,
        "Size": next((record.size for record in records if record.size), None),
        "jaxreg": _time(ours),
        "Fastest peer": peer.solver if peer and peer.seconds else None,
        "Its time": _time(peer),
        "Ratio": _ratio(peer, ours.seconds if ours else None),
        "Fastest NumPy": _time(baseline),
        "NumPy's ratio": _ratio(baseline, ours.seconds if ours else None),
        "First answer": first_answer
        or ("inaccurate" if at_once and at_once.seconds else _time(at_once)),
        "Its ratio": _ratio(peer, first_answer),
        "float32": _time(float32),
        "First compiled call": ours.first_call_seconds if ours else None,
        "Peak MB": ours.peak_megabytes if ours else None,
        "Temporaries over X": ours.temporary_share if ours else None,
    }


def _fastest(rivals: Sequence[Measurement]) -> Measurement | None:
    """If none passed, it is the one that had the least time to run out of, or else the first."""
    if passed := [rival for rival in rivals if rival.seconds]:
        return min(passed, key=lambda rival: rival.seconds or 0)
    return min(rivals, key=lambda rival: (rival.status != "over", rival.time_limit), default=None)


def _time(record: Measurement | None) -> float | str | None:
    return record.outcome(record.seconds) if record else None


def _ratio(rival: Measurement | None, seconds: float | None) -> float | str | None:
    if rival is None or seconds is None:
        return None
    if rival.status == "over":
        return f"over {cell(rival.time_limit / seconds)}"
    return rival.seconds and rival.seconds / seconds
