"""A model's predictions for new rows: ROC, calibration and survival curves."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxreg.analysis.assessment import read_test_rows
from jaxreg.analysis.survival import SurvivalCurves
from jaxreg.arrays import Numbers
from jaxreg.backend.programs import without_compiling
from jaxreg.display import Target, pick
from jaxreg.inputs.reading import count
from jaxreg.inputs.records import Observed
from jaxreg.outputs.tabular import printable
from jaxreg.plot.axes import axes_or_new
from jaxreg.results import required_fit

_MOST_NAMED = 10
_DIAGONAL: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def roc(
    fit: Any,
    X: Numbers,
    y: Numbers,
    *,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    unseen: str = "error",
    target: Target = None,
    ax: Axes | None = None,
) -> Axes:
    """The true positive rate against the false positive rate on these rows, at every threshold.

    The arguments are those of :func:`jaxreg.assess`, for one fit. ``target`` picks a column of a
    2-D ``y``, or the class of a multinomial fit to set against the rest.
    """
    if required_fit(fit).classes is None:
        raise ValueError("roc needs a logistic or multinomial fit")
    mean, y, weight = _predicted(fit, Observed(X, y, weights, offset), unseen, target)
    places = np.unique(-mean, return_inverse=True)[1]
    false, true = (np.r_[0, np.cumsum(np.bincount(places, weight * part))] for part in (1 - y, y))
    if not (false[-1] > 0 and true[-1] > 0):
        raise ValueError("roc needs rows of both classes")
    false, true, ax = false / false[-1], true / true[-1], axes_or_new(ax)
    ax.plot(false, true, label=f"AUC {np.trapezoid(true, false):.3f}")
    ax.plot([0, 1], [0, 1], **_DIAGONAL)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")
    return ax


def calibration(
    fit: Any,
    X: Numbers,
    y: Numbers,
    *,
    n_bins: int = 10,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
    unseen: str = "error",
    target: Target = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean response against the mean prediction, with bars of two standard errors.

    The rows are sorted by prediction into ``n_bins`` bins of about equal weight. The other
    arguments are those of :func:`roc`.
    """
    if required_fit(fit).family in ("cox", "quantile"):
        raise ValueError("calibration needs a fit that predicts the mean response")
    mean, y, weight = _predicted(fit, Observed(X, y, weights, offset), unseen, target)
    places = np.unique(mean, return_inverse=True)[1]
    shares = np.bincount(places, weight) / weight.sum()
    bins = np.floor(count("n_bins", n_bins) * (np.cumsum(shares) - shares / 2))
    bins = np.unique(bins, return_inverse=True)[1][places]
    weight = weight / np.bincount(bins, weight)[bins]
    predicted, observed = np.bincount(bins, weight * mean), np.bincount(bins, weight * y)
    stderr = np.sqrt(np.bincount(bins, (weight * (y - observed[bins])) ** 2))
    ax = axes_or_new(ax)
    ax.errorbar(predicted, observed, 2 * stderr, fmt="o", markersize=4, ecolor="0.6")
    ax.axline((predicted[0], predicted[0]), slope=1, **_DIAGONAL)
    ax.set(xlabel="mean prediction", ylabel="mean response")
    return ax


def survival(curves: SurvivalCurves, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """A step curve for each row of ``BaselineHazard.curves`` or :func:`jaxreg.survival_curves`.

    Args:
        labels: One for each row. By default the rows are numbered, if there are at most ten.
    """
    if not isinstance(curves, SurvivalCurves) or np.ndim(curves.survival) > 2:
        raise ValueError("curves must be the SurvivalCurves of one fit")
    chances, order = np.atleast_2d(curves.survival), np.argsort(curves.times)
    if labels is not None and len(labels) != len(chances):
        raise ValueError(f"labels must name all {len(chances)} curves, not {len(labels)}")
    ax = axes_or_new(ax)
    lines = [ax.step(curves.times[order], chance[order], where="post")[0] for chance in chances]
    ax.set(xlabel="time", ylabel="chance of no event", ylim=(0, 1.02))
    if labels is not None or len(lines) <= _MOST_NAMED:
        labels = [f"row {i}" for i in range(len(lines))] if labels is None else labels
        for text in ax.legend(lines, list(map(printable, labels))).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax


def _predicted(result: Any, observed: Observed, unseen: str, target: Target) -> list[np.ndarray]:
    """The mean predictions, responses and weights of the rows that have weight."""
    fit = required_fit(result)
    if fit._batch_shape:
        raise ValueError("this is a path or a batch of fits: take one of them first")
    data, eta = jax.device_get(read_test_rows(fit, observed._replace(family=None), unseen))  # type: ignore[arg-type]
    eta, y = eta.reshape(len(eta), -1), data.y.reshape(len(eta), -1)
    mean, y = without_compiling(lambda loss: (loss.mean(eta), loss.labels(y)), data.loss)
    kind = "classes" if fit.family == "multinomial" else "targets"
    names = fit.schema.column_names(y.shape[1]) if fit._has_columns else None
    column, weight = pick(target, y.shape[1], kind, names), np.ones(len(y))
    if data.weights is not None:
        weight = data.weights if data.weights.ndim == 1 else data.weights[:, column]
    columns = [np.asarray(a, float)[weight > 0] for a in (mean[:, column], y[:, column], weight)]
    if not np.isfinite(columns).all() or not np.all(weight >= 0):
        raise ValueError("X, y and weights must be finite, and weights not negative")
    return columns
