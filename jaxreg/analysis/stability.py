"""Stability selection (Meinshausen and Bühlmann, 2010)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import Array

from jaxreg import single_target
from jaxreg.arrays import Numbers
from jaxreg.backend.control import map_in_chunks
from jaxreg.backend.programs import Work, program
from jaxreg.backend.randomness import random_bits
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import is_at_once, xp
from jaxreg.faults import Faults
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.families import Family
from jaxreg.inputs.reading import count, is_known_to_be, read_controls, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report_fits
from jaxreg.outputs.described import pytree
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.pipeline import programs
from jaxreg.pipeline.targets import CHUNK_ELEMENTS
from jaxreg.problem.data import Data
from jaxreg.results import Fit
from jaxreg.selection.folds import classes_to_balance, read_key
from jaxreg.single_target import Outcome
from jaxreg.solvers.plan import Controls, Plan

_N_LAMS = 12
# The pilot is a path on the first subsample. It shows how far down the grid of lams must go.
_PILOT = Lams(None, 50, 1e-6)
# The pilot's iteration limit at each lam. Fits with far more than `max_features` features are not
# used, so they need not converge.
_PILOT_STEPS = 200
# The grid ends at this fraction of the lam at which the pilot exceeds `max_features`, so that most
# subsamples reach that limit too.
_BEYOND_PILOT = 0.85


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class StabilitySelection(Outcome):
    """The result of :func:`stability_selection`, as a pytree.

    Attributes:
        frequency: ``(p,)``: the share of the subsamples that chose each feature.
        selected: ``(p,)``: whether that is at least ``threshold``.
        threshold: As it was given.
        mean_chosen: The mean number of penalised features that a subsample chose.
        false_selections: A bound on the expected number of irrelevant features among the selected.
    """

    frequency: Array
    selected: Array
    threshold: Array
    mean_chosen: Array
    false_selections: Array

    @property
    def _n_features(self) -> int:
        return len(self.frequency)

    def _table(self, names: list[str]) -> Table:
        frequency = np.asarray(self.frequency)
        order = np.argsort(-frequency, kind="stable")[: np.count_nonzero(frequency)]
        columns = {"frequency": frequency[order], "selected": np.asarray(self.selected)[order]}
        note = (
            f"At a threshold of {float(self.threshold):g}, at most "
            f"{float(self.false_selections):.2g} false selections are expected."
        )
        return of_columns([names[j] for j in order], columns, note)


def stability_selection(
    X: Numbers,
    y: Numbers,
    *,
    key: Array | int,
    n_subsamples: int = 100,
    threshold: float = 0.75,
    max_features: int | None = None,
    l1_ratio: Numbers = 1.0,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = True,
) -> StabilitySelection:
    """How often the lasso chooses each feature, over random halves of the rows.

    A path is fitted to each half, on one grid of lams. The half chooses every feature that has
    entered its path, up to the last lam at which those number at most ``max_features``.

    If the halves choose ``q`` of ``p`` penalised features on average, at most
    ``q^2 / ((2 threshold - 1) p)`` false selections are expected. That bound assumes that all the
    irrelevant features are equally likely to be chosen.

    The arguments that are not listed below are those of :func:`elastic_net`.

    ```python
    stable = jaxreg.stability_selection(X, y, key=0, max_features=3)
    print(stable.selected, stable.false_selections)
    ```

    Args:
        key: An integer or a ``jax.random`` key, which draws the halves. They are stratified by
            class or by event.
        threshold: The least frequency that selects a feature, above 0.5 and at most 1.
        max_features: The most penalised features that a half may choose. By default the largest
            number for which the bound on false selections is at most 1.
    """
    if not 0.5 < threshold <= 1:
        raise ValueError(f"threshold must be above 0.5 and at most 1, not {threshold!r}")
    observed = Observed(X, y, weights, offset, fit_intercept, family)
    kind: Any = "lasso" if is_known_to_be(l1_ratio, 1) else "elastic_net"
    shrinkage = Shrinkage(kind, l1_ratio, penalty_factor, standardize=standardize)
    data, schema = read_call(observed, shrinkage, keeps_sparse=True)
    if schema.encoding and fit_intercept:
        # Two levels' indicators mirror each other, and would count as two features.
        columns = (
            c._replace(has_reference=c.has_reference or len(c.levels or ()) == 2)
            for c in schema.encoding
        )
        observed = observed._replace(names=schema._replace(encoding=tuple(columns)))
        data, schema = read_call(observed, shrinkage, keeps_sparse=True)
    single_target.require_one_target(data)
    plan = read_plan(observed, shrinkage, _PILOT)
    if plan.form.kind == "ridge":
        raise ValueError("l1_ratio must be above 0, since ridge chooses every feature")
    result, status, faults = _run(
        data,
        read_controls(data, schema, _PILOT, Solving()),
        read_key(key),
        plan=replace(plan, may_be_ridge=False),
        n_subsamples=count("n_subsamples", n_subsamples),
        threshold=float(threshold),
        max_features=None if max_features is None else count("max_features", max_features),
    )
    report_fits(result, status, faults, data)
    return described(result, schema, data)


def _work(data: Data, *_: Any, plan: Plan, n_subsamples: int, **__: Any) -> Work:
    return plan.work(data, _N_LAMS, n_subsamples)


@program("plan", "n_subsamples", "threshold", "max_features", work=_work)
def _run(
    data: Data,
    controls: Controls,
    key: Array,
    *,
    plan: Plan,
    n_subsamples: int,
    threshold: float,
    max_features: int | None,
) -> tuple[StabilitySelection, Array, Faults]:
    n_features, factor = (
        data.X.shape[1],
        1.0 if data.penalty_factor is None else data.penalty_factor,
    )
    is_penalised = xp.broadcast_to((factor > 0) & xp.isfinite(factor), (n_features,))
    n_penalised = xp.maximum(xp.sum(is_penalised), 1)
    limit = (
        xp.maximum(xp.sqrt((2 * threshold - 1) * n_penalised), 1)
        if max_features is None
        else max_features
    )
    halves = _subsample_masks(data, key, n_subsamples)

    def entered(path: Fit) -> tuple[Array, Array]:
        """The features that have entered by each lam, and whether those are within the limit."""
        is_used = xp.any(path.coef.reshape(len(path.coef), n_features, -1) != 0, axis=2)
        so_far = xp.cumsum(is_used, axis=0) > 0
        return so_far, xp.sum(so_far & is_penalised[None, :], axis=1) <= limit

    def choose(half: Array) -> tuple[Array, Array, Faults]:
        path, faults = programs.fit(_subsample(data, half), controls, plan=plan)
        so_far, is_within = entered(path)
        status = xp.max(xp.where(is_within, path.status, 0))
        return xp.any(so_far & is_within[:, None], axis=0), status, faults

    pilot_controls = controls._replace(max_iter=xp.asarray(_PILOT_STEPS, xp.int32))
    pilot, _ = programs.fit(_subsample(data, halves[0]), pilot_controls, plan=plan)
    last = xp.minimum(xp.sum(entered(pilot)[1]), len(pilot.lam) - 1)
    span = pilot.lam[last] / pilot.lam[0]
    # The lams are closest together at the end, where the halves reach their limit.
    powers = 1 - xp.linspace(1, 0, _N_LAMS, dtype=pilot.lam.dtype) ** 1.5
    controls = controls._replace(lams=pilot.lam[0] * (_BEYOND_PILOT * span) ** powers)

    chosen, status, each = map_in_chunks(
        lambda number: choose(halves[number]), n_subsamples, CHUNK_ELEMENTS // data.X.size
    )
    faults = {name: xp.any(flags) for name, flags in each.items()}
    frequency = xp.mean(chosen.astype(data.X.dtype), axis=0)
    mean_chosen = xp.sum(frequency * is_penalised)
    result = StabilitySelection(
        status=xp.max(status).astype(xp.int32),
        frequency=frequency,
        # The small allowance keeps a frequency that equals the threshold from failing by rounding.
        selected=frequency >= threshold - 1 / (4 * n_subsamples**2),
        threshold=xp.asarray(threshold, data.X.dtype),
        mean_chosen=mean_chosen,
        false_selections=(mean_chosen**2 / (2 * threshold - 1) / n_penalised).astype(data.X.dtype),
    )
    return result, status, faults


def _subsample_masks(data: Data, key: Array, n_subsamples: int) -> Array:
    """A mask of rows for each subsample: every second row, in a random order within each class."""
    n_rows, classes = len(data.X), classes_to_balance(data)
    classes = xp.zeros(n_rows, int) if classes is None else classes.astype(int)
    noise = random_bits(key, n_subsamples * n_rows).reshape(n_subsamples, n_rows)
    keys = xp.broadcast_arrays(noise, classes[None, :], ~data.is_counted[None, :])
    return xp.argsort(xp.lexsort(keys, axis=1), axis=1) % 2 == 1


def _subsample(data: Data, half: Array) -> Data:
    """The data for one subsample.

    The other rows are dropped where possible, and otherwise get a weight of 0. They cannot be
    dropped in a compiled program, whose shapes are fixed, nor from a sparse X or survival times.
    """
    if not is_at_once() or is_sparse(data.X) or data.loss.joins_rows:
        return data._replace(weights=data.row_weights * half)
    rows = {name: getattr(data, name) for name in ("X", "y", "weights", "offset")}
    return data._replace(**{name: a[half] for name, a in rows.items() if a is not None and a.ndim})
