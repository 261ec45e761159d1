"""The way to the normal form and back, for a loss other than least squares.

The intercept becomes an unpenalised feature, and each class gets a copy of every feature.
"""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxreg.backend.devices import row_at
from jaxreg.backend.hints import unfolded
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.designs.curved import CurvedDesign
from jaxreg.designs.raw import Raw, flatness, has_square, measure, normal_columns
from jaxreg.designs.scaling import Scaling
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.interface import Loss
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.glm import Glm
from jaxreg.problem.hinges import for_hinges
from jaxreg.problem.normal_form import Form, Problem, as_penalised, centring_error, pose
from jaxreg.problem.row_checks import has_near_copies, may_be_singular, nearly_unpenalised
from jaxreg.problem.sources import Rows, shares

_OUTLYING = 100  # times the loss that nine rows in ten stay below


class GlmProblem(NamedTuple):
    """A :class:`Problem` in the enlarged features, and what leads back from them."""

    inner: Problem
    features: Scaling  # of X itself
    origin: Array  # (classes, T) the null model's intercept, in two parts
    shift: Array
    class_axis: tuple[()] | None  # empty if the caller's results have one, which no leaf could say

    @property
    def design(self) -> Glm:
        return self.inner.design

    @property
    def targets(self) -> Scaling:
        return self.inner.targets

    @property
    def faults(self) -> Faults:
        return self.inner.faults

    @property
    def l1_ratio(self) -> Array:
        return self.inner.l1_ratio

    @property
    def null_deviance(self) -> Array:
        return self.design.null_deviance

    @property
    def objective_unit(self) -> Array:
        return self.design.scale

    @property
    def least_objective(self) -> Array:
        return self.design.mean(self.design.least) * self.design.scale

    @property
    def has_anything_to_fit(self) -> bool:
        return True  # the intercept is fitted like any feature

    @property
    def exact_level(self) -> None:
        return None

    def penalty(self, lams: Array) -> Penalty:
        return self.inner.penalty(lams)

    def subgram(self, chosen: Array | None) -> Array:
        every = np.arange(len(self.features.norm), dtype=np.int32)
        return self._gram.subgram(xp.asarray(every + 1) if chosen is None else chosen + 1)

    @property
    def _gram(self) -> CurvedDesign:
        glm = self.design
        return CurvedDesign(glm.columns, glm.weight[:, None, None], None, glm.total[:1])

    def with_near_copies_marked(self, data: Data, lams: Array) -> Self:
        n_classes = self.design.n_classes
        weak = nearly_unpenalised(self.inner.weakest(lams), n_classes)[1:]
        return self.with_flat(data, weak, self.inner.factors.either[n_classes::n_classes] > 0)

    def with_flat(self, data: Data, weak: Array, is_penalised: Array) -> Self:
        """The same, from the columns that are held too ``weak``ly, and those held at all."""
        glm, features = self.design, self.features
        weak = weak & features.used
        if glm.columns.has_entries:
            flat = has_near_copies(Rows(data.X, data.y, glm.weight), features, weak, self.subgram)
        else:  # An operator's exact copies cannot be told from near ones.
            flat = may_be_singular(self._gram.apply, xp.pad(weak, (1, 0)), glm.weight.dtype)
        levels_off = glm.may_recede or glm.loss.is_robust
        if len(data.X) < data.X.shape[1] and self.inner.held is None and levels_off:
            # The loss can fall on towards 0, ever more gently.
            flat = flat | is_penalised
        weak = weak & flat
        return self._replace(inner=self.inner.flat(xp.repeat(xp.pad(weak, (1, 0)), glm.n_classes)))

    def confined(self, coef: Array) -> Self:
        held = (self.normalise(coef) == 0) & (self.inner.factors.either > 0)[:, None, None]
        return self._replace(inner=self.inner._replace(held=held.reshape(len(held), -1)))

    def normalise(self, coef: Array) -> Array:
        """The intercept starts at the null model's."""
        n_classes, n_targets = self.origin.shape
        coef = coef.reshape(-1, len(self.features.norm) * n_classes, n_targets)
        return self.inner.normalise(xp.pad(coef, ((0, 0), (n_classes, 0), (0, 0))))

    def restore(self, coef: Array) -> tuple[Array, Array]:
        """From (features, L, T) to the caller's coefficients and intercepts, with classes
        just before the targets if there are several."""
        restored = self.inner.restore(coef)[0].reshape(-1, self.design.n_classes, *coef.shape[1:])
        slopes = restored[1:]
        effect = dot(self.features.centre, slopes.reshape(len(slopes), -1))
        intercept = self.shift[:, None] + restored[0] - effect.reshape(slopes.shape[1:])
        intercept = intercept + self.origin[:, None]
        if self.design.loss.joins_rows:
            # Any constant fits equally well. This one keeps risks relative to the mean row.
            mean_offset = row_mean(self.design.weight, self.design.base)
            intercept = -effect.reshape(intercept.shape) - mean_offset[:, None]
        if self.class_axis is None:
            return slopes[:, 0], intercept[0]
        if self.design.loss.has_classes:
            intercept = intercept - xp.mean(intercept, axis=0, keepdims=True)
        return slopes.swapaxes(1, 2), intercept.swapaxes(0, 1)

    def intercept_rounding(self, coef: Array, eps: float) -> Array:
        glm, coef = self.design, coef.reshape(-1, self.design.n_classes, *coef.shape[1:])
        error = centring_error(self.features, coef[1:]) + xp.abs(coef[0])
        error = error * glm.unit[None, None, :]
        error = error * (not glm.loss.joins_rows)
        error = eps * (error + xp.abs(self.origin)[:, None])
        if glm.loss.has_corner:
            cost = error / 2  # the error is a whole ulp, where rounding loses half of one
        else:
            cost = error**2 / 2 * glm.loss.typical_curvature(glm.y, glm.weight)[None, None, :]
            if glm.may_recede:  # Its curvature can grow exponentially over so large an error.
                cost = cost * xp.exp(2 * error)
        return xp.where(self.inner.targets.used[None, :], cost.sum(0) / glm.scale[None, :], 0)


def class_columns(data: Data) -> tuple[Array, Array]:
    """``y`` and the offset, both (n, classes, T)."""
    Y, offset = data.target_columns
    return (Y, offset) if Y.ndim == 3 else (Y[:, None], offset[:, None])


def with_true_intercept(form: Form, loss: Loss) -> Form:
    """Columns are centred for a loss that ignores a shift, but it has no intercept."""
    return form._replace(fit_intercept=False) if loss.joins_rows else form


def by_target(loss: Loss, array: Array) -> Array:
    """Targets that a penalty joins go back among the lanes, where a loss's checks expect them."""
    return array if loss.has_classes else array.reshape(len(array), 1, -1)


def any_class(flags: Array, y: Array) -> Array:
    """For flags that come from :func:`by_target`."""
    return flags.reshape(-1, y.shape[-1]).any(axis=0) if flags.size > y.shape[-1] else flags


def build_glm_problem(data: Data, form: Form, has_gram: bool | None = None) -> GlmProblem:
    """A quadratic loss gets a Gram matrix if ``has_gram``, which by default the shape decides."""
    has_gram = _repays_gram(data.X) if has_gram is None else has_gram
    loss, weight, (given, offset) = data.loss_on_rows, shares(data.row_weights), class_columns(data)
    data.require_shared_options()
    features, counted = measure(data.X, weight, form.fit_intercept), weight > 0
    features = as_penalised(data, form, for_hinges(data, features, form.standardize))
    ones = counted.astype(weight.dtype)
    form = with_true_intercept(form, loss)
    columns = normal_columns(data.X, features, ones, form.fit_intercept)

    # A row without weight becomes a copy of one with, so that nothing in it can overflow.
    y, base = (
        xp.where(counted[:, None, None], array, row_at(array, xp.argmax(weight))[None])
        for array in (loss.labels(given), offset)
    )
    least, parts = loss.least(y), [xp.zeros_like(y[0])] * 2
    if loss.of_residual:
        y, base = y - base, xp.zeros_like(base)
    if form.fit_intercept and loss.of_residual:
        for part in range(2):  # the second finds what a large first one cannot resolve
            parts[part] = loss.best_constant(y, base, weight)
            y = y - parts[part][None]
    elif form.fit_intercept:
        level = loss.null_level(y, weight) if data.offset is None else None
        parts[0] = loss.best_constant(y, base, weight) if level is None else level
        base = base + parts[0][None]

    unit, scale, null_deviance, used = _units(loss, y, base, least, weight, parts[0])
    faults = loss.faults(by_target(loss, given), weight, by_target(loss, least))
    faults = {message: any_class(found, given) for message, found in faults.items()}
    faults |= fault_where(
        6,
        f"the loss with no features overflows {data.X.dtype}: rescale y or offset",
        ~(scale <= xp.finfo(data.X.dtype).max),
    )
    loss = loss.rounded(xp.zeros_like(y), unit)
    glm = Glm(
        *(columns, weight, ones if form.fit_intercept else None, loss),
        columns.gram(weight) if loss.is_quadratic and has_gram else None,
        *(y, base, least, unit, scale, null_deviance),
    )
    finite = ~any_row(~xp.isfinite(given).all(axis=1))
    zeros = xp.zeros_like(unit)
    targets = Scaling(zeros, zeros, unit, xp.where(finite, zeros, xp.nan), used)
    inner = pose_enlarged(data, form, glm, features, targets)
    flat = xp.repeat(xp.pad(flatness(data.X, features, is_quadratic=False), (1, 0)), glm.n_classes)
    return GlmProblem(
        inner._replace(faults=inner.faults | faults, flatness=flat),
        features,
        parts[0],
        parts[1],
        () if data.y.ndim == 3 else None,
    )


def pose_enlarged(data: Data, form: Form, glm: Glm, features: Scaling, targets: Scaling) -> Problem:
    """:func:`pose`, for the intercept and each class's copy of the features."""

    def enlarged(value: Array, first: float) -> Array:
        value = xp.broadcast_to(value, data.X.shape[1])
        return xp.repeat(xp.concatenate([xp.full(1, first, value.dtype), value]), glm.n_classes)

    form = with_true_intercept(form, glm.loss)
    factor = xp.ones((), data.dtype) if data.penalty_factor is None else data.penalty_factor
    data = data._replace(
        penalty=data.penalty and data.penalty.enlarged(glm.n_classes),
        penalty_factor=unfolded(enlarged(factor, 0)),
        lower=None if data.lower is None else unfolded(enlarged(data.lower, -xp.inf)),
        upper=None if data.upper is None else unfolded(enlarged(data.upper, xp.inf)),
    )
    features = jax.tree.map(enlarged, features, Scaling(0, 0, 1, 1, form.fit_intercept))  # type: ignore[arg-type]
    features = features._replace(origin=0 * features.origin, shift=0 * features.shift)
    return pose(data, form, glm, features, targets)._replace(loss_unit=glm.scale)


def _repays_gram(X: Raw) -> bool:
    return len(X) >= X.shape[1] and has_square(X)


def _units(
    loss: Loss, y: Array, base: Array, least: Array, weight: Array, level: Array
) -> tuple[Array, Array, Array, Array]:
    """Each target's ``unit``, ``scale`` and ``null_deviance``, and whether anything is left to
    fit."""
    excess = xp.sum(loss.excess(base, y, least), axis=1)
    deviance = scale = 2 * row_mean(weight, excess)
    if loss.is_robust:
        # A gross outlier would loosen `tol` until the other rows did not matter.
        eps, missed = xp.finfo(y.dtype).eps, xp.abs(y)
        error = eps * (xp.abs(level) / 8 + eps * xp.max(missed, axis=0))  # from finding the level
        counted = (weight[:, None] > 0) & xp.any(missed > error[None], axis=1)
        ordered = xp.sort(xp.where(counted, excess, xp.inf), axis=0)
        place = xp.maximum(xp.sum(counted, axis=0) - 1, 0) * 9 // 10
        typical = xp.take_along_axis(ordered, place[None, :], axis=0)[0]
        scale = 2 * row_mean(weight, xp.fmin(excess, _OUTLYING * typical[None, :]))

    def size(values: Array) -> Array:
        # A floor avoids the division by 0. XLA miscompiles a select here for a GPU, in float32.
        rough = xp.maximum(xp.sum(row_mean(weight, xp.abs(values)), axis=0), xp.finfo(y.dtype).tiny)
        scaled = values / rough[None, None, :]
        return rough * xp.sqrt(xp.sum(row_mean(weight, scaled**2), axis=0))

    slope = size(loss.slope(base, y))
    rounding = size(loss.curvature(base, y) * (xp.abs(base) + (not loss.of_residual)))
    if loss.of_residual and not loss.is_robust:  # Taking its level off a constant y leaves this.
        rounding = rounding + 16 * xp.finfo(y.dtype).eps * xp.sum(xp.abs(level), axis=0)
    used = (slope > 4 * xp.finfo(y.dtype).eps * rounding) & (scale > 0)
    unit = xp.where(used, scale / slope, 1)
    scale = xp.where(used | ~xp.isfinite(scale), scale, 1)
    return unit, scale, xp.where(used, deviance / scale, 0), used
