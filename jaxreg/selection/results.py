"""The results of choosing a penalty."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import Numbers
from jaxreg.outputs.described import Schema, pytree
from jaxreg.results import Batched, Fit, is_concrete, is_converged, span


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Batched):
    """An error curve, and the fits that it selects.

    A batch of them, as from ``vmap``, can be indexed and iterated over.

    Attributes:
        lams: The grid.
        mean: The error at each lam.
        se: Its standard error.
        fit: The fit to all rows at ``lam_min``.
        fit_1se: The fit to all rows at ``lam_1se``.
        at_edge: Whether ``lam_min`` is the grid's smallest or largest lam, so that a better one
            may lie beyond.
        status: The highest :class:`Status` among the fits behind the curve and the refits.
    """

    lams: Array
    mean: Array
    se: Array
    fit: Fit
    fit_1se: Fit
    at_edge: Array
    status: Array

    @property
    def lam_min(self) -> Array:
        """The lam of least error. A tie goes to the larger."""
        return self.fit.lam

    @property
    def lam_1se(self) -> Array:
        """The largest lam whose error is within one standard error of the least."""
        return self.fit_1se.lam

    @property
    def l1_ratio(self) -> Array:
        """The ratio of least error, which both fits use."""
        return self.fit.l1_ratio

    @property
    def relax(self) -> Array | None:
        """The value of ``relax`` that gave the least error, or None if none was tried."""
        return self.fit.relax

    @property
    def converged(self) -> Array:
        return is_converged(self.status)

    def predict(
        self,
        X: Numbers,
        *,
        rule: str = "min",
        offset: Numbers | None = None,
        linear: bool = False,
        unseen: str = "error",
    ) -> Array:
        """:meth:`Fit.predict` by ``fit``, or with ``rule="1se"`` by ``fit_1se``."""
        return self._chosen(rule).predict(X, offset=offset, linear=linear, unseen=unseen)

    def classify(
        self,
        X: Numbers,
        *,
        rule: str = "min",
        offset: Numbers | None = None,
        unseen: str = "error",
        threshold: float = 0.5,
    ) -> Any:
        """:meth:`Fit.classify` by ``fit``, or with ``rule="1se"`` by ``fit_1se``."""
        return self._chosen(rule).classify(X, offset=offset, unseen=unseen, threshold=threshold)

    def with_schema(self, schema: Schema) -> Self:
        fits = {name: v.with_schema(schema) for name, v in vars(self).items() if isinstance(v, Fit)}
        return replace(self, schema=schema, **fits)  # type: ignore[arg-type]

    def _linear(self) -> Any:
        return self.fit._linear()

    def _chosen(self, rule: str) -> Fit:
        if rule not in ("min", "1se"):
            raise ValueError(f"rule must be 'min' or '1se', not {rule!r}")
        return self.fit if rule == "min" else self.fit_1se

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.fit._batch_shape

    def __repr__(self) -> str:
        parts = [f"mean={getattr(self.mean, 'shape', self.mean)}"]
        if is_concrete(self.status, self.fit.lam, self.fit_1se.lam, self.fit.l1_ratio):
            for name in ("lam_min", "lam_1se", "l1_ratio"):
                parts.append(f"{name}={span(np.asarray(getattr(self, name)), '.3g')}")
            parts += [
                f"at_edge={np.any(self.at_edge)}",
                f"converged={np.all(self.converged)}",
            ]
        return f"{type(self).__name__}({', '.join(parts)})"


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Selection):
    """The result of :func:`cross_validate`, as a pytree.

    ``lams``, ``mean`` and ``se`` are ``([R,] L[, T])``, with R for a sequence of ratios and T for
    a 2-D ``y``. ``fit``, ``fit_1se``, ``lam_min``, ``lam_1se``, ``l1_ratio``, ``at_edge``,
    ``status`` and ``converged`` hold one choice for each target. ``predict`` and ``classify``
    are those of ``fit``, or with ``rule="1se"`` of ``fit_1se``.

    Attributes:
        fold_error: ``([R,] K, L[, T])``. NaN for a fold whose test rows have no weight.
        n_nonzero: Shaped like ``mean``: the number of features that the fit to all rows uses.
        predictions: ``([R,] L, n[, T])``, if they were kept: each row's predicted mean response,
            averaged over the folds that test it, or NaN if none does. Multinomial classes take the
            place of T.
        measure: The error's name, unless it was a function.
        path: The fits to all rows at every lam, for the chosen ``l1_ratio`` and ``relax``. None for
            several targets whose paths would hold more than 2^20 coefficients.
    """

    fold_error: Array
    n_nonzero: Array | None = None
    predictions: Array | None = None
    measure: str | None = field(default=None, metadata={"static": True})
    path: Fit | None = None


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class LeaveOneOut(Selection):
    """The result of :func:`ridge_loo`. It reads like a :class:`CrossValidation`.

    Attributes:
        gcv: ``(L[, T])``: the generalised cross-validation error.
        df: ``(L[, T])``: the trace of the hat matrix, in which the intercept counts 1.
    """

    gcv: Array
    df: Array


class _Criteria(NamedTuple):
    df: Array
    aic: Array
    bic: Array


@jax.tree_util.register_pytree_node_class
class Criteria(_Criteria):
    """The result of :func:`information_criteria`, which unpacks as ``df, aic, bic``.

    Each of the three is shaped like the fit's ``lam``, which is kept as the attribute ``lam``.
    """

    lam: Array | None = None

    @classmethod
    def at(cls, lam: Array | None, *criteria: Array) -> Self:
        result = cls(*criteria)
        result.lam = lam
        return result

    def tree_flatten(self) -> tuple[tuple, None]:
        return (self.lam, *self), None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: tuple) -> Self:
        return cls.at(*arrays)
