"""Prepares and solves a problem with constraints, a generalised lasso or an operator."""

from functools import partial

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import for_each, scan
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.operators import is_operator
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import is_at_once, xp
from jaxreg.certificate.verdict import status_of_proof
from jaxreg.derivatives import hinged
from jaxreg.derivatives.rules import modelled
from jaxreg.designs.raw import Raw
from jaxreg.faults import nan_where
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import any_class, build_glm_problem, by_target
from jaxreg.problem.hinges import HingeRows
from jaxreg.problem.lane import Lane, Point
from jaxreg.problem.row_checks import UNSEEN
from jaxreg.problem.status import Status
from jaxreg.problem.structure import Structure
from jaxreg.search.structured import by_gradients, by_newton
from jaxreg.search.structured.lam_max import Threshold, null_fit, threshold
from jaxreg.search.structured.outcome import Searched
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.plan import DEFAULT_MAX_ITER, Plan
from jaxreg.solvers.saddle import Method

MOST_FACTORISED = 8192  # the side of a dense matrix
_WORTH_FACTORISING = 3000  # the same, where gradient steps could serve instead
_ACCURATE_BY_FEATURES = 1500  # features. In float32, a factor by rows is far less accurate.
_SMALL = 400  # unknowns, whose most accurate factorisation still takes only a millisecond
_BANDED = 8  # entries in a row of a sparse X, whose Gram matrix is then sparse too
_SMALL_GRAPH = 5000  # features: a larger grid's sparse factor is slower than gradient steps


def choose_method(data: Data, plan: Plan) -> Method:
    """How to solve for a Newton step. With ``"products"``, the search takes gradient steps."""
    if is_operator(data.X) or plan.solver != "auto":
        return "products"
    (n_rows, n_features), matrices = data.X.shape, data.hinge_matrices
    size, n_hinges = (
        (n_features + 1) * (data.y.size // n_rows // data.n_targets),
        sum(map(len, matrices)),
    )
    if size * (1 + n_hinges / (n_features + 1)) <= _SMALL:
        return "whole"
    is_plain = not (
        data.loss.has_classes or data.loss.joins_rows
    )  # so the rows have no cross terms
    is_wide = not is_sparse(data.X) and 2 * n_rows < size
    if is_plain and is_at_once() and is_wide and all(map(_is_chain, matrices)):
        return "bands"
    if is_plain and is_at_once() and any(map(is_sparse, [data.X, *matrices])):
        n_dense = sum(len(matrix) for matrix in (data.X, *matrices) if not is_sparse(matrix))
        is_sparse_enough = 8 * n_dense < n_features and all(map(_is_banded, [data.X, *matrices]))
        if is_sparse_enough and (n_hinges < size or size < _SMALL_GRAPH or data.constraints):
            return "sparse"
    if is_plain and 2 * (n_rows + n_hinges) < size and n_rows + n_hinges <= MOST_FACTORISED:
        is_accurate = data.dtype == np.float64 or size > _ACCURATE_BY_FEATURES
        if is_accurate and (n_rows + n_hinges) * size <= max(MOST_FACTORISED**2, 2 * data.X.size):
            return "by rows"
    if size <= (MOST_FACTORISED if data.constraints else _WORTH_FACTORISING):
        return "by features"
    if not data.constraints:
        return "products"
    raise ValueError(
        f"constraints need a factorisation, which is limited to {MOST_FACTORISED:,} coefficients, "
        f"or on wide dense data to as many rows and constraints. This fit has {size:,} and "
        f"{n_rows + n_hinges:,}: use fewer features, or lower and upper alone"
    )


def _is_chain(matrix: Raw) -> bool:
    """On the host: whether each row has entries only for one feature and the next."""
    if not (is_sparse(matrix) and _is_banded(matrix)):
        return False
    pattern = abs(matrix.to_scipy())
    pairs = (pattern.T @ pattern).tocoo()
    return bool(np.all(np.abs(pairs.row - pairs.col) <= 1))


def _is_banded(matrix: Raw) -> bool:
    """On the host. A dense matrix is held apart from the sparse factor, so it passes."""
    return not is_sparse(matrix) or np.bincount(matrix.rows, minlength=1).max() <= _BANDED


def prepare(data: Data, plan: Plan, method: Method) -> Structure:
    problem = build_glm_problem(data, plan.form, has_gram=method in ("whole", "by features"))
    n_classes = problem.design.n_classes
    return Structure(
        problem, HingeRows.of(data, problem.features, plan.form.standardize, n_classes)
    )


def with_near_copies_marked(structure: Structure, data: Data, lams: Array) -> Structure:
    """A feature counts only if neither a bound nor a row of the penalty holds it."""
    if is_operator(data.X):
        return structure
    eps = xp.finfo(lams.dtype).eps

    def hold_at(lam: Array) -> Array:
        """For each column, the least over its classes. A bound counts as infinite."""
        _, penalty, hinges, is_used, _ = structure.lane(lam, xp.int32(0))
        slopes, zeros = (
            xp.where(xp.isinf(hinges.high - hinges.low), 0, hinges.high),
            0 * is_used * lam,
        )
        hold = (
            hinges.magnitudes.transposed_dot(slopes)
            + penalty.threshold(zeros)
            + penalty.curvature(zeros)
        )
        hold = xp.where(xp.isfinite(penalty.lower) | xp.isfinite(penalty.upper), xp.inf, hold)
        return xp.min(hold.reshape(-1, structure.problem.design.n_classes), axis=1)[1:]

    weak, is_penalised = hold_at(xp.min(lams)) < UNSEEN * eps, hold_at(xp.ones((), lams.dtype)) > 0
    return structure._replace(problem=structure.problem.with_flat(data, weak, is_penalised))


def solve(
    structure: Structure, lams: Array, init: Array | None, goal: Goal, method: Method
) -> Solution:
    """For an (L, T) grid. Gradient steps start from the lam before, or from ``init``."""
    problem, (n_lams, n_targets) = structure.problem, lams.shape
    zeros = xp.zeros((len(problem.inner.features.norm), 1), lams.dtype)
    starts = None if init is None else problem.normalise(init)

    def one_path(target: Array) -> Solution:
        def one_lam(start: Point, number: Array) -> tuple[Point, Solution]:
            if starts is not None:
                given = starts[:, xp.minimum(number, starts.shape[1] - 1), target][:, None]
                is_given = number < starts.shape[1]
                start = start._replace(coef=xp.where(is_given, given, start.coef))
            lane = structure.lane(lams[number, target], target)
            found = _search(lane, start, goal, method)
            return found.best.point, _solution(lane, found, goal)

        return scan(one_lam, Point(zeros, 0 * structure.rows.weight), xp.arange(n_lams))[1]

    def lanes_last(array: Array) -> Array:
        return array.T.reshape(*array.shape[2:], lams.size)

    return jax.tree.map(lanes_last, for_each(one_path, xp.arange(n_targets)))


def _search(lane: Lane, start: Point, goal: Goal, method: Method) -> Searched:
    if method == "products":
        return by_gradients.search(lane, start, goal)
    return by_newton.search(lane, goal, method)


def _solution(lane: Lane, found: Searched, goal: Goal) -> Solution:
    best, glm, lacks_optimum = found.best, lane.glm, found.recedes
    if glm.ones is not None:
        lacking = glm.loss.lacks_intercept(by_target(glm.loss, glm.y), glm.weight)
        lacks_optimum = lacks_optimum | any_class(lacking, glm.y)[0]
    is_cut_short = ~best.passes & (found.n_steps >= goal.max_iter)
    status = status_of_proof(best.passes, is_cut_short, lacks_optimum)
    return Solution(
        coef=best.point.coef[:, 0],
        n_iter=found.n_steps,
        sensitivity=xp.full_like(best.gap, xp.inf),
        objective=best.objective,
        rss=best.rss,
        gap=best.gap,
        status=xp.where(found.is_infeasible, Status.INVALID_INPUT, status).astype(xp.int32),
        multipliers=best.point.multipliers[:, 0],
    )


def objectives(structure: Structure, lams: Array, coef: Array) -> Array:
    """For the lanes of an (L, T) grid."""

    def of_lane(lane: Array) -> Array:
        own = structure.lane(lams.ravel()[lane], lane % lams.shape[1])
        return own.objective(coef[:, lane][:, None])[0]

    return for_each(of_lane, xp.arange(lams.size))


def lam_max(data: Data, plan: Plan, invalid: Array) -> Array:
    """That of an operator's penalty, or of a generalised lasso without its bounds."""
    is_fused = bool(data.hinge_matrices)
    data = data._replace(lower=None, upper=None) if is_fused else data
    method, fixed = choose_method(data, plan), stop_gradient(data)
    structure, one = prepare(fixed, plan, method), xp.ones((), data.dtype)
    most_steps = xp.where(xp.any(invalid), 0, DEFAULT_MAX_ITER).astype(xp.int32)
    goal = Goal.at(one * xp.finfo(data.dtype).eps ** 0.65, most_steps)

    def of_target(target: Array) -> tuple[Array, Point, Threshold | None]:
        lane = structure.lane(one, target)
        null = null_fit(lane, method)
        if not is_fused:
            downhill = lane.glm.neg_grad(lane.glm.predictor(null.coef)) * lane.is_used
            return xp.max(lane.penalty.entry_lams(null.coef, downhill)), null, None

        def fit_at(lam: Array, start: Point) -> Point:
            return _search(structure.lane(lam, target), start, goal, method).best.point

        return (found := threshold(lane, null, fit_at)).lam, null, found

    top, *found = for_each(of_target, xp.arange(data.n_targets))
    model = partial(hinged.lam_max_model, plan=plan, method=method)
    return modelled(top * nan_where(invalid, top), model, data, (structure, *found), invalid)
