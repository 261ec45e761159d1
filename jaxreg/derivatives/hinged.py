"""The models of a structured fit and of its ``lam_max``: the optimality conditions on its face."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.reductions import row_mean
from jaxreg.derivatives.glm import SmoothGlm, smooth_glm
from jaxreg.derivatives.rules import root, with_derivatives_of
from jaxreg.faults import nan_where
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.hinges import HingeRows, Hinges
from jaxreg.problem.lane import Lane, Point
from jaxreg.problem.normal_form import lane_targets
from jaxreg.problem.structure import Structure
from jaxreg.search.structured.face import Face
from jaxreg.search.structured.lam_max import Threshold, null_face
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.saddle import Method

_JITTER = 8  # A derivative has one try at its factorisation.


class _Smooth(NamedTuple):
    """A :class:`Lane` with derivatives."""

    design: SmoothGlm
    penalty: Penalty
    hinges: Hinges


class _Frozen(NamedTuple):
    lane: Lane
    face: Face
    point: Point


class _Model(NamedTuple):
    frozen: Structure
    moving: Structure
    design: SmoothGlm  # with a lane for each target

    @classmethod
    def of(cls, data: Data, frozen: Structure, plan: Plan) -> "_Model":
        glm = frozen.problem.design
        problem, design = smooth_glm(data, frozen.problem, glm, jnp.arange(len(glm.unit)), plan)
        sd = problem.inner.features.sd[glm.n_classes :: glm.n_classes]
        features = frozen.problem.features._replace(sd=sd)
        rows = HingeRows.of(data, features, plan.form.standardize, glm.n_classes)
        return cls(frozen, Structure(problem, rows), design)

    def lane(self, lam: Array, target: Array) -> _Smooth:
        lane, design = self.moving.lane(lam, target), self.design
        own = (array[..., target[None]] for array in design[2:])
        return _Smooth(SmoothGlm(design.columns, design.loss, *own), lane.penalty, lane.hinges)


def fit_model(
    inputs: tuple[Data, Array], found: tuple[Structure, Array, Point], plan: Plan, method: Method
) -> tuple[Array, Array, Array]:
    """As :func:`solution.fit_model`. The points have a last axis over the lanes."""
    (data, lams), (frozen, fixed_lams, points) = inputs, found
    model = _Model.of(data, frozen, plan)

    @jax.checkpoint
    def one_lane(given: tuple[Array, Array, Array, Point]) -> tuple[Array, Array, Array]:
        lam, fixed_lam, target, point = given
        lane, smooth = frozen.lane(fixed_lam, target), model.lane(lam, target)
        point = point._replace(coef=_onto_bounds(lane.penalty, point.coef))
        at = _Frozen(lane, Face.of(lane, point), point)
        coef, _ = _stationary(smooth, at, method)
        design, eta = smooth.design, smooth.design.predictor(coef)
        lines = _fill(smooth, at, point).multipliers * smooth.hinges.excess(coef)
        penalty = jnp.sum(smooth.penalty.value_on(coef, _side(at)))
        penalty += jnp.sum(jnp.where(at.face.is_at_kink, 0, lines))
        loss = jnp.sum(row_mean(design.columns.weight, design.loss.value(eta, design.y)))
        return (
            coef[:, 0],
            loss + penalty * design.scale[0],
            row_mean(design.columns.weight, eta)[0, 0],
        )

    lanes = lams.ravel(), fixed_lams.ravel(), lane_targets(lams)
    by_lane = jax.tree.map(lambda array: array.T[:, :, None], points)
    coef, objective, mean_eta = jax.lax.map(one_lane, (*lanes, by_lane))
    coef, intercept = model.moving.problem.restore(coef.T.reshape(-1, *lams.shape))
    if data.loss.joins_rows:
        # The columns' centres are frozen, and the mean row moves with X and the weights.
        intercept = intercept - mean_eta.reshape(lams.shape)
    return coef, intercept, objective.reshape(lams.shape)


def lam_max_model(
    data: Data, found: tuple[Structure, Point, Threshold | None], plan: Plan, method: Method
) -> Array:
    """From each target's null fit and, for a generalised lasso, its threshold."""
    model, one = _Model.of(data, found[0], plan), jnp.ones((), data.dtype)

    def one_target(given: tuple[Array, Point, Threshold | None]) -> Array:
        target, null, threshold = given
        lane, smooth = model.frozen.lane(one, target), model.lane(one, target)
        coef, _ = _stationary(smooth, _Frozen(lane, null_face(lane), null), method)
        downhill = smooth.design.neg_grad(smooth.design.residual(coef)) * lane.is_used
        if threshold is None:
            entries = smooth.penalty.entry_lams(coef, downhill)[:, 0]
            return entries[jnp.argmax(stop_gradient(entries))]
        lam, direction, subgradient = threshold
        share = jnp.where(lane.hinges.is_absent, 0, subgradient / lane.hinges.high)
        rise = jnp.sum(share * smooth.hinges.high * smooth.hinges.matrix.dot(direction))
        rise += jnp.sum(smooth.penalty.value(direction))
        return with_derivatives_of(
            lam, jnp.sum(downhill * direction) / jnp.where(rise > 0, rise, 1)
        )

    return jax.lax.map(one_target, (jnp.arange(data.n_targets), *found[1:]))


def _onto_bounds(penalty: Penalty, coef: Array) -> Array:
    """The bounds have been worked out again here, and XLA may have rounded them differently."""
    slack = 8 * jnp.finfo(coef.dtype).eps * jnp.abs(coef)
    coef = jnp.where(coef - slack <= penalty.lower, penalty.lower, coef)
    return jnp.where(coef + slack >= penalty.upper, penalty.upper, coef)


def _stationary(smooth: _Smooth, at: _Frozen, method: Method) -> Point:
    """The frozen point, with the derivatives of the solution on its face."""
    moving = root(
        _conditions, partial(_solve, method=method), smooth, at, jnp.concatenate(at.point)
    )
    return _fill(smooth, at, _split(at, moving))


def _conditions(smooth: _Smooth, at: _Frozen, moving: Array) -> Array:
    """The free features' negative gradients, and the distances of the rows from their kinks."""
    coef, multipliers = _fill(smooth, at, _split(at, moving))
    downhill = smooth.design.neg_grad(smooth.design.residual(coef))
    downhill -= smooth.penalty.slope(coef, _side(at)) + smooth.hinges.matrix.transposed_dot(
        multipliers
    )
    return _on_face(at, jnp.concatenate([downhill, -smooth.hinges.excess(coef)]))


def _solve(at: _Frozen, rhs: Array, method: Method) -> Array:
    """NaN unless the equations are met, as they cannot be where the minimiser is not unique."""
    lane, coef = at.lane, at.point.coef
    saddle = at.face.saddle(lane, coef, lane.glm.predictor(coef))
    solution, left = saddle.refined(saddle.solver(method, _JITTER), *_split(at, _on_face(at, rhs)))
    has_failed = ~(left <= jnp.finfo(rhs.dtype).eps ** 0.35)
    return _on_face(at, jnp.concatenate(solution)) * nan_where(has_failed, rhs)


def _fill(smooth: _Smooth, at: _Frozen, moving: Point) -> Point:
    """Held coefficients move with their bounds, and multipliers at a limit move with that limit."""
    (coef, multipliers), penalty, hinges = at.point, at.lane.penalty, at.lane.hinges
    held = jnp.where(coef <= penalty.lower, smooth.penalty.lower, 0)
    held = jnp.where(coef >= penalty.upper, smooth.penalty.upper, held).astype(coef.dtype)
    limit = jnp.where(hinges.excess(coef) > 0, smooth.hinges.high, smooth.hinges.low)
    on_kink = jnp.where(at.face.moving_rows(at.lane), moving.multipliers, multipliers)
    return Point(
        jnp.where(at.face.is_free, moving.coef, held), jnp.where(at.face.is_at_kink, on_kink, limit)
    )


def _side(at: _Frozen) -> Array:
    """At a bound of 0, the sign is that of the way the bound could push."""
    coef, penalty = at.point.coef, at.lane.penalty
    pushed = jnp.where(coef >= penalty.upper, -1, coef <= penalty.lower)
    return jnp.where(coef == 0, pushed, jnp.sign(coef))


def _on_face(at: _Frozen, stacked: Array) -> Array:
    return jnp.where(jnp.concatenate([at.face.is_free, at.face.moving_rows(at.lane)]), stacked, 0)


def _split(at: _Frozen, stacked: Array) -> Point:
    return Point(stacked[: len(at.point.coef)], stacked[len(at.point.coef) :])
