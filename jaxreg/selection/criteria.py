"""AIC and BIC along a path."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array

from jaxreg.backend.control import for_each, if_any, with_capacity
from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.indexing import flagged_first
from jaxreg.backend.linalg import by_cholesky
from jaxreg.backend.products import dot
from jaxreg.backend.programs import program
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Hessian
from jaxreg.designs.matrix import Dense
from jaxreg.designs.raw import has_square
from jaxreg.faults import Faults, any_fault, fault_unless, nan_where, unless_positive
from jaxreg.inputs.recalling import loss_faults, penalty_faults
from jaxreg.losses import Loss
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import build_glm_problem, class_columns
from jaxreg.problem.normal_form import Problem, build_problem, lane_targets
from jaxreg.problem.sources import shares
from jaxreg.results import Fit
from jaxreg.selection.results import Criteria
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.schedule import Schedule
from jaxreg.solvers.spectral import decompose

WITHOUT_LIKELIHOOD = "huber", "quantile", "custom"


@program("plan", work=lambda data, fit, _, plan: plan.work(data, fit.lam.size // data.n_targets))
def run(data: Data, fit: Fit, noise_var: Array | None, *, plan: Plan) -> tuple[Criteria, Faults]:
    if not data.is_least_squares:
        return _of_likelihood(data, fit, noise_var, plan)
    (Y, offset), n_features = data.target_columns, data.X.shape[1]
    lams = fit.lam.reshape(-1, Y.shape[1])
    ratios = fit.l1_ratio.reshape(lams.shape)
    coef = fit.coef.reshape(len(lams), n_features, -1).swapaxes(0, 1)
    problem = build_problem(data, plan.form)
    n_rows = xp.sum(data.row_weights > 0).astype(coef.dtype)

    problem = problem._replace(l1_ratio=ratios)
    if data.penalty is None and fit.relax is None and has_square(data.X):
        df = _degrees_of_freedom(problem, lams, coef, plan.schedule)
    else:
        df = _df_by_trace(problem, lams, coef, fit, lambda _: (problem.design, 1), plan.schedule)
    df = xp.minimum(df + plan.form.fit_intercept, n_rows)
    predictions = fit.predict(data.X, offset=offset).reshape(len(lams), *Y.shape)
    variance = dot(shares(data.row_weights), (Y[None] - predictions) ** 2)
    faults = problem.faults | _penalty_faults(data, fit)
    if noise_var is None:
        deviance = n_rows * (xp.log(2 * xp.pi * variance) + 1)
    else:
        faults = faults | unless_positive("noise_var", noise_var)
        noise_var = xp.broadcast_to(noise_var, lams.shape)
        deviance = n_rows * (xp.log(2 * xp.pi * noise_var) + variance / noise_var)
    return _criteria(fit, df, deviance, n_rows, faults)


def _of_likelihood(
    data: Data, fit: Fit, dispersion: Array | None, plan: Plan
) -> tuple[Criteria, Faults]:
    """:func:`run` for a loss other than the squared error."""
    problem, (Y, offset) = build_glm_problem(data, plan.form), class_columns(data)
    lams = fit.lam.reshape(-1, Y.shape[2])
    glm, faults = (
        problem.design.lanes(lane_targets(lams)),
        problem.faults | loss_faults(fit, data.loss) | _penalty_faults(data, fit),
    )
    eta = fit.predict(data.X, offset=0, linear=True).reshape(len(lams), *Y.shape) + offset[None]
    eta = xp.where(glm.weight[:, None, None] > 0, xp.moveaxis(eta, 0, 2).reshape(glm.y.shape), 0)
    weights, observations = likelihood_weights(glm.loss, data.row_weights)
    loss = glm.loss.weighted(weights)
    deviance = 2 * xp.sum(row_mean(weights, glm.excess(eta)), axis=0)
    if dispersion is not None:
        faults = faults | unless_positive("noise_var", dispersion)
        dispersion = xp.broadcast_to(dispersion, lams.shape).ravel()
    else:
        dispersion = loss.dispersion(glm.y, weights[:, None, None], deviance)
    saturated_nll = loss.saturated_nll(glm.y, weights[:, None, None], dispersion[None, None, :])
    if saturated_nll is None:
        raise ValueError(f"AIC and BIC need a likelihood, and the {loss.name} loss has none")
    deviance = deviance / dispersion + 2 * xp.sum(saturated_nll, axis=(0, 1))

    model, mean_curvature = glm.model(eta, None)
    inner = problem.inner._replace(l1_ratio=fit.l1_ratio.reshape(lams.shape))
    coef = xp.pad(
        fit.coef.reshape(len(lams), -1, lams.shape[1]), ((0, 0), (glm.n_classes, 0), (0, 0))
    )

    def hessian_of(lane: Array) -> tuple[Hessian, Array]:
        return model.lanes(lane.reshape(1)), mean_curvature[lane]

    df = _df_by_trace(inner, lams, coef.swapaxes(0, 1), fit, hessian_of, plan.schedule)
    if loss.joins_rows:  # For the Cox model, BIC's sample size is the number of events.
        observations = observations * Y[:, 0, 0]
    return _criteria(fit, df, deviance.reshape(lams.shape), xp.sum(observations), faults)


def likelihood_weights(loss: Loss, weights: Array) -> tuple[Array, Array]:
    """Each row's weight in the log likelihood, and how many observations BIC counts it as.

    A fit depends only on the ratios of the weights, but a likelihood depends on their scale too.
    The scale is kept if the weights are exposures. It is also kept if they are whole numbers, which
    count repeated rows, and the loss has no dispersion. Otherwise the positive weights are rescaled
    to a mean of 1.
    """
    rows = (weights > 0).astype(weights.dtype)
    if loss.weighs_exposure:
        return weights, rows
    repeats = xp.all(xp.isclose(weights, xp.round(weights), 1e-6, 0)) & (not loss.has_dispersion)
    relative = shares(weights) * xp.sum(rows)
    return xp.where(repeats, weights, relative), xp.where(repeats, weights, rows)


def _penalty_faults(data: Data, fit: Fit) -> Faults:
    faults = penalty_faults(fit, data.penalty)
    if data.penalty is None or fit.relax is None:
        return faults
    message = (
        "with this penalty, AIC and BIC need a relax of 0 or 1, since a blend does not hold the "
        "penalised coefficients"
    )
    return faults | fault_unless(0, message, (fit.relax == 0) | (fit.relax == 1))


def _criteria(
    fit: Fit, df: Array, deviance: Array, n_rows: Array, faults: Faults
) -> tuple[Criteria, Faults]:
    df = df * nan_where(any_fault(faults, df.shape), df)
    criteria = df, deviance + 2 * df, deviance + xp.log(n_rows) * df
    return Criteria.at(fit.lam, *(array.reshape(fit.lam.shape) for array in criteria)), faults


def _active_sets(problem: Problem, lams: Array, coef: Array) -> tuple[Array, PenaltyHessian]:
    """Each lane's active set, and the Hessian of its penalty.

    ``coef`` is (p, L, T), in the caller's units. A feature is active if it is non-zero or has no L1
    term, and is not at a bound.
    """
    penalty, normal = problem.penalty(lams), problem.normalise(coef.swapaxes(0, 1))
    coef, normal = coef.reshape(len(coef), -1), normal.reshape(len(coef), -1)
    face = problem.features.used[:, None] & ((coef != 0) | (problem.elastic_net(lams).l1 == 0))
    if problem.bounds is not None:
        face = face & ((coef > problem.bounds[0][:, None]) & (coef < problem.bounds[1][:, None]))
    return face, penalty.hessian(normal)


def _df_by_trace(
    problem: Problem,
    lams: Array,
    coef: Array,
    fit: Fit,
    hessian_of: Callable[[Array], tuple[Hessian, Any]],
    schedule: Schedule,
) -> Array:
    """The degrees of freedom of each lane, as the trace of its hat matrix.

    ``hessian_of(lane)`` returns the loss's Hessian divided by some scale, and that scale.
    """
    face, of_penalty = _active_sets(problem, lams, coef)

    def trace(lane: Array) -> Array:
        (design, unit), own = hessian_of(lane), of_penalty.lane(lane)
        vector = None if own.vector is None else own.vector / xp.sqrt(unit)
        own = own._replace(diagonal=own.diagonal / unit, vector=vector)
        df = _hat_trace(design, face[:, lane], own, problem.shape is None, schedule)
        if fit.relax is None:
            return df
        unpenalised = PenaltyHessian(xp.zeros_like(own.diagonal))
        rank = xp.round(_hat_trace(design, face[:, lane], unpenalised, True, schedule))
        return df + fit.relax.ravel()[lane] * (rank - df)

    return for_each(trace, xp.arange(lams.size)).reshape(lams.shape)


def _degrees_of_freedom(problem: Problem, lams: Array, coef: Array, schedule: Schedule) -> Array:
    """A faster :func:`_df_by_trace` for the squared loss with the elastic net.

    For the lasso it is usually enough to count the active features, and all ridge lanes share one
    eigendecomposition. Only the remaining lanes are factorised.
    """
    (face, (l2, *_)), used = _active_sets(problem, lams, coef), problem.features.used[:, None]
    df = xp.sum(face, axis=0).astype(coef.dtype)
    lam, ratio = lams.ravel(), problem.l1_ratio.ravel()
    # Unpenalised columns may be dependent, and then count as their rank.
    has_free = xp.sum(face & (problem.elastic_net(lams).l1 == 0), axis=0) > 1
    # A lasso's active columns may be dependent too, as the indicators of a two-level category are.
    # One factorisation, of all the columns that are ever active, usually rules that out.
    ever_active, unpenalised = xp.any(face, axis=1), PenaltyHessian(xp.zeros_like(l2[:, 0]))
    rank = partial(_hat_trace, problem.design, ever_active, unpenalised, True, schedule)
    may_be_dependent = if_any(
        ratio == 1, lambda: rank() < xp.sum(ever_active) - 0.5, xp.zeros((), bool)
    )
    needs_trace = (ratio < 1) | has_free | may_be_dependent
    plain_ridge = (ratio == 0) & xp.all((face & (l2 > 0)) == used, axis=0)

    def by_spectrum() -> tuple[Array, Array]:
        spectrum = decompose(problem)
        values, done = spectrum.values[:, None], plain_ridge & spectrum.damps(lam)
        traces = xp.sum(values / (values + xp.where(done, lam, 1)[None, :]), axis=0)
        return xp.where(done, traces, df), needs_trace & ~done

    def by_factorising(df: Array, needs_trace: Array, face: Array, l2: Array) -> Array:
        trace = if_any(
            needs_trace,
            lambda: _hat_trace(problem.design, face, PenaltyHessian(l2), True, schedule),
            df,
        )
        return xp.where(needs_trace, trace, df)

    df, needs_trace = if_any(plain_ridge, by_spectrum, (df, needs_trace))
    lanes = df, needs_trace, face.T, l2.T
    df = for_each(lambda lane: by_factorising(*lane), lanes)
    return xp.where(ratio == 1, xp.round(df), df).reshape(lams.shape)


def _hat_trace(
    design: Hessian, face: Array, of_penalty: PenaltyHessian, is_ridge: bool, schedule: Schedule
) -> Array:
    """The trace of the hat matrix for the active set ``face``.

    A small term is added to the diagonal, so that a singular Gram matrix can be factorised. Without
    a penalty, the trace is then close to the rank.
    """
    l2, members = of_penalty.diagonal, face.astype(xp.float32)
    eps = xp.finfo(l2.dtype).eps

    def at(capacity: int) -> Array:
        if capacity > schedule.room(design) and design.has_root and is_ridge:
            kernel = Dense(design.root()).kernel(face * rsqrt(xp.maximum(l2, xp.sqrt(eps))))
            ones = xp.ones(len(kernel), l2.dtype)
            return xp.trace(by_cholesky(kernel, ones > 0, ones)(kernel))
        chosen = flagged_first(members, capacity)
        gram, used = design.subgram(chosen), face[chosen]
        solve = by_cholesky(
            of_penalty.added_to(gram, chosen), used, l2[chosen] + max(100 * eps, eps**0.7)
        )
        return xp.trace(solve(xp.where(used[:, None], gram, 0)))

    return with_capacity(xp.sum(members), schedule.face_capacities(design, len(face)), at)
