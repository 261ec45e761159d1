"""The search for a problem whose Newton steps can be factorised.

Interior-point steps show which coefficients and rows are at their kinks. Newton steps on that face
then make the zeros, the ties and the constraints exact. If they do not settle, the interior-point
steps go on to a smaller error. On a path, Newton steps are first tried from the last lam's face.
"""

from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import if_any, while_loop
from jaxreg.backend.way import xp
from jaxreg.certificate.hinged import certify_hinged
from jaxreg.problem.hinges import Hinges
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured.face import Face, newton_step
from jaxreg.search.structured.interior_point import Barrier, Iterate
from jaxreg.search.structured.outcome import Outcome, Searched
from jaxreg.search.structured.ties import with_ties
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.saddle import Method

_N_STAGES = 4
_FACE_STEPS = 6  # in one stage
_WARM_STEPS = 4  # A face that takes more to settle is usually far from the last lam's.
_MOST_STEPS = 300  # Interior-point steps that have not converged by then never do.


class _Polishing(NamedTuple):
    point: Point
    is_at_kink: Array
    best: Outcome
    n_steps: Array
    jitter: Array
    is_settled: Array  # whether a short Newton step led here, and left the face as it was
    is_done: Array
    recedes: Array


def search(lane: Lane, near: Point, goal: Goal, method: Method) -> Searched:
    """Stage 0 starts from a fit that is ``near``, and is skipped if that is all zeros."""
    barrier, eps = Barrier.of(lane), xp.finfo(lane.hinges.level.dtype).eps

    def stage(state: tuple[Iterate, _Polishing, Array]) -> tuple[Iterate, _Polishing, Array]:
        at, before, number = state
        # Stage 1 ends near the root of rounding, where the face is usually plain to see.
        error = eps ** (0.15 + 0.3 * number.astype(at.error.dtype))
        at = barrier.run(at, method, error, xp.minimum(goal.max_iter, _MOST_STEPS) * (number > 0))
        point, is_at_kink = jax.tree.map(
            partial(xp.where, number > 0), barrier.vertex(at), _on_its_face(lane, near)
        )
        start = before._replace(point=point, is_at_kink=is_at_kink, n_steps=xp.int32(0))
        start = start._replace(is_settled=never, jitter=at.jitter, recedes=never)
        most = xp.where(number > 0, _FACE_STEPS, _WARM_STEPS).astype(xp.int32)
        most = xp.where(at.is_infeasible, 0, xp.minimum(goal.max_iter - at.n_steps, most))
        end = while_loop(
            lambda s: ~s.is_done & (s.n_steps <= most),
            partial(_polish, lane, goal, method, most),
            start,
        )
        return at._replace(n_steps=at.n_steps + end.n_steps - 1), end, number + 1

    def is_live(state: tuple[Iterate, _Polishing, Array]) -> Array:
        at, polished, number = state
        has_steps = (at.n_steps < goal.max_iter) | (number == first_stage)
        return ~polished.is_done & ~at.is_stuck & has_steps & (number <= _N_STAGES)

    first_stage = xp.all(near.coef == 0).astype(xp.int32)
    first, never = barrier.start(), xp.zeros((), bool)
    point, is_at_kink = barrier.vertex(first)
    blank = _Polishing(
        point=point,
        is_at_kink=is_at_kink,
        best=Outcome.unproved(point),
        n_steps=first.n_steps,
        jitter=first.jitter,
        is_settled=never,
        is_done=never,
        recedes=never,
    )
    at, end, _ = while_loop(is_live, stage, (first, blank, first_stage))
    return Searched(end.best, at.n_steps, at.is_infeasible, at.recedes | end.recedes)


def _on_its_face(lane: Lane, point: Point) -> tuple[Point, Array]:
    """Another lam's fit with multipliers that suit this one, and the rows at their kinks."""
    hinges, coef = lane.hinges, lane.penalty.clip(point.coef)
    excess = hinges.excess(coef)
    is_at_kink = _is_within_rounding(hinges, coef) | xp.isinf(hinges.steepest(excess))
    multipliers = xp.clip(point.multipliers, hinges.low, hinges.high)
    return Point(coef, xp.where(is_at_kink, multipliers, hinges.steepest(excess))), is_at_kink


def _is_within_rounding(hinges: Hinges, coef: Array) -> Array:
    """Whether each row is at its kink, to within rounding."""
    return (xp.abs(hinges.excess(coef)) <= hinges.rounding(coef)) & ~hinges.is_absent


def _polish(lane: Lane, goal: Goal, method: Method, most: Array, state: _Polishing) -> _Polishing:
    """Certify the point, and unless that ends the search, take a Newton step from it."""
    penalty, hinges = lane.penalty, lane.hinges
    is_tied = state.is_at_kink | _is_within_rounding(hinges, state.point.coef)
    point = state.point._replace(coef=with_ties(lane, state.point.coef, is_tied))
    proof = certify_hinged(lane, point)
    found = Outcome.of(point, proof, goal.tol)
    violation = proof.neg_grad - penalty.nearest_subgradient(point.coef, proof.neg_grad)
    is_smooth = penalty.smooth_at(point.coef)
    # Before the first step, the gradient still shows the jump from the interior to the face.
    enters = ~is_smooth & (xp.abs(violation) > proof.noise[None, :]) & (state.n_steps > 0)
    is_done = found.passes & state.is_settled & ~xp.any(enters)
    best = found.or_else(
        is_done | (found.gap < state.best.gap) | xp.isinf(state.best.objective), state.best
    )
    state = state._replace(point=point, best=best, is_done=is_done, n_steps=state.n_steps + 1)

    def stepped() -> _Polishing:
        side = xp.sign(xp.where(point.coef == 0, violation, point.coef))
        face = Face((is_smooth | enters) & lane.is_used, side, state.is_at_kink)
        step = newton_step(lane, face, point, method, state.jitter)
        (coef, multipliers), eps = step.point, xp.finfo(side.dtype).eps
        low, high = penalty.piece(point.coef, violation)
        rounding = 4 * eps * xp.max(xp.abs(coef))
        ended = xp.where(coef <= low + rounding, low, xp.where(coef >= high - rounding, high, coef))
        coef = xp.where(face.is_free, ended, point.coef)
        has_stopped = xp.any(face.is_free & ~penalty.smooth_at(coef))

        limited, excess = xp.clip(multipliers, hinges.low, hinges.high), hinges.excess(coef)
        is_released = xp.abs(multipliers - limited) > proof.noise[None, :]
        on_own_side = xp.where(hinges.is_nearer_high(point.multipliers), excess, -excess)
        # A released row must truly cross its kink to rejoin the face, or at lam_max it would cycle.
        has_crossed = (on_own_side < -hinges.rounding(coef)) & ~hinges.is_absent
        is_at_kink = xp.where(state.is_at_kink, ~is_released, has_crossed)
        is_sound = xp.isfinite(xp.sum(step.point.coef) + xp.sum(multipliers))
        has_changed = has_stopped | xp.any(is_at_kink != state.is_at_kink)
        return state._replace(
            point=Point(
                xp.where(is_sound, coef, point.coef), xp.where(is_sound, limited, point.multipliers)
            ),
            is_at_kink=xp.where(is_sound, is_at_kink, state.is_at_kink),
            jitter=xp.where(is_sound, state.jitter, 10 * state.jitter),
            is_settled=is_sound & ~has_changed & ~step.is_long,
            recedes=xp.where(is_sound, step.recedes, state.recedes),
        )

    return if_any(~is_done & (state.n_steps <= most), stepped, state)
