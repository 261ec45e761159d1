"""How far to go towards the minimiser of a loss's quadratic model."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.packing import while_packed
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm
from jaxreg.search.compiled.rounds import Round

_SUFFICIENT = 0.01  # of the fall that the slope promises


class Predictions(NamedTuple):
    """What the last certificate found in the rows. It is kept because logarithms are slow."""

    eta: Array
    excess_by_row: Array
    excess: Array
    may_be_straight: Array  # whether the loss has no curvature that bounds its gap


class Move(NamedTuple):
    coef: Array
    shift: Array  # of the predictor
    length: Array  # 1 for the whole way, and 0 if nothing helped


def search(glm: Glm, penalty: Penalty, now: Round, rows: Predictions, proposal: Array) -> Move:
    """Backtrack until the objective falls. Where rounding hides its value, slopes decide."""
    coef, eps = now.iterate.coef, xp.finfo(proposal.dtype).eps
    shift = glm.shift(move := proposal - coef)

    def at(length: Array) -> Array:
        return xp.where(length[None, :] == 1, proposal, penalty.clip(coef + length[None, :] * move))

    def backtrack(state: tuple) -> tuple:
        length, is_waiting, rounding, noise = state
        trial = rows.eta + length[None, None, :] * shift
        penalty_rise, fall, distance = reduce_rows(
            sums=[penalty.change(coef, at(length)), move * now.neg_grad, xp.abs(move)]
        )
        rise = glm.mean(glm.excess(trial) - rows.excess_by_row) + penalty_rise
        end_slope = glm.mean(glm.loss.slope(trial, glm.y) * shift)
        by_value = rise < _SUFFICIENT * (penalty_rise - length * fall) - rounding
        trapezium = length * (end_slope - fall) / 2 + penalty_rise
        by_slope = (rise <= rounding) & (trapezium <= length * distance * noise / 4)
        # A risk set's sum can underflow, and its logarithm would pass for a great fall.
        is_waiting = is_waiting & ~((by_value | by_slope) & xp.isfinite(rise + end_slope))
        # The next trial is where the slope, taken as linear, would be 0.
        share = (fall - penalty_rise / length) / (end_slope + fall)
        shorter = xp.where(length > eps**2, length * xp.fmin(xp.fmax(share, 0.1), 0.7), 0)
        length = xp.where(is_waiting, shorter, length)
        return length, is_waiting & (length > 0), rounding, noise

    rounding = 8 * eps * (1 + rows.excess + glm.mean(xp.abs(glm.least)))
    first = now.is_live.astype(coef.dtype), now.is_live, rounding, now.aim.noise
    length = while_packed(lambda state: state[1], backtrack, first)[0]
    return Move(
        xp.where(length[None, :] > 0, at(length), coef),
        xp.where(length[None, None, :] > 0, length[None, None, :] * shift, 0),
        length,
    )
