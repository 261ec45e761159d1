"""NumPy's functions, where they differ from ``jax.numpy``'s or cost too much on small arrays."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxreg.backend.threads import shared_if_large


def _clip(array: Any, low: Any, high: Any) -> Any:
    array = array if low is None else np.maximum(array, low)
    return array if high is None else np.minimum(array, high)


def _where(flags: Any, chosen: Any, other: Any) -> Any:
    """Between two Python numbers, the result is narrow if it can be, and so widens nothing."""
    if type(chosen) is np.ndarray or hasattr(chosen, "dtype") or hasattr(other, "dtype"):
        return np.where(flags, chosen, other)
    return np.where(flags, *_narrowed(chosen, other))


@lru_cache(maxsize=64, typed=True)
def _narrowed(*numbers: float) -> tuple:
    wide = np.array(numbers)
    narrow = wide.astype(np.float32 if wide.dtype.kind == "f" else np.int8)
    return tuple(narrow if np.array_equal(narrow, wide, equal_nan=True) else wide)


def _broadcast_to(array: Any, shape: Any) -> Any:
    return array if getattr(array, "shape", None) == shape else np.broadcast_to(array, shape)


def _reduction(ufunc: np.ufunc) -> Callable:
    return lambda array, axis=None, **options: ufunc.reduce(array, axis, **options)


def _expand_dims(array: Any, axes: Any) -> Any:
    return np.expand_dims(array, tuple(axes))


def _nan_on_failure(routine: Callable) -> Callable:
    def run(matrix: np.ndarray, *rest: Any, **options: Any) -> Any:
        try:
            cost = math.prod(matrix.shape[-2:]) * min(matrix.shape[-2:]) / 3
            return shared_if_large(cost, routine, matrix, *rest, **options)
        except np.linalg.LinAlgError:
            if matrix.ndim > 2:  # one failure must not spoil the batch
                return np.stack([run(*each, **options) for each in zip(matrix, *rest, strict=True)])
            result = routine(np.eye(*matrix.shape, dtype=matrix.dtype), *rest, **options)
            return [a * np.nan for a in result] if isinstance(result, tuple) else result * np.nan

    return run


def _pinv(matrix: np.ndarray, hermitian: bool) -> np.ndarray:
    rtol = 10 * len(matrix) * np.finfo(matrix.dtype).eps  # JAX's default
    return np.linalg.pinv(matrix, rtol=rtol, hermitian=hermitian)


_MAY_FAIL = "cholesky", "eigh", "eigvalsh", "inv", "solve", "svd", "svdvals"
linalg = SimpleNamespace(
    **{name: _nan_on_failure(getattr(np.linalg, name)) for name in _MAY_FAIL},
    pinv=_nan_on_failure(_pinv),
    norm=np.linalg.norm,
    qr=_nan_on_failure(np.linalg.qr),
)

REPLACED = {
    "all": _reduction(np.logical_and),
    "any": _reduction(np.logical_or),
    "argsort": partial(np.argsort, stable=True),
    "broadcast_to": _broadcast_to,
    "clip": _clip,
    "expand_dims": _expand_dims,
    "linalg": linalg,
    "max": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "sum": _reduction(np.add),
    "where": _where,
}
