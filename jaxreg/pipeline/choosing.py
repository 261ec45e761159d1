"""Among the solutions within ``tol``, prefers exact zeros and the least norm.

Each candidate is taken only where the objective, measured again, leaves the gap within ``tol``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import if_any, scan, with_capacity
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import flagged_first, put
from jaxreg.backend.linalg import pseudo_inverse
from jaxreg.backend.products import dot
from jaxreg.backend.way import is_at_once, xp
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, NormalForm, lane_targets
from jaxreg.problem.row_checks import fitted_squares
from jaxreg.problem.sources import Rows, shares
from jaxreg.solvers.goal import Solution

_FEW_FREE = 64
_MOST_FREE = 2048  # unpenalised columns that are searched for dependence
_ROUNDED_ZERO = 200  # times eps and the largest eigenvalue: errors add up over dummies


def with_exact_zeros(
    problem: NormalForm, lams: Array, solution: Solution, tol: Array, eps: float
) -> Solution:
    """For a loss that is not smooth, whose solver approaches a zero without reaching it."""
    penalty, found = problem.penalty(lams), solution.coef
    objective = partial(objective_of, problem, lams)
    may_vanish = penalty.has_kink(found) & (penalty.clip(xp.zeros_like(found)) == 0)
    # Restoring the intercept will add to the gap too.
    rounding = problem.intercept_rounding(found.reshape(-1, *lams.shape), eps).ravel()
    before, budget = objective(found), xp.maximum(tol / 2 - solution.gap - rounding, 0) / 2

    def attempt(state: tuple[Array, Array], size: Array) -> tuple[tuple[Array, Array], None]:
        trial = xp.where(may_vanish & (xp.abs(found) < size), 0, found)
        increase = objective(trial) - before
        is_taken = increase <= budget
        return (
            xp.where(is_taken[None, :], trial, state[0]),
            xp.where(is_taken, increase, state[1]),
        ), None

    sizes = tol ** xp.asarray([1.25, 1, 0.75, 0.5], tol.dtype)
    (coef, increase), _ = scan(attempt, (found, xp.zeros_like(before)), sizes)
    return solution._replace(
        coef=coef,
        objective=solution.objective + increase,
        gap=solution.gap + xp.maximum(increase, 0),
    )


def rounded_to(
    dtype: DTypeLike,
    problem: NormalForm,
    lams: Array,
    solution: Solution,
    objective: Callable[[Array, Array], Array],
) -> Solution:
    """With coefficients that a narrower ``dtype`` holds exactly, and their cost in the gap."""
    found = solution.coef
    exact = problem.restore(found.reshape(-1, *lams.shape))[0].swapaxes(0, 1)
    coef = found + problem.normalise(exact.astype(dtype) - exact).reshape(found.shape)
    increase = objective(lams, coef) - objective(lams, found)
    return solution._replace(
        coef=coef,
        objective=solution.objective + xp.where(xp.isfinite(increase), increase, 0),
        gap=solution.gap + xp.maximum(increase, 0),
    )


def of_least_norm(
    data: Data,
    form: Form,
    problem: NormalForm,
    lams: Array,
    fit: tuple[Array, Array, Array],
    tol: Array,
) -> tuple[Array, Array, Array]:
    """Where unpenalised columns are dependent, as full dummies are, the solution of least norm.

    ``fit`` holds coefficients of shape (p, L[, classes], T), intercepts and gaps, in the caller's
    units. The change is linear in the coefficients, so it applies to their derivatives too.
    """
    (coef, intercept, gap), features = fit, problem.features
    fixed = stop_gradient(data)
    is_free = features.used & (fixed.penalty_factor == 0)
    size = features.sd if form.standardize else xp.ones_like(features.sd)
    count, columns = xp.sum(is_free), coef.reshape(len(coef), -1)

    def null_part(capacity: int) -> Array:
        chosen = flagged_first(is_free.astype(xp.float32), capacity)
        used, norm = is_free[chosen], features.norm[chosen]
        metric = xp.where(size[chosen] > 0, size[chosen], norm) / norm
        null = _null_space(fixed, problem, chosen, used)
        weighted = metric[None, :] ** 2 * null.T
        projector = dot(null, dot(pseudo_inverse(dot(weighted, null)), weighted))
        part = dot(projector, columns[chosen] * norm[:, None]) / norm[:, None]
        return put(xp.zeros_like(columns), chosen, part)

    capacities = sorted({min(len(coef), most) for most in (_FEW_FREE, _MOST_FREE)})
    search = partial(with_capacity, count, capacities, null_part)
    null_component = if_any(count > 1, search, xp.zeros_like(columns)).reshape(coef.shape)
    if data.loss.has_classes:  # A shift of every class changes nothing.
        shared = xp.mean(coef - null_component, axis=2, keepdims=True)
        null_component = null_component + xp.where(is_free[:, None, None, None], shared, 0)

    def increase_in_objective() -> Array:
        old, new = (
            problem.normalise(stop_gradient(b).swapaxes(0, 1)).reshape(-1, lams.size)
            for b in (coef, coef - null_component)
        )
        increase = objective_of(problem, lams, new) - objective_of(problem, lams, old)
        return xp.maximum(increase, 0).reshape(lams.shape) * problem.objective_unit[None, :]

    increase = if_any(stop_gradient(null_component) != 0, increase_in_objective, xp.zeros_like(gap))
    is_taken = increase <= xp.maximum(tol / 2 * problem.objective_unit[None, :] - gap, 0)
    if fixed.lower is not None or fixed.upper is not None:
        candidate = xp.moveaxis(stop_gradient(coef - null_component), 0, -1)
        lower, upper = (
            b if b is None else xp.broadcast_to(b, candidate.shape)
            for b in (fixed.lower, fixed.upper)
        )
        is_feasible = xp.clip(candidate, lower, upper) == candidate
        is_taken = is_taken & xp.all(is_feasible, axis=(*range(1, coef.ndim - 2), -1))
    null_component = xp.where(
        xp.expand_dims(is_taken, (0, *range(2, coef.ndim - 1))), null_component, 0
    )
    shift = dot(features.centre, null_component.reshape(len(coef), -1)).reshape(intercept.shape)
    if data.loss.has_classes:
        shift = shift - xp.mean(shift, axis=1, keepdims=True)
    return coef - null_component, intercept + shift, gap + xp.where(is_taken, increase, 0)


def objective_of(problem: NormalForm, lams: Array, coef: Array) -> Array:
    """For each lane, in the normal form."""
    design: Any = problem.design
    penalty = problem.penalty(lams)
    if is_at_once() and not penalty.is_dense:  # Columns that no lane uses add nothing.
        is_used = coef.reshape(-1, design.n_classes * lams.size).any(axis=1)
        used = xp.flatnonzero(xp.repeat(put(is_used, 0, True), design.n_classes))
        design, penalty, coef = design.only(used), penalty.features(used), coef[used]
    loss = design.lanes(lane_targets(lams)).value(coef)
    return loss + xp.sum(penalty.value(coef), axis=0)


def _null_space(data: Data, problem: NormalForm, chosen: Array, used: Array) -> Array:
    """Orthonormal combinations of the ``used`` columns that vanish, padded with zeros."""
    gram = problem.subgram(chosen)
    gram = xp.where(used[:, None] & used[None, :] & xp.isfinite(gram), gram, 0)
    values, vectors = xp.linalg.eigh(gram + xp.diag((~used).astype(gram.dtype)))
    eps = xp.finfo(gram.dtype).eps
    is_null = values <= _ROUNDED_ZERO * eps * values[-1]

    def vanishes() -> Array:
        """A Gram matrix squares a small difference between columns, so X itself must confirm it."""
        features = problem.features
        whole = xp.zeros((len(features.norm), len(chosen)), gram.dtype)
        whole = put(whole, chosen, vectors * (used / features.norm[chosen])[:, None])
        return fitted_squares(
            Rows(data.X, data.y, shares(data.row_weights)), features, whole
        ) <= eps ** (4 / 3)

    if data.summary is None:
        is_null = is_null & if_any(is_null, vanishes, is_null)
    null = xp.where(is_null[None, :], vectors, 0)
    # Traces of rounding on an unrelated column would be magnified by its units.
    return xp.where((xp.sum(null**2, axis=1) > 100 * eps)[:, None], null, 0)
