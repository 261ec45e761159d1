"""A structured problem whose Newton steps can be factorised, by the method of the host's
``hinged_newton``. Each kind of step stands in one loop, so that it is compiled once."""

from functools import partial

import jax
from jax import Array

from jaxreg.backend.control import if_any, while_loop
from jaxreg.backend.way import xp
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured import polishing
from jaxreg.search.structured.interior_point import N_STAGES, Barrier, Iterate
from jaxreg.search.structured.outcome import Outcome, Searched
from jaxreg.search.structured.polishing import FACE_STEPS, WARM_STEPS, Polishing
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.saddle import Method

_State = tuple[Iterate, Polishing, Array]


def search(lane: Lane, near: Point, goal: Goal, method: Method) -> Searched:
    """Stage 0 starts from a fit that is ``near``, and is skipped if that is all zeros."""
    barrier, first_stage = Barrier.of(lane), xp.all(near.coef == 0).astype(xp.int32)

    def polish(most: Array, state: Polishing) -> Polishing:
        state, check = polishing.checked(lane, state, goal.tol)
        step = partial(polishing.stepped, lane, state, check, method)
        is_live = ~state.is_done & (state.n_checks <= most)
        after = if_any(is_live, step, state)  # which a batch takes if any member needs it
        return after._replace(recedes=xp.where(is_live, after.recedes, state.recedes))

    def one_stage(state: _State) -> _State:
        at, before, stage = state
        at = while_loop(
            lambda at: at.needs_step(stage, goal.max_iter) & (stage > 0),
            lambda at: barrier.step(at, method),
            at,
        )
        point, is_at_kink = jax.tree.map(
            partial(xp.where, stage > 0), barrier.vertex(at), polishing.on_its_face(lane, near)
        )
        most = xp.where(stage > 0, FACE_STEPS, WARM_STEPS).astype(xp.int32)
        most = xp.where(at.is_infeasible, 0, xp.minimum(goal.max_iter - at.n_steps, most))
        start = Polishing.at(point, is_at_kink, before.best, at.jitter)
        end = while_loop(lambda s: ~s.is_done & (s.n_checks <= most), partial(polish, most), start)
        return at._replace(n_steps=at.n_steps + end.n_checks - 1), end, stage + 1

    def is_live(state: _State) -> Array:
        at, polished, stage = state
        has_steps = (at.n_steps < goal.max_iter) | (stage == first_stage)
        return ~polished.is_done & ~at.is_stuck & has_steps & (stage <= N_STAGES)

    point, is_at_kink = barrier.vertex(first := barrier.start())
    blank = Polishing.at(point, is_at_kink, Outcome.unproved(point), first.jitter)
    at, end, _ = while_loop(is_live, one_stage, (first, blank, first_stage))
    return Searched(end.best, at.n_steps, at.is_infeasible, at.recedes | end.recedes)
