"""Leaves a stationary point of a concave penalty that a move of one coefficient can improve."""

from typing import Any

import numpy as np

from jaxreg.search.host.active_set import ActiveSet
from jaxreg.search.host.goals import Ending, Stop
from jaxreg.solvers.jumps import best_jump


def minimise_with_jumps(
    search: ActiveSet, penalty: Any, stop: Stop, n_steps: int, ending: Ending
) -> tuple[int, Ending]:
    """Goes on from a search that took ``n_steps`` and had this ``ending``."""
    while ending != Ending.RECEDED:
        jump = best_jump(search.smooth.design, penalty.penalty, search.coef[:, None])  # type: ignore[arg-type]
        if not jump.gain[0] > max(stop.gap, 16 * stop.eps):
            break
        if n_steps >= stop.most_steps:
            return n_steps, Ending.OUT_OF_STEPS
        search.start_at(np.array(jump.coef[:, 0]))
        left = stop._replace(most_steps=stop.most_steps - n_steps - 1)
        more, ending = search.minimise(penalty, left)
        n_steps += more + 1
    return n_steps, ending
