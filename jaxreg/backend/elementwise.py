"""Functions of each element, in forms that a CPU vectorises."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from operator import mul, sub
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy  # which loads `special` on first use
from jax import Array, lax

from jaxreg.backend.way import or_at_once, platform

_SHARED_OUT = 2**13  # elements, from which XLA may use several threads


def _standardised(values: np.ndarray, offsets: Sequence, factors: Sequence) -> np.ndarray:
    """In one array, without the passes that would change nothing."""
    steps: list = [(np.subtract, offset) for offset in offsets if offset.any()]
    first, second = factors
    if (even := first.flat[0]) > 0 and (first == even).all():
        factors = [even * second]
    result = None
    for operation, operand in steps + [(np.multiply, factor) for factor in factors]:
        result = operation(values if result is None else result, operand, out=result)
    return result  # type: ignore[return-value]


@or_at_once(_standardised)
def standardised(values: Array, offsets: Sequence[Array], factors: tuple[Array, Array]) -> Array:
    """``values`` less each offset, times each factor, in that order."""
    return reduce(mul, factors, reduce(sub, offsets, values))


def flattened(method: Callable[[Any, Array, Array], Array]) -> Callable[[Any, Array, Array], Array]:
    """Run a loss's method on flat arrays.

    On a CPU XLA shares the first axis out among threads, and goes element by element if the
    shares differ, as they do for an odd number of rows.
    """

    @or_at_once(method)
    @wraps(method)
    def on_flat(loss: Any, eta: Array, y: Array) -> Array:
        eta, y = jnp.broadcast_arrays(eta, y)
        if platform() == "accelerator" or eta.size < _SHARED_OUT:
            return method(loss, eta, y)
        flat = lax.optimization_barrier((eta.ravel(), y.ravel()))
        return lax.optimization_barrier(method(loss, *flat)).reshape(eta.shape)

    return on_flat


@or_at_once(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``."""
    return _softplus(x) if platform() == "cpu" else jax.nn.softplus(x)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    """By the series of ``2 atanh``: XLA's logarithm is not vectorised."""
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2 + small)  # at most 1/3
    n_terms = int(np.log(jnp.finfo(x.dtype).eps) / np.log(1 / 9)) + 1
    series: Array | float = 0.0
    for term in reversed(range(n_terms)):
        series = series * ratio**2 + 2 / (2 * term + 1)
    return jnp.maximum(x, 0) + ratio * series


_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


@or_at_once(lambda x: 1 / (1 + np.exp(-x)))
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


def _softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    odds = x - x.max(axis, keepdims=True)
    np.exp(odds, out=odds)
    odds *= 1 / odds.sum(axis, keepdims=True)
    return odds


@or_at_once(_softmax)
def softmax(x: Array, axis: int = -1) -> Array:
    return jax.nn.softmax(x, axis)


def _logsumexp(x: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
    top = np.nan_to_num(x.max(axis, keepdims=True), posinf=0, neginf=0)
    result = top + np.log(np.exp(x - top).sum(axis, keepdims=True))
    return result if keepdims else result.squeeze(axis)


@or_at_once(_logsumexp)
def logsumexp(x: Array, axis: int, keepdims: bool = False) -> Array:
    return jax.nn.logsumexp(x, axis, keepdims=keepdims)


@or_at_once(lambda x: 1 / np.sqrt(x))
def rsqrt(x: Array) -> Array:
    return lax.rsqrt(x)


@or_at_once(lambda a, b, x: scipy.special.betainc(a, b, x))
def betainc(a: Array, b: Array, x: Array) -> Array:
    return jax.scipy.special.betainc(a, b, x)


@or_at_once(lambda x: scipy.special.ndtr(x))
def ndtr(x: Array) -> Array:
    return jax.scipy.special.ndtr(x)


@or_at_once(lambda x: scipy.special.ndtri(x))
def ndtri(x: Array) -> Array:
    return jax.scipy.special.ndtri(x)


@or_at_once(lambda x: scipy.special.gammaln(x))
def gammaln(x: Array) -> Array:
    return jax.scipy.special.gammaln(x)
