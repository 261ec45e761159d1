"""Progress bars."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from jax import Array

from jaxreg.backend.control import call_back
from jaxreg.backend.programs import setting
from jaxreg.backend.watching import bars as watching_bars

_SLOW = 2  # seconds before the inner loop's bar appears


def progress_bar(total: int) -> Callable[[Array], None]:
    """A function to trace at the end of each step, given the step's number."""
    tqdm = _tqdm()
    # The program is traced once but may run many times, so the bar is opened by the callback.
    bars: list[Any] = []

    def show(done: Array) -> None:
        if not bars:
            bars.append(tqdm(total=total, desc="cross-validation", unit="chunk"))
        bars[0].update(int(done) - bars[0].n)
        if done == total:
            bars.pop().close()

    return lambda step: call_back(show, step + 1)


def watching(progress: bool) -> Any:
    """A context in which a call that runs on NumPy shows progress bars.

    The outer loop always has a bar. The loop within it gets a second bar if it is slow.
    """
    if not progress:
        return nullcontext()
    outer = partial(_tqdm(), desc="jaxreg", unit="step", leave=False)
    return setting(watching_bars, (outer, partial(outer, desc="this step", delay=_SLOW)))


def _tqdm() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError(
            "progress=True needs tqdm: install it, or the extra 'progress'"
        ) from error
    return tqdm
