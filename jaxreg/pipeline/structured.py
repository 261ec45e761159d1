"""Prepares and solves a problem with constraints, a generalised lasso or an operator."""

from functools import partial
from types import ModuleType

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import for_each
from jaxreg.backend.hints import stop_gradient, stored
from jaxreg.backend.operators import is_operator
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import is_at_once, xp
from jaxreg.derivatives import hinged
from jaxreg.derivatives.rules import with_model_derivatives
from jaxreg.designs.operator import operator_flatness
from jaxreg.designs.raw import Raw
from jaxreg.faults import nan_where
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import build_glm_problem
from jaxreg.problem.hinges import HingeRows
from jaxreg.problem.lane import Point
from jaxreg.problem.row_checks import UNSEEN, may_be_singular
from jaxreg.problem.structure import Structure
from jaxreg.search.compiled import hinged as compiled_search
from jaxreg.search.host import hinged as host_search
from jaxreg.search.structured.lam_max import Threshold
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.plan import DEFAULT_MAX_ITER, Plan
from jaxreg.solvers.saddle import Method

MOST_FACTORISED = 8192  # the side of a dense matrix
_WORTH_FACTORISING = 3000  # the same, where gradient steps could serve instead
_MOST_CELLS = 2**25  # of a sparse X that is written out for each step
_SMALL_OPERATOR = 500  # features
_LARGE = 1500  # features
_SMALL = 400  # unknowns, whose most accurate factorisation still takes only a millisecond
_BANDED = 8  # entries in a row of a sparse X, whose Gram matrix is then sparse too
_SMALL_GRAPH = 1000  # features: on a larger graph any factor is far slower than gradient steps


def choose_method(data: Data, plan: Plan) -> Method:
    """How to solve for a Newton step. With ``"products"``, the search takes gradient steps."""
    if not data.hinge_matrices or plan.solver != "auto":
        return "products"
    (n_rows, n_features), matrices = data.X.shape, data.hinge_matrices
    n_classes, n_hinges = data.y.size // n_rows // data.n_targets, sum(map(len, matrices))
    size = (n_features + 1) * n_classes
    if size + n_hinges * n_classes <= _SMALL:
        return "whole"
    if is_operator(data.X):  # whose Hessian takes a product for each feature
        return "by features" if size <= _SMALL_OPERATOR else "products"
    if n_classes == 1 and not data.loss.joins_rows and (method := _by_structure(data)):
        return method
    # Gradient steps are quick on a graph's differences, and slow on those of higher order.
    is_graph = is_sparse(data.X) and is_sparse(matrices[0]) and matrices[0].size <= 2 * n_hinges + 1
    if not data.constraints and size > (_SMALL_GRAPH if is_graph else _WORTH_FACTORISING):
        return "products"
    if size <= MOST_FACTORISED:
        return "by features"
    raise ValueError(
        f"constraints need a factorisation, which is limited to {MOST_FACTORISED:,} coefficients, "
        f"or on wide data to as many rows and constraints. This fit has {size:,} and "
        f"{n_rows + n_hinges:,}: use fewer features, or lower and upper alone"
    )


def _by_structure(data: Data) -> Method | None:
    """A factorisation that is smaller than the Hessian, where each row's loss stands alone."""
    (n_rows, n_features), matrices = data.X.shape, data.hinge_matrices
    n_hinges = sum(map(len, matrices))
    # Woodbury's identity loses digits, so in float32 it is used only where it saves much.
    is_wide = 2 * n_rows < n_features and (data.dtype == np.float64 or n_features > _LARGE)
    is_dense = not is_sparse(data.X) or (
        data.X.widths is None and n_rows * n_features <= _MOST_CELLS
    )
    if is_wide and is_dense and all(part.is_chain for part in data.hinge_parts):
        return "bands"
    if is_at_once() and all(map(_is_banded, [data.X, *matrices])):
        n_dense = sum(len(matrix) for matrix in (data.X, *matrices) if not is_sparse(matrix))
        is_cheap = n_hinges <= n_features or n_features <= _SMALL_GRAPH or data.constraints
        if 8 * n_dense < n_features and is_cheap and any(map(is_sparse, [data.X, *matrices])):
            return "sparse"
    if is_wide and n_rows + n_hinges <= min(n_features // 2, MOST_FACTORISED):
        return "by rows"
    return None


def _is_banded(matrix: Raw) -> bool:
    """On the host. A dense matrix is held apart from the sparse factor, so it passes."""
    return not is_sparse(matrix) or np.bincount(matrix.rows, minlength=1).max() <= _BANDED


def prepare(data: Data, plan: Plan, method: Method) -> Structure:
    # A caller's `jit` usually closes over these matrices, and XLA would sort them as it compiles.
    X, penalty, constraints = stored((data.X, data.penalty, data.constraints))
    data = data._replace(X=X, penalty=penalty, constraints=constraints)
    problem = build_glm_problem(data, plan.form, has_gram=method in ("whole", "by features"))
    n_classes = problem.design.n_classes
    return Structure(
        problem, HingeRows.of(data, problem.features, plan.form.standardize, n_classes)
    )


def with_near_copies_marked(structure: Structure, data: Data, lams: Array) -> Structure:
    """A feature counts only if neither a bound nor a row of the penalty holds it."""
    problem, least = structure.problem, UNSEEN * xp.finfo(lams.dtype).eps

    def holds_at(lam: Array) -> tuple[Array, Array]:
        """How firmly the hinges hold each column, and how firmly anything does."""
        _, penalty, hinges, is_used, _ = structure.lane(lam, xp.int32(0))
        zeros = xp.zeros(is_used.shape, lams.dtype)
        slopes = xp.where(xp.isinf(hinges.high - hinges.low), 0, hinges.high)
        by_hinges = zeros + hinges.magnitudes.transposed_dot(slopes)
        by_any = by_hinges + penalty.threshold(zeros) + penalty.curvature(zeros)
        by_any = xp.where(xp.isfinite(penalty.lower) | xp.isfinite(penalty.upper), xp.inf, by_any)
        # Each class has its own copy of a column, after the intercepts.
        return by_hinges[n_classes::n_classes, 0], by_any[n_classes::n_classes, 0]

    n_classes = problem.design.n_classes
    by_hinges, by_any = holds_at(xp.min(lams))
    if is_operator(data.X):
        flat = _operator_flatness(structure, data, by_hinges > least)
        inner = problem.inner._replace(flatness=xp.repeat(xp.pad(flat, (1, 0)), n_classes))
        problem = problem._replace(inner=inner)
    is_penalised = holds_at(xp.ones((), lams.dtype))[1] > 0
    return structure._replace(problem=problem.with_flat(data, by_any < least, is_penalised))


def _operator_flatness(structure: Structure, data: Data, is_held: Array) -> Array:
    """A tiny column that a hinge penalises does not count as flat. The exception is when such
    columns can move together without changing any hinge."""
    glm, hinges = structure.problem.design, structure.rows.hinges
    by_values, by_norm = operator_flatness(data.X, structure.problem.features, glm.weight)

    def product(coef: Array) -> Array:
        return hinges.matrix.transposed_dot(hinges.safe_steps * hinges.matrix.dot(coef))

    if data.hinge_matrices:
        among = xp.repeat(xp.pad(is_held & (by_norm > 0), (1, 0)), glm.n_classes)
        is_held = is_held & ~may_be_singular(product, among, glm.weight.dtype)
    return xp.maximum(by_values, xp.where(is_held, 0, by_norm))


def solve(
    structure: Structure, lams: Array, init: Array | None, goal: Goal, method: Method
) -> Solution:
    """For an (L, T) grid. Each fit starts from the lam before, or from ``init``."""
    starts = None if init is None else structure.problem.normalise(init)

    def one_path(target: Array) -> Solution:
        own = None if starts is None else starts[:, :, target]
        return _search().path(structure, lams[:, target], target, own, goal, method)

    def lanes_last(array: Array) -> Array:
        return array.T.reshape(*array.shape[2:], lams.size)

    return jax.tree.map(lanes_last, for_each(one_path, xp.arange(lams.shape[1])))


def _search() -> ModuleType:
    return host_search if is_at_once() else compiled_search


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
        null = _search().null_fit(lane, method)
        if not is_fused:
            downhill = lane.glm.neg_grad(lane.glm.predictor(null.coef)) * lane.is_used
            return xp.max(lane.penalty.entry_lams(null.coef, downhill)), null, None
        found = _search().threshold(structure, target, null, goal, method)
        return found.lam, null, found

    top, *found = for_each(of_target, xp.arange(data.n_targets))
    model = partial(hinged.lam_max_model, plan=plan, method=method)
    return with_model_derivatives(
        top * nan_where(invalid, top), model, data, (structure, *found), invalid
    )
