"""Reads a matrix whose rows act on the coefficients."""

from typing import Any

import numpy as np
import scipy  # which loads `sparse` on first use

from jaxreg.arrays import as_matrix, cast
from jaxreg.backend.sparse import from_scipy

_MOSTLY_ZEROS = 0.05  # the share of entries in use, below which a dense matrix is held as sparse


def read_matrix_rows(name: str, value: Any, n_features: int, dtype: np.dtype) -> Any:
    matrix = as_matrix(name, value)
    matrix = matrix[None, :] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[1] != n_features or len(matrix) == 0:
        raise ValueError(
            f"{name} must have at least one row, and a column for each of the {n_features} "
            f"features, not shape {matrix.shape}"
        )
    return sparse_if_mostly_zeros(cast(matrix, dtype))


def sparse_if_mostly_zeros(matrix: Any) -> Any:
    if (
        isinstance(matrix, np.ndarray)
        and 0 < np.count_nonzero(matrix) < _MOSTLY_ZEROS * matrix.size
    ):
        return from_scipy(scipy.sparse.csc_array(matrix))
    return matrix
