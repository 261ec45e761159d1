"""Solves with the Hessian ``Z'Z`` plus the penalty's, on a face: a subset of the features."""

from collections.abc import Callable, Sequence
from functools import partial

from jax import Array

from jaxreg.backend.control import repeat, vmap, with_capacity
from jaxreg.backend.indexing import flagged_first, put, take, top_k
from jaxreg.backend.iterative import by_conjugate_gradients
from jaxreg.backend.linalg import Solve, by_cholesky
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Hessian
from jaxreg.designs.matrix import MOST_FACTORISED, Matrix
from jaxreg.penalties.hessian import PenaltyHessian

TINY = 24  # features, up to which picking out a face costs more than it saves
_FEW = 256  # features beyond 2n that cost less to factorise than to eliminate


def with_face_solver(
    design: Hessian,
    face: Array,
    penalty_hessian: PenaltyHessian,
    use: Callable[[Solve, Array], Array],
    rhs: Array,
    capacities: Sequence[int],
    is_convex: bool = True,
) -> Array:
    """``use(solve, rhs)`` for one lane, where ``solve`` inverts the Hessian on the face.

    ``rhs`` and the result are (p, m), and rows off the face come back 0. A failed factorisation
    gives NaN.
    """
    n_features, diagonal = face.shape[0], penalty_hessian.diagonal
    rhs = xp.where(face[:, None], rhs, 0)

    def solve_at(capacity: int) -> Array:
        is_wide = capacity > 2 * design.max_rank + _FEW
        is_eliminable = design.has_root and is_convex and penalty_hessian.vector is None
        if is_wide and is_eliminable and design.max_rank <= design.most_factorised:
            return use(by_elimination(*design.root_columns(), face, diagonal), rhs)
        most = MOST_FACTORISED if is_wide else design.most_factorised
        if capacity > most and penalty_hessian.pattern is None:
            return iteratively(capacity)
        if capacity == n_features:
            return use(
                by_cholesky(penalty_hessian.added_to(design.full_gram()), face, diagonal), rhs
            )
        chosen = flagged_first(members, capacity)
        # One gather in place of three.
        part = take(xp.column_stack([members, diagonal, rhs]), chosen)
        solve = by_cholesky(
            penalty_hessian.added_to(design.subgram(chosen), chosen), part[:, 0] > 0, part[:, 1]
        )
        return put(xp.zeros_like(rhs), chosen, use(solve, part[:, 2:]), unique=True)

    def iteratively(capacity: int) -> Array:
        is_all = capacity == n_features or design.outgrown_by(capacity)  # a subset would copy X
        chosen = xp.arange(n_features) if is_all else flagged_first(members, capacity)
        part, used = design if is_all else design.subset(chosen), face[chosen, None]

        def product(direction: Array) -> Array:
            of_penalty = penalty_hessian.apply(
                put(xp.zeros_like(rhs), chosen, direction, unique=True)
            )
            return xp.where(used, part.apply(direction) + of_penalty[chosen], 0)

        solve = by_conjugate_gradients(product, 1 + xp.maximum(diagonal[chosen], 0))
        return put(xp.zeros_like(rhs), chosen, use(solve, rhs[chosen]), unique=True)

    if not design.is_dense:  # whose products cost the same at any capacity
        capacities = [*(c for c in capacities[:-1] if c <= design.most_factorised), capacities[-1]]
    members = face.astype(xp.float32)
    return with_capacity(reduce_rows(sums=[members])[0], capacities, solve_at)


def by_elimination(root: Matrix, scale: Array, face: Array, diagonal: Array) -> Solve:
    """A face of any size through n x n systems.

    The Woodbury identity divides by the diagonal, so the n features with the smallest, which
    include the free ones, are solved for directly and only the rest are eliminated.
    """
    n_rows, scale = root.shape[1], scale[:, None]
    _, kept = top_k(xp.where(face, -diagonal, -xp.inf).astype(xp.float32), n_rows)
    inverse_diagonal = put(xp.where(face, 1 / diagonal, 0), kept, 0)
    everything = xp.ones(n_rows, bool)
    kernel = root.kernel(xp.sqrt(inverse_diagonal)) * (scale * scale.T)
    by_kernel = by_cholesky(kernel, everything, xp.ones_like(inverse_diagonal[:n_rows]))
    columns = xp.where(face[kept, None], root.take(kept).dense() * scale.T, 0)
    filtered = by_kernel(columns.T)
    by_schur = by_cholesky(dot(columns, filtered), face[kept], diagonal[kept])

    def solve(rhs: Array) -> Array:
        fitted = by_kernel(scale * root.combine(inverse_diagonal[:, None] * rhs))
        direct = by_schur(rhs[kept] - dot(columns, fitted))
        fitted = fitted + dot(filtered, direct)
        return put(inverse_diagonal[:, None] * (rhs - root.products(scale * fitted)), kept, direct)

    return solve


def solve_on_faces(
    design: Hessian,
    face: Array,
    penalty_hessian: PenaltyHessian,
    jitter: Array,
    rhs: Array,
    capacities: Sequence[int],
    is_convex: bool,
) -> Array:
    """Solve each lane on its face, for ``rhs`` of shape (p, lanes, m).

    ``jitter`` is added to the diagonal so that a singular face factorises, and one step of
    refinement takes most of its bias out again.
    """

    def refined(jitter: Array, solve: Solve, rhs: Array) -> Array:
        # A solve with a Cholesky factor needs no kernel, but a loop would.
        if max(capacities) <= min(design.most_factorised, 2 * design.max_rank + _FEW):
            return solve(rhs + jitter * solve(rhs))
        return repeat(2, lambda _, x: solve(rhs + jitter * x), xp.zeros_like(rhs))

    def one_lane(lane: Array, face: Array, jitter: Array, rhs: Array) -> Array:
        use, own = partial(refined, jitter), penalty_hessian.lane(lane).plus(jitter)
        return with_face_solver(design.alone(lane), face, own, use, rhs, capacities, is_convex)

    lanes = xp.arange(face.shape[1])
    if face.shape[1] == 1:
        return one_lane(lanes[0], face[:, 0], jitter[0], rhs[:, 0])[:, None]
    face, rhs = face.T, rhs.swapaxes(0, 1)
    if face.shape[1] > TINY:
        return vmap(one_lane)(lanes, face, jitter, rhs).swapaxes(0, 1)
    solve = by_cholesky(
        penalty_hessian.added_to(design.grams()), face, penalty_hessian.diagonal.T + jitter[:, None]
    )
    return refined(jitter[:, None, None], solve, xp.where(face[..., None], rhs, 0)).swapaxes(0, 1)
