"""Moves that take a coefficient from a stationary point of a concave penalty to its best value."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import for_each
from jaxreg.backend.indexing import one_hot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty

_TOGETHER = 1.0, 0.5, 0.05  # of the best gain: the jumps that gain as much are tried at once


class Jump(NamedTuple):
    coef: Array
    gain: Array  # in the objective, for each lane
    left: Array  # what the best single coefficient would gain


def best_jump(design: Smooth, penalty: Penalty, coef: Array) -> Jump:
    """Some coefficients move to their own best values, given all the others."""
    targets, gains = penalty.jump(coef, design.neg_grad_at(coef), design.diagonal_at(coef))
    best, is_best = xp.max(gains, axis=0), one_hot(xp.argmax(gains, axis=0), len(coef), bool).T

    def jumped(share: Array) -> Array:
        return xp.where(is_best | (gains > share * best[None, :]), targets, coef)

    def objective(share: Array) -> Array:
        point = xp.where(xp.isnan(share), coef, jumped(share))
        _, rss, explained_terms, _ = design.evaluate(point)
        return rss / 2 + reduce_rows(sums=[penalty.value(point) - explained_terms / 2])[0]

    shares = xp.array([*_TOGETHER, xp.nan], coef.dtype)
    values = for_each(objective, shares)
    falls = xp.nan_to_num(values[-1:] - values[:-1], nan=0.0)
    # Another loss's quadratic model may promise what the loss does not give.
    gain, left = xp.minimum(best, xp.max(falls, axis=0)), xp.minimum(best, falls[0])
    return Jump(jumped(shares[xp.argmax(falls, axis=0)][None, :]), gain, xp.maximum(left, 0))
