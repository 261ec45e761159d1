"""How far to go towards the minimiser of a loss's quadratic model."""

from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import while_any
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm
from jaxreg.solvers.rounds import Round

_SUFFICIENT = 0.01  # of the fall that the slope promises


class Step(NamedTuple):
    coef: Array
    shift: Array  # of the predictor
    length: Array  # 1 for the whole way, and 0 if nothing helped


def search(glm: Glm, penalty: Penalty, now: Round, proposal: Array) -> Step:
    """Backtrack until the objective falls. Where rounding hides its value, slopes decide."""
    coef, certificate, eps = now.iterate.coef, now.certificate, xp.finfo(proposal.dtype).eps
    assert certificate.loss is not None
    eta, move = certificate.loss.eta, proposal - coef
    shift, before = glm.shift(move), certificate.loss.by_row
    blur = 8 * eps * (1 + certificate.loss.excess + glm.mean(xp.abs(glm.least)))

    def at(length: Array) -> Array:
        return xp.where(length[None, :] == 1, proposal, penalty.clip(coef + length[None, :] * move))

    def backtrack(state: tuple[Array, Array]) -> tuple[Array, Array]:
        length, waiting = state
        new, trial = at(length), eta + length[None, None, :] * shift
        change = penalty.change(coef, new)
        extra, fall, distance = reduce_rows(
            sums=[change, move * certificate.neg_grad, xp.abs(move)]
        )
        rise = glm.mean(glm.excess(trial) - before) + extra
        slope = glm.mean(glm.loss.slope(trial, glm.y) * shift)
        by_value = rise < _SUFFICIENT * (extra - length * fall) - blur
        trapezium = length * (slope - fall) / 2 + extra
        by_slope = (rise <= blur) & (trapezium <= length * distance * certificate.noise / 4)
        # A risk set's sum can underflow, and its logarithm would pass for a great fall.
        waiting = waiting & ~((by_value | by_slope) & xp.isfinite(rise + slope))
        # Where the slope, taken as linear, would be 0.
        promise = fall - extra / length
        share = xp.clip(xp.nan_to_num(promise / (slope + fall)), 0.1, 0.7)
        length = xp.where(waiting, xp.where(length > eps**2, length * share, 0), length)
        return length, waiting & (length > 0)

    start = now.live.astype(coef.dtype), now.live
    length, _ = while_any(lambda state: state[1], backtrack, start)
    taken = at(length), length[None, None, :] * shift
    coef, shift = jax.tree.map(
        lambda new, old: xp.where(xp.broadcast_to(length > 0, new.shape), new, old),
        taken,
        (coef, xp.zeros_like(shift)),
    )
    return Step(coef, shift, length)
