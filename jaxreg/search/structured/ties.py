"""Makes coefficients that their hinges tie together exactly equal."""

from jax import Array

from jaxreg.backend.graphs import components
from jaxreg.backend.indexing import max_at, take
from jaxreg.backend.sparse import segment_sum
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane


def with_ties(lane: Lane, coef: Array, is_at_kink: Array) -> Array:
    """Each set of tied coefficients takes a weighted mean, or the 0 or the bound that holds one."""
    if not lane.hinges.matrix.blocks:
        return coef
    norm = lane.norm  # a power of 2, so the values are still equal in the caller's units
    # Feature 0 is an intercept, which no row touches, so it can stand for the number 0.
    edges, is_first = xp.where(is_at_kink, lane.hinges.ties, 0), xp.arange(len(coef)) == 0
    labels, values = components(edges, len(coef)), xp.where(is_first, 0, coef[:, 0] / norm)
    is_held = ~lane.penalty.smooth_at(coef)[:, 0] | is_first
    nothing = xp.full_like(values, -xp.inf)
    largest, held = (
        take(max_at(nothing, labels, own), labels)
        for own in (values, xp.where(is_held, values, nothing))
    )
    # A long sum of the values themselves would lose digits, so the sum is of their differences.
    counted = (
        xp.stack([values - largest, xp.ones_like(values)], 1) * (norm / xp.max(norm[1:]))[:, None]
    )
    total, weight = take(segment_sum(counted, labels, len(coef)), labels).T
    tied = xp.where(held > -xp.inf, held, largest + total / weight) * norm
    return lane.penalty.clip(xp.where(is_first, coef[:, 0], tied)[:, None])
