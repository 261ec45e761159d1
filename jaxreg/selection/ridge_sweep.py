"""Cross-validation of ridge in closed form: score the folds, choose, and refit."""

from collections.abc import Callable
from typing import cast

import jax
from jax import Array

from jaxreg.backend.control import even_chunks
from jaxreg.backend.programs import Work, program
from jaxreg.backend.way import xp
from jaxreg.faults import Faults
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import ClosedForm, Setting
from jaxreg.pipeline.targets import of_targets, over_targets
from jaxreg.problem.data import Data
from jaxreg.results import Fit
from jaxreg.selection.choice import choose
from jaxreg.selection.curves import Outcomes, pooled, selected, summarise
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.selection.measures import Error
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.ridge_folds import ridge_outcomes
from jaxreg.solvers.plan import Controls, Plan

# The most coefficients to refit at once. Certifying them takes several arrays of this size.
REFIT_ELEMENTS = 2**23


def run(
    data: Data,
    controls: Controls,
    splits: Splits,
    plan: Plan,
    error: Error,
    chunk_size: int | None,
    tick: Callable[[Array], None],
    keeps_path: bool,
) -> tuple[CrossValidation, Array, Faults]:
    """The result, the status of each fit that it depends on, and the faults.

    The curves keep an axis of length 1 for the ratio, and every array has an axis for the targets.
    """
    groups = summarise(data, splits)
    setting = cast(ClosedForm, Setting.of(data, plan, groups))
    lams = programs.choose_lams(data, setting, controls, plan)
    shared = controls.lams is None or controls.lams.ndim == 1
    grid = lams[None, :, :1] if shared else lams[None]
    outcomes = ridge_outcomes(data, splits, groups, grid, controls, plan, error, chunk_size, tick)
    curves = pooled(data, splits, outcomes)

    choice = choose(lams[None], curves.mean[None], curves.se[None])
    if keeps_path:
        path, targets = refit(data, setting, lams, controls, plan), xp.arange(data.n_targets)
        fits = jax.tree.map(lambda a: xp.moveaxis(a[choice.lams, ..., targets[None]], 1, -1), path)
    else:
        chosen = xp.take_along_axis(lams, choice.lams, axis=0)
        path, fits = None, refit(data, setting, chosen, controls, plan)
    used = xp.sum(setting.problem.features.used) * setting.problem.targets.used
    counts = xp.broadcast_to(used, (1, *lams.shape))
    result, status = selected(lams[None], curves, choice.at_edge, (fits[0], fits[1]), counts, path)
    return result, status, curves.faults | setting.problem.faults


def refit(data: Data, setting: ClosedForm, lams: Array, controls: Controls, plan: Plan) -> Fit:
    def some_targets(_: Array, targets: Array) -> tuple[Fit, None]:
        part = of_targets(data, targets), setting.of_targets(targets), lams[:, targets]
        return programs.solve(*part, controls, plan)[0], None

    at_once = REFIT_ELEMENTS // (len(lams) * data.X.shape[1])
    return over_targets(some_targets, even_chunks(data.n_targets, at_once))[0]


@program(
    "plan",
    work=lambda data, controls, splits, plan: work(data, controls.lams.shape[1], splits.n_folds),
)
def squared_errors(
    data: Data, controls: Controls, folds: Splits | Blocks, *, plan: Plan
) -> tuple[Outcomes, Faults]:
    """Each fold's own errors, at its own row of the (K, L) lams."""
    assert controls.lams is not None
    splits = settle(folds, data)
    lams, groups = controls.lams[..., None], summarise(data, splits)
    outcomes = ridge_outcomes(data, splits, groups, lams, controls, plan, None)
    return outcomes._replace(faults={}), outcomes.faults


def work(data: Data, n_lams: int, n_folds: int) -> Work:
    """The estimated cost, nearly all of which is in matrix products and decompositions."""
    return Work(min(data.X.shape) * n_folds * (3 * data.X.size + data.y.size * n_lams))
