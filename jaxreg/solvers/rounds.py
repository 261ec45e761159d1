"""The loop that every solver shares: certify, decide, improve."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

from jax import Array

from jaxreg.backend.control import branch, if_any, while_any
from jaxreg.backend.hints import stored
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate, certify
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.status import Status

Memory = TypeVar("Memory")

_PROGRESS = 0.9  # a gap that falls by less may only be showing its rounding


class Goal(NamedTuple):
    tol: Array
    max_iter: Array
    accuracy: Array  # the coefficients' error, as a share of the largest; infinite if not owed
    forcing: float | None = None  # the share of a violation that one round may leave
    reach: float = 1.0  # the share of the noise at which a violation is left to Newton steps

    @staticmethod
    def accuracy_at(tol: Array) -> Array:
        return xp.sqrt(tol) / 10

    @classmethod
    def at(cls, tol: Array, max_iter: Array) -> Self:
        # With an L2 term the gap is the error squared, so a small tol alone would buy few digits.
        return cls(tol, max_iter, xp.minimum(cls.accuracy_at(tol), 100 * tol))


class Iterate(NamedTuple):
    coef: Array
    n_iter: Array
    sensitivity: Array  # error in the coefficients per unit of violation; infinite if unknown
    direct: Array  # whether `coef` comes from a direct solve on its support

    @classmethod
    def start(cls, coef: Array, direct: Array | bool = False) -> Self:
        lanes = coef.shape[1:]
        unknown = xp.full(lanes, xp.inf, coef.dtype)
        return cls(coef, xp.zeros(lanes, xp.int32), unknown, xp.broadcast_to(direct, lanes))


class Round(NamedTuple):
    """What an improving step is told."""

    iterate: Iterate
    certificate: Certificate
    live: Array  # the lanes to improve; the rest must come back unchanged
    stuck: Array  # the last round gained nothing here


class Forecast(NamedTuple):
    """What is expected of the start. It guides the first round, and decides no lane's fate."""

    certificate: Certificate
    is_known: Array


class Solution(NamedTuple):
    iterate: Iterate
    objective: Array
    rss: Array
    gap: Array
    status: Array
    slopes: Array | None = None  # each row's, for a loss with a corner
    last: Certificate | None = None  # if there was a forecast, to make the next one from


def run_rounds(
    design: Smooth | Callable[[Memory], Smooth],
    penalty: Penalty,
    start: Iterate,
    goal: Goal,
    improve: Callable[[Round, Memory], tuple[Iterate, Memory]],
    memory: Memory,
    *,
    patience: int = 4,
    forecast: Forecast | None = None,
) -> tuple[Solution, Memory]:
    """Improve the lanes until each meets the goal, stalls or runs out of iterations.

    A lane stalls after ``patience`` rounds that lower neither its gap nor its objective. A
    ``design`` that changes as the rounds go is a function of the ``memory``.
    """

    def one_round(state: tuple) -> tuple:
        solution, memory, live, record, foreseen = state
        iterate = solution.iterate
        measured = xp.where(iterate.direct, iterate.sensitivity, xp.inf)
        current = design(memory) if callable(design) else design
        check = partial(certify, current, penalty, iterate.coef, measured)
        if forecast is None:
            certificate = check()
        else:
            certificate = branch(foreseen, lambda: forecast.certificate, check)

        certified = certificate.gap <= certificate.allowed_gap(goal.tol, current.total)
        record = record.updated(certificate, iterate.coef, certified, ~foreseen)
        exact = iterate.direct & (certificate.violation <= certificate.noise)
        error = xp.where(certificate.violation == 0, 0, certificate.violation * iterate.sensitivity)
        accurate = exact | xp.isinf(goal.accuracy) | (error <= goal.accuracy * certificate.largest)
        stuck = (record.idle > 0) | (certificate.violation <= goal.reach * certificate.noise)
        stalled = (exact & stuck & xp.isfinite(measured)) | (record.idle >= patience)
        stalled = stalled | ~xp.isfinite(certificate.gap)
        converged = certified & (accurate | stalled)
        status = xp.where(stalled, Status.STALLED, Status.MAX_ITER)
        status = xp.where(converged, Status.CONVERGED, status).astype(xp.int32)
        status = xp.where(live, status, solution.status)
        live = live & ((status == Status.MAX_ITER) & (iterate.n_iter < goal.max_iter))
        moving = xp.where(foreseen, ~iterate.direct, live)

        this_round = Round(iterate, certificate, moving, stuck & ~foreseen)
        iterate, memory = if_any(moving, lambda: improve(this_round, memory), (iterate, memory))
        numbers = certificate.objective, certificate.rss, certificate.gap
        solution = Solution(iterate, *numbers, status, last=certificate if forecast else None)
        return solution, memory, live | foreseen, record, xp.zeros_like(foreseen)

    unknown = xp.full_like(start.sensitivity, xp.inf)
    zeros = xp.zeros_like(start.n_iter)
    live = xp.ones_like(start.direct)
    last, foreseen = forecast or (None, False)
    first = Solution(start, unknown, unknown, unknown, zeros, last=last)
    safest = _Safest(start.coef, unknown, unknown, unknown, unknown)
    state = first, memory, live, _Record(unknown, unknown, zeros, safest), xp.asarray(foreseen)
    solution, memory, _, record, _ = while_any(lambda state: state[2], one_round, state)
    return record.safest.unless_beaten_by(solution), memory


class _Safest(NamedTuple):
    """The point whose objective is surely lowest, to return if the steps run off."""

    coef: Array
    objective: Array
    rss: Array
    ceiling: Array  # on its objective, and so on its gap
    gap: Array  # if that was within the goal, and else infinite

    def unless_beaten_by(self, last: Solution) -> Solution:
        """Rounding can leave a singular Hessian a negative curvature, and so no minimum. And
        momentum can be climbing when the iterations run out."""
        ran_off = (last.status == Status.STALLED) & ~(last.gap <= 2 * self.ceiling)
        climbed = (last.status == Status.MAX_ITER) & (last.objective > self.objective)
        climbed = climbed & (last.objective + last.gap > self.ceiling)
        # Rounding makes a gap wander, so a stalled lane may have passed before.
        passed = (last.status == Status.STALLED) & (self.gap < xp.inf)
        earlier = stored((ran_off | climbed | passed) & (self.ceiling < xp.inf))
        ended = _Safest(last.iterate.coef, last.objective, last.rss, last.gap, last.gap)
        coef, objective, rss, ceiling, gap = self.where(earlier, ended)
        status = xp.where(passed, Status.CONVERGED, last.status).astype(xp.int32)
        iterate, gap = last.iterate._replace(coef=coef), xp.where(passed, gap, ceiling)
        return last._replace(iterate=iterate, objective=objective, rss=rss, gap=gap, status=status)

    def where(self, lanes: Array, other: "_Safest") -> "_Safest":
        coef = xp.where(lanes[None, :], self.coef, other.coef)
        return _Safest(
            coef, *(xp.where(lanes, *pair) for pair in zip(self[1:], other[1:], strict=True))
        )


class _Record(NamedTuple):
    """The best that a lane has shown, and the rounds since."""

    gap: Array
    objective: Array
    idle: Array
    safest: _Safest

    def updated(self, now: Certificate, coef: Array, certified: Array, counts: Array) -> "_Record":
        passed = xp.where(certified, now.gap, xp.inf)
        here = _Safest(coef, now.objective, now.rss, now.objective + now.gap, passed)
        closer = counts & (now.gap < _PROGRESS * self.gap)
        lower = counts & (now.objective < self.objective - now.noise)
        return _Record(
            xp.where(closer, now.gap, self.gap),
            xp.where(lower, now.objective, self.objective),
            xp.where(closer | lower | ~counts, 0, self.idle + 1),
            here.where(stored(counts & (here.ceiling < self.safest.ceiling)), self.safest),
        )
