"""Keeps a float64 result whole in a process where JAX would narrow it to float32."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.arrays import is_readable

_ON_HOST = "arrays_on_host"


def is_too_wide(array: Any) -> bool:
    """Whether JAX, as it is now set, would narrow it."""
    return array.dtype == np.float64 and not jax.enable_x64.value  # type: ignore[attr-defined]


def placed(arrays: Any) -> Any:
    """A pytree as JAX arrays, or all left in NumPy if that would cost any of them digits."""
    return arrays if any(map(is_too_wide, jax.tree.leaves(arrays))) else jax.device_put(arrays)


class Picklable:
    """A JAX array narrows itself as it is unpickled, so float64 results travel in NumPy."""

    def __getstate__(self) -> dict[str, Any]:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, Array)}
        is_wide = any(array.dtype == np.float64 for array in arrays.values())
        if not is_wide or not all(map(is_readable, arrays.values())):
            return vars(self)
        rest = {name: value for name, value in vars(self).items() if name not in arrays}
        return rest | {_ON_HOST: {name: np.asarray(array) for name, array in arrays.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update(placed(vars(self).pop(_ON_HOST, {})))
