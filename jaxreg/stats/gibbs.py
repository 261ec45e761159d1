"""A Gibbs sampler for the Bayesian lasso of Park and Casella (2008).

A Laplace prior is a normal one whose variance is exponential. Given those variances, the noise
and the coefficients are drawn together, which mixes faster than drawing them in turn.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxreg import single_target
from jaxreg.arrays import Numbers
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.frames import by_entry
from jaxreg.inputs.description import described
from jaxreg.inputs.reading import count, shaped
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import pytree
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.problem.status import Status
from jaxreg.single_target import USE_FLOAT64, Outcome, nan_if_faulty, status_of
from jaxreg.stats.columns import Columns

_MAX_R_HAT = 1.05  # the largest split R-hat that counts as converged
# A Cholesky pivot is trusted if it exceeds `_LEAST_PIVOT * eps` times its diagonal entry.
_LEAST_PIVOT = 100
_ADVICE = {
    Status.MAX_ITER: f"the chains disagree (r_hat > {_MAX_R_HAT}): raise n_warmup and n_draws",
    Status.STALLED: f"rounding spoilt the draws: raise rate, {USE_FLOAT64}",
}


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Draws(Outcome):
    """The result of :func:`bayesian_lasso`, as a pytree.

    Attributes:
        coef: ``(chains, draws, p)``.
        intercept: ``(chains, draws)``.
        noise_var: ``(chains, draws)``.
        r_hat: ``(p,)``: each coefficient's split R-hat.
        status: ``MAX_ITER`` if any R-hat is above 1.05, and ``STALLED`` if rounding made a draw
            unreliable.
    """

    coef: Array
    intercept: Array
    noise_var: Array
    r_hat: Array

    @property
    def posterior(self) -> dict[str, Array]:
        """The draws by name, as ArviZ's ``from_dict`` takes a posterior group."""
        return {"coef": self.coef, "intercept": self.intercept, "noise_var": self.noise_var}

    def _models(self) -> Models:
        coef = np.asarray(self.coef)
        models = Models.of(coef.mean(axis=(0, 1)), np.asarray(self.intercept).mean(), ["mean"])
        return models._replace(interval=np.quantile(coef, [0.025, 0.975], axis=(0, 1)))

    def _table(self, names: list[str]) -> Table:
        models = self._models()
        assert models.interval is not None and models.intercept is not None
        low, high = models.interval
        columns = {"mean": models.coef, "2.5%": low, "97.5%": high, "r_hat": self.r_hat}
        return of_columns(names, columns, f"Intercept {models.intercept.item():.4g}.")


class _Lengths(NamedTuple):
    n_chains: int
    n_draws: int
    n_warmup: int


def bayesian_lasso(
    X: Numbers,
    y: Numbers,
    rate: Numbers,
    noise_var: Numbers | None = None,
    *,
    key: Array,
    n_chains: int = 4,
    n_draws: int = 1000,
    n_warmup: int = 500,
    weights: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Draws:
    """Sample the posterior under the prior ``exp(-rate |s_j b_j| / sigma)`` and a flat intercept.

    That is ``Laplace(sigma / rate)``, where ``sigma^2`` is the noise variance. Given ``sigma``,
    the mode is the lasso at ``lam = rate sigma / sum(weights)``. Draws have no derivatives.

    Args:
        y: ``(n,)``.
        rate: Positive: a number or ``(p,)``.
        noise_var: The noise variance of a row of weight 1. By default it is sampled, under the
            prior ``1 / noise_var``.
        key: A ``jax.random`` key.
        n_chains: The number of chains, which run together under ``vmap``. It must be static, as
            must ``n_draws`` and ``n_warmup``.
        n_draws: The number of draws to keep from each chain, at least 4.
        n_warmup: The number of draws to discard at the start of each chain.
    """
    observed = Observed(X, y, weights, None, fit_intercept)
    data, form, schema = single_target.read(observed, Shrinkage(standardize=standardize))
    lengths = _Lengths(*map(count, _Lengths._fields, (n_chains, n_draws, n_warmup)))
    dtype = data.X.dtype
    if n_draws < 4:
        raise ValueError(f"n_draws must be at least 4, not {n_draws}")
    if not hasattr(key, "dtype") or (key.ndim == 0 and jnp.issubdtype(key.dtype, jnp.number)):
        raise ValueError(f"key must be a random key such as jax.random.key(0), not {key!r}")
    rate = shaped("rate", by_entry("rate", rate, schema.features), dtype, (), data.X.shape[1:])
    noise_var = None if noise_var is None else shaped("noise_var", noise_var, dtype, ())
    result, faults = _run(data, rate, noise_var, key, form=form, lengths=lengths)
    report(result, faults, data, _ADVICE)
    return described(result, schema, data)


@program("form", "lengths", places=False)
def _run(
    data: Data, rate: Array, noise_var: Array | None, key: Array, *, form: Form, lengths: _Lengths
) -> tuple[Draws, Faults]:
    data, rate, noise_var = lax.stop_gradient((data, rate, noise_var))
    columns, dtype = Columns.of(data, form), data.X.dtype
    problem, (R, along, rest) = columns.problem, columns.compressed()
    assert problem.factors.l1 is not None
    faults = problem.faults | unless_positive("rate", rate)
    faults |= fault_unless(3, "standardize needs every column to vary", problem.factors.l1 > 0)
    if noise_var is None:
        faults |= fault_unless(4, "y does not vary, so give noise_var", problem.targets.used)
    else:
        faults |= unless_positive("noise_var", noise_var)

    # In these units the prior is exp(-|coef| / sigma), and each row's noise has sd sigma.
    noise_unit = columns.unit * jnp.sqrt(columns.total_weight)
    coef_unit = jnp.sqrt(columns.total_weight) / (rate * problem.factors.l1)
    design, df = R * coef_unit[None, :], columns.n_rows - form.fit_intercept
    given_variances = partial(_draw_coef_tall, design, dot(design.T, design), along, rest)
    if design.shape[0] < design.shape[1]:
        given_variances = partial(_draw_coef_wide, design, along)

    def sweep(variances: Array, key: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        keys = random.split(key, 3)
        mean, deviation, misfit, sound = given_variances(jnp.sqrt(variances), keys[0])
        if noise_var is None:
            sigma = jnp.sqrt(misfit / (2 * random.gamma(keys[1], df / 2, dtype=dtype)))
        else:
            sigma = jnp.sqrt(noise_var) / noise_unit
        coef = mean + sigma * deviation
        return _draw_variances(jnp.abs(coef) / sigma, keys[2]), (coef, sigma, sound)

    def chain(key: Array) -> tuple[Array, Array, Array]:
        keys = random.split(key, 1 + lengths.n_warmup + lengths.n_draws)
        from_prior = 2 * random.exponential(keys[0], coef_unit.shape, dtype)
        draws = lax.scan(sweep, from_prior, keys[1:])[1]
        return jax.tree.map(lambda array: array[lengths.n_warmup :], draws)

    chain_key, level_key = random.split(key)
    coef, sigma, sound = jax.vmap(chain)(random.split(chain_key, lengths.n_chains))
    r_hat = _split_r_hat(coef)
    coef *= (coef_unit * columns.unit / problem.features.norm)[None, None, :]
    level_error = form.fit_intercept * sigma * random.normal(level_key, sigma.shape, dtype)
    level = problem.targets.centre[0] + columns.unit * level_error
    draws = coef, level - dot(coef, problem.features.centre), (sigma * noise_unit) ** 2, r_hat
    status = jnp.where(jnp.all(r_hat <= _MAX_R_HAT), Status.CONVERGED, Status.MAX_ITER)
    status = status_of(faults, jnp.where(jnp.all(sound), status, Status.STALLED))
    return Draws(status, *nan_if_faulty(faults, draws)), faults


def _draw_coef_tall(
    design: Array, gram: Array, target: Array, rest: Array, sd: Array, key: Array
) -> tuple[Array, ...]:
    """Draw from the coefficients' normal posterior, given their prior standard deviations ``sd``.

    Returns the posterior mean, a random deviation from it for ``sigma = 1``, the penalised residual
    sum of squares from which ``sigma`` is drawn, and whether the factorisation was accurate.
    """
    factor, sound = _factorise(sd[:, None] * gram * sd[None, :])
    white = cho_solve((factor, True), sd * dot(target, design))
    noise = solve_triangular(factor, random.normal(key, sd.shape, sd.dtype), trans=1, lower=True)
    misfit = rest + jnp.sum((target - dot(design, sd * white)) ** 2) + jnp.sum(white**2)
    return sd * white, sd * noise, misfit, sound


def _draw_coef_wide(design: Array, target: Array, sd: Array, key: Array) -> tuple[Array, ...]:
    """The same draw through an n x n system (Bhattacharya, Chakraborty and Mallick, 2016)."""
    scaled = design * sd[None, :]
    factor, sound = _factorise(dot(scaled, scaled.T))
    prior, noise = jnp.split(random.normal(key, (sum(design.shape),), sd.dtype), [len(sd)])
    solved = cho_solve((factor, True), jnp.column_stack([target, dot(scaled, prior) + noise]))
    white, fitted = dot(solved.T, scaled)
    return sd * white, sd * (prior - fitted), jnp.sum(solved[:, 0] ** 2) + jnp.sum(white**2), sound


def _factorise(product: Array) -> tuple[Array, Array]:
    """The Cholesky factor of ``product + I``, and whether every pivot is well above rounding."""
    matrix = product + jnp.eye(len(product), dtype=product.dtype)
    factor, eps = jnp.linalg.cholesky(matrix), jnp.finfo(product.dtype).eps
    return factor, jnp.all(jnp.diag(factor) ** 2 > _LEAST_PIVOT * eps * jnp.diag(matrix))


def _draw_variances(size: Array, key: Array) -> Array:
    """Draw each prior variance, whose reciprocal is inverse Gaussian (mean ``1 / size``, shape 1).

    This is the method of Michael, Schucany and Haas (1976), arranged so that nothing cancels.
    """
    square_key, side_key = random.split(key)
    half = random.normal(square_key, size.shape, size.dtype) ** 2 / 2
    large = size + half + jnp.sqrt(half * (2 * size + half))
    keep = random.uniform(side_key, size.shape, size.dtype) * (large + size) <= large
    return jnp.where(keep, large, size**2 / large)


def _split_r_hat(draws: Array) -> Array:
    length = draws.shape[1] // 2
    halves = jnp.concatenate([draws[:, :length], draws[:, -length:]])
    within = jnp.mean(jnp.var(halves, axis=1, ddof=1), axis=0)
    between = jnp.var(jnp.mean(halves, axis=1), axis=0, ddof=1)
    return jnp.sqrt((length - 1) / length + between / within)
