"""Warnings that point at the caller's line."""

import inspect
import os
import warnings
from itertools import takewhile
from pathlib import Path

_PACKAGE = f"{Path(__file__).parent}{os.sep}"


class DataWarning(UserWarning):
    """The call went ahead, but its input looks like a mistake."""


def warn(message: str, category: type[Warning]) -> None:
    """At the line that called into this package."""
    inside = takewhile(lambda frame: frame.filename.startswith(_PACKAGE), inspect.stack(0))
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


def suspect(message: str) -> None:
    warn(message, DataWarning)
