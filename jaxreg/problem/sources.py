"""What a design is built from: the rows themselves, or summaries of groups of them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import for_each, scan
from jaxreg.backend.hints import laid_out, stop_gradient
from jaxreg.backend.products import (
    Tiling,
    dot,
    long_dot,
    lower_blocks,
    rows_dot,
    summed_squares,
    symmetric_from,
)
from jaxreg.backend.reductions import reduce_rows, sum_over_rows
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import is_at_once, xp
from jaxreg.designs.columns import ColumnDesign
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.interface import Design
from jaxreg.designs.raw import Raw, has_square, measure, normal_columns
from jaxreg.designs.scaling import Scaling, pool, root

_CHUNK_ELEMENTS = 2**17
_SMALL = 2**15  # elements
_SMALL_MEAN = 0.25  # of a column's deviation. Its square adds a sixteenth to the rounding.


class Rows(NamedTuple):
    X: Raw  # (n, p)
    Y: Array  # (n, T), less the offset
    weight: Array  # (n,), summing to 1

    def measure(self, centre: bool) -> tuple[Scaling, Scaling]:
        return measure(self.X, self.weight, centre), measure(self.Y, self.weight, centre)

    def design(self, features: Scaling, targets: Scaling) -> Design:
        by_gram = len(self.X) >= self.X.shape[1] and has_square(self.X)
        return (self.gram_design if by_gram else self.column_design)(features, targets)

    def column_design(self, features: Scaling, targets: Scaling) -> ColumnDesign:
        root_weight = xp.sqrt(self.weight)
        return ColumnDesign(
            normal_columns(self.X, features, root_weight),
            _normal_targets(targets, self.Y, root_weight),
            targets.used.astype(self.Y.dtype),
        )

    def gram_design(self, features: Scaling, targets: Scaling) -> GramDesign:
        if is_sparse(self.X):
            design = self.column_design(features, targets)
            return GramDesign(design.full_gram(), design.null_neg_grad(), design.total)
        if is_at_once():
            on_host = self._gram_of_x if self._can_use_x_itself(features) else self._gram_by_chunks
            return on_host(features, targets)
        tiling = Tiling.for_width(self.X.shape[1])

        def products(root_weight: Array, X: Array, Y: Array) -> tuple[list, list]:
            strips = [features.normalise(X[:, s].T, root_weight, s) for s in tiling.strips]
            strips, target = list(map(laid_out, strips)), _normal_targets(targets, Y, root_weight)
            return lower_blocks(strips), [rows_dot(strip, target) for strip in strips]

        root_weight, total = xp.sqrt(self.weight), targets.used.astype(self.Y.dtype)
        blocks, moments = sum_over_rows(products, tiling.rows, root_weight, self.X, self.Y)
        return GramDesign(symmetric_from(blocks), xp.concatenate(moments), total)

    def _can_use_x_itself(self, features: Scaling) -> bool:
        """Whether BLAS can take X as it is, and taking the means off afterwards loses nothing."""
        X, weight = self.X, self.weight
        is_plain = X.dtype == weight.dtype == np.float64 and X.flags.forc and X.size > _SMALL
        return (
            is_plain and features.are_mild(_SMALL_MEAN) and bool(0 < weight.min() == weight.max())
        )

    def _gram_of_x(self, features: Scaling, targets: Scaling) -> GramDesign:
        """``w X'X - c c'``, scaled, where ``w`` is every row's weight and ``c`` holds the means."""
        root_weight, centre, factor = xp.sqrt(self.weight), features.centre, features.factor
        target = _normal_targets(targets, self.Y, root_weight) * root_weight[0]
        moment = long_dot(self.X.T, target) - centre[:, None] * target.sum(axis=0)
        gram: Any = long_dot(self.X.T, self.X)
        for rows in np.array_split(np.arange(len(gram)), gram.size // _CHUNK_ELEMENTS + 1):
            part = gram[rows[0] : rows[-1] + 1]
            part[...] = part * self.weight[0] - centre[rows, None] * centre
            part[...] = part * (factor[rows, None] * factor)
        return GramDesign(gram, factor[:, None] * moment, targets.used.astype(self.Y.dtype))

    def _gram_by_chunks(self, features: Scaling, targets: Scaling) -> GramDesign:
        (n_rows, n_features), root_weight = self.X.shape, xp.sqrt(self.weight)
        length = max(_CHUNK_ELEMENTS // n_features, min(n_rows // 2, 1024))
        moment = xp.zeros((n_features, self.Y.shape[1]), root_weight.dtype)

        def chunk(first: int) -> Any:
            rows = slice(first, first + length)
            columns = features.normalise(self.X[rows].T, root_weight[rows])
            target = _normal_targets(targets, self.Y[rows], root_weight[rows])
            moment[...] = moment + rows_dot(columns, target)
            return columns

        gram = summed_squares(map(chunk, range(0, n_rows, length)))
        return GramDesign(gram, moment, targets.used.astype(self.Y.dtype))


class Groups(NamedTuple):
    """Groups of rows, each summarised about its own mean. Every array has a leading group axis.

    A union of groups is a sum of terms that are not negative, so nothing cancels, as it would if
    one group were subtracted from the whole.
    """

    weight: Array  # 0 leaves a group out
    n_rows: Array
    features: Scaling
    targets: Scaling
    designs: GramDesign

    @classmethod
    def one(cls, rows: Rows) -> "Groups":
        """Without the leading axis."""
        part = rows._replace(weight=shares(rows.weight))
        scalings = part.measure(centre=True)
        return cls(
            xp.sum(rows.weight), xp.sum(rows.weight > 0), *scalings, part.gram_design(*scalings)
        )

    @classmethod
    def of(cls, rows: Rows, members: Array, present: Array) -> "Groups":
        """For a table of row numbers, one group a line, padded where not ``present``."""

        def summarise(group: tuple[Array, Array]) -> "Groups":
            X, Y, weight = (array[group[0]] for array in rows)
            return cls.one(Rows(X, Y, xp.where(group[1], weight, 0)))

        return for_each(summarise, (members, present))

    def of_targets(self, targets: Array) -> "Groups":
        chosen, moment, total = jax.tree.map(
            lambda array: array[..., targets],
            (self.targets, self.designs.moment, self.designs.total),
        )
        return self._replace(targets=chosen, designs=GramDesign(self.designs.gram, moment, total))

    def measure(self, centre: bool) -> tuple[Scaling, Scaling]:
        share = shares(self.weight)
        return pool(self.features, share, centre), pool(self.targets, share, centre)

    def design(self, features: Scaling, targets: Scaling) -> GramDesign:
        root_share = root(shares(self.weight))
        x_spread, x_mean = features.normalise_groups(self.features, root_share)
        y_spread, y_mean = targets.normalise_groups(self.targets, root_share)

        def add_group(sums: list[Array], group: tuple) -> tuple[list[Array], None]:
            part, x, y = group
            within = [x[:, None] * part.gram * x[None, :], x[:, None] * part.moment * y[None, :]]
            return jax.tree.map(xp.add, sums, within), None

        between = [dot(x_mean.T, x_mean), dot(x_mean.T, y_mean)]
        (gram, moment), _ = scan(add_group, between, (self.designs, x_spread, y_spread))
        return GramDesign(gram, moment, targets.used.astype(gram.dtype))


Source = Rows | Groups


def shares(weights: Array) -> Array:
    """Weights that sum to 1, whatever their scale. Zeros stay zeros."""
    largest = reduce_rows(maxima=[stop_gradient(weights)])[0]
    weights = weights / xp.where(largest > 0, largest, 1)
    return weights / xp.where(largest > 0, xp.sum(weights), 1)


def _normal_targets(targets: Scaling, Y: Array, root_weight: Array) -> Array:
    """A target that is not finite becomes zero, and spoils no other."""
    normal = targets.normalise(Y.T, root_weight)
    if is_at_once() and targets.used.all():
        return normal.T
    return xp.where(targets.used[:, None], normal, 0).T
