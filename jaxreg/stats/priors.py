"""Priors on the coefficients, and the penalised fits that are their posterior modes."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg import calls, single_target
from jaxreg.arrays import Numbers
from jaxreg.problem.arguments import fault_unless
from jaxreg.problem.normal_form import Kind
from jaxreg.results import Fit
from jaxreg.single_target import spoil, unless_positive


class Normal(NamedTuple):
    """Density ``exp(-b^2 / (2 scale^2))``: ``scale`` is the standard deviation."""

    scale: Numbers


class Laplace(NamedTuple):
    """Density ``exp(-|b| / scale)``."""

    scale: Numbers


class AsymmetricLaplace(NamedTuple):
    """Density ``exp(b / below)`` for ``b < 0``, and ``exp(-b / above)`` for ``b > 0``."""

    below: Numbers
    above: Numbers


def map_estimate(
    X: Numbers,
    y: Numbers,
    prior: Normal | Laplace | AsymmetricLaplace,
    noise_var: Numbers,
    *,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    fit_intercept: bool = True,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
) -> Fit:
    """The posterior mode under normal noise, an independent ``prior`` and a flat intercept.

    In the textbook objective ``RSS + l1 |b|_1 + l2 |b|^2``, a normal prior is ridge with
    ``l2 = noise_var / scale^2`` and a Laplace prior is the lasso with ``l1 = 2 noise_var / scale``.

    Args:
        prior: Each scale is positive, and a number or ``(p,)``. Infinity makes it flat.
        noise_var: The noise variance of a row of weight 1.

    Returns:
        The :func:`jaxreg.ridge` or :func:`jaxreg.lasso` fit. A prior with one scale goes into its
        ``lam``. Any other goes into penalty factors, and ``lam`` is ``noise_var / sum(weights)``.
    """
    given = locals()
    if not isinstance(prior, Normal | Laplace | AsymmetricLaplace):
        raise ValueError(f"prior must be a Normal, Laplace or AsymmetricLaplace, not {prior!r}")
    kind: Kind = "ridge" if isinstance(prior, Normal) else "lasso"
    data = calls.read_data(kind, given)
    dtype, n_features = data.X.dtype, data.X.shape[1]
    noise_var = calls.shaped("noise_var", noise_var, dtype, ())
    scales = [calls.shaped("a prior's scale", scale, dtype, (), (n_features,)) for scale in prior]
    rates = [(1 / jnp.asarray(scale)) ** (2 if kind == "ridge" else 1) for scale in scales]
    allowed = jnp.hstack([(s > 0) & jnp.isfinite(r) for s, r in zip(scales, rates, strict=True)])
    faults = unless_positive("noise_var", noise_var)
    faults |= fault_unless(
        0, f"a prior's scale must be positive, and invertible in {dtype}", allowed
    )
    single_target.report(None, faults)

    lam = spoil(faults, noise_var / jnp.sum(data.row_weights))
    given |= {"X": data.X, "y": data.y, "lam": lam, "standardize": False}
    if isinstance(prior, AsymmetricLaplace):
        return _two_sided(given, *(jnp.broadcast_to(rate, n_features) for rate in rates))
    (rate,) = rates
    return calls.fit(kind, given | ({"penalty_factor": rate} if rate.ndim else {"lam": lam * rate}))


def _two_sided(given: calls.Arguments, below: Array, above: Array) -> Fit:
    """A lasso in the negative and the positive part of each coefficient."""
    zero, unlimited = jnp.zeros_like(below), jnp.full_like(below, jnp.inf)
    parts = {
        "X": jnp.tile(given["X"], (1, 2)),
        "penalty_factor": jnp.concatenate([below, above]),
        "lower": jnp.concatenate([-unlimited, zero]),
        "upper": jnp.concatenate([zero, unlimited]),
    }
    fit = calls.fit("lasso", given | parts)
    return replace(fit, coef=fit.coef[: len(below)] + fit.coef[len(below) :])
