"""What a suite is: a function from `Options` to the rows of its tables."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.worker import Stopped, iterate_apart

Row = dict[str, str | float | None]


class Table(NamedTuple):
    title: str
    legend: str = ""


Rows = Iterator[tuple[Table, Row]]


@dataclass(frozen=True)
class Options:
    """The command line's flags, which ``--help`` describes."""

    only: str = ""
    solvers: list[str] | None = None
    scale: float = 1.0
    time_limit: float | None = None
    card: Path | None = None
    own_jit: bool = False

    def chosen_jobs(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if re.search(self.only, name)]

    def chosen_solvers(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.solvers is None or name in self.solvers]


def rows_apart(
    table: Table,
    rows: Callable[[list[str], float], Iterator[Row]],
    names: Iterable[str],
    options: Options,
    deadline: float = math.inf,
) -> Rows:
    """Run ``rows(names, scale)``, which yields a row for each name, in a process of its own.

    A job that fails or that the deadline cuts is listed with the reason.
    """
    waiting = options.chosen_jobs(names)
    while waiting:
        try:
            for row in iterate_apart(partial(rows, waiting.copy(), options.scale), deadline):
                waiting.pop(0)
                yield table, row
        except Stopped as stop:
            if waiting:
                yield table, {"Job": waiting.pop(0), "Note": f"{stop.status}: {stop.note}"}
