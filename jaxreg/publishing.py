"""Gives the public classes their public paths."""

import sys


def publish(package: str) -> None:
    """Make the classes in a package's ``__all__`` name it as their module.

    Pickles then name ``jaxreg.Fit``, and still open after the file that defines it has moved.
    """
    module = sys.modules[package]
    for name in module.__all__:
        if isinstance(kind := vars(module).get(name), type):
            kind.__module__ = package
