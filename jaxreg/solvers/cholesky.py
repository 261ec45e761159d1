"""Ridge at one lam, for which a factorisation costs a tenth of a decomposition."""

from jax import Array

from jaxreg.backend.linalg import Solve, by_cholesky, cholesky_solver, plus_diagonal, solve_once
from jaxreg.backend.products import inverse_trace, probes
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design
from jaxreg.faults import nan_where
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.solvers.spectral import SINGULAR


def coefficients(design: Design, penalty: ElasticNet, scale: Array) -> Array:
    """For every target, with the first one's lam, or else NaN. ``scale`` is a spectrum's."""
    lam, l2 = penalty.by_lane.l2, xp.asarray(penalty.lanes(xp.arange(1)).l2)[:, 0]
    assert lam is not None
    if design.is_wide:
        by_kernel = _kernel_solver(design, scale, lam[0])
        return design.from_smaller(scale, by_kernel(design.smaller_target(scale)))
    gram, probe = design.full_gram(), probes(len(l2), 2, l2.dtype)
    rhs = xp.column_stack([probe, design.null_neg_grad()])
    solved = solve_once(gram, used := xp.diag(gram) > 0, l2, rhs)
    estimate = inverse_trace(xp.sum(probe * solved[:, :2]), xp.sum(solved[:, :2] ** 2))
    sensitivity = xp.minimum(estimate, xp.max(xp.where(used, 1 / l2, 0)))
    regular = sensitivity * xp.finfo(l2.dtype).eps < SINGULAR
    return solved[:, 2:] * nan_where(~regular, l2)


def is_damped(scale: Array, lam: Array) -> Array:
    """Whether ``lam`` is large enough for :func:`solver` to keep half the digits."""
    return lam > xp.sqrt(xp.finfo(lam.dtype).eps) * xp.sum(scale**2)


def solver(design: Design, scale: Array, lam: Array, l2: Array) -> Solve:
    """Inverts ``Z'Z + diag(l2)`` on the features that have a ``scale``."""
    if not design.is_wide:
        return by_cholesky(design.full_gram(), scale > 0, l2)
    by_kernel = _kernel_solver(design, scale, lam)

    def by_woodbury(rhs: Array) -> Array:
        fitted = design.from_smaller(scale, by_kernel(design.to_smaller(scale, rhs)))
        return (scale[:, None] ** 2 * rhs - fitted) / lam

    return by_woodbury


def _kernel_solver(design: Design, scale: Array, lam: Array) -> Solve:
    return cholesky_solver(plus_diagonal(design.smaller_gram(scale), xp.full(design.max_rank, lam)))
