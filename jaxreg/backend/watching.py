"""Progress bars for the outer loops of a call that runs at once."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

bars: ContextVar[tuple[Any, ...]] = ContextVar("bars", default=())
"""What makes a bar for each level of loops that is still to be shown."""


def watched(steps: Iterable[T], count: int | None) -> Iterable[T]:
    return _with_bar(steps, count) if count != 1 and bars.get() else steps


def _with_bar(steps: Iterable[T], count: int | None) -> Iterator[T]:
    make, *inner = before = bars.get()
    bars.set(tuple(inner))
    try:
        yield from make(steps, total=count)
    finally:
        bars.set(before)
