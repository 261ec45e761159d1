"""Tables of text, for a terminal or a notebook."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple
from unicodedata import combining, east_asian_width

import numpy as np

from jaxreg.problem.status import Status


class Table(NamedTuple):
    rows: list[list[str]]  # the first is the header
    alignment: str  # "<" or ">" for each column
    note: str = ""

    def cut(self, max_rows: int, sizes: dict[str, float] | None = None) -> "Table":
        """Rows whose labels have the least ``sizes`` go first, and otherwise the last rows."""
        ranked = np.argsort([-(sizes or {}).get(row[0], np.inf) for row in self.rows], stable=True)
        left_out = len(self.rows) - 1 - max_rows
        note = f"{left_out} more rows not shown. {self.note}".strip() if left_out > 0 else self.note
        return Table([self.rows[i] for i in np.sort(ranked[: max_rows + 1])], self.alignment, note)

    def text(self) -> str:
        widths = [max(map(_width, column)) for column in zip(*self.rows, strict=True)]

        def padded(cell: str, width: int, side: str) -> str:
            space = " " * (width - _width(cell))
            return cell + space if side == "<" else space + cell

        lines = ["  ".join(map(padded, row, widths, self.alignment)) for row in self.rows]
        return "\n".join(line.rstrip() for line in [*lines, self.note] if line)

    def html(self) -> str:
        def tagged(row: list[str], tag: str) -> str:
            sides = ("left" if side == "<" else "right" for side in self.alignment)
            cells = (
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head, body = tagged(self.rows[0], "th"), "".join(tagged(row, "td") for row in self.rows[1:])
        note = f"<p>{escape(self.note)}</p>" if self.note else ""
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{note}"


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    title: str
    tables: list[Table]

    def __repr__(self) -> str:
        return "\n\n".join([self.title, *(table.text() for table in self.tables)])

    def _repr_html_(self) -> str:
        """The classes keep a notebook from reading dollar signs as mathematics."""
        body = f"<p><b>{escape(self.title)}</b></p>{''.join(t.html() for t in self.tables)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def verdict(status: Any) -> str:
    failed = np.ravel(status)[np.ravel(status) != Status.CONVERGED]
    if failed.size == 0:
        return "converged"
    share = f" at {failed.size} of {status.size} lams" if status.ndim else ""
    return f"NOT CONVERGED{share} ({', '.join(Status(code).name for code in np.unique(failed))})"


def of_columns(labels: list[str], columns: dict[str, Any], note: str = "") -> Table:
    """A row for each label, from columns of numbers or flags."""

    def cell(value: Any) -> str:
        return str(value) if isinstance(value, bool) else f"{value:.4g}"

    cells = zip(labels, *(map(cell, np.ravel(c).tolist()) for c in columns.values()), strict=True)
    return Table([["", *columns], *map(list, cells)], "<" + ">" * len(columns), note)


def read_names(names: Any, n_features: int, spell: Callable | None = None) -> list[str]:
    if names is None:
        return [f"x{index}" for index in range(n_features)]
    labels = [names] if isinstance(names, str) else list(getattr(names, "columns", names))
    if len(labels) != n_features:
        raise ValueError(f"names must name all {n_features} features, not {len(labels)}")
    return list(map(spell or printable, labels))


def printable(name: Any) -> str:
    """Control characters are spelled out, so that a name stays on its line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)
