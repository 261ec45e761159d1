"""The loop that every compiled method shares: improve the live lanes, certify them, decide."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.packing import while_packed
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate, certify
from jaxreg.certificate.verdict import status_of_proof
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.jumps import Jump, best_jump
from jaxreg.solvers.schedule import Schedule

_PROGRESS = 0.9  # A gap that falls by less may only be showing its rounding.
_ROUGH = 1e-3  # the tol of a stage
_FIRST_FALL = 0.05  # the share of its violation that a first round from 0 may leave
_AIM = 0.99  # of the allowed gap, since the reported one is rounded up
_CORNER_AIM = 0.85  # At a corner, rounding the intercept will add more.
_TYPICAL_NOISE = 1 / 16  # The noise allows for the worst that a sum over rows loses.


def stage_length(penalty: Penalty) -> float:
    """In the logarithm of lam. A concave penalty's minimum depends on how near the start is."""
    return 1.5 if penalty.is_convex else 0.3


class Iterate(NamedTuple):
    coef: Array
    n_iter: Array
    sensitivity: Array  # error in the coefficients per unit of violation; infinite if unknown
    is_solved: Array  # whether `coef` comes from a linear solve on its support

    @classmethod
    def at(cls, coef: Array, is_solved: Array | bool = False) -> Self:
        lanes = coef.shape[1:]
        unknown = xp.full(lanes, xp.inf, coef.dtype)
        return cls(coef, xp.zeros(lanes, xp.int32), unknown, xp.broadcast_to(is_solved, lanes))


class Start(NamedTuple):
    iterate: Iterate
    neg_grad: Array | None = None  # If it is known or foreseen, it guides only the first round.
    n_stages: Array | None = None  # how many stronger penalties each lane passes through first

    @classmethod
    def unmoved(cls, coef: Array) -> Self:
        """The first round takes no step from it, and only certifies it."""
        return cls(Iterate.at(coef, is_solved=True), xp.zeros_like(coef))


class Aim(NamedTuple):
    """How far each lane's largest violation of the optimality conditions has to fall."""

    violation: Array  # as it is now
    enough: Array  # one at which the gap would pass
    floor: Array  # one below which gradient steps are wasted
    noise: Array  # one that may be rounding alone
    error: Array  # that the coefficients may have

    def per(self, unit: Array) -> Self:
        """For an objective that is divided by each lane's ``unit``."""
        return type(self)(*(violation / unit for violation in self[:-1]), self.error)  # type: ignore[call-arg]


class Round(NamedTuple):
    """What a method is told."""

    iterate: Iterate
    neg_grad: Array
    aim: Aim
    is_live: Array  # The other lanes must come back unchanged.
    needs_newton: Array  # as when the last round gained nothing


@dataclass(frozen=True)
class Method:
    """A way to improve a block of lanes. Its ``memory`` passes from each round to the next."""

    smooth: Any
    goal: Goal
    schedule: Schedule = field(metadata={"static": True})

    @property
    def patience(self) -> int:
        """The rounds that gain nothing, after which a lane has stalled."""
        return 4

    def improve(self, penalty: Penalty, now: Round, memory: Any) -> tuple[Iterate, Any]:
        raise NotImplementedError

    def certify(self, penalty: Penalty, iterate: Iterate, memory: Any) -> tuple[Certificate, Any]:
        return certify(self.smooth, penalty, iterate.coef, measured(iterate)), memory

    def has_no_minimiser(self, memory: Any, is_cut_short: Array) -> Array:
        return xp.zeros_like(is_cut_short)


def measured(iterate: Iterate) -> Array:
    """The certificate may rely on a sensitivity only if a factorisation gave it."""
    return xp.where(iterate.is_solved, iterate.sensitivity, xp.inf)


class _Best(NamedTuple):
    """The point to return. It is the last one, unless the steps have climbed or run off."""

    coef: Array
    objective: Array
    rss: Array
    gap: Array
    passes: Array

    def updated(self, new: Self, is_open: Array, starts_anew: Array) -> Self:
        """Take the new point if it passes, or if the kept one fails and the new one is no worse.

        Momentum can be climbing when the iterations run out. And rounding can give a singular Gram
        matrix a negative eigenvalue, along which the objective only seems to fall. Such a point has
        a gap far above the kept point's whole objective, which no sound point could have.
        """
        ceiling = self.objective + self.gap
        is_lower = (new.objective <= self.objective) | (new.objective + new.gap <= ceiling)
        is_safer = (is_lower & (new.gap <= 2 * xp.abs(ceiling))) | ~(ceiling < xp.inf)
        is_taken = is_open & (starts_anew | new.passes | (is_safer & ~self.passes))
        return jax.tree.map(lambda a, b: _where(is_taken, a, b), new, self)


class _Record(NamedTuple):
    """The least gap and objective that a lane has shown, and the rounds since either fell."""

    gap: Array
    objective: Array
    idle: Array

    def updated(self, now: Certificate, starts_anew: Array) -> Self:
        is_closer = starts_anew | (now.gap < _PROGRESS * self.gap)
        is_lower = starts_anew | (now.objective < self.objective - now.noise)
        return type(self)(
            xp.where(is_closer, xp.fmin(now.gap, xp.inf), self.gap),
            xp.where(is_lower, xp.fmin(now.objective, xp.inf), self.objective),
            xp.where(is_closer | is_lower, 0, self.idle + 1),
        )


class _State(NamedTuple):
    now: Round
    memory: Any
    best: _Best
    record: _Record
    is_open: Array  # whether the lane is undecided. It is *live* if it also takes steps this round.
    is_cut_short: Array
    starts_anew: Array  # whether its earlier rounds say nothing of the next
    n_stages: Array | None


class Outcome(NamedTuple):
    solution: Solution
    neg_grad: (
        Array  # at the last point, which is usually the solution. It only guides the next start.
    )
    memory: Any


def run_rounds(method: Method, penalty: Penalty, start: Start, memory: Any) -> Outcome:
    """Improve the lanes until each meets the goal, stalls or runs out of iterations."""

    now = _first_round(method, _at_stage(penalty, start.n_stages), start)
    unknown, always = xp.full_like(now.aim.noise, xp.inf), xp.ones_like(now.is_live)
    best = _Best(start.iterate.coef, unknown, unknown, unknown, ~always)
    record = _Record(unknown, unknown, xp.zeros_like(start.iterate.n_iter))
    first = _State(now, memory, best, record, always, always, always, start.n_stages)
    last = while_packed(lambda state: state.is_open, _one_round, first, method, penalty)

    (coef, objective, rss, gap, passes), (_, n_iter, sensitivity, _) = last.best, last.now.iterate
    has_no_minimiser = method.has_no_minimiser(last.memory, last.is_cut_short)
    status = status_of_proof(passes, last.is_cut_short, has_no_minimiser)
    solution = Solution(coef, n_iter, sensitivity, objective, rss, gap, status)
    return Outcome(solution, last.now.neg_grad, last.memory)


def _one_round(state: _State, method: Method, penalty: Penalty) -> _State:
    goal, smooth = method.goal, method.smooth
    penalty, stage_goal = _at_stage(penalty, state.n_stages), _goal_at_stage(goal, state.n_stages)

    # Improve the live lanes, and certify them all.
    iterate, memory = method.improve(penalty, state.now, state.memory)
    now, memory = method.certify(penalty, iterate, memory)
    record, has_steps = state.record.updated(now, state.starts_anew), iterate.n_iter < goal.max_iter
    needs_newton, is_met, is_finished = _judge(method, stage_goal, iterate, now, record.idle)

    # A stationary point counts only if no coefficient would jump from it.
    point = _Best(iterate.coef, now.objective, now.rss, now.gap, is_met)
    is_tested = has_jumped = xp.zeros_like(is_met)
    if penalty.jumps:
        is_tested = state.is_open & (is_finished | ~has_steps)
        jumped, would_jump, gain = _jump(smooth, penalty, stage_goal, iterate, is_tested)
        point, has_jumped = point._replace(gap=point.gap + gain), would_jump & has_steps
        is_met, is_finished = is_met & ~would_jump, is_finished & ~would_jump
        iterate = jax.tree.map(partial(_where, has_jumped), jumped, iterate)
    point = point._replace(passes=point.gap <= now.allowed_gap(goal.tol, smooth.total))
    best = state.best.updated(point, state.is_open, state.starts_anew | is_tested)

    # A lane that is out of steps skips to its own lam, to be certified there.
    n_stages, enters_next_stage = state.n_stages, xp.zeros_like(is_met)
    if n_stages is not None:
        enters_next_stage = (n_stages > 0) & (is_finished | ~has_steps)
        n_stages = (n_stages - enters_next_stage) * has_steps

    is_open = state.is_open & (enters_next_stage | (has_steps & ~is_finished))
    is_live = is_open & has_steps & ~has_jumped  # After a jump, the gradient is out of date.
    aim = _aim(now, _goal_at_stage(goal, n_stages), smooth)
    return _State(
        now=Round(iterate, now.neg_grad, aim, is_live, needs_newton & ~enters_next_stage),
        memory=memory,
        best=best,
        record=record,
        is_open=is_open,
        is_cut_short=xp.where(state.is_open, ~is_met & ~is_finished, state.is_cut_short),
        starts_anew=enters_next_stage | has_jumped,
        n_stages=n_stages,
    )


def _judge(
    method: Method, goal: Goal, iterate: Iterate, now: Certificate, idle: Array
) -> tuple[Array, Array, Array]:
    """Whether each lane needs Newton steps, whether it meets the goal, and whether its stage is
    finished, because it has met the goal or stalled."""
    is_rounding = now.violation <= now.noise
    is_exact = iterate.is_solved & is_rounding
    error = xp.where(now.violation == 0, 0, now.violation * iterate.sensitivity)
    is_accurate = is_exact | xp.isinf(goal.accuracy) | (error <= goal.accuracy * now.largest)
    is_met = is_accurate & (now.gap <= _gap_to_reach(now, goal, method.smooth))
    must_reach_rounding = is_met & goal.is_exact & ~is_rounding

    is_stuck = (idle > 0) | (now.violation <= _typical_noise(now))
    has_stalled = (is_exact & is_stuck & xp.isfinite(iterate.sensitivity)) | (
        idle >= method.patience
    )
    has_stalled = has_stalled | ~xp.isfinite(now.gap)
    return is_stuck | must_reach_rounding, is_met, has_stalled | (is_met & ~must_reach_rounding)


def _aim(now: Certificate, goal: Goal, smooth: Smooth) -> Aim:
    """The gap falls in proportion to the violation."""
    gap_per_violation = xp.fmax(now.l1_norm, 2 * now.gap / now.violation)
    return Aim(
        violation=now.violation,
        enough=_gap_to_reach(now, goal, smooth) / gap_per_violation,
        floor=_typical_noise(now) / 4,
        noise=now.noise,
        error=_allowed_error(goal, now.largest),
    )


def _first_round(method: Method, penalty: Penalty, start: Start) -> Round:
    """No certificate has been made yet, so its aim is a rough one."""
    (coef, n_iter, _, is_solved), neg_grad = start.iterate, start.neg_grad
    if neg_grad is None:
        neg_grad = method.smooth.neg_grad_at(coef)
    violation, size = xp.abs(neg_grad - penalty.nearest_subgradient(coef, neg_grad)), xp.abs(coef)
    l1_norm, violation, largest = reduce_rows(sums=[size], maxima=[violation, size])
    noise = 4 * xp.finfo(coef.dtype).eps * (1 + l1_norm)
    goal = _goal_at_stage(method.goal, start.n_stages)
    # A start at 0 says nothing of the answer's size, so it only has to make clear progress.
    enough = xp.where(l1_norm > 0, goal.tol / 4 / l1_norm, _FIRST_FALL * violation)
    aim = Aim(violation, enough, noise / 4, noise, _allowed_error(goal, largest))
    is_live = ~is_solved & (n_iter < goal.max_iter)
    return Round(start.iterate, neg_grad, aim, is_live, xp.zeros_like(is_live))


def _jump(
    smooth: Smooth, penalty: Penalty, goal: Goal, iterate: Iterate, is_asked: Array
) -> tuple[Iterate, Array, Array]:
    """Where a stationary point's coefficients would jump to, whether that is worth a search, and
    what the best single jump would gain."""
    (coef, n_iter, sensitivity, _), zero = iterate, xp.zeros_like(iterate.sensitivity)
    jump = partial(best_jump, smooth, penalty, coef)
    jumped, gain, single_gain = if_any(is_asked, jump, Jump(coef, zero, zero))
    least = xp.maximum(goal.tol / 8, 16 * xp.finfo(sensitivity.dtype).eps) * smooth.total
    after = Iterate.at(jumped)._replace(n_iter=n_iter + 1)
    return after, is_asked & (gain > least), xp.where(is_asked, single_gain, 0)


def _at_stage(penalty: Penalty, n_stages: Array | None) -> Penalty:
    if n_stages is None:
        return penalty
    return penalty.stronger(xp.exp(stage_length(penalty) * n_stages.astype(penalty.flatness.dtype)))


def _goal_at_stage(goal: Goal, n_stages: Array | None) -> Goal:
    if n_stages is None:
        return goal
    return goal._replace(
        tol=xp.where(n_stages > 0, xp.maximum(goal.tol, _ROUGH), goal.tol),
        accuracy=xp.where(n_stages > 0, xp.inf, goal.accuracy),
        is_exact=(n_stages == 0) & goal.is_exact,
    )


def _gap_to_reach(now: Certificate, goal: Goal, smooth: Smooth) -> Array:
    return now.allowed_gap(goal.tol, smooth.total) * (_CORNER_AIM if smooth.has_corner else _AIM)


def _allowed_error(goal: Goal, largest: Array) -> Array:
    return xp.where(largest > 0, goal.accuracy / 2 * largest, xp.inf)


def _typical_noise(now: Certificate) -> Array:
    return now.noise if now.loss is None else _TYPICAL_NOISE * now.noise


def _where(lanes: Array, chosen: Array, other: Array) -> Array:
    return xp.where(xp.broadcast_to(lanes, chosen.shape), chosen, other)
