"""Proximal Newton, for any loss: the least-squares engine solves each round's quadratic model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.designs.curved import CurvedDesign
from jaxreg.losses.interface import Loss
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm
from jaxreg.problem.status import Status
from jaxreg.solvers import line_search, newton, working_set
from jaxreg.solvers.rounds import Goal, Iterate, Round, Solution, run_rounds
from jaxreg.solvers.schedule import Schedule

Minimiser = Callable[[CurvedDesign, Penalty, Round, Goal, Array], tuple[Iterate, Array]]
"""Improves the live lanes of a quadratic model, and updates the steepest curvature."""

_FORCING = 0.02  # a model is not worth solving much better than it fits
_REACH = 1 / 16  # the noise allows for the worst that a long sum loses, and most lose far less
_MOST_SHARED = 1200  # features, beyond which a whole Hessian costs more than it saves
_STALE = 0.2  # a round that leaves this share of a violation calls for a new shared Hessian
_SLOW = 0.7  # and two that leave this much or gain nothing, for the lane's own Hessian
_FIRST_DAMPING = 1e-4  # also the least after a short step
_ROBUST_DAMPING = 0.1  # the first for a loss that is straight over most rows
_JOINED_DAMPING = 1 / 32  # of the least, where rows have no tails for the damping to fade along
_ALL_DAMPING = 0.5  # sensitivity times damping, from which that may be all the curvature
_NARROWING = 4.0  # of a corner, each time that the rounded problem is solved
_CORNER_AIM = 0.85  # of tol: rounding the intercept adds more to the gap at a corner
_PATIENCE = 8
_CORNER_PATIENCE = 100  # the gap waits while the corner narrows


class _Memory(NamedTuple):
    """What one round tells the next. The arrays after ``steepest`` are by lane."""

    loss: Loss
    shared_gram: Array | None
    steepest: Array
    damping: Array
    violation: Array  # before the last step
    was_slow: Array
    by_newton: Array
    strides: Array  # long steps in a row, in a lane with no penalty to stop them
    receded: Array


def solve(
    glm: Glm,
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    schedule: Schedule,
) -> tuple[Solution, Array]:
    """As :func:`working_set.solve`."""
    nothing = penalty.clip(xp.zeros_like(start.coef))
    start = start._replace(coef=xp.where(is_sane(glm, start.coef)[None, :], start.coef, nothing))
    n_features, (n_rows, n_classes, _) = len(start.coef), glm.y.shape
    smooth = not glm.loss.has_corner
    shares = smooth and n_features <= min(_MOST_SHARED, n_rows * n_classes // 2)
    shares = shares and (glm.columns.is_dense or (n_classes == 1 and glm.columns.repays_gram(0)))
    shares = shares and penalty.has_prox and glm.gram is None
    shared_gram = xp.zeros((n_features, n_features), xp.float32) if shares else None
    # The coefficients' error is judged by a model's curvature, which is not quite the loss's.
    goal = goal._replace(accuracy=goal.accuracy / 2, reach=_REACH)
    minimise = partial(working_set.improve, schedule=schedule)
    return _run(glm, penalty, start, steepest, goal, minimise, penalty.is_off, shared_gram)


def is_sane(glm: Glm, start: Array) -> Array:
    """False for a start that is far worse than none, or overflows."""
    return xp.abs(glm.mean(glm.excess(glm.predictor(start)))) < 1 + glm.null_deviance


def solve_exactly(
    glm: Glm,
    penalty: Penalty,
    start: Array,
    max_iter: int,
    schedule: Schedule,
    faces: tuple[int, ...],
    unpenalised: Array | bool,
) -> Solution:
    """By Newton steps alone, until rounding stops them."""

    def minimise(
        model: CurvedDesign, penalty: Penalty, now: Round, goal: Goal, steepest: Array
    ) -> tuple[Iterate, Array]:
        return newton.polish(model, penalty, now, goal.max_iter, schedule, faces), steepest

    zero = xp.zeros((), start.dtype)
    tol = zero + glm.loss.has_corner * xp.finfo(start.dtype).eps ** 0.75
    goal, free = Goal(tol, xp.int32(max_iter), zero), xp.broadcast_to(unpenalised, len(glm.unit))
    return _run(glm, penalty, Iterate.start(start), zero, goal, minimise, free, None)[0]


def _run(
    glm: Glm,
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    minimise: Minimiser,
    unpenalised: Array,
    shared_gram: Array | None,
) -> tuple[Solution, Array]:
    cornered, never = glm.loss.has_corner, xp.zeros_like(start.direct)
    tol = goal.tol
    if cornered:  # a linear program's minimiser need not be unique, so only the gap is owed
        goal = goal._replace(tol=_CORNER_AIM * tol, accuracy=xp.full_like(goal.accuracy, xp.inf))
    memory = _Memory(
        loss=glm.loss,
        shared_gram=shared_gram,
        steepest=steepest,
        damping=xp.full_like(glm.unit, _ROBUST_DAMPING if glm.loss.of_residual else _FIRST_DAMPING),
        violation=xp.zeros_like(glm.unit),
        was_slow=never,
        by_newton=unpenalised | cornered,
        strides=xp.zeros_like(start.n_iter),
        receded=never,
    )
    # A concave penalty can level off, and so stop nothing.
    watched = never if glm.loss.of_residual else unpenalised | (not penalty.is_convex)
    solution, memory = run_rounds(
        lambda memory: glm.with_loss(memory.loss),
        penalty,
        start,
        goal,
        partial(_improve, glm, penalty, goal, minimise, watched),
        memory,
        patience=_CORNER_PATIENCE if cornered else _PATIENCE,
    )
    lost = memory.receded | ((memory.strides > 1) & (solution.status != Status.MAX_ITER))
    solution = solution._replace(status=xp.where(lost, Status.NO_OPTIMUM, solution.status))
    if cornered:
        eta = glm.predictor(solution.iterate.coef)
        passes = solution.gap <= xp.minimum(tol / 2, xp.sqrt(tol) * solution.objective)
        passes = passes & (solution.status == Status.STALLED)
        status = xp.where(passes, Status.CONVERGED, solution.status)
        solution = solution._replace(status=status, slopes=memory.loss.slope(eta, glm.y))
    return solution, memory.steepest


def _improve(
    glm: Glm,
    penalty: Penalty,
    goal: Goal,
    minimise: Minimiser,
    watched: Array,
    now: Round,
    memory: _Memory,
) -> tuple[Iterate, _Memory]:
    before, certificate, glm = now.iterate, now.certificate, glm.with_loss(memory.loss)
    assert certificate.loss is not None
    eta, violation, eps = certificate.loss.eta, certificate.violation, xp.finfo(glm.unit.dtype).eps
    loss, renewed = _renew_corner(glm, now)
    live = now.live & ~memory.receded & ~renewed

    model, mean_curvature = glm.model(eta, (memory.damping, certificate.loss.by_row))
    has_stepped, shared_gram = memory.violation > 0, memory.shared_gram
    is_slow = has_stepped & (now.stuck | (violation > _SLOW * memory.violation))
    needs_own = has_stepped & now.stuck
    if shared_gram is not None:
        # A lane's own Hessian costs as much as the one that serves them all, so it comes last.
        is_rounding = has_stepped & (violation <= goal.reach * certificate.noise)
        needs_own = is_rounding | (is_slow & memory.was_slow)
    by_newton = memory.by_newton | needs_own
    if shared_gram is not None:
        stale = live & ~by_newton & (violation > _STALE * memory.violation)
        shared_gram = if_any(stale, partial(mean_hessian, model, live & ~by_newton), shared_gram)
    in_model_units = Round(
        before._replace(sensitivity=before.sensitivity * mean_curvature),
        certificate.per(mean_curvature),
        live,
        by_newton,
    )
    proposal, steepest = minimise(
        replace(model, shared_gram=shared_gram),
        penalty.per(mean_curvature),
        in_model_units,
        goal._replace(forcing=None if loss.is_quadratic else _FORCING),
        memory.steepest,
    )
    step = line_search.search(glm, penalty, now._replace(live=live), proposal.coef)
    coef = glm.with_best_intercept(step.coef, eta + step.shift)

    strode = watched & is_long(step.shift, eta, loss.has_classes)
    # Where the loss may be straight, the damping must not pass for its curvature.
    least_damping = eps ** (2 / 3) * (_JOINED_DAMPING if loss.joins_rows else 1)
    if loss.has_classes:  # a row damps all its classes, even one that is receding
        least_damping = eps**0.75
    damped = proposal.direct & xp.isinf(certificate.loss.pearson)
    damped = damped & (proposal.sensitivity * memory.damping > _ALL_DAMPING)
    proposal = proposal._replace(
        sensitivity=proposal.sensitivity * xp.where(damped, memory.damping / eps, 1),
        direct=proposal.direct & ~(damped & (memory.damping > 2 * least_damping)),
    )
    whole, sensitivity = (step.length == 1) & ~strode, proposal.sensitivity / mean_curvature
    # The descent's short runs each see only part of the spectrum.
    known = xp.where(~proposal.direct & (before.sensitivity < xp.inf), before.sensitivity, 0)
    after = Iterate(
        xp.where(live[None, :], coef, before.coef),
        xp.maximum(proposal.n_iter, before.n_iter + now.live),
        xp.where(live, xp.where(whole, xp.maximum(sensitivity, known), xp.inf), before.sensitivity),
        xp.where(now.live, live & whole & proposal.direct, before.direct),
    )
    if loss.has_corner:  # the rounded corner's curvature is not the loss's
        after = after._replace(sensitivity=xp.full_like(sensitivity, xp.inf))
    raised = xp.clip(memory.damping / xp.minimum(step.length, 0.3), _FIRST_DAMPING, 1)
    damping = xp.where(step.length == 1, xp.maximum(memory.damping / 10, least_damping), raised)
    # Where Newton ran out of steps, more descent would only refill the face that it was emptying.
    spent = proposal.n_iter - before.n_iter
    unfinished = (spent > newton.STEPS_PER_ROUND) & (spent < working_set.LONGEST_ROUND)
    needs_newton = proposal.direct | (unfinished & xp.isinf(proposal.sensitivity))
    # A Newton step proves that a minimiser exists only if it moves no prediction by 1 or more.
    flat = violation <= xp.maximum(certificate.noise, eps ** (2 / 3))
    return after, _Memory(
        loss=loss,
        shared_gram=shared_gram,
        steepest=steepest,
        damping=xp.where(live, damping, memory.damping),
        violation=violation,
        was_slow=is_slow,
        by_newton=by_newton | (live & needs_newton),
        strides=xp.where(live, xp.where(strode, memory.strides + 1, 0), memory.strides),
        receded=memory.receded | (strode & flat),
    )


def mean_hessian(model: CurvedDesign, lanes: Array) -> Array:
    share = (lanes / xp.maximum(xp.sum(lanes), 1)).astype(model.total.dtype)[:, None]

    def mean(array: Array) -> Array:
        counted = xp.where(lanes[None, :], array.reshape(-1, len(lanes)), 0)
        return dot(counted, share).reshape(*array.shape[:-1], 1)

    if model.across is None:
        curvature, coupling = jax.tree.map(mean, (model.curvature, model.coupling))
        typical = replace(model, curvature=curvature, coupling=coupling)
    else:  # which has no mean, so the middle lane stands for all
        typical = model.lanes(xp.argmax(2 * xp.cumsum(lanes) >= xp.sum(lanes)).reshape(1))
    return typical.subgram(xp.arange(model.n_features), xp.float32)


def is_long(shift: Array, eta: Array, has_classes: bool) -> Array:
    """Rows far out on a loss's flat tail move far for the least change in a coefficient."""
    if has_classes:  # what they all share changes nothing, and so can drift
        shift, eta = (a - xp.mean(a, axis=1, keepdims=True) for a in (shift, eta))
    return xp.any(xp.abs(shift) > 0.3 * (1 + xp.abs(eta) / 50), axis=(0, 1))


def _renew_corner(glm: Glm, now: Round) -> tuple[Loss, Array]:
    """Where the rounded problem is solved, move the corner to its slopes.

    A narrow corner leaves less slack, but magnifies the rounding in the slopes. So it narrows
    while the slack is most of the gap, and widens again once the slopes are.
    """
    loss, certificate = glm.loss, now.certificate
    if not loss.has_corner:
        return loss, xp.zeros_like(now.live)
    assert certificate.loss is not None
    left, slack = certificate.violation * (1 + certificate.l1_norm), certificate.loss.slack
    narrows = left < slack / 10
    solved = now.live & (narrows | (certificate.violation <= certificate.noise))
    factor = xp.where(narrows, 1 / _NARROWING, xp.where(left > slack, _NARROWING, 1.0))
    narrowest = xp.finfo(glm.unit.dtype).eps ** 0.5 * glm.unit
    slopes, width = loss.corner
    slopes = xp.where(solved[None, None, :], loss.slope(certificate.loss.eta, glm.y), slopes)
    width = xp.where(solved, xp.clip(width * factor, narrowest, _NARROWING * glm.unit), width)
    return loss.rounded(slopes, width), solved
