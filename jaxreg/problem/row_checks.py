"""Checks against the rows, for what a Gram matrix has rounded away: it squares small things."""

from collections.abc import Callable
from functools import partial

from jax import Array

from jaxreg.backend.control import if_any, repeat, room_for, while_any
from jaxreg.backend.indexing import flagged_first, put
from jaxreg.backend.linalg import by_cholesky
from jaxreg.backend.products import chunk_elements, probes
from jaxreg.backend.reductions import reduce_rows, row_mean
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.designs import raw
from jaxreg.designs.matrix import Matrix
from jaxreg.designs.scaling import Scaling
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.sources import Rows

_UNSEEN = 30  # times eps: a penalty this weak cannot hold a coefficient against rounding
_PROBES = 4
_PASSES = 8  # each divides what is left of a resolved direction by at least 3
_MOST_JITTER = 2000  # times eps: a factorisation that fails with more is not tried again
_SAME = 3  # times eps: columns that differ by less are copies
_CHUNK_ELEMENTS = 2**20
_MOST_SPARSE = 512  # columns of a sparse X that are searched for near copies


def unheld(penalty: Penalty, copies: int) -> Array:
    """The features, of those with ``copies`` in a row, that some lane leaves as good as free."""
    ones = xp.ones((len(penalty.flatness), len(penalty.is_off)), penalty.flatness.dtype)
    hold = xp.maximum(penalty.threshold(ones), penalty.curvature(0 * ones))
    weak = hold < _UNSEEN * xp.finfo(ones.dtype).eps
    return xp.any(weak.reshape(len(ones) // copies, -1), axis=1)


def has_near_copies(
    rows: Rows, features: Scaling, among: Array, subgram: Callable[[Array], Array]
) -> Array:
    """Whether some columns ``among`` these are dependent in the Gram matrix, but not in the rows.

    Inverse iteration, with products from the rows, keeps only the directions that the Gram matrix
    finds flat. Those of true copies and of full dummies leave nothing in the rows.
    """
    dtype, (count,) = rows.weight.dtype, reduce_rows(sums=[among])
    eps, never = xp.finfo(dtype).eps, xp.zeros((), bool)

    most = min(rows.X.shape)
    most = min(most, _MOST_SPARSE) if is_sparse(rows.X) else most

    def search() -> Array:
        chosen = flagged_first(among.astype(xp.float32), room_for(count, most))
        used, gram = among[chosen], subgram(chosen)
        factor = xp.where(used, 1 / features.norm[chosen], 0)[:, None]
        first, jitter = _probe(gram, used, (16 + 4 * xp.sqrt(count).astype(dtype)) * eps)

        def by_rows() -> Array:
            solve = by_cholesky(gram, used, jitter + 0 * factor[:, 0])
            summed = raw.passes(
                rows.X, features, _chunk(rows, max(len(among), _PROBES)), rows.weight
            )

            def one_pass(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
                whole = put(xp.zeros((len(among), _PROBES), dtype), chosen, factor * state[0])
                push, squares, mean = summed(partial(_products, whole))
                # Rounding in the columns' means leaves a constant, which an intercept takes up.
                squares = squares - xp.where(xp.any(features.centre != 0), xp.sum(mean**2), 0)
                return state[0] - solve(factor * push[chosen]), squares

            flat, squares = repeat(_PASSES, one_pass, (first, xp.zeros((), dtype)))
            return ~(squares <= (_SAME * eps) ** 2 * xp.maximum(xp.sum(flat**2), _PROBES))

        return if_any(~(xp.sum(first**2) < 0.01), by_rows, never)

    return if_any(count > 1, search, never)


def _probe(gram: Array, used: Array, least_jitter: Array) -> tuple[Array, Array]:
    """What one step of inverse iteration leaves of some probes, and the jitter that it needed."""
    start = xp.where(used[:, None], probes(len(used), _PROBES, gram.dtype), 0)

    # Dummies repeat a few values, so a sum's roundings pile up and can outweigh the jitter.
    def failed(state: tuple[Array, Array]) -> Array:
        left, jitter = state
        return xp.isnan(xp.sum(left)) & (jitter < _MOST_JITTER * xp.finfo(gram.dtype).eps)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter = xp.where(failed(state), 10 * state[1], state[1])
        return jitter * by_cholesky(gram, used, jitter + 0 * start[:, 0])(start), jitter

    return while_any(failed, attempt, (start * xp.nan, least_jitter / 10))


def _products(coef: Array, weight: Array, columns: Matrix) -> tuple[Array, Array, Array]:
    fitted = columns.combine(coef)
    weighted = weight[:, None] * fitted
    return columns.long_products(weighted), xp.sum(weighted * fitted), xp.sum(weighted, axis=0)


def rss_by_rows(rows: Rows, features: Scaling, targets: Scaling, coef: Array) -> Array:
    """In the normal form, for the lanes of an (L, T) grid."""
    coef = coef / features.norm[:, None]

    def squares(weight: Array, X: Array, Y: Array) -> Array:
        target = targets.centred(Y) / targets.norm[None, :]
        fitted = raw.fitted(X, features, coef).reshape(len(X), -1, Y.shape[1])
        missed = xp.where(weight[:, None, None] > 0, target[:, None] - fitted, 0)
        return row_mean(weight, missed**2).ravel()

    return raw.over_rows(squares, _chunk(rows, max(coef.shape)), rows.weight, rows.X, rows.Y)


def fitted_squares(rows: Rows, features: Scaling, coef: Array) -> Array:
    """The mean square of the centred X times each column of ``coef``, in the caller's units."""

    def squares(weight: Array, X: Array) -> Array:
        return row_mean(
            weight, xp.where(weight[:, None] > 0, raw.fitted(X, features, coef), 0) ** 2
        )

    return raw.over_rows(squares, _chunk(rows, max(coef.shape)), rows.weight, rows.X)


def _chunk(rows: Rows, width: int) -> int:
    return max(min(chunk_elements(_CHUNK_ELEMENTS), rows.X.size) // width, 64)
