"""An active-set Newton method, which gives exact answers however ill-conditioned the support is.

On a face, with the signs fixed, the objective is quadratic and one solve finds its minimum.
Features that the step drives to zero or to a bound leave the face. Once a whole step fits, the
features that violate their optimality condition join it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
from jax import Array, lax

from jaxreg.backend.control import if_any
from jaxreg.backend.indexing import put, take, top_k
from jaxreg.backend.packing import while_packed
from jaxreg.backend.products import inverse_trace, probes
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Hessian
from jaxreg.penalties.interface import Penalty
from jaxreg.search.compiled.rounds import Iterate, Round
from jaxreg.search.compiled.trials import Step, best_step
from jaxreg.solvers.face import solve_on_faces
from jaxreg.solvers.schedule import Schedule

STEPS_PER_ROUND = 40  # Then a certificate replaces the gradient, whose updates gather rounding.
_JITTER = 4  # times eps: about the rounding in a Gram matrix, and so the first jitter
_SINGULAR = 0.04  # sensitivity times jitter, from which the jitter may be all the curvature
_CANCELLED = 30  # times the face's size: a larger sensitivity times jitter means a failed factor


class _Lanes(NamedTuple):
    iterate: Iterate
    neg_grad: Array
    noise: Array
    is_live: Array
    origin: Array | None  # where `neg_grad` was taken, unless that is at the iterate


class _State(NamedTuple):
    iterate: Iterate
    neg_grad: Array
    limit: Array  # on `n_iter`
    noise: Array
    jitter: Array  # added to the Hessian's diagonal, so that a singular face factorises
    was_indefinite: Array  # The next Hessian then leaves out the penalty's concavity.
    face: Array | None = None

    @property
    def is_live(self) -> Array:
        return ~self.iterate.is_solved & (self.iterate.n_iter < self.limit)


def polish(
    hessian: Hessian,
    penalty: Penalty,
    now: Round,
    max_iter: Array,
    schedule: Schedule,
    capacities: Sequence[int],
    start: Iterate | None = None,
) -> Iterate:
    """Solve the live lanes, as many at once as the schedule has memory for.

    ``start`` is where gradient steps have led from ``now``, if any were taken.
    """
    solve = partial(polish_live, hessian, penalty, now, max_iter, schedule, capacities, start)
    if hessian.holds_gram or (len(now.is_live) > 1 and hessian.differs_by_lane):
        return solve()
    # Every step would make the same Gram matrix, so XLA makes it first, even if none is taken.
    return if_any(now.is_live, solve, start or now.iterate)


def polish_live(
    hessian: Hessian,
    penalty: Penalty,
    now: Round,
    max_iter: Array,
    schedule: Schedule,
    capacities: Sequence[int],
    start: Iterate | None,
) -> Iterate:
    """:func:`polish`, for a caller that knows some lane to be live."""
    n_lanes, eps = len(now.is_live), xp.finfo(now.neg_grad.dtype).eps
    width = min(schedule.faces_at_once(hessian), n_lanes)
    # Along a flat direction a step is rounding over jitter, and many such steps would run off.
    jitter = eps**0.75 if hessian.has_corner else _JITTER * eps

    def solve(hessian: Hessian, penalty: Penalty, lanes: _Lanes, max_iter: Array) -> Iterate:
        iterate, neg_grad, noise, is_live, origin = lanes
        if origin is not None:
            neg_grad = neg_grad - hessian.apply(iterate.coef - origin)
        iterate = iterate._replace(is_solved=iterate.is_solved & ~is_live)
        limit = xp.minimum(iterate.n_iter + STEPS_PER_ROUND, max_iter) * is_live
        jitters, never = xp.full_like(noise, jitter), xp.zeros_like(is_live)
        first = _State(iterate, neg_grad, limit, noise, jitters, never)
        return _minimise(hessian, penalty, first, capacities)

    def next_group(state: tuple, penalty: Penalty) -> tuple:
        iterate, noise, is_waiting = state
        group = top_k(is_waiting.astype(xp.float32), width)[1]
        own = lanes._replace(iterate=iterate, noise=noise, is_live=is_waiting)
        own = jax.tree.map(lambda array: take(array.T, group).T, own)
        solved = solve(hessian.alone(group), penalty.lanes(group), own, max_iter)
        slot = xp.zeros(n_lanes, group.dtype)
        slot = slot if width == 1 else put(slot, group, xp.arange(width, dtype=group.dtype))
        is_taken = take(group, slot) == xp.arange(n_lanes, dtype=group.dtype)
        numbers = (
            xp.where(is_taken, take(new, slot), old)
            for new, old in zip(solved[1:], iterate[1:], strict=True)
        )
        if width == 1:
            coef = lax.dynamic_update_slice_in_dim(iterate.coef, solved.coef, group[0], axis=1)
        else:
            coef = put(iterate.coef, (..., group), solved.coef, unique=True)
        return Iterate(coef, *numbers), noise, is_waiting & ~is_taken

    origin = None if start is None else now.iterate.coef
    lanes = _Lanes(start or now.iterate, now.neg_grad, now.aim.noise, now.is_live, origin)
    if width == n_lanes and not hessian.differs_by_lane:
        return solve(hessian, penalty, lanes, max_iter)
    first = lanes.iterate, lanes.noise, lanes.is_live
    return while_packed(lambda state: state[2], next_group, first, penalty)[0]


def _minimise(
    hessian: Hessian, penalty: Penalty, start: _State, capacities: Sequence[int]
) -> Iterate:
    origin, eps = start.iterate.coef, xp.finfo(start.neg_grad.dtype).eps

    def violation_at(penalty: Penalty, coef: Array, neg_grad: Array) -> Array:
        return neg_grad - penalty.nearest_subgradient(coef, neg_grad)

    def widest_face(penalty: Penalty, coef: Array, violation: Array, allowed: Array) -> Array:
        return (penalty.smooth_at(coef) & (coef != 0)) | (xp.abs(violation) > allowed[None, :])

    def one_step(state: _State, penalty: Penalty) -> _State:
        (coef, n_iter, _, _), is_live = state.iterate, state.is_live
        assert state.face is not None
        violation = violation_at(penalty, coef, state.neg_grad)
        face = state.face & is_live[None, :] & (penalty.smooth_at(coef) | (violation != 0))
        step, sensitivity = _newton_step(hessian, penalty, state, face, violation, capacities)
        is_singular = sensitivity * state.jitter > _SINGULAR
        best = best_step(hessian, penalty, step, state.noise, is_singular)

        has_failed = best.has_failed | ~(sensitivity >= 0)
        is_taken = (is_live & ~best.has_failed)[None, :]
        coef = xp.where(is_taken, best.coef, coef)
        neg_grad = xp.where(is_taken, state.neg_grad - best.hessian_product, state.neg_grad)

        # No step removes the rounding along a flat direction, which grows with the distance moved.
        violation = violation_at(penalty, coef, neg_grad)
        squares, worst = reduce_rows(sums=[(coef - origin) ** 2], maxima=[xp.abs(violation)])
        allowed = xp.where(is_singular, state.noise, state.noise / 4) + 2 * eps * xp.sqrt(squares)
        is_whole = best.is_whole & ~has_failed
        is_solved = is_whole & ~(worst > allowed)
        # A face that only a raised jitter keeps regular must not pass for a stiff one.
        sensitivity = sensitivity * xp.where(is_singular, state.jitter / (_JITTER * eps), 1)
        iterate = Iterate(
            coef,
            n_iter + is_live,
            xp.where(is_live, xp.where(is_solved, sensitivity, xp.inf), state.iterate.sensitivity),
            xp.where(is_live, is_solved, state.iterate.is_solved),
        )

        is_renewed = is_whole
        if penalty.is_curved:  # A step that met no edge may have changed any group's standing.
            is_renewed = is_whole | (reduce_rows(sums=[best.is_blocked & face])[0] == 0)
        narrower = face & ~(best.is_blocked & is_taken)
        face = xp.where(
            is_renewed[None, :], widest_face(penalty, coef, violation, allowed), narrower
        )
        is_indefinite = ~(sensitivity >= 0) & ~state.was_indefinite & (not penalty.is_convex)
        jitter = xp.where(has_failed & ~is_indefinite, 10 * state.jitter, state.jitter)
        return _State(iterate, neg_grad, state.limit, state.noise, jitter, is_indefinite, face)

    face = widest_face(
        penalty, origin, violation_at(penalty, origin, start.neg_grad), start.noise / 4
    )
    return while_packed(
        lambda state: state.is_live, one_step, start._replace(face=face), penalty
    ).iterate


def _newton_step(
    hessian: Hessian,
    penalty: Penalty,
    state: _State,
    face: Array,
    violation: Array,
    capacities: Sequence[int],
) -> tuple[Step, Array]:
    """Also the trace of the inverse Hessian, which two random vectors estimate. That is negative
    or NaN if the factorisation has failed."""
    coef, slope = state.iterate.coef, xp.where(face, violation, 0)
    probe = xp.broadcast_to(probes(len(coef), 2, coef.dtype)[:, None, :], (*coef.shape, 2))
    penalty_hessian = penalty.hessian(coef, slope)
    if not penalty.is_convex:
        least = xp.where(state.was_indefinite, 0, -xp.inf).astype(coef.dtype)
        penalty_hessian = penalty_hessian._replace(
            diagonal=xp.maximum(penalty_hessian.diagonal, least[None, :])
        )
    rhs = xp.concatenate([slope[..., None], probe], axis=-1)
    solved = solve_on_faces(
        hessian, face, penalty_hessian, state.jitter, rhs, capacities, penalty.is_convex
    )

    to_edge, edge = penalty.room(coef, violation, solved[..., 0])
    along, squares, size, inverse_first_edge = reduce_rows(
        sums=[
            solved[..., 1] * probe[..., 0] + solved[..., 2] * probe[..., 1],
            solved[..., 1] ** 2 + solved[..., 2] ** 2,
            face,
        ],
        maxima=[1 / xp.abs(to_edge)],
    )
    sensitivity = inverse_trace(along / 2, squares / 2)
    if penalty.is_dense:  # It has no edges, and saying so spares their kernels.
        to_edge, inverse_first_edge = xp.full_like(coef, xp.inf), xp.zeros_like(inverse_first_edge)
    if penalty.is_convex:  # Then only rounding can have cancelled the jitter.
        sensitivity = xp.where(sensitivity * state.jitter > _CANCELLED * size, xp.nan, sensitivity)
    step = Step(
        coef,
        state.neg_grad,
        slope,
        solved[..., 0],
        to_edge,
        edge,
        inverse_first_edge,
        sensitivity >= 0,
    )
    return step, sensitivity
