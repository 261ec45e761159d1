"""The models of a fit and of ``lam_max``, for a loss other than least squares."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.backend.reductions import row_mean
from jaxreg.derivatives.anchors import top_entry
from jaxreg.derivatives.smooth import SmoothDesign, smooth_sd
from jaxreg.derivatives.solution import Found, Support, stationary
from jaxreg.losses.interface import Loss
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.glm import Glm
from jaxreg.problem.glm_form import GlmProblem, class_columns, pose_enlarged
from jaxreg.problem.normal_form import Problem, lane_targets
from jaxreg.problem.sources import shares
from jaxreg.search.compiled import exactly
from jaxreg.solvers.plan import Plan

_NARROW = 1e-3  # a corner's first width, for slopes that are already nearly right


class SmoothGlm(NamedTuple):
    """A :class:`Glm` with derivatives, which :func:`stationary` can use as a design."""

    columns: SmoothDesign
    loss: Loss
    y: Array  # (n, classes, lanes), as is the base
    base: Array
    unit: Array
    scale: Array

    def predictor(self, coef: Array) -> Array:
        by_column = coef.reshape(self.columns.X.shape[1] + 1, -1)
        combined = by_column[:1] + self.columns.combine(by_column[1:])
        return self.base + combined.reshape(self.base.shape) * self.unit[None, None, :]

    def residual(self, coef: Array) -> Array:
        slope = self.loss.slope(self.predictor(coef), self.y)
        return slope * (-self.unit / self.scale)[None, None, :]

    def neg_grad(self, residual: Array) -> Array:
        flat = residual.reshape(len(residual), -1)
        parts = row_mean(self.columns.weight, flat)[None, :], self.columns.neg_grad(flat)
        return jnp.concatenate(parts).reshape(-1, len(self.unit))


def fit_model(inputs: tuple[Data, Array], found: Found, plan: Plan) -> tuple[Array, Array, Array]:
    """As :func:`solution.fit_model`."""
    (data, lams), frozen, targets = inputs, found.problem, lane_targets(inputs[1])
    glm, penalty = frozen.design.lanes(targets), frozen.penalty(found.lams)
    coef, slopes = found.solution.coef, found.solution.slopes
    if plan.may_stop_short or glm.has_corner:
        if slopes is not None:
            glm = glm.with_loss(glm.loss.rounded(slopes, glm.unit * _NARROW))
        never = jnp.zeros(len(targets), bool)
        coef, _, slopes = exactly.of_loss(glm, penalty, coef, never, plan.schedule)
    glm = _sharpened(glm, coef, slopes)
    support = _support(frozen.inner, glm, penalty, coef)

    problem, design = smooth_glm(data, frozen, glm, targets, plan)
    penalty = problem.penalty(lams)
    coef = stationary(design, penalty, support, coef, plan)
    eta = design.predictor(coef)
    values = design.loss.value(eta, design.y)
    objective = jnp.sum(row_mean(design.columns.weight, values), axis=0)
    shares_of_penalty = penalty.value_on(coef, support.side)
    objective += jnp.sum(shares_of_penalty, axis=0) * glm.scale
    coef, intercept = problem.restore(coef.reshape(-1, *lams.shape))
    if design.loss.joins_rows:
        # The columns' centres are frozen, and the mean row moves with X and the weights.
        drift = row_mean(design.columns.weight, eta)
        intercept = intercept - drift.reshape(intercept.shape)
    return coef, intercept, objective.reshape(lams.shape)


def lam_max_model(data: Data, found: tuple[GlmProblem, Array], plan: Plan) -> Array:
    """As :func:`anchors.lam_max_model`."""
    (frozen, null), no_lam = found, jnp.zeros_like(found[1][:1])
    glm = frozen.design
    glm = _sharpened(glm, null, glm.loss.corner[0] if glm.loss.has_corner else None)
    support = _support(frozen.inner, glm, frozen.penalty(no_lam), null)
    support = support._replace(face=support.face & (frozen.inner.factors.either == 0)[:, None])
    problem, design = smooth_glm(data, frozen, glm, lane_targets(no_lam), plan)
    null = stationary(design, problem.penalty(no_lam), support, null, plan)
    return top_entry(problem.inner, frozen.inner, design, null)


def _support(problem: Problem, glm: Glm, penalty: Penalty, coef: Array) -> Support:
    model, mean_curvature = glm.model(glm.predictor(coef), None)
    return Support.of(problem, penalty.per(mean_curvature), coef)._replace(
        design=model, mean_curvature=mean_curvature
    )


def _sharpened(glm: Glm, coef: Array, slopes: Array | None) -> Glm:
    if slopes is None:
        return glm
    width = jnp.finfo(coef.dtype).eps ** 0.6 * glm.unit
    return glm.with_loss(glm.loss.sharpened(glm.predictor(coef), glm.y, slopes, width))


def smooth_glm(
    data: Data, frozen: GlmProblem, glm: Glm, targets: Array, plan: Plan
) -> tuple[GlmProblem, SmoothGlm]:
    """``frozen`` and its lanes ``glm``, with derivatives."""
    loss, weight, features = data.loss_on_rows, shares(data.row_weights), frozen.features
    given, offset = class_columns(data)
    y, base = loss.labels(given), offset + frozen.origin[None]
    if loss.of_residual:
        y, base = y - offset - frozen.origin[None] - frozen.shift[None], jnp.zeros_like(y)
    loss = loss.rounded(*glm.loss.corner) if loss.has_corner else loss.lanes(targets)
    scaled = features._replace(sd=smooth_sd(data.X, weight, features, plan.form))
    inner = pose_enlarged(data, plan.form, frozen.design, scaled, frozen.targets)
    columns = SmoothDesign(data.X, weight, features, jnp.zeros_like(features.shift), y)
    design = SmoothGlm(columns, loss, y[..., targets], base[..., targets], glm.unit, glm.scale)
    return frozen._replace(inner=inner), design
