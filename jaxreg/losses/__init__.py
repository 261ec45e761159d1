"""The interface of a loss, and one file for each kind. Subclass :class:`Loss` to add one."""

from jaxreg.losses import (  # noqa: F401
    binomial,
    cox,
    custom,
    gamma,
    huber,
    logistic,
    multinomial,
    negative_binomial,
    poisson,
    quantile,
    squared,
    tweedie,
)
from jaxreg.losses.interface import Loss

__all__ = ["Loss"]
