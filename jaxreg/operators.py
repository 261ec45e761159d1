"""An X that is a linear function, and its reading."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxreg.backend.operators import LinearMap
from jaxreg.backend.way import under_transform


@jax.tree_util.register_pytree_node_class
class Operator:
    """An ``X`` that is never formed: ``X @ b`` is ``function(b, *arguments)``.

    ```python
    import jax.numpy as jnp

    def running_total(b):
        return jnp.cumsum(b)

    steps = jaxreg.lasso(jaxreg.Operator(running_total, (442, 442)), y, 1.0)
    ```

    Args:
        function: A JAX function that is linear in ``b``, from shape ``(p,)`` to shape ``(n,)``.
            JAX supplies its transpose. A new function compiles again.
        shape: ``(n, p)``.
        arguments: Arrays, or pytrees of them. They are traced, and derivatives reach them. The
            function must close over a size or an option.
    """

    def __init__(self, function: Callable, shape: tuple[int, int], *arguments: Any) -> None:
        is_shape = np.shape(shape) == (2,) and all(isinstance(n, int | np.integer) for n in shape)
        if not callable(function) or not is_shape:
            raise ValueError("Operator takes a function, and then a static shape (n, p)")
        self.function, self.arguments = function, arguments
        self.shape = int(shape[0]), int(shape[1])

    def __matmul__(self, coef: Any) -> Array:
        return self.function(coef, *self.arguments)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return self.arguments, (self.function, self.shape)

    @classmethod
    def tree_unflatten(cls, static: tuple, arguments: tuple) -> Self:
        return cls(*static, *arguments)


def as_linear_map(value: Any) -> LinearMap | None:
    """None unless ``value`` is an :class:`Operator`, or has products as SciPy's operator does."""
    if isinstance(value, Operator):
        arguments = jax.tree.map(
            lambda a: a if isinstance(a, Array) else np.asarray(a), value.arguments
        )
        if any(a.dtype.kind in "OUS" for a in jax.tree.leaves(arguments)):
            raise ValueError(
                "an Operator's arguments must be arrays: let its function close over anything else"
            )
        # A Python number says nothing of the precision, and so leaves that to y.
        arrays = [a for a in jax.tree.leaves(value.arguments) if hasattr(a, "dtype")]
        dtype = np.result_type(np.int8, *(a.dtype for a in arrays if a.dtype.kind == "f"))
        library = jnp if any(isinstance(a, Array) for a in arrays) else np
        return LinearMap(library.zeros((), dtype), arguments, value.function, value.shape)
    if not hasattr(value, "rmatvec"):
        return None
    if np.dtype(value.dtype).kind == "c":
        raise ValueError("X must be real: give complex numbers as pairs of real ones")
    zero: Any = np.zeros((), value.dtype)
    return LinearMap(zero, (), value.matvec, tuple(map(int, value.shape)), value.rmatvec)  # type: ignore[arg-type]


def beside(X: LinearMap, other: Any) -> LinearMap:
    """A JAX function on a JAX array gives JAX arrays, even if it has no arguments of its own."""
    if not X.needs_jax or not isinstance(other, Array) or isinstance(X.zero, Array):
        return X
    return replace(X, zero=jnp.zeros((), jax.dtypes.canonicalize_dtype(X.dtype)))


def with_closure_as_arguments(X: LinearMap) -> LinearMap:
    """A traced value that the function closes over would be hidden from the derivative rule."""
    if not X.needs_jax or not under_transform():
        return X
    traced = jax.make_jaxpr(X.function)(jax.ShapeDtypeStruct(X.shape[1:], X.dtype), *X.arguments)
    if not any(isinstance(constant, Tracer) for constant in traced.consts):
        return X
    program = traced.jaxpr

    def function(coef: Array, constants: list, arguments: tuple) -> Array:
        return jaxpr_as_fun(ClosedJaxpr(program, constants))(coef, *jax.tree.leaves(arguments))[0]

    return replace(X, function=function, arguments=(list(traced.consts), X.arguments))
