"""The program behind ``lars_path``: follow the path, check each knot, and give it derivatives."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.derivatives.rules import modelled
from jaxreg.exact.results import LarsPath
from jaxreg.problem.arguments import Data, Faults
from jaxreg.problem.batching import even_chunks
from jaxreg.problem.certificate import certify
from jaxreg.problem.normal_form import Form, Problem, build_problem
from jaxreg.problem.products import dot
from jaxreg.problem.reductions import reduce_rows
from jaxreg.problem.status import Status
from jaxreg.single_target import is_invalid, spoil, status_of, unless_positive
from jaxreg.solvers import lars

_CHECKED_AT_ONCE = 64


def default_max_knots(shape: tuple[int, ...], is_lasso: bool) -> int:
    """Drops lengthen the lasso's path. It gets less room for them where rows of it are large."""
    rank = min(shape)
    return 1 + (min(8 * rank, max(2 * rank, 2**22 // shape[1])) if is_lasso else rank)


@partial(jax.jit, static_argnames=("form", "is_lasso", "max_knots"))
def run(
    data: Data, tol: Array, form: Form, is_lasso: bool, max_knots: int
) -> tuple[LarsPath, Faults]:
    problem, tol = build_problem(lax.stop_gradient(data), form), lax.stop_gradient(tol)
    faults = problem.faults | unless_positive("tol", tol, or_zero=True)
    rank = max(min(len(data.X) - form.fit_intercept, data.X.shape[1]), 1)
    knots = lars.follow(problem.design, _thresholds(problem), rank, is_lasso, max_knots)
    rows = jnp.minimum(jnp.arange(max_knots), knots.n_knots - 1)
    knots = lars.Knots._make([*(array[rows] for array in knots[:-1]), knots.n_knots])
    objective, gap, passed = (array[rows] for array in _check(problem, knots, tol, is_lasso))

    units = problem.targets.norm[0] ** 2
    values = spoil(faults, (knots.lams, *_restore(problem, knots.coef), objective * units))
    model = partial(_model, form=form)
    lams, coef, intercept, objective = modelled(values, model, data, knots, is_invalid(faults))
    status = jnp.where(knots.action[-1] == 0, Status.CONVERGED, Status.MAX_ITER)
    path = LarsPath(
        status=status_of(faults, jnp.where(jnp.all(passed), status, Status.STALLED)),
        coef=coef,
        intercept=intercept,
        lams=lams,
        action=knots.action,
        feature=knots.feature,
        n_knots=knots.n_knots,
        objective=objective if is_lasso else None,
        gap=spoil(faults, gap * units) if is_lasso else None,
    )
    return path, faults


def _thresholds(problem: Problem) -> Array:
    return jnp.asarray(problem.penalty(jnp.ones_like(problem.design.total)[None]).l1)[:, 0]


def _restore(problem: Problem, coef: Array) -> tuple[Array, Array]:
    coef, intercept = problem.restore(coef.T[:, :, None])
    return coef[:, :, 0].T, intercept[:, 0]


def _check(problem: Problem, knots: lars.Knots, tol: Array, is_lasso: bool) -> tuple[Array, ...]:
    """Each knot's objective and gap, and whether it passes. Padding is not visited."""
    chunks = jnp.asarray(even_chunks(len(knots.lams), _CHECKED_AT_ONCE))
    design = problem.design.lanes(jnp.zeros(chunks.shape[1], int))

    def check_chunk(index: Array, results: tuple) -> tuple:
        rows = chunks[index]
        coef, penalty = knots.coef[rows].T, problem.penalty(knots.lams[rows, None])
        found = certify(design, penalty, coef, knots.softness[rows])
        rounding = problem.intercept_rounding(coef[:, :, None])[:, 0]
        gap = found.gap * (design.total > 0) + rounding * jnp.any(coef != 0, axis=0)
        if is_lasso:
            # At a tiny lam rounding keeps the gap from falling with the objective.
            passed = found.gap <= found.allowed_gap(tol, design.total)
            passed |= found.violation <= found.noise
        else:
            excess = jnp.abs(found.pull) - penalty.l1
            (worst,) = reduce_rows(maxima=[jnp.where(coef == 0, excess, jnp.abs(excess))])
            passed, gap = worst <= jnp.minimum(tol, 100 * found.noise), rounding
        new = found.objective, gap, passed & (gap <= tol / 2)
        return tuple(old.at[rows].set(part) for old, part in zip(results, new, strict=True))

    zeros = jnp.zeros_like(knots.lams)
    n_chunks = -(-knots.n_knots // chunks.shape[1])
    return lax.fori_loop(0, n_chunks, check_chunk, (zeros, zeros, zeros != 0))


def _model(data: Data, knots: lars.Knots, form: Form) -> tuple[Array, ...]:
    """The knots as smooth functions of the data, with the order of events frozen."""
    problem = build_problem(data, form)
    design, threshold = problem.design, _thresholds(problem)
    moment = design.null_pull()[:, 0]

    @jax.checkpoint
    def one_knot(knot: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        found, feature = knot
        side = lax.stop_gradient(jnp.sign(design.evaluate(found[:, None])[0][:, 0]))
        push = side * threshold
        on, members = lax.top_k((found != 0).astype(jnp.float32), min(data.X.shape))
        on = on > 0
        gram = design.subgram(jnp.append(members, feature))
        active = jnp.where(on[:, None] & on[None, :], gram[:-1, :-1], jnp.diag(~on))
        wanted = jnp.where(on[:, None], jnp.column_stack([moment, push])[members], 0)
        solved = jnp.linalg.solve(active, wanted)
        explained, turn = dot(gram[-1, :-1], solved)
        speed = jnp.where(feature < 0, 1, push[feature] - turn)
        lam = jnp.where(feature < 0, 0, (moment[feature] - explained) / speed)
        coef = solved[:, 0] - lam * solved[:, 1]
        objective = (design.total[0] - dot(coef, wanted[:, 0] - lam * wanted[:, 1])) / 2
        return lam, jnp.zeros_like(found).at[members].set(coef), objective

    lams, coef, objective = lax.map(one_knot, (knots.coef, knots.feature))
    return lams, *_restore(problem, coef), objective * problem.targets.norm[0] ** 2
