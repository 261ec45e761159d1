"""Squared-loss fits to rows that are seen one batch at a time."""

from jaxreg.publishing import publish
from jaxreg.streaming.fits import cross_validate, path
from jaxreg.streaming.moments import Moments

__all__ = ["Moments", "cross_validate", "path"]

publish(__name__)
