"""Wide ridge at a tiny lam, whose coefficients are a combination of the rows of X.

Outside the rows' span the only curvature is lam, so a solve there would divide rounding error by
lam. The derivative does not need that solve. The coefficients are tied to the span, and turn with
it when X or the penalty factors change. A row that the fit leaves a residual in can also widen the
span, at a rate of that residual over lam, which is written out here.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.derivatives.rules import with_derivatives_of
from jaxreg.derivatives.smooth import SmoothDesign
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.spectral import Spectrum


class RowSpan(NamedTuple):
    """The span at the point where the derivative is taken. Nothing here has derivatives."""

    design: SmoothDesign
    penalty: Penalty
    spectrum: Spectrum
    is_tied: Array  # for each lane
    unfitted: Array  # (n, lanes): the residual that no change within the span removes, over lam

    @classmethod
    def of(
        cls,
        design: Any,
        penalty: Penalty,
        spectrum: Spectrum,
        coef: Array,
        is_closed_form: Array,
        has_intercept: bool,
    ) -> Self:
        """With dependent rows, or rows without weight, the residual over lam is uncertain until
        lam is negligible. Such data is tied only at lams too small for a solve outside the span."""
        design, penalty = stop_gradient((design, penalty))
        lam, (_, values, vectors) = jnp.asarray(penalty.by_lane.l2), spectrum
        eps, weight = jnp.finfo(lam.dtype).eps, design.weight[:, None]
        is_full_rank = jnp.sum(spectrum.resolved) + has_intercept >= len(values)
        least = jnp.where(is_full_rank, jnp.sqrt(eps) * values[-1], spectrum.least_damping)
        is_tied = is_closed_form & (lam <= least)

        residual, null = design.residual(coef), vectors * ~spectrum.resolved[None, :]
        outside = dot(null, dot(null.T, jnp.sqrt(weight) * residual))
        # At a lam of 0 the rank of X is taken to stay as it is, as for a pseudo-inverse.
        is_real = (jnp.sum(outside**2, axis=0) > eps) & (lam > 0) & ~is_full_rank
        residual = jnp.where(weight > 0, outside * is_real[None, :] / jnp.sqrt(weight), residual)
        # An infinite rate would turn the derivative of a weight that stays at 0 into NaN.
        rate = jnp.where(is_tied, 1 / jnp.maximum(lam, eps**2 * values[-1]), 0)
        return cls(design, penalty, spectrum, is_tied, residual * rate[None, :])

    def turned(self, coef: Array, design: SmoothDesign, penalty: Penalty) -> Array:
        """The same combination of this ``design``'s rows. It has the value of ``coef``."""
        (_, values, vectors), root_weight = self.spectrum, jnp.sqrt(self.design.weight)[:, None]
        along = dot(vectors.T, root_weight * self.design.combine(coef))
        along = along * jnp.where(self.spectrum.resolved, 1 / values, 0)[:, None]
        by_row = jnp.where(self.is_tied[None, :], root_weight * dot(vectors, along), 0)
        turn = _of_rows(design, penalty, by_row) - _of_rows(*self[:2], by_row)
        return coef + (turn + self._widening(design))

    def _widening(self, design: SmoothDesign) -> Array:
        """It is 0, with derivatives in X and in the weights that are 0. No other change can widen
        the span, and the rate would only magnify its rounding."""
        weight = jnp.where(self.design.weight > 0, self.design.weight, design.weight)
        rows = self.design._replace(X=design.X)
        added = _of_rows(rows, self.penalty, weight[:, None] * self.unfitted)
        return with_derivatives_of(jnp.zeros_like(added), added)


def _of_rows(design: SmoothDesign, penalty: Any, by_row: Array) -> Array:
    factor = penalty.by_feature.l2[:, None]
    return design.products(by_row) * (factor > 0) / jnp.where(factor > 0, factor, 1)
