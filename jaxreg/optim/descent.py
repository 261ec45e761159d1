"""Gradient descent on held-out error, as one compiled loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg.backend.control import scan
from jaxreg.backend.devices import is_spread
from jaxreg.backend.programs import program
from jaxreg.faults import Faults, any_fault, fault_unless
from jaxreg.pipeline import programs
from jaxreg.pipeline.settings import Setting
from jaxreg.problem.data import Data
from jaxreg.problem.glm_form import class_columns
from jaxreg.problem.sources import Groups, shares
from jaxreg.problem.status import Status
from jaxreg.results import Fit, shaped_like
from jaxreg.selection.curves import fold_curves, summarise
from jaxreg.selection.folds import Blocks, Splits, settle
from jaxreg.selection.measures import Error
from jaxreg.selection.scores import mean_error
from jaxreg.solvers.plan import Controls, Plan


class History(NamedTuple):
    """The penalty and the error at the start of each step of :func:`tune`, along a leading axis."""

    lam: Array
    l1_ratio: Array
    penalty_factor: Array
    error: Array
    status: Array  # the highest among that step's fits


class Tuning(NamedTuple):
    """The result of :func:`tune`: the step of least error, and the history of all the steps.

    Attributes:
        fit: The fit to ``X`` and ``y`` at that step's penalty.
        converged: Whether every fit of every step converged.
    """

    lam: Array
    l1_ratio: Array
    penalty_factor: Array
    error: Array
    fit: Fit
    converged: Array
    history: History


@dataclass(frozen=True)
class Search:
    """The static options of :func:`tune`."""

    learn: tuple[str, ...]
    optimizer: optax.GradientTransformation
    steps: int
    error: Error


class _Trial(NamedTuple):
    """The held-out error at one penalty, and the fit to the training data at that penalty."""

    errors: Array  # (1, T)
    path: Fit  # a path with a single lam
    status: Array
    faults: Faults


_Evaluator = Callable[[Data, Array], _Trial]


@program("plan", "search")
def run(
    data: Data, controls: Controls, held_out: Data | Splits | Blocks, *, plan: Plan, search: Search
) -> tuple[Tuning, Faults]:
    assert controls.lams is not None
    optimizer, lam = optax.with_extra_args_support(search.optimizer), controls.lams
    n_features, n_targets = data.X.shape[1], data.n_targets
    factor = jnp.ones_like(data.l1_ratio) if data.penalty_factor is None else data.penalty_factor
    start = {
        "lam": lam,
        "l1_ratio": data.l1_ratio,
        "penalty_factor": jnp.broadcast_to(factor, n_features),
    }
    evaluate = (_validation if isinstance(held_out, Data) else _cross_validation)(
        data, controls, held_out, plan, search.error
    )

    @jax.jit  # `assess` is called in several places, and this traces it only once.
    def assess(moves: dict[str, Array]) -> tuple[Array, tuple[History, Fit, Faults]]:
        """The error at the penalty that ``moves`` gives. They are changes from ``start``."""
        now = start | {name: _moved(name, start[name], move) for name, move in moves.items()}
        changed: dict[str, Any] = {name: now[name] for name in moves if name != "lam"}
        trial = evaluate(data._replace(**changed), jnp.broadcast_to(now["lam"], (1, n_targets)))
        record = History(**now, error=jnp.mean(trial.errors), status=jnp.max(trial.status))
        return record.error, (record, trial.path[0], trial.faults)

    def step(state: tuple, number: Array) -> tuple[tuple, tuple[History, Faults]]:
        moves, optimizer_state, first_error, best = state
        (error, (record, fit, faults)), slope = jax.value_and_grad(assess, has_aux=True)(moves)
        # Dividing by the first error makes the steps independent of the units of y.
        first_error = jnp.where((number == 0) & (error != 0), jnp.abs(error), first_error)
        slope = jax.tree.map(lambda part: part / first_error, slope)
        updates, updated_state = optimizer.update(
            slope,
            optimizer_state,
            moves,
            value=error / first_error,
            grad=slope,
            value_fn=lambda m: assess(m)[0] / first_error,
        )
        # Above lam_max the model is empty and the gradient is 0, so no optimiser would move. In
        # that case, weaken the penalty and leave the optimiser's state as it was.
        is_flat = jnp.all(jnp.array([jnp.all(part == 0) for part in slope.values()]))
        weaker = _halve_l1_term(moves, record)
        moves, optimizer_state = jax.tree.map(
            partial(jnp.where, is_flat),
            (weaker, optimizer_state),
            (dict(optax.apply_updates(moves, updates)), updated_state),
        )
        # Each target can have its own lam, whose gradient can be 0 while the others' are not.
        if "lam" in moves:
            moves["lam"] = jnp.where(slope["lam"] == 0, weaker["lam"], moves["lam"])
        if "l1_ratio" in moves:
            moves["l1_ratio"] = jnp.clip(moves["l1_ratio"], -data.l1_ratio, 1 - data.l1_ratio)
        better = (number == 0) | (error < best[0].error)
        best = jax.tree.map(partial(jnp.where, better), (record, fit), best)
        return (moves, optimizer_state, first_error, best), (record, faults)

    moves = {name: jnp.zeros_like(start[name]) for name in search.learn}
    blank = jax.tree.map(jnp.zeros_like, assess.eval_shape(moves)[1][:2])
    first = moves, optimizer.init(moves), jnp.ones_like(data.l1_ratio), blank
    (*_, (record, fit)), (history, faults) = scan(step, first, jnp.arange(search.steps))
    faults = jax.tree.map(lambda found: found[0], faults)
    if "lam" in search.learn:
        can_move = jnp.any(lam != 0)
        faults |= fault_unless(4, "lam must be above 0 to be learned on a log scale", can_move)
        status = jnp.where(can_move, history.status, Status.INVALID_INPUT)
        history = history._replace(status=status.astype(jnp.int32))
    converged = jnp.all(history.status == Status.CONVERGED)
    lam, ratio, factor, error, _ = record
    result = Tuning(lam, ratio, factor, error, shaped_like(data.y, fit), converged, history)
    return result, faults


def _moved(name: str, start: Array, move: Array) -> Array:
    """The value that results from a ``move`` away from ``start``.

    ``l1_ratio`` moves on a linear scale and is clipped to [0, 1]. ``lam`` and ``penalty_factor``
    move on a log scale, so values of 0 and infinity never change.
    """
    if name == "l1_ratio":
        ratio, allowed = start + move, (start >= 0) & (start <= 1)
        return jnp.where(allowed & (ratio > 1), 1, jnp.where(allowed & (ratio < 0), 0, ratio))
    finite = jnp.isfinite(start)
    return jnp.where(finite, jnp.where(finite, start, 0) * jnp.exp(move), start)


def _halve_l1_term(moves: dict[str, Array], now: History) -> dict[str, Array]:
    """New moves that halve the L1 term, by changing one of the quantities that are learned."""
    for name in "lam", "penalty_factor":
        if name in moves:
            return moves | {name: moves[name] - math.log(2)}
    return {"l1_ratio": moves["l1_ratio"] - now.l1_ratio / 2}


def _cross_validation(
    data: Data, controls: Controls, folds: Any, plan: Plan, error: Error
) -> _Evaluator:
    """A function from the data and a lam to the cross-validated error."""
    splits = settle(folds, data)
    groups = summarise(data, splits)

    def evaluate(data: Data, lams: Array) -> _Trial:
        curves, whole = fold_curves(data, splits, groups, lams, controls, plan, error)
        status = jnp.maximum(curves.fold_status.max(axis=0), whole.status)
        return _Trial(curves.mean, whole, status, curves.faults)

    return evaluate


def _validation(data: Data, controls: Controls, held: Any, plan: Plan, error: Error) -> _Evaluator:
    """A function from the data and a lam to the error on the validation rows ``held``."""
    n_rows, n_features = data.X.shape
    rows, source = jnp.arange(n_rows)[None, :], None
    if n_rows >= n_features and data.is_least_squares and not is_spread(data.X):
        # One Gram matrix serves every step.
        source = Groups.of(lax.stop_gradient(data).rows, rows, rows >= 0)
    finite = jnp.all(jnp.isfinite(held.X)) & jnp.all(jnp.isfinite(held.y))
    held_faults = fault_unless(2, "validation holds NaN or infinity", finite)
    Y = class_columns(held)[0]
    has_bad_label = any_fault(held.loss.stray_labels(Y), Y.shape[-1:])
    held_faults |= fault_unless(
        3, "validation holds a y that this family does not take", ~has_bad_label
    )
    finite &= ~jnp.any(has_bad_label)

    def evaluate(data: Data, lams: Array) -> _Trial:
        setting = Setting.of(data, plan, source)
        path, faults = programs.solve(data, setting, lams, controls, plan)
        weight = shares(held.row_weights)
        rows = weight, held.X, *held.target_columns
        errors = mean_error(error, data.loss, path, setting.problem, *rows)
        status = jnp.where(finite, path.status, Status.INVALID_INPUT).astype(jnp.int32)
        return _Trial(errors, path, status, faults | held_faults)

    return evaluate
