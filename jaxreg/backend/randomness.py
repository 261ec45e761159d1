"""Random numbers that are the same in NumPy and compiled, so that a key gives the same folds."""

import jax
import numpy as np
from jax import Array

from jaxreg.backend.way import or_at_once

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def key_of_seed(seed: int) -> np.ndarray:
    """The two words of ``jax.random.key(seed)``, for which JAX would start a device."""
    return np.array([max(seed, 0) >> 32 & 0xFFFFFFFF, seed & 0xFFFFFFFF], np.uint32)


def _by_jax(key: Array, count: int) -> Array:
    if key.shape == (2,):
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
    with jax.threefry_partitionable(True):
        return jax.random.bits(key, (count,), np.uint32)


def _by_numpy(key: np.ndarray, count: int) -> np.ndarray:
    """The Threefry cipher (Salmon et al., 2011) of the numbers up to ``count``, as in JAX."""
    if key.shape != (2,):
        return np.asarray(_by_jax(key, count))  # type: ignore[arg-type]
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    left, right = np.full(count, words[0]), np.arange(count, dtype=np.uint32) + words[1]
    for stage in range(1, 6):
        for rotation in _ROTATIONS[(stage - 1) % 2]:
            left = left + right
            right = left ^ (right << rotation | right >> 32 - rotation)
        left, right = left + words[stage % 3], right + words[(stage + 1) % 3] + stage
    return left ^ right


random_bits = or_at_once(_by_numpy)(_by_jax)
