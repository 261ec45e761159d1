"""Wide ridge at a tiny lam, whose coefficients are a combination of the rows of X.

Outside the rows' span the only curvature is lam, so a solve there would divide rounding error by
lam. The derivative does not need that solve. The coefficients are tied to the span, and turn with
it when X or the penalty factors change.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.derivatives.smooth import SmoothDesign
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.spectral import Spectrum


class RowSpan(NamedTuple):
    """The span at the point where the derivative is taken. Nothing here has derivatives."""

    design: SmoothDesign
    penalty: Penalty
    spectrum: Spectrum
    is_tied: Array  # for each lane

    @classmethod
    def of(cls, design: Any, penalty: Penalty, spectrum: Spectrum, has_intercept: bool) -> Self:
        """A change to dependent rows, or to rows without weight, can widen the span. Only the solve
        outside the span shows that, so such data is tied only at lams too small for that solve."""
        design, penalty = stop_gradient((design, penalty))
        is_full_rank = jnp.sum(spectrum.resolved) + has_intercept >= len(spectrum.values)
        accurate_from = jnp.sqrt(jnp.finfo(spectrum.values.dtype).eps) * spectrum.values[-1]
        least = jnp.where(is_full_rank, accurate_from, spectrum.least_damping)
        return cls(design, penalty, spectrum, jnp.asarray(penalty.by_lane.l2) <= least)

    def turned(self, coef: Array, design: SmoothDesign, penalty: Penalty) -> Array:
        """The same combination of this ``design``'s rows. It has the value of ``coef``."""
        (_, values, vectors), root_weight = self.spectrum, jnp.sqrt(self.design.weight)[:, None]
        along = dot(vectors.T, root_weight * self.design.combine(coef))
        along = along * jnp.where(self.spectrum.resolved, 1 / values, 0)[:, None]
        by_row = jnp.where(self.is_tied[None, :], root_weight * dot(vectors, along), 0)
        return coef + (_of_rows(design, penalty, by_row) - _of_rows(*self[:2], by_row))


def _of_rows(design: SmoothDesign, penalty: Any, by_row: Array) -> Array:
    factor = penalty.by_feature.l2[:, None]
    return design.products(by_row) * (factor > 0) / jnp.where(factor > 0, factor, 1)
