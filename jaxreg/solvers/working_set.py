"""The tuned engine for one block of lanes: FISTA on a working set, Newton where that is slow."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.problem.design import ColumnDesign, Design, GramDesign
from jaxreg.problem.penalty import Penalty
from jaxreg.problem.products import dot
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
            return _advance(
                design, penalty, now, slow, goal, schedule, (n_features,), (n_features,)
            )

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
    n_features, dtype = coef.shape[0], coef.dtype
    step_dtype = jnp.float32 if schedule.float32_steps else dtype
    target = _target(design, now, goal)
    target = jnp.maximum(target, 30 * jnp.finfo(step_dtype).eps * certificate.violation)
    order, need, held = _rank(penalty, now, sets[-2] if len(sets) > 1 else 1, schedule)
    probe = proximal.probes(n_features, 1, dtype)

    def on_set(capacity: int) -> tuple[Array, Array, Array, Array]:
        whole = capacity == n_features
        chosen = slice(None) if whole else order[:capacity]
        part = penalty.features(chosen)
        product, width, face = design.apply, capacity, jnp.minimum(held, capacity).astype(dtype)
        if isinstance(design, GramDesign):
            gram = (design.gram if whole else design.subgram(chosen)).astype(step_dtype)

            def product(direction: Array) -> Array:
                return dot(gram, direction.astype(step_dtype)).astype(dtype)

            budget = schedule.newton_cost * face * (face / width) ** 2
        else:
            budget = schedule.newton_cost * design.columns.shape[1]
        budget = jnp.asarray(schedule.newton_overhead + budget).astype(jnp.int32)
        limit = jnp.where(now.live, jnp.minimum(budget, goal.max_iter - now.iterate.n_iter), 0)
        curvature = 1.1 * proximal.top_curvature(product, probe[:capacity], _POWER_STEPS)
        state = proximal.descend(
            product,
            part,
            Descent.at_rest(coef[chosen]),
            certificate.pull[chosen],
            curvature,
            limit=limit,
            target=target,
            steps_per_check=schedule.steps_per_check,
        )
        of_loss, of_penalty = proximal.curvature_along_motion(product, part, state)
        stable = of_loss < 1.25 * curvature
        moved = jnp.where(stable[None, :], state.coef, coef[chosen])
        moved = moved if whole else coef.at[chosen].set(moved, unique_indices=True)
        return moved, state.steps, stable & (state.violation <= target), of_loss + of_penalty

    moved, steps, arrived, flattest = with_capacity(need, sets, on_set)
    softness = jnp.where(arrived & (flattest > 0), 1 / flattest, jnp.inf)
    iterate = Iterate(
        moved,
        now.iterate.n_iter + steps,
        jnp.where(now.live, softness, now.iterate.softness),
        now.iterate.direct & ~now.live,
    )
    return iterate, now.live & ~arrived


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
    urge = jnp.abs(pull)
    if penalty.bounded:
        urge = jnp.where(jnp.where(pull > 0, coef < penalty.upper, coef > penalty.lower), urge, 0)
    score = jnp.minimum(urge / (penalty.l1 + jnp.finfo(coef.dtype).eps ** 2), 1e30)
    score = jnp.where(coef != 0, jnp.inf, score)
    score = jnp.max(jnp.where(now.live[None, :], score, 0), axis=1).astype(jnp.float32)
    held = jnp.sum(jnp.isinf(score))
    # Far from the answer nearly every feature is in breach, so the set at most doubles.
    need = jnp.minimum(jnp.sum(score > _NEARLY_ACTIVE), 2 * held + schedule.smallest_set // 2)
    return lax.top_k(score, count)[1], need, held
