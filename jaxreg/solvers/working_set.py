"""The tuned engine for one block of lanes: descent on a working set, Newton where that is slow."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import (
    branch,
    if_any,
    in_turn,
    placeholder,
    with_capacity,
)
from jaxreg.backend.indexing import put, take, top_k
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Chain, Design, Hessian
from jaxreg.designs.sparse import SPARSE_COST
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers import newton
from jaxreg.solvers.momentum import FISTA, HEAVY_BALL, Method
from jaxreg.solvers.proximal import Descent, descend
from jaxreg.solvers.rounds import Forecast, Goal, Iterate, Round, Solution, run_rounds
from jaxreg.solvers.schedule import Schedule

_RELAXATION = 0.98  # of the steepest curvature in each round, so that steps can grow again
_CROWDED = 0.9  # of the room: a fuller working set could not take in new features
LONGEST_ROUND = 600  # steps, after which a certificate tells whether they still gain anything
_RESOLUTION = 30  # times the steps' eps: the share of a violation that they cannot remove


class _Ranking(NamedTuple):
    order: Array | None  # the features that matter most, first; None to take all as they come
    need: Array  # how many the working set should take
    held: Array  # how many are in some live lane's support


def solve(
    design: Design,
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    schedule: Schedule,
    forecast: Forecast | None = None,
) -> tuple[Solution, Array]:
    """Solve every lane from ``start``, and update the guess at the ``steepest`` curvature."""
    # Problems that each gather a working set share no work, and would only wait for each other.
    gathers = schedule.set_capacities(schedule.room(design))[0] < len(start.coef)
    gathers = gathers and not penalty.is_dense

    def one_round(now: Round, steepest: Array) -> tuple[Iterate, Array]:
        step, arguments = (
            partial(improve, schedule=schedule),
            (design, penalty, now, goal, steepest),
        )
        if gathers and not schedule.lockstep:
            return in_turn(now.live, step, arguments, (now.iterate, steepest))
        return step(*arguments)

    return run_rounds(design, penalty, start, goal, one_round, steepest, forecast=forecast)


def improve(
    design: Hessian, penalty: Penalty, now: Round, goal: Goal, steepest: Array, schedule: Schedule
) -> tuple[Iterate, Array]:
    """One round on a quadratic loss."""
    room, n_features = schedule.room(design), len(now.iterate.coef)
    sets, faces = schedule.set_capacities(room), schedule.face_capacities(design)
    steepest = xp.maximum(_RELAXATION * steepest, 1)
    advance = partial(_advance, design, penalty, now, goal, schedule, steepest)
    if not penalty.has_prox:
        return newton.polish(design, penalty, now, goal.max_iter, schedule, (n_features,)), steepest
    if penalty.is_dense:
        size = xp.float32(room if room == n_features else room / 2)
        return advance(_Ranking(None, size, size), (), (n_features,) * design.allows_newton)
    ranking = _rank(penalty, now, sets, schedule)
    within_room = partial(advance, ranking, sets, faces)

    def over_all_features() -> tuple[Iterate, Array]:
        # A lasso's support fits the room, bar ties and poor starts, which FISTA alone can
        # handle. Leaving Newton out saves a second of compiling.
        by_newton = design.allows_newton and (design.needs_newton or not penalty.is_sparse)
        size = xp.minimum(ranking.held, room / 2)
        return advance(_Ranking(None, size, size), (), (n_features,) * by_newton)

    if room == n_features:
        return within_room()
    return branch(ranking.held > _CROWDED * room, over_all_features, within_room)


def _advance(
    design: Hessian,
    penalty: Penalty,
    now: Round,
    goal: Goal,
    schedule: Schedule,
    steepest: Array,
    ranking: _Ranking,
    sets: Sequence[int],
    faces: Sequence[int],
) -> tuple[Iterate, Array]:
    """One round: descent for as long as Newton would have taken, then Newton for the rest."""
    easy = now._replace(live=now.live & ~now.stuck) if faces else now
    method = HEAVY_BALL if faces else FISTA  # Newton catches the lanes that heavy ball fails
    iterate, arrived, steepest = _descend(
        design, penalty, easy, goal, schedule, ranking, sets, steepest, method
    )
    hard = now.live & ~arrived

    def polish() -> Iterate:
        part, order, capacities = design, None, faces
        if ranking.order is not None and design.outgrown_by(len(ranking.order)):
            capacities = schedule.face_capacities(design, len(iterate.coef))
        elif ranking.order is not None and not design.holds_gram:
            part, order = design.subset(ranking.order), ranking.order
        coef = _take(iterate.coef, order)
        neg_grad = _take(now.certificate.neg_grad, order) - part.apply(
            coef - _take(now.iterate.coef, order)
        )
        left = Round(
            iterate._replace(coef=coef), now.certificate._replace(neg_grad=neg_grad), hard, hard
        )
        within = penalty if order is None else penalty.features(order)
        solve = partial(newton.polish, schedule=schedule, capacities=capacities)
        arguments = part, within, left, goal.max_iter
        if order is None and not schedule.lockstep:
            # Few problems of a batch get this far, and a CPU factorises them one by one anyway.
            return in_turn(hard, solve, arguments, iterate)
        solved = solve(*arguments)
        return solved._replace(coef=_put(iterate.coef, order, solved.coef))

    return if_any(hard, polish, iterate) if faces else iterate, steepest


def _descend(
    design: Hessian,
    penalty: Penalty,
    now: Round,
    goal: Goal,
    schedule: Schedule,
    ranking: _Ranking,
    sets: Sequence[int],
    steepest: Array,
    method: Method,
) -> tuple[Iterate, Array, Array]:
    """Descend on the working set within its budget, and return also which lanes need no Newton."""
    (order, need, held), certificate = ranking, now.certificate
    coef, neg_grad = _take(now.iterate.coef, order), _take(certificate.neg_grad, order)
    # A float32 copy of all the columns would be as large as X.
    gram = design.shared_gram
    single = schedule.float32_steps and (
        order is not None or gram is not None or design.repays_copy or not design.is_dense
    )
    step_dtype = np.dtype(np.float32) if single else coef.dtype
    product: Callable[[Array], Array] = design.apply
    inside: Array | bool = True
    if order is not None:
        product, capacity = _restrict(design, order, need, sets, step_dtype)
        penalty, inside = penalty.features(order), (xp.arange(len(coef)) < capacity)[:, None]
    elif gram is not None:
        product = Chain.of(gram, step_dtype).apply
    elif single:
        product = design.restricted(xp.arange(len(coef)), step_dtype).apply
    base = penalty.around(coef, neg_grad, step_dtype, inside)

    # A Newton step factorises the support, and multiplies by every feature that has room.
    newton_work, step_work = (
        held**3 + 4.0 * (sets or [0])[-1] ** 2,
        need**2 + schedule.smallest_set**2,
    )
    if not design.is_dense:
        step_work = xp.minimum(step_work, SPARSE_COST * design.matrix.size + 1.0)
    budget = schedule.newton_overhead + schedule.newton_cost * newton_work / step_work
    limit = xp.fmin(budget, LONGEST_ROUND).astype(xp.int32)
    limit = xp.minimum(limit, goal.max_iter - now.iterate.n_iter) * now.live
    # The gap falls in proportion to the violation, and the coefficients' error with it.
    allowed = certificate.allowed_gap(goal.tol, design.total)
    for_gap = allowed / xp.fmax(certificate.l1_norm, 2 * certificate.gap / certificate.violation)
    error = xp.where(certificate.largest > 0, goal.accuracy / 2 * certificate.largest, xp.inf)
    floor = xp.maximum(
        goal.reach * certificate.noise / 4,
        _RESOLUTION * xp.finfo(step_dtype).eps * certificate.violation,
    )
    if goal.forcing is not None:
        floor = xp.maximum(floor, goal.forcing * certificate.violation)

    def has_arrived(state: Descent) -> Array:
        target = xp.fmax(xp.fmin(for_gap, error * state.flattest), floor)
        return (state.steps > 0) & ~(state.violation > target)

    bound = design.curvature_bound
    end = descend(
        product,
        base,
        Descent.at_rest(coef.shape, step_dtype, steepest, certificate.violation),
        lambda state: xp.where(has_arrived(state), 0, limit - state.steps),
        ceiling=len(coef) if bound is None else bound.astype(step_dtype),
        steps_per_check=schedule.steps_per_check,
        method=method,
    )
    arrived, (move, push) = has_arrived(end), end.point
    if not penalty.is_convex:  # momentum can climb out of this minimum's basin, into a worse one
        rise = penalty.change(coef, base.moved(move)) - move * (neg_grad - push / 2)
        climbed = reduce_rows(sums=[rise])[0] > certificate.noise
        arrived, move = arrived & ~climbed, xp.where(climbed[None, :], 0, move)
    sensitivity = xp.where(arrived & (end.flattest < xp.inf), 1 / end.flattest, xp.inf)
    iterate = Iterate(
        _put(now.iterate.coef, order, base.moved(move)),
        now.iterate.n_iter + end.steps,
        xp.where(now.live, sensitivity, now.iterate.sensitivity),
        now.iterate.direct & ~now.live,
    )
    goes_on = now.live & (budget > LONGEST_ROUND) & (iterate.n_iter < budget) & (end.steps >= limit)
    return iterate, arrived | goes_on, end.steepest.astype(coef.dtype)


def _restrict(
    design: Hessian, order: Array, need: Array, sets: Sequence[int], dtype: DTypeLike
) -> tuple[Callable[[Array], Array], Array]:
    """The product with the Gram matrix of the first features in ``order``, and their number.

    Only the product depends on the capacity, so the descent is compiled once for them all.
    """

    def factors(capacity: int) -> Any:
        return design.restricted(order[:capacity], dtype)

    if len(sets) == 1:
        return factors(len(order)).apply, xp.int32(len(order))

    def gather(capacity: int) -> tuple[dict[int, Any], Array]:
        unused = placeholder(lambda: {size: factors(size) for size in sets})
        return unused | {capacity: factors(capacity)}, xp.int32(capacity)

    gathered, chosen = with_capacity(need, sets, gather)

    def product(direction: Array) -> Array:
        def at(capacity: int) -> Array:
            head = gathered[capacity].apply(direction[:capacity])
            return xp.pad(head, ((0, len(order) - capacity), (0, 0)))

        return with_capacity(need, sets, at)

    return product, chosen


def _rank(penalty: Penalty, now: Round, sets: Sequence[int], schedule: Schedule) -> _Ranking:
    """Order the features by how near they are to entering in any live lane."""
    coef, neg_grad = now.iterate.coef, now.certificate.neg_grad
    score = penalty.score(coef, neg_grad)
    score = xp.where(now.live[None, :], score, 0).astype(xp.float32).T
    score, used = reduce_rows(maxima=[score, xp.isinf(score)])
    held, near = reduce_rows(sums=[used, score > schedule.nearly_active])
    if sets[0] == len(coef):
        return _Ranking(None, xp.float32(len(coef)), held)
    # Far from the answer nearly every feature is in breach, so the set at most doubles.
    need = xp.minimum(xp.minimum(near, 2 * held + schedule.smallest_set // 2), sets[-1])
    return _Ranking(top_k(score, sets[-1])[1], need, held)


def _take(array: Array, order: Array | None) -> Array:
    return array if order is None else take(array, order)


def _put(array: Array, order: Array | None, rows: Array) -> Array:
    return rows if order is None else put(array, order, rows, unique=True)
