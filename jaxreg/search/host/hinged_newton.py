"""The search for a structured problem whose Newton steps can be factorised.

Interior-point steps show which coefficients and rows are at their kinks. Newton steps on that face
then make the zeros, the ties and the constraints exact. If they do not settle, the interior-point
steps go on to a smaller error. On a path, Newton steps are first tried from the last lam's face.
"""

import numpy as np

from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured import polishing
from jaxreg.search.structured.interior_point import N_STAGES, Barrier
from jaxreg.search.structured.outcome import Outcome, Searched
from jaxreg.search.structured.polishing import FACE_STEPS, WARM_STEPS, Polishing
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.saddle import Method


def search(lane: Lane, near: Point, goal: Goal, method: Method) -> Searched:
    """``near`` is another fit, or all zeros if there is none."""
    best, n_steps, max_iter = Outcome.unproved(near), 0, int(goal.max_iter)
    if near.coef.any():
        start = Polishing.at(*polishing.on_its_face(lane, near), best, near.coef.dtype.type(1))
        end, n_steps = _polish(lane, start, min(WARM_STEPS, max_iter), goal, method)
        if end.is_done or n_steps >= max_iter:
            return Searched.of(end.best, n_steps, recedes=end.recedes)
        best = end.best

    barrier = Barrier.of(lane)
    at = barrier.start()
    for stage in range(1, N_STAGES + 1):
        at = at._replace(n_steps=np.int32(n_steps))  # type: ignore[arg-type]
        while at.needs_step(stage, goal.max_iter):
            at = barrier.step(at, method)
        most = 0 if at.is_infeasible else min(FACE_STEPS, max_iter - int(at.n_steps))
        start = Polishing.at(*barrier.vertex(at), best, at.jitter)
        end, n_newton_steps = _polish(lane, start, most, goal, method)
        best, n_steps = end.best, int(at.n_steps) + n_newton_steps
        if end.is_done or at.is_stuck or n_steps >= max_iter:
            break
    return Searched.of(best, n_steps, at.is_infeasible, at.recedes | end.recedes)


def _polish(
    lane: Lane, state: Polishing, most_steps: int, goal: Goal, method: Method
) -> tuple[Polishing, int]:
    """Newton steps until the face settles. Also returns their number."""
    for n_steps in range(most_steps + 1):
        state, check = polishing.checked(lane, state, goal.tol)
        if state.is_done or n_steps == most_steps:
            break
        state = polishing.stepped(lane, state, check, method)
    return state, n_steps
