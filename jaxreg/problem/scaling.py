"""Centring, weighting and scaling: from the caller's data to the normal form."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.problem.design import ColumnDesign, Design, GramDesign
from jaxreg.problem.products import Tiling, dot, lower_blocks, symmetric_from
from jaxreg.problem.reductions import sum_over_chunks


class Scaling(NamedTuple):
    """Maps columns to ``((column - origin) - shift) / norm``.

    The centre is kept in two parts. ``origin`` is a row of the data, so subtracting it is exact
    for a constant column and nearly so for one with a large mean.
    """

    origin: Array
    shift: Array
    norm: Array  # 1 for a column that is not `used`
    sd: Array
    used: Array  # false where nothing is left after centring

    @property
    def centre(self) -> Array:
        return self.origin + self.shift

    @property
    def finite(self) -> Array:
        return jnp.isfinite(self.sd)

    def normalise(self, columns: Array, root_weight: Array, which: slice = slice(None)) -> Array:
        """For ``columns`` held one in each row."""
        factor = jnp.where(self.used, 1 / self.norm, 0)[which]
        centred = (columns - self.origin[which, None]) - self.shift[which, None]
        return centred * root_weight[None, :] * factor[:, None]


def measure(values: Array, weight: Array, centre: bool) -> Scaling:
    """Weighted column statistics of ``values``, for weights that sum to 1."""
    origin = values[jnp.argmax(weight)]
    rows = max(2**17 // values.shape[1], len(values) // 64, 1)

    def first_moments(weight: Array, chunk: Array) -> list[Array]:
        moved = chunk - origin[None, :]
        return [dot(weight, moved), dot(weight, jnp.abs(moved))]

    shift, spread = sum_over_chunks(first_moments, rows, weight, values)
    # Dividing by a rough spread first keeps the squares from overflow and underflow.
    spread = jnp.where(spread == 0, 1, spread)

    def second_moment(weight: Array, chunk: Array) -> list[Array]:
        unit = ((chunk - origin[None, :]) - shift[None, :]) * (1 / spread)[None, :]
        return [dot(weight, jnp.where(weight[:, None] > 0, unit, 0) ** 2)]

    sd = spread * _root(*sum_over_chunks(second_moment, rows, weight, values))
    norm = sd
    if not centre:
        norm = jnp.hypot(sd, origin + shift)
        origin = shift = jnp.zeros_like(sd)
    return Scaling(origin, shift, jnp.where(norm > 0, norm, 1), sd, norm > 0)


def build_design(X: Array, Y: Array, weight: Array, features: Scaling, targets: Scaling) -> Design:
    """The normal form's data. A target that is not finite becomes zero, and spoils no other."""
    total, root_weight = targets.used.astype(X.dtype), jnp.sqrt(weight)

    def normal_targets(root_weight: Array, Y: Array) -> Array:
        return jnp.where(targets.used[:, None], targets.normalise(Y.T, root_weight), 0).T

    if X.shape[0] < X.shape[1]:
        columns = _laid_out(features.normalise(X.T, root_weight))
        return ColumnDesign(columns, normal_targets(root_weight, Y), total)

    tiling = Tiling.for_width(X.shape[1])

    def products(root_weight: Array, X: Array, Y: Array) -> tuple[list, list]:
        strips = [features.normalise(X[:, strip].T, root_weight, strip) for strip in tiling.strips]
        strips, target = list(map(_laid_out, strips)), normal_targets(root_weight, Y)
        return lower_blocks(strips), [dot(strip, target) for strip in strips]

    blocks, moments = sum_over_chunks(products, tiling.rows, root_weight, X, Y)
    return GramDesign(symmetric_from(blocks), jnp.concatenate(moments), total)


def _laid_out(matrix: Array) -> Array:
    """Stored once, row by row. XLA would otherwise transpose X again for each product."""
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


def _root(square: Array) -> Array:
    """A square root whose derivative at 0 is 0."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
