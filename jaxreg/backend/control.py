"""Control flow: Python's own at once, and when compiled, such as survives ``vmap``.

``vmap`` turns a branch on a batched value into running every branch. Here all members of a batch
take the path that the neediest one asks for, so each body must leave finished lanes alone. Only
:func:`in_turn` lets each take its own.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxreg.backend.devices import on_mesh
from jaxreg.backend.reductions import any_row
from jaxreg.backend.watching import watched
from jaxreg.backend.way import is_at_once, or_at_once, platform, traced_as_now, varying

T = TypeVar("T")

_COLUMN_ELEMENTS = 2**21
_HOST_COLUMN_ELEMENTS = 2**18  # NumPy keeps a dozen temporaries of this size


@custom_vmap
def _batch_max(value: Array) -> Array:
    return value


@_batch_max.def_vmap
def _batch_max_rule(size: int, batched: Sequence[bool], value: Array) -> tuple[Array, bool]:
    return _batch_max(jnp.max(value, axis=0) if batched[0] else value), False


def batch_max(value: Array) -> Array:
    """The identity, which under ``vmap`` is the unbatched maximum over the batch."""
    return _batch_max(value)


def _typed(body: Callable[..., T]) -> Callable[..., T]:
    return lambda *state: varying(body(*state))


def _is_any(flags: Array) -> Array:
    return batch_max(any_row(jnp.ravel(flags).astype(bool)))


def _while(live: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    for _ in watched(itertools.count(), None):
        if not np.count_nonzero(live(state)):
            break
        state = body(state)
    return state


@or_at_once(_while)
def while_loop(live: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """For a ``body`` that cannot leave a finished member of a batch alone."""
    return lax.while_loop(live, _typed(body), varying(state))


@or_at_once(_while)
def while_any(live: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """Repeat ``body`` while any lane is live."""
    return lax.while_loop(lambda state: _is_any(live(state)), _typed(body), varying(state))


@or_at_once(lambda live, body, otherwise: body() if np.count_nonzero(live) else otherwise())
def branch(live: Array, body: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """``body()`` if any lane is live, and else ``otherwise()``."""
    return lax.cond(_is_any(live), _typed(body), _typed(otherwise))


def if_any(live: Array, body: Callable[[], T], otherwise: T) -> T:
    return branch(live, body, lambda: otherwise)


def switch(index: Array, bodies: Sequence[Callable[[], T]]) -> T:
    """A batch takes the body with its highest ``index``."""
    return lax.switch(batch_max(index), list(map(_typed, bodies)))


def in_turn(live: Array, body: Callable[..., T], arguments: tuple, otherwise: T) -> T:
    """``body(*arguments)``. A batch runs it for one member at a time, and only if that is live.

    With no live lane, ``body`` must give ``otherwise``.
    """
    body = jax.jit(body)  # so that it is traced once

    @custom_vmap
    def one_member(live: Array, arguments: tuple, otherwise: T) -> T:
        return body(*arguments)

    @one_member.def_vmap
    @traced_as_now
    def batch(size: int, batched: list, *given: Any) -> tuple[T, Any]:
        @sequential_vmap
        def member(live: Array, arguments: tuple, otherwise: T) -> T:
            return if_any(live, partial(body, *arguments), otherwise)

        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        results = jax.vmap(member, axes)(*given)
        return results, jax.tree.map(lambda _: True, results)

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
    @traced_as_now
    def batch(size: int, batched: list, matrix: Array, arguments: tuple) -> tuple[T, Any]:
        def member(index: Array) -> T:
            return body(*jax.tree.map(lambda b, a: a[index] if b else a, batched[1], arguments))

        at_once = elements * size // matrix.size if batched[0] else size
        results = map_in_chunks(member, size, size if on_mesh(arguments) else at_once)
        return results, jax.tree.map(lambda _: True, results)

    return one_member(matrix, arguments)


def unless_swept(
    single: Callable[..., T], swept: Callable[..., T], arguments: tuple, matrix: Array
) -> T:
    """``single(*arguments)``. A batch whose members all share ``matrix`` calls ``swept``."""

    @custom_vmap
    def one_member(matrix: Array, arguments: tuple) -> T:
        return single(*arguments)

    @one_member.def_vmap
    @traced_as_now
    def batch(size: int, batched: list, matrix: Array, arguments: tuple) -> tuple[T, Any]:
        def member(index: Array) -> T:
            own = jax.tree.map(lambda b, a: a[index] if b else a, batched[1], arguments)
            return (single if batched[0] else swept)(*own)

        results = jax.vmap(member)(jnp.arange(size))
        return results, jax.tree.map(lambda _: True, results)

    return one_member(matrix, arguments)


@or_at_once(lambda need, most: int(np.fmin(np.fmax(need, 1), most)))
def room_for(need: Array, most: int) -> int:
    """The length of an array that is to hold ``need`` entries: exact at once, else ``most``."""
    return most


@or_at_once(lambda need, capacities, body: body(room_for(need, capacities[-1])))
def with_capacity(need: Array, capacities: Sequence[int], body: Callable[[int], T]) -> T:
    """``body(capacity)`` for the first capacity that meets ``need``, or else for the last.

    At once, any size up to the last is a capacity.
    """
    if len(capacities) == 1:
        return body(capacities[0])
    index = jnp.sum(need > jnp.asarray(capacities[:-1]), dtype=jnp.int32)
    return switch(index, [partial(body, capacity) for capacity in capacities])


def _stacked(results: list) -> Any:
    return jax.tree.map(lambda *a: np.array(a) if len(a) > 1 else a[0][None], *results)


def _slices(tree: Any) -> list:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, parts) for parts in zip(*leaves, strict=True)]


def _watched_slices(tree: Any) -> Iterable:
    return watched(parts := _slices(tree), len(parts))


def _scan(body: Callable, state: Any, inputs: Any) -> tuple:
    outputs = []
    for part in _watched_slices(inputs):
        state, output = body(state, part)
        outputs.append(output)
    return state, None if output is None else _stacked(outputs)


@or_at_once(_scan)
def scan(body: Callable[[T, Any], tuple[T, Any]], state: T, inputs: Any) -> tuple[T, Any]:
    return lax.scan(_typed(body), varying(state), inputs)


def fold(body: Callable[[T, Array], T], state: T, rows: Array, unroll: int) -> T:
    """``state = body(state, row)`` for each of a few small ``rows``.

    On a CPU, XLA may not vectorise a kernel that takes its row at the loop's counter. So there the
    rows are rotated, and the body always takes the first.
    """
    rotates = platform() == "cpu"

    def step(number: Array, both: tuple[T, Array]) -> tuple[T, Array]:
        state, rows = both
        if rotates:
            return body(state, rows[0]), jnp.roll(rows, -1, axis=0)
        return body(state, lax.dynamic_index_in_dim(rows, number, keepdims=False)), rows

    return lax.fori_loop(0, len(rows), _typed(step), varying((state, rows)), unroll=unroll)[0]


@or_at_once(lambda body, inputs: _stacked([body(part) for part in _watched_slices(inputs)]))
def for_each(body: Callable[[Any], Any], inputs: Any) -> Any:
    """Stack ``body``'s results over the first axis of ``inputs``, one after another."""
    return lax.map(body, inputs)


@or_at_once(lambda count, body, state: reduce(lambda s, i: body(i, s), range(count), state))
def repeat(count: Array | int, body: Callable[[Any, T], T], state: T) -> T:
    return lax.fori_loop(0, count, _typed(body), varying(state))


def _vmap(body: Callable) -> Callable:
    return lambda *inputs: for_each(lambda parts: body(*parts), inputs)


@or_at_once(_vmap)
def vmap(body: Callable) -> Callable:
    """Over every argument's first axis. At once it is a loop."""
    return jax.vmap(body)


@or_at_once(lambda body: None)
def placeholder(body: Callable[[], T]) -> T:
    """Stands for ``body()`` where a branch or a loop needs a value that nothing will read."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(body))


@or_at_once(lambda function, value: function(value))
def call_back(function: Callable[[Array], None], value: Array) -> None:
    jax.debug.callback(function, value)


def even_chunks(count: int, most: int) -> np.ndarray:
    """The numbers below ``count`` in equal rows of at most ``most``, the last one repeated."""
    n_chunks = -(-count // max(most, 1))
    size = -(-count // n_chunks)
    return np.minimum(np.arange(n_chunks * size), count - 1).reshape(n_chunks, size)


def together(body: Callable[[Array], T], indices: Array) -> T:
    """``vmap(body)(indices)``, sparing a lone index the cost of a batch axis."""
    if len(indices) > 1:
        return vmap(body)(indices)
    return jax.tree.map(lambda array: array[None], body(indices[0]))


def map_in_chunks(body: Callable[[Array], Any], count: int, most: int) -> Any:
    """Stack ``body(i)`` for each ``i`` below ``count``, running at most ``most`` at once.

    ``lax.map`` with a batch size would compile the body again for the remainder.
    """
    results = for_each(partial(together, body), even_chunks(count, most))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], results)


def by_columns(some: Callable[[Array], Array], count: int, length: int) -> Array:
    """A square matrix, from ``some(index)`` of its columns, each of which needs ``length`` room."""
    chunks = even_chunks(
        count, max((_HOST_COLUMN_ELEMENTS if is_at_once() else _COLUMN_ELEMENTS) // length, 8)
    )
    return for_each(lambda index: some(index).T, chunks).reshape(-1, count)[:count]
