"""The features that a round may move, and the product with their Hessian."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.control import placeholder, with_capacity
from jaxreg.backend.indexing import put, take, top_k
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Chain, Hessian
from jaxreg.penalties.interface import Penalty
from jaxreg.search.compiled.rounds import Round
from jaxreg.solvers.schedule import Schedule

_CROWDED = 0.9  # of the largest capacity: a fuller set could not take in new features


class WorkingSet(NamedTuple):
    """Shapes are fixed under ``jit``, so a few capacities are compiled, and one is picked."""

    order: Array | None  # the most urgent features first; None for all the features as they come
    capacities: Sequence[int]
    need: Array  # how many features it should hold
    in_use: Array  # how many are in some live lane's support
    is_crowded: Array | bool = False  # whether those are too many for it

    @classmethod
    def of_all(cls, need: Array | float, in_use: Array | float) -> Self:
        return cls(None, (), xp.float32(need), xp.float32(in_use))

    @classmethod
    def choose(cls, hessian: Hessian, penalty: Penalty, now: Round, schedule: Schedule) -> Self:
        """The features in use, and then those that are nearest to entering in any live lane."""
        coef, room = now.iterate.coef, schedule.room(hessian)
        capacities, is_live = schedule.set_capacities(room), now.is_live[None, :]
        score = xp.where(is_live, penalty.score(coef, now.neg_grad), 0).astype(xp.float32)
        violation = xp.abs(now.neg_grad - penalty.nearest_subgradient(coef, now.neg_grad))
        violation = xp.where(is_live, violation, 0).astype(xp.float32)
        score, violation = reduce_rows(maxima=[score.T, violation.T])
        in_use, near = reduce_rows(sums=[xp.isinf(score), score > schedule.nearly_active])
        if capacities[0] == len(coef):
            return cls.of_all(len(coef), in_use)
        # Far from the answer nearly every feature would enter, so the set at most doubles.
        need = xp.minimum(xp.minimum(near, 2 * in_use + schedule.smallest_set // 2), room)
        is_crowded = room < len(coef) and in_use > _CROWDED * room
        # Ties or a poor start can put too many features in use. They then take turns.
        order = top_k(xp.where(is_crowded, violation, score), room)[1]
        return cls(order, capacities, need, in_use, is_crowded)

    def take(self, array: Array) -> Array:
        return array if self.order is None else take(array, self.order)

    def put(self, array: Array, rows: Array) -> Array:
        return rows if self.order is None else put(array, self.order, rows, unique=True)

    def penalty(self, whole: Penalty) -> Penalty:
        return whole if self.order is None else whole.features(self.order)

    def product(self, hessian: Hessian, dtype: DTypeLike) -> tuple[Callable, Array | bool]:
        """It multiplies in ``dtype``. The second result flags the features within its capacity."""
        order, capacities = self.order, self.capacities
        if order is None:
            if (gram := hessian.shared_gram) is not None:
                return Chain.of(gram, dtype).apply, True
            if dtype == hessian.total.dtype:
                return hessian.apply, True
            return hessian.restricted(xp.arange(hessian.n_features), dtype).apply, True
        if len(capacities) == 1:
            return hessian.restricted(order, dtype).apply, True

        # Only the product depends on the capacity, so the rest of a step is compiled once.
        unused = placeholder(lambda: {c: hessian.restricted(order[:c], dtype) for c in capacities})

        def gather(capacity: int) -> tuple[dict[int, Any], Array]:
            part = hessian.restricted(order[:capacity], dtype)
            return unused | {capacity: part}, xp.int32(capacity)

        def product(direction: Array) -> Array:
            def at(capacity: int) -> Array:
                head = gathered[capacity].apply(direction[:capacity])
                return xp.pad(head, ((0, len(order) - capacity), (0, 0)))

            return with_capacity(self.need, capacities, at)

        gathered, capacity = with_capacity(self.need, capacities, gather)
        return product, (xp.arange(len(order)) < capacity)[:, None]
