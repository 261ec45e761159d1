"""Walks down a grid in blocks of lanes, starting each block from the one before."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import (
    batch_max,
    branch,
    even_chunks,
    few_at_a_time,
    for_each,
    placeholder,
    scan,
    while_any,
)
from jaxreg.backend.hints import stored, traced_once
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers import jumps, working_set
from jaxreg.solvers.rounds import Goal, Iterate, Solution
from jaxreg.solvers.schedule import Schedule
from jaxreg.solvers.trail import Trail

_CACHED_ELEMENTS = 2**18  # about what a core's second-level cache holds
_STAGE = 1.5  # in the logarithm of lam
_NONCONVEX_STAGE = 0.3
_NONCONVEX_BLOCK = 8
_FEW_CLASSES = 5
_DEEPEST = 30  # a longer drop ends in one stage
_ROUGH = 1e-3  # the tol of a stage on the way
_SMALL_GRAM = 64  # features, up to which a step costs little more than its overhead


class _Packed(NamedTuple):
    """A :class:`Solution` in fewer arrays, since XLA compiles several kernels to move each one."""

    coef: Array
    slopes: Array | None
    floats: Array
    integers: Array

    @classmethod
    def of(cls, solution: Solution) -> Self:
        (coef, n_iter, sensitivity, direct), objective, rss, gap, status, slopes, _ = solution
        floats, integers = [sensitivity, objective, rss, gap], [n_iter, direct, status]
        return cls(coef, slopes, xp.stack(floats), xp.stack(integers))

    def unpacked(self) -> Solution:
        (sensitivity, objective, rss, gap), (n_iter, direct, status) = self.floats, self.integers
        iterate = Iterate(self.coef, n_iter, sensitivity, direct > 0)
        return Solution(iterate, objective, rss, gap, status, self.slopes)


def solve(
    design: Smooth,
    penalty: Penalty,
    lams: Array,
    starts: Array,
    null: Array,
    is_null: Array,
    depth: Array | None,
    goal: Goal,
    schedule: Schedule,
    engine: Callable[..., tuple[Solution, Array]] = working_set.solve,
) -> Solution:
    """Solve the lanes of an (L, T) grid, which ``penalty`` and the result number row by row.

    ``starts`` is (p, L, T) to start every lane, or (p, 1, T) to start each path. Lanes marked
    ``is_null`` start from their target's ``null`` fit, which keeps their zeros exact. With each
    lane's ``depth``, the logarithm of ``lam_max / lam``, a long drop is taken in stages.
    """
    if penalty.jumps:
        engine = partial(jumps.solve, engine)
    walk = partial(_walk, schedule=schedule, engine=engine)
    arguments = design.for_rounds(), penalty, lams, starts, null, is_null, depth, goal
    if schedule.lockstep:
        return walk(*arguments)
    return few_at_a_time(walk, arguments, design.matrix, _CACHED_ELEMENTS)


def _walk(
    design: Smooth,
    penalty: Penalty,
    lams: Array,
    starts: Array,
    null: Array,
    is_null: Array,
    depth: Array | None,
    goal: Goal,
    schedule: Schedule,
    engine: Callable[..., tuple[Solution, Array]],
) -> Solution:
    n_lams, n_targets = lams.shape
    shared = schedule.lanes_per_block if design.holds_gram else 1
    groups = even_chunks(n_targets, shared)
    group_size = groups.shape[1]
    per_block = schedule.lams_per_block
    if design.holds_gram and len(starts) <= _SMALL_GRAM:
        per_block = schedule.lams_per_small_block
    if not penalty.is_convex:  # which minimum is found depends on how near the start is
        per_block = min(per_block, _NONCONVEX_BLOCK)
    if design.is_wide:  # classes make the products wide, and a short block starts near its answers
        per_block = min(per_block, max(_FEW_CLASSES * per_block // design.n_classes, 2))
    per_block = min(per_block, max(schedule.most_lanes(design) // group_size, 1))
    n_blocks = -(-n_lams // per_block)
    per_block = min(per_block, n_lams)

    # The last block and the last group are padded with repeats.
    ranks = np.minimum(np.arange(n_blocks * per_block), n_lams - 1).reshape(n_blocks, per_block)
    descending = xp.argsort(-lams, axis=0)
    # Only the plain least-squares engine has a linear gradient, and only along an unbroken line.
    foresees = engine is working_set.solve and n_blocks > 1 and starts.shape[1] == 1
    foresees = foresees and depth is None and penalty.is_convex and not penalty.bounded

    def solve_group(targets: Array) -> _Packed:
        lane_targets = xp.tile(targets, per_block)
        block_design = design.lanes(lane_targets)

        def solve_block(state: tuple, ranks: Array) -> tuple[tuple, _Packed]:
            trail, reached, steepest = state
            rows = descending[ranks[:, None], targets[None, :]]
            lanes = (rows * n_targets + targets[None, :]).ravel()
            block_lams, block_penalty = lams[rows, targets[None, :]], penalty.lanes(lanes)
            if starts.shape[1] == 1:
                coef = trail.guess(block_lams, penalty)
            else:
                coef = starts.reshape(len(starts), -1)[:, lanes]
            at_null = stored(is_null.ravel()[lanes])
            coef = block_penalty.clip(xp.where(at_null[None, :], null[:, lane_targets], coef))
            start = Iterate.start(coef, at_null)
            solve = partial(engine, block_design, schedule=schedule)
            if foresees:
                solve = partial(solve, forecast=trail.forecast(block_lams, block_penalty, start))
            if depth is None:
                solution, steepest = solve(block_penalty, start, steepest, goal)
            else:
                own = depth[rows, targets[None, :]]
                drop, reached = xp.maximum(own - reached[None, :], 0).ravel(), own[-1]
                solution, steepest = _in_stages(solve, block_penalty, start, steepest, goal, drop)
            return (trail.after(block_lams, solution), reached, steepest), _Packed.of(solution)

        trail = Trail.start(starts[:, :1, targets], len(lane_targets), foresees)
        state = trail, xp.zeros(group_size, lams.dtype), xp.ones((), lams.dtype)
        return scan(solve_block, state, xp.asarray(ranks))[1]

    def by_rank(array: Array) -> Array:
        """From (groups, blocks, ..., lanes) to the lanes of the sorted grid."""
        inner = array.shape[2:-1]
        array = array.reshape(len(groups), n_blocks, -1, per_block, group_size)
        array = array.transpose(2, 1, 3, 0, 4).reshape(*inner, n_blocks * per_block, -1)
        return array[..., :n_lams, :n_targets].reshape(*inner, -1)

    def by_lane(array: Array) -> Array:
        lanes = xp.argsort(descending, axis=0) * n_targets + np.arange(n_targets)[None, :]
        return by_rank(array)[..., lanes.ravel()]

    # Most grids already descend, and a gather takes many times as long as a copy.
    solutions, is_moved = for_each(solve_group, groups), descending != np.arange(n_lams)[:, None]
    ways = (partial(jax.tree.map, way, solutions) for way in (by_lane, by_rank))
    return branch(is_moved, *ways).unpacked()


def _in_stages(
    solve: Callable[..., tuple[Solution, Array]],
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    drop: Array,
) -> tuple[Solution, Array]:
    """Weaken the penalty by steps, or more features would enter than there are rows."""
    solve, deepest = traced_once(solve), xp.max(drop)
    stage = _STAGE if penalty.is_convex else _NONCONVEX_STAGE

    def one_stage(state: tuple) -> tuple:
        left, start, _, steepest = state
        short = xp.clip(left.astype(drop.dtype) * stage - (deepest - drop), 0, drop)
        rough = goal._replace(
            tol=xp.where(left > 0, xp.maximum(goal.tol, _ROUGH), goal.tol),
            accuracy=xp.where(left > 0, xp.inf, goal.accuracy),
        )
        solution, steepest = solve(penalty.stronger(xp.exp(short)), start, steepest, rough)
        moved = solution.iterate._replace(direct=solution.iterate.direct & (short == 0))
        return left - 1, moved, solution, steepest

    # A batch counts down together, so that the last stage is the last for all.
    stages = batch_max(xp.clip(deepest / stage - 1, 0, _DEEPEST / stage).astype(xp.int32))
    blank = placeholder(lambda: solve(penalty, start, steepest, goal)[0])
    return while_any(lambda state: state[0] >= 0, one_stage, (stages, start, blank, steepest))[2:]
