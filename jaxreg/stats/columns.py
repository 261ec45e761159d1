"""The normalised columns of X, and their singular value decomposition.

``ols``, ``ridge_risk`` and ``normal_posterior`` factorise the columns themselves. A Gram matrix
would square the condition number, and so lose half the digits.
"""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem, pose

# A singular value of at least `RESOLVED * eps` times the largest has about three correct digits.
RESOLVED = 1000


class Columns(NamedTuple):
    """The normal form of one target: centred, weighted and of unit norm."""

    problem: Problem
    Z: Array  # (n, p)
    target: Array  # (n,)
    n_rows: Array  # the number of rows with positive weight
    total_weight: Array

    @classmethod
    def of(cls, data: Data, form: Form) -> Self:
        rows = data.rows
        scalings = rows.measure(form.fit_intercept)
        design, weights = rows.column_design(*scalings), data.row_weights
        problem = pose(data, form, design, *scalings)
        n_rows = xp.sum(weights > 0).astype(weights.dtype)
        return cls(problem, design.root().T, design.target[:, 0], n_rows, xp.sum(weights))

    @property
    def unit(self) -> Array:
        """The root mean square of the centred ``y``."""
        return self.problem.targets.norm[0]

    def compressed(self) -> tuple[Array, Array, Array]:
        """Reduce a tall problem to p rows by a QR decomposition. A wide one is left as it is.

        Returns ``R``, ``z`` and ``rest``, such that ``|y - Z b|^2 = |z - R b|^2 + rest``.
        """
        Z = xp.where(xp.isfinite(self.Z), self.Z, 0)
        if Z.shape[0] <= Z.shape[1]:
            return Z, self.target, xp.zeros_like(self.unit)
        Q, R = xp.linalg.qr(Z)
        along = dot(self.target, Q)
        return R, along, xp.sum((self.target - dot(Q, along)) ** 2)


class Axes(NamedTuple):
    """The SVD of X, with its columns scaled so that the ridge penalty is a plain sum of squares."""

    stretch: Array  # (p,): converts coefficients of the scaled columns to the caller's units
    vectors: Array  # (p, min(n, p)): the right singular vectors, or principal axes
    roots: Array  # the singular values, exactly 0 beyond the rank
    along: Array  # the centred y's coordinate on each left singular vector, in the units of y
    rest: Array  # the mean square of the part of y that those vectors do not span
    smallest: Array  # the smallest singular value that is not 0
    faults: Faults

    @classmethod
    def of(cls, columns: Columns, form: Form) -> Self:
        problem, Z = columns.problem, xp.where(xp.isfinite(columns.Z), columns.Z, 0)
        assert problem.factors.l2 is not None
        scale = rsqrt(problem.factors.l2)
        varies = (problem.features.sd > 0) | (not form.standardize)
        can_square = ~varies | xp.isfinite(scale**2 * len(scale))
        faults = problem.faults | fault_unless(3, "standardize needs every column to vary", varies)
        faults |= fault_unless(3, f"X is too large to square in {Z.dtype}: rescale it", can_square)
        matrix = Z * xp.where(xp.isfinite(scale), scale, 0)[None, :]
        left, roots, right = xp.linalg.svd(matrix, full_matrices=False)
        # The rank is taken from the columns of unit norm. After the scaling above, a singular value
        # can be tiny only because a column is in small units.
        unscaled_roots = xp.linalg.svdvals(stop_gradient(Z))
        within_rank = unscaled_roots > 32 * xp.finfo(Z.dtype).eps * unscaled_roots[0]
        along = xp.where(within_rank, dot(columns.target, left), 0)
        rest = xp.sum((columns.target - dot(left, along)) ** 2)
        return cls(
            scale / problem.features.norm,
            right.T,
            xp.where(within_rank, roots, 0),
            along * columns.unit,
            rest * columns.unit**2,
            xp.min(xp.where(within_rank, roots, xp.inf)),
            faults,
        )

    @property
    def complete(self) -> bool:
        """Whether the axes span every direction of the coefficients."""
        return self.vectors.shape[0] == self.vectors.shape[1]

    def unless_resolved(self, lam: Array) -> Faults:
        """A fault if rounding in the singular values would decide the ridge fit at ``lam``."""
        dtype = self.roots.dtype
        least_accurate = RESOLVED * xp.finfo(dtype).eps * self.roots[0]
        message = (
            f"X is too ill-conditioned for so small a lam in {dtype}: standardize, or use float64"
        )
        return fault_unless(5, message, xp.hypot(xp.sqrt(lam), self.smallest) >= least_accurate)
