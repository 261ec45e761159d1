"""Control flow that stays control flow under ``vmap``.

``vmap`` turns a branch on a batched value into running every branch. Here all members of a batch
take the path that the neediest one asks for, so each body must leave finished lanes alone. Only
:func:`in_turn` lets each take its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxreg.problem.devices import on_mesh

T = TypeVar("T")


@custom_vmap
def batch_max(value: Array) -> Array:
    """The identity, which under ``vmap`` is the unbatched maximum over the batch."""
    return value


@batch_max.def_vmap
def _batch_max_rule(size: int, batched: Sequence[bool], value: Array) -> tuple[Array, bool]:
    return batch_max(jnp.max(value, axis=0) if batched[0] else value), False


def while_any(live: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """Repeat ``body`` while any lane is live."""
    return lax.while_loop(lambda state: batch_max(jnp.any(live(state))), body, state)


def if_any(live: Array, body: Callable[[], T], otherwise: T) -> T:
    """``body()`` if any lane is live."""
    return lax.cond(batch_max(jnp.any(live)), body, lambda: otherwise)


def in_turn(live: Array, body: Callable[..., T], arguments: tuple, otherwise: T) -> T:
    """:func:`if_any`, decided and run for one member of a batch at a time.

    ``body`` takes every array that it needs through ``arguments``.
    """

    @sequential_vmap
    def one_member(live: Array, arguments: tuple, otherwise: T) -> T:
        return if_any(live, partial(body, *arguments), otherwise)

    return one_member(live, arguments, otherwise)


def few_at_a_time(body: Callable[..., T], arguments: tuple, matrix: Array, elements: int) -> T:
    """``body(*arguments)``. A batch whose members each have their own ``matrix`` is cut into
    chunks with about that many ``elements``, which wait only for their own slowest member.
    """
    body = jax.jit(body)  # so that it is traced once

    @custom_vmap
    def one_member(matrix: Array, arguments: tuple) -> T:
        return body(*arguments)

    @one_member.def_vmap
    def batch(size: int, batched: list, matrix: Array, arguments: tuple) -> tuple[T, Any]:
        def member(index: Array) -> T:
            return body(*jax.tree.map(lambda b, a: a[index] if b else a, batched[1], arguments))

        at_once = elements * size // matrix.size if batched[0] else size
        results = map_in_chunks(member, size, size if on_mesh(arguments) else at_once)
        return results, jax.tree.map(lambda _: True, results)

    return one_member(matrix, arguments)


def with_capacity(need: Array, capacities: Sequence[int], body: Callable[[int], T]) -> T:
    """``body(capacity)`` for the first capacity that meets ``need``, or else for the last."""
    if len(capacities) == 1:
        return body(capacities[0])
    index = jnp.sum(need > jnp.asarray(capacities[:-1]), dtype=jnp.int32)
    return lax.switch(batch_max(index), [partial(body, capacity) for capacity in capacities])


def even_chunks(count: int, most: int) -> np.ndarray:
    """The numbers below ``count`` in equal rows of at most ``most``, the last one repeated."""
    n_chunks = -(-count // max(most, 1))
    size = -(-count // n_chunks)
    return np.minimum(np.arange(n_chunks * size), count - 1).reshape(n_chunks, size)


def together(body: Callable[[Array], T], indices: Array) -> T:
    """``vmap(body)(indices)``, sparing a lone index the cost of a batch axis."""
    if len(indices) > 1:
        return jax.vmap(body)(indices)
    return jax.tree.map(lambda array: array[None], body(indices[0]))


def map_in_chunks(body: Callable[[Array], Any], count: int, most: int) -> Any:
    """Stack ``body(i)`` for each ``i`` below ``count``, running at most ``most`` at once.

    ``lax.map`` with a batch size would compile the body again for the remainder.
    """
    results = lax.map(partial(together, body), even_chunks(count, most))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], results)
