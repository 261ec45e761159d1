"""Newton steps on a face, where some coefficients are held and some rows are at their kinks."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.iterative import halved_until
from jaxreg.backend.way import xp
from jaxreg.designs.curved import CurvedDesign
from jaxreg.problem.glm import Glm, is_long
from jaxreg.problem.lane import Lane, Point
from jaxreg.solvers.saddle import Method, Saddle, huge

_MOST_STRETCH = 100  # of a step that the solver's added curvature has shortened


class Face(NamedTuple):
    is_free: Array  # for each feature
    side: Array  # the sign of each coefficient in the penalty
    is_at_kink: Array  # for each hinge

    @classmethod
    def of(cls, lane: Lane, point: Point) -> Self:
        is_free = lane.penalty.smooth_at(point.coef) & lane.is_used
        hinges = lane.hinges
        is_tied = (hinges.excess(point.coef) == 0) & ~hinges.is_absent
        return cls(is_free, xp.sign(point.coef), hinges.is_inside(point.multipliers) | is_tied)

    def moving_rows(self, lane: Lane) -> Array:
        """Those at their kinks that have a free feature, which decides their multiplier."""
        return self.is_at_kink & (
            lane.hinges.magnitudes.dot(self.is_free.astype(self.side.dtype)) > 0
        )

    def saddle(self, lane: Lane, coef: Array, eta: Array) -> Saddle:
        held = xp.where(self.is_free, 0, huge(coef)).astype(coef.dtype)
        penalty = lane.penalty.hessian(coef).plus(held).lane(0)  # type: ignore[arg-type]
        compliance = xp.where(self.moving_rows(lane), 0, huge(coef)).astype(coef.dtype)
        return Saddle(*lane.glm.model(eta, None), penalty, lane.hinges, compliance)


class Step(NamedTuple):
    point: Point  # where it ends, which may be beyond the face's edges
    is_long: Array  # whether the loss is still far from its least on the face
    recedes: Array  # whether it is long, and nothing penalises its direction


def newton_step(lane: Lane, face: Face, point: Point, method: Method, jitter: Array) -> Step:
    (coef, multipliers), glm, rows = point, lane.glm, face.moving_rows(lane)
    eta = glm.predictor(coef)
    downhill = lane.neg_grad(eta, multipliers) - lane.penalty.slope(coef, face.side)
    top, bottom = xp.where(face.is_free, downhill, 0), xp.where(rows, -lane.hinges.excess(coef), 0)
    saddle = face.saddle(lane, coef, eta)
    (move, change), _ = saddle.refined(saddle.solver(method, jitter), top, bottom)
    move, change = xp.where(face.is_free, move, 0), xp.where(rows, change, 0)
    length, is_far, recedes = xp.ones((), coef.dtype), xp.zeros((), bool), xp.zeros((), bool)
    if not glm.loss.is_quadratic:
        shift, fall = glm.shift(move), xp.sum(move * top) - xp.sum(change * bottom)
        length = safe_length(glm, eta, shift, fall, length)
        is_far, recedes = judge_step(
            lane, (saddle.model, saddle.mean_curvature), eta, move, shift, fall
        )
    return Step(Point(coef + length * move, multipliers + length * change), is_far, recedes)


def safe_length(glm: Glm, eta: Array, shift: Array, curvature: Array, longest: Array) -> Array:
    """Halves a step until the loss rises above its tangent by little more than was foreseen.

    ``curvature`` is that of the whole Newton model along the step.
    """
    before, slopes = glm.excess(eta), glm.loss.slope(eta, glm.y)
    rounding = 16 * xp.finfo(eta.dtype).eps * glm.mean(xp.abs(before) + xp.abs(slopes * eta))[0]

    def is_safe(length: Array) -> Array:
        rise = glm.mean(glm.excess(eta + length * shift) - before - length * shift * slopes)[0]
        return rise <= 0.8 * length * xp.abs(curvature) + rounding

    return halved_until(is_safe, longest)


def judge_step(
    lane: Lane,
    hessian: tuple[CurvedDesign, Array],
    eta: Array,
    move: Array,
    shift: Array,
    fall: Array,
) -> tuple[Array, Array]:
    """Whether the step is long, and whether it also recedes, which is that nothing penalises it.

    Where a loss falls for ever, Newton steps keep moving the predictions, however little they gain.
    """
    glm, penalty, hinges = lane.glm, lane.penalty, lane.hinges
    if not glm.may_recede:
        return xp.zeros((), bool), xp.zeros((), bool)
    curvature = xp.sum(move * hessian[0].apply(move)) * hessian[1][0]
    has_penalty = penalty.threshold(move) + penalty.curvature(move) > 0
    is_stopped = has_penalty | xp.isfinite(xp.where(move > 0, penalty.upper, penalty.lower))
    stretch = hinges.matrix.dot(move)
    resisted = xp.sum(xp.abs(move) * is_stopped) + xp.sum(
        xp.abs(stretch) * (hinges.steepest(stretch) != 0)
    )
    # The intercepts are left out, or a long step in them would hide the penalty on the features.
    # Whether they can recede alone is decided by the loss's `lacks_intercept`.
    is_unresisted = resisted < 0.01 * xp.sum(xp.abs(move[glm.n_classes :]))
    length = xp.where(is_unresisted, xp.clip(xp.nan_to_num(fall / curvature), 1, _MOST_STRETCH), 1)
    counted = (glm.weight > 0)[:, None, None]
    is_far = is_long(length * shift * counted, eta, glm.loss.has_classes)[0]
    return is_far, is_far & is_unresisted
