"""The program behind ``best_subset``: search, refit the winners, and choose a size."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.way import varying
from jaxreg.exact.results import Subsets
from jaxreg.faults import Faults, fault_unless, unless_positive
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem, build_problem
from jaxreg.problem.sources import Rows
from jaxreg.problem.status import Status
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.single_target import nan_if_faulty, status_of
from jaxreg.solvers import subsets

_REFINEMENTS = 3
# A residual below `_EXACT_FIT * eps` times the size of y is taken to be rounding error.
_EXACT_FIT = 100


class _Models(NamedTuple):
    """The best model of each size. Every array has one row for each size."""

    coef: Array
    intercept: Array
    support: Array
    rss: Array
    gap: Array
    passed: Array  # whether the model is certified to within `tol`
    exact_rss: Array  # the rss that an exact fit may still show because of rounding


@program("form", "max_size", places=False)
def search_subsets(
    data: Data, tol: Array, folds: Splits | Blocks | None, *, form: Form, max_size: int
) -> tuple[Subsets, Faults]:
    search = partial(_search, tol=tol, form=form, max_size=max_size)
    if folds is None:
        models, _, faults = search(data)
        score, passed = _bic(models, data.row_weights, form), models.passed
    else:
        splits = settle(folds, data)

        def one_fold(fold: Array) -> tuple:
            training = data._replace(weights=data.row_weights * splits.training(fold))
            models, squares, faults = search(training)
            rows, times = splits.testing(jnp.minimum(fold, splits.n_folds - 1))
            weight = data.row_weights[rows] * times
            faults |= unless_positive("the test masks of folds", weight, or_zero=True)
            return models, dot(weight, squares[rows]), jnp.sum(weight), faults

        # One extra fold, numbered `n_folds`, trains on all the rows.
        every, errors, tested, faults = lax.map(one_fold, jnp.arange(splits.n_folds + 1))
        models, passed = jax.tree.map(lambda array: array[-1], every), every.passed
        score = jnp.sum(errors[:-1], axis=0) / jnp.sum(tested[:-1])
        score = jnp.maximum(score, models.exact_rss / jnp.sum(data.row_weights))
        faults = {message: jnp.any(found) for message, found in faults.items()}
        faults |= fault_unless(4, "folds must test a row that has weight", jnp.any(tested > 0))

    faults |= unless_positive("tol", tol, or_zero=True)
    status = status_of(faults, jnp.where(jnp.all(passed), Status.CONVERGED, Status.STALLED))
    coef, intercept, rss, gap, score = nan_if_faulty(
        faults, (models.coef, models.intercept, models.rss, models.gap, score)
    )
    size = jnp.argmin(jnp.where(jnp.isnan(score), jnp.inf, score))
    return Subsets(status, coef, intercept, models.support, rss, gap, score, size), faults


def _search(data: Data, tol: Array, form: Form, max_size: int) -> tuple[_Models, Array, Faults]:
    """The best model of each size, every row's squared error under each model, and the faults."""
    problem, n_features = build_problem(data, form), data.X.shape[1]
    best = subsets.search(lax.stop_gradient(problem.design), n_features, max_size)
    sizes = jnp.arange(max_size + 1)[:, None]
    taken = jnp.arange(max_size)[None, :] < sizes
    support = jnp.zeros((max_size + 1, n_features), bool).at[sizes, best.members].max(taken)
    rows = data.rows
    normal, residual, is_stationary = _refit(problem, rows, best.members, taken)
    coef, intercept = problem.restore(normal[:, :, None])

    rss = dot(rows.weight, jnp.where(rows.weight[:, None] > 0, residual, 0) ** 2)
    gap = lax.stop_gradient(jnp.maximum(rss - best.floor, 0))
    exact = (_EXACT_FIT * jnp.finfo(rss.dtype).eps) ** 2
    passed = gap <= jnp.minimum(tol, jnp.maximum(jnp.sqrt(tol) * rss, exact))
    eps = float(jnp.finfo(normal.dtype).eps)
    rounding = problem.intercept_rounding(lax.stop_gradient(normal)[:, :, None], eps)[:, 0]
    passed &= is_stationary & jnp.isfinite(intercept[:, 0]) & (rounding <= tol / 2)
    variance = problem.targets.norm[0] ** 2
    units = variance * jnp.sum(data.row_weights)
    models = _Models(
        coef[:, :, 0].T, intercept[:, 0], support, rss * units, gap * units, passed, exact * units
    )
    return models, residual**2 * variance, problem.faults


def _refit(problem: Problem, rows: Rows, members: Array, taken: Array) -> tuple[Array, ...]:
    """Fit least squares on each subset, with iterative refinement.

    Returns the (p, sizes) coefficients and the (n, sizes) unweighted residuals, both in the normal
    form's units, and whether each model's gradient has fallen to the level of rounding.

    Residuals are computed from the rows, which recovers the digits that the Gram matrix loses. The
    gradient stays large if some columns differ by too little for the Gram matrix to resolve.
    """
    features, targets, eps = problem.features, problem.targets, jnp.finfo(rows.X.dtype).eps
    taken &= features.used[members]
    grams = jax.vmap(problem.design.subgram)(members)
    both = taken[:, :, None] & taken[:, None, :]
    inverses = jnp.linalg.pinv(jnp.where(both, grams, 0), rtol=4 * eps, hermitian=True) * both
    Z = features.centred(rows.X) / features.norm[None, :]
    target, sizes = targets.centred(rows.Y) / targets.norm[0], jnp.arange(len(members))[:, None]

    def neg_grad_of(residual: Array) -> Array:
        return dot((rows.weight[:, None] * residual).T, Z)[sizes, members]

    def refine(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        coef, residual = state
        coef = coef.at[members, sizes].add(
            dot(inverses, neg_grad_of(residual)[:, :, None])[:, :, 0]
        )
        return (coef, target - dot(Z, coef)), None

    start = jnp.zeros((Z.shape[1], len(members)), Z.dtype), jnp.tile(target, (1, len(members)))
    coef, residual = lax.scan(refine, varying(start), length=_REFINEMENTS)[0]
    noise = 16 * eps * (1 + jnp.sum(jnp.abs(coef), axis=0))
    return (
        coef,
        residual,
        jnp.all(~taken | (jnp.abs(neg_grad_of(residual)) <= noise[:, None]), axis=1),
    )


def _bic(models: _Models, weights: Array, form: Form) -> Array:
    """The BIC of each size. It is infinite for a model with no residual degrees of freedom."""
    n_rows = jnp.sum(weights > 0, dtype=models.rss.dtype)
    df = jnp.arange(len(models.rss)) + form.fit_intercept
    variance = jnp.maximum(models.rss, models.exact_rss) / jnp.sum(weights)
    bic = n_rows * (jnp.log(2 * jnp.pi * variance) + 1) + jnp.log(n_rows) * df
    return jnp.where(df < n_rows, bic, jnp.inf)
