"""Ways to solve with a positive semidefinite Hessian."""

import numpy as np
from scipy.linalg import lapack

from jaxreg.backend.threads import matmul, shared_if_large

_INVERTED_AT_ONCE = 64  # rows of a triangle. Products invert a larger one faster than LAPACK does.
_SINGULAR = 1e4  # times the jitter: a smaller pivot may be that of a singular matrix
_ZERO_COLUMN = 1e-30  # the curvature that a column of zeros is given
_MOST_JITTER = 1e-3


class Cholesky:
    """The upper factor of a matrix whose diagonal is raised by a small share, the *jitter*."""

    def __init__(self, upper: np.ndarray, diagonal: np.ndarray, share: float) -> None:
        self.upper, self.share, self._diagonal = upper, share, diagonal
        pivots = upper.diagonal() ** 2 / diagonal
        self.is_singular = pivots[pivots.argmin()] < _SINGULAR * share

    @classmethod
    def of(cls, matrix: np.ndarray, share: float, attempts: int = 12) -> "Cholesky | None":
        """Each attempt has ten times the last one's jitter. It overwrites the diagonal."""
        entries = np.einsum("ii->i", matrix)
        diagonal = entries + _ZERO_COLUMN
        for _ in range(attempts):
            np.multiply(diagonal, 1 + share, out=entries)
            if (upper := _upper_factor(matrix)) is not None:
                return cls(upper, diagonal, share)
            if (share := 10 * share) > _MOST_JITTER:
                break
        return None

    @property
    def jitter(self) -> np.ndarray:
        return self.share * self._diagonal

    @property
    def is_zero_column(self) -> np.ndarray:
        return self._diagonal <= _ZERO_COLUMN

    def solve_indefinite(self, rhs: np.ndarray, eps: float) -> np.ndarray:
        """Without the jitter, except along eigenvectors whose eigenvalue has no certain sign."""
        values, vectors = np.linalg.eigh(self.upper.T @ self.upper - np.diag(self.jitter))
        return vectors @ (rhs @ vectors / np.where(np.abs(values) > 2 * eps, values, self.share))

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return lapack.dpotrs(self.upper, rhs)[0]


class InverseFactor:
    """A matrix ``T`` for which ``T T'`` is the inverse. Features join and leave in quadratic time.

    A feature that leaves keeps its slot. Its row of ``T`` is projected out of every solve, which
    holds its entry of the solution at 0.
    """

    def __init__(self, factor: Cholesky) -> None:
        self._size, self._share = len(factor.upper), factor.share
        room = self._size + self._size // 4 + 32
        self._root = np.zeros((room, room))
        _invert_upper(factor.upper, self._root[: self._size, : self._size])
        self._slots = np.arange(self._size)  # of the features that are in use, in their order
        self._left = np.zeros((0, room))  # orthonormal rows

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return (self._root[: self._size, : self._size] @ self._halfway(rhs))[self._slots]

    def append(self, border: np.ndarray, corner: np.ndarray) -> bool:
        """For the new features' Hessian with the old ones and with each other. False on failure."""
        old, new = self._size, self._size + len(corner)
        if new > len(self._root):
            return False
        half = self._halfway(border.T)
        schur = Cholesky.of(corner - half @ half.T, self._share, attempts=1)
        least = _SINGULAR * self._share * corner.diagonal()
        if schur is None or np.count_nonzero(schur.upper.diagonal() ** 2 < least):
            return False
        _invert_upper(schur.upper, inverse := self._root[old:new, old:new])
        self._root[:old, old:new] = self._root[:old, :old] @ (-half.T @ inverse)
        self._size, self._slots = new, np.concatenate([self._slots, np.arange(old, new)])
        return True

    def keep(self, stays: np.ndarray) -> bool:
        """False if so many have left that a new factor would be quicker."""
        gone, self._slots = self._slots[~stays], self._slots[stays]
        if len(self._left) + len(gone) > self._size // 4:
            return False
        for row in self._root[gone]:
            for _ in range(2):  # The second pass takes out the first one's rounding.
                row = row - (self._left @ row) @ self._left
            self._left = np.vstack([self._left, row / np.sqrt(row @ row)])
        return True

    def _halfway(self, rhs: np.ndarray) -> np.ndarray:
        """``rhs T``, for a vector or for several in rows."""
        by_slot = np.zeros((*rhs.shape[:-1], self._size))
        by_slot[..., self._slots] = rhs
        half, left = by_slot @ self._root[: self._size, : self._size], self._left[:, : self._size]
        return half - (half @ left.T) @ left if len(left) else half


def _upper_factor(matrix: np.ndarray) -> np.ndarray | None:
    """In LAPACK's layout."""
    upper, failure = shared_if_large(len(matrix) ** 3 / 24, lapack.dpotrf, matrix.T)
    return None if failure else upper


def _invert_upper(upper: np.ndarray, out: np.ndarray) -> None:
    if len(upper) <= _INVERTED_AT_ONCE:
        out[:] = lapack.dtrtri(upper)[0]
        return
    head, tail = slice(len(upper) // 2), slice(len(upper) // 2, None)
    for part in head, tail:
        _invert_upper(upper[part, part], out[part, part])
    out[head, tail] = -matmul(matmul(out[head, head], upper[head, tail]), out[tail, tail])
