"""The tuned engine for one block of lanes: FISTA on a working set, Newton where that is slow."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg.problem.design import ColumnDesign, Design, GramDesign
from jaxreg.problem.penalty import Penalty
from jaxreg.problem.products import dot
from jaxreg.problem.reductions import reduce_rows
from jaxreg.solvers import newton, proximal
from jaxreg.solvers.batching import batch_max, if_any, with_capacity
from jaxreg.solvers.proximal import Descent
from jaxreg.solvers.rounds import Goal, Iterate, Round, Solution, run_rounds
from jaxreg.solvers.schedule import Schedule

_NEARLY_ACTIVE = 0.9  # share of its threshold at which a feature joins the working set
_POWER_STEPS = 8


def solve(
    design: Design, penalty: Penalty, start: Iterate, goal: Goal, schedule: Schedule
) -> Solution:
    """Solve every lane from ``start``."""
    if isinstance(design, GramDesign):
        return _solve_gram(design, penalty, start, goal, schedule, True)

    n_features, n_rows = design.columns.shape
    room = min(max(2 * n_rows, schedule.smallest_set), n_features)

    def improve(now: Round, slow: Array) -> tuple[Iterate, Array]:
        order, need, held = _rank(penalty, now, room, schedule)

        def within_set() -> tuple[Iterate, Array]:
            return _solve_subset(design, penalty, now, goal, schedule, order, need), slow

        def over_all_features() -> tuple[Iterate, Array]:
            # A lasso's support fits the set, bar ties and poor starts, which FISTA alone can
            # handle. Leaving Newton out saves a second of compiling.
            faces = () if penalty.by_feature.l2 is None else (n_features,)
            return _advance(design, penalty, now, slow, goal, schedule, (n_features,), faces)

        if room == n_features:
            return within_set()
        return lax.cond(batch_max(held > 0.9 * room), over_all_features, within_set)

    return run_rounds(design, penalty, start, goal, improve, jnp.zeros_like(start.direct))[0]


def _solve_gram(
    design: GramDesign,
    penalty: Penalty,
    start: Iterate,
    goal: Goal,
    schedule: Schedule,
    wanted: Array | bool,
) -> Solution:
    size = design.gram.shape[0]
    sets, faces = schedule.set_capacities(size), schedule.face_capacities(size)

    def improve(now: Round, slow: Array) -> tuple[Iterate, Array]:
        return _advance(design, penalty, now, slow, goal, schedule, sets, faces)

    slow = jnp.zeros_like(start.direct)
    return run_rounds(design, penalty, start, goal, improve, slow, wanted=wanted)[0]


def _solve_subset(
    design: ColumnDesign,
    penalty: Penalty,
    now: Round,
    goal: Goal,
    schedule: Schedule,
    order: Array,
    need: Array,
) -> Iterate:
    """Solve for the first features of ``order`` on their Gram matrix, holding the rest."""
    room = order.shape[0]

    def padded_gram(capacity: int) -> tuple[Array, Array]:
        gram = design.subgram(order[:capacity])
        return jnp.pad(gram, (0, room - capacity)), (jnp.arange(room) < capacity)[:, None]

    gram, inside = with_capacity(need, schedule.set_capacities(room), padded_gram)
    before = now.iterate.coef[order]
    coef, pull = jnp.where(inside, before, 0), jnp.where(inside, now.certificate.pull[order], 0)
    moment = pull + dot(gram, coef)
    total = now.certificate.rss + jnp.sum(coef * (moment + pull), axis=0)
    subset = penalty.features(order)
    start = Iterate.start(subset.clip(coef))._replace(n_iter=now.iterate.n_iter)
    stricter = goal._replace(tol=goal.tol / 2, accuracy=goal.accuracy / 2)
    solved = _solve_gram(
        GramDesign(gram, moment, total), subset, start, stricter, schedule, now.live
    )
    after = jnp.where(inside & now.live[None, :], solved.iterate.coef, before)
    return Iterate(
        now.iterate.coef.at[order].set(after, unique_indices=True),
        solved.iterate.n_iter,
        jnp.where(now.live, solved.iterate.softness, now.iterate.softness),
        jnp.where(now.live, solved.iterate.direct, now.iterate.direct),
    )


def _advance(
    design: Design,
    penalty: Penalty,
    now: Round,
    slow: Array,
    goal: Goal,
    schedule: Schedule,
    sets: Sequence[int],
    faces: Sequence[int],
) -> tuple[Iterate, Array]:
    """One round: Newton for the lanes that FISTA left ``slow``, FISTA for the others."""
    if not faces:
        return _fista(design, penalty, now, goal, schedule, sets)
    hard = now.live & (slow | now.stuck)
    iterate = newton.polish(design, penalty, now._replace(live=hard), goal, schedule, faces)
    easy = now._replace(iterate=iterate, live=now.live & ~hard)
    unchanged = iterate, jnp.zeros_like(slow)
    return if_any(easy.live, lambda: _fista(design, penalty, easy, goal, schedule, sets), unchanged)


def _fista(
    design: Design,
    penalty: Penalty,
    now: Round,
    goal: Goal,
    schedule: Schedule,
    sets: Sequence[int],
) -> tuple[Iterate, Array]:
    """Run FISTA on a working set for as long as Newton would have taken, and say who needs more."""
    coef, certificate = now.iterate.coef, now.certificate
    target = _target(design, now, goal)
    if isinstance(design, GramDesign):
        order, need, held = _rank(penalty, now, sets[-2] if len(sets) > 1 else 1, schedule)
        step_dtype = jnp.float32 if schedule.float32_steps else coef.dtype
        product, inside, curvature = _restrict(design, order, need, sets, step_dtype)
        target = jnp.maximum(target, 30 * jnp.finfo(step_dtype).eps * certificate.violation)
        budget = schedule.newton_cost * held * (held / jnp.maximum(need, 1)) ** 2
    else:
        product, inside = design.apply, jnp.ones(len(coef), bool)
        curvature = proximal.top_curvature(product, len(coef), coef.dtype, _POWER_STEPS)
        budget = jnp.asarray(schedule.newton_cost * design.columns.shape[1])
    budget = (schedule.newton_overhead + budget).astype(jnp.int32)

    # Outside the set a coefficient with no pull and no product stays at 0, or at a bound.
    origin = jnp.where(inside[:, None], coef, penalty.clip(jnp.zeros_like(coef)))
    state = proximal.descend(
        product,
        penalty,
        Descent.at_rest(origin),
        jnp.where(inside[:, None], certificate.pull, 0),
        1.1 * curvature,
        limit=jnp.where(now.live, jnp.minimum(budget, goal.max_iter - now.iterate.n_iter), 0),
        target=target,
        steps_per_check=schedule.steps_per_check,
    )
    of_loss, of_penalty = proximal.curvature_along_motion(product, penalty, state)
    stable, flattest = of_loss < 1.35 * curvature, of_loss + of_penalty
    moved = jnp.where(inside[:, None] & stable[None, :], state.coef, coef)
    steps, arrived = state.steps, stable & (state.violation <= target)
    softness = jnp.where(arrived & (flattest > 0), 1 / flattest, jnp.inf)
    iterate = Iterate(
        moved,
        now.iterate.n_iter + steps,
        jnp.where(now.live, softness, now.iterate.softness),
        now.iterate.direct & ~now.live,
    )
    return iterate, now.live & ~arrived


def _restrict(
    design: GramDesign, order: Array, need: Array, sets: Sequence[int], dtype: DTypeLike
) -> tuple[proximal.Product, Array, Array]:
    """The product with a working set's Gram matrix, the set as a mask, and its top eigenvalue.

    Only the product depends on the capacity, so FISTA is compiled once for them all.
    """
    n_features, whole = len(design.gram), design.gram.astype(dtype)

    def gather(capacity: int) -> tuple[dict[int, Array], Array, Array]:
        grams = {size: jnp.zeros((size, size), dtype) for size in sets[:-1]}
        gram, inside = whole, jnp.ones(n_features, bool)
        if capacity in grams:
            gram = grams[capacity] = design._replace(gram=whole).subgram(order[:capacity])
            inside = (~inside).at[order].set(jnp.arange(len(order)) < capacity, unique_indices=True)
        return (
            grams,
            inside,
            proximal.top_curvature(partial(dot, gram), capacity, dtype, _POWER_STEPS),
        )

    grams, inside, curvature = with_capacity(need, sets, gather)

    def product(direction: Array) -> Array:
        rounded = direction.astype(dtype)

        def at(capacity: int) -> Array:
            if capacity not in grams:
                return dot(whole, rounded)
            chosen = order[:capacity]
            part = dot(grams[capacity], rounded[chosen])
            return jnp.zeros_like(rounded).at[chosen].set(part, unique_indices=True)

        return with_capacity(need, sets, at).astype(direction.dtype)

    return product, inside, curvature.astype(design.gram.dtype)


def _target(design: Design, now: Round, goal: Goal) -> Array:
    """The violation at which a lane should meet the goal. The gap falls in proportion to it."""
    certificate = now.certificate
    allowed = certificate.allowed_gap(goal.tol, design.total)
    for_gap = allowed / jnp.fmax(certificate.l1_norm, 2 * certificate.gap / certificate.violation)
    for_accuracy = goal.accuracy * certificate.largest / now.iterate.softness / 2
    target = jnp.where(for_accuracy > 0, jnp.minimum(for_gap, for_accuracy), for_gap)
    return jnp.fmax(target, certificate.noise / 4)


def _rank(
    penalty: Penalty, now: Round, count: int, schedule: Schedule
) -> tuple[Array, Array, Array]:
    """The ``count`` features that matter most to the live lanes, how many of all features the
    working set should take, and how many of them are in some lane's support."""
    coef, pull = now.iterate.coef, now.certificate.pull
    score = jnp.minimum(jnp.abs(pull) / (penalty.l1 + jnp.finfo(coef.dtype).eps ** 2), 1e30)
    score = jnp.where(coef != 0, jnp.inf, score)
    if penalty.bounded:
        content = penalty.nearest_subgradient(coef, pull) == pull
        at_bound = (coef <= penalty.lower) | (coef >= penalty.upper)
        score = jnp.where(at_bound & content, 0, score)
    score = jnp.max(jnp.where(now.live[None, :], score, 0).astype(jnp.float32), axis=1)
    held, near = reduce_rows(sums=[jnp.isinf(score) * np.float32(1), score > _NEARLY_ACTIVE])
    # Far from the answer nearly every feature is in breach, so the set at most doubles.
    need = jnp.minimum(near, 2 * held + schedule.smallest_set // 2)
    return lax.top_k(score, count)[1], need, held
