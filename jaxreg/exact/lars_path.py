"""The program behind ``lars_path``: follow the path, check each knot, and give it derivatives."""

from functools import partial

import jax
from jax import Array

from jaxreg.backend.control import even_chunks, for_each, repeat
from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import put, top_k
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import is_at_once, xp
from jaxreg.certificate.gap import certify
from jaxreg.derivatives.rules import with_model_derivatives
from jaxreg.exact.results import LarsPath
from jaxreg.faults import Faults, unless_positive
from jaxreg.pipeline.choosing import of_least_norm
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem, build_problem
from jaxreg.problem.status import Status
from jaxreg.search.compiled import lars
from jaxreg.search.host import lars as host_lars
from jaxreg.single_target import is_invalid, nan_if_faulty, status_of, work_of_one_pass
from jaxreg.solvers.knots import Knots

_CHECKED_AT_ONCE = 64


def default_max_knots(shape: tuple[int, ...], is_lasso: bool) -> int:
    """The number of knots to allocate.

    Least angle regression adds one feature at each knot. The lasso can also drop features, so it
    gets 8 times as many knots. To limit the memory, that factor falls to as little as 2 when there
    are many features.
    """
    rank = min(shape)
    return 1 + (min(8 * rank, max(2 * rank, 2**22 // shape[1])) if is_lasso else rank)


@program("form", "is_lasso", "max_knots", work=work_of_one_pass)
def follow_path(
    data: Data, tol: Array, *, form: Form, is_lasso: bool, max_knots: int
) -> tuple[LarsPath, Faults]:
    problem, tol = build_problem(stop_gradient(data), form), stop_gradient(tol)
    faults = problem.faults | unless_positive("tol", tol, or_zero=True)
    rank = max(min(len(data.X) - form.fit_intercept, data.X.shape[1]), 1)
    follow = (host_lars if is_at_once() else lars).follow
    knots = follow(problem.design, _thresholds(problem), rank, is_lasso, max_knots)
    rows = xp.minimum(xp.arange(max_knots), knots.n_knots - 1)
    knots = Knots._make([*(array[rows] for array in knots[:-1]), knots.n_knots])
    objective, gap, passed = (array[rows] for array in _check_knots(problem, knots, tol, is_lasso))

    units = problem.targets.norm[0] ** 2
    values = nan_if_faulty(faults, (knots.lams, *_restore(problem, knots.coef), objective * units))
    model = partial(_differentiable_knots, form=form)
    lams, coef, intercept, objective = with_model_derivatives(
        values, model, data, knots, is_invalid(faults)
    )
    gap = gap * units
    if data.penalty_factor is not None:
        fit, grid = (coef.T[..., None], intercept[:, None], gap[:, None]), knots.lams[:, None]
        coef, intercept, gap = (
            a[..., 0].T for a in of_least_norm(data, form, problem, grid, fit, tol)
        )
    status = xp.where(knots.action[-1] == 0, Status.CONVERGED, Status.MAX_ITER)
    path = LarsPath(
        status=status_of(faults, xp.where(xp.all(passed), status, Status.STALLED)),
        coef=coef,
        intercept=intercept,
        lams=lams,
        action=knots.action,
        feature=knots.feature,
        n_knots=knots.n_knots,
        objective=objective if is_lasso else None,
        gap=nan_if_faulty(faults, gap) if is_lasso else None,
    )
    return path, faults


def _thresholds(problem: Problem) -> Array:
    """Each feature's L1 threshold at ``lam = 1``, in the normal form's units."""
    return xp.asarray(problem.elastic_net(xp.ones_like(problem.design.total)[None]).l1)[:, 0]


def _restore(problem: Problem, coef: Array) -> tuple[Array, Array]:
    coef, intercept = problem.restore(coef.T[:, :, None])
    return coef[:, :, 0].T, intercept[:, 0]


def _check_knots(problem: Problem, knots: Knots, tol: Array, is_lasso: bool) -> tuple[Array, ...]:
    """Each knot's objective and gap, and whether it is optimal. Chunks of padding are skipped."""
    chunks = xp.asarray(even_chunks(len(knots.lams), _CHECKED_AT_ONCE))
    design = problem.design.lanes(xp.zeros(chunks.shape[1], int))

    def check_chunk(index: Array, results: tuple) -> tuple:
        rows = chunks[index]
        coef, penalty = knots.coef[rows].T, problem.elastic_net(knots.lams[rows, None])
        found = certify(design, penalty, coef, knots.sensitivity[rows])
        eps = float(xp.finfo(coef.dtype).eps)
        rounding = problem.intercept_rounding(coef[:, :, None], eps)[:, 0]
        gap = found.gap * (design.total > 0) + rounding * xp.any(coef != 0, axis=0)
        if is_lasso:
            # At a tiny lam, rounding can keep the gap above what is allowed. So a knot also passes
            # if its optimality conditions hold to within rounding.
            passed = found.gap <= found.allowed_gap(tol, design.total)
            passed = passed | (found.violation <= found.noise)
        else:
            excess = xp.abs(found.neg_grad) - penalty.l1
            (worst,) = reduce_rows(maxima=[xp.where(coef == 0, excess, xp.abs(excess))])
            passed, gap = worst <= xp.minimum(tol, 100 * found.noise), rounding
        new = found.objective, gap, passed & (gap <= tol / 2)
        return tuple(put(old, rows, part) for old, part in zip(results, new, strict=True))

    zeros = xp.zeros_like(knots.lams)
    n_chunks = -(-knots.n_knots // chunks.shape[1])
    return repeat(n_chunks, check_chunk, (zeros, zeros, zeros != 0))


def _differentiable_knots(data: Data, knots: Knots, form: Form) -> tuple[Array, ...]:
    """The knots as differentiable functions of the data.

    The active set, its signs, and the feature that enters or leaves at each knot are held fixed.
    """
    problem = build_problem(data, form)
    design, threshold = problem.design, _thresholds(problem)
    moment = design.null_neg_grad()[:, 0]

    @jax.checkpoint
    def one_knot(knot: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        found, feature = knot
        side = stop_gradient(xp.sign(design.neg_grad_at(found[:, None])[:, 0]))
        signed_threshold = side * threshold
        on, members = top_k((found != 0).astype(xp.float32), min(data.X.shape))
        on = on > 0
        gram = design.subgram(xp.append(members, feature))
        active = xp.where(on[:, None] & on[None, :], gram[:-1, :-1], xp.diag(~on))
        wanted = xp.where(on[:, None], xp.column_stack([moment, signed_threshold])[members], 0)
        solved = xp.linalg.solve(active, wanted)
        # The active coefficients are linear in lam, and so is the gradient of `feature`. The knot
        # is the lam at which that gradient reaches the feature's threshold.
        explained, turn = dot(gram[-1, :-1], solved)
        speed = xp.where(feature < 0, 1, signed_threshold[feature] - turn)
        lam = xp.where(feature < 0, 0, (moment[feature] - explained) / speed)
        coef = solved[:, 0] - lam * solved[:, 1]
        objective = (design.total[0] - dot(coef, wanted[:, 0] - lam * wanted[:, 1])) / 2
        return lam, put(xp.zeros_like(found), members, coef), objective

    lams, coef, objective = for_each(one_knot, (knots.coef, knots.feature))
    return lams, *_restore(problem, coef), objective * problem.targets.norm[0] ** 2
