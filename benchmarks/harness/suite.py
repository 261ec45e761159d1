"""What a suite is: a function from `Options` to the rows of its tables."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
