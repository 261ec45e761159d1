"""Checks against the rows, for what a Gram matrix has rounded away: it squares small things."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import if_any, room_for
from jaxreg.backend.indexing import flagged_first, put, take
from jaxreg.backend.iterative import by_conjugate_gradients
from jaxreg.backend.linalg import by_cholesky
from jaxreg.backend.packing import while_packed
from jaxreg.backend.products import chunk_elements, probes
from jaxreg.backend.reductions import reduce_rows, row_mean
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.designs import raw
from jaxreg.designs.matrix import Matrix
from jaxreg.designs.operator import random_column
from jaxreg.designs.scaling import Scaling
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.data import Data
from jaxreg.problem.sources import Rows

UNSEEN = 30  # times eps: a penalty this weak cannot hold a coefficient against rounding
_PROBES = 4
_RESOLVED = 0.01  # If the first step leaves less of the probes, no direction is flat.
_UNRESOLVED = 1e-3  # of a typical entry: what conjugate gradients may leave of a probe
_PASSES = 8  # each divides what is left of a resolved direction by at least 3
_MOST_JITTER = 2000  # times eps: a factorisation that fails with more is not tried again
_SAME = 3  # times eps: columns that differ by less are copies
_CHUNK_ELEMENTS = 2**20
_ALWAYS_WHOLE = 2**17  # elements
_MOST_SPARSE = 512  # columns of a sparse X that are searched for near copies


def nearly_unpenalised(penalty: Penalty, n_classes: int) -> Array:
    """The columns that some lane leaves as good as free, in any of their classes."""
    shape, dtype = (len(penalty.flatness), len(penalty.is_off)), penalty.flatness.dtype
    zeros, ones = (xp.broadcast_to(xp.asarray(value, dtype), shape) for value in (0, 1))
    unseen = UNSEEN * xp.finfo(dtype).eps
    weak = (penalty.threshold(ones) < unseen) & (penalty.curvature(zeros) < unseen)
    return xp.any(weak.reshape(shape[0] // n_classes, -1), axis=1)


class _Probing(NamedTuple):
    flat: Array  # what is left of the random probes
    gram_product: Array  # the Gram matrix times that
    jitter: Array
    n_passes: Array  # over the rows
    has_near_copies: Array


def has_near_copies(
    rows: Rows, features: Scaling, among: Array, subgram: Callable[[Array | None], Array]
) -> Array:
    """Whether some columns ``among`` these are dependent in the Gram matrix, but not in the rows.

    Inverse iteration, with products from the rows, keeps only the directions that the Gram matrix
    finds flat. Those of true copies and of full dummies leave nothing in the rows.
    """
    dtype, (count, n_centred) = rows.weight.dtype, reduce_rows(sums=[among, features.centre != 0])
    eps, never = xp.finfo(dtype).eps, xp.zeros(1, bool)
    most = min(*rows.X.shape, _MOST_SPARSE) if is_sparse(rows.X) else min(rows.X.shape)

    def search() -> Array:
        chosen, used, factor = None, among, xp.where(among, 1 / features.norm, 0)[:, None]
        if (room := room_for(count, most)) < len(among):
            chosen = flagged_first(among.astype(xp.float32), room)
            used, factor = take(among, chosen), take(factor, chosen)
        gram, first_jitter = subgram(chosen), (16 + 4 * xp.sqrt(count).astype(dtype)) * eps
        summed = raw.passes(rows.X, features, _chunk(rows, max(len(among), _PROBES)), rows.weight)

        def by_rows(flat: Array, size: Array) -> tuple[Array, Array]:
            """The Gram matrix times ``flat``, and whether that leaves anything in the rows."""
            coef = factor * flat
            if chosen is not None:
                coef = put(xp.zeros((len(among), _PROBES), dtype), chosen, coef)
            gram_product, (squares, mean) = summed(partial(_products, coef))
            # Rounding in the columns' means leaves a constant, which an intercept absorbs.
            squares = xp.sum(squares - xp.where(n_centred > 0, mean**2, 0))
            gram_product = factor * (gram_product if chosen is None else take(gram_product, chosen))
            return gram_product, ~(squares <= (_SAME * eps) ** 2 * xp.maximum(size, _PROBES))

        def one_step(state: _Probing) -> _Probing:
            # The first step shrinks each direction of the probes by jitter / (eigenvalue + jitter).
            is_first, is_live = state.n_passes == 0, state.n_passes < _PASSES
            start = xp.where(used[:, None], probes(len(used), _PROBES, dtype), 0)
            rhs = xp.where(is_first[0], -state.jitter[0] * start, state.gram_product)
            step = by_cholesky(gram, used, xp.broadcast_to(state.jitter, len(used)))(rhs)
            flat = xp.where(is_first[0], 0, state.flat) - step
            (size,) = reduce_rows(sums=[flat.ravel() ** 2])
            # Dummies repeat a few values, so a sum's roundings pile up and can outweigh the jitter.
            has_failed = xp.isnan(size)[None]
            is_retried = has_failed & is_first & (state.jitter < _MOST_JITTER * eps)
            is_flat = is_live & ~has_failed & ((size >= _RESOLVED) | ~is_first)
            gram_product, shows_in_rows = if_any(
                is_flat, partial(by_rows, flat, size[None]), (state.gram_product, never)
            )
            return _Probing(
                flat,
                gram_product,
                xp.where(has_failed, 10 * state.jitter, state.jitter),
                xp.where(is_flat | is_retried, state.n_passes + is_flat, _PASSES),
                xp.where(is_live, has_failed | (is_flat & shows_in_rows), state.has_near_copies),
            )

        blank = xp.zeros((len(used), _PROBES), dtype)
        first = _Probing(blank, blank, first_jitter[None], xp.zeros(1, xp.int32), never)
        return while_packed(lambda state: state.n_passes < _PASSES, one_step, first).has_near_copies

    return if_any(count > 1, search, never)


def may_be_singular(product: Callable[[Array], Array], among: Array, dtype: DTypeLike) -> Array:
    """Whether a Gram matrix that is known by its ``product`` is nearly singular ``among`` some
    features. It is taken to be, whenever conjugate gradients cannot invert it."""
    (count,) = reduce_rows(sums=[among])

    def search() -> Array:
        probe = xp.where(among[:, None], random_column(len(among), dtype), 0)
        share, ones = _UNRESOLVED / xp.sqrt(count).astype(dtype), xp.ones(len(among), dtype)
        solve = by_conjugate_gradients(
            lambda b: xp.where(among[:, None], product(b), 0), ones, share
        )
        solved = solve(probe)
        along, squares = reduce_rows(sums=[probe * solved, solved**2])
        # The ratio of these two is near the inverse of the least eigenvalue.
        return ~(UNSEEN * xp.finfo(dtype).eps * squares[0] < along[0])

    return if_any(count > 1, search, xp.zeros((), bool))


def _products(coef: Array, weight: Array, columns: Matrix) -> tuple[Array, Array]:
    fitted = columns.combine(coef)
    weighted = weight[:, None] * fitted
    moments = xp.stack(reduce_rows(sums=[weighted * fitted, weighted]))
    return columns.long_products(weighted), moments


def rss_by_rows(data: Data, features: Scaling, targets: Scaling, coef: Array) -> Array:
    """In the normal form, for the lanes of an (L, T) grid."""
    rows, (y, offset) = data.rows, data.target_columns
    rounded_away = []
    if data.offset is not None:  # Knuth's two-sum gives what subtracting the offset rounded away.
        taken = y - rows.Y
        rounded_away = [(y - (rows.Y + taken)) + (taken - offset)]
    coef = coef / features.norm[:, None]

    def squares(weight: Array, X: Array, Y: Array, *rounded_away: Array) -> Array:
        target = sum(rounded_away, targets.centred(Y)) / targets.norm[None, :]
        fitted = raw.fitted(X, features, coef).reshape(len(X), -1, Y.shape[1])
        missed = xp.where(weight[:, None, None] > 0, target[:, None] - fitted, 0)
        return row_mean(weight, missed**2).ravel()

    return raw.over_rows(
        squares, _chunk(rows, max(coef.shape)), rows.weight, rows.X, rows.Y, *rounded_away
    )


def fitted_squares(rows: Rows, features: Scaling, coef: Array) -> Array:
    """The mean square of the centred X times each column of ``coef``, in the caller's units."""

    def squares(weight: Array, X: Array) -> Array:
        return row_mean(
            weight, xp.where(weight[:, None] > 0, raw.fitted(X, features, coef), 0) ** 2
        )

    return raw.over_rows(squares, _chunk(rows, max(coef.shape)), rows.weight, rows.X)


def _chunk(rows: Rows, width: int) -> int:
    return max(min(chunk_elements(_CHUNK_ELEMENTS), max(rows.X.size, _ALWAYS_WHOLE)) // width, 64)
