"""A summary of rows that is enough for any squared-loss fit to them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxreg import calls
from jaxreg.arrays import Numbers
from jaxreg.problem.arguments import Data, nan_where
from jaxreg.problem.design import GramDesign
from jaxreg.problem.devices import compiled
from jaxreg.problem.scaling import Scaling
from jaxreg.problem.sources import Groups, Rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Moments:
    """Centred, weighted sufficient statistics, as a pytree whose size ignores the row count.

    A NaN, an infinity or a negative weight in any batch is kept, and makes every fit invalid.

    Attributes:
        weight: The sum of the rows' weights.
        n_rows: How many rows have weight, as a float.
        origin: One row of ``X`` and then ``y``. The means are ``origin + shift``, held apart so
            that a large mean costs no accuracy.
        shift: As ``origin``.
        sd: The population standard deviations of the same columns.
        xx: ``(p, p)``: the correlations of ``X``. A constant column's are 0.
        xy: ``(p[, T])``: its correlations with ``y``.
    """

    weight: Array
    n_rows: Array
    origin: Array
    shift: Array
    sd: Array
    xx: Array
    xy: Array

    @classmethod
    def of(cls, X: Numbers, y: Numbers, weights: Numbers | None = None) -> "Moments":
        """Summarise a batch. Weights count on one scale across batches, and are 1 by default."""
        return _summarise(calls.read_data("lasso", locals()))

    @classmethod
    def empty(
        cls, n_features: int, n_targets: int | None = None, dtype: DTypeLike = jnp.float32
    ) -> Self:
        """The summary of no rows, to start a loop. ``n_targets`` is None for a 1-D ``y``."""
        columns, targets = n_features + (n_targets or 1), (n_targets,) if n_targets else ()
        shapes = (), (), columns, columns, columns, (n_features, n_features), (n_features, *targets)
        return cls(*(jnp.zeros(shape, dtype) for shape in shapes))

    def merge(self, other: "Moments") -> "Moments":
        """The summary of both sets of rows, in the wider of the two float types."""
        return _merge(self, other)


def stacked(parts: list[Moments]) -> Moments:
    """With a leading axis over the parts."""
    if not parts or not all(isinstance(part, Moments) and part.xx.ndim == 2 for part in parts):
        raise ValueError("expected Moments, as from Moments.of(X, y), with no batch axis")
    if len(shapes := {part.xy.shape for part in parts}) > 1:
        raise ValueError(f"Moments must have the same features and targets, not {sorted(shapes)}")
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *parts)


def as_groups(parts: Moments) -> Groups:
    """From :func:`stacked` moments."""
    count, n_features, _ = parts.xx.shape
    features, targets = (
        Scaling.of(parts.origin[:, which], parts.shift[:, which], parts.sd[:, which], centre=True)
        for which in (slice(n_features), slice(n_features, None))
    )
    moment, total = parts.xy.reshape(count, n_features, -1), targets.used.astype(parts.xx.dtype)
    return Groups(
        parts.weight, parts.n_rows, features, targets, GramDesign(parts.xx, moment, total)
    )


@compiled()
def _summarise(data: Data) -> Moments:
    rows, weights = Rows.of(data), data.row_weights
    scalings = rows.measure(centre=True)
    weight = jnp.sum(weights) * nan_where(~jnp.all(weights >= 0), weights)
    n_rows = jnp.sum(weights > 0, dtype=weights.dtype)
    return _moments(weight, n_rows, scalings, rows.gram_design(*scalings), data.target_shape)


@compiled()
def _merge(first: Moments, second: Moments) -> Moments:
    both = as_groups(stacked([first, second]))
    scalings, sums = both.measure(centre=True), (jnp.sum(both.weight), jnp.sum(both.n_rows))
    merged = _moments(*sums, scalings, both.design(*scalings), first.xy.shape[1:])
    # Beside a sound batch without weight, the other stays as it is, to the last bit.
    for kept, other in ((first, second), (second, first)):
        idle = (other.weight == 0) & jnp.all(jnp.isfinite(merged.sd))
        merged = jax.tree.map(partial(jnp.where, idle), kept, merged)
    return merged


def _moments(
    weight: Array,
    n_rows: Array,
    scalings: tuple[Scaling, Scaling],
    design: GramDesign,
    target_shape: tuple[int, ...],
) -> Moments:
    columns = jax.tree.map(lambda *parts: jnp.concatenate(parts), *scalings)
    xy = design.moment.reshape(-1, *target_shape)
    return Moments(weight, n_rows, columns.origin, columns.shift, columns.sd, design.gram, xy)
