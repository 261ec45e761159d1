"""A penalty that the caller gives as a function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.faults import Faults, unless_elementwise
from jaxreg.penalties.nonconvex import Nonconvex

_PROBES = np.array([0.3, -2, 0.01, 0, 40, -0.07, 1.1, -600, 0.002, -0.5], np.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function(Nonconvex):
    """``lam sum_j pf_j (g(s_j b_j, *numbers) - g(0, *numbers))``, for a JAX function ``g``.

    It need not be convex or even, so only a stationary point is promised. It may have a kink at
    0, and nowhere else. ``penalty=g`` is short for ``Function(g)``.

    Attributes:
        g: Acts on each element. Define it once, and do not let it close over traced values.
        numbers: Its other arguments, which may be traced.
    """

    g: Callable[..., Array] = field(metadata={"static": True})
    numbers: tuple[Any, ...] = ()

    needs_jax = True
    is_concave = False

    def value(self, b: Array, level: Array) -> Array:
        return level * (self._at(b) - self._at(jnp.zeros((), b.dtype)))

    def slope(self, b: Array, side: Array, level: Array) -> Array:
        return level * _derivative(self._at)(_off_zero(b, side))

    def curvature(self, b: Array, level: Array) -> Array:
        return level * _derivative(_derivative(self._at))(_off_zero(b, 1))

    def faults(self) -> Faults:
        message = (
            "a penalty's function must act on each coefficient alone: for one that joins them, "
            "use Group, Fused or Quadratic"
        )
        return unless_elementwise(0, message, self._at, jnp.asarray(_PROBES))

    def _at(self, b: Array) -> Array:
        values = jnp.asarray(self.g(b.ravel(), *self.numbers), b.dtype)
        if values.shape != (b.size,):
            raise ValueError("a penalty's function must return one value for each coefficient")
        return values.reshape(b.shape)


def _derivative(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda b: jax.jvp(function, (b,), (jnp.ones_like(b),))[1]


def _off_zero(b: Array, side: Array | int) -> Array:
    """Where a formula in ``abs`` or ``where`` has that side's derivatives."""
    return b + jnp.where(b == 0, jnp.where(side < 0, -1, 1), 0) * jnp.finfo(b.dtype).eps ** 2
