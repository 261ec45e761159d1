"""A summary of rows that is enough for any squared-loss fit to them."""

from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.arrays import Numbers, is_too_wide, is_traced
from jaxreg.backend.programs import program, without_compiling
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.scaling import Scaling, root
from jaxreg.faults import nan_where
from jaxreg.frames import Names, places_of, reordering
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.outputs.described import Described, Schema, pytree
from jaxreg.problem.data import Data
from jaxreg.problem.sources import Groups

_MOST_FEATURES = 2**15


@pytree
@dataclass(frozen=True, eq=False)
class Moments(Described):
    """Centred, weighted sufficient statistics, as a pytree whose size does not grow with the rows.

    A NaN, an infinity or a negative weight in any batch is kept, and makes every fit invalid.

    Attributes:
        weight: The sum of the rows' weights.
        n_rows: How many rows have weight, as a float.
        origin: One row of the data: the columns of ``X``, and then those of ``y``.
        shift: Each column's mean minus its ``origin``. The mean is held in these two parts so that
            a large mean costs no accuracy.
        unit: For each column, a power of two near its standard deviation, or 0 if it is constant.
        variance: Each column's population variance, after dividing the column by its ``unit``.
        xx: ``(p, p)``: the covariances of ``X``, in the same units.
        xy: ``(p[, T])``: the covariances of ``X`` with ``y``, in the same units.
    """

    weight: Array
    n_rows: Array
    origin: Array
    shift: Array
    unit: Array
    variance: Array
    xx: Array
    xy: Array

    @classmethod
    def of(cls, X: Numbers, y: Numbers, weights: Numbers | None = None) -> "Moments":
        """Summarise a batch. Weights are 1 by default, and must be on one scale in all batches."""
        # Categories are refused, because each batch would find its own set of levels.
        data, schema = read_call(
            Observed(X, y, weights), Shrinkage(), encodes=False, keeps_sparse=True
        )
        # The schema keeps only the names. If it recorded that weights were given, its pytree
        # structure would differ from an empty summary's, and a JAX loop could not merge the two.
        return described(_summarise(data)[0], Schema(schema.features, schema.targets), data)

    @classmethod
    def empty(
        cls, n_features: int, n_targets: int | None = None, dtype: DTypeLike = jnp.float32
    ) -> Self:
        """The summary of no rows, to start a loop. ``n_targets`` is None for a 1-D ``y``."""
        columns, targets = n_features + (n_targets or 1), (n_targets,) if n_targets else ()
        shapes = (), (), *[columns] * 4, (n_features, n_features), (n_features, *targets)
        return cls(*(np.zeros(shape, dtype) for shape in shapes))  # type: ignore[arg-type]

    def merge(self, other: "Moments") -> "Moments":
        """The summary of both sets of rows, in the wider of the two float types.

        Summaries of frames are matched by name.
        """
        both = stacked([self, other])
        return _merge(both.with_schema(Schema()))[0].with_schema(both.schema)


def stacked(parts: list[Moments]) -> Moments:
    """Stack summaries along a new leading axis, after matching their columns by name."""
    if not parts or not all(isinstance(part, Moments) and part.xx.ndim == 2 for part in parts):
        raise ValueError("expected Moments, as from Moments.of(X, y), with no batch axis")
    if len(shapes := {part.xy.shape for part in parts}) > 1:
        raise ValueError(f"Moments must have the same features and targets, not {sorted(shapes)}")
    features = next((part.feature_names for part in parts if part.feature_names), None)
    targets = next((part.target_names for part in parts if part.target_names), None)
    parts = [
        part.with_schema(Schema()) for part in (_reordered(p, features, targets) for p in parts)
    ]
    if any(is_too_wide(part.xx.dtype) for part in parts) and not is_traced(parts):
        parts = jax.device_get(parts)  # Without x64, JAX would round float64 parts to float32.
    together = without_compiling(partial(jax.tree.map, lambda *arrays: xp.stack(arrays)), *parts)
    return together.with_schema(Schema(features, targets))


def _reordered(part: Moments, features: Names | None, targets: Names | None) -> Moments:
    by_x = None
    if part.feature_names and features:
        by_x = places_of("X", part.feature_names, features)
    by_y = reordering("y", part.target_names, targets)
    if not by_x and not by_y:
        return part
    n_features = len(part.xx)
    rows = np.array(by_x or range(n_features))
    columns = np.r_[rows, n_features + np.array(by_y or range(len(part.origin) - n_features))]
    xx, xy = _split_products(
        without_compiling(_products, part)[np.ix_(rows, columns)], part.xy.shape[1:]
    )
    by_column = "origin", "shift", "unit", "variance"
    return replace(part, xx=xx, xy=xy, **{name: getattr(part, name)[columns] for name in by_column})


def as_groups(parts: Moments) -> Groups:
    """Convert :func:`stacked` moments to the group summaries that the solvers take."""
    n_features, spread = parts.xx.shape[1], root(parts.variance)
    columns, sides = (parts.origin, parts.shift, parts.unit * spread), [n_features]
    features, targets = (
        Scaling.of(origin, shift, sd, centre=True)
        for origin, shift, sd in zip(
            *(jnp.split(array, sides, axis=1) for array in columns), strict=True
        )
    )
    inverse = 1 / jnp.where(spread > 0, spread, 1)
    gram, moment = jnp.split(jax.vmap(_scaled)(jax.vmap(_products)(parts), inverse), sides, axis=2)
    design = GramDesign(gram, moment, targets.used.astype(gram.dtype))
    return Groups(parts.weight, parts.n_rows, features, targets, design)


@program()
def _summarise(data: Data) -> tuple[Moments]:
    if is_sparse(data.X) and data.X.shape[1] > _MOST_FEATURES:
        raise ValueError(
            f"Moments holds a p x p matrix, and X has more than {_MOST_FEATURES:,} columns: "
            "pass a sparse X to fit_path itself"
        )
    rows, weights = data.rows, data.row_weights
    scalings = rows.measure(centre=True)
    design = rows.gram_design(*scalings)
    origin, shift, _, sd, _ = jax.tree.map(lambda *sides: jnp.concatenate(sides), *scalings)
    unit = _power_of_two(sd)
    spread = sd / jnp.where(unit > 0, unit, 1)
    products = _scaled(jnp.hstack([design.gram, design.moment]), spread)
    weight = jnp.sum(weights) * nan_where(~jnp.all(weights >= 0), weights)
    n_rows = jnp.sum(weights > 0, dtype=weights.dtype)
    xx, xy = _split_products(products, data.target_shape)
    return (Moments(weight, n_rows, origin, shift, unit, spread**2, xx, xy),)


@program()
def _merge(both: Moments) -> tuple[Moments]:
    """Merge two stacked summaries, by adding the one of less weight as a correction to the other.

    The heavier summary is rescaled only by powers of two, which is exact. Any other factor would
    round it in the same direction at each merge, and the error would grow over many merges.
    """
    order = (both.weight[1] > both.weight[0]).astype(int)
    heavy, light = (jax.tree.map(itemgetter(index), both) for index in (order, 1 - order))
    weight = heavy.weight + light.weight
    share = light.weight / jnp.where(weight > 0, weight, 1)
    distance = ((light.origin - heavy.origin) + light.shift) - heavy.shift
    between = root(share * (1 - share)) * distance
    sd = jnp.maximum(heavy.unit * root(heavy.variance), light.unit * root(share * light.variance))
    unit = jnp.where(share > 0, _power_of_two(jnp.maximum(sd, jnp.abs(between))), heavy.unit)
    inverse = 1 / jnp.where(unit > 0, unit, 1)

    def in_new_units(part: Moments) -> tuple[Array, Array]:
        factor = part.unit * inverse
        return part.variance * factor**2, _scaled(_products(part), factor)

    between = between * inverse
    variance, products = jax.tree.map(
        lambda old, new, extra: old + (share * (new - old) + extra),
        in_new_units(heavy),
        in_new_units(light),
        (between**2, jnp.outer(between[: len(heavy.xx)], between)),
    )
    n_rows, shift = heavy.n_rows + light.n_rows, heavy.shift + share * distance
    xx, xy = _split_products(products, heavy.xy.shape[1:])
    return (Moments(weight, n_rows, heavy.origin, shift, unit, variance, xx, xy),)


def _products(moments: Moments) -> Array:
    return xp.column_stack([moments.xx, moments.xy])


def _split_products(products: Array, target_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Split the result of :func:`_products` back into ``xx`` and ``xy``."""
    return products[:, : len(products)], products[:, len(products) :].reshape(-1, *target_shape)


def _scaled(products: Array, factor: Array) -> Array:
    return factor[: len(products), None] * products * factor[None, :]


def _power_of_two(value: Array) -> Array:
    """Round to a power of two, by keeping the exponent and no bits of the mantissa."""
    return lax.reduce_precision(lax.stop_gradient(value), jnp.finfo(value.dtype).nexp, 0)
