"""Constraints and the generalised lasso in one form.

A *hinge* is the convex function ``max u (row b - level)``, over multipliers ``low <= u <= high``.

| Term | low | high |
|---|---|---|
| ``c |row b|`` | -c | c |
| ``row b <= level`` | 0 | infinity |
| ``row b >= level`` | -infinity | 0 |
| ``row b == level`` | -infinity | infinity |
| nothing | 0 | 0 |

Each class of a multinomial fit has its own copy of every hinge, as it has of every feature.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import max_at, take
from jaxreg.backend.sparse import is_sparse, segment_sum
from jaxreg.backend.way import xp
from jaxreg.designs.matrix import Dense, Matrix
from jaxreg.designs.raw import Raw
from jaxreg.designs.scaling import Scaling
from jaxreg.designs.sparse import SparseMatrix
from jaxreg.penalties.fused import Fusion
from jaxreg.problem.data import Data

_FEASIBLE = 16  # roundings of a row's terms
_LEAST_SIZE = 0.01  # of the largest coefficient: a row whose own terms all vanish is judged by this


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stack:
    """Blocks of rows, which act on each class's coefficients, given in columns."""

    blocks: tuple[Matrix, ...]  # each held as (features, rows), as a design's columns are

    def dot(self, coef: Array) -> Array:
        width = coef.shape[1]
        parts = [b.combine(coef.reshape(len(b), -1)).reshape(-1, width) for b in self.blocks]
        return parts[0] if len(parts) == 1 else xp.concatenate([coef[:0], *parts])

    def transposed_dot(self, by_row: Array) -> Any:
        parts = [
            b.products(v).reshape(-1, by_row.shape[1])
            for b, v in zip(*self.split(by_row), strict=True)
        ]
        return sum(parts[1:], parts[0]) if parts else 0.0

    def add_gram(self, matrix: Array, weight: Array) -> Array:
        """``matrix + M' diag(weight) M``."""
        for block, by_class in zip(*self.split(weight), strict=True):
            grams = [block.gram(own) for own in by_class.T]
            if len(grams) > 1:
                same = xp.eye(len(grams), dtype=matrix.dtype)[None, :, None, :]
                grams = [(xp.stack(grams, 1)[:, :, :, None] * same).reshape(matrix.shape)]
            matrix = matrix + grams[0]
        return matrix

    def split(self, by_row: Array) -> tuple[tuple[Matrix, ...], list[Array]]:
        """The blocks, and each one's part of a vector, as (rows, classes)."""
        if not self.blocks:
            return (), []
        ends = np.cumsum([block.shape[1] for block in self.blocks]).tolist()
        table = by_row.reshape(ends[-1], -1)
        return self.blocks, [table[a:b] for a, b in zip([0, *ends], ends, strict=False)]


class Hinges(NamedTuple):
    """Those of one lane, in the normal form. Each row's norm is between 1/2 and 1."""

    matrix: Stack
    magnitudes: Stack  # of the matrix's entries
    ties: Array  # (rows, 2): the features that a row makes equal at its kink, or else 0 and 0
    safe_steps: Array  # (rows, 1), as are the rest: step sizes for the dual of a prox
    least_entry: Array  # in size, of those that are not 0
    level: Array
    low: Array
    high: Array

    @property
    def is_absent(self) -> Array:
        return self.low == self.high

    def excess(self, coef: Array) -> Array:
        return self.matrix.dot(coef) - self.level

    def rounding(self, coef: Array) -> Array:
        """An excess this small may be rounding alone."""
        terms = self.magnitudes.dot(xp.abs(coef)) + xp.abs(self.level)
        least = _LEAST_SIZE * (xp.max(xp.abs(coef)) + _LEAST_SIZE) * self.least_entry
        return _FEASIBLE * xp.finfo(coef.dtype).eps * (terms + least)

    def steepest(self, excess: Array) -> Array:
        """The multiplier that gives each hinge's value. It is infinite for a broken constraint."""
        return xp.where(excess > 0, self.high, self.low)

    def penalty(self, excess: Array) -> Array:
        """The sum of the values, to which constraints add nothing."""
        slope = self.steepest(excess)
        return xp.sum(xp.where(xp.isinf(slope), 0, slope) * excess, axis=0)

    def is_nearer_high(self, multipliers: Array) -> Array:
        return self.high - multipliers < multipliers - self.low

    def is_inside(self, multipliers: Array) -> Array:
        """A multiplier within its limits holds its row at the kink.

        XLA may round a limit differently each time that it works it out, so there is a margin.
        """
        share = 1 - 8 * xp.finfo(multipliers.dtype).eps
        return (multipliers > share * self.low) & (multipliers < share * self.high)


class HingeRows(NamedTuple):
    """The hinges of a problem, for any lam and any target."""

    hinges: Hinges  # at lam 0, for a target whose unit is 1
    weight: Array  # of each row in the penalty

    def at(self, lam: Array, unit: Array, scale: Array) -> Hinges:
        """``unit`` and ``scale`` are those of the target's :class:`Glm`."""
        own, reach = self.hinges, self.weight * (lam * unit / scale).reshape(())
        # A limit such as the largest float is never reached, and would overflow on the way.
        level, far = own.level / unit.reshape(()), xp.finfo(unit.dtype).eps ** -2
        level = xp.where(xp.isinf(own.low), level, xp.minimum(level, far))
        level = xp.where(xp.isinf(own.high), level, xp.maximum(level, -far))
        return own._replace(level=level, low=own.low - reach, high=own.high + reach)

    @classmethod
    def of(cls, data: Data, features: Scaling, standardize: bool, n_classes: int) -> Self:
        """They have derivatives in ``data`` and in the features' ``sd``."""
        parts, factor = [], stop_gradient(features.factor)
        if data.penalty is not None and data.penalty.joins_features:
            fusion: Fusion = data.penalty  # type: ignore[assignment]
            zeros = xp.zeros(len(fusion.matrix), factor.dtype)
            size = features.sd * factor if standardize else factor
            weight = zeros + 1 - fusion.l1_share
            parts.append(_block(fusion.matrix, size, features.norm, zeros, zeros, zeros, weight))
        for constraint in data.constraints:
            lower, upper, zeros = (
                constraint.lower,
                constraint.upper,
                xp.zeros_like(constraint.upper),
            )
            has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
            is_range = has_lower & has_upper & (lower < upper)
            sides = [(has_lower & ~is_range, has_upper)]
            if constraint.may_have_ranges:
                sides.append((is_range, xp.zeros_like(is_range)))
            for below, above in sides:
                level = xp.where(above, upper, xp.where(below, lower, 0))
                limits = xp.where(below, -xp.inf, zeros), xp.where(above, xp.inf, zeros)
                parts.append(
                    _block(constraint.matrix, factor, features.norm, level, *limits, zeros)
                )
        empty = xp.zeros((0, 2), xp.int32), *[xp.zeros(0, factor.dtype)] * 5
        ties, *by_row = (
            xp.repeat(xp.concatenate(arrays), n_classes, axis=0)
            for arrays in zip(empty, *(part[2:] for part in parts), strict=True)
        )
        own_class = (xp.arange(len(ties), dtype=xp.int32) % n_classes)[:, None]
        ties = xp.where(ties > 0, ties * n_classes + own_class, 0)
        least_entry, level, low, high, weight = (array[:, None] for array in by_row)
        matrix, magnitudes = (Stack(tuple(part[k] for part in parts)) for k in range(2))
        # By Gershgorin's theorem, the sums of the rows of |M| |M|' bound M M'.
        sums = magnitudes.dot(magnitudes.transposed_dot(xp.ones_like(level))) if parts else level
        steps = stop_gradient(1 / xp.where(sums > 0, sums, 1))
        return cls(Hinges(matrix, magnitudes, ties, steps, least_entry, level, low, high), weight)


def for_hinges(data: Data, features: Scaling, standardize: bool) -> Scaling:
    """With norms that scale exactly. A constant column still counts if some hinge holds it.

    A column with a tiny norm would dominate every row that it is in, and make those rows nearly
    parallel. So no column that is in a row is divided by less than the typical norm. A
    standardised penalty's rows are balanced as they are.
    """
    if not data.hinge_matrices:
        return features
    is_touched = _touched_columns(data)
    is_counted, logs = features.used & is_touched, xp.log(features.norm)
    typical = xp.exp(
        xp.sum(logs * is_counted) / xp.maximum(xp.sum(is_counted, dtype=logs.dtype), 1)
    )
    is_balanced = features.used & (standardize and data.penalty is not None)
    least = xp.where(is_touched & ~is_balanced, typical, 0)
    norm = xp.maximum(features.norm * features.used, least)
    return features._replace(norm=power_of_two(norm), used=features.used | is_touched)


def _touched_columns(data: Data) -> Array:
    is_touched = xp.zeros(data.X.shape[1], bool)
    for matrix in data.hinge_matrices:
        if is_sparse(matrix):
            ones = xp.ones((len(matrix), 1), data.dtype)
            sums = matrix.with_values(xp.abs(matrix.values)).columns().dot(ones)[:, 0]
        else:
            sums = xp.sum(xp.abs(matrix), axis=0)
        is_touched = is_touched | (sums > 0)
    return is_touched


def power_of_two(size: Array) -> Array:
    """The one just above ``size``. Scaling by it is exact, so equal coefficients stay equal."""
    return xp.ldexp(xp.ones_like(size), xp.frexp(stop_gradient(size))[1])


def _block(
    matrix: Raw, factor: Array, norm: Array, level: Array, low: Array, high: Array, weight: Array
) -> tuple:
    """Rows of the caller's, whose columns are multiplied by ``factor``. The intercept's is 0."""
    if is_sparse(matrix):
        values, rows, count = matrix.values * matrix.spread(factor), matrix.rows, len(matrix)
        columns = matrix.spread(xp.arange(len(factor), dtype=xp.int32)) + 1

        def by_row(terms: Array) -> Array:
            return segment_sum(terms, rows, count)

        def largest(terms: Array) -> Array:
            return max_at(xp.zeros(count, terms.dtype), rows, terms)

        def spread(by_row: Array) -> Array:
            return take(by_row, rows)

        def held(values: Array) -> Matrix:
            zeros = xp.zeros(len(factor) + 1, xp.int32)
            products = matrix.with_values(values).after(1).for_products()
            return SparseMatrix(products, None, zeros, zeros.astype(values.dtype))

        in_own_units = values * matrix.spread(norm)
    else:
        values, columns = (
            matrix.T * factor[:, None],
            xp.arange(len(factor), dtype="i4")[:, None] + 1,
        )

        def by_row(terms: Array) -> Array:
            return xp.sum(terms, axis=0, dtype=terms.dtype)

        def largest(terms: Array) -> Array:
            return xp.max(terms, axis=0)

        def spread(by_row: Array) -> Array:
            return by_row[None, :]

        def held(values: Array) -> Matrix:
            return Dense(xp.pad(values, ((1, 0), (0, 0))))

        in_own_units = values * norm[:, None]

    fixed, in_own_units = stop_gradient((values, in_own_units))
    rough = power_of_two(largest(xp.abs(fixed)))  # which keeps the squares in range
    size = rough * power_of_two(xp.sqrt(by_row((fixed / spread(rough)) ** 2)))
    # A row with two opposite entries ties their features. One with a lone entry ties it to 0.
    places = xp.where(fixed != 0, columns, 0)
    n_entries, last = by_row((fixed != 0).astype(xp.int32)), largest(places)
    is_tie = (n_entries == 1) | ((n_entries == 2) & (by_row(in_own_units) == 0))
    ties = xp.where((is_tie & (level == 0))[:, None], xp.stack([by_row(places) - last, last], 1), 0)
    values = values / spread(size)
    least = 1 / xp.maximum(largest(xp.where(fixed != 0, spread(size) / xp.abs(fixed), 0)), 1)
    return held(values), held(xp.abs(values)), ties, least, level / size, low, high, weight * size
