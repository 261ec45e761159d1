"""An active-set Newton method: exact answers, however ill-conditioned the support.

On a face, with signs fixed, the objective is quadratic and one solve finds its minimum. Features
that the step drives to zero or to a bound leave the face; once a whole step fits, features that
violate their optimality condition join it. Only rounding can raise the objective.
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
_CANCELLED = 30  # the same for each feature, where the jitter alone would give 2
_LONGER_STEPS = (1.0, 0.5, 0.2)  # shares of a whole step, tried beyond the first edge
_CURVED_STEPS = (1.0, 0.4, 0.1, 3.0)  # the same, where the quadratic model is not exact
_UNMOVED = 1e-3  # of the way to an edge
_NEARLY = 0.7  # of the best trial's gain, for which a Newton step is preferred
_GRADIENT_STEPS = (1 / 4, 1 / 64)  # which gain something where that model misleads


class _State(NamedTuple):
    iterate: Iterate
    neg_grad: Array
    face: Array
    jitter: Array
    indefinite: Array  # the last Hessian was, so the next leaves out the penalty's concavity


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

    others = _CURVED_STEPS if penalty.is_curved else _LONGER_STEPS

    def violation_at(coef: Array, neg_grad: Array) -> Array:
        return neg_grad - penalty.nearest_subgradient(coef, neg_grad)

    def breaching(coef: Array, neg_grad: Array, allowed: Array) -> Array:
        # Without the second part, each step along a flat direction would call for a longer one.
        level = allowed + 2 * eps * xp.sqrt(reduce_rows(sums=[(coef - start.coef) ** 2])[0])
        return xp.abs(violation_at(coef, neg_grad)) > level[None, :]

    def widest_face(coef: Array, in_breach: Array) -> Array:
        return (penalty.smooth_at(coef) & (coef != 0)) | in_breach

    def live(state: _State) -> Array:
        return ~state.iterate.direct & (state.iterate.n_iter < limit)

    def one_step(state: _State) -> _State:
        coef, moving = state.iterate.coef, live(state)
        breach = violation_at(coef, state.neg_grad)
        face = state.face & moving[None, :] & (penalty.smooth_at(coef) | (breach != 0))
        slope = xp.where(face, breach, 0)
        rhs = xp.concatenate([slope[..., None], probe], axis=-1)
        bend = penalty.hessian(coef, slope)
        if not penalty.is_convex:
            convex = xp.maximum(bend.diagonal, 0)
            bend = bend._replace(
                diagonal=xp.where(state.indefinite[None, :], convex, bend.diagonal)
            )
        solved = solve_on_faces(
            design, face, bend, state.jitter, rhs, capacities, penalty.is_convex
        )
        direction = solved[..., 0]

        # Stopping at the first edge always descends. A longer step, clipped, often does better.
        room, edge = penalty.room(coef, breach, direction)
        sensitivity, size, crowding = reduce_rows(
            sums=[(solved[..., 1] * probe[..., 0] + solved[..., 2] * probe[..., 1]) / 2, face],
            maxima=[1 / xp.abs(room)],
        )
        if penalty.is_convex:  # then only rounding can have cancelled the jitter
            is_cancelled = sensitivity * state.jitter > _CANCELLED * size
            sensitivity = xp.where(is_cancelled, xp.nan, sensitivity)
        raised = sensitivity * state.jitter > _SINGULAR
        first_edge = 1 / xp.maximum(crowding, 1)
        lengths = xp.stack([first_edge, *(xp.full_like(noise, t) for t in others)], -1)
        blocked = room[..., None] <= lengths[None] * (1 + 4 * eps)
        trials = xp.where(
            blocked, edge[..., None], coef[..., None] + direction[..., None] * lengths[None]
        )
        if penalty.is_curved:
            trials, blocked = _with_gradient_steps(penalty, coef, state.neg_grad, trials, blocked)
        moves = trials - coef[..., None]
        pushes = design.apply(moves.reshape(shape[0], -1)).reshape(moves.shape)
        if penalty.is_curved:
            best, failed = _best_trial(penalty, coef, state.neg_grad, trials, pushes, noise)
            whole = (best == 0) & (first_edge == 1) & (sensitivity >= 0)
        else:
            curving = (pushes + penalty.slope_change(coef, trials)) / 2
            rise, fall = reduce_rows(sums=[moves * curving, moves * slope[..., None]])
            gains = fall - rise
            best = xp.where(first_edge < 1, xp.argmax(gains, axis=-1), 0)
            failed = ~((sensitivity >= 0) & (gains[:, 0] >= -noise * noise))
            whole = first_edge == 1
        new, push, blocked = (
            xp.take_along_axis(a, best[None, :, None], -1)[..., 0]
            for a in (trials, pushes, blocked)
        )

        if design.holds_gram and penalty.is_convex and not penalty.is_curved:
            # Its rounding can bend a flat direction down. Descent would run off: go to the crest.
            back = fall[:, 0] / (2 * rise[:, 0])
            is_crest = raised & (rise[:, 0] < 0) & (back < 0) & (crowding * -back < _UNMOVED)
            new = xp.where(is_crest[None, :], penalty.clip(coef + back[None, :] * direction), new)
            push = xp.where(is_crest, back, 1)[None, :] * push

        taken = (moving & ~failed)[None, :]
        new, neg_grad = (
            xp.where(taken, new, coef),
            xp.where(taken, state.neg_grad - push, state.neg_grad),
        )
        whole = whole & ~failed
        # No step removes the rounding along a flat direction, so ask what the certificate does.
        in_breach = breaching(new, neg_grad, xp.where(raised, noise, noise / 4))
        finished = whole & ~any_row(in_breach)
        # A face that is singular but for a raised jitter must not pass for a stiff one.
        sensitivity = xp.where(raised, sensitivity * state.jitter / (_JITTER * eps), sensitivity)
        iterate = Iterate(
            new,
            state.iterate.n_iter + moving,
            xp.where(moving, xp.where(finished, sensitivity, xp.inf), state.iterate.sensitivity),
            xp.where(moving, finished, state.iterate.direct),
        )
        # A step that met no edge may have changed any group's standing.
        renewed = whole | (~any_row(blocked & face) if penalty.is_curved else False)
        face = xp.where(renewed[None, :], widest_face(new, in_breach), face & ~(blocked & taken))
        indefinite = ~(sensitivity >= 0) & ~state.indefinite & (not penalty.is_convex)
        singular = (failed | ~(sensitivity >= 0)) & ~indefinite
        jitter = xp.where(singular, 10 * state.jitter, state.jitter)
        return _State(iterate, neg_grad, face, jitter, indefinite)

    start = start._replace(direct=start.direct & (limit == 0))
    jitter = xp.full_like(noise, first_jitter)
    face = widest_face(start.coef, breaching(start.coef, neg_grad, noise / 4))
    state = _State(start, neg_grad, face, jitter, limit < 0)
    return while_any(live, one_step, state).iterate


def _with_gradient_steps(
    penalty: Penalty, coef: Array, neg_grad: Array, trials: Array, blocked: Array
) -> tuple[Array, Array]:
    steps = (xp.full_like(coef[:1], step) for step in _GRADIENT_STEPS)
    more = xp.stack([penalty.clip(penalty.prox(coef + t * neg_grad, t, coef)) for t in steps], -1)
    unblocked = xp.zeros(more.shape, bool)
    return xp.concatenate([trials, more], -1), xp.concatenate([blocked, unblocked], -1)


def _best_trial(
    penalty: Penalty, coef: Array, neg_grad: Array, trials: Array, pushes: Array, noise: Array
) -> tuple[Array, Array]:
    """By the true objective, and the first unless it is clearly beaten. Also whether all failed."""
    count, moves = trials.shape[-1], trials - coef[..., None]
    each = penalty.lanes(xp.repeat(xp.arange(coef.shape[1]), count))
    change = each.change(xp.repeat(coef, count, axis=1), trials.reshape(len(coef), -1))
    fall = moves * (neg_grad[..., None] - pushes / 2) - change.reshape(moves.shape)
    gains, distance = reduce_rows(sums=[fall, xp.abs(moves)])
    blur = noise * (noise + distance[:, 0] / 8)
    gains = xp.where(xp.isfinite(gains), gains, -xp.inf)
    top = xp.max(gains, axis=-1)
    is_first = gains[:, 0] + blur >= xp.maximum(_NEARLY * top, 0)
    return xp.where(is_first, 0, xp.argmax(gains, axis=-1)), ~is_first & ~(top > 0)
