"""The way from the caller's data to the normal form, and back."""

from typing import Any, Literal, NamedTuple, Protocol, Self

import jax
import numpy as np
from jax import Array

from jaxreg.backend.elementwise import standardised
from jaxreg.backend.hints import stored, surely_zero
from jaxreg.backend.indexing import nonzero_rows
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import any_row, reduce_rows, weighted_sums
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.designs.raw import flatness
from jaxreg.designs.scaling import Scaling
from jaxreg.faults import Faults, fault_where
from jaxreg.penalties.confined import Confined
from jaxreg.penalties.elastic_net import ElasticNet, Kind
from jaxreg.penalties.interface import Penalty, Terms
from jaxreg.penalties.shape import Shape, Units
from jaxreg.problem.data import Data, option_faults
from jaxreg.problem.row_checks import has_near_copies, nearly_unpenalised
from jaxreg.problem.sources import Source


class Form(NamedTuple):
    """The static part of an objective."""

    kind: Kind
    fit_intercept: bool
    standardize: bool


class NormalForm(Protocol):
    """A problem in the normal form, for any loss, and the way back from it."""

    @property
    def design(self) -> Smooth: ...

    @property
    def features(self) -> Scaling: ...

    @property
    def targets(self) -> Scaling: ...

    @property
    def faults(self) -> Faults: ...

    @property
    def l1_ratio(self) -> Array: ...

    @property
    def null_deviance(self) -> Array: ...

    @property
    def objective_unit(self) -> Array: ...

    @property
    def least_objective(self) -> Array:
        """The saturated model's loss, which the normal form leaves out."""

    @property
    def has_anything_to_fit(self) -> Array | bool:
        """Whether there is anything to fit, and so to round."""

    @property
    def exact_level(self) -> Array | None:
        """The predictor at the features' means, if that is known beforehand."""

    def penalty(self, lams: Array) -> Penalty:
        """For an (L, T) grid, whose lanes are numbered row by row."""

    def subgram(self, chosen: Array | None) -> Array:
        """The weighted Gram matrix of the ``chosen`` columns, or of all, centred and scaled."""

    def with_near_copies_marked(self, data: Data, lams: Array) -> Self:
        """With near copies marked as flat, if these lams are too weak to hold them."""

    def confined(self, coef: Array) -> Self:
        """For lams of 0, on the supports of the caller's path."""

    def normalise(self, coef: Array) -> Array:
        """From the caller's fit or path to (features, 1 or L, T)."""

    def restore(self, coef: Array) -> tuple[Array, Array]:
        """From (features, L, T) to the caller's coefficients and intercepts."""

    def intercept_rounding(self, coef: Array, eps: float) -> Array:
        """What rounding the intercept may add to the normal form's objective, per (L, T)."""


class Problem(NamedTuple):
    """All of a fit but its lams. The design has one lane for each target."""

    design: Any  # a Design, or for other losses a Glm
    features: Scaling
    targets: Scaling
    factors: Terms
    l1_ratio: Array  # () or (T,)
    bounds: tuple[Array, Array] | None  # on the caller's scale
    faults: Faults
    flatness: Array  # (p,)
    shape: tuple[Shape, Array, Array] | None  # unless it is the elastic net; sizes and factors
    loss_unit: Array | None = None  # (T,), where it is not the square of the targets' norm
    held: Array | None = None  # (p, lanes): for a refit, the coefficients that stay at 0

    @property
    def null_deviance(self) -> Array:
        return self.design.total

    @property
    def objective_unit(self) -> Array:
        return self.targets.norm**2

    @property
    def least_objective(self) -> Array:
        return xp.zeros_like(self.targets.norm)

    @property
    def has_anything_to_fit(self) -> Array:
        return any_row(self.features.used)

    @property
    def exact_level(self) -> Array:
        return self.targets.centre

    def penalty(self, lams: Array) -> Penalty:
        net = self.elastic_net(lams)
        if self.held is not None:
            return Confined(net.by_feature, net.by_lane, net.flatness, self.held)
        if self.shape is None:
            return net
        shape, size, factor = self.shape
        whole = self.targets.norm**2 if self.loss_unit is None else self.loss_unit
        unit, whole = (
            xp.broadcast_to(a[None, :], lams.shape).ravel() for a in (self.targets.norm, whole)
        )
        return shape.normal(net, Units(size, factor, unit, lams.ravel(), 1 / whole))

    def weakest(self, lams: Array) -> Penalty:
        """For each target, a penalty that no lane's is below."""
        held = None if self.held is None else self.held.reshape(-1, *lams.shape).all(axis=1)
        (inverse,) = reduce_rows(maxima=[1 / xp.abs(lams)])
        return self._replace(held=held).penalty(1 / inverse[None, :])

    def confined(self, coef: Array) -> Self:
        held = (self.normalise(coef) == 0) & (self.factors.either > 0)[:, None, None]
        return self._replace(held=held.reshape(len(held), -1))

    def elastic_net(self, lams: Array) -> ElasticNet:
        unit = xp.broadcast_to(1 / self.targets.norm, lams.shape).ravel()
        strength, ratio = lams.ravel(), xp.broadcast_to(self.l1_ratio, lams.shape).ravel()
        bounds = None if self.bounds is None else unit
        by_lane = Terms(strength * ratio * unit, strength * (1 - ratio), bounds, bounds)
        penalty = ElasticNet(self.factors, by_lane, self.flatness)
        if self.loss_unit is None:
            return penalty
        return penalty.per(xp.broadcast_to(self.loss_unit, lams.shape).ravel() * unit * unit)

    def subgram(self, chosen: Array | None) -> Array:
        return self.design.full_gram() if chosen is None else self.design.subgram(chosen)

    def with_near_copies_marked(self, data: Data, lams: Array) -> Self:
        if data.summary is not None:
            return self
        weak = nearly_unpenalised(self.weakest(lams), 1) & self.features.used
        return self.flat(weak & has_near_copies(data.rows, self.features, weak, self.subgram))

    def of_targets(self, index: Array) -> Self:
        targets, faults = jax.tree.map(
            lambda a: a[index] if a.size > 1 or a.shape == self.design.total.shape else a,
            (self.targets, self.faults),
        )
        return self._replace(design=self.design.lanes(index), targets=targets, faults=faults)

    def flat(self, features: Array) -> Self:
        flattest = xp.finfo(self.flatness.dtype).eps ** -2
        return self._replace(flatness=xp.where(features, flattest, self.flatness))

    def normalise(self, coef: Array) -> Array:
        coef = coef.reshape(-1, len(self.features.norm), len(self.targets.norm)).swapaxes(0, 1)
        norm = xp.where(self.features.used, self.features.norm, 0)
        return coef * norm[:, None, None] / self.targets.norm[None, None, :]

    def restore(self, coef: Array) -> tuple[Array, Array]:
        factors = 1 / self.features.norm[:, None, None], self.targets.norm[None, None, :]
        restored = standardised(coef, (), factors)
        if self.bounds is not None:
            # Scaling there and back rounds, and a coefficient at its bound should equal it.
            lower, upper = (bound[:, None, None] for bound in self.bounds)
            slack = 8 * xp.finfo(coef.dtype).eps * xp.abs(restored)
            restored = xp.where(restored - slack <= lower, lower, restored)
            restored = xp.where(restored + slack >= upper, upper, restored)
        flat = stored(restored.reshape(len(coef), -1))  # or it is made twice
        centre_effect = dot(self.features.centre, flat).reshape(coef.shape[1:])
        return flat.reshape(coef.shape), self.targets.centre[None, :] - centre_effect

    def intercept_rounding(self, coef: Array, eps: float) -> Array:
        error = centring_error(self.features, coef)
        error = error + xp.abs(self.targets.centre / self.targets.norm)[None, :]
        error = error * eps
        return xp.where(self.targets.used[None, :], error**2 / 2, 0)


def build_problem(
    data: Data,
    form: Form,
    source: Source | None = None,
    held_as: Literal["columns", "gram"] | None = None,
) -> Problem:
    """``source`` is a summary of the data's rows, where one is at hand. Unless ``held_as``
    says otherwise, tall data is held as a Gram matrix and wide data as columns."""
    data.require_shared_options()
    source = source or data.source
    features, targets = source.measure(form.fit_intercept)
    features = as_penalised(data, form, features)
    if held_as is None:
        design = source.design(features, targets)
    else:
        rows = data.rows
        design = (rows.gram_design if held_as == "gram" else rows.column_design)(features, targets)
    problem = pose(data, form, design, features, targets)
    return problem._replace(flatness=flatness(data.X, features))


def as_penalised(data: Data, form: Form, features: Scaling) -> Scaling:
    """Without the features that an infinite factor leaves out, and in the penalty's own units."""
    if data.penalty_factor is not None:
        features = features._replace(used=features.used & (data.penalty_factor < xp.inf))
    if data.penalty is None or form.kind == "ridge":
        return features
    penalised = features.used & (data.penalty_factor is None or data.penalty_factor > 0)
    scale = features.sd if form.standardize else xp.ones_like(features.sd)
    return features._replace(norm=data.penalty.norms(features.norm, scale, penalised))


def pose(data: Data, form: Form, design: Any, features: Scaling, targets: Scaling) -> Problem:
    """Put the penalty and the bounds in the units of ``features``."""
    n_features, dtype, kind = len(features.norm), data.dtype, form.kind

    def per_feature(value: Array | None, default: float) -> Array:
        return xp.broadcast_to(xp.asarray(default if value is None else value, dtype), n_features)

    factor = per_feature(data.penalty_factor, 1)
    factor = xp.where(factor < xp.inf, factor, 0)
    size = (features.sd if form.standardize else 1) / features.norm
    factors = Terms(
        None if kind == "ridge" else factor * size,
        None if kind == "lasso" else _unless_subnormal(factor * size**2),
        None,
        None,
    )
    bounds = None
    if data.lower is not None or data.upper is not None:
        bounds = per_feature(data.lower, -xp.inf), per_feature(data.upper, xp.inf)
        lower, upper = (_scale_bound(bound, features.norm) for bound in bounds)
        factors = factors._replace(lower=lower, upper=upper)

    faults = option_faults(data)
    given, largest = data.X.dtype, xp.finfo(data.X.dtype).max
    fits = xp.abs(factor * size * (1 if kind == "lasso" else size)) <= largest
    not_finite, too_small = reduce_rows(sums=[~features.finite, ~fits])
    faults |= fault_where(2, "X holds NaN or infinity", not_finite > 0)
    faults |= fault_where(2, "y holds NaN or infinity", ~targets.finite)
    faults |= fault_where(
        3, f"y is too large to square in {given}: rescale it", ~(targets.norm**2 <= largest)
    )
    faults |= fault_where(
        3,
        f"a column of X is too small for its penalty_factor in {given}: rescale or standardize",
        too_small > 0,
    )
    shape = None if data.penalty is None else (data.penalty, size, factor)
    return Problem(
        design, features, targets, factors, data.l1_ratio, bounds, faults, 0 * factor, shape
    )


def centring_error(features: Scaling, coef: Array) -> Array:
    """The roundings in the sum of the centres' effects: one in each term and each partial sum."""
    centre, flat = stored(features.centre / features.norm), coef.reshape(len(coef), -1)
    if surely_zero(centre):
        return xp.zeros_like(coef[0])
    if (used := nonzero_rows(flat)) is not None:
        centre, flat = centre[used], flat[used]
    size, total, count = weighted_sums(centre, flat)
    return (size + xp.sqrt(count) / 2 * xp.abs(total)).reshape(coef.shape[1:])


def lane_targets(lams: Array) -> Array:
    """The target of each lane of an (L, T) grid."""
    return xp.asarray(np.arange(lams.size) % lams.shape[1])


def _unless_subnormal(factor: Array) -> Array:
    """Its reciprocal would overflow."""
    return xp.where(factor < xp.finfo(factor.dtype).tiny, 0, factor)


def _scale_bound(bound: Array, norm: Array) -> Array:
    """``bound * norm``, with a finite derivative where there is no bound."""
    return xp.where(xp.isinf(bound), bound, xp.where(xp.isinf(bound), 0, bound) * norm)
