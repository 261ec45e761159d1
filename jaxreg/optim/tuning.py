"""The public call that learns a penalty."""

from collections.abc import Sequence

import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxreg.arrays import Numbers, as_matrix, cast_columns, densified, is_readable
from jaxreg.frames import by_row, row_labels
from jaxreg.inputs.description import described, read_call
from jaxreg.inputs.families import Family, one_hot
from jaxreg.inputs.labels import ids_of
from jaxreg.inputs.reading import count, read_controls, read_plan
from jaxreg.inputs.records import Lams, Observed, Shrinkage, Solving
from jaxreg.inputs.reporter import report_fits
from jaxreg.optim import descent
from jaxreg.optim.descent import Search, Tuning
from jaxreg.outputs.described import Schema
from jaxreg.problem.data import Data
from jaxreg.results import Fit
from jaxreg.selection.folds import Folds, read_folds
from jaxreg.selection.measures import OF_CLASSES, Error, read_error

_LEARNABLE = ("lam", "l1_ratio", "penalty_factor")
_ADAM = optax.adam(0.1)


def tune(
    X: Numbers,
    y: Numbers,
    lam: Numbers,
    *,
    l1_ratio: ArrayLike = 1.0,
    learn: str | Sequence[str] = "lam",
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 100,
    validation: tuple[Numbers, Numbers] | None = None,
    folds: int | Folds | Numbers = 5,
    key: Array | int | None = None,
    shuffle: bool = True,
    error: Error = None,
    family: Family = "gaussian",
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    penalty_factor: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    tol: ArrayLike | None = None,
    max_iter: ArrayLike | None = None,
    init: Fit | Numbers | None = None,
    solver: str = "auto",
) -> Tuning:
    """Learn the penalty by gradient descent on held-out error, in one compiled loop.

    ``lam``, ``l1_ratio`` and ``penalty_factor`` are the starting point. While the error is
    flat, as it is above :func:`jaxreg.lam_max`, each step halves the penalty. The arguments not
    listed are those of :func:`jaxreg.elastic_net` and :func:`jaxreg.cross_validate`.

    Args:
        learn: Any of ``"lam"``, ``"l1_ratio"`` and ``"penalty_factor"``. The last learns one factor
            for each feature. The ratio moves within [0, 1], and the others on a log scale.
        optimizer: ``optax.adam(0.1)`` by default. It minimises the error, averaged over targets and
            divided by its value at the start. A new optimiser object causes a new compilation.
        steps: How many points to try.
        validation: ``(X, y)`` to measure the error on, in place of ``folds``. Its rows have
            equal weights and no offset.
    """
    observed = Observed(X, y, weights, offset, fit_intercept, family)
    shrinkage = Shrinkage("elastic_net", l1_ratio, penalty_factor, lower, upper, standardize)
    data, schema = read_call(observed, shrinkage)
    plan = read_plan(observed, shrinkage, solver=solver, max_iter=max_iter)
    learn = (learn,) if isinstance(learn, str) else tuple(learn)
    if not learn or not set(learn) <= set(_LEARNABLE):
        raise ValueError(f"learn must name some of {', '.join(_LEARNABLE)}, not {learn}")
    if isinstance(error, str) and error in (*OF_CLASSES, "concordance"):
        raise ValueError(f"error={error!r} has no gradient: use 'deviance' or 'mse'")
    search = Search(learn, optimizer or _ADAM, count("steps", steps), read_error(error, data.loss))
    held_out = (
        read_folds(folds, key, shuffle, row_labels(X, y), data)
        if validation is None
        else _read_validation(validation, data, schema)
    )
    controls = read_controls(data, schema, Lams.one(lam), Solving(tol, max_iter, init, solver))
    result, faults = descent.run(data, controls, held_out, plan=plan, search=search)
    report_fits(result, result.history.status, faults, data)
    if "penalty_factor" in learn and "penalty_factor" not in schema.given:
        schema = schema._replace(given=(*schema.given, "penalty_factor"))
    return result._replace(fit=described(result.fit, schema, data))


def _read_validation(validation: tuple[Numbers, Numbers], data: Data, schema: Schema) -> Data:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair (X, y)")
    if data.loss.joins_rows:
        raise ValueError("validation cannot hold survival times: use folds")
    if data.offset is not None:
        raise ValueError("validation has no offset: subtract it from each y, or use folds")
    X, y = validation
    y = schema.by_column("validation's y", by_row("validation's y", y, row_labels(X)))
    is_one_hot = data.y.ndim == 3 and np.ndim(y) == 2
    if schema.classes and not is_one_hot and is_readable(y):
        y = ids_of("validation", y, schema.classes)
    X, y = (densified(as_matrix("validation", part)) for part in (schema.rows(X), y))
    if data.y.ndim == 3 and y.ndim in (1, 2):
        y = one_hot(y, data.y.shape[1])[..., None]
    if X.shape[1:] != data.X.shape[1:] or y.shape != (len(X), *data.y.shape[1:]) or not len(X):
        raise ValueError(
            f"validation must have the columns of X and y, not shapes {X.shape} and {y.shape}"
        )
    X, y = (cast_columns("validation", part, data.X.dtype) for part in (X, y))
    return data._replace(X=X, y=y, weights=None)
