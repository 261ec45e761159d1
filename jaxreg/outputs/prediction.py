"""A linear model's predictions for new rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import (
    Numbers,
    as_matrix,
    as_numbers,
    cast,
    cast_columns,
    float_dtype,
    is_readable,
)
from jaxreg.backend.products import dot
from jaxreg.backend.programs import NEEDS_JAX, Work, numpy_results, program
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.losses import Loss
from jaxreg.notices import suspect
from jaxreg.outputs.names import matched
from jaxreg.outputs.precision import is_too_wide
from jaxreg.outputs.schema import Schema

_BLURRED_SHARE = 0.01  # of a prediction's size


@dataclass(frozen=True)
class Linear:
    """The part of a result that predicts."""

    coef: Array  # (*batch, p[, T])
    intercept: Array
    schema: Schema
    family: str = "gaussian"  # whose mean is taken
    has_columns: bool = False
    noise: Callable[[], Any] = float  # the size of the residuals, beside which rounding is small

    def predict(self, X: Numbers, offset: Numbers | None = None) -> Array:
        """``(*batch, *rows[, T])``, for ``X`` of shape ``(*rows, p)``."""
        if self.family != "gaussian" and self.family not in Loss.by_name:
            raise ValueError(f"import the module that defines the loss {self.family!r}, to predict")
        check_offset(self.schema, offset)
        X = read_rows(X, self.coef.shape[-1 - self.has_columns], self.schema)
        offset = None if offset is None else as_numbers("offset", offset)
        if is_too_wide(self.coef) and all(map(is_readable, (X, offset, self.coef))):
            with jax.enable_x64(True), jax.ensure_compile_time_eval(), numpy_results():
                return np.asarray(self._at_rows(X, offset))  # type: ignore[return-value]
        prediction = self._at_rows(X, offset)
        self.check_rounding(X, prediction)
        return prediction

    def check_rounding(self, X: Any, prediction: Array) -> None:
        """One row has no range to show that float32 is too coarse, but the intercept shows it."""
        narrowed = prediction.dtype == np.float32 != X.dtype
        if not narrowed or not is_readable(prediction) or prediction.size == 0:
            return
        blur = np.finfo(np.float32).eps * np.abs(np.asarray(self.intercept)).max()
        size = np.abs(np.asarray(prediction)).max() if self.family == "gaussian" else 1
        if blur > _BLURRED_SHARE * np.fmax(size, np.max(np.asarray(self.noise()))):
            suspect(
                f"float32 may round these predictions by {blur:.2g}, since large values in X "
                "cancel a large intercept. Enable jax_enable_x64 before the fit is made or "
                "unpickled, or centre X and refit."
            )

    def _at_rows(self, X: Any, offset: Any) -> Array:
        X = cast_rows(X, self.coef)
        if offset is not None:
            rows, n_targets = X.shape[:-1], self.coef.shape[-1] if self.has_columns else 1
            if offset.shape not in ((), rows, (*rows, 1), (*rows, n_targets)):
                raise ValueError(f"offset must have one value per row of X, not {offset.shape}")
            offset = cast(offset, X.dtype)
        arrays = X, self.coef, self.intercept, offset
        return _predict(*arrays, family=self.family, has_columns=self.has_columns)[0]


def check_offset(schema: Schema, offset: Numbers | None) -> None:
    if schema.has_offset and offset is None:
        suspect(
            "This model was fitted with an offset, and none is given. Pass offset= for these "
            "rows, or offset=0 to leave it out on purpose."
        )


def read_rows(X: Numbers, n_features: int, schema: Schema) -> Any:
    """Not yet cast."""
    X = as_matrix("X", matched(X, schema.features))
    if X.shape[-1:] != (n_features,):
        raise ValueError(
            f"X must have shape (m, {n_features}) or (..., {n_features}), not {X.shape}"
        )
    return X


def cast_rows(X: Any, coef: Array) -> Array:
    dtype = float_dtype(X, coef)
    if X.ndim == 2:
        return cast_columns("X", X, dtype)
    if isinstance(X, Array):
        return cast(X, dtype)
    return cast_columns("X", X.reshape(-1, X.shape[-1]), dtype).reshape(X.shape)


def _work(X: Array, coef: Array, *_: Any, family: str, has_columns: bool) -> Work:
    # The identity link of a function that needs JAX does not itself.
    needs_jax = family not in ("gaussian", "custom") and Loss.by_name[family].needs_jax
    return NEEDS_JAX if needs_jax else Work(X.size // X.shape[-1] * coef.size)


@program("family", "has_columns", work=_work, places=False)
def _predict(
    X: Array, coef: Array, intercept: Array, offset: Array | None, *, family: str, has_columns: bool
) -> tuple[Array]:
    coef, rows = coef if has_columns else coef[..., None], X.shape[:-1]
    *batch, n_features, n_targets = coef.shape
    coef = xp.moveaxis(coef, -2, 0).reshape(n_features, -1)
    eta = (
        X.columns().transposed_dot(coef.astype(X.dtype))
        if is_sparse(X)
        else dot(X.reshape(-1, n_features), coef)
    )
    n_rows = len(eta)
    eta = xp.moveaxis(eta.reshape(n_rows, *batch, n_targets), 0, -2)
    eta = eta + intercept.reshape(*batch, 1, n_targets)
    if offset is not None:
        if offset.ndim:
            offset = offset.reshape(n_rows, math.prod(offset.shape[len(rows) :]))
        eta = eta + xp.broadcast_to(offset, eta.shape)
    prediction = eta if family == "gaussian" else Loss.by_name[family].mean(eta)
    return (prediction.reshape((*batch, *rows, *[n_targets] * has_columns)),)
