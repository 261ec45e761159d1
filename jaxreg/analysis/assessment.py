"""Scores a fit or a path on rows that it has not seen."""

from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxreg import arrays
from jaxreg.arrays import Numbers, is_readable
from jaxreg.backend.programs import NEEDS_JAX, Work, program, without_compiling
from jaxreg.backend.reductions import row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, any_fault, fault_where, nan_where
from jaxreg.inputs.description import in_row_order
from jaxreg.inputs.families import Family
from jaxreg.inputs.labels import ids_of
from jaxreg.inputs.reading import read_data
from jaxreg.inputs.recalling import family_of, loss_faults, require_given
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.inputs.reporter import report
from jaxreg.losses.cox import Survival
from jaxreg.losses.quantile import Quantile
from jaxreg.penalties.groups import MultiTask
from jaxreg.pipeline.targets import of_targets
from jaxreg.problem.data import Data, option_faults
from jaxreg.problem.sources import shares
from jaxreg.results import Fit, required_fit
from jaxreg.selection.concordance import discordance
from jaxreg.selection.measures import one_less_auc
from jaxreg.selection.scores import row_errors, with_classes


def assess(
    fit: Any,
    X: Numbers,
    y: Numbers,
    *,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    family: Family | None = None,
    unseen: str = "error",
) -> dict[str, Array]:
    """Every measure that suits the fit's loss, on these rows. Each is shaped like the fit's lam.

    ```python
    path = jaxreg.lasso_path(X[:300], y[:300])
    print(jaxreg.assess(path, X[300:], y[300:])["r2"].max())
    ```

    | Loss | Measures besides ``deviance`` and ``deviance_explained`` |
    |---|---|
    | Squared | ``mse``, ``mae``, ``r2`` |
    | Logistic, binomial | ``misclassification``, ``accuracy``, ``brier``, ``auc`` |
    | Multinomial | ``misclassification``, ``accuracy``, ``brier`` |
    | Cox | ``concordance`` |
    | Any other | ``mse``, ``mae`` |

    ``deviance`` is a weighted mean over the rows. ``deviance_explained`` compares it with the
    deviance of the best constant for these rows, added to any offset. ``deviance_explained`` and
    ``auc`` are NaN if a class is absent. ``concordance`` is NaN if no pair can be compared.

    Args:
        fit: A fit, a path, or a cross-validation, which stands for its fit at ``lam_min``.
        weights: The weights of these rows.
        offset: The offsets of these rows. They are required if the fit had an offset.
        family: Needed for strata, as ``Cox(strata=...)``, and for a loss of your own.
        unseen: As in :meth:`Fit.predict`.
    """
    fit = required_fit(fit)
    data, eta = read_test_rows(fit, Observed(X, y, weights, offset, True, family), unseen)  # type: ignore[arg-type]
    if data.has_own_options:
        parts = [
            _measures(*without_compiling(_one_target, data, eta, np.array([t])))
            for t in range(data.n_targets)
        ]
    else:
        parts = [_measures(data, eta)]
    for scores, faults in parts:
        report(scores, faults, data)
    if not data.loss.differs_by_target:
        report(None, without_compiling(loss_faults, fit, data.loss))

    def joined(*columns: Array) -> Array:
        return xp.concatenate(columns, axis=-1).reshape(fit.lam.shape)

    return without_compiling(partial(jax.tree.map, joined), *(scores for scores, _ in parts))


def _one_target(data: Data, eta: Array, target: Array) -> tuple[Data, Array]:
    return of_targets(data, target), eta[..., target]


def read_test_rows(fit: Fit, observed: Observed, unseen: str) -> tuple[Data, Array]:
    """The test rows as ``Data``, and their linear predictors as (rows, fits[, classes], T)."""
    observed = in_row_order(observed._replace(family=_family(fit, observed.family)))
    require_given(fit.schema, observed, Shrinkage(), ("offset", "strata"))
    schema, X = fit.schema, fit.schema.rows(observed.X, unseen)
    y, offset = (schema.by_column(name, getattr(observed, name)) for name in ("y", "offset"))
    eta = fit.predict(X, offset=offset, linear=True)
    observed = observed._replace(X=X, y=_as_numbered(y, fit), offset=offset)
    is_joint = fit.penalty == "MultiTask"
    data = read_data(
        observed,
        Shrinkage(penalty=MultiTask() if is_joint else None),
        keeps_sparse=True,
        takes_operator=True,
    )
    if eta.shape[len(fit._batch_shape) :] != data.y.shape[:2]:
        raise ValueError(f"y must have the targets or classes that were fitted, not {data.y.shape}")

    def by_row(eta: Array) -> Array:
        return eta.reshape(-1, *data.target_columns[0].shape).swapaxes(0, 1)

    return data, without_compiling(by_row, arrays.cast(eta, data.X.dtype))


def _family(fit: Fit, given: Family | None) -> Family:
    if fit.family == "quantile" and fit.has_targets and fit.loss_numbers and given is None:
        return Quantile(fit.loss_numbers["q"][(0,) * len(fit._batch_shape)])
    return family_of(fit, given)


def _as_numbered(y: Numbers, fit: Fit) -> Numbers:
    """Encode class labels by the fit's numbering, since the test rows may lack some classes."""
    is_multinomial = fit.family == "multinomial"
    if not is_readable(y) or (is_multinomial and np.ndim(y) == 2):
        return y
    if (classes := fit.schema.classes) is None and not is_multinomial:
        return y
    classes = classes or tuple(range(fit.coef.shape[-1]))
    ids = ids_of("y", np.asarray(y, str if isinstance(classes[0], str) else None), classes)
    return ids[:, None] == np.arange(len(classes))[None, :] if is_multinomial else ids


@program(work=lambda data, eta: NEEDS_JAX if data.loss.needs_jax else Work(0, eta.size))
def _measures(data: Data, eta: Array) -> tuple[dict[str, Array], Faults]:
    loss, weight, (Y, offset) = data.loss_on_rows, shares(data.row_weights), data.target_columns
    y = Y.reshape(len(Y), -1, Y.shape[-1])
    faults = option_faults(data) | loss.stray_labels(y)
    faults |= fault_where(2, "y holds NaN or infinity", ~xp.all(xp.isfinite(y), axis=(0, 1)))
    faults |= fault_where(1, "X or the fit holds NaN or infinity", ~xp.all(xp.isfinite(eta)))

    def mean(name: str | None, eta: Array = eta) -> Array:
        errors = row_errors(name, loss, eta, Y)
        return row_mean(weight, xp.where((weight > 0)[:, None, None], errors, 0))

    null = offset.reshape(y.shape)
    if not loss.joins_rows:
        null = null + loss.best_constant(loss.labels(y), null, weight)[None]
    deviance = mean(None)
    null_deviance = mean(None, null.reshape(Y.shape)[:, None])
    # If a constant fits these rows exactly, there is no deviance to explain, and the share is NaN.
    is_same = (y == y[xp.argmax(weight)][None]) | (weight == 0)[:, None, None]
    is_constant = xp.all(is_same, axis=(0, 1)) & (not loss.joins_rows)
    is_exact = (null_deviance <= 0) | (is_constant & (data.offset is None or loss.classifies))[
        None, :
    ]
    explained = 1 - deviance / xp.where(is_exact, xp.nan, null_deviance)
    scores = {"deviance": deviance, "deviance_explained": explained}
    if loss.joins_rows:
        wrong = discordance(cast(Survival, loss), slice(None), weight, eta.reshape(len(eta), -1))
        scores["concordance"] = 1 - wrong.reshape(deviance.shape)
    elif loss.classifies:
        wrong = mean("misclassification")
        scores = scores | {"misclassification": wrong, "accuracy": 1 - wrong, "brier": mean("mse")}
        if not loss.has_classes and Y.ndim == 2:
            scores["auc"] = 1 - one_less_auc(weight, *with_classes(loss, eta, Y))
    else:
        scores = scores | {"mse": mean("mse"), "mae": mean("mae")}
        if loss.is_quadratic:
            scores["r2"] = explained
    nan_if_invalid = nan_where(any_fault(faults, deviance.shape), deviance)
    return {name: score * nan_if_invalid for name, score in scores.items()}, faults
