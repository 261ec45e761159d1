"""What a run found, and its JSON form."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Measurement:
    """One solver on one problem. ``seconds`` is set only if it met the target gap."""

    task: str
    problem: str
    solver: str
    kind: str
    dtype: str
    status: str = "ok"  # or "inaccurate", "over", "missing", "failed", "skipped"
    note: str = ""
    version: str | None = None
    shape: list[int] = field(default_factory=list)  # n, p and, if y is 2-D, its targets
    time_limit: float | None = None
    tol: float | None = None
    seconds: float | None = None
    gap: float | None = None
    runs: int = 0
    default_seconds: float | None = None
    default_gap: float | None = None
    default_runs: int = 0
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    temporary_share: float | None = None
    ladder: list[dict[str, Any]] = field(default_factory=list)  # every tolerance tried


@dataclass
class Run:
    machine: dict[str, str]
    scale: float
    wall_seconds: float = 0.0
    measurements: list[Measurement] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)  # of float32's gaps
    research: list[dict[str, str]] = field(default_factory=list)  # rows of `benchmarks.compiled`

    def save(self, file: Path) -> None:
        """Replace the file in one step, so that an interrupted run leaves it whole."""
        partial = file.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(file)

    @classmethod
    def load(cls, file: Path) -> "Run":
        saved = json.loads(file.read_text())
        return cls(**saved | {"measurements": [Measurement(**m) for m in saved["measurements"]]})

    def by_case(self) -> dict[tuple[str, str], list[Measurement]]:
        """The measurements of each (task, problem), in the order first met."""
        cases: dict[tuple[str, str], list[Measurement]] = {}
        for measurement in self.measurements:
            cases.setdefault((measurement.task, measurement.problem), []).append(measurement)
        return cases
