"""The normal form's data for a loss other than least squares."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import repeat
from jaxreg.backend.indexing import add_at, submatrix, take, take_lanes, unbroadcast
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import is_at_once, xp
from jaxreg.designs.curved import CurvedDesign
from jaxreg.designs.interface import Evaluation, LossAt
from jaxreg.designs.matrix import Matrix
from jaxreg.losses.interface import Loss, RowTerms

_INTERCEPT_STEPS = 3  # two to square the error, and one to judge the second
_MOST_SHARED = 1200  # features, beyond which a whole Hessian costs more than it saves
_CHUNK_ELEMENTS = 2**15
_MOST_ROUNDINGS = 100  # products sum in blocks, so their error stops growing


class Glm(NamedTuple):
    """The loss ``sum_i weight_i loss(base_i + unit z_i b, y_i) / scale``.

    Column 0 is the intercept's, and holds zeros if there is none. The units make the null
    model's objective 1/2 and its slopes of size 1, as they are for least squares.
    """

    columns: Matrix  # (p + 1, n), each of weighted mean square 1
    weight: Array  # (n,), summing to 1
    ones: Array | None  # the intercept's column, if there is one
    loss: Loss
    gram: Array | None  # the columns', if it is every Hessian
    y: Array  # (n, classes, lanes), as are the next two
    base: Array
    least: Array
    unit: Array  # (lanes,), as are the rest
    scale: Array
    null_deviance: Array

    @property
    def total(self) -> Array:
        return xp.ones_like(self.unit)

    @property
    def n_classes(self) -> int:
        return self.y.shape[1]

    @property
    def holds_gram(self) -> bool:
        return False

    @property
    def has_gram(self) -> bool:
        return self.gram is not None

    @property
    def has_corner(self) -> bool:
        return self.loss.has_corner

    @property
    def needs_all_rows(self) -> bool:
        """Whether the loss holds something for each row, so that it cannot take some alone."""
        return self.loss.joins_rows or self.loss.has_corner

    @property
    def may_recede(self) -> bool:
        """Whether the loss can fall for ever, where no penalty stops it."""
        return not self.loss.of_residual

    @property
    def matrix(self) -> Array:
        return self.columns.stored

    @property
    def is_wide(self) -> bool:
        return len(self.columns) > len(self.weight)

    @property
    def lane_length(self) -> int:
        return max(self.columns.shape) * self.n_classes

    @property
    def shares_hessian(self) -> bool:
        """Whether one Hessian, written out, would serve many lanes' steps better than the rows."""
        size, columns = len(self.columns) * self.n_classes, self.columns
        is_small = size <= min(_MOST_SHARED, len(self.weight) * self.n_classes // 2)
        is_cheap = columns.is_dense or (self.n_classes == 1 and columns.repays_gram(0))
        return is_small and is_cheap and self.gram is None

    def is_sane(self, excess: Array) -> Array:
        """False for a start whose mean ``excess`` is far worse than none's, or has overflowed."""
        return xp.abs(excess) < 1 + self.null_deviance

    def lanes(self, index: Array) -> Self:
        by_lane = [*(take_lanes(a, index) for a in self[5:8]), *(take(a, index) for a in self[8:])]
        return type(self)(
            self.columns, self.weight, self.ones, self.loss.lanes(index), self.gram, *by_lane
        )

    def for_rounds(self) -> Self:
        return self

    def only(self, features: Array) -> Self:
        """For the intercept and some columns, each with all its classes."""
        if len(features) == len(self.columns) * self.n_classes:
            return self
        chosen = features[:: self.n_classes] // self.n_classes
        gram = None if self.gram is None else submatrix(self.gram, chosen)
        return self._replace(columns=self.columns.take(chosen), gram=gram)

    def diagonal_at(self, coef: Array) -> Array:
        model, mean_curvature = self.model(self.predictor(coef), None)
        return model.diagonal() * mean_curvature[None, :]

    def neg_grad_at(self, coef: Array, slopes: Array | None = None) -> Array:
        """A loss with a corner needs the rows' ``slopes`` too."""
        if slopes is not None:
            return self.neg_grad_of(slopes)
        return reduce(
            add, (part.neg_grad(part.predictor(coef)) for part in self.in_chunks(coef.shape[1]))
        )

    def in_chunks(self, n_lanes: int) -> Iterator[Self]:
        """Some rows at a time, so that NumPy's temporaries stay in the cache. XLA fuses them."""
        if not is_at_once():
            yield self
            return
        length = max(_CHUNK_ELEMENTS // (self.n_classes * n_lanes), 2 * len(self.columns), 128)
        is_whole = self.needs_all_rows or not self.columns.is_dense
        count = 1 if is_whole else max(len(self.weight) // length, 1)
        length = -(-len(self.weight) // count)
        for first in range(0, len(self.weight), length):
            rows = slice(first, first + length)
            # Lanes that share a target share its array, and what is computed from that alone.
            y, base, least = (unbroadcast(array)[rows] for array in self[5:8])
            columns = self.columns if count == 1 else self.columns.rows(rows)
            yield self._replace(
                columns=columns, weight=self.weight[rows], y=y, base=base, least=least
            )

    def shift(self, coef: Array) -> Array:
        """What ``coef`` adds to the predictor."""
        scaled = (coef * self.unit[None, :]).reshape(len(self.columns), -1)
        return self.columns.combine_few(scaled).reshape(len(self.weight), self.n_classes, -1)

    def predictor(self, coef: Array) -> Array:
        return self.base + self.shift(coef)

    def mean(self, values: Array) -> Array:
        """From a value for each row and class to the normal form's units."""
        return xp.sum(row_mean(self.weight, values), axis=0) * (1 / self.scale)

    def excess(self, eta: Array) -> Array:
        """By row. For the quantile loss it is that of the rounded corner."""
        return self.loss.excess(eta, self.y, self.least)

    def neg_grad(self, eta: Array) -> Array:
        return self.neg_grad_of(self.loss.slope(eta, self.y))

    def neg_grad_of(self, slopes: Array) -> Array:
        slopes = self.weight[:, None, None] * slopes
        neg_grad = self.columns.long_products(slopes.reshape(len(slopes), -1))
        return neg_grad.reshape(-1, slopes.shape[2]) * (-self.unit / self.scale)[None, :]

    def value(self, coef: Array) -> Array:
        def of_rows(part: Self) -> Array:
            eta = part.predictor(coef)
            return part.mean(
                part.loss.exact_excess(eta, part.y)[0] if self.has_corner else part.excess(eta)
            )

        return reduce(add, map(of_rows, self.in_chunks(coef.shape[1])))

    def evaluate(self, coef: Array) -> Evaluation:
        sums = None
        for part in self.in_chunks(coef.shape[1]):
            eta = part.predictor(coef)
            by_row = part.loss.terms(eta, part.y, part.least)
            means = part._means(eta, by_row)
            sums = means if sums is None else tuple(map(add, sums, means))
        assert sums is not None
        neg_grad, excess, pearson, slack, mean_curvature, base_size, slope_size = sums
        fixed_part = base_size * self.scale / self.unit / self.n_classes
        at = LossAt(
            eta=eta,
            by_row=by_row.excess,
            excess=xp.maximum(excess, 0),
            pearson=pearson,
            slack=slack,
            mean_curvature=mean_curvature,
            reach=fixed_part + self.columns.cancelling(coef),
            summation_error=min(len(self.weight) ** 0.5, _MOST_ROUNDINGS) * slope_size * self.unit,
            has_corner=self.has_corner,
        )
        return Evaluation(neg_grad, 2 * at.excess, xp.zeros_like(coef), at)

    def _means(self, eta: Array, by_row: RowTerms) -> tuple[Array, ...]:
        loss, slack = self.loss, xp.zeros_like(self.unit)
        pearson, (excess, slopes, curvature, coupling) = loss.pearson(eta, self.y), by_row
        if loss.has_corner:
            excess, slack = loss.exact_excess(eta, self.y)
            slack = self.mean(slack)
        return (
            self.neg_grad_of(slopes),
            self.mean(excess),
            xp.full_like(slack, xp.inf) if pearson is None else self.mean(pearson),
            slack,
            self._mean_curvature(curvature, coupling),
            self.mean(xp.abs(self.base)),
            self.mean(xp.abs(slopes)),
        )

    def fall_in_neg_grad(self, coef: Array, neg_grad: Array, move: Array) -> Array:
        return neg_grad - self.neg_grad_at(coef + move)

    def curvature_range(self, like: Array) -> tuple[Array, Array]:
        """Backtracking finds it."""
        one = xp.ones((), like.dtype)
        return one, one / xp.finfo(like.dtype).eps

    def settled(self, coef: Array) -> Array:
        return self.with_best_intercept(coef, self.predictor(coef))

    def model(self, eta: Array, damping: tuple[Array, Array] | None) -> tuple[CurvedDesign, Array]:
        """The Hessian divided by its mean curvature, and that mean.

        ``damping`` is a share for each lane, and the rows' excess. It mixes in the parabola that
        has each row's slope and least value. That bends where the loss is straight, so a step
        stays finite.
        """
        (diagonal, coupling), info = self.loss.hessian(eta, self.y), xp.finfo(eta.dtype)
        diagonal = xp.maximum(diagonal, 0)
        if damping is not None and not self.loss.is_quadratic:
            excess = xp.sum(xp.abs(damping[1]), axis=1, keepdims=True)
            squares = xp.sum(self.loss.slope(eta, self.y) ** 2, axis=1, keepdims=True)
            secant = squares / (2 * excess + xp.sqrt(info.eps) * self.scale[None, None, :])
            secant = 1 + diagonal if self.loss.joins_rows else secant  # a row has no least value
            diagonal = diagonal + damping[0][None, None, :] * secant
        mean_curvature = xp.maximum(self._mean_curvature(diagonal, coupling), info.eps**2)
        share = (
            self.weight[:, None, None] * (self.unit**2 / self.scale / mean_curvature)[None, None, :]
        )
        coupling = None if coupling is None else xp.sqrt(share) * coupling
        parts = self.columns, share * diagonal, coupling, 1 / mean_curvature
        across = self.loss.across(eta, self.unit**2 / self.scale / mean_curvature)
        model = CurvedDesign(
            *parts, across=across, column_gram=self.gram, has_corner=self.loss.has_corner
        )
        return model, mean_curvature

    def with_best_intercept(self, coef: Array, eta: Array) -> Array:
        """Newton steps on the intercept alone. Its slope must vanish for a dual point to exist."""
        if self.ones is None:
            return coef

        def attempt(_: Array, state: tuple) -> tuple:
            best, least_neg_grad, trial = state
            at = eta + trial[None]
            slope = row_mean(self.weight, self.loss.slope(at, self.y))
            size = xp.sum(xp.abs(slope), axis=0, keepdims=True)
            # A loss's slope can level off, so a step that goes much too far can shrink it too.
            most_rise = xp.sum(slope * trial, axis=0, keepdims=True)
            better = (size < least_neg_grad / 2) & (most_rise < 1)
            best, least_neg_grad = (
                xp.where(better, trial, best),
                xp.where(better, size, least_neg_grad),
            )
            return best, least_neg_grad, trial - _solved(self._intercept_hessian(at), slope)

        zeros = xp.zeros_like(eta[0])
        best, _, _ = repeat(_INTERCEPT_STEPS, attempt, (zeros, zeros[:1] + xp.inf, zeros))
        return add_at(coef, slice(self.n_classes), best / self.unit[None, :])

    def with_nearby_intercept(self, coef: Array) -> Array:
        """One Newton step on the intercept alone, if that step is short."""
        if self.ones is None:
            return coef
        slope = hessian = xp.zeros((), coef.dtype)
        for part in self.in_chunks(coef.shape[1]):
            eta = part.predictor(coef)
            slope = slope + row_mean(part.weight, self.loss.slope(eta, part.y))
            hessian = hessian + part._intercept_hessian(eta)
        step = _solved(hessian, slope) / self.unit[None, :]
        return add_at(coef, slice(self.n_classes), xp.where(xp.abs(step) < 1e-3, -step, 0))

    def with_loss(self, loss: Loss) -> Self:
        return self._replace(loss=loss)

    def _intercept_hessian(self, eta: Array) -> Array:
        """Its diagonal, or if the classes are coupled a whole matrix for each lane."""
        curvature, coupling = self.loss.hessian(eta, self.y)
        diagonal = row_mean(self.weight, curvature)
        if coupling is None:
            return diagonal
        rows = coupling.transpose(2, 1, 0)
        hessian = diagonal.T[:, :, None] * xp.eye(self.n_classes, dtype=diagonal.dtype)[None]
        hessian = hessian - dot(rows * self.weight[None, None, :], rows.swapaxes(1, 2))
        # A shift of every class changes nothing, so that direction is given a curvature.
        return hessian + xp.mean(diagonal, axis=0)[:, None, None] / self.n_classes

    def _mean_curvature(self, diagonal: Array, coupling: Array | None) -> Array:
        own = diagonal if coupling is None else diagonal - coupling**2
        return self.mean(own) * self.unit**2 / self.n_classes


def is_long(shift: Array, eta: Array, has_classes: bool) -> Array:
    """Rows far out on a loss's flat tail move far for the least change in a coefficient."""
    if has_classes:  # What they all share changes nothing, and so can drift.
        shift, eta = (a - xp.mean(a, axis=1, keepdims=True) for a in (shift, eta))
    return any_row((xp.abs(shift) > 0.3 * (1 + xp.abs(eta) / 50)).reshape(-1, shift.shape[2]))


def _solved(hessian: Array, slope: Array) -> Array:
    """The intercepts' Newton step, for either form of :meth:`Glm._intercept_hessian`."""
    if hessian.ndim == 2:
        return slope / hessian
    return xp.linalg.solve(hessian, slope.T[..., None])[..., 0].T
