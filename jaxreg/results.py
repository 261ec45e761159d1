"""The result of a fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxreg.arrays import Numbers, as_numbers, cast, is_traced
from jaxreg.backend.programs import without_compiling
from jaxreg.backend.reductions import any_row
from jaxreg.backend.way import xp
from jaxreg.frames import by_target
from jaxreg.outputs.described import Described, pytree
from jaxreg.outputs.interpolation import interpolate
from jaxreg.outputs.prediction import Linear
from jaxreg.problem.data import Data
from jaxreg.problem.status import Status

Result = TypeVar("Result")


class Batched(Described):
    """Indexing, ``len`` and iteration go over the first batch axis."""

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def __len__(self) -> int:
        if not self._batch_shape:
            raise TypeError("a single fit or selection has no length and cannot be indexed")
        return self._batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        length = len(self)
        if isinstance(index, tuple):
            raise IndexError("index a result one batch axis at a time: fit[i][j]")
        if isinstance(index, Tracer):
            return jax.tree.map(lambda array: xp.asarray(array)[index], self)
        if not isinstance(index, slice):
            index = np.arange(length)[index]  # NumPy raises where JAX would clamp
        part = without_compiling(partial(jax.tree.map, itemgetter(index)), self)
        return part._with_spread(self._feature_sd)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Fit(Batched):
    """A solution and the evidence for it, as a pytree.

    ``coef`` is ``(*batch, p[, T])`` and every other array is ``(*batch[, T])``. The batch axes
    are those of any ``vmap``, then a path's lams. ``T`` counts the columns of a 2-D ``y``.
    A multinomial or ``MultiTask`` fit is one problem, and only its ``coef`` and ``intercept`` end
    in the classes or targets.
    Indexing, ``len`` and iteration go over the first batch axis. A fit to frames has their
    ``feature_names`` and ``target_names``.

    Attributes:
        coef: The coefficients, on the scale of ``X``.
        intercept: 0 without ``fit_intercept``.
        lam: The penalty's strength.
        l1_ratio: The penalty's mix, from 0 (ridge) to 1 (lasso).
        objective: The value minimised.
        deviance_explained: The share of the null model's deviance that the fit removes.
        gap: A bound on ``objective`` less its minimum, if the fit :attr:`is_convex`.
        n_iter: Gradient steps plus Newton steps.
        status: A :class:`Status` value.
        family: The loss's name.
        has_targets: Whether the arrays end in a target axis.
        penalty: ``"elastic_net"``, which includes ridge and the lasso, or the penalty's class name.
        is_convex: If not, ``gap`` and ``converged`` speak of a stationary point, and not of the
            minimum.
        loss_numbers: The loss's own numbers by name, such as Huber's ``delta``, or None.
        penalty_numbers: The same for the penalty, such as MCP's ``gamma``.
        lowest_label: For a logistic or binomial fit, -1 if ``y`` held -1 and 1, and otherwise 0.
        relax: The refit's share, or None. Where it is above 0, ``objective`` is the mean loss
            alone, and ``gap`` and ``status`` are the worse of the fit's and the refit's.
    """

    coef: Array
    intercept: Array
    lam: Array
    l1_ratio: Array
    objective: Array
    deviance_explained: Array
    gap: Array
    n_iter: Array
    status: Array
    family: str = field(default="gaussian", metadata={"static": True})
    has_targets: bool = field(default=False, metadata={"static": True})
    penalty: str = field(default="elastic_net", metadata={"static": True})
    is_convex: bool = field(default=True, metadata={"static": True})
    loss_numbers: dict[str, Array] | None = None
    penalty_numbers: dict[str, Array] | None = None
    lowest_label: Array | None = None
    relax: Array | None = None

    @property
    def groups(self) -> tuple[str, ...] | None:
        """Each feature's group's label, as text."""
        return self.schema.groups

    @property
    def converged(self) -> Array:
        """Whether ``gap`` is within ``tol``."""
        return is_converged(self.status)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels of a logistic or multinomial fit, in the order of its probabilities."""
        if self.family not in ("logistic", "binomial", "multinomial"):
            return None
        if self.schema.classes is None and (low := self.lowest_label) is not None:
            library: Any = xp if isinstance(low, Tracer) else np
            return library.array([library.min(library.asarray(low)), 1]).astype(int)
        return np.array(
            self.schema.classes or range(self.coef.shape[-1] if self._has_classes else 2)
        )

    def predict(
        self,
        X: Numbers,
        *,
        lam: Numbers | None = None,
        offset: Numbers | None = None,
        linear: bool = False,
        paired: bool = False,
        unseen: str = "error",
    ) -> Array:
        """The mean response at the ``m`` rows of ``X``, shaped ``(*batch, m[, T])``.

        That is a rate for Poisson's loss, the probability of the second of :attr:`classes` for
        the logistic loss, and that of each class for the multinomial.

        Args:
            X: ``(m, p)``. One row of shape ``(p,)``, or several leading axes, take the place of
                ``m``. A frame is matched to :attr:`feature_names` by name.
            lam: For a path, predict from :meth:`at` this lam and not at every one.
            offset: A number, one value per row, or ``(m, T)``.
            linear: Whether to return the linear predictor.
            paired: Whether each fit of a ``vmap`` has rows of its own. ``X`` is then
                ``(*batch, m, p)``, without any axis for a path's lams.
            unseen: ``"ignore"`` gives no effect to a category's level that was not fitted.

        Raises:
            ValueError: If a frame lacks a fitted column, or if the fit had an offset and none is
                given. Pass ``offset=0`` to leave it out on purpose.
        """
        fit = self if lam is None else self.at(lam)
        return fit._linear("gaussian" if linear else fit.family).predict(X, offset, paired, unseen)

    def classify(
        self,
        X: Numbers,
        *,
        lam: Numbers | None = None,
        offset: Numbers | None = None,
        paired: bool = False,
        unseen: str = "error",
        threshold: float = 0.5,
    ) -> Any:
        """The most probable of :attr:`classes` for each row. A tie goes to the first.

        Of two classes, the second is chosen where its probability is above ``threshold``. The
        other arguments are those of :meth:`predict`. Outside JAX transforms the result is a NumPy
        array, and a NaN prediction raises. Inside them the labels must be numbers.
        """
        if (classes := self.classes) is None:
            raise ValueError(f"classify needs a logistic or multinomial fit, not {self.family}")
        fit = self if lam is None else self.at(lam)
        eta = fit.predict(X, offset=offset, linear=True, paired=paired, unseen=unseen)
        cut = _log_odds(threshold, self._has_classes)
        library: Any = xp if is_traced((eta, cut)) else np
        if library is np and np.isnan(eta := library.asarray(eta)).any():
            raise ValueError("some predictions are NaN, and have no class: check X and the fit")
        if fit.schema.classes is None and (low := fit.lowest_label) is not None:
            first_row_axis = len(fit._batch_shape)
            row_axes = tuple(range(first_row_axis, first_row_axis + eta.ndim - low.ndim))
            return library.where(eta > cut, 1, library.expand_dims(low, row_axes)).astype(int)
        if library is xp and not _fits_jax(classes):
            raise ValueError("JAX cannot hold these labels: call classify outside jit and vmap")
        places = eta.argmax(axis=-1) if self._has_classes else (eta > cut).astype(int)
        return library.asarray(classes)[places]

    def at(self, lam: Numbers) -> "Fit":
        """A path's fit at ``lam``, interpolated linearly between the two nearest of its lams.

        On the grid that is the path's own fit. Between grid points nothing is solved or
        certified: ``converged`` is False, ``n_iter`` 0, ``gap`` infinite and ``objective`` NaN.
        To certify it, pass it as ``init`` to a fit at ``lam``.

        Args:
            lam: A number, or ``(K,)`` for a new path. With several targets a number, ``(T,)``,
                ``(K, T)`` or ``(K, 1)``.

        Raises:
            ValueError: If ``lam`` is below the grid, or above it while some coefficient is not 0.
                Inside a JAX transform that gives ``Status.INVALID_INPUT`` and NaN.
        """
        if not self._batch_shape:
            raise ValueError("lam picks a fit from a path, and this is a single fit")
        lam = cast(as_numbers("lam", by_target("lam", lam, self.target_names)), self.lam.dtype)
        if not self.has_targets or lam.ndim == 0:
            lam = lam[..., None]
        elif lam.shape[-1] not in (1, n_targets := self.lam.shape[-1]):
            raise ValueError(
                f"lam must be a number, or of shape ({n_targets},), (K, {n_targets}) or (K, 1) "
                f"for {n_targets} targets, not {lam.shape}"
            )
        found = without_compiling(
            partial(_interpolated, axis=len(self._batch_shape) - 1), self, lam
        )
        if is_concrete(found.status, self.status):
            old, new = (np.asarray(s) == Status.INVALID_INPUT for s in (self.status, found.status))
            if new.any() and not old.any():
                grid = span(np.asarray(self.lam), ".6g")
                raise ValueError(f"lam must lie within the path's lams, {grid}: fit a wider path")
        return found._with_spread(self._feature_sd)

    def _linear(self, family: str = "gaussian") -> Linear:
        parts = self.schema, family, self._has_columns, self.deviance_explained
        return Linear(self.coef, self.intercept, *parts)

    @property
    def _has_classes(self) -> bool:
        return self.family == "multinomial"

    @property
    def _has_columns(self) -> bool:
        is_joint = self.penalty == "MultiTask" and self.coef.ndim == self.status.ndim + 2
        return self.has_targets or self._has_classes or is_joint

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.status.shape[: self.status.ndim - self.has_targets]

    def __repr__(self) -> str:
        parts = [self.family, f"coef={getattr(self.coef, 'shape', self.coef)}"]
        arrays = self.coef, self.lam, self.gap, self.status
        if is_concrete(*arrays):
            coef, lam, gap, status = map(np.asarray, arrays)
            nonzero = np.count_nonzero(coef, axis=-1 - self._has_columns)
            parts += [f"lam={span(lam, '.3g')}", f"nonzero={span(nonzero, 'd')}"]
            parts += [
                f"{'gap' if self.is_convex else 'stationarity'}<={gap.max():.1e}",
                f"converged={np.sum(status == 0)}/{status.size}",
            ]
        return f"Fit({', '.join(parts)})"


def _interpolated(path: Fit, lam: Array, axis: int) -> Fit:
    named, structure = jax.tree.flatten_with_path(path)
    arrays = {jax.tree_util.keystr(place, simple=True, separator="."): a for place, a in named}
    found = interpolate(arrays, lam, axis)
    return jax.tree.unflatten(structure, [found[name] for name in arrays])


def _log_odds(threshold: Any, is_multinomial: bool) -> Any:
    is_known = not isinstance(threshold, Tracer)
    if is_multinomial and not (is_known and threshold == 0.5):
        raise ValueError("threshold is for two classes, and this fit is multinomial")
    if not is_known:
        return xp.log(threshold) - xp.log1p(-threshold)
    if np.ndim(threshold) or not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a probability, not {threshold!r}")
    with np.errstate(divide="ignore"):
        return float(np.log(np.divide(threshold, 1 - threshold, dtype=float)))


def chosen_fit(result: Any) -> Any:
    """The fit that a cross-validation or the like has chosen, or else ``result`` itself."""
    return result.fit if isinstance(getattr(result, "fit", None), Fit) else result


def required_fit(result: Any) -> Fit:
    if not isinstance(fit := chosen_fit(result), Fit):
        raise ValueError(f"fit must be a Fit or a cross-validation, not a {type(fit).__name__}")
    return fit


def _fits_jax(labels: np.ndarray) -> bool:
    if labels.dtype.kind not in "biuf":
        return False
    return np.array_equal(labels, labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype)))


def remembered(data: Data, shape: tuple[int, ...]) -> dict[str, Any]:
    """The fields in which a :class:`Fit` keeps its loss and penalty, with arrays of this shape.

    They are arrays so that they may be traced, and may differ within a batch.
    """

    def numbers_of(setting: Any) -> dict[str, Array] | None:
        return {
            jax.tree_util.keystr(place, simple=True, separator="_"): xp.broadcast_to(number, shape)
            for place, number in jax.tree.leaves_with_path(setting)
            if number.ndim == 0
        } or None

    loss, penalty, lowest = data.loss, data.penalty, None
    if loss.classifies and not loss.has_classes:
        is_signed = any_row(data.y.reshape(-1, data.n_targets) < 0)
        lowest = xp.broadcast_to(xp.where(is_signed, -1, 0).astype(data.y.dtype), shape)
    return {
        "penalty": "elastic_net" if penalty is None else penalty.title,
        "is_convex": penalty is None or penalty.is_convex,
        "loss_numbers": numbers_of(loss),
        "penalty_numbers": numbers_of(penalty),
        "lowest_label": lowest,
    }


def is_converged(status: Array) -> Array:
    return without_compiling(lambda status: status == Status.CONVERGED, status)


def shaped_like(y: Array, result: Result) -> Result:
    """A pytree whose arrays all end in a target axis, less that axis if ``y`` has none."""

    def only_target(part: Fit | Array) -> Fit | Array:
        part = jax.tree.map(lambda array: array[..., 0], part)
        return replace(part, has_targets=False) if isinstance(part, Fit) else part

    if y.ndim == 2:
        return result
    return jax.tree.map(only_target, result, is_leaf=lambda part: isinstance(part, Fit))


def is_concrete(*arrays: Any) -> bool:
    """Whether there are values to print."""
    return all(
        isinstance(a, Array | np.ndarray) and not isinstance(a, Tracer) and a.size for a in arrays
    )


def span(values: np.ndarray, spec: str) -> str:
    low, high = format(values.min(), spec), format(values.max(), spec)
    return low if low == high else f"{low}..{high}"
