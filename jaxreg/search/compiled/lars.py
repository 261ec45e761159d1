"""The lasso and least-angle paths, from knot to knot.

Between knots the active coefficients solve ``G b = Z'y - lam threshold side``, so they and every
gradient are linear in lam. Active features sit in fixed slots. The inverse of their Gram
matrix is updated at each event, and serves only to refine solutions against the matrix itself, so
that rounding does not build up along the path.
"""

from functools import partial
from typing import NamedTuple

from jax import Array

from jaxreg.backend.control import while_loop
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import add_at, put
from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design
from jaxreg.solvers.knots import Knots

_MOST_REFINEMENTS = 5
_FEW_SLOTS = 128  # up to this many, a second capacity costs more to compile than it saves


class _Slots(NamedTuple):
    """The active set. Every array is 0 at an empty slot."""

    filled: Array
    members: Array
    side: Array  # the sign of the negative gradient, or 0 for a free feature
    coef: Array
    rate: Array  # of the coefficients, as lam falls
    gram: Array
    inverse: Array

    def widened(self, capacity: int) -> "_Slots":
        return _Slots(*(xp.pad(array, (0, capacity - len(array))) for array in self))


class _Event(NamedTuple):
    lam: Array
    feature: Array
    side: Array
    action: Array


class _Walk(NamedTuple):
    slots: _Slots
    last: _Event
    barred: Array  # (p,) dependent on the active features, to within rounding
    knots: Knots


def follow(design: Design, threshold: Array, most: int, may_drop: bool, max_knots: int) -> Knots:
    """The path of the design's one target, for the penalty ``lam sum(threshold |b|)``.

    ``most`` bounds the design's rank.
    """
    (n_features,), dtype = threshold.shape, threshold.dtype
    moment, none, zero = design.null_neg_grad()[:, 0], xp.int32(-1), xp.int32(0)
    vector, matrix = xp.zeros(0, dtype), xp.zeros((0, 0), dtype)
    walk = _Walk(
        _Slots(xp.zeros(0, bool), xp.zeros(0, xp.int32), vector, vector, vector, matrix, matrix),
        _Event(xp.asarray(xp.finfo(dtype).max), none, xp.zeros((), dtype), xp.int32(1)),
        xp.zeros(n_features, bool),
        Knots(
            xp.zeros(max_knots, dtype),
            xp.zeros((max_knots, n_features), dtype),
            xp.zeros(max_knots, xp.int32),
            xp.zeros(max_knots, xp.int32),
            xp.zeros(max_knots, dtype),
            zero,
        ),
    )

    def unfinished(capacity: int, walk: _Walk) -> Array:
        has_room = (capacity == most) | ~xp.all(walk.slots.filled)
        return (walk.last.action != 0) & (walk.knots.n_knots < max_knots) & has_room

    def step(walk: _Walk) -> _Walk:
        event = _next_event(design, moment, threshold, walk, may_drop)
        return _take(design, moment, threshold, walk, event, may_drop)

    # A step costs the square of the capacity, so the early steps get a smaller one.
    for capacity in (most,) if most <= _FEW_SLOTS else (most // 3, 2 * most // 3, most):
        walk = walk._replace(slots=walk.slots.widened(capacity))
        walk = while_loop(partial(unfinished, capacity), step, walk)
    return walk.knots


def _next_event(
    design: Design, moment: Array, threshold: Array, walk: _Walk, may_drop: bool
) -> _Event:
    """The first condition to break on the way to least squares on the active features."""
    slots, last, eps = walk.slots, walk.last, xp.finfo(moment.dtype).eps
    members = xp.where(slots.filled, slots.members, len(moment))
    final_coef = slots.coef + last.lam * slots.rate
    explained, turn = design.apply_sparse(slots.members, xp.stack([final_coef, slots.rate]))
    final_neg_grad = moment - explained

    def crossing(final: Array, speed: Array) -> Array:
        """Ties are made exact. Taking the lowest feature first then rules out cycles."""
        return xp.where(final < (1 - 16 * eps) * last.lam * speed, final / speed, last.lam)

    # A column that the active ones span has no final gradient, so it never enters.
    squares, count = reduce_rows(sums=[slots.coef**2 + final_coef**2, slots.filled])
    noise = eps * (1 + xp.sqrt(squares)) * (2 + xp.sqrt(count) / 4)
    side = xp.sign(final_neg_grad)
    undoes = (xp.arange(len(moment)) == last.feature) & (side == last.side)
    enters = (xp.abs(final_neg_grad) > noise) & ~walk.barred & ~undoes
    lams = xp.where(enters, crossing(xp.abs(final_neg_grad), threshold - side * turn), 0)

    crosses = slots.side * final_coef < -noise * xp.sqrt(xp.diagonal(slots.inverse))
    leaves = may_drop & crosses & (slots.members != last.feature)
    exits = xp.where(leaves, crossing(-slots.side * final_coef, -slots.side * slots.rate), 0)
    lams = put(xp.append(lams, lams[:1]), members, exits)[:-1]  # empty slots go to the extra place
    feature = xp.argmax(lams).astype(xp.int32)
    lam, own = lams[feature], members == feature
    action = xp.where(lam > 0, xp.where(xp.any(own), -1, 1), 0).astype(xp.int32)
    side = xp.where(action < 0, slots.side[xp.argmax(own)], side[feature])
    return _Event(lam, xp.where(lam > 0, feature, -1), side, action)


def _take(
    design: Design, moment: Array, threshold: Array, walk: _Walk, event: _Event, may_drop: bool
) -> _Walk:
    """Move to the event, change the active set, and record the knot."""
    slots, eps = walk.slots, xp.finfo(moment.dtype).eps
    adds, drops, is_free = event.action > 0, event.action < 0, threshold[event.feature] == 0
    slot = xp.argmax(
        xp.where(drops, slots.filled & (slots.members == event.feature), ~slots.filled)
    )
    here = xp.arange(len(slots.filled)) == slot
    overlap, square = design.overlap(slots.members, event.feature)
    overlap = xp.where(slots.filled, overlap, 0)
    signed_threshold = slots.side * threshold[slots.members]
    wanted = xp.where(slots.filled, moment[slots.members] - event.lam * signed_threshold, 0)
    question = xp.where(drops, here, overlap)
    moved = slots.coef + (walk.last.lam - event.lam) * slots.rate
    coef, rate, answer = _refined(
        slots,
        xp.stack([wanted, signed_threshold, question]),
        xp.stack([moved, slots.rate, dot(slots.inverse, question)]),
    )

    # Either event changes the inverse, and each solution, along one direction.
    direction = xp.where(drops, answer, here - answer)
    spanned, length, fitted, turn = reduce_rows(
        sums=[overlap * answer, direction**2, overlap * coef, overlap * rate]
    )
    pivot = square - spanned
    refused = adds & (slots.filled[slot] | ~(pivot > 8 * eps * length))
    adds = adds & ~refused
    gain = xp.where(drops, -1 / answer[slot], xp.where(adds, 1 / pivot, 0))
    jump = xp.where(drops, coef[slot], xp.where(is_free, moment[event.feature] - fitted, 0))
    turning = xp.where(drops, rate[slot], event.side * threshold[event.feature] - turn)
    filled = xp.where(here, adds | (slots.filled & ~drops), slots.filled)
    new, row = here & adds, xp.where(here, square, overlap)
    row = xp.where(adds, row, slots.gram[slot])
    # Only the inverse's own column takes its errors out along with the feature.
    own = slots.inverse[slot]
    change, weight = xp.where(drops, own, direction), xp.where(drops, -1 / own[slot], gain)
    # Vectors of floats, computed beforehand, let the pass over the inverse be vectorised.
    kept, left, right = stored((filled.astype(own.dtype), weight * change, change))
    inverse = (slots.inverse + left[:, None] * right[None, :]) * kept[:, None] * kept[None, :]
    slots = _Slots(
        filled,
        xp.where(new, event.feature, slots.members),
        xp.where(new, xp.where(is_free, 0, event.side), slots.side) * filled,
        (coef + gain * jump * direction) * filled,
        (rate + gain * turning * direction) * filled,
        put(put(slots.gram, slot, row, reuse=True), (slice(None), slot), row, reuse=True),
        inverse,
    )

    barred = put(walk.barred & ~drops, event.feature, refused)
    is_knot = (event.action <= 0) | (adds & ~is_free)
    # A tie leaves coefficients that are 0 but for rounding, which may have either sign.
    size = slots.side * slots.coef if may_drop else xp.abs(slots.coef)
    # At lam = 0 no check would see a sign that is plainly wrong, but it does see a 0 in its place.
    is_zero = (size <= xp.where(event.lam > 0, 4 * eps, -xp.sqrt(eps))) & (slots.side != 0)
    dense = add_at(xp.zeros_like(moment), slots.members, xp.where(is_zero, 0, slots.coef))
    sensitivity = xp.sum(xp.diagonal(slots.inverse))
    at, entries = walk.knots.n_knots, (event.lam, dense, event.feature, event.action, sensitivity)
    rows = (
        put(array, at, entry, reuse=True) for array, entry in zip(walk.knots, entries, strict=False)
    )
    return _Walk(slots, event, barred, Knots._make([*rows, at + is_knot]))


def _refined(slots: _Slots, wanted: Array, guess: Array) -> Array:
    """Solve with the active Gram matrix, for one right-hand side in each row."""
    eps = xp.finfo(guess.dtype).eps

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, _, count = state
        change = dot(wanted - dot(solution, slots.gram), slots.inverse)
        moved, size = reduce_rows(maxima=[xp.abs(change.T), xp.abs(solution.T)])
        return solution + change, xp.any(moved > xp.sqrt(eps) / 16 * size), count + 1

    start = guess, xp.array(True), xp.int32(0)
    return while_loop(lambda s: s[1] & (s[2] < _MOST_REFINEMENTS), improve, start)[0]
