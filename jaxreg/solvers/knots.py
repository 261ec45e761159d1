"""The points at which a lasso or least-angle path turns."""

from typing import NamedTuple

from jax import Array


class Knots(NamedTuple):
    """Any rows from ``n_knots`` on are unset."""

    lams: Array
    coef: Array  # (knots, p)
    feature: Array  # -1 at the end of the path
    action: Array  # 1 adds, -1 drops, 0 ends
    sensitivity: Array  # the trace of the inverse Gram matrix of the active features
    n_knots: Array
