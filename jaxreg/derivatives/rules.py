"""Ways to give a value the derivatives of something else."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.linalg import symmetric_solve
from jaxreg.backend.way import identity_at_once, or_at_once, traced_as_now, varying
from jaxreg.derivatives.shield import shielded, sparse_jvp
from jaxreg.faults import nan_where

T = TypeVar("T")


@identity_at_once
def with_derivatives_of(value: T, expression: T) -> T:
    """``value``, with the derivatives of an ``expression`` that equals it but for rounding."""
    return _with_derivatives_of(*varying((value, expression)))


@jax.custom_jvp
def _with_derivatives_of(value: T, expression: T) -> T:
    return value


@_with_derivatives_of.defjvp
def _expression_rule(primals: tuple, tangents: tuple) -> tuple:
    return shielded(with_derivatives_of, *primals), tangents[1]


@identity_at_once
def with_model_derivatives(
    value: T, model: Callable[[Any, Any], T], inputs: Any, frozen: Any, invalid: Array
) -> T:
    """``value``, with the derivatives of ``model(inputs, frozen)``, or NaN if any is ``invalid``.

    The model is traced only under differentiation. It must not close over traced values.
    """
    return _with_model(traced_as_now(model), varying(value), inputs, frozen, invalid)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_model(model: Callable, value: Any, inputs: Any, frozen: Any, invalid: Array) -> Any:
    return value


@partial(_with_model.defjvp, symbolic_zeros=True)
def _model_rule(model: Callable, primals: tuple, tangents: tuple) -> tuple:
    value, inputs, frozen, invalid = primals

    def nan_if_invalid(tangent: Array) -> Array:
        # On the way in and out, since a mask between would hide it from one mode or the other.
        return tangent * nan_where(jnp.any(invalid), tangent)

    moves = jax.tree.map(
        lambda t: t if isinstance(t, SymbolicZero) else nan_if_invalid(t), tangents[1]
    )
    expression, tangent = sparse_jvp(lambda inputs: model(inputs, frozen), inputs, moves)
    return shielded(with_derivatives_of, value, expression), jax.tree.map(nan_if_invalid, tangent)


@or_at_once(lambda inputs: False)
def is_differentiated(inputs: Any) -> Array:
    """A flag that becomes true in any derivative with respect to ``inputs``.

    A solution within ``tol`` can hold a wrong feature, which changes every derivative. The flag
    tells the search to go on to the exact support, so no second search has to be compiled.
    """
    return stop_gradient(_differentiated(inputs)) > 0


@jax.custom_jvp
def _differentiated(inputs: Any) -> Array:
    return jnp.zeros((), jnp.float32)


@partial(_differentiated.defjvp, symbolic_zeros=True)
def _differentiated_rule(primals: tuple, tangents: tuple) -> tuple:
    return (one := jnp.ones((), jnp.float32)), SymbolicZero(jax.typeof(one).to_tangent_aval())


def root(
    slope: Callable[[Any, Any, Array], Array],
    solve: Callable[[Any, Array], Array],
    inputs: Any,
    frozen: Any,
    found: Array,
    is_symmetric: bool = True,
) -> Array:
    """``found``, as the zero of ``slope(inputs, frozen, .)``, a convex function's negative
    gradient. ``solve(frozen, .)`` inverts its Hessian there. Unless the slope's Jacobian
    ``is_symmetric``, that need hold only at these ``inputs``."""
    functions = traced_as_now(slope), traced_as_now(solve)
    return _root(*functions, is_symmetric, *varying((found, inputs, frozen)))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _root(
    slope: Callable, solve: Callable, is_symmetric: bool, found: Array, inputs: Any, frozen: Any
) -> Array:
    return found


@partial(_root.defjvp, symbolic_zeros=True)
def _root_rule(
    slope: Callable, solve: Callable, is_symmetric: bool, primals: tuple, tangents: tuple
) -> tuple:
    _, inputs, frozen = primals
    point = shielded(partial(_root, slope, solve, is_symmetric), *primals)
    _, slope_change = sparse_jvp(lambda inputs: slope(inputs, frozen, point), inputs, tangents[1])

    def hessian(given: tuple, direction: Array) -> Array:
        """Only higher derivatives use this."""
        return -jax.jvp(partial(slope, *given[:2]), given[2:], (direction,))[1]

    def inverse(given: tuple, rhs: Array) -> Array:
        return solve(given[1], rhs)

    return point, symmetric_solve(
        hessian, inverse, (inputs, frozen, point), slope_change, is_symmetric
    )
