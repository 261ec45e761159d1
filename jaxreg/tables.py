"""A summary of a result, for a terminal or a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple
from unicodedata import combining, east_asian_width

import numpy as np

from jaxreg.display import chosen_curve, coef_by_class, one_target, read_names
from jaxreg.problem.status import Status
from jaxreg.results import Fit, span
from jaxreg.selection.results import Selection

__all__ = ["summary"]

_NAMED_CHANGES = 4
_FIT_COLUMNS = ["lam", "non-zero", "explained", "gap"]


def summary(
    result: Fit | Selection, names: Any = None, *, target: int | None = None, max_rows: int = 20
) -> "Summary":
    """Tables to print, or to leave at the end of a notebook's cell.

    Each fit shows its lam, its number of features, its deviance explained and its gap. One fit,
    or the two that cross-validation selects, also shows its non-zero coefficients. A path shows
    the lams at which features enter or leave.

    Args:
        result: A fit, a path, or the result of ``cross_validate`` or ``ridge_loo``.
        names: One for each feature, or the data frame that was fitted.
        target: Which column of a 2-D ``y``.
        max_rows: The most lams or features to list. The largest coefficients are kept.
    """
    if not isinstance(max_rows, int | np.integer) or max_rows < 2:
        raise ValueError(f"max_rows must be an integer of at least 2, not {max_rows!r}")
    shown = one_target(result, target)  # type: ignore[type-var]
    fit = shown if isinstance(shown, Fit) else shown.fit
    labels = read_names(names, coef_by_class(fit).shape[-2])
    if isinstance(shown, Selection):
        fits = {"lam_min": shown.fit, "lam_1se": shown.fit_1se}
        tables = [_choices(shown, fits), _coefficients(fits, labels, max_rows)]
    elif fit.status.ndim:
        tables = [_path(fit, labels, max_rows)]
    else:
        measures = Table([_FIT_COLUMNS, _measures(fit)], ">>>>")
        tables = [measures, _coefficients({"coef": fit}, labels, max_rows)]
    ratio = span(np.asarray(fit.l1_ratio), ".3g")
    title = f"{fit.family}, l1_ratio {ratio}, {len(labels)} features: {_verdict(shown.status)}"
    return Summary(title, tables)


class Table(NamedTuple):
    rows: list[list[str]]  # the first is the header
    alignment: str  # "<" or ">" for each column
    note: str = ""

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


def _verdict(status: Any) -> str:
    failed = np.ravel(status)[np.ravel(status) != Status.CONVERGED]
    if failed.size == 0:
        return "converged"
    share = f" at {failed.size} of {status.size} lams" if status.ndim else ""
    return f"NOT CONVERGED{share} ({', '.join(Status(code).name for code in np.unique(failed))})"


def _support(fit: Fit) -> np.ndarray:
    return np.any(coef_by_class(fit) != 0, axis=-1)


def _measures(fit: Fit) -> list[str]:
    # Rounding first keeps a null fit from showing a negative zero.
    explained = round(float(fit.deviance_explained), 3) + 0.0
    gap = f"{fit.gap:.1e}{'' if fit.converged else ' !'}"
    return [f"{fit.lam:#.4g}".rstrip("."), str(_support(fit).sum()), f"{explained:.1%}", gap]


def _choices(selection: Selection, fits: dict[str, Fit]) -> Table:
    lams, mean, se = chosen_curve(selection)
    rows = [["", *_FIT_COLUMNS, "held-out error"]]
    for label, fit in fits.items():
        index = np.argmax(lams == fit.lam)
        rows.append([label, *_measures(fit), f"{mean[index]:.4g} +- {se[index]:.3g}"])
    note = "lam_min is at an end of the grid: a wider one may do better."
    return Table(rows, "<>>>>>", note if selection.at_edge else "")


def _path(path: Fit, names: list[str], max_rows: int) -> Table:
    support = _support(path)
    changes = np.flatnonzero(np.any(support[1:] != support[:-1], axis=1)) + 1
    listed = np.unique([0, *changes, len(path) - 1]) if changes.size else np.arange(len(path))
    listed = listed[np.linspace(0, len(listed) - 1, min(max_rows, len(listed))).round().astype(int)]
    rows, before = [["", *_FIT_COLUMNS, "change"]], np.zeros(len(names), bool)
    for index in listed:
        moved = np.flatnonzero(support[index] != before)
        words = [("-" if before[j] else "+") + names[j] for j in moved[:_NAMED_CHANGES]]
        if len(moved) > _NAMED_CHANGES:
            words.append(f"and {len(moved) - _NAMED_CHANGES} more")
        rows.append([str(index), *_measures(path[index]), " ".join(words)])
        before = support[index]
    note = f"{len(listed)} of {len(path)} lams shown." if len(listed) < len(path) else ""
    return Table(rows, ">>>>><", note)


def _coefficients(fits: dict[str, Fit], names: list[str], max_rows: int) -> Table:
    coef = np.hstack([coef_by_class(fit) for fit in fits.values()])
    intercept = np.hstack([fit.intercept for fit in fits.values()])
    n_classes = len(intercept) // len(fits)
    header = [
        f"{label}[{k}]" if n_classes > 1 else label for label in fits for k in range(n_classes)
    ]
    used = np.flatnonzero(np.any(coef != 0, axis=1))
    listed = np.sort(used[np.argsort(-np.abs(coef[used]).max(axis=1), kind="stable")[:max_rows]])
    rows = [["", *header], ["(intercept)", *(f"{value:.4g}" for value in intercept)]]
    rows += [[names[j], *(f"{value:.4g}" if value else "." for value in coef[j])] for j in listed]
    left_out = (len(used) - len(listed), "smaller"), (len(names) - len(used), "at 0")
    note = ", ".join(f"{count} {kind}" for count, kind in left_out if count)
    return Table(rows, "<" + ">" * len(header), note and f"Not shown: {note}.")


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)
