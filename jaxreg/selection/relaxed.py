"""The relaxed lasso: blends each fit of a path with the unpenalised refit on its support."""

from dataclasses import replace

from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.programs import program
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, nan_where
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import NormalForm
from jaxreg.problem.sources import shares
from jaxreg.problem.status import Status
from jaxreg.results import Fit
from jaxreg.selection.scores import mean_error
from jaxreg.solvers.plan import Controls, Plan


@program("plan", work=programs.work, widens=programs.widens)
def fit(data: Data, controls: Controls, share: Array, *, plan: Plan) -> tuple[Fit, Faults]:
    def finish(data: Data, setting: Setting, path: Fit, controls: Controls) -> Fit:
        return blends(data, setting, path, controls, plan, share[None])[0]

    result, faults = programs.fit_then(data, controls, plan, finish)
    return result, faults | share_faults(share)


def share_faults(shares: Array) -> Faults:
    return fault_unless(0, "relax must lie in [0, 1]", (shares >= 0) & (shares <= 1))


def blends(
    data: Data, setting: Setting, path: Fit, controls: Controls, plan: Plan, refit_shares: Array
) -> list[Fit]:
    """One blended path for each of ``refit_shares``, with axes for the lams and the targets."""
    start = xp.nan_to_num(stop_gradient(path.coef))
    confined = replace(setting, problem=setting.problem.confined(start))
    lams, controls = xp.zeros_like(path.lam), controls._replace(init=start)
    refit, _ = programs.solve(data, confined, lams, controls, plan)
    return [_blend(data, setting.problem, path, refit, share) for share in refit_shares]


def _blend(data: Data, problem: NormalForm, path: Fit, refit: Fit, share: Array) -> Fit:
    invalid, is_mixed = ~((share >= 0) & (share <= 1)), share > 0
    coef, intercept = (
        ((1 - share) * getattr(path, name) + share * getattr(refit, name))
        * nan_where(invalid, share)
        for name in ("coef", "intercept")
    )
    blend, rows = replace(path, coef=coef, intercept=intercept), (data.X, *data.target_columns)
    deviance = mean_error(None, data.loss_on_rows, blend, problem, shares(data.row_weights), *rows)
    null = (problem.null_deviance * problem.objective_unit)[None, :]
    status = xp.where(is_mixed, xp.maximum(path.status, refit.status), path.status)
    return replace(
        blend,
        objective=xp.where(is_mixed, deviance / 2 + data.least_loss[None, :], path.objective),
        deviance_explained=stop_gradient(xp.where(null > 0, 1 - deviance / null, 0)),
        gap=xp.where(is_mixed, xp.maximum(path.gap, refit.gap), path.gap),
        n_iter=path.n_iter + refit.n_iter,
        status=xp.where(invalid, Status.INVALID_INPUT, status).astype(xp.int32),
        relax=xp.broadcast_to(share, path.lam.shape),
    )
