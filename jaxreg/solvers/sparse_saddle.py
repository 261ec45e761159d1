"""The system of :mod:`saddle` by a sparse LU factorisation, on the host.

It keeps the multipliers as unknowns, and so does not square the matrix of differences. That lets
trend filtering reach long stretches without a knot. Dense rows are added by Woodbury's identity.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads `sparse` and `linalg` on first use

from jaxreg.backend.linalg import lu_solver
from jaxreg.backend.threads import matmul
from jaxreg.problem.hinges import Stack
from jaxreg.problem.lane import Point

_LEAST_CURVATURE = 1e-9  # Woodbury's identity loses as many digits as this has zeros.
_LEAST_COMPLIANCE = 1e-24  # for higher differences on a line, whose rows are independent
_SAFE_COMPLIANCE = 1e-10


def by_sparse_lu(
    model: Any,
    mean_curvature: Any,
    matrix: Stack,
    diagonal: Any,
    compliance: Any,
    reach: Any,
    jitter: Any,
) -> Callable[[Any, Any], Point]:
    blocks: Any = matrix.blocks
    is_sparse = np.repeat([not b.is_dense for b in blocks], [b.shape[1] for b in blocks])
    is_line = np.count_nonzero(is_sparse) < len(diagonal) - 1
    sparse_rows = [b.entries.matrix for b in blocks if not b.is_dense]
    is_higher_order = any(rows.nnz > 2 * rows.shape[1] for rows in sparse_rows)
    least = np.where(is_sparse & is_line & is_higher_order, _LEAST_COMPLIANCE, _SAFE_COMPLIANCE)
    compliance = compliance[:, 0] + least * reach[:, 0] + _LEAST_COMPLIANCE**2

    hessian, border, corner = _split_hessian(
        model.columns, model.curvature[:, 0, 0] * mean_curvature
    )
    hessian = hessian + scipy.sparse.diags_array(diagonal[:, 0] + _LEAST_CURVATURE * jitter)
    columns = scipy.sparse.hstack([scipy.sparse.csr_array((len(diagonal), 0)), *sparse_rows])
    of_hinges = scipy.sparse.diags_array(-compliance[is_sparse])
    whole = scipy.sparse.block_array([[hessian, columns], [columns.T, of_hinges]], format="csc")
    border = np.hstack([border, *(b.dense() for b in blocks if b.is_dense)])
    border = np.pad(border, ((0, columns.shape[1]), (0, 0)))
    corner = scipy.linalg.block_diag(corner, np.diag(compliance[~is_sparse]))
    try:
        factor = scipy.sparse.linalg.splu(whole)
    except RuntimeError:  # which is how it reports a zero pivot
        return lambda top, bottom: Point(top * np.nan, bottom * np.nan)
    through = factor.solve(border)
    solve_border = lu_solver(corner + matmul(border.T, through)) if len(corner) else np.asarray
    first_dense = len(corner) - np.count_nonzero(~is_sparse)

    def solve(top: Any, bottom: Any) -> Point:
        inner = factor.solve(np.concatenate([top, bottom[is_sparse]]))
        mismatch = border.T @ inner
        mismatch[first_dense:] -= bottom[~is_sparse]
        outer = solve_border(mismatch)
        inner, change = inner - through @ outer, np.empty_like(bottom)
        change[is_sparse], change[~is_sparse] = inner[len(top) :], outer[first_dense:]
        return Point(inner[: len(top)], change)

    return solve


def _split_hessian(columns: Any, curvature: Any) -> tuple[Any, Any, Any]:
    """``S``, ``U`` and ``E``, where the Hessian is the sparse ``S`` plus ``U inv(E) U'``."""
    if columns.is_dense:
        nothing = scipy.sparse.csr_array((len(columns), len(columns)))
        return nothing, columns.dense() * np.sqrt(curvature), np.eye(len(curvature))
    entries = columns.entries.matrix
    sparse = entries @ scipy.sparse.diags_array(curvature) @ entries.T
    if columns.basis is None:
        return sparse, np.empty((len(columns), 0)), np.empty((0, 0))
    # Each column also has a multiple of one of a few dense ones, such as the constant.
    basis = columns.basis.dense()
    weighted, eye = basis * curvature, np.eye(len(basis))
    border = np.hstack([eye[columns.slot] * columns.factor[:, None], entries @ weighted.T])
    return sparse, border, np.block([[0 * eye, eye], [eye, -weighted @ basis.T]])
