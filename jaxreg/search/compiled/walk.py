"""Walks down a grid in blocks of lanes, and starts each block from the one before."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import even_chunks, few_at_a_time, scan
from jaxreg.backend.hints import stored
from jaxreg.backend.indexing import take
from jaxreg.backend.packing import Packed, within_loop
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.search.compiled.rounds import Iterate, Outcome, Start, stage_length
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.schedule import TINY_LANES, Schedule, is_tiny

BlockSolver = Callable[..., Outcome]
"""It takes a block's loss, penalty and start, the steepest curvature, a goal and a schedule."""

_CACHED_ELEMENTS = 2**18  # about what a core's second-level cache holds
_SMALL_GRAM = 64  # features, up to which a step costs little more than its overhead
_NONCONVEX_BLOCK = 8  # lams: which minimum is found depends on how near the start is
_FEW_CLASSES = 5
_COX_BLOCKS = 24  # in a wide path
_DEEPEST = 30  # in the logarithm of lam: a longer drop gets no more stages than this one


class Grid(NamedTuple):
    """Lams by targets. Its lanes are numbered row by row."""

    position: Array  # (L, T): lam, or a rising function of it in which the path is nearly straight
    starts: Array  # (p, L, T) to start every lane, or (p, 1, T) to start each path
    null: Array  # (p, T)
    neg_grad: Array | None  # (p, T) at those starts, if it is known and linear in them
    is_null: Array  # (L, T): these lanes start from the null fit, which keeps their zeros exact
    depth: Array | None  # (L, T): the logarithm of lam_max / lam, if long drops need stages


class _LastBlock(NamedTuple):
    """The block before, whose lanes are numbered as this one's."""

    position: Array  # NaN until there has been a block
    depth: Array
    coef: Array
    neg_grad: Array | None
    steepest: Array


def solve(
    solve_block: BlockSolver,
    smooth: Smooth,
    penalty: Penalty,
    grid: Grid,
    goal: Goal,
    schedule: Schedule,
) -> Solution:
    walk = partial(_walk, solve_block=solve_block, schedule=schedule)
    arguments = smooth.for_rounds(), penalty, grid, goal
    if schedule.lockstep:
        return walk(*arguments)
    return few_at_a_time(walk, arguments, smooth.matrix, _CACHED_ELEMENTS)


def _walk(
    smooth: Smooth,
    penalty: Penalty,
    grid: Grid,
    goal: Goal,
    *,
    solve_block: BlockSolver,
    schedule: Schedule,
) -> Solution:
    n_targets, n_lanes = grid.position.shape[1], grid.position.size
    groups, ranks = _blocks(smooth, penalty, grid, schedule)
    follows = len(ranks) > 1 and grid.starts.shape[1] == 1
    if penalty.bounded:  # Clipping a start changes its gradient.
        grid = grid._replace(neg_grad=None)
    dtype = grid.position.dtype

    def solve_lanes(
        lanes: Array | None, targets: Array, last_block: _LastBlock
    ) -> tuple[_LastBlock, Solution]:
        """Without ``lanes``, all of them."""
        lanes, block_goal = within_loop(lanes, goal)

        def of_block(array: Array) -> Array:
            by_lane = array.reshape(*array.shape[:-2], n_lanes)
            return by_lane if lanes is None else take(by_lane.T, lanes).T

        by_lane = grid.position, grid.is_null, grid.depth
        position, is_null, depth = jax.tree.map(of_block, by_lane)
        own = penalty if lanes is None else penalty.lanes(lanes)
        start = Start(Iterate.at(last_block.coef, is_null), last_block.neg_grad)
        if grid.starts.shape[1] > 1:
            coef = of_block(grid.starts)
        elif follows:
            coef, start = _extrapolated(last_block, position, groups.shape[1], own, start)
        else:
            coef = last_block.coef
        coef = own.clip(xp.where(is_null[None, :], take(grid.null.T, targets).T, coef))
        start = start._replace(iterate=start.iterate._replace(coef=coef))
        if depth is not None:
            drop = depth - xp.tile(last_block.depth[-groups.shape[1] :], ranks.shape[1])
            n_stages = xp.clip(drop, 0, _DEEPEST) / stage_length(own) - 1
            start = start._replace(n_stages=xp.maximum(n_stages, 0).astype(xp.int32))

        solution, neg_grad, steepest = solve_block(
            smooth.lanes(targets), own, start, last_block.steepest, block_goal, schedule
        )
        depth = last_block.depth if depth is None else depth
        kept = None if grid.neg_grad is None else neg_grad
        return _LastBlock(position, depth, solution.coef, kept, steepest), solution

    def before_first(targets: Array) -> _LastBlock:
        coef, unknown = (
            take(grid.starts[:, 0].T, targets).T,
            xp.full(len(targets), xp.nan, dtype),
        )
        neg_grad = None if grid.neg_grad is None else take(grid.neg_grad.T, targets).T
        return _LastBlock(unknown, xp.zeros_like(unknown), coef, neg_grad, xp.float32(1))

    if len(groups) == len(ranks) == 1:
        targets = xp.asarray(np.arange(n_lanes) % n_targets)
        return solve_lanes(None, targets, before_first(targets))[1]

    # The last block and the last group are padded with repeats. Those get numbers beyond the last
    # lane, so that storing the results drops them.
    descending = xp.argsort(-grid.position, axis=0).astype(xp.int32)
    is_repeat = _is_repeat(ranks)[None, :, :, None] | _is_repeat(groups)[:, None, None, :]
    rows = descending[ranks[None, :, :, None], groups[:, None, None, :]]
    lanes = rows * n_targets + groups[:, None, None, :] + n_lanes * is_repeat

    def solve_group(results: Packed, lanes: Array) -> tuple[Packed, None]:
        targets = lanes[0] % n_targets

        def next_block(state: tuple[Packed, Packed], lanes: Array) -> tuple[tuple, None]:
            last_block, solution = solve_lanes(lanes % n_lanes, targets, state[0].opened())
            return (Packed.of(last_block), _with_lanes(state[1], lanes, Packed.of(solution))), None

        return scan(next_block, (Packed.of(before_first(targets)), results), lanes)[0][1], None

    results = Packed.of(_blank(smooth, len(grid.null), n_lanes, dtype))
    lanes = lanes.reshape(len(groups), len(ranks), -1).astype(xp.int32)
    return scan(solve_group, results, lanes)[0].opened()


def _blocks(
    smooth: Any, penalty: Penalty, grid: Grid, schedule: Schedule
) -> tuple[np.ndarray, np.ndarray]:
    """The targets in each group, and the ranks of the lams in each block."""
    n_lams, n_targets = grid.position.shape
    fewest = min(n_lams, 2)  # The next block is extrapolated from this one's last two lams.
    most_lanes = schedule.most_lanes(smooth)
    groups = even_chunks(n_targets, most_lanes // fewest if smooth.holds_gram else 1)
    count = schedule.lams_per_block
    if smooth.holds_gram and len(grid.null) <= _SMALL_GRAM:
        count = schedule.lams_per_small_block
    if is_tiny(smooth) and grid.position.size <= TINY_LANES:
        count = n_lams
    if not penalty.is_convex:
        count = min(count, _NONCONVEX_BLOCK)
    if smooth.is_wide:  # Classes make the products wide, and a short block starts near its answers.
        count = min(count, _FEW_CLASSES * count // smooth.n_classes)
    if smooth.is_wide and smooth.needs_all_rows and not (smooth.has_corner or schedule.lockstep):
        # Cox's lanes end with Newton steps, one lane at a time, and a near start saves most.
        count = min(count, n_lams // _COX_BLOCKS)
    count = min(max(min(count, most_lanes // groups.shape[1]), fewest), n_lams)
    ranks = np.arange(-(-n_lams // count) * count).reshape(-1, count)
    return groups, np.minimum(ranks, n_lams - 1)


def _extrapolated(
    last_block: _LastBlock, position: Array, n_targets: int, penalty: Penalty, start: Start
) -> tuple[Array, Start]:
    """Along the line through the last two lams' solutions, since a lasso path is piecewise linear.
    The second result has any forecast of the gradient there."""

    def last_two(array: Array) -> list[Array]:
        parts = array[..., -2 * n_targets : -n_targets], array[..., -n_targets:]
        return [xp.tile(part, len(position) // n_targets) for part in parts]

    def continued(array: Array) -> Array:
        before, last = last_two(array)
        return last + xp.where(factor[None, :] != 0, factor[None, :] * (last - before), 0)

    before, last = last_two(last_block.position)
    factor = (last - position) / (before - last)
    # Two lams that nearly tie give a slope made of solver error, and a concave penalty's path may
    # have jumped between them.
    is_slope_reliable = (xp.abs(factor) <= 4 * len(position) // n_targets) & penalty.is_convex
    factor = stored(xp.where(is_slope_reliable, factor, 0))
    coef = continued(last_block.coef)
    if last_block.neg_grad is None:
        return xp.where(coef * last_two(last_block.coef)[1] > 0, coef, 0), start
    # The forecast is for the straight line, even where that passes through 0.
    return coef, start._replace(neg_grad=continued(last_block.neg_grad))


def _is_repeat(numbers: np.ndarray) -> np.ndarray:
    return np.diff(numbers.ravel(), prepend=-1).reshape(numbers.shape) == 0


def _blank(smooth: Any, n_features: int, n_lanes: int, dtype: np.dtype) -> Solution:
    number, count = xp.zeros(n_lanes, dtype), xp.zeros(n_lanes, xp.int32)
    slopes = xp.zeros((*smooth.y.shape[:2], n_lanes), dtype) if smooth.has_corner else None
    coef = xp.zeros((n_features, n_lanes), dtype)
    return Solution(coef, count, number, number, number, number, count, slopes)


def _with_lanes(results: Packed, lanes: Array, block: Packed) -> Packed:
    arrays = [
        whole.at[..., lanes].set(part, mode="drop", wrap_negative_indices=False)
        for whole, part in zip(results.arrays, block.arrays, strict=True)
    ]
    return Packed(arrays, results.structure, results.places)
