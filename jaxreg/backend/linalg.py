"""Solves with dense matrices. A failure gives NaN, never an error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg
from jax import Array, lax
from jax.extend.core.primitives import cholesky_p

from jaxreg.backend import numpy_forms
from jaxreg.backend.products import dot
from jaxreg.backend.threads import shared_if_large
from jaxreg.backend.way import or_at_once, varying, xp

Solve = Callable[[Array], Array]

# Threads meet many times in one factorisation. Beside a busy process, one of 1,000 rows has taken
# twenty times as long on two threads as on one.
_ONE_THREAD = 1500  # rows
_SMALL = 64  # rows, up to which a constant takes less room than a kernel that makes it


def _plus_diagonal(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    np.einsum("...ii->...i", matrix)[...] += diagonal
    return matrix


@or_at_once(_plus_diagonal)
def plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    """Nothing may read ``matrix`` again."""
    size = matrix.shape[-1]
    eye = jnp.broadcast_to((np if size <= _SMALL else jnp).eye(size, dtype=bool), matrix.shape)
    return matrix + jnp.where(eye, diagonal[..., None, :], 0)


def _cholesky_solver(matrix: np.ndarray) -> Callable:
    if matrix.ndim > 2:  # NumPy has no batched triangular solve
        inverse = numpy_forms.linalg.inv(numpy_forms.linalg.cholesky(matrix))
        return lambda rhs: inverse.mT @ (inverse @ rhs)
    factorise, solve = scipy.linalg.get_lapack_funcs(["potrf", "potrs"], [matrix])
    work = len(matrix) ** 3 / 6 if len(matrix) > _ONE_THREAD else 0
    options = {"lower": True, "clean": False, "overwrite_a": True}
    factor, failure = shared_if_large(work, factorise, matrix.T, **options)
    return lambda rhs: rhs * np.nan if failure else solve(factor, rhs, lower=True)[0]


@or_at_once(_cholesky_solver)
def cholesky_solver(matrix: Array) -> Solve:
    """For a symmetric matrix, or a batch of them. Nothing may read it again."""
    # The transpose is the layout LAPACK wants, and saves a copy.
    # The primitive spares the kernels that would zero the triangle which the solves never read.
    factor = cholesky_p.bind(matrix.mT)
    return lambda rhs: jax.scipy.linalg.cho_solve((factor, True), rhs)


def _lu_solver(matrix: np.ndarray) -> Callable:
    factorise, solve = scipy.linalg.get_lapack_funcs(["getrf", "getrs"], [matrix])
    factor, pivots, _ = factorise(matrix)
    return lambda rhs: solve(factor, pivots, rhs)[0]


@or_at_once(_lu_solver)
def lu_solver(matrix: Array) -> Solve:
    """For any square matrix."""
    return partial(jax.scipy.linalg.lu_solve, jax.scipy.linalg.lu_factor(matrix))


def _tridiagonal_solver(diagonal: np.ndarray, beside: np.ndarray) -> Callable:
    factorise, solve = scipy.linalg.get_lapack_funcs(["pttrf", "pttrs"], [diagonal])
    diagonal, beside, failure = factorise(diagonal, beside)
    return lambda rhs: solve(diagonal * np.nan if failure else diagonal, beside, rhs)[0]


@or_at_once(_tridiagonal_solver)
def tridiagonal_solver(diagonal: Array, beside: Array) -> Solve:
    """For a positive definite matrix."""
    below, above = jnp.pad(beside, (1, 0)), jnp.pad(beside, (0, 1))
    return partial(lax.linalg.tridiagonal_solve, below, diagonal, above)


@or_at_once(numpy_forms.linalg.solve)
def solve_upper(triangle: Array, rhs: Array) -> Array:
    return jax.scipy.linalg.solve_triangular(triangle, rhs)


@or_at_once(lambda product, solve, given, rhs: solve(given, rhs))
def symmetric_solve(
    product: Callable, solve: Callable, given: Any, rhs: Array, stays_symmetric: bool = True
) -> Any:
    """``solve(given, rhs)``, with the derivatives of inverting ``product(given, .)``. That is
    symmetric, but unless it ``stays_symmetric`` its derivatives in ``given`` are not."""
    # In a `shard_map`, JAX retypes whatever these functions close over. `jit` hides constants.
    product, solve, given = jax.jit(product), jax.jit(solve), varying(given)

    def inverse(_: Callable, rhs: Array) -> Any:
        return solve(given, rhs)

    return lax.custom_linear_solve(partial(product, given), rhs, inverse, inverse, stays_symmetric)


def pseudo_inverse(matrix: Array) -> Array:
    """Of a positive semidefinite matrix, in a third of the kernels that ``pinv`` takes."""
    values, vectors = xp.linalg.eigh(matrix)
    is_kept = values > 10 * len(values) * xp.finfo(values.dtype).eps * values[-1]
    return dot(vectors * xp.where(is_kept, 1 / values, 0)[None, :], vectors.T)


def by_cholesky(gram: Array, used: Array, diagonal: Array) -> Solve:
    """Inverts ``gram + diag(diagonal)`` where ``used``.

    ``used`` and ``diagonal`` may have a leading axis over lanes.
    """
    on_face = xp.where(used[..., :, None] & used[..., None, :], gram, 0)
    return cholesky_solver(plus_diagonal(on_face, xp.where(used, diagonal, 1)))


def _solve_once(gram: np.ndarray, used: Any, diagonal: Any, rhs: np.ndarray) -> np.ndarray:
    """A large matrix is factorised in its upper triangle, which is then restored from the lower."""
    if len(gram) <= _ONE_THREAD or not (gram.flags.writeable and gram.flags.c_contiguous):
        return by_cholesky(gram, used, diagonal)(rhs)  # type: ignore[arg-type, return-value]
    own = gram.diagonal().copy()
    try:
        return _cholesky_solver(_plus_diagonal(gram, np.where(used, diagonal, 1)))(rhs)
    finally:
        for row in range(len(gram)):
            gram[row, row], gram[row, row + 1 :] = own[row], gram[row + 1 :, row]


@or_at_once(_solve_once)
def solve_once(gram: Array, used: Array, diagonal: Array, rhs: Array) -> Array:
    """:func:`by_cholesky` for one solve. ``gram`` is 0 in the rows and columns not ``used``."""
    return by_cholesky(gram, used, diagonal)(rhs)
