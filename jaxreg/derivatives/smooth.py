"""The normal form as a smooth function of the caller's numbers."""

from typing import NamedTuple

from jax import Array

from jaxreg.backend.hints import not_kept
from jaxreg.backend.products import dot
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.derivatives.rules import with_derivatives_of
from jaxreg.designs import raw
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.scaling import Scaling, root
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem, build_problem, pose


class SmoothDesign(NamedTuple):
    """Products with the caller's X. Their derivatives cost ``n p``, and a Gram matrix's ``n p^2``.

    A centred copy of X is cheaper to make again than to keep for each fold or step.
    Weights stay outside the columns, because their square root has no derivative at 0.
    """

    X: Array
    weight: Array
    features: Scaling  # frozen
    drift: Array  # 0, with the derivatives of the columns' means
    target: Array  # (n, T)

    def columns(self) -> Array:
        """(p, n), unweighted."""
        centred = self.features.centred(self.X) - self.drift[None, :]
        return (centred / self.features.norm[None, :]).T

    @not_kept
    def combine(self, coef: Array) -> Array:
        coef = coef / self.features.norm[:, None]
        return raw.fitted(self.X, self.features, coef) - dot(self.drift, coef)[None, :]

    @not_kept
    def products(self, values: Array) -> Array:
        """The transpose of :meth:`combine`."""
        drift = self.drift[:, None] * xp.sum(values, axis=0)[None, :]
        return (raw.products(self.X, self.features, values) - drift) / self.features.norm[:, None]

    def residual(self, coef: Array) -> Array:
        """For the lanes of an (L, T) grid."""
        return xp.tile(self.target, (1, coef.shape[1] // self.target.shape[1])) - self.combine(coef)

    def rss(self, coef: Array) -> Array:
        return dot(self.weight, self.residual(coef) ** 2)

    @not_kept
    def neg_grad(self, residual: Array) -> Array:
        """With an intercept a residual has mean 0, so the drift does not count."""
        weighted = self.weight[:, None] * residual
        return raw.products(self.X, self.features, weighted) / self.features.norm[:, None]


class SmoothGram(NamedTuple):
    """A :class:`SmoothDesign` where there are no rows, so a residual is held as ``Z'r``."""

    design: GramDesign

    def combine(self, coef: Array) -> Array:
        return self.design.apply(coef)

    def residual(self, coef: Array) -> Array:
        return self._lanes(coef).neg_grad_at(coef)

    def neg_grad(self, residual: Array) -> Array:
        return residual

    def rss(self, coef: Array) -> Array:
        _, total, explained_terms, _ = self._lanes(coef).evaluate(coef)
        return total - xp.sum(explained_terms, axis=0)

    def _lanes(self, coef: Array) -> GramDesign:
        return self.design.lanes(xp.arange(coef.shape[1]) % len(self.design.total))


def smooth_problem(
    data: Data, frozen: Problem, form: Form
) -> tuple[Problem, SmoothDesign | SmoothGram]:
    """``frozen`` with derivatives, and a design that has them."""
    if data.summary is None:
        return smooth_rows(data, frozen, form)
    problem = build_problem(data, form)
    return problem, SmoothGram(problem.design)


def smooth_rows(data: Data, frozen: Problem, form: Form) -> tuple[Problem, SmoothDesign]:
    """The units stay frozen, and so does the problem's own design."""
    X, Y, weight = data.rows
    features, targets = frozen.features, frozen.targets
    drift, target_drift = xp.zeros_like(features.shift), xp.zeros_like(targets.shift)
    if form.fit_intercept:
        drift = with_derivatives_of(drift, _mean(X, weight, features))
        target_drift = with_derivatives_of(target_drift, _mean(Y, weight, targets))
    sd = smooth_sd(X, weight, features, form)
    problem = pose(
        data,
        form,
        frozen.design,
        features._replace(shift=features.shift + drift, sd=sd),
        targets._replace(shift=targets.shift + target_drift),
    )
    target = (targets.centred(Y) - target_drift[None, :]) / targets.norm[None, :]
    return problem, SmoothDesign(X, weight, features, drift, target)


def smooth_sd(X: Array, weight: Array, frozen: Scaling, form: Form) -> Array:
    return with_derivatives_of(frozen.sd, _sd(X, weight, frozen)) if form.standardize else frozen.sd


@not_kept
def _mean(values: raw.Raw, weight: Array, frozen: Scaling) -> Array:
    return raw.products(values, frozen, weight[:, None])[:, 0]


@not_kept
def _sd(values: Array, weight: Array, frozen: Scaling) -> Array:
    if is_sparse(values):
        mean = _mean(values, weight, frozen) / frozen.norm
        variance = xp.maximum(raw.mean_squares(values, frozen, weight) - mean**2, 0)
    else:
        unit = frozen.centred(values) / frozen.norm[None, :]
        variance = dot(weight, (unit - dot(weight, unit)[None, :]) ** 2)
    return frozen.norm * root(xp.where(frozen.sd > 0, variance, 0))
