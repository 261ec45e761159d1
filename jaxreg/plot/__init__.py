"""Figures of paths, cross-validations and predictions. They need the extra ``plot``.

Each function draws on the ``Axes`` given, or on a new figure, and returns the ``Axes``. The x axis
has lam decreasing from left to right, so that the larger models are on the right.
"""

from jaxreg.extras import require

require("matplotlib", extra="plot")

from jaxreg.plot.coefficients import path
from jaxreg.plot.errors import cv_curve, cv_map
from jaxreg.plot.predictions import calibration, roc, survival

__all__ = ["calibration", "cv_curve", "cv_map", "path", "roc", "survival"]
