"""Cross-validation as one program.

Each pair of a ratio and a target is one column of a multi-target path, so that all the pairs share
their matrix products.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import even_chunks
from jaxreg.backend.programs import NEEDS_JAX, Work, program
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.faults import Faults
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.pipeline.targets import CHUNK_ELEMENTS, controls_of, of_targets, over_targets
from jaxreg.problem.data import Data
from jaxreg.results import Fit, shaped_like
from jaxreg.selection import ridge_sweep
from jaxreg.selection.choice import choose
from jaxreg.selection.curves import (
    Curves,
    by_ratio,
    fold_curves,
    keeps_path,
    selected,
    summarise,
    without_missing_optima,
)
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.selection.measures import Error
from jaxreg.selection.progress import progress_bar
from jaxreg.selection.relaxed import share_faults
from jaxreg.selection.results import CrossValidation
from jaxreg.solvers.plan import Controls, Plan

Outcome = tuple[CrossValidation, Array, Faults]
_BY_RATIO = "lams", "mean", "se", "fold_error", "n_nonzero"


@dataclass(frozen=True)
class Sweep:
    """The static options of cross-validation."""

    error: Error
    chunk_size: int | None  # paths at once: folds times ratios times targets
    progress: bool
    predicts: bool
    relaxes: bool

    def in_closed_form(self, data: Data, plan: Plan) -> np.ndarray:
        """For each ratio, whether ridge's closed form can score the folds.

        The closed form computes no coefficients in the folds. It therefore cannot be used to keep
        predictions, to relax, or with a sparse X.
        """
        is_plain = not (self.predicts or self.relaxes or is_sparse(data.X))
        return np.array(plan.known_ridge) & (plan.allows_closed_form(data) and is_plain)


def _work(
    data: Data, controls: Controls, folds: Splits | Blocks, _: Any, plan: Plan, sweep: Sweep
) -> Work:
    if callable(sweep.error):
        return NEEDS_JAX
    n_lams, n_fits = controls.count_lams(plan), folds.n_folds + 1
    if (closed := sweep.in_closed_form(data, plan)).all():
        return ridge_sweep.work(data, n_lams, n_fits)
    return plan.work(data, n_lams, n_fits * int(np.sum(~closed)))


def _widens(data: Data, *_: Any, plan: Plan, sweep: Sweep) -> bool:
    return programs.widens(data, plan=plan)


@program("plan", "sweep", work=_work, widens=_widens)
def run(
    data: Data,
    controls: Controls,
    folds: Splits | Blocks,
    shares: Array | None,
    *,
    plan: Plan,
    sweep: Sweep,
) -> tuple[CrossValidation, Array, Faults]:
    """The result, the status of each fit that it rests on, and the faults."""
    splits, ratios, closed = (
        settle(folds, data),
        xp.atleast_1d(data.l1_ratio),
        sweep.in_closed_form(data, plan),
    )
    parts = []
    if closed.any():
        parts.append(
            _of_ridge(
                data._replace(l1_ratio=ratios[closed.argmax()]), controls, splits, plan, sweep
            )
        )
    if not closed.all():
        rest = replace(plan, may_be_ridge=plan.may_be_ridge and not closed.any())
        parts.append(_of_paths(data, controls, splits, ratios[~closed], shares, rest, sweep))
    result, status, faults = parts[0] if len(parts) == 1 else _join_results(*parts)
    # The curves were computed with any closed-form ridge first. Restore the caller's order.
    places = np.where(closed, 0, closed.any() + np.cumsum(~closed) - 1).reshape(data.l1_ratio.shape)
    if shares is not None:
        firsts = len(closed) * np.arange(shares.size).reshape(shares.shape)
        places, faults = np.add.outer(firsts, places), faults | share_faults(shares)
    result = replace(
        result,
        **{
            name: getattr(result, name)[places]
            for name in _BY_RATIO + ("predictions",) * sweep.predicts
        },
    )
    return shaped_like(data.y, result), status, faults


def _of_ridge(data: Data, controls: Controls, splits: Splits, plan: Plan, sweep: Sweep) -> Outcome:
    """Cross-validate ridge in closed form."""
    plan = replace(plan, form=plan.form._replace(kind="ridge"))
    chunks = even_chunks(data.n_targets, 1 if data.has_own_options else data.n_targets)
    keeps = keeps_path(data, controls.count_lams(plan))
    advance = progress_bar(len(chunks) * splits.n_folds) if sweep.progress else lambda step: None

    def some_targets(number: Array, targets: Array) -> tuple[tuple[CrossValidation, Array], Faults]:
        def tick(fold: Array) -> None:
            advance(number * splits.n_folds + fold)

        part = of_targets(data, targets) if data.has_own_options else data
        own = controls_of(data, controls._replace(init=None), targets)
        result, status, faults = ridge_sweep.run(
            part, own, splits, plan, sweep.error, sweep.chunk_size, tick, keeps
        )
        return (result, status), faults

    (result, status), faults = over_targets(some_targets, chunks)
    return result, status, faults


def _of_paths(
    data: Data,
    controls: Controls,
    splits: Splits,
    ratios: Array,
    shares: Array | None,
    plan: Plan,
    sweep: Sweep,
) -> Outcome:
    """Cross-validate by fitting a path in each fold, for each of ``ratios``."""
    n_targets, n_lams = data.n_targets, controls.count_lams(plan)
    paths = sweep.chunk_size or _default_chunk_size(data, n_lams, len(ratios) * n_targets, plan)
    chunks = even_chunks(n_targets, 1 if data.has_own_options else paths // len(ratios))
    folds_at_once = max(paths // (len(ratios) * n_targets), 1) if len(chunks) == 1 else 1
    n_steps = len(even_chunks(splits.n_folds + 1, folds_at_once))
    advance = progress_bar(len(chunks) * n_steps) if sweep.progress else lambda step: None

    def some_targets(number: Array, targets: Array) -> tuple[tuple[CrossValidation, Array], Faults]:
        def tick(step: Array) -> None:
            advance(number * n_steps + step)

        columns = xp.tile(targets, len(ratios))
        part, own = of_targets(data, columns), controls_of(data, controls, columns)
        part = part._replace(l1_ratio=xp.repeat(ratios, len(targets)))
        groups = summarise(part, splits)
        lams = programs.choose_lams(part, Setting.of(part, plan, groups), own, plan)
        curves, whole = fold_curves(
            part,
            splits,
            groups,
            lams,
            own,
            plan,
            sweep.error,
            folds_at_once,
            tick,
            sweep.predicts,
            shares,
        )
        if shares is not None:
            curves = without_missing_optima(curves, whole.status)
        n_curves = len(ratios) * (1 if shares is None else shares.size)
        return _select(curves, whole, n_curves, keeps_path(data, n_lams)), curves.faults

    (result, status), faults = over_targets(some_targets, chunks)
    return result, status, faults


def _join_results(first: Outcome, second: Outcome) -> Outcome:
    """Join two results' curves, and keep for each target the fits of the one with less error."""
    results, status = (first[0], second[0]), xp.vstack([first[1], second[1]])
    curves: dict[str, Any] = {
        name: xp.concatenate([getattr(r, name) for r in results]) for name in _BY_RATIO
    }
    wins = choose(curves["lams"], curves["mean"], curves["se"]).ratio < len(first[0].lams)
    fit, fit_1se, at_edge, path = jax.tree.map(
        lambda a, b: xp.where(xp.broadcast_to(wins, a.shape), a, b),
        *((r.fit, r.fit_1se, r.at_edge, r.path) for r in results),
    )
    faults = first[2] | second[2]
    faults |= {
        name: xp.any(first[2][name]) | second[2][name] for name in first[2].keys() & second[2]
    }
    worst = xp.max(status, axis=0)
    return (
        CrossValidation(
            fit=fit, fit_1se=fit_1se, at_edge=at_edge, status=worst, path=path, **curves
        ),
        status,
        faults,
    )


def _default_chunk_size(data: Data, n_lams: int, per_fold: int, plan: Plan) -> int:
    n_rows, n_features = data.X.shape
    # With other losses, each fold needs a copy of X, and each lane needs its own predictions.
    if not data.is_least_squares:
        per_path = n_lams * max(n_rows, n_features) * (data.y.size // n_rows // data.n_targets)
        return min(max(CHUNK_ELEMENTS // per_path, 1), per_fold)
    paths = max(CHUNK_ELEMENTS // (n_lams * n_features), 1)
    # Folds that are solved together each need a design, which when wide is a copy of X.
    batched = plan.schedule.lockstep and n_rows >= n_features and not is_sparse(data.X)
    return min(paths, per_fold * (max(CHUNK_ELEMENTS // n_features**2, 1) if batched else 1))


def _select(
    curves: Curves, whole: Fit, n_ratios: int, keeps: bool
) -> tuple[CrossValidation, Array]:
    lams, mean, se = (by_ratio(a, n_ratios) for a in (whole.lam, curves.mean, curves.se))
    choice, n_targets = choose(lams, mean, se), lams.shape[-1]
    columns = choice.ratio * n_targets + xp.arange(n_targets)

    def at(index: Array) -> Fit:
        return jax.tree.map(lambda a: xp.moveaxis(a[index, ..., columns], 0, -1), whole)

    used = whole.coef.reshape(*whole.coef.shape[:2], -1, whole.coef.shape[-1]) != 0
    counts = by_ratio(xp.sum(xp.any(used, axis=2), axis=1), n_ratios)
    fits = at(choice.lams[0]), at(choice.lams[1])
    path = jax.tree.map(lambda a: a[..., columns], whole) if keeps else None
    return selected(lams, curves, choice.at_edge, fits, counts, path)
