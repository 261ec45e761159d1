"""The results of exact paths, subset searches and optimality checks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxreg.arrays import Numbers, as_numbers, cast
from jaxreg.backend.control import vmap
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.way import xp
from jaxreg.faults import nan_where
from jaxreg.outputs.described import pytree
from jaxreg.outputs.models import Models
from jaxreg.outputs.prediction import Linear
from jaxreg.outputs.tabular import Table, of_columns
from jaxreg.results import is_concrete
from jaxreg.single_target import Outcome


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class LarsPath(Outcome):
    """The result of :func:`lars_path`, as a pytree. The path is linear in lam between knots.

    Outside JAX transforms, the arrays have ``n_knots`` rows. Under a transform they have
    ``max_knots`` rows, and the extra rows repeat the last knot.

    Attributes:
        coef: ``(knots, p)``.
        intercept: ``(knots,)``.
        lams: ``(knots,)``, falling to 0. Tied events repeat a lam.
        action: What happens at each knot: 1 adds a feature, -1 drops one, and 0 ends the path.
        feature: The feature added or dropped, or -1 at the end.
        n_knots: The number of knots.
        objective: The lasso's objective at each knot. None for ``method="lar"``.
        gap: A bound on ``objective`` less its minimum. None for ``method="lar"``.
        status: One :class:`Status` for the whole path.
    """

    coef: Array
    intercept: Array
    lams: Array
    action: Array
    feature: Array
    n_knots: Array
    objective: Array | None
    gap: Array | None

    def at(self, lam: Numbers) -> tuple[Array, Array]:
        """The coefficients and intercepts at a lam, or at an array of them.

        A lam below the last knot raises, or under a transform gives NaN.
        """
        lam = cast(as_numbers("lam", lam), self.lams.dtype)
        if is_concrete(lam, self.lams, self.status) and self.status.ndim == 0:
            end = float(np.asarray(self.lams)[-1])
            if not np.all(np.asarray(lam) >= end) and not np.isnan(end):
                raise ValueError(f"lam must be at least {end:.6g}, where the path ends")
        return without_compiling(_interpolate, self.lams, self.coef, self.intercept, lam)

    def predict(self, X: Numbers, lam: Numbers) -> Array:
        """Predictions for the ``m`` rows of ``X``, shaped ``(*lam.shape, m)``."""
        coef, intercept = self.at(lam)
        return Linear(coef, intercept, self.schema).predict(X)

    def _linear(self) -> Linear:
        return Linear(self.coef, self.intercept, self.schema)

    def _models(self) -> Models:
        coef, intercept, lams = (
            np.asarray(a)[: int(self.n_knots)] for a in (self.coef, self.intercept, self.lams)
        )
        return Models.of(coef, intercept, lams.tolist(), "lam")

    def _table(self, names: list[str]) -> Table:
        models, rows = self._models(), [["", "lam", "non-zero", "change"]]
        events = np.asarray(self.action), np.asarray(self.feature)
        for knot, (lam, action, feature) in enumerate(zip(models.titles, *events, strict=False)):
            change = ("+" if action > 0 else "-") + names[feature] if action else ""
            rows.append([str(knot), f"{lam:.4g}", str(np.count_nonzero(models.coef[knot])), change])
        return Table(rows, ">>><")


def _interpolate(lams: Array, coef: Array, intercept: Array, lam: Array) -> tuple[Array, Array]:
    if lams.ndim > 1:
        return vmap(lambda *path: _interpolate(*path, lam))(lams, coef, intercept)  # type: ignore[call-arg]
    below = xp.minimum(xp.searchsorted(-lams, -lam), len(lams) - 1)
    above = xp.maximum(below - 1, 0)
    width = lams[above] - lams[below]
    share = xp.where(width > 0, lam - lams[below], 0) / xp.where(width > 0, width, 1)
    share = share * nan_where(~(lam >= lams[-1]), share)
    return (
        coef[below] + share[..., None] * (coef[above] - coef[below]),
        intercept[below] + share * (intercept[above] - intercept[below]),
    )


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Subsets(Outcome):
    """The result of :func:`best_subset`, as a pytree. Row ``k`` is the best model of size ``k``.

    Attributes:
        coef: ``(max_size + 1, p)``.
        intercept: ``(max_size + 1,)``.
        support: Which features each model holds, shaped like ``coef``.
        rss: Each model's residual sum of squares, with the weights as given.
        gap: An estimate of how far another subset's ``rss`` could be below this one's, given the
            rounding in the search.
        score: Each size's BIC, or its cross-validated mean squared error.
        size: The size of least score. A tie goes to the smaller.
        status: One :class:`Status` for the whole search.
    """

    coef: Array
    intercept: Array
    support: Array
    rss: Array
    gap: Array
    score: Array
    size: Array

    def predict(self, X: Numbers) -> Array:
        """The predictions of the model of the chosen ``size``, for the rows of ``X``."""
        return self._linear().predict(X)

    def _linear(self) -> Linear:
        coef, intercept = without_compiling(_of_size, self.coef, self.intercept, self.size)
        return Linear(coef, intercept, self.schema)

    def _models(self) -> Models:
        return Models.of(self.coef, self.intercept, range(len(self.coef)), "size")

    def _table(self, names: list[str]) -> Table:
        sizes = [f"{size}{' *' * (size == int(self.size))}" for size in range(len(self.coef))]
        rows = of_columns(sizes, {"rss": self.rss, "score": self.score}).rows
        held = [", ".join(names[j] for j in np.flatnonzero(s)) for s in np.asarray(self.support)]
        rows = [[*row, cell] for row, cell in zip(rows, ["features", *held], strict=True)]
        rows[0][0] = "size"
        return Table(rows, "<>><", f"* marks the size of least score, {int(self.size)}.")


def _of_size(coef: Array, intercept: Array, size: Array) -> tuple[Array, Array]:
    coef = xp.take_along_axis(coef, size[..., None, None], axis=-2)
    return coef[..., 0, :], xp.take_along_axis(intercept, size[..., None], axis=-1)[..., 0]


class Optimality(NamedTuple):
    """The result of :func:`optimality`. Arrays are shaped like the fit's ``lam``, unless noted.

    Gradients are the loss's, with the columns centred if there is an intercept.

    Attributes:
        optimal: Whether the coefficients are feasible and ``gap`` is within ``tol``.
        unique: Whether second-order conditions prove that the problem has only one solution. False
            means that they do not prove it, and the solution may still be unique.
        gap: A bound on ``objective`` less its minimum. Infinite if infeasible.
        objective: The penalised objective.
        stationarity: The largest distance from a negative gradient to the penalty's subgradients,
            or the size of the mean residual if that is larger and there is an intercept.
        feasibility: The largest breach of ``lower``, ``upper`` or ``bound``.
        slackness: The largest breach of complementary slackness. For a feature, that is its
            coefficient times its distance under ``stationarity``. For ``bound``, it is ``lam``
            times the penalty's distance from the bound.
        active: Shaped like ``coef``: which coefficients are not 0.
        dual: ``(*batch, n[, T])``: the dual point behind ``gap``. At the solution it is the
            residual times ``weights / sum(weights)``.
    """

    optimal: Array
    unique: Array
    gap: Array
    objective: Array
    stationarity: Array
    feasibility: Array
    slackness: Array
    active: Array
    dual: Array
