"""Newton steps from a guess at the face, which make the zeros, ties and constraints exact."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.certificate.hinged import certify_hinged
from jaxreg.problem.hinges import Hinges
from jaxreg.problem.lane import Lane, Point
from jaxreg.search.structured.face import Face, newton_step
from jaxreg.search.structured.outcome import Outcome
from jaxreg.search.structured.ties import with_ties
from jaxreg.solvers.saddle import Method

FACE_STEPS = 6  # after one stage of interior-point steps
WARM_STEPS = 4  # A face that takes more to settle is usually far from the last lam's.


class Check(NamedTuple):
    """What a certificate shows of each feature."""

    violation: Array
    is_free: Array  # whether it is off its kinks and bounds, or should leave them
    noise: Array


class Polishing(NamedTuple):
    point: Point
    is_at_kink: Array
    best: Outcome
    jitter: Array
    n_checks: Array
    is_settled: Array  # whether a short Newton step led here, and left the face as it was
    is_done: Array
    recedes: Array

    @classmethod
    def at(cls, point: Point, is_at_kink: Array, best: Outcome, jitter: Array) -> Self:
        never = xp.zeros((), bool)
        return cls(point, is_at_kink, best, jitter, xp.int32(0), never, never, never)


def on_its_face(lane: Lane, point: Point) -> tuple[Point, Array]:
    """Another lam's fit with multipliers that suit this one, and the rows at their kinks."""
    hinges, coef = lane.hinges, lane.penalty.clip(point.coef)
    excess = hinges.excess(coef)
    is_at_kink = _is_within_rounding(hinges, coef) | xp.isinf(hinges.steepest(excess))
    multipliers = xp.clip(point.multipliers, hinges.low, hinges.high)
    return Point(coef, xp.where(is_at_kink, multipliers, hinges.steepest(excess))), is_at_kink


def _is_within_rounding(hinges: Hinges, coef: Array) -> Array:
    """Whether each row is at its kink, to within rounding."""
    return (xp.abs(hinges.excess(coef)) <= hinges.rounding(coef)) & ~hinges.is_absent


def checked(lane: Lane, state: Polishing, tol: Array) -> tuple[Polishing, Check]:
    """Make the point's ties exact, and certify it."""
    penalty = lane.penalty
    is_tied = state.is_at_kink | _is_within_rounding(lane.hinges, state.point.coef)
    point = state.point._replace(coef=with_ties(lane, state.point.coef, is_tied))
    proof = certify_hinged(lane, point)
    found = Outcome.of(point, proof, tol)
    violation = proof.neg_grad - penalty.nearest_subgradient(point.coef, proof.neg_grad)
    is_smooth, noise = penalty.smooth_at(point.coef), proof.noise[None, :]
    # Before the first step, the gradient still shows the jump from the interior to the face.
    enters = ~is_smooth & (xp.abs(violation) > noise) & (state.n_checks > 0)
    is_done = found.passes & state.is_settled & ~xp.any(enters)
    is_best = is_done | (found.gap < state.best.gap) | xp.isinf(state.best.objective)
    state = state._replace(
        point=point,
        best=found.or_else(is_best, state.best),
        is_done=is_done,
        n_checks=state.n_checks + 1,
    )
    return state, Check(violation, (is_smooth | enters) & lane.is_used, noise)


def stepped(lane: Lane, state: Polishing, check: Check, method: Method) -> Polishing:
    """One Newton step. Features and rows that it carries past their kinks change sides."""
    penalty, hinges, point = lane.penalty, lane.hinges, state.point
    side = xp.sign(xp.where(point.coef == 0, check.violation, point.coef))
    face = Face(check.is_free, side, state.is_at_kink)
    step = newton_step(lane, face, point, method, state.jitter)
    (coef, multipliers), eps = step.point, xp.finfo(side.dtype).eps
    low, high = penalty.piece(point.coef, check.violation)
    rounding = 4 * eps * xp.max(xp.abs(coef))
    ended = xp.where(coef <= low + rounding, low, xp.where(coef >= high - rounding, high, coef))
    coef = xp.where(face.is_free, ended, point.coef)
    has_stopped = xp.any(face.is_free & ~penalty.smooth_at(coef))

    limited, excess = xp.clip(multipliers, hinges.low, hinges.high), hinges.excess(coef)
    is_released = xp.abs(multipliers - limited) > check.noise
    on_own_side = xp.where(hinges.is_nearer_high(point.multipliers), excess, -excess)
    # A released row must truly cross its kink to rejoin the face, or at lam_max it would cycle.
    has_crossed = (on_own_side < -hinges.rounding(coef)) & ~hinges.is_absent
    is_at_kink = xp.where(state.is_at_kink, ~is_released, has_crossed)
    is_sound = xp.isfinite(xp.sum(step.point.coef) + xp.sum(multipliers))
    has_changed = has_stopped | xp.any(is_at_kink != state.is_at_kink)
    return state._replace(
        point=Point(
            xp.where(is_sound, coef, point.coef), xp.where(is_sound, limited, point.multipliers)
        ),
        is_at_kink=xp.where(is_sound, is_at_kink, state.is_at_kink),
        jitter=xp.where(is_sound, state.jitter, 10 * state.jitter),
        is_settled=is_sound & ~has_changed & ~step.is_long,
        recedes=xp.where(is_sound, step.recedes, state.recedes),
    )
