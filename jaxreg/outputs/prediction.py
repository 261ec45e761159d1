"""A linear model's predictions for new rows."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import (
    Numbers,
    as_matrix_or_operator,
    as_numbers,
    cast,
    cast_columns,
    float_dtype,
    is_readable,
    is_too_wide,
)
from jaxreg.backend.control import vmap
from jaxreg.backend.operators import is_operator
from jaxreg.backend.products import dot
from jaxreg.backend.programs import NEEDS_JAX, Work, program
from jaxreg.backend.sparse import is_sparse
from jaxreg.backend.way import xp
from jaxreg.frames import by_row, is_frame, row_labels
from jaxreg.losses import Loss
from jaxreg.operators import beside
from jaxreg.outputs.described import Schema


@dataclass(frozen=True)
class Linear:
    """The part of a result that predicts."""

    coef: Array  # (*batch, p[, T])
    intercept: Array
    schema: Schema
    family: str = "gaussian"  # whose mean is taken
    has_columns: bool = False
    explained: Any = None  # each fit's share of the deviance, if it is known

    def predict(
        self, X: Numbers, offset: Numbers | None = None, paired: bool = False, unseen: str = "error"
    ) -> Array:
        """``(*batch, *rows[, T])``, for ``X`` of shape ``(*rows, p)``. If ``paired``, all but the
        last of the rows' axes are the batch's first ones."""
        if self.family not in Loss.by_name:
            raise ValueError(f"import the module that defines the loss {self.family!r}, to predict")
        if offset is not None:
            offset = by_row("offset", offset, row_labels(X) if is_frame(X) else None)
            offset = as_numbers("offset", self.schema.by_column("offset", offset))
            if offset.ndim:
                check_precision(self.schema, "offset", offset.dtype)
        elif "offset" in self.schema.given:
            raise ValueError(
                "this model was fitted with an offset: pass offset= for these rows, or offset=0 "
                "to leave it out on purpose"
            )
        X = read_rows(X, self.coef.shape[-1 - self.has_columns], self.schema, unseen)
        X = beside(X, self.coef) if is_operator(X) else X
        # Within a transform too, host rows can be predicted in float64 before JAX sees them.
        is_known = all(map(is_readable, (X, offset, self.coef, self.intercept)))
        is_early = is_known and is_too_wide(self.coef.dtype)
        with jax.ensure_compile_time_eval() if is_early else nullcontext():
            return self._at_rows(cast_rows(X, self.coef, self.schema), offset, paired)

    def _at_rows(self, X: Any, offset: Any, paired: bool) -> Array:
        if offset is not None:
            rows, n_targets = X.shape[:-1], self.coef.shape[-1] if self.has_columns else 1
            if offset.shape not in ((), rows, (*rows, 1), (*rows, n_targets)):
                raise ValueError(f"offset must have one value per row of X, not {offset.shape}")
            offset = cast(offset, X.dtype)
        arrays = X, self.coef, self.intercept, offset
        batch = self.coef.shape[: -1 - self.has_columns]
        if paired and not (X.ndim > 2 and X.shape[:-2] == batch[: X.ndim - 2]):
            raise ValueError(
                f"with paired=True, X must start with the fits' batch axes, {batch}, or the first "
                f"of them, and end in (m, p): its shape is {X.shape}"
            )
        predict = _predict_pairs if paired else _predict
        return predict(*arrays, family=self.family, has_columns=self.has_columns)[0]


def read_rows(X: Numbers, n_features: int, schema: Schema, unseen: str = "error") -> Any:
    """Not yet cast."""
    X = as_matrix_or_operator("X", schema.rows(X, unseen))
    if X.shape[-1:] != (n_features,):
        raise ValueError(
            f"X must have shape (m, {n_features}) or (..., {n_features}), not {X.shape}"
        )
    return X


def check_precision(schema: Schema, part: str, *dtypes: np.dtype) -> None:
    """``part`` is the model itself, or an input that may have been rounded already."""
    is_narrow = any(dtype.kind not in "biu" and dtype != np.float64 for dtype in dtypes)
    if is_narrow and part in schema.needs_float64:
        raise ValueError(
            "float32 would ruin this model's predictions, since a mean in its data is far larger "
            "than its residuals. Predict from float64 NumPy arrays outside JAX transforms, enable "
            "jax_enable_x64, or centre X and y and fit again"
        )


def cast_rows(X: Any, coef: Array, schema: Schema) -> Array:
    dtype = float_dtype(X, coef)
    check_precision(schema, "model", dtype, coef.dtype)
    check_precision(schema, "X", X.dtype)
    if X.ndim == 2:
        return cast_columns("X", X, dtype)
    if isinstance(X, Array):
        return cast(X, dtype)
    return cast_columns("X", X.reshape(-1, X.shape[-1]), dtype).reshape(X.shape)


def _work(X: Array, coef: Array, *_: Any, family: str, has_columns: bool) -> Work:
    # The identity link of a function that needs JAX does not itself.
    needs_jax = family != "custom" and Loss.by_name[family].needs_jax
    if is_operator(X):
        return NEEDS_JAX if needs_jax or X.needs_jax else Work()
    return NEEDS_JAX if needs_jax else Work(X.size // X.shape[-1] * coef.size)


@program("family", "has_columns", work=_work, places=False)
def _predict(
    X: Array, coef: Array, intercept: Array, offset: Array | None, *, family: str, has_columns: bool
) -> tuple[Array]:
    coef, rows = coef if has_columns else coef[..., None], X.shape[:-1]
    *batch, n_features, n_targets = coef.shape
    coef = xp.moveaxis(coef, -2, 0).reshape(n_features, -1)
    if is_operator(X):
        eta = X.dot(coef.astype(X.dtype))
    elif is_sparse(X):
        eta = X.columns().transposed_dot(coef.astype(X.dtype))
    else:
        eta = dot(X.reshape(-1, n_features), coef)
    n_rows = eta.shape[0]
    eta = xp.moveaxis(eta.reshape(n_rows, *batch, n_targets), 0, -2)
    eta = eta + intercept.reshape(*batch, 1, n_targets)
    if offset is not None:
        if offset.ndim:
            offset = offset.reshape(n_rows, math.prod(offset.shape[len(rows) :]))
        eta = eta + xp.broadcast_to(offset, eta.shape)
    prediction = Loss.by_name[family].mean(eta)
    return (prediction.reshape((*batch, *rows, *[n_targets] * has_columns)),)


@program("family", "has_columns", work=_work, places=False)
def _predict_pairs(
    X: Array, coef: Array, intercept: Array, offset: Array | None, *, family: str, has_columns: bool
) -> tuple[Array]:
    def one_pair(X: Array, coef: Array, intercept: Array, offset: Array) -> Array:
        return _predict(X, coef, intercept, offset, family=family, has_columns=has_columns)[0]

    offset = xp.zeros((), X.dtype) if offset is None else offset
    offset = offset if offset.ndim else xp.broadcast_to(offset, X.shape[:-1])
    for _ in X.shape[:-2]:
        one_pair = vmap(one_pair)
    return (one_pair(X, coef, intercept, offset),)
