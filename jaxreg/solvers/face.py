"""Direct solves with the Hessian ``Z'Z + diag(l2)`` on a face: a subset of the features."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxreg.problem.batching import with_capacity
from jaxreg.problem.curved import CurvedDesign, Model
from jaxreg.problem.design import ColumnDesign, GramDesign
from jaxreg.problem.products import dot
from jaxreg.problem.reductions import reduce_rows

Solve = Callable[[Array], Array]

_FEW = 256  # features beyond 2n that cost less to factorise than to eliminate


def with_face_solver(
    design: Model,
    face: Array,
    diagonal: Array,
    use: Callable[[Solve, Array], Array],
    rhs: Array,
    capacities: Sequence[int],
) -> Array:
    """``use(solve, rhs)`` for one lane, where ``solve`` inverts ``Z'Z + diag(diagonal)``.

    ``rhs`` and the result are (p, m), and rows off the face come back 0. A failed factorisation
    gives NaN.
    """
    n_features = face.shape[0]
    rhs = jnp.where(face[:, None], rhs, 0)

    def solve_at(capacity: int) -> Array:
        if not isinstance(design, GramDesign) and capacity > 2 * design.shape[1] + _FEW:
            columns = design.as_columns() if isinstance(design, CurvedDesign) else design
            return use(_by_elimination(columns, face, diagonal), rhs)
        if capacity == n_features:
            return use(by_cholesky(design.full_gram(), face, diagonal), rhs)
        chosen = lax.top_k(members, capacity)[1]
        # One gather in place of three.
        part = jnp.column_stack([members, diagonal, rhs]).at[chosen].get(mode="promise_in_bounds")
        solve = by_cholesky(design.subgram(chosen), part[:, 0] > 0, part[:, 1])
        return jnp.zeros_like(rhs).at[chosen].set(use(solve, part[:, 2:]), unique_indices=True)

    members = face.astype(jnp.float32)
    return with_capacity(reduce_rows(sums=[members])[0], capacities, solve_at)


def by_cholesky(gram: Array, used: Array, diagonal: Array) -> Solve:
    matrix = jnp.where(used[:, None] & used[None, :], gram, 0) + jnp.diag(
        jnp.where(used, diagonal, 1)
    )
    # The transpose is the layout LAPACK wants, and saves a copy.
    factor = lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return lambda rhs: cho_solve((factor, True), rhs)


def _by_elimination(design: ColumnDesign, face: Array, diagonal: Array) -> Solve:
    """A face of any size through n x n systems.

    The Woodbury identity divides by the diagonal, so the n features with the smallest, which
    include the free ones, are solved for directly and only the rest are eliminated.
    """
    n_rows = design.columns.shape[1]
    _, kept = lax.top_k(jnp.where(face, -diagonal, -jnp.inf).astype(jnp.float32), n_rows)
    give = jnp.where(face, 1 / diagonal, 0).at[kept].set(0)
    everything = jnp.ones(n_rows, bool)
    by_kernel = by_cholesky(design.kernel(jnp.sqrt(give)), everything, jnp.ones_like(give[:n_rows]))
    columns = jnp.where(face[kept, None], design.columns[kept], 0)
    filtered = by_kernel(columns.T)
    by_schur = by_cholesky(dot(columns, filtered), face[kept], diagonal[kept])

    def solve(rhs: Array) -> Array:
        fitted = by_kernel(design.combine(give[:, None] * rhs))
        direct = by_schur(rhs[kept] - dot(columns, fitted))
        fitted += dot(filtered, direct)
        return (give[:, None] * (rhs - dot(design.columns, fitted))).at[kept].set(direct)

    return solve


def solve_on_faces(
    design: Model, face: Array, l2: Array, jitter: Array, rhs: Array, capacities: Sequence[int]
) -> Array:
    """Solve each lane on its face, for ``rhs`` of shape (p, lanes, m).

    ``jitter`` is added to the diagonal so that a singular face factorises, and one step of
    refinement takes most of its bias out again.
    """

    def solve(face: Array, l2: Array, jitter: Array, rhs: Array) -> Array:
        def refined(solve: Solve, rhs: Array) -> Array:
            return lax.fori_loop(0, 2, lambda _, x: solve(rhs + jitter * x), jnp.zeros_like(rhs))

        return with_face_solver(design, face, l2 + jitter, refined, rhs, capacities)

    if face.shape[1] == 1:
        return solve(face[:, 0], l2[:, 0], jitter[0], rhs[:, 0])[:, None]
    return jax.vmap(solve, (1, 1, 0, 1), 1)(face, l2, jitter, rhs)
