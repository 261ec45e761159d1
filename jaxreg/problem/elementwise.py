"""Functions of each prediction, in forms that a CPU vectorises."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def flattened(method: Callable[[Any, Array, Array], Array]) -> Callable[[Any, Array, Array], Array]:
    """Run a loss's method on flat arrays.

    XLA shares the first axis out among threads, and goes element by element if the shares differ,
    as they do for an odd number of rows.
    """

    @wraps(method)
    def on_flat(loss: Any, eta: Array, y: Array) -> Array:
        eta, y = jnp.broadcast_arrays(eta, y)
        flat = lax.optimization_barrier((eta.ravel(), y.ravel()))
        return lax.optimization_barrier(method(loss, *flat)).reshape(eta.shape)

    return on_flat


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``, by the series of ``2 atanh``: XLA's logarithm is not vectorised."""
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2 + small)  # at most 1/3
    n_terms = int(np.log(jnp.finfo(x.dtype).eps) / np.log(1 / 9)) + 1
    series: Array | float = 0.0
    for term in reversed(range(n_terms)):
        series = series * ratio**2 + 2 / (2 * term + 1)
    return jnp.maximum(x, 0) + ratio * series


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))
