"""Holds a loop's numbers for each lane in one array, since XLA compiles a kernel for each array."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.backend.control import branch, while_any
from jaxreg.backend.way import or_at_once

T = TypeVar("T")
G = TypeVar("G")

_MOST_FUSED = 8  # vectors: XLA works out the parts of a taller stack in kernels of their own
_SMALL = 2**16  # elements
LARGEST_COUNT = 2**24  # Integers are held as floats, and float32 is exact up to here.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed(Generic[T]):
    """A pytree whose vectors of each length are stacked. Its other arrays stay as they are."""

    arrays: list[Array]
    structure: Any = field(metadata={"static": True})
    places: tuple = field(metadata={"static": True})  # each leaf's array, row, shape and dtype

    @classmethod
    def of(cls, tree: T) -> "Packed[T]":
        leaves, structure = jax.tree.flatten(tree)
        leaves, groups = list(map(jnp.asarray, leaves)), defaultdict(list)
        for number, leaf in enumerate(leaves):
            is_vector = leaf.ndim > 0 and leaf.size == leaf.shape[-1]
            groups["length" if is_vector else "leaf", leaf.size if is_vector else number].append(
                number
            )
        arrays: list[Array] = []
        places = {}
        for numbers in (
            g[i : i + _MOST_FUSED] for g in groups.values() for i in range(0, len(g), _MOST_FUSED)
        ):
            members = [leaves[number] for number in numbers]
            for row, (number, leaf) in enumerate(zip(numbers, members, strict=True)):
                places[number] = (
                    len(arrays),
                    row if len(members) > 1 else None,
                    leaf.shape,
                    leaf.dtype,
                )
            arrays.append(_stacked(members) if len(members) > 1 else members[0])
        return cls(arrays, structure, tuple(places[number] for number in range(len(leaves))))

    def opened(self) -> T:
        def leaf(number: int, row: int | None, shape: tuple, dtype: Any) -> Array:
            if row is None:
                return self.arrays[number]
            vector = lax.reshape(lax.slice_in_dim(self.arrays[number], row, row + 1), shape)
            return lax.convert_element_type(vector, dtype)

        return jax.tree.unflatten(self.structure, [leaf(*place) for place in self.places])


def _stacked(vectors: list[Array]) -> Array:
    """In the widest float dtype among them, and at least float32."""
    dtype = max((jnp.float32.dtype, *(v.dtype for v in vectors if v.dtype.kind == "f")))
    rows = [lax.reshape(lax.convert_element_type(v, dtype), (1, v.size)) for v in vectors]
    return lax.concatenate(rows, 0)


@or_at_once(
    lambda is_live, body, state, *fixed: while_any(is_live, lambda s: body(s, *fixed), state)
)
def while_packed(is_live: Callable[[T], Array], body: Callable[..., T], state: T, *fixed: Any) -> T:
    """Repeat ``body(state, *fixed)`` while any lane is live."""

    def packed_body(packed: Packed[T]) -> Packed[T]:
        own = fixed
        if fixed:
            (first,), own = within_loop(packed.arrays[-1:], fixed)
            packed = replace(packed, arrays=[*packed.arrays[:-1], first])
        return Packed.of(body(packed.opened(), *own))

    return while_any(
        lambda packed: is_live(packed.opened()), packed_body, Packed.of(state)
    ).opened()


def if_any_packed(
    is_live: Array, body: Callable[[G], T], given: G, otherwise: Callable[[G], T]
) -> T:
    """``body(given)`` if any lane is live, and else ``otherwise(given)``."""
    packed = Packed.of(given)
    ways = (partial(lambda way: Packed.of(way(packed.opened())), way) for way in (body, otherwise))
    return branch(is_live, *ways).opened()


def within_loop(state: T, fixed: G) -> tuple[T, G]:
    """Makes the ``fixed`` vectors seem to change with a loop's state. XLA would otherwise move each
    small expression in them out of the loop, into a kernel of its own."""
    leaves, structure = jax.tree.flatten(fixed)
    small = {
        i: a
        for i, a in enumerate(leaves)
        if isinstance(a, Array) and a.ndim < 2 and a.size <= _SMALL
    }
    state, small = lax.optimization_barrier((state, small))
    return state, jax.tree.unflatten(structure, [small.get(i, a) for i, a in enumerate(leaves)])
