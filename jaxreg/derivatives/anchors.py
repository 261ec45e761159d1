"""The models of what the default grid hangs from: ``lam_max``, and the ends of the spectrum."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.products import dot
from jaxreg.derivatives.rules import with_derivatives_of
from jaxreg.derivatives.smooth import smooth_problem
from jaxreg.derivatives.solution import Support, stationary
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem
from jaxreg.solvers.null import entry_lams, may_have_free
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.spectral import Spectrum, metric


def lam_max_model(data: Data, found: tuple[Problem, Array], plan: Plan) -> Array:
    """From the problem and its null fit."""
    frozen, null = found
    problem, design = smooth_problem(data, frozen, plan.form)
    no_lam = jnp.zeros_like(null[:1])
    support, penalty = Support.of(frozen, frozen.penalty(no_lam), null), problem.penalty(no_lam)
    support = support._replace(face=support.face & (frozen.factors.either == 0)[:, None])
    if may_have_free(data, plan.form):
        null = stationary(design, penalty, support, null, plan)
    else:
        null = support.fill(design, penalty, null)
    return top_entry(problem, frozen, design, null)


def top_entry(problem: Problem, frozen: Problem, design: Any, null: Array) -> Array:
    """The lam at which the first coefficient enters, with derivatives."""

    def neg_grad_at(coef: Array) -> Array:
        return jnp.where(frozen.features.used[:, None], design.neg_grad(design.residual(coef)), 0)

    neg_grad, diagonal = neg_grad_at(null), None
    first = jnp.argmax(entry_lams(frozen, *stop_gradient((null, neg_grad))), axis=0)[None, :]
    if frozen.penalty(null[:1]).jumps:
        along = (jnp.arange(len(null))[:, None] == first).astype(null.dtype)
        diagonal = -jax.jvp(neg_grad_at, (null,), (along,))[1]
    return jnp.take_along_axis(entry_lams(problem, null, neg_grad, diagonal), first, axis=0)[0]


def spectrum_model(data: Data, found: tuple[Problem, Spectrum], plan: Plan) -> tuple[Array, Array]:
    """A spectrum's scale and values, of which the smallest resolved and the largest move.

    This is perturbation theory to second order. Unlike ``eigh``, it stays finite at a tie.
    """
    frozen, spectrum = found
    problem, design = smooth_problem(data, frozen, plan.form)
    scale, (frozen_scale, values, vectors) = metric(problem), spectrum
    ends = jnp.stack([jnp.argmax(spectrum.resolved), len(values) - 1])
    value = jnp.where(values[ends] > 0, values[ends], 1)[None, :]
    is_wide, ones = frozen.design.is_wide, jnp.ones_like(frozen_scale)

    vector = vectors[:, ends]
    if is_wide:
        vector = frozen_scale[:, None] * frozen.design.from_smaller(ones, vector) / jnp.sqrt(value)
    image = scale[:, None] * design.neg_grad(design.combine(scale[:, None] * vector))
    change = with_derivatives_of(jnp.zeros_like(image), image)
    # Each eigenvector's share of the change, times the root of its eigenvalue.
    if not is_wide:
        shares = jnp.sqrt(values)[:, None] * dot(vectors.T, change)
    else:
        shares = dot(vectors.T, frozen.design.to_smaller(ones, frozen_scale[:, None] * change))
    distance = value - values[:, None]
    coupling = jnp.where(jnp.abs(distance) > spectrum.resolution, 1 / distance, -1 / value)
    second = (jnp.sum(change**2, axis=0) + jnp.sum(coupling * shares**2, axis=0)) / value[0]
    moved = jnp.sum(vector * image, axis=0) + second
    return scale, values.at[ends[0]].set(moved[0]).at[-1].set(moved[1])
