"""The linear system of a Newton step with hinges::

    (Hessian + diag(diagonal)) move + M' change = top
                  M move - compliance change   = bottom

``change`` is that in the multipliers. A compliance of 0 makes a row an equality, and one of
:func:`huge` leaves it out. A huge ``diagonal`` holds a feature still. Each method adds a little to
both, so that dependent rows and flat directions do no harm, and refinement takes that out again.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from jax import Array

from jaxreg.backend.iterative import by_conjugate_gradients, refine
from jaxreg.backend.linalg import cholesky_solver, lu_solver, plus_diagonal, tridiagonal_solver
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.designs.curved import CurvedDesign
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.problem.hinges import Hinges
from jaxreg.problem.lane import Point
from jaxreg.solvers.sparse_saddle import by_sparse_lu

Method = Literal["whole", "by features", "by rows", "bands", "sparse", "products"]
Solve = Callable[[Array, Array], Point]

_ITERATIVE_COMPLIANCE = 1e-4  # Conjugate gradients slow down with the root of its inverse.


def huge(like: Array) -> float:
    return float(xp.finfo(like.dtype).eps) ** -2


class Saddle(NamedTuple):
    model: CurvedDesign  # the loss's Hessian, divided by its mean curvature
    mean_curvature: Array
    penalty: PenaltyHessian  # for one lane
    hinges: Hinges
    compliance: Array

    def apply(self, point: Point) -> tuple[Array, Array]:
        move, change = point
        product = self._hessian_times(move) + self.hinges.matrix.transposed_dot(change)
        return product, self.hinges.matrix.dot(move) - self.compliance * change

    def solver(self, method: Method, jitter: Array | float = 1.0) -> Solve:
        """Its results are NaN if it fails. It may then succeed with a larger ``jitter``."""
        eps, diagonal = xp.finfo(self.compliance.dtype).eps, self.penalty.diagonal[:, None]
        # A row counts as stiff in proportion to the features that are still free to move in it.
        reach = xp.minimum(self.hinges.magnitudes.dot(1 / xp.sqrt(1 + diagonal)) ** 2, 1)
        least = jitter * xp.minimum(self.mean_curvature[0], 1)
        # The powers of eps balance the error of what is added against the rounding that its
        # inverse magnifies. Squaring the hinges magnifies more, and Woodbury's identity the most.
        if method == "products":
            return self._by_products(self.compliance + _ITERATIVE_COMPLIANCE * reach)
        if method == "sparse":
            parts = self.model, self.mean_curvature, self.hinges.matrix
            return by_sparse_lu(*parts, diagonal, self.compliance, reach, least)
        if method == "whole":
            return self._whole(
                diagonal + eps**0.8 * least, self.compliance + eps**0.9 * jitter * reach + eps**2
            )
        compliance = self.compliance + eps**0.6 * reach + eps**2
        if method == "by rows":
            return self._by_rows(diagonal + eps**0.55 * least, compliance)
        if method == "bands":
            return self._by_bands(diagonal + eps**0.55 * least, compliance)
        return self._by_features(diagonal + eps**0.8 * least, compliance, jitter)

    def refined(self, solve: Solve, top: Array, bottom: Array) -> tuple[Point, Array]:
        """The solution, and the share of the right-hand side that it leaves."""

        def size(parts: tuple[Array, Array]) -> Array:
            """Held features and absent rows do not count."""
            owns = self.penalty.diagonal[:, None], self.compliance
            scaled = (part / xp.sqrt(1 + own) for part, own in zip(parts, owns, strict=True))
            return xp.hypot(*map(xp.linalg.norm, scaled))

        def improve(state: tuple[Point, tuple]) -> tuple[tuple[Point, tuple], Array]:
            point = Point(*(a + b for a, b in zip(state[0], solve(*state[1]), strict=True)))
            product, stretch = self.apply(point)
            residual = top - product, bottom - stretch
            return (point, residual), size(residual)

        first, zeros = size((top, bottom)), Point(xp.zeros_like(top), xp.zeros_like(bottom))
        (point, _), left = refine(improve, (zeros, (top, bottom)), first)
        return point, left / xp.where(first > 0, first, 1)

    def _hessian_times(self, move: Array) -> Array:
        return self.model.apply(move) * self.mean_curvature[None, :] + self.penalty.apply(move)

    def _eliminating(self, compliance: Array, solve: Callable[[Array], Array]) -> Solve:
        """From a ``solve`` with ``Hessian + diagonal + M' M / compliance``."""
        matrix = self.hinges.matrix

        def both(top: Array, bottom: Array) -> Point:
            move = solve(top + matrix.transposed_dot(bottom / compliance))
            return Point(move, (matrix.dot(move) - bottom) / compliance)

        return both

    def _loss_hessian(self) -> Array:
        gram = self.model.column_gram
        return (self.model.full_gram() if gram is None else gram) * self.mean_curvature[0]

    def _whole(self, diagonal: Array, compliance: Array) -> Solve:
        """An LU factor of the whole system. It costs the most, and squares no matrix of hinges."""
        rows = self.hinges.matrix.dot(xp.eye(len(diagonal), dtype=diagonal.dtype))
        corner = xp.zeros((len(rows), len(rows)), rows.dtype)
        whole = xp.block([[self._loss_hessian(), rows.T], [rows, corner]])
        # Pivoting compares entries, so a huge one is first scaled down to 1.
        own = xp.concatenate([diagonal, -compliance])
        scale = 1 / xp.sqrt(1 + xp.abs(own))
        solve = lu_solver(plus_diagonal(whole, own[:, 0]) * scale * scale.T)

        def both(top: Array, bottom: Array) -> Point:
            stacked = scale * solve(scale * xp.concatenate([top, bottom]))
            return Point(stacked[: len(top)], stacked[len(top) :])

        return both

    def _by_features(self, diagonal: Array, compliance: Array, jitter: Array | float) -> Solve:
        """One Cholesky factor, with a row for each feature."""
        normal = self.hinges.matrix.add_gram(self._loss_hessian(), 1 / compliance)
        rounding = 2 * jitter * xp.finfo(normal.dtype).eps * xp.diag(normal)
        solve = cholesky_solver(plus_diagonal(normal, diagonal[:, 0] + rounding))
        return self._eliminating(compliance, solve)

    def _by_rows(self, diagonal: Array, compliance: Array) -> Solve:
        """One with a row for each row of the data and each hinge, which suits wide data."""
        columns, inverse_diagonal = self.model.columns, 1 / diagonal
        root = xp.sqrt(self.model.curvature[:, 0] * self.mean_curvature[0])
        rows = xp.concatenate([block.dense() for block in self.hinges.matrix.blocks], axis=1)
        across = root * columns.combine(inverse_diagonal * rows)
        kernel = root * columns.kernel(xp.sqrt(inverse_diagonal[:, 0])) * root.T
        kernel = xp.block([[kernel, across], [across.T, dot(rows.T, inverse_diagonal * rows)]])
        own = xp.concatenate([xp.ones_like(root), compliance])[:, 0]
        solve = cholesky_solver(plus_diagonal(kernel, own))

        def both(top: Array, bottom: Array) -> Point:
            scaled = inverse_diagonal * top
            dual = solve(
                xp.concatenate([root * columns.combine(scaled), dot(rows.T, scaled) - bottom])
            )
            product = columns.products(root * dual[: len(root)]) + dot(rows, dual[len(root) :])
            return Point(scaled - inverse_diagonal * product, dual[len(root) :])

        return both

    def _by_bands(self, diagonal: Array, compliance: Array) -> Solve:
        """For wide data and hinges that join only neighbours. All but the loss is then tridiagonal,
        and Woodbury's identity adds the rows of the data."""
        matrix, places = self.hinges.matrix, xp.arange(len(diagonal))[:, None]
        # Features three apart share no hinge, so three products give all the entries.
        combs = (places % 3 == xp.arange(3)[None, :]).astype(diagonal.dtype)
        products = matrix.transposed_dot(matrix.dot(combs) / compliance)
        own, below = xp.sum(products * combs, axis=1), xp.sum(products[1:] * combs[:-1], axis=1)
        own = own * (1 + 4 * xp.finfo(own.dtype).eps) + diagonal[:, 0]
        divide = tridiagonal_solver(own, below)
        root = self.model.root() * xp.sqrt(self.mean_curvature[0])
        through, ones = divide(root), xp.ones(root.shape[1], root.dtype)
        solve_rows = cholesky_solver(plus_diagonal(dot(root.T, through), ones))

        def solve(rhs: Array) -> Array:
            return divide(rhs) - dot(through, solve_rows(dot(through.T, rhs)))

        return self._eliminating(compliance, solve)

    def _by_products(self, compliance: Array) -> Solve:
        matrix = self.hinges.matrix

        def product(move: Array) -> Array:
            return self._hessian_times(move) + matrix.transposed_dot(matrix.dot(move) / compliance)

        # Scaling by the rows' stiffness would spread the eigenvalues that they leave alone.
        diagonal = self.penalty.diagonal + self.mean_curvature[0]
        return self._eliminating(compliance, by_conjugate_gradients(product, diagonal))
