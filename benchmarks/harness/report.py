"""What a run found, as JSON and as Markdown that is padded to read well in a terminal too."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.harness.suite import Row, Table


@dataclass
class Report:
    facts: dict[str, str]  # about the machine and the run
    tables: dict[str, list[Row]] = field(default_factory=dict)  # by title
    legends: dict[str, str] = field(default_factory=dict)

    def add(self, table: Table, row: Row) -> None:
        self.tables.setdefault(table.title, []).append(row)
        self.legends[table.title] = table.legend

    def save(self, folder: Path) -> None:
        """Each file is replaced in one step, so that an interrupted run leaves it whole."""
        texts = {"json": json.dumps(asdict(self), indent=1) + "\n", "md": self.markdown()}
        for suffix, text in texts.items():
            unfinished = folder / "results.partial"
            unfinished.write_text(text)
            unfinished.replace(folder / f"results.{suffix}")

    @classmethod
    def load(cls, file: Path) -> "Report":
        return cls(**json.loads(file.read_text()))

    def markdown(self) -> str:
        parts = []
        for title, rows in self.tables.items():
            parts += [f"## {title}", self.legends[title], markdown_table(rows)]
        facts: list[Row] = [{"Item": item, "Value": value} for item, value in self.facts.items()]
        return "\n\n".join(filter(None, [*parts, "## Machine", markdown_table(facts)])) + "\n"


def markdown_table(rows: list[Row]) -> str:
    """A column with no value in any row is left out."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    header = [h for h in headings if any(row.get(h) is not None for row in rows)]
    cells = [[cell(row.get(heading)) for heading in header] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(header, *cells, strict=True)]
    lines = header, ["-" * width for width in widths], *cells
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return value.replace("|", "/")
    if isinstance(value, int) or abs(value) >= 999:
        return f"{value:,.0f}"
    return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3g}"
