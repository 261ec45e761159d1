"""One round on a quadratic loss: gradient steps on a working set, then Newton's where those are
slow. It serves the squared loss, and every other loss's quadratic model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import branch, in_turn
from jaxreg.backend.packing import if_any_packed
from jaxreg.backend.products import TF32_EPS, allows_tensor_cores, on_tensor_cores
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design, Hessian
from jaxreg.designs.sparse import SPARSE_COST
from jaxreg.penalties.interface import Penalty
from jaxreg.search.compiled import newton
from jaxreg.search.compiled.descent import Target, descend
from jaxreg.search.compiled.rounds import Iterate, Method, Outcome, Round, Start, run_rounds
from jaxreg.search.compiled.working_set import WorkingSet
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.momentum import FISTA, HEAVY_BALL
from jaxreg.solvers.proximal import Descent
from jaxreg.solvers.schedule import Schedule, is_tiny

LONGEST_ROUND = 600  # steps, after which a certificate tells whether they still gain anything
_MOST_EXPANDED = 2**27  # elements of a multinomial design that Newton steps may write out
_RELAXATION = 0.98  # of the steepest curvature in each round, so that steps can grow again
_RESOLUTION = 30  # times the steps' eps: the share of a violation that they cannot remove


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LeastSquares(Method):
    """Its memory is the steepest curvature that the gradient steps have met."""

    def improve(self, penalty: Penalty, now: Round, memory: Array) -> tuple[Iterate, Array]:
        schedule, arguments = self.schedule, (self.smooth, penalty, now, self.goal.max_iter, memory)
        gathers = schedule.set_capacities(schedule.room(self.smooth))[0] < len(now.neg_grad)
        if schedule.lockstep or penalty.is_dense or not gathers:
            return improve(*arguments, schedule=schedule)
        # Problems that each gather a working set share no work, and would only wait for each other.
        step = partial(improve, schedule=schedule)
        return in_turn(now.is_live, step, arguments, (now.iterate, memory))


def solve(
    design: Design, penalty: Penalty, start: Start, steepest: Array, goal: Goal, schedule: Schedule
) -> Outcome:
    return run_rounds(LeastSquares(design, goal, schedule), penalty, start, steepest)


def improve(
    hessian: Hessian,
    penalty: Penalty,
    now: Round,
    max_iter: Array,
    steepest: Array,
    *,
    schedule: Schedule,
) -> tuple[Iterate, Array]:
    """Also updates the guess at the ``steepest`` curvature."""
    room, n_features = schedule.room(hessian), len(now.neg_grad)
    if not penalty.has_prox:
        return newton.polish(hessian, penalty, now, max_iter, schedule, (n_features,)), steepest

    def on(features: WorkingSet, faces: Sequence[int]) -> tuple[Iterate, Array]:
        easy = now._replace(is_live=now.is_live & ~now.needs_newton) if faces else now
        iterate, is_done, curvature = _descend(
            hessian, penalty, easy, max_iter, steepest, features, bool(faces), schedule
        )
        if faces:
            rest = now._replace(is_live=now.is_live & ~is_done)
            iterate = _polish(hessian, penalty, rest, iterate, max_iter, features, faces, schedule)
        return iterate, curvature

    def on_all(size: Array | float) -> tuple[Iterate, Array]:
        has_room = hessian.n_classes == 1 or n_features * hessian.max_rank <= _MOST_EXPANDED
        return on(WorkingSet.of_all(size, size), (n_features,) * has_room)

    if penalty.is_dense or is_tiny(hessian):
        return on_all(room if room == n_features else room / 2)
    features = WorkingSet.choose(hessian, penalty, now, schedule)
    on_some = partial(on, features, schedule.face_capacities(hessian))
    if room == n_features or penalty.is_sparse:
        return on_some()
    # A ridge term or a group can keep many more features in use than there are rows.
    return branch(xp.asarray(features.is_crowded), partial(on_all, room / 2), on_some)


def _descend(
    hessian: Hessian,
    penalty: Penalty,
    now: Round,
    max_iter: Array,
    steepest: Array,
    features: WorkingSet,
    has_newton: bool,
    schedule: Schedule,
) -> tuple[Iterate, Array, Array]:
    """For about as long as Newton steps would take. Also flags the lanes that need none."""
    before, aim = now.iterate, now.aim
    coef, neg_grad = features.take(before.coef), features.take(now.neg_grad)
    # A float32 copy of all the columns would be as large as X. Many classes' products repay that.
    is_copied = features.order is not None or hessian.shared_gram is not None
    is_copied = is_copied or hessian.n_classes > 1 or not hessian.is_dense
    dtype = np.dtype(np.float32) if schedule.float32_steps and is_copied else coef.dtype
    (product, is_inside), penalty = features.product(hessian, dtype), features.penalty(penalty)
    base, eps = penalty.around(coef, neg_grad, dtype, is_inside), float(xp.finfo(dtype).eps)
    is_large = coef.size * min(len(coef), 2 * hessian.max_rank) >= schedule.tensor_cores_from
    if is_large and hessian.is_dense and allows_tensor_cores(dtype):
        product, eps = on_tensor_cores(product), TF32_EPS

    budget = _newton_cost(hessian, features, schedule)
    limit = xp.minimum(xp.fmin(budget, LONGEST_ROUND).astype(xp.int32), max_iter - before.n_iter)
    floor = xp.maximum(aim.floor, _RESOLUTION * eps * aim.violation)
    target = Target(limit * now.is_live, *(a.astype(dtype) for a in (aim.enough, aim.error, floor)))
    bound = hessian.curvature_bound
    end = descend(
        product,
        base,
        Descent.at_rest(coef.shape, dtype, xp.maximum(_RELAXATION * steepest, 1), aim.violation),
        target,
        ceiling=len(coef) if bound is None else bound.astype(dtype),
        steps_per_check=schedule.steps_per_check,
        unroll=1 if len(features.capacities) > 1 else 2,
        momentum=HEAVY_BALL if has_newton else FISTA,  # Newton catches what heavy ball fails.
    )

    has_arrived, (move, hessian_product) = target.is_reached(end), end.point
    # Steps can be climbing when they run out, and can climb out of a concave penalty's basin.
    rise = penalty.change(coef, base.moved(move)) - move * (neg_grad - hessian_product / 2)
    has_climbed = ~(reduce_rows(sums=[rise])[0] <= aim.noise)
    has_arrived, move = has_arrived & ~has_climbed, xp.where(has_climbed[None, :], 0, move)
    sensitivity = xp.where(has_arrived & (end.flattest < xp.inf), 1 / end.flattest, xp.inf)
    after = Iterate(
        features.put(before.coef, base.moved(move)),
        before.n_iter + end.steps,
        xp.where(now.is_live, sensitivity, before.sensitivity),
        before.is_solved & ~now.is_live,
    )
    # Where Newton steps would cost more than a whole round of these, the descent goes on.
    goes_on = (budget > LONGEST_ROUND) & (after.n_iter < budget) & (end.steps >= limit)
    return after, has_arrived | (now.is_live & goes_on), end.steepest.astype(steepest.dtype)


def _newton_cost(hessian: Hessian, features: WorkingSet, schedule: Schedule) -> Array:
    """In gradient steps. It factorises the support, and multiplies by the whole working set."""
    newton_work = features.in_use**3 + 4.0 * max(features.capacities, default=0) ** 2
    step_work = features.need**2 + schedule.smallest_set**2
    if not hessian.is_dense:
        step_work = xp.minimum(step_work, SPARSE_COST * hessian.matrix.size + 1.0)
    return schedule.newton_overhead + schedule.newton_cost * newton_work / step_work


def _polish(
    hessian: Hessian,
    penalty: Penalty,
    now: Round,
    iterate: Iterate,
    max_iter: Array,
    features: WorkingSet,
    faces: Sequence[int],
    schedule: Schedule,
) -> Iterate:
    """Newton steps from ``iterate``, to which gradient steps have led from ``now``."""
    if features.order is not None and hessian.outgrown_by(len(features.order)):
        faces = schedule.face_capacities(hessian, len(iterate.coef))
        features = features._replace(order=None, is_crowded=False)
    elif hessian.holds_gram:
        features = features._replace(order=None, is_crowded=False)

    def on_set(hessian: Hessian, penalty: Penalty, lanes: tuple, max_iter: Array) -> Iterate:
        now, iterate = lanes
        part = hessian if features.order is None else hessian.subset(features.order)
        before = now.iterate._replace(coef=features.take(now.iterate.coef))
        rest = now._replace(iterate=before, neg_grad=features.take(now.neg_grad))
        start = iterate._replace(coef=features.take(iterate.coef))
        polish = newton.polish if features.order is None else newton.polish_live
        solved = polish(part, features.penalty(penalty), rest, max_iter, schedule, faces, start)
        # A solve on a part of the support says nothing of the whole support's curvature.
        is_solved = solved.is_solved & ~(now.is_live & features.is_crowded)
        return solved._replace(coef=features.put(iterate.coef, solved.coef), is_solved=is_solved)

    if features.order is not None:  # Gathering the set's columns is worth a test.
        solve = partial(on_set, hessian, penalty, max_iter=max_iter)
        return if_any_packed(now.is_live, solve, (now, iterate), lambda lanes: lanes[1])
    arguments = hessian, penalty, (now, iterate), max_iter
    if schedule.lockstep:
        return on_set(*arguments)
    # Few problems of a batch get this far, and a CPU factorises them one by one anyway.
    return in_turn(now.is_live, on_set, arguments, iterate)
