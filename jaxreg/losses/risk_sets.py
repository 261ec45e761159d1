"""Sums over the rows at risk at each time, and over the times at which each row is at risk.

Rows are sorted by stratum and stop, and each is a *slot* for its own time. A row is at risk in a
run of slots. No sum is a difference of running totals, which would lose the small risks.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxreg.backend.control import repeat
from jaxreg.backend.indexing import put, take
from jaxreg.backend.reductions import running_max, running_sum
from jaxreg.backend.sparse import segment_sum
from jaxreg.backend.way import is_at_once, xp

_RUN = 128
_LONG = 2000  # rows


class RiskSets(NamedTuple):
    """Arrays are in sorted order, with rows along the first axis."""

    order: Array
    place: Array  # of each of the caller's rows
    tied_from: Array  # the first slot with this row's stratum and stop
    end: Array  # and the one after the last
    entry: Array | None  # the first slot at which it is at risk, unless that is 0 for all
    firsts: Array | None = None  # on the host, the slots at which a new time begins

    @classmethod
    def of(cls, stop: Array, start: Array | None, strata: Array | None) -> Self:
        n_rows, slots = len(stop), xp.arange(len(stop))
        group = xp.zeros_like(slots) if strata is None else strata
        order = xp.lexsort((stop, group))
        stop, group = stop[order], group[order]
        is_first = xp.concatenate([slots[:1] == 0, group[1:] != group[:-1]])
        is_new = is_first | (stop != xp.roll(stop, 1))
        tied_from = running_max(xp.where(is_new, slots, 0))
        end = n_rows - running_max(xp.where(xp.roll(is_new, -1)[::-1], slots, 0))[::-1]
        entry = None if strata is None else running_max(xp.where(is_first, slots, 0))
        if start is not None:  # each start goes after the stops that equal it
            merged = xp.lexsort((xp.concatenate([stop, start[order]]), xp.tile(group, 2)))
            entry = put(merged, merged, xp.cumsum(merged < n_rows))[n_rows:]
        firsts = xp.flatnonzero(is_new) if is_at_once() else None
        return cls(order, put(slots, order, slots), tied_from, end, entry, firsts)

    @property
    def may_have_ties(self) -> bool:
        return self.firsts is None or len(self.firsts) < len(self.order)

    def over_ties(self, values: Array) -> Array:
        """XLA sums a segment term by term, so there a long tie is first summed in short runs."""
        if not self.may_have_ties:
            return values
        if self.firsts is not None:
            sums: Any = np.add.reduceat(values, self.firsts, dtype=float).astype(values.dtype)
            return sums.repeat(self.end[self.firsts] - self.firsts, axis=0)
        if len(values) > _LONG:
            runs = xp.maximum(self.tied_from, xp.arange(len(values)) // _RUN * _RUN)
            values = segment_sum(values, runs, len(values))
        return take(segment_sum(values, self.tied_from, len(values)), self.tied_from)

    def at_risk(self, by_row: Array) -> Array:
        """For each slot."""
        if self.entry is None:
            tails = running_sum(by_row[::-1])[::-1]
            return take(tails, self.tied_from) if self.may_have_ties else tails
        slots = xp.arange(len(by_row))

        def one_level(done: Array, windows: Array) -> Array:
            """Each window gives its sum to its two halves, and those of this width join them."""
            width, is_used, first = self._windows(self._n_levels - 1 - done)
            later = xp.where(
                (slots >= width)[:, None], take(windows, (slots - width) % len(slots)), 0
            )
            joining = segment_sum(xp.where(is_used[:, None], by_row, 0), first, len(slots))
            return windows + later + joining

        return repeat(self._n_levels, one_level, xp.zeros_like(by_row))

    def while_at_risk(self, by_slot: Array) -> Array:
        """For each row: the transpose of :meth:`at_risk`."""
        if self.entry is None:
            heads = running_sum(by_slot)
            return take(heads, self.end - 1) if self.may_have_ties else heads
        slots = xp.arange(len(by_slot))

        def one_level(level: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (sums, windows), (width, is_used, first) = state, self._windows(level)
            sums = sums + xp.where(is_used[:, None], take(windows, first), 0)
            return sums, windows + take(windows, xp.minimum(slots + width, len(slots) - 1))

        return repeat(self._n_levels, one_level, (xp.zeros_like(by_slot), by_slot))[0]

    @property
    def _n_levels(self) -> int:
        return len(self.order).bit_length()

    def _windows(self, level: Array) -> tuple[Array, Array, Array]:
        """A run is cut into windows whose widths are the binary digits of its length."""
        assert self.entry is not None
        length, width = xp.maximum(self.end - self.entry, 0), 1 << level
        first = xp.minimum(self.entry + length % width, len(length) - 1)
        return width, (length & width) > 0, first
