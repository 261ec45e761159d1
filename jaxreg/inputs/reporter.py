"""The one place that turns faults into errors, and statuses into warnings."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import is_traced
from jaxreg.backend.programs import setting
from jaxreg.faults import Faults
from jaxreg.inputs.diagnosis import extreme_cells, place_of_fault, runaway_column
from jaxreg.notices import warn
from jaxreg.problem.data import Data
from jaxreg.problem.status import ConvergenceWarning, Status

_quiet = ContextVar("quiet", default=False)
_FIT_ADVICE = {
    Status.MAX_ITER: "reached max_iter: raise it, or use solver='auto'",
    Status.STALLED: "stalled on rounding error: {wider}centre and standardize X, "
    "or raise tol or lam",
    Status.NO_OPTIMUM: "have no optimum, as when unpenalised features separate the classes or "
    "the zero counts: use a lam and a penalty_factor above 0, and no penalty that levels off",
}


def report(
    result: Any,
    faults: Faults,
    data: Data | None = None,
    advice: Mapping[Status, str] | None = None,
) -> None:
    """Outside any transform, raise for invalid input, and warn of a status that has ``advice``."""
    if is_traced((result, faults)):
        return
    for ranked_message, flag in sorted(jax.device_get(faults).items()):
        if (found := np.asarray(flag)).any():
            message = ranked_message.partition(" ")[2]
            raise ValueError(message + (place_of_fault(message, found, data) if data else ""))
    for status, text in (advice or {}).items():
        if np.any(jax.device_get(result.status) == status):
            warn(f"Not converged: {text}.", ConvergenceWarning)


def report_fits(
    result: Any, status: Array, faults: Faults, data: Data, names: Sequence | None = None
) -> None:
    """:func:`report` for the fits behind a result, which have each ``status``.

    ``names`` are those of the columns.
    """
    if is_traced(result) or not (codes := np.asarray(jax.device_get(status))).any():
        return
    report(result, faults, data)
    if _quiet.get():
        return
    wider = "use float64, " * (data.X.dtype == np.float32)
    causes = "; ".join(
        f"{np.sum(codes == cause)} of {codes.size} fits {advice.format(wider=wider)}"
        for cause, advice in _FIT_ADVICE.items()
        if np.any(codes == cause)
    )
    places = extreme_cells(data) if np.any(codes == Status.STALLED) else ""
    places += runaway_column(getattr(result, "fit", result), data, names)
    message = f"Not converged: {causes}.{places} See .converged and .gap on the result."
    warn(message, ConvergenceWarning)


def quietly() -> Any:
    """Within this the caller reports convergence. A filter would not be safe among threads."""
    return setting(_quiet, True)
