"""ISTA and FISTA over all features, every lane from its own start."""

from functools import partial
from typing import Any

import numpy as np

from jaxreg.certificate.gap import certify
from jaxreg.search.host.goals import Ending, Found
from jaxreg.search.host.momentum import take_steps
from jaxreg.solvers.momentum import FISTA, ISTA
from jaxreg.solvers.proximal import PATIENCE, STEPS_PER_CERTIFICATE, STEPS_PER_CHECK, Descent


def search_by_gradients(
    design: Any, penalty: Any, found: Found, tol: float, most_steps: int, momentum: bool
) -> None:
    """Improves ``found``. These methods have no better test for stopping than the gap itself."""
    coef, unknown = np.ascontiguousarray(found.coef.T), found.sensitivity
    steepest, ceiling = design.curvature_range(coef)
    state: Any = Descent.at_rest(coef.shape, coef.dtype, steepest, np.zeros_like(steepest))
    best_gap, best_objective, idle = unknown, unknown, np.zeros(len(unknown), int)
    is_live, lowest = np.ones(len(unknown), bool), unknown
    while True:
        now: Any = certify(design, penalty, coef, unknown)  # type: ignore[arg-type]
        has_gained = (now.gap < 0.9 * best_gap) | (now.objective < best_objective - now.noise)
        best_gap = np.where(has_gained, np.minimum(now.gap, best_gap), best_gap)
        best_objective = np.where(has_gained, now.objective, best_objective)
        idle = np.where(has_gained, 0, idle + 1)
        is_reached = now.gap <= now.allowed_gap(tol, design.total)
        # Momentum can be climbing when the steps run out, so the lowest point is kept.
        is_kept = is_live & (is_reached | (now.objective <= lowest))
        found.coef[is_kept], lowest = coef.T[is_kept], np.fmin(lowest, now.objective)
        has_stalled = (idle >= PATIENCE) | ~np.isfinite(now.gap)
        ending = np.where(has_stalled, Ending.STALLED, Ending.OUT_OF_STEPS)
        found.ending[is_live] = np.where(is_reached, Ending.REACHED, ending)[is_live]
        is_live &= ~is_reached & ~has_stalled & (state.steps < most_steps)
        if not is_live.any():
            found.n_steps[:] = state.steps
            return

        limit = np.minimum(state.steps + STEPS_PER_CERTIFICATE, most_steps) * is_live
        base = penalty.around(coef, now.neg_grad, coef.dtype, True)
        product, state = partial(design.fall_in_neg_grad, coef, now.neg_grad), state.rebased()
        while (count := np.clip(limit - state.steps, 0, STEPS_PER_CHECK)).any():
            state = take_steps(product, base, state, count, ceiling, FISTA if momentum else ISTA)
        coef = np.where(is_live, design.settled(base.moved(state.point.move)), coef)
