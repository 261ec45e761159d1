"""Control flow that stays control flow under ``vmap``.

``vmap`` turns a branch on a batched value into running every branch. Here all members of a batch
take the path that the neediest one asks for, so each body must leave finished lanes alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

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


def with_capacity(need: Array, capacities: Sequence[int], body: Callable[[int], T]) -> T:
    """``body(capacity)`` for the first capacity that meets ``need``, or else for the last."""
    if len(capacities) == 1:
        return body(capacities[0])
    index = jnp.sum(need > jnp.asarray(capacities[:-1]), dtype=jnp.int32)
    return lax.switch(batch_max(index), [partial(body, capacity) for capacity in capacities])
