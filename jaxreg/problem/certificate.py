"""The duality gap, with an allowance for rounding. docs/solvers.md derives it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.design import Design
from jaxreg.problem.penalty import Penalty


class Certificate(NamedTuple):
    """What one evaluation of the pull says about each lane."""

    pull: Array  # (p, lanes)
    rss: Array
    objective: Array
    gap: Array
    floor: Array  # a gap this small says nothing more about the support
    violation: Array  # the largest breach of an optimality condition
    noise: Array  # a violation this small may be rounding alone
    l1_norm: Array
    largest: Array

    def allowed_gap(self, tol: Array, total: Array) -> Array:
        """``tol`` of the null objective. A small objective asks for more, or a tiny lam would
        pass with the wrong support."""
        null = jnp.where(total > 0, total / 2, self.objective)
        return jnp.minimum(tol * null, jnp.maximum(jnp.sqrt(tol) * self.objective, self.floor))


def certify(design: Design, penalty: Penalty, coef: Array, softness: Array) -> Certificate:
    """Bound each lane's distance from the minimum.

    ``softness`` is the trace of the inverse Hessian on the support where a factorisation has
    measured it, and infinite elsewhere.
    """
    eps = jnp.finfo(coef.dtype).eps
    pull, rss = design.evaluate(coef)
    magnitude = jnp.abs(coef)
    size = jnp.sqrt(design.total) + jnp.sqrt(jnp.sum(coef**2, axis=0))
    l1_norm = jnp.sum(magnitude, axis=0)
    noise = eps * size * (4 + jnp.sqrt(jnp.sum(coef != 0, axis=0, dtype=coef.dtype)))

    # A free feature has a dual point only if its pull is exactly 0, which rounding never gives.
    # So violations up to `noise` leave the dual point, and are charged for below.
    nearest = penalty.nearest_subgradient(coef, pull)
    violation = pull - nearest
    forgiven = jnp.clip(violation, -noise[None, :], noise[None, :])
    dual = nearest + (violation - forgiven)
    shrinkage = penalty.dual_shrinkage(dual)
    gap = (1 - shrinkage) ** 2 * rss / 2
    gap += jnp.maximum(jnp.sum(penalty.fenchel_gap(coef, shrinkage[None, :] * dual), axis=0), 0)

    worst = jnp.max(jnp.abs(violation), axis=0)
    worst_at_kink = jnp.max(jnp.where(penalty.smooth_at(coef), 0, jnp.abs(violation)), axis=0)
    doubt = jnp.minimum(worst, noise) + 2 * eps * size
    by_slope = jnp.sum(jnp.abs(forgiven) * magnitude, axis=0) + doubt * size
    by_curvature = doubt**2 * softness + worst_at_kink * l1_norm
    allowance = jnp.where((worst <= noise) & (by_curvature < by_slope), by_curvature, by_slope)

    objective = rss / 2 + jnp.sum(penalty.value(coef), axis=0)
    has_l1 = jnp.any(penalty.l1 * magnitude > 0, axis=0)
    return Certificate(
        pull=pull,
        rss=rss,
        objective=objective,
        gap=jnp.where(gap < objective, gap, objective) + allowance,  # the minimum is not below 0
        floor=jnp.where(has_l1, 0, 2 * allowance),
        violation=worst,
        noise=noise,
        l1_norm=l1_norm,
        largest=jnp.max(magnitude, axis=0),
    )
