"""Reads a matrix whose rows act on the coefficients."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # which loads `sparse` on first use

from jaxreg.arrays import as_matrix, cast
from jaxreg.backend.sparse import from_scipy, is_sparse

_MOSTLY_ZEROS = 0.05  # the share of entries in use, below which a dense matrix is held as sparse
_SHORT = 8  # entries in a row or a column


def read_matrix_rows(name: str, value: Any, n_features: int, dtype: np.dtype) -> Any:
    matrix = as_matrix(name, value)
    matrix = matrix[None, :] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[1] != n_features or len(matrix) == 0:
        raise ValueError(
            f"{name} must have at least one row, and a column for each of the {n_features} "
            f"features, not shape {matrix.shape}"
        )
    return for_structure(cast(matrix, dtype))


def for_structure(matrix: Any) -> Any:
    """A host matrix that is mostly zeros becomes sparse, and a sparse one notes if it is banded."""
    if (
        isinstance(matrix, np.ndarray)
        and 0 < np.count_nonzero(matrix) < _MOSTLY_ZEROS * matrix.size
    ):
        matrix = from_scipy(scipy.sparse.csc_array(matrix))
    if not is_sparse(matrix) or not isinstance(matrix.rows, np.ndarray) or matrix.size == 0:
        return matrix
    widths = int(np.diff(matrix.starts).max()), int(np.bincount(matrix.rows).max())
    return replace(matrix, widths=widths) if max(widths) <= _SHORT else matrix


def is_chain(matrix: Any) -> bool:
    """Whether each row is known to have entries only for one feature and the next."""
    if not is_sparse(matrix) or not isinstance(matrix.rows, np.ndarray):
        return False
    columns = np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.starts))
    last = np.zeros(len(matrix), int)
    np.maximum.at(last, matrix.rows, columns)
    return bool(np.all(last[matrix.rows] - columns <= 1))
