"""Keeps a derivative rule alive for the next derivative.

Reverse mode through a ``scan`` strips the rule from any ``custom_jvp`` that a rule has called, and
a second derivative is then silently wrong. It leaves a primitive alone, so this one holds the rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")

_shield = Primitive("jaxreg_shield")
_shield.multiple_results = True


def shielded(function: Callable[..., T], value: T, *rest: Any) -> T:
    """``function(value, *rest)``, which must return ``value`` with derivatives of its own."""
    (leaves, inputs), (own, output) = jax.tree.flatten((value, *rest)), jax.tree.flatten(value)

    def flat(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(function(*jax.tree.unflatten(inputs, leaves)))

    return jax.tree.unflatten(output, _shield.bind(*leaves, function=flat, count=len(own)))


def sparse_jvp(function: Callable[[Any], T], inputs: Any, tangents: Any) -> tuple[T, T]:
    """``jax.jvp`` in just the inputs that move: a derivative in lam multiplies no zeros by X."""
    leaves, tree = jax.tree.flatten(inputs)
    given = jax.tree.leaves(tangents, is_leaf=lambda leaf: isinstance(leaf, ad.Zero))
    moves = {i: t for i, t in enumerate(given) if not isinstance(t, SymbolicZero | ad.Zero)}

    def of_moving(moving: dict[int, Array]) -> T:
        return function(
            jax.tree.unflatten(tree, [moving.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moves},), (moves,))


def _first(*operands: Any, function: Callable, count: int) -> Sequence:
    return operands[:count]


def _jvp(primals: Sequence, tangents: Sequence, *, function: Callable, count: int) -> tuple:
    return sparse_jvp(lambda leaves: function(*leaves), primals, tangents)


def _batch(
    axis: Any, operands: Sequence, axes: Sequence, *, function: Callable, count: int
) -> tuple:
    if all(place is None for place in axes):
        return _shield.bind(*operands, function=function, count=count), [None] * count
    pairs, size = list(zip(operands, axes, strict=True)), axis.size
    values = [
        jnp.broadcast_to(a, (size, *jnp.shape(a))) if place is None else jnp.moveaxis(a, place, 0)
        for a, place in pairs[:count]
    ]
    mapped = jax.vmap(function, (*[0] * count, *axes[count:]))
    return _shield.bind(*values, *operands[count:], function=mapped, count=count), [0] * count


_shield.def_impl(_first)
_shield.def_abstract_eval(_first)
mlir.register_lowering(_shield, lambda _, *operands, **params: _first(*operands, **params))
ad.primitive_jvps[_shield] = _jvp
batching.fancy_primitive_batchers[_shield] = _batch
