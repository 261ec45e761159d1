"""A Cox model's baseline hazard, and the survival curves that it gives new rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, cast

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import Numbers, as_matrix, as_numbers, is_traced
from jaxreg.backend.programs import running, without_compiling
from jaxreg.categories import as_text
from jaxreg.faults import Faults
from jaxreg.frames import Names, by_row, is_frame, listed, row_labels
from jaxreg.inputs.description import in_row_order
from jaxreg.inputs.families import as_cox
from jaxreg.inputs.limits import refuse_huge
from jaxreg.inputs.reading import read_data
from jaxreg.inputs.recalling import ROW_OPTIONS, family_of, require_given
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.inputs.survival import survival_table
from jaxreg.losses.cox import Cox, Survival
from jaxreg.outputs.described import Described, Schema, pytree
from jaxreg.problem.data import Data, option_faults
from jaxreg.results import Fit, chosen_fit


class SurvivalCurves(NamedTuple):
    """The result of :func:`survival_curves`.

    Attributes:
        times: ``(K,)``.
        survival: ``(*batch, m, K)``: each new row's chance of no event up to and at each time.
    """

    times: np.ndarray
    survival: np.ndarray


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class BaselineHazard(Described):
    """The result of :func:`baseline_hazard`.

    It keeps nothing of the training rows except the distinct times at which events happened.

    Attributes:
        fit: The Cox fit or path.
        times: ``(E,)``: the event times, in order within each stratum.
        stratum: ``(E,)``: each time's place in ``strata``, or 0 if there are none.
        log_cumulative: ``(*batch, E)``: the logarithm of the cumulative hazard at each time, for a
            row whose risk is 1.
        strata: The strata's labels as text, or None.
    """

    fit: Fit
    times: Array
    stratum: Array
    log_cumulative: Array
    strata: Names | None = field(default=None, metadata={"static": True})

    def survival(
        self,
        X_new: Numbers,
        times: Numbers,
        *,
        offset: Numbers | None = None,
        strata: Numbers | None = None,
        unseen: str = "error",
    ) -> np.ndarray:
        """``(*batch, m, K)``: each new row's chance of no event up to and at each time.

        Args:
            offset: The new rows' offsets, if the fit had one.
            strata: The new rows' strata, if the fit had any.
            unseen: As in :meth:`Fit.predict`.
        """
        return self.curves(X_new, times, offset=offset, strata=strata, unseen=unseen).survival

    def curves(
        self,
        X_new: Numbers,
        times: Numbers | None = None,
        *,
        offset: Numbers | None = None,
        strata: Numbers | None = None,
        unseen: str = "error",
    ) -> SurvivalCurves:
        """:meth:`survival` together with the times, which are by default those of the events."""
        if is_traced((self, X_new)):
            raise ValueError("survival curves can be made only outside jit, vmap and grad")
        times = np.unique(self.times) if times is None else np.ravel(as_numbers("times", times))
        if np.isnan(times).any():
            raise ValueError("times holds NaN")
        rows = row_labels(X_new) if is_frame(X_new) else None
        X_new = as_matrix("X_new", self.schema.rows(X_new, unseen))
        cells = np.size(self.fit.intercept) * int(np.prod(X_new.shape[:-1])) * len(times)
        refuse_huge("the curves", cells, "pass fewer times, or fewer rows at once")
        predictor = _predictor(self.fit, X_new, by_row("offset", offset, rows))
        eta = predictor.reshape(np.size(self.fit.intercept), -1)
        wanted = self._stratum_numbers(by_row("strata", strata, rows), eta.shape[1])
        stratum, event_times = np.asarray(self.stratum), np.asarray(self.times)
        cumulative = np.reshape(self.log_cumulative, (len(eta), -1))
        curves, order = np.empty((*eta.shape, len(times))), np.argsort(wanted, kind="stable")
        numbers, firsts = np.unique(wanted[order], return_index=True)
        for number, members in zip(numbers, np.split(order, firsts[1:]), strict=False):
            own = slice(*np.searchsorted(stratum, [number, number + 1]))
            steps = np.pad(cumulative[:, own], ((0, 0), (1, 0)), constant_values=-np.inf)
            baseline = steps[:, np.searchsorted(event_times[own], times, "right")]
            with np.errstate(over="ignore"):
                curves[:, members] = np.exp(-np.exp(eta[:, members, None] + baseline[:, None]))
        return SurvivalCurves(times, curves.reshape(*predictor.shape, len(times)))

    def with_schema(self, schema: Schema) -> Self:
        return replace(self, schema=schema, fit=self.fit.with_schema(schema))

    def _stratum_numbers(self, given: Numbers | None, n_rows: int) -> np.ndarray:
        if (self.strata is None) != (given is None):
            raise ValueError("the new rows' strata are needed if the fit had any, and only then")
        if self.strata is None:
            return np.zeros(n_rows, int)
        numbers = {label: number for number, label in enumerate(self.strata)}
        wanted = np.broadcast_to(np.asarray(given), n_rows).astype(object).tolist()
        if unknown := [label for label in dict.fromkeys(wanted) if as_text(label) not in numbers]:
            raise ValueError(
                f"the new rows' strata have labels that were not fitted: {listed(unknown)}"
            )
        return np.array([numbers[as_text(label)] for label in wanted], int)

    def __repr__(self) -> str:
        return f"BaselineHazard(times={np.shape(self.times)}, fit={self.fit!r})"


def baseline_hazard(
    X: Numbers,
    y: Numbers,
    fit: Any,
    *,
    family: str | Cox = "cox",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
) -> BaselineHazard:
    """A Cox model that gives survival curves without its training rows, and can be saved.

    The hazard is estimated in NumPy's float64, by the fit's rule for ties. Pass ``X`` and ``y`` as
    they were fitted, with any ``weights``, ``offset`` and ``family=Cox(strata=...)``. It is an
    error to leave out one of these if the fit had it.

    Args:
        fit: A Cox fit, path or cross-validation.
    """
    fit = chosen_fit(fit)
    if not isinstance(fit, Fit) or fit.family != "cox" or as_cox(family) is None:
        raise ValueError("a baseline hazard needs a Fit of family='cox', and that family")
    if is_traced((X, y, fit)):
        raise ValueError("a baseline hazard can be made only outside jit, vmap and grad")
    observed = in_row_order(Observed(X, y, weights, offset, True, family_of(fit, family)))
    require_given(fit.schema, observed, Shrinkage(), ROW_OPTIONS)
    table = np.asarray(survival_table(observed.y), float)
    X = jax.device_get(as_matrix("X", fit.schema.rows(X)))
    with running("at-once"), jax.ensure_compile_time_eval():
        data = jax.device_get(
            read_data(observed._replace(X=X, y=table), Shrinkage(), keeps_sparse=True)
        )
        eta = _predictor(fit, data.X, data.offset).reshape(-1, len(table))
        (jump, top), faults = without_compiling(_hazard_jumps, data, eta.T)
    report(None, faults, data)

    labels, stratum = None, np.zeros(len(table), int)
    if (strata := cast(Cox, observed.family).strata) is not None:
        distinct, stratum = np.unique(np.asarray(strata), return_inverse=True)
        labels = tuple(map(as_text, distinct.astype(object).tolist()))
    events = np.flatnonzero(table[:, -1] * (1 if data.weights is None else data.weights) > 0)
    events = events[np.lexsort((table[events, -2], stratum[events]))]
    times, stratum = table[events, -2], stratum[events]
    by_stratum = np.split(jump[events], np.flatnonzero(np.diff(stratum)) + 1)
    cumulative = np.concatenate([np.cumsum(part, axis=0) for part in by_stratum])
    is_last_of_ties = np.append((times[1:] != times[:-1]) | (stratum[1:] != stratum[:-1]), True)
    logs = (np.log(cumulative[is_last_of_ties]) - top).T.reshape(*fit.lam.shape, -1)
    arrays: Any = times[is_last_of_ties], stratum[is_last_of_ties], logs
    model = BaselineHazard(jax.device_get(fit), *arrays, labels)  # type: ignore[call-arg, arg-type]
    return model.with_schema(fit.schema)._with_spread(fit._feature_sd)


def survival_curves(
    X: Numbers,
    y: Numbers,
    fit: Any,
    X_new: Numbers,
    times: Numbers | None = None,
    *,
    family: str | Cox = "cox",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    new_offset: Numbers | None = None,
    new_strata: Numbers | None = None,
) -> SurvivalCurves:
    """:func:`baseline_hazard` and then :meth:`BaselineHazard.curves`, in one call.

    Args:
        times: By default those of the events.
        new_offset: The new rows' offsets.
        new_strata: The new rows' strata, if the fit had any.
    """
    model = baseline_hazard(X, y, fit, family=family, weights=weights, offset=offset)
    if "offset" in model.schema.given and new_offset is None:
        raise ValueError(
            "this fit has an offset: pass new_offset=, or 0 to leave it out on purpose"
        )
    if (model.strata is None) != (new_strata is None):
        raise ValueError("new_strata is needed if the family has strata, and only then")
    return model.curves(X_new, times, offset=new_offset, strata=new_strata)


def _predictor(fit: Fit, X: Any, offset: Any) -> np.ndarray:
    """The linear predictor, computed in NumPy's float64."""
    fit, X = jax.device_get((fit, X))
    fit = replace(fit, coef=fit.coef.astype(float), intercept=fit.intercept.astype(float))
    with running("at-once"), jax.ensure_compile_time_eval():
        return np.asarray(fit.predict(X, offset=offset, linear=True))


def _hazard_jumps(data: Data, eta: Array) -> tuple[tuple[Array, Array], Faults]:
    """The jump in the cumulative hazard at each row's stop time, with its scale and the faults.

    To avoid overflow, the jumps are those of a row with the largest linear predictor. That
    predictor is returned with them.
    """
    loss, y = cast(Survival, data.loss_on_rows), data.y[:, None, None]
    at, faults = loss.hazards(eta[:, None]), loss.faults(y, data.row_weights, y)
    return (at.unsorted(at.jump)[:, 0], at.top), faults | option_faults(data)
