"""The centre and scale of each column."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxreg.backend.devices import row_at, row_parts
from jaxreg.backend.elementwise import standardised
from jaxreg.backend.hints import stop_gradient, stored
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import (
    reduce_rows,
    row_mean,
    row_means,
    sum_over_rows,
    unfused_rows,
)
from jaxreg.backend.way import is_at_once, xp

_SAMPLED_ROWS = 32
_WORTH_ONE_PASS = 2**16  # elements, which is also as many as are taken at a time
_EXTREME = 3  # times the norm. Among dummies, such differences could be half of those seen.
_EXTREME_NORM = 1e100
_ORDINARY = 400  # rows with a tenth of a column's norm lose only two digits
_STRAIGHT_MARGIN = 1e3  # in float32 it starts from rows a hundred times the ordinary ones
_MARGIN = 4  # for correlation among the ordinary rows, and the sample's error


class Scaling(NamedTuple):
    """Maps columns to ``((column - origin) - shift) / norm``.

    The centre is kept in two parts. ``origin`` lies among the data, so subtracting it is exact
    for a constant column and nearly so for one with a large mean.
    """

    origin: Array
    shift: Array
    norm: Array  # 1 for a column that is not `used`
    sd: Array
    used: Array  # false where nothing is left after centring

    @classmethod
    def of(cls, origin: Array, shift: Array, sd: Array, centre: bool) -> "Scaling":
        norm = sd
        if not centre:
            norm = xp.hypot(sd, origin + shift)
            origin = shift = xp.zeros_like(sd)
        return cls(origin, shift, stored(xp.where(norm > 0, norm, 1)), sd, norm > 0)

    @property
    def centre(self) -> Array:
        return self.origin + self.shift

    @property
    def finite(self) -> Array:
        return xp.isfinite(self.sd)

    def only(self, columns: Array) -> "Scaling":
        return Scaling(*(array[columns] for array in self))

    @property
    def factor(self) -> Array:
        return xp.where(self.used, 1 / self.norm, 0)

    def are_mild(self, largest_mean: float) -> bool:
        """On the host: whether products may use the columns as they are. No mean may be larger
        than this many times its column's deviation, and no square may overflow."""
        is_moderate = (self.norm > 1 / _EXTREME_NORM) & (self.norm < _EXTREME_NORM) & self.finite
        most = np.where(self.used, largest_mean * self.sd, _EXTREME_NORM)
        return bool(np.all(is_moderate & (np.abs(self.centre) <= most)))

    def centred(self, rows: Array) -> Array:
        return (rows - self.origin[None, :]) - self.shift[None, :]

    def normalise(self, columns: Array, root_weight: Array, which: slice = slice(None)) -> Array:
        """For ``columns`` held one in each row."""
        factor, root_weight = stored((self.factor, root_weight))
        centre = self.origin[which, None], self.shift[which, None]
        return standardised(columns, centre, (root_weight[None, :], factor[which, None]))

    def normalise_groups(self, groups: "Scaling", root_share: Array) -> tuple[Array, Array]:
        """Each group's sd and mean in these units, weighted like a row. One group a row."""
        factor, used = root_share[:, None] / self.norm[None, :], self.used[None, :]
        mean = self.centred_means(groups)
        return xp.where(used, groups.sd * factor, 0), xp.where(used, mean * factor, 0)

    def centred_means(self, groups: "Scaling") -> Array:
        return ((groups.origin - self.origin[None, :]) + groups.shift) - self.shift[None, :]


def measure(values: Array, weight: Array, centre: bool) -> Scaling:
    """Weighted column statistics of ``values``, for weights that sum to 1."""
    if not is_at_once() or values.size < _WORTH_ONE_PASS:
        return Scaling.of(*_in_two_passes(values, weight), centre)
    origin, shift, variance = _in_one_pass(values, weight)
    sd, least = np.sqrt(variance), np.sqrt(np.finfo(weight.dtype).tiny)
    doubtful = np.flatnonzero(~((shift**2 <= variance) & (variance > least) & (sd < np.inf)))
    width = max(_WORTH_ONE_PASS * 16 // len(values), 1)
    for some in np.split(doubtful, range(width, len(doubtful), width)) if len(doubtful) else ():
        origin[some], shift[some], sd[some] = _in_two_passes(values[:, some], weight)
    return Scaling.of(origin, shift, sd, centre)


def _in_one_pass(values: Any, weight: Any) -> tuple[Any, Any, Any]:
    """On the host. Moments about a sample's mean lose nothing, if that is near the true one."""
    sample = np.flatnonzero(weight)[:: max(np.count_nonzero(weight) // _SAMPLED_ROWS, 1)]
    first = values[weight.argmax()].astype(weight.dtype)
    origin = first + (values[sample] - first).sum(axis=0) / max(len(sample), 1)

    def moments(weight: Any, chunk: Any) -> list[Array]:
        chunk = chunk - origin
        return [row_mean(weight, chunk), row_mean(weight, np.square(chunk, out=chunk))]

    shift, squares = sum_over_rows(
        moments, max(_WORTH_ONE_PASS // values.shape[1], 16), weight, values
    )
    return origin, shift, squares - shift**2


def _in_two_passes(values: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The origin, shift and standard deviation, whatever the scale of the values."""
    origin = stored(row_at(values, xp.argmax(weight)).astype(weight.dtype))
    rows = unfused_rows(values)

    def first_moments(weight: Array, chunk: Array) -> list[Array]:
        return list(row_means(weight, moved := chunk - origin[None, :], abs(moved)))

    shift, spread = sum_over_rows(first_moments, rows, weight, values)
    # Dividing by a rough spread first keeps the squares from overflow and underflow.
    inverse_spread = 1 / xp.where(spread == 0, 1, spread)

    def second_moment(weight: Array, chunk: Array) -> list[Array]:
        factors = (weight > 0).astype(weight.dtype)[:, None], inverse_spread[None, :]
        unit = standardised(chunk, (origin[None, :], shift[None, :]), factors)
        return list(row_means(weight, unit * unit))

    sd = spread * root(*sum_over_rows(second_moment, rows, weight, values))
    return origin, shift, sd


def pool(groups: Scaling, share: Array, centre: bool) -> Scaling:
    """The statistics of a union, from those of its centred groups, one in each row."""
    origin = groups.origin[xp.argmax(share)]
    means = (groups.origin - origin[None, :]) + groups.shift
    shift = dot(share, means)
    reach = xp.hypot(groups.sd, means - shift[None, :])
    spread = dot(share, reach)
    unit = xp.where(share[:, None] > 0, reach / xp.where(spread == 0, 1, spread)[None, :], 0)
    return Scaling.of(origin, shift, spread * root(dot(share, unit**2)), centre)


def flatness(X: Array, features: Scaling, is_quadratic: bool) -> Array:
    """For each column, the inverse of the curvature that its ordinary rows give the normal form.

    It is given as 0, unless a few extreme rows or an uncentred mean make up most of the column's
    norm. Two such columns can be parallel to within rounding, and still differ in a way that
    matters. The ordinary rows' scale is the geometric mean of some differences between rows.
    """
    X, features = stop_gradient((X, features))
    parts = X.reshape(row_parts(X), -1, X.shape[1])
    sample = parts[:, :: -(-parts.shape[1] // _SAMPLED_ROWS)]
    partners = np.roll(np.arange(sample.shape[1]), sample.shape[1] // 2)
    distance = xp.abs(sample - sample[:, partners])
    distance = distance.reshape(-1, X.shape[1]) / features.norm[None, :]
    counted = (distance > 0) & (distance < _EXTREME)
    logs, count = reduce_rows(sums=[xp.log(xp.where(counted, distance, 1)), counted])
    return flatness_from(xp.exp(-2 * logs / xp.maximum(count, 1)), features, is_quadratic)


def flatness_from(inverse_curvature: Array, features: Scaling, is_quadratic: bool) -> Array:
    flat = xp.where(features.used, _MARGIN * inverse_curvature, 0)
    if not is_quadratic:
        # A loss can level off in an extreme row, even in one column, and be straight in the rest.
        margin = xp.maximum(_STRAIGHT_MARGIN * xp.finfo(flat.dtype).eps * flat, 1)
        return xp.where(flat > _ORDINARY, flat * margin, 0)
    (count,) = reduce_rows(sums=[flat > _ORDINARY])  # one such column alone hides nothing
    return xp.where((flat > _ORDINARY) & (count > 1), flat, 0)


def root(square: Array) -> Array:
    """A square root whose derivative at 0 is 0."""
    return xp.where(square == 0, 0, xp.sqrt(xp.where(square == 0, 1, square)))
