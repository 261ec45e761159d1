"""A run as Markdown, padded to read well in a terminal too."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.records import Measurement, Run
from benchmarks.scoring import MAX_SCORED_TARGETS
from benchmarks.solvers import FIRST_ANSWER, TARGET_GAP

ABSENT = "-"
SUMMARY = (
    *("Task", "Problem", "Size", "jaxreg", "Fastest peer", "Ratio", "Fastest NumPy", "Ratio"),
    *("First answer", "Ratio", "float32", "First compiled call", "Peak MB", "Temp / X"),
)
DETAIL = ("Solver", "Time", "Gap", "tol", "Runs", "Default time", "Default gap", "Peak MB", "Note")
LEGEND = (
    "Times are in seconds for the whole path, at a largest duality gap of at most "
    f"{TARGET_GAP['float64']:.0e} of the null\nobjective ({TARGET_GAP['float32']:.0e} in float32). "
    "A ratio is the rival's time over jaxreg's in the same precision.\nThe first "
    "answer is the very first call on NumPy arrays in a process; jaxreg's other times are compiled."
)


def render(run: Run) -> str:
    versions = {m.solver: m.version for m in run.measurements if m.version and m.kind == "peer"}
    facts = [*run.machine.items(), *versions.items(), ("Run time", f"{run.wall_seconds:.0f} s")]
    if run.scale != 1:
        facts.append(("Synthetic problems scaled by", f"{run.scale:g}"))
    cases = run.by_case()
    parts = ["## Summary", LEGEND, _markdown(SUMMARY, [_summary(case) for case in cases.values()])]
    for title, table in (
        ("Float32's gaps against float64", run.checks),
        ("Research jobs", run.research),
    ):
        if table:
            rows = [list(map(str, row.values())) for row in table]
            parts += [f"## {title}", _markdown(list(table[0]), rows)]
    for (task, problem), case in cases.items():
        parts += [f"### {task}, {problem}", _markdown(DETAIL, [_detail(m) for m in case])]
        if problem != "many" and any(m.shape[2:] > [MAX_SCORED_TARGETS] for m in case):
            parts.append(f"Gaps are those of {MAX_SCORED_TARGETS} evenly spaced targets.")
    return "\n\n".join([*parts, "## Machine", _markdown(("Item", "Value"), facts)]) + "\n"


def outcome(measurement: Measurement | None) -> str:
    """The time, or why there is none."""
    if measurement is None:
        return ABSENT
    if measurement.seconds is not None:
        return _number(measurement.seconds)
    return measurement.note if measurement.status == "over" else measurement.status


def _summary(case: Sequence[Measurement]) -> list[str]:
    ours = {m.dtype: m for m in case if m.kind == "jaxreg" and m.solver != FIRST_ANSWER}
    at_once = next((m for m in case if m.solver == FIRST_ANSWER), None)
    # Large problems have float32 alone, and it is then compared with rivals in float32.
    main = ours.get("float64") or ours.get("float32")
    rivals = [m for m in case if main is None or m.dtype == main.dtype]
    return [
        case[0].task,
        case[0].problem,
        " x ".join(f"{size:,}" for size in max(m.shape for m in case)) or ABSENT,
        outcome(ours.get("float64")),
        *_fastest([m for m in rivals if m.kind == "peer"], main),
        *_fastest([m for m in rivals if m.kind == "baseline"], main),
        *_first_answer(at_once, [m for m in rivals if m.kind == "peer"]),
        outcome(ours.get("float32")),
        _number(main.first_call_seconds if main else None),
        _megabytes(main.peak_bytes if main else None),
        _number(main.temporary_share if main else None, ".2f"),
    ]


def _first_answer(ours: Measurement | None, peers: Sequence[Measurement]) -> tuple[str, str]:
    """The very first call's time, if that call's tolerance passed, and the peers' ratio to it."""
    if ours is None or ours.seconds is None:
        return outcome(ours), ABSENT
    if len(ours.ladder) > 1:
        return "inaccurate", ABSENT
    first = replace(ours, seconds=ours.first_call_seconds)
    return outcome(first), _fastest(peers, first)[1]


def _fastest(rivals: Sequence[Measurement], ours: Measurement | None) -> tuple[str, str]:
    """The best rival and its ratio, which is only a bound if they all ran out of time."""
    if passed := [(m.seconds, m.solver) for m in rivals if m.seconds]:
        seconds, name = min(passed)
        label, bound = f"{name} {_number(seconds)}", ""
    elif limits := [m.time_limit for m in rivals if m.status == "over" and m.time_limit]:
        seconds = min(limits)
        label, bound = f"over {seconds:g} s", "> "
    else:
        return "none passed" if rivals else ABSENT, ABSENT
    return label, bound + _number(seconds / ours.seconds) if ours and ours.seconds else ABSENT


def _detail(m: Measurement) -> list[str]:
    first_call = f"first call {_number(m.first_call_seconds)}" if m.first_call_seconds else ""
    notes = (first_call, "" if m.status == "over" else m.note.replace("|", "/"))
    return [
        m.solver,
        outcome(m),
        _number(m.gap, ".1e"),
        _number(m.tol, ".0e"),
        _number(m.runs or None),
        _number(m.default_seconds),
        _number(m.default_gap, ".1e"),
        _megabytes(m.peak_bytes),
        "; ".join(filter(None, notes)),
    ]


def _number(value: float | None, style: str = ".3g") -> str:
    return ABSENT if value is None else format(value, ".0f" if value >= 999 else style)


def _megabytes(n_bytes: int | None) -> str:
    return _number(n_bytes and n_bytes / 1e6, ".0f")


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
