"""Wide ridge at a tiny lam, whose coefficients are a combination of the rows of X.

Outside the rows' span the only curvature is lam, so a solve there would divide rounding error by
lam. Such a lane is *tied* to the span instead: its coefficients keep the same combination of the
rows, and so turn with them when X or the penalty factors change.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot, probes
from jaxreg.derivatives.smooth import SmoothDesign
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.spectral import Spectrum

_CLEARLY = 100  # times the rounding that the rows within the span show


class RowSpan(NamedTuple):
    """The span at the point where the derivative is taken. Nothing here has derivatives."""

    design: SmoothDesign
    penalty: Any
    spectrum: Spectrum
    is_tied: Array  # for each lane
    widening: Array | None = None  # (n, lanes): what a row adds to the combination, per weight

    @classmethod
    def of(
        cls,
        design: Any,
        penalty: Penalty,
        spectrum: Spectrum,
        is_closed_form: Array,
        has_intercept: bool,
    ) -> Self:
        """Separating dependent rows widens the span, and only a solve outside it shows that. So
        such data is tied only at lams too small for that solve, which count as 0."""
        design, penalty = stop_gradient((design, penalty))
        is_full_rank = jnp.sum(spectrum.resolved) + has_intercept >= len(spectrum.values)
        accurate_from = jnp.sqrt(jnp.finfo(spectrum.values.dtype).eps) * spectrum.values[-1]
        least = jnp.where(is_full_rank, accurate_from, spectrum.least_damping)
        is_tiny = jnp.asarray(penalty.by_lane.l2) <= least
        return cls(design, penalty, spectrum, is_closed_form & is_tiny)

    def with_weightless_rows(self, coef: Array) -> Self:
        """A row outside the span that gains weight joins the combination, at the rate of its
        residual over lam."""
        design, eps = self.design, jnp.finfo(coef.dtype).eps
        # Only such a row sees a random direction from which the span has been projected out.
        probe = self.spectrum.scale[:, None] * probes(len(coef), 2, coef.dtype)
        fitted = design.combine(probe)
        within = design.combine(_of_rows(design, self.penalty, self._combination(fitted)))
        seen, size = (jnp.max(jnp.abs(a), axis=1) for a in (fitted - within, fitted))
        rounding = jnp.max(jnp.where(design.weight > 0, seen + eps * size, 0))
        is_outside = (design.weight == 0) & (seen > _CLEARLY * (rounding + eps * size))
        # An infinite rate would turn the derivative of a weight that stays at 0 into NaN.
        lam = jnp.maximum(self.penalty.by_lane.l2, eps**2 * self.spectrum.values[-1])
        is_wanted = is_outside[:, None] & self.is_tied[None, :]
        return self._replace(widening=jnp.where(is_wanted, design.residual(coef) / lam[None, :], 0))

    def turned(self, coef: Array, design: SmoothDesign, penalty: Penalty) -> Array:
        """The same combination of this ``design``'s rows. It has the value of ``coef``."""
        by_row = jnp.where(self.is_tied[None, :], self._combination(self.design.combine(coef)), 0)
        before = _of_rows(self.design, self.penalty, by_row)
        if self.widening is not None:
            by_row = by_row + design.weight[:, None] * self.widening
        return coef + (_of_rows(design, penalty, by_row) - before)

    def _combination(self, fitted: Array) -> Array:
        """The share of each row in the coefficients of least norm that give these fitted values."""
        (_, values, vectors), root_weight = self.spectrum, jnp.sqrt(self.design.weight)[:, None]
        inverse = jnp.where(self.spectrum.resolved, 1 / values, 0)[:, None]
        return root_weight * dot(vectors, inverse * dot(vectors.T, root_weight * fitted))


def _of_rows(design: SmoothDesign, penalty: Any, by_row: Array) -> Array:
    factor = penalty.by_feature.l2[:, None]
    return design.products(by_row) * (factor > 0) / jnp.where(factor > 0, factor, 1)
