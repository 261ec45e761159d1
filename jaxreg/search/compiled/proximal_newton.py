"""Proximal Newton, for any loss: each round minimises a quadratic model, and searches that line."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate, certify
from jaxreg.designs.curved import CurvedDesign
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm, is_long
from jaxreg.search.compiled import corner, line_search, newton, quadratic
from jaxreg.search.compiled.line_search import Predictions
from jaxreg.search.compiled.rounds import (
    Iterate,
    Method,
    Outcome,
    Round,
    Start,
    measured,
    run_rounds,
)
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.schedule import Schedule

_FORCING = 0.02  # of the violation: a model is not worth solving much better than it fits
_STALE = 0.2  # A round that leaves this share of a violation calls for a new shared Hessian.
_SLOW = 0.7  # Two rounds that each leave this share call for the lane's own Hessian.
_FIRST_DAMPING = 1e-4  # It is also the least after a short step.
_ROBUST_DAMPING = 0.1  # the first for a loss that is straight over most rows
_JOINED_DAMPING = 1 / 32  # of the least, where rows have no tails for the damping to fade along
_ALL_DAMPING = 0.5  # sensitivity times damping, from which that may be all the curvature


class _Memory(NamedTuple):
    """The arrays from ``damping`` on have an entry for each lane."""

    rows: Predictions
    corner: tuple[Array, Array] | None  # the slopes and widths of a rounded corner
    corner_news: tuple[Array, Array] | None  # what `corner.is_solved` last said
    shared_gram: Array | None  # one Hessian near every lane's, for the gradient steps
    steepest: Array
    damping: Array
    violation: Array  # before the last step
    was_slow: Array
    takes_newton: Array
    n_long_steps: Array  # long steps in a row, in a lane with no penalty to stop them
    has_no_minimiser: Array


def solve(
    glm: Glm, penalty: Penalty, start: Start, steepest: Array, goal: Goal, schedule: Schedule
) -> Outcome:
    # The coefficients' error is judged by a model's curvature, which is not quite the loss's.
    method = ProximalNewton(
        glm, goal._replace(accuracy=goal.accuracy / 2), schedule, penalty.is_off
    )
    return method.run(penalty, start, steepest)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProximalNewton(Method):
    """With ``faces``, the capacities of its Newton steps, it takes no gradient steps."""

    is_unpenalised: Array
    faces: Sequence[int] = field(default=(), metadata={"static": True})

    @property
    def patience(self) -> int:
        return 100 if self.smooth.has_corner else 8  # The gap waits while a corner narrows.

    def run(self, penalty: Penalty, start: Start, steepest: Array) -> Outcome:
        glm, n_features = self.smooth, len(start.iterate.coef)
        zero, never = xp.zeros_like(glm.unit), xp.zeros(len(glm.unit), bool)
        shares = not self.faces and penalty.has_prox and not glm.has_corner and glm.shares_hessian
        by_row = glm.loss.terms(eta := glm.predictor(start.iterate.coef), glm.y, glm.least)
        start = start._replace(neg_grad=glm.neg_grad_of(by_row.slope))
        memory = _Memory(
            rows=Predictions(eta, by_row.excess, glm.mean(by_row.excess), ~never),
            corner=glm.loss.corner if glm.has_corner else None,
            corner_news=(never, zero) if glm.has_corner else None,
            shared_gram=xp.zeros((n_features, n_features), xp.float32) if shares else None,
            steepest=steepest,
            damping=zero + (_ROBUST_DAMPING if glm.loss.of_residual else _FIRST_DAMPING),
            violation=zero,
            was_slow=never,
            takes_newton=self.is_unpenalised | glm.has_corner,
            n_long_steps=zero,
            has_no_minimiser=never,
        )
        # A linear program's minimiser need not be unique, so only the gap is owed at a corner.
        method = replace(self, goal=self.goal.for_gap_alone()) if glm.has_corner else self
        solution, neg_grad, memory = run_rounds(method, penalty, start, memory)
        if glm.has_corner:
            slopes = self._rounded(memory).loss.slope(memory.rows.eta, glm.y)
            solution = solution._replace(slopes=slopes)
        return Outcome(solution, neg_grad, memory.steepest)

    def certify(
        self, penalty: Penalty, iterate: Iterate, memory: _Memory
    ) -> tuple[Certificate, _Memory]:
        now = certify(self._rounded(memory), penalty, iterate.coef, measured(iterate))
        assert now.loss is not None
        rows = Predictions(
            now.loss.eta, now.loss.by_row, now.loss.excess, xp.isinf(now.loss.pearson)
        )
        news = corner.is_solved(now) if self.smooth.has_corner else None
        return now, memory._replace(rows=rows, corner_news=news)

    def has_no_minimiser(self, memory: _Memory, is_cut_short: Array) -> Array:
        return memory.has_no_minimiser | ((memory.n_long_steps > 1) & ~is_cut_short)

    def improve(self, penalty: Penalty, now: Round, memory: _Memory) -> tuple[Iterate, _Memory]:
        glm, before, rows = self._rounded(memory), now.iterate, memory.rows
        has_unusable_start = now.is_live & (before.n_iter == 0) & ~glm.is_sane(rows.excess)
        is_live = now.is_live & ~has_unusable_start & ~memory.has_no_minimiser
        if memory.corner_news is not None:
            is_due, factor = now.is_live & memory.corner_news[0], memory.corner_news[1]
            memory = memory._replace(corner=corner.renewed(glm, rows.eta, is_due, factor).corner)
            is_live = is_live & ~is_due
        asked, now = now, now._replace(is_live=is_live)

        # Minimise the model, go as far that way as the loss allows, and refit the intercept.
        model, unit = glm.model(rows.eta, (memory.damping, rows.excess_by_row))
        memory = self._choose_hessians(model, now, memory)
        proposal, steepest = self._minimise(model, unit, penalty, now, memory)
        move = line_search.search(glm, penalty, now, rows, proposal.coef)
        coef = glm.with_best_intercept(move.coef, rows.eta + move.shift)

        # A Newton step shows that a minimiser exists only if it moves no prediction far. A concave
        # penalty can level off, and so stop nothing.
        is_long_step = xp.zeros_like(is_live)
        if glm.may_recede:
            is_watched = self.is_unpenalised | (not penalty.is_convex)
            is_long_step = (
                is_live & is_watched & is_long(move.shift, rows.eta, glm.loss.has_classes)
            )
        eps = xp.finfo(coef.dtype).eps
        is_flat = now.aim.violation <= xp.maximum(now.aim.noise, eps ** (2 / 3))

        proposal = self._without_damping(proposal, memory)
        is_whole = (move.length == 1) & ~is_long_step
        after = self._after(asked, is_live, is_whole, proposal, unit)
        otherwise = xp.where(
            has_unusable_start[None, :], penalty.clip(xp.zeros_like(coef)), before.coef
        )
        return after._replace(coef=xp.where(is_live[None, :], coef, otherwise)), memory._replace(
            steepest=steepest,
            damping=xp.where(is_live, self._next_damping(memory, move.length), memory.damping),
            violation=xp.where(has_unusable_start, 0, now.aim.violation),
            takes_newton=memory.takes_newton | (is_live & _needs_newton(before, proposal)),
            n_long_steps=xp.where(
                is_live, (memory.n_long_steps + 1) * is_long_step, memory.n_long_steps
            ),
            has_no_minimiser=memory.has_no_minimiser | (is_long_step & is_flat),
        )

    def _choose_hessians(self, model: CurvedDesign, now: Round, memory: _Memory) -> _Memory:
        """A lane's own Hessian costs as much as the one that serves them all, so it comes last."""
        violation, has_stepped = now.aim.violation, memory.violation > 0
        is_slow = has_stepped & (now.needs_newton | (violation > _SLOW * memory.violation))
        if memory.shared_gram is None:
            return memory._replace(
                takes_newton=memory.takes_newton | (has_stepped & now.needs_newton)
            )
        is_rounding = has_stepped & (violation <= 4 * now.aim.floor)
        is_last_resort = is_rounding | (is_slow & (memory.was_slow | self.goal.is_exact))
        takes_newton = memory.takes_newton | is_last_resort
        sharers = now.is_live & ~takes_newton
        is_stale = sharers & (violation > _STALE * memory.violation)
        gram = if_any(is_stale, partial(model.mean_gram, sharers), memory.shared_gram)
        return memory._replace(shared_gram=gram, was_slow=is_slow, takes_newton=takes_newton)

    def _minimise(
        self, model: CurvedDesign, unit: Array, penalty: Penalty, now: Round, memory: _Memory
    ) -> tuple[Iterate, Array]:
        """The model's objective is the true one divided by each lane's ``unit``."""
        aim, max_iter, penalty = now.aim, self.goal.max_iter, penalty.per(unit)
        if not self.smooth.loss.is_quadratic:
            aim = aim._replace(floor=xp.maximum(aim.floor, _FORCING * aim.violation))
        iterate = now.iterate._replace(sensitivity=now.iterate.sensitivity * unit)
        neg_grad = now.neg_grad / unit[None, :]
        now = Round(iterate, neg_grad, aim.per(unit), now.is_live, memory.takes_newton)
        if self.faces:
            polished = newton.polish(model, penalty, now, max_iter, self.schedule, self.faces)
            return polished, memory.steepest
        model = replace(model, shared_gram=memory.shared_gram)
        return quadratic.improve(
            model, penalty, now, max_iter, memory.steepest, schedule=self.schedule
        )

    def _without_damping(self, proposal: Iterate, memory: _Memory) -> Iterate:
        """Where the loss may be straight, the damping must not pass for its curvature."""
        (_, _, sensitivity, is_solved), damping = proposal, memory.damping
        is_damped = is_solved & memory.rows.may_be_straight & (sensitivity * damping > _ALL_DAMPING)
        return proposal._replace(
            sensitivity=sensitivity * xp.where(is_damped, damping / xp.finfo(damping.dtype).eps, 1),
            is_solved=is_solved & ~(is_damped & (damping > 2 * self._least_damping)),
        )

    def _after(
        self, now: Round, has_moved: Array, is_whole: Array, proposal: Iterate, unit: Array
    ) -> Iterate:
        """What the model showed holds for the loss only after a whole step."""
        before = now.iterate
        # Each short run of gradient steps sees only a part of the spectrum.
        is_known = ~proposal.is_solved & (before.sensitivity < xp.inf)
        sensitivity = xp.maximum(
            proposal.sensitivity / unit, xp.where(is_known, before.sensitivity, 0)
        )
        # A rounded corner's curvature is not the loss's.
        sensitivity = xp.where(is_whole & (not self.smooth.has_corner), sensitivity, xp.inf)
        return Iterate(
            proposal.coef,
            xp.maximum(proposal.n_iter, before.n_iter + now.is_live),
            xp.where(has_moved, sensitivity, before.sensitivity),
            xp.where(now.is_live, has_moved & is_whole & proposal.is_solved, before.is_solved),
        )

    def _next_damping(self, memory: _Memory, length: Array) -> Array:
        raised = xp.clip(memory.damping / xp.minimum(length, 0.3), _FIRST_DAMPING, 1)
        return xp.where(length == 1, xp.maximum(memory.damping / 10, self._least_damping), raised)

    @property
    def _least_damping(self) -> float:
        loss, eps = self.smooth.loss, xp.finfo(self.smooth.unit.dtype).eps
        if loss.has_classes:  # A row damps all its classes, even one that is receding.
            return eps**0.75
        return eps ** (2 / 3) * (_JOINED_DAMPING if loss.joins_rows else 1)

    def _rounded(self, memory: _Memory) -> Glm:
        glm = self.smooth
        return glm if memory.corner is None else glm.with_loss(glm.loss.rounded(*memory.corner))


def _needs_newton(before: Iterate, proposal: Iterate) -> Array:
    """Where Newton ran out of steps, more descent would only refill the face that it emptied."""
    spent = proposal.n_iter - before.n_iter
    is_unfinished = (spent > newton.STEPS_PER_ROUND) & (spent < quadratic.LONGEST_ROUND)
    return proposal.is_solved | (is_unfinished & xp.isinf(proposal.sensitivity))
