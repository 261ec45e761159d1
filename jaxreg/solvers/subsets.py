"""The residual sum of squares of every subset of the features, and the least of each size.

The features are split into a head and a tail. A batch of subsets of the head is eliminated from
the Gram matrix. Each feature of the tail then doubles the batch, into those that leave it out and
those that eliminate it, while the matrices shrink. A subset so costs a few operations, not a
factorisation.
"""

from math import comb
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.backend.way import varying
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.interface import Design

_LONGEST_TAIL = 11
_BATCH_ELEMENTS = 2**16
_WORTH_A_GRAM = 2048  # features of a wide design
_WORTH_UNROLLING = 8  # features from the head: their matrices can then shrink too
_JITTER = 4  # times eps, on the diagonal: about the Gram matrix's own rounding


class Best(NamedTuple):
    """One row for each size from 0."""

    members: Array  # (sizes, max_size): the first `size` entries are the subset
    floor: Array  # no subset of the size has a lower rss, rounding allowed for


def count_subsets(n_features: int, max_size: int, limit: float = np.inf) -> int:
    """The number of subsets of up to ``max_size`` features, counted until it passes ``limit``."""
    total = 0
    for size in range(min(max_size, n_features) + 1):
        total += comb(n_features, size)
        if total > limit:
            break
    return total


class _Split(NamedTuple):
    head: int
    tail: int
    depth: int  # the most features taken from the head

    @property
    def width(self) -> int:
        return self.depth + self.tail + 1

    @property
    def cost(self) -> int:
        each = (self.depth + 4) * self.width**2 + 16 * 2**self.tail
        return count_subsets(self.head, self.depth) * each

    def unrank(self, size: Array, ranks: Array) -> Array:
        """(depth, ranks): subsets of the head, in the combinatorial number system."""
        if self.depth == 0:
            return jnp.zeros((0, len(ranks)), jnp.int32)
        places = range(1, self.depth + 1)
        table = [[comb(feature, place) for feature in range(self.head)] for place in places]

        def peel(ranks: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            is_taken, below = row
            member = jnp.where(
                is_taken,
                jnp.searchsorted(below, ranks, side="right", method="scan_unrolled") - 1,
                0,
            )
            return ranks - below[member], member

        rows = jnp.array(places) <= size, jnp.array(table, jnp.int32)
        return lax.scan(peel, ranks, rows, reverse=True)[1]


def search(design: Design, n_features: int, max_size: int) -> Best:
    """For the design's one target."""
    if not design.holds_gram and n_features <= _WORTH_A_GRAM:
        design = GramDesign(design.full_gram(), design.null_neg_grad(), design.total)
    tails = range(min(n_features, _LONGEST_TAIL) + 1)
    splits = (_Split(n_features - tail, tail, min(max_size, n_features - tail)) for tail in tails)
    split = min(splits, key=lambda split: split.cost)
    counts = [comb(split.head, size) for size in range(split.depth + 1)]
    n_rows = 0 if design.holds_gram else design.max_rank
    per_head = max(2**split.tail, split.width * max(split.width, n_rows))
    batch = min(max(_BATCH_ELEMENTS // per_head, 1), max(counts))
    first_batches = np.cumsum([0, *(-(-count // batch) for count in counts)], dtype=np.int32)
    moment = design.null_neg_grad()[:, 0]

    def try_batch(index: Array, records: tuple) -> tuple:
        size = jnp.sum(index >= first_batches[1:])
        start = (index - jnp.asarray(first_batches)[size]) * batch
        last = jnp.array(counts, jnp.int32)[size] - 1
        ranks = jnp.minimum(start + jnp.arange(batch, dtype=jnp.int32), last)
        rss, floor = _rss_of_batch(design, moment, split, size, ranks)
        least, rank, lowest = (table[size] for table in records)
        found = jnp.min(rss, axis=1)
        rows = (
            jnp.minimum(found, least),
            jnp.where(found < least, ranks[jnp.argmin(rss, axis=1)], rank),
            jnp.minimum(jnp.min(floor, axis=1), lowest),
        )
        return tuple(t.at[size].set(row) for t, row in zip(records, rows, strict=True))

    # One record for each size of the head's part and each subset of the tail.
    unset = jnp.full((split.depth + 1, 2**split.tail), jnp.inf, moment.dtype)
    records = unset, jnp.zeros(unset.shape, jnp.int32), unset
    rss, ranks, floor = lax.fori_loop(
        first_batches[0], first_batches[-1], try_batch, varying(records)
    )
    return _best_of_each_size(rss, ranks, floor, split, max_size)


def _rss_of_batch(
    design: Design, moment: Array, split: _Split, size: Array, ranks: Array
) -> tuple[Array, Array]:
    """(tail subsets, ranks): each rss, and the least that rounding lets it be."""
    tail = jnp.broadcast_to(split.head + np.arange(split.tail)[:, None], (split.tail, len(ranks)))
    members = jnp.concatenate([split.unrank(size, ranks), tail.astype(jnp.int32)])
    gram, cross = jax.vmap(design.subgram, 1, 2)(members), moment[members]
    last_row = jnp.concatenate([cross, jnp.broadcast_to(design.total[:, None], (1, len(ranks)))])
    matrix = jnp.concatenate([jnp.concatenate([gram, cross[:, None]], axis=1), last_row[None]])
    jitter = _JITTER * jnp.finfo(moment.dtype).eps
    diagonal = np.diag(np.arange(split.width) < split.width - 1)[:, :, None] * jitter
    diagonal = jnp.broadcast_to(diagonal.astype(moment.dtype), matrix.shape)

    def eliminated(matrix: Array, row: Array, pivot: Array) -> Array:
        return matrix - row[:, None] * (row / jnp.maximum(pivot, jitter / 2)[None, :])[None, :]

    def without_first(matrix: Array, is_taken: Array) -> Array:
        smaller = eliminated(matrix[1:, 1:], matrix[0, 1:] * is_taken, matrix[0, 0])
        return lax.optimization_barrier(smaller)

    def all_rss(matrix: Array) -> Array:
        if split.depth <= _WORTH_UNROLLING:
            for place in range(split.depth):
                matrix = without_first(matrix, place < size)
        else:
            matrix = lax.fori_loop(0, size, lambda i, m: eliminated(m, m[i], m[i, i]), matrix)
            matrix = matrix[split.depth :, split.depth :]
        for _ in range(split.tail):
            without = matrix[1:, 1:]
            both = [without, eliminated(without, matrix[0, 1:], matrix[0, 0])]
            matrix = lax.optimization_barrier(jnp.concatenate(both, axis=2))
        return matrix.reshape(-1, len(ranks))

    # What the jitter adds to an rss is also what rounding could.
    rss, doubt = jax.jvp(all_rss, (matrix + diagonal,), (varying(diagonal),))
    floor = rss - 2 * jnp.abs(doubt) - jitter * design.total[0]
    return jnp.where(floor > -jnp.inf, rss, jnp.inf), jnp.where(floor > 0, floor, 0)


def _best_of_each_size(rss: Array, ranks: Array, floor: Array, split: _Split, most: int) -> Best:
    in_tail = (np.arange(2**split.tail)[:, None] >> np.arange(split.tail)) % 2 == 1
    sizes = jnp.asarray(np.arange(split.depth + 1)[:, None] + in_tail.sum(axis=1))

    def of_size(size: Array) -> Best:
        place = jnp.argmin(jnp.where(sizes == size, rss, jnp.inf))
        head_size, pattern = jnp.divmod(place, 2**split.tail)
        head = split.unrank(head_size, ranks[head_size, pattern][None])[:, 0]
        members = jnp.concatenate([head, split.head + jnp.arange(split.tail, dtype=jnp.int32)])
        taken = jnp.concatenate([jnp.arange(split.depth) < head_size, jnp.array(in_tail)[pattern]])
        order = jnp.argsort(~taken, stable=True)[:most]
        return Best(members[order], jnp.min(jnp.where(sizes == size, floor, jnp.inf)))

    return lax.map(of_size, jnp.arange(most + 1))
