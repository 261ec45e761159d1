"""An active-set Newton method: exact answers, however ill-conditioned the support.

On a face, with signs fixed, the objective is quadratic and one solve finds its minimum. Features
that the step drives to zero or to a bound leave the face; once a whole step fits, features that
violate their optimality condition join it. The objective never rises.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.problem.batching import while_any
from jaxreg.problem.curved import CurvedDesign, Model
from jaxreg.problem.penalty import Penalty
from jaxreg.problem.products import probes
from jaxreg.problem.reductions import any_row, reduce_rows
from jaxreg.solvers.face import solve_on_faces
from jaxreg.solvers.rounds import Iterate, Round
from jaxreg.solvers.schedule import Schedule

STEPS_PER_ROUND = 40
_LONGER_STEPS = (1.0, 0.5, 0.2)


class _State(NamedTuple):
    iterate: Iterate
    pull: Array
    face: Array
    jitter: Array


def polish(
    design: Model,
    penalty: Penalty,
    now: Round,
    max_iter: Array | int,
    schedule: Schedule,
    capacities: Sequence[int],
) -> Iterate:
    """Solve the live lanes, as many at once as the schedule has memory for."""
    n_lanes = len(now.live)
    width = min(schedule.faces_at_once(design), n_lanes)
    limit = jnp.where(now.live, jnp.minimum(now.iterate.n_iter + STEPS_PER_ROUND, max_iter), 0)
    lanes = now.iterate, now.certificate.pull, now.certificate.noise, limit
    if width == n_lanes and not isinstance(design, CurvedDesign):
        return _solve(design, penalty, *lanes, capacities)

    def next_group(state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        iterate, waiting = state
        taken, group = lax.top_k(waiting.astype(jnp.float32), width)
        start, pull, noise, limit = jax.tree.map(lambda a: a[..., group], (iterate, *lanes[1:]))
        limit = jnp.where(taken > 0, limit, 0)
        own = design.alone(group) if isinstance(design, CurvedDesign) else design
        solved = _solve(own, penalty.lanes(group), start, pull, noise, limit, capacities)
        iterate = jax.tree.map(lambda whole, part: whole.at[..., group].set(part), iterate, solved)
        return iterate, waiting.at[group].set(False)

    return while_any(lambda state: state[1], next_group, (now.iterate, now.live))[0]


def _solve(
    design: Model,
    penalty: Penalty,
    start: Iterate,
    pull: Array,
    noise: Array,
    limit: Array,
    capacities: Sequence[int],
) -> Iterate:
    shape, dtype, eps = pull.shape, pull.dtype, jnp.finfo(pull.dtype).eps
    l2 = jnp.broadcast_to(jnp.asarray(penalty.l2, dtype), shape)
    probe = jnp.broadcast_to(probes(shape[0], 2, dtype)[:, None, :], (*shape, 2))

    def violation_at(coef: Array, pull: Array) -> Array:
        return pull - penalty.nearest_subgradient(coef, pull)

    def breaching(coef: Array, pull: Array) -> Array:
        return jnp.abs(violation_at(coef, pull)) > noise[None, :] / 4

    def widest_face(coef: Array, pull: Array) -> Array:
        return (penalty.smooth_at(coef) & (coef != 0)) | breaching(coef, pull)

    def live(state: _State) -> Array:
        return ~state.iterate.direct & (state.iterate.n_iter < limit)

    def one_step(state: _State) -> _State:
        coef, moving = state.iterate.coef, live(state)
        slope = violation_at(coef, state.pull)
        low, high = penalty.piece(coef, slope)
        face = state.face & moving[None, :] & (penalty.smooth_at(coef) | (slope != 0))
        slope = jnp.where(face, slope, 0)
        rhs = jnp.concatenate([slope[..., None], probe], axis=-1)
        solved = solve_on_faces(design, face, l2, state.jitter, rhs, capacities)
        direction = solved[..., 0]

        # Stopping at the first edge always descends. A longer step, clipped, often does better.
        edge = jnp.where(direction > 0, high, low)
        room = jnp.where(direction == 0, jnp.inf, (edge - coef) / direction)
        softness, crowding = reduce_rows(
            sums=[(solved[..., 1] * probe[..., 0] + solved[..., 2] * probe[..., 1]) / 2],
            maxima=[1 / jnp.abs(room)],
        )
        first_edge = 1 / jnp.maximum(crowding, 1)
        lengths = jnp.stack([first_edge, *(jnp.full_like(noise, t) for t in _LONGER_STEPS)], -1)
        blocked = room[..., None] <= lengths[None] * (1 + 4 * eps)
        trials = jnp.where(
            blocked, edge[..., None], coef[..., None] + direction[..., None] * lengths[None]
        )
        moves = trials - coef[..., None]
        pushes = design.apply(moves.reshape(shape[0], -1)).reshape(moves.shape)
        curving = (pushes + l2[..., None] * moves) / 2
        rise, fall = reduce_rows(sums=[moves * curving, moves * slope[..., None]])
        gains = fall - rise
        best = jnp.where(first_edge < 1, jnp.argmax(gains, axis=-1), 0)[None, :, None]
        failed = ~((softness >= 0) & (gains[:, 0] >= -noise * noise))
        new, push, blocked = (
            jnp.take_along_axis(a, best, -1)[..., 0] for a in (trials, pushes, blocked)
        )

        taken = (moving & ~failed)[None, :]
        new, pull = jnp.where(taken, new, coef), jnp.where(taken, state.pull - push, state.pull)
        whole = ~failed & (first_edge == 1)
        finished = whole & ~any_row(breaching(new, pull))
        iterate = Iterate(
            new,
            state.iterate.n_iter + moving,
            jnp.where(moving, jnp.where(finished, softness, jnp.inf), state.iterate.softness),
            jnp.where(moving, finished, state.iterate.direct),
        )
        face = jnp.where(whole[None, :], widest_face(new, pull), face & ~(blocked & taken))
        return _State(iterate, pull, face, jnp.where(failed, 10, 1) * state.jitter)

    start = start._replace(direct=start.direct & (limit == 0))
    jitter = jnp.full_like(noise, 4 * eps)
    state = _State(start, pull, widest_face(start.coef, pull), jitter)
    return while_any(live, one_step, state).iterate
