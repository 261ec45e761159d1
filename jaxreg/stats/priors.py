"""Priors on the coefficients, and the penalised fits that are their posterior modes."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg.api.fits import run_fit
from jaxreg.arrays import Numbers, is_readable
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.frames import by_entry
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.penalties import AnyPenalty
from jaxreg.inputs.reading import shaped
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report
from jaxreg.penalties.elastic_net import Kind
from jaxreg.penalties.function import Function
from jaxreg.penalties.lq import Lq
from jaxreg.results import Fit
from jaxreg.single_target import nan_if_faulty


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


class StudentT(NamedTuple):
    """Density ``(1 + (b / scale)^2 / df)^(-(df + 1) / 2)``."""

    df: Numbers
    scale: Numbers = 1.0

    def log_prob(self, b: Array) -> Array:
        return -(self.df + 1) / 2 * xp.log1p((b / self.scale) ** 2 / self.df)


class GeneralisedNormal(NamedTuple):
    """Density ``exp(-|b / scale|^shape)``. ``shape`` must be concrete if it is below 1."""

    shape: Numbers
    scale: Numbers = 1.0

    def log_prob(self, b: Array) -> Array:
        return -(xp.abs(b / self.scale) ** self.shape)


def map_estimate(
    X: Numbers,
    y: Numbers,
    prior: Any,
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
        prior: A :class:`Normal`, :class:`Laplace` or :class:`AsymmetricLaplace`, in which each
            scale is a positive number or has shape ``(p,)``. An infinite scale makes the prior
            flat. It may also be a :class:`StudentT`, a :class:`GeneralisedNormal`, or a JAX
            function that gives each coefficient's log density. These last three are the same for
            every coefficient, and the mode that is found may be only a local one.
        noise_var: The noise variance of a row of weight 1.

    Returns:
        The :func:`jaxreg.ridge` or :func:`jaxreg.lasso` fit. If the prior has a single scale, that
        scale is part of the fit's ``lam``. Otherwise the scales become penalty factors, and ``lam``
        is ``noise_var / sum(weights)``.
    """
    if not isinstance(prior, Normal | Laplace | AsymmetricLaplace):
        observed = Observed(X, y, weights, offset, fit_intercept)
        return _mode_from_density(observed, prior, noise_var, Solving(tol, max_iter))
    kind: Kind = "ridge" if isinstance(prior, Normal) else "lasso"
    shrinkage = Shrinkage(kind, float(kind == "lasso"))
    given = Observed(X, y, weights, offset, fit_intercept)
    data, schema = read_call(given, shrinkage)
    dtype, n_features = data.X.dtype, data.X.shape[1]
    noise_var = shaped("noise_var", noise_var, dtype, ())
    name = "a prior's scale"
    scales = [
        shaped(name, by_entry(name, s, schema.features), dtype, (), (n_features,)) for s in prior
    ]
    weights = np.ones(len(data.X), dtype) if data.weights is None else data.weights
    lam, rates, faults = without_compiling(partial(_strengths, kind), scales, noise_var, weights)
    report(None, faults)
    observed = Observed(data.X, data.y, data.weights, data.offset, fit_intercept)
    solving = Solving(tol, max_iter)
    if isinstance(prior, AsymmetricLaplace):
        doubled, factor, lower, upper = without_compiling(_split_by_sign, data.X, *rates)
        parts = Shrinkage(kind, 1.0, factor, lower, upper)
        fit = run_fit(observed._replace(X=doubled), parts, Lams.one(lam), solving)
        fit = replace(
            fit, coef=without_compiling(lambda b: b[:n_features] + b[n_features:], fit.coef)
        )
    elif (rate := rates[0]).ndim:
        fit = run_fit(observed, shrinkage._replace(penalty_factor=rate), Lams.one(lam), solving)
    else:
        fit = run_fit(observed, shrinkage, Lams.one(without_compiling(mul, lam, rate)), solving)
    if isinstance(prior, AsymmetricLaplace) or rates[0].ndim:
        schema = schema._replace(given=(*schema.given, "penalty_factor"))
    return described(fit, schema, data)


def _mode_from_density(observed: Observed, prior: Any, noise_var: Numbers, solving: Solving) -> Fit:
    """The posterior mode, with the prior's negative log density as the penalty."""
    data, _ = read_call(observed, Shrinkage(), keeps_sparse=True)
    dtype = data.X.dtype
    numbers: tuple[Array, ...] = ()
    penalty: AnyPenalty
    if isinstance(prior, StudentT | GeneralisedNormal):
        numbers = tuple(shaped("a prior's number", n, dtype, ()) for n in prior)
        kind: Any = type(prior)
        penalty = Function(_negative_log_density(kind), numbers)
    elif callable(prior):
        penalty = Function(_negative_log_density(prior))
    else:
        raise ValueError(f"prior must be one of jaxreg.stats' or a log density, not {prior!r}")
    is_bridge = isinstance(prior, GeneralisedNormal) and is_readable(numbers[0]) and numbers[0] < 1

    def strength(noise_var: Array, weights: Array, numbers: tuple) -> tuple[Array, Faults]:
        faults, lam = unless_positive("noise_var", noise_var), noise_var / xp.sum(weights)
        faults |= unless_positive("a prior's numbers", xp.stack(numbers)) if numbers else {}
        return nan_if_faulty(faults, lam / numbers[1] ** numbers[0] if is_bridge else lam), faults

    weights = np.ones(len(data.X), dtype) if data.weights is None else data.weights
    lam, faults = without_compiling(
        strength, shaped("noise_var", noise_var, dtype, ()), weights, numbers
    )
    report(None, faults)
    penalty = Lq(numbers[0]) if is_bridge else penalty
    return run_fit(observed, Shrinkage(penalty=penalty), Lams.one(lam), solving)


# The cache returns the same function each time, since a new one would be compiled again.
@lru_cache(maxsize=64)
def _negative_log_density(density: Any) -> Callable[..., Array]:
    if density in (StudentT, GeneralisedNormal):
        return lambda b, *numbers: -density(*numbers).log_prob(b)
    return lambda b: -density(b)


def _strengths(
    kind: Kind, scales: list[Array], noise_var: Array, weights: Array
) -> tuple[Array, list[Array], Faults]:
    """The lam for a prior of scale 1, the factor by which each scale multiplies it, and faults."""
    rates = [(1 / xp.asarray(scale)) ** (2 if kind == "ridge" else 1) for scale in scales]
    allowed = xp.hstack([(s > 0) & xp.isfinite(r) for s, r in zip(scales, rates, strict=True)])
    message = f"a prior's scale must be positive, and invertible in {weights.dtype}"
    faults = unless_positive("noise_var", noise_var) | fault_unless(0, message, allowed)
    return nan_if_faulty(faults, noise_var / xp.sum(weights)), rates, faults


def _split_by_sign(X: Array, *rates: Array) -> tuple[Array, ...]:
    """Write an asymmetric penalty as a lasso in each coefficient's negative and positive parts.

    Returns X with its columns twice over, the penalty factors, and the lower and upper bounds.
    """
    zero = xp.zeros(X.shape[1], X.dtype)
    return (
        xp.tile(X, (1, 2)),
        xp.concatenate([zero + rate for rate in rates]),
        xp.concatenate([zero - xp.inf, zero]),
        xp.concatenate([zero, zero + xp.inf]),
    )
