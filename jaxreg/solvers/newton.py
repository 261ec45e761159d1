"""An active-set Newton method: exact answers, however ill-conditioned the support.

On a face, with signs fixed, the objective is quadratic and one solve finds its minimum. Features
that the step drives to zero or to a bound leave the face; once a whole step fits, features that
violate their optimality condition join it. The objective never rises.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import room_for, while_any
from jaxreg.backend.indexing import put, top_k
from jaxreg.backend.products import probes
from jaxreg.backend.reductions import any_row, reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Hessian
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.face import solve_on_faces
from jaxreg.solvers.rounds import Iterate, Round
from jaxreg.solvers.schedule import Schedule

STEPS_PER_ROUND = 40  # then a certificate replaces the gradient, whose updates gather rounding
_JITTER = 4  # times eps, at first: about the rounding in a Gram matrix
_SINGULAR = 0.04  # sensitivity times jitter, from which the jitter may be all the curvature
_LONGER_STEPS = (1.0, 0.5, 0.2)  # shares of a whole step, tried beyond the first edge


class _State(NamedTuple):
    iterate: Iterate
    neg_grad: Array
    face: Array
    jitter: Array


def polish(
    design: Hessian,
    penalty: Penalty,
    now: Round,
    max_iter: Array | int,
    schedule: Schedule,
    capacities: Sequence[int],
) -> Iterate:
    """Solve the live lanes, as many at once as the schedule has memory for."""
    n_lanes = len(now.live)
    width = room_for(xp.sum(now.live), min(schedule.faces_at_once(design), n_lanes))
    limit = xp.where(now.live, xp.minimum(now.iterate.n_iter + STEPS_PER_ROUND, max_iter), 0)
    lanes = now.iterate, now.certificate.neg_grad, now.certificate.noise, limit
    # Along a flat direction a step is rounding over jitter, and many such steps would run off.
    eps = xp.finfo(now.iterate.coef.dtype).eps
    jitter = eps**0.75 if design.is_often_singular else _JITTER * eps
    if width == n_lanes and not design.differs_by_lane:
        return _solve(design, penalty, *lanes, capacities, jitter)

    def next_group(state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        iterate, waiting = state
        taken, group = top_k(waiting.astype(xp.float32), width)
        start, neg_grad, noise, limit = jax.tree.map(lambda a: a[..., group], (iterate, *lanes[1:]))
        limit = xp.where(taken > 0, limit, 0)
        own = design.alone(group)
        solved = _solve(
            own, penalty.lanes(group), start, neg_grad, noise, limit, capacities, jitter
        )
        iterate = jax.tree.map(lambda whole, part: put(whole, (..., group), part), iterate, solved)
        return iterate, put(waiting, group, False)

    return while_any(lambda state: state[1], next_group, (now.iterate, now.live))[0]


def _solve(
    design: Hessian,
    penalty: Penalty,
    start: Iterate,
    neg_grad: Array,
    noise: Array,
    limit: Array,
    capacities: Sequence[int],
    first_jitter: float,
) -> Iterate:
    shape, dtype, eps = neg_grad.shape, neg_grad.dtype, xp.finfo(neg_grad.dtype).eps
    probe = xp.broadcast_to(probes(shape[0], 2, dtype)[:, None, :], (*shape, 2))

    def violation_at(coef: Array, neg_grad: Array) -> Array:
        return neg_grad - penalty.nearest_subgradient(coef, neg_grad)

    def breaching(coef: Array, neg_grad: Array) -> Array:
        # Without the second part, each step along a flat direction would call for a longer one.
        level = noise / 4 + 2 * eps * xp.sqrt(reduce_rows(sums=[(coef - start.coef) ** 2])[0])
        return xp.abs(violation_at(coef, neg_grad)) > level[None, :]

    def widest_face(coef: Array, in_breach: Array) -> Array:
        return (penalty.smooth_at(coef) & (coef != 0)) | in_breach

    def live(state: _State) -> Array:
        return ~state.iterate.direct & (state.iterate.n_iter < limit)

    def one_step(state: _State) -> _State:
        coef, moving = state.iterate.coef, live(state)
        slope = violation_at(coef, state.neg_grad)
        low, high = penalty.piece(coef, slope)
        face = state.face & moving[None, :] & (penalty.smooth_at(coef) | (slope != 0))
        slope = xp.where(face, slope, 0)
        rhs = xp.concatenate([slope[..., None], probe], axis=-1)
        solved = solve_on_faces(
            design, face, penalty.curvature(coef), state.jitter, rhs, capacities
        )
        direction = solved[..., 0]

        # Stopping at the first edge always descends. A longer step, clipped, often does better.
        edge = xp.where(direction > 0, high, low)
        room = xp.where(direction == 0, xp.inf, (edge - coef) / direction)
        sensitivity, crowding = reduce_rows(
            sums=[(solved[..., 1] * probe[..., 0] + solved[..., 2] * probe[..., 1]) / 2],
            maxima=[1 / xp.abs(room)],
        )
        first_edge = 1 / xp.maximum(crowding, 1)
        lengths = xp.stack([first_edge, *(xp.full_like(noise, t) for t in _LONGER_STEPS)], -1)
        blocked = room[..., None] <= lengths[None] * (1 + 4 * eps)
        trials = xp.where(
            blocked, edge[..., None], coef[..., None] + direction[..., None] * lengths[None]
        )
        moves = trials - coef[..., None]
        pushes = design.apply(moves.reshape(shape[0], -1)).reshape(moves.shape)
        curving = (pushes + penalty.slope_change(coef, trials)) / 2
        rise, fall = reduce_rows(sums=[moves * curving, moves * slope[..., None]])
        gains = fall - rise
        best = xp.where(first_edge < 1, xp.argmax(gains, axis=-1), 0)[None, :, None]
        failed = ~((sensitivity >= 0) & (gains[:, 0] >= -noise * noise))
        new, push, blocked = (
            xp.take_along_axis(a, best, -1)[..., 0] for a in (trials, pushes, blocked)
        )

        taken = (moving & ~failed)[None, :]
        new, neg_grad = (
            xp.where(taken, new, coef),
            xp.where(taken, state.neg_grad - push, state.neg_grad),
        )
        whole = ~failed & (first_edge == 1)
        in_breach = breaching(new, neg_grad)
        finished = whole & ~any_row(in_breach)
        # A face that is singular but for a raised jitter must not pass for a stiff one.
        raised = sensitivity * state.jitter > _SINGULAR
        sensitivity = xp.where(raised, sensitivity * state.jitter / (_JITTER * eps), sensitivity)
        iterate = Iterate(
            new,
            state.iterate.n_iter + moving,
            xp.where(moving, xp.where(finished, sensitivity, xp.inf), state.iterate.sensitivity),
            xp.where(moving, finished, state.iterate.direct),
        )
        face = xp.where(whole[None, :], widest_face(new, in_breach), face & ~(blocked & taken))
        return _State(iterate, neg_grad, face, xp.where(failed, 10 * state.jitter, state.jitter))

    start = start._replace(direct=start.direct & (limit == 0))
    jitter = xp.full_like(noise, first_jitter)
    state = _State(
        start, neg_grad, widest_face(start.coef, breaching(start.coef, neg_grad)), jitter
    )
    return while_any(live, one_step, state).iterate
