"""The whole posterior under a normal prior, in closed form."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg import single_target
from jaxreg.arrays import Numbers, as_matrix, densified
from jaxreg.backend.elementwise import ndtri
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program, without_compiling
from jaxreg.backend.way import on_host, xp
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.inputs.description import described
from jaxreg.inputs.reading import shaped
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.outputs.described import pytree
from jaxreg.outputs.models import Models
from jaxreg.outputs.prediction import Linear, cast_rows, read_rows
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.problem.status import Status
from jaxreg.scalar_search import minimise_each
from jaxreg.single_target import Outcome, nan_if_faulty, status_of
from jaxreg.stats.columns import RESOLVED, Axes, Columns

_GRID_SIZE = 512  # the number of lams at which the evidence is first evaluated
_FLAT = 1e-3  # a difference in log evidence this small counts as a tie
_ADVICE = {
    Status.NO_OPTIMUM: "the evidence is as high at a zero or an infinite lam, so the data do not "
    "choose one: give lam"
}


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class NormalPosterior(Outcome):
    """The result of :func:`normal_posterior`, as a pytree.

    For a batch of posteriors, call the methods inside ``vmap``.

    Attributes:
        mean: ``(p,)``: the posterior mean, which is ridge at ``lam``.
        stderr: ``(p,)``: the posterior standard deviations.
        intercept: The intercept's posterior mean.
        lam: As given, or else the lam of highest evidence.
        noise_var: As given, or else the noise variance of highest evidence.
        log_evidence: The log density of ``y`` given ``lam`` and ``noise_var``. The intercept's flat
            prior is taken to have density 1.
        status: ``NO_OPTIMUM`` if lam was not given, and the evidence is as high in the limit of a
            zero or an infinite lam as at any other.
    """

    mean: Array
    stderr: Array
    intercept: Array
    lam: Array
    noise_var: Array
    log_evidence: Array
    _stretch: Array  # this and `_vectors` are as in `Axes`
    _vectors: Array
    _spread: Array  # the posterior standard deviation along each of those vectors
    _prior_spread: Array  # the prior standard deviation, which holds outside their span
    _centre: Array  # the columns' means, or 0 without an intercept
    _level: Array  # the prediction at the centre
    _level_var: Array  # the posterior variance of that prediction

    @property
    def covariance(self) -> Array:
        """``(p, p)``, formed on each use."""
        return without_compiling(NormalPosterior._covariance, self)

    def predict(self, X: Numbers) -> Array:
        """The predictive mean for each row of ``X``."""
        return self._at_rows(NormalPosterior._predictive_mean, X)

    def credible_interval(self, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of each coefficient's central interval."""
        return _interval(self.mean, self.stderr, level)

    def predictive_interval(self, X: Numbers, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """The central interval for a new ``y`` of weight 1 at each row of ``X``, noise included."""
        return _interval(self.predict(X), self._at_rows(NormalPosterior._predictive_sd, X), level)

    def _linear(self) -> Linear:
        return Linear(self.mean, self.intercept, self.schema)

    def _models(self) -> Models:
        interval = np.array(self.credible_interval())
        return Models.of(self.mean, self.intercept, ["mean"])._replace(interval=interval)

    def _table(self, names: list[str]) -> Table:
        numbers = {"Intercept": self.intercept, "lam": self.lam, "noise variance": self.noise_var}
        note = ", ".join(f"{name} {float(value):.4g}" for name, value in numbers.items())
        return of_columns(names, {"mean": self.mean, "stderr": self.stderr}, f"{note}.")

    @property
    def _n_features(self) -> int:
        if self.mean.ndim > 1:
            raise ValueError("this is a batch of posteriors: call its methods inside vmap")
        return len(self.mean)

    def _at_rows(self, method: Callable[..., Array], X: Numbers) -> Array:
        X = cast_rows(
            densified(as_matrix("X", read_rows(X, self._n_features, self.schema))),
            self.mean,
            self.schema,
        )
        return without_compiling(method, jax.device_get(self) if on_host(X) else self, X)

    def _covariance(self) -> Array:
        factor = self._factor(xp.eye(self._n_features, dtype=self.mean.dtype))
        return dot(factor, factor.T)

    def _predictive_mean(self, X: Array) -> Array:
        return self._level + dot(self._centred(X), self.mean)

    def _predictive_sd(self, X: Array) -> Array:
        factor = self._factor(self._centred(X).reshape(-1, self._n_features))
        variance = xp.sum(factor**2, axis=1).reshape(X.shape[:-1]) + self._level_var
        return xp.sqrt(variance + self.noise_var)

    def _centred(self, X: Array) -> Array:
        return X - self._centre.reshape(*[1] * (X.ndim - 1), -1)

    def _factor(self, rows: Array) -> Array:
        """A matrix ``F`` such that ``F F'`` is the posterior covariance of ``rows @ coef``."""
        rows = rows * self._stretch[None, :]
        along = dot(rows, self._vectors)
        if along.shape == rows.shape:
            return along * self._spread[None, :]
        off = rows - dot(along, self._vectors.T)
        return xp.hstack([along * self._spread[None, :], off * self._prior_spread])


def normal_posterior(
    X: Numbers,
    y: Numbers,
    lam: Numbers | None = None,
    noise_var: Numbers | None = None,
    *,
    weights: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> NormalPosterior:
    """The posterior of which :func:`jaxreg.ridge` is the mean.

    The intercept's prior is flat. Coefficient j's is normal about 0, with variance
    ``noise_var / (sum(weights) lam pf_j s_j^2)``.

    Args:
        y: ``(n,)``.
        lam: Positive. By default the value that maximises the evidence (the marginal likelihood).
        noise_var: The noise variance of a row of weight 1. By default the value that maximises the
            evidence. Either way, the intervals treat it as known.
        penalty_factor: ``pf``, positive and finite.
    """
    shrinkage = Shrinkage("ridge", 0.0, penalty_factor, standardize=standardize)
    data, form, schema = single_target.read(Observed(X, y, weights, None, fit_intercept), shrinkage)
    lam, noise_var = (
        None if value is None else shaped(name, value, data.X.dtype, ())
        for name, value in (("lam", lam), ("noise_var", noise_var))
    )
    result, faults = _run(data, lam, noise_var, form=form)
    report(result, faults, data, _ADVICE)
    return described(result, schema, data)


@program("form", places=False)
def _run(
    data: Data, lam: Array | None, noise_var: Array | None, *, form: Form
) -> tuple[NormalPosterior, Faults]:
    columns = Columns.of(data, form)
    axes, total = Axes.of(columns, form), columns.total_weight
    faults, df = dict(axes.faults), columns.n_rows - form.fit_intercept
    checked = {"lam": lam, "noise_var": noise_var, "penalty_factor": data.penalty_factor}
    for name, value in checked.items():
        faults |= {} if value is None else unless_positive(name, value)

    def evidence(log_lam: Array) -> tuple[Array, Array]:
        """The log evidence, without the terms in the weights alone, and the noise variance."""
        ratio = (axes.roots * jnp.exp(-log_lam / 2)) ** 2
        misfit = total * (axes.rest + jnp.sum(axes.along**2 / (1 + ratio)))
        noise = misfit / df if noise_var is None else noise_var
        twice = df * jnp.log(2 * jnp.pi * noise) + jnp.sum(jnp.log1p(ratio)) + misfit / noise
        return -twice / 2, noise

    at_edge = jnp.array(False)
    if lam is None:
        log_lam, at_edge = _maximise_evidence(lambda log_lam: evidence(log_lam)[0], axes)
        lam = jnp.exp(log_lam)
    log_evidence, noise = evidence(jnp.log(lam))
    log_evidence += jnp.sum(jnp.log(jnp.where(data.row_weights > 0, data.row_weights, 1))) / 2
    log_evidence -= form.fit_intercept * jnp.log(total) / 2
    faults |= fault_unless(4, "y does not vary, so give noise_var", noise > 0)
    faults |= axes.unless_resolved(lam)

    curvature, features = axes.roots**2 + lam, columns.problem.features
    mean = axes.stretch * dot(axes.vectors, axes.roots * axes.along / curvature)
    spread, prior_spread = jnp.sqrt(noise / total / curvature), jnp.sqrt(noise / total / lam)
    variance = dot(axes.vectors**2, spread**2)
    if not axes.complete:
        variance += _squared_distance_to_span(axes.vectors) * prior_spread**2
    level = columns.problem.targets.centre[0]
    parts = {
        "mean": mean,
        "stderr": axes.stretch * jnp.sqrt(variance),
        "intercept": level - dot(features.centre, mean),
        "lam": lam,
        "noise_var": noise,
        "log_evidence": log_evidence,
        "_stretch": axes.stretch,
        "_vectors": axes.vectors,
        "_spread": spread,
        "_prior_spread": prior_spread,
        "_centre": features.centre,
        "_level": level,
        "_level_var": form.fit_intercept * noise / total,
    }
    status = status_of(faults, jnp.where(at_edge, Status.NO_OPTIMUM, Status.CONVERGED))
    return NormalPosterior(status, **nan_if_faulty(faults, parts)), faults


def _squared_distance_to_span(vectors: Array) -> Array:
    """The squared distance from each coordinate's unit vector to the span of ``vectors``."""
    on = jnp.sum(vectors**2, axis=1)
    # `1 - on` loses its digits where `on` is near 1, so the distance is computed directly there.
    # Few entries can be near 1, because `on` sums to the number of vectors.
    near = lax.top_k(on, min(2 * vectors.shape[1], len(on)))[1]
    off = jax.nn.one_hot(near, len(on), dtype=on.dtype) - dot(vectors[near], vectors.T)
    return (1 - on).at[near].set(jnp.sum(off**2, axis=1))


def _maximise_evidence(evidence: Callable[[Array], Array], axes: Axes) -> tuple[Array, Array]:
    """The log lam of highest evidence, and whether an end of the range searched is as good.

    There can be several peaks, so a grid finds the highest before a search refines it.
    """
    log_eps = jnp.log(jnp.finfo(axes.roots.dtype).eps)
    ends = lax.stop_gradient(jnp.stack([axes.smallest, axes.roots[0]]))
    low, high = 2 * jnp.log(jnp.where(axes.roots[0] > 0, ends, 1))
    grid = jnp.linspace(low + 2 * log_eps + jnp.log(RESOLVED), high - log_eps, _GRID_SIZE)
    values = lax.stop_gradient(jax.vmap(evidence)(grid))
    best = jnp.argmax(values)
    flat = _FLAT + 4 * jnp.exp(log_eps) * jnp.abs(values[best])
    at_edge = values[best] <= jnp.maximum(values[0], values[-1]) + flat

    def refine(slope: Callable[[Array], Array], middle: Array) -> Array:
        spacing = grid[1] - grid[0]

        def derivatives(steps: Array) -> tuple[Array, Array]:
            rise, change = jax.jvp(slope, (middle + steps * spacing,), (spacing,))
            # Beyond the neighbouring grid points, a false slope sends the search back.
            return jnp.where(jnp.abs(steps) < 1, -rise, steps), -change

        return middle + spacing * minimise_each(derivatives, jnp.zeros_like(middle))

    def divide(curvature: Callable[[Array], Array], rhs: Array) -> Array:
        """The linear solve for ``custom_root``. A lam at an end of the range has derivative 0."""
        return rhs * jnp.where(at_edge, 0, 1 / jnp.where(at_edge, 1, curvature(jnp.ones_like(rhs))))

    return lax.custom_root(jax.grad(evidence), grid[best], refine, divide), at_edge


def _interval(mean: Array, sd: Array, level: ArrayLike) -> tuple[Array, Array]:
    def ends(mean: Array, sd: Array, level: Array) -> tuple[tuple[Array, Array], Faults]:
        faults = fault_unless(0, "level must lie in (0, 1)", (level > 0) & (level < 1))
        reach = nan_if_faulty(faults, -ndtri((1 - level) / 2) * sd)
        return (mean - reach, mean + reach), faults

    interval, faults = without_compiling(ends, mean, sd, shaped("level", level, mean.dtype, ()))
    report(None, faults)
    return interval
