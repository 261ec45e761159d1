"""Search, then prove: the host's active-set method, and one certificate over all its fits.

The gap rests on nothing from the search but the coefficients. Lams that the search did not reach,
or that fail the proof, go to the batched engine.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.way import is_at_once
from jaxreg.problem.certificate import certify
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import lane_targets
from jaxreg.problem.status import Status
from jaxreg.search.active_set import Stop
from jaxreg.search.path import Path, Penalties, search_path
from jaxreg.search.smooth import Quadratic
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.rounds import Goal, Iterate, Solution

MOST_STEPS = 100  # at one lam
_WIDE_DROP, _TALL_DROP = 0.5, 2.0  # in the logarithm of lam. A longer one is taken in stages.
_ROUGH = Stop(1e-4, 1.0, MOST_STEPS)  # for such a stage
_NEARLY_ACTIVE = 0.95  # of its threshold: a feature with a smaller gradient adds nothing to the gap
_PROOF_ELEMENTS = 2**18  # in an array over rows and lanes, which then stays in the cache


def suits_search(data: Data, plan: Plan) -> bool:
    """Whether it is an elastic net with an L1 term and no bounds, in float64 on the host."""
    if not is_at_once() or data.X.dtype != np.float64 or plan.solver != "auto":
        return False
    is_plain = data.penalty is None and data.lower is None and data.upper is None
    if not is_plain or plan.form.kind == "ridge" or not np.all(data.l1_ratio > 0):
        return False
    if data.loss is not None:
        return not data.loss.of_residual
    # Batched steps on a Gram matrix are quicker for large supports, and for several targets.
    n_rows, n_features = data.X.shape
    if data.summary is None and n_rows < n_features:
        return n_rows <= Quadratic.most_active
    return n_features <= Quadratic.most_active and data.n_targets == 1


def can_search(null: Any, invalid: Any, lams: Any, starts: Any, goal: Goal) -> bool:
    """The search walks down from one fit to each target, towards lams that have an optimum.

    It has nothing to offer if it is cut short, so it also needs room for its steps.
    """
    is_posed = not np.any(invalid) and not np.any(null.lost) and np.all(null.lam_max < np.inf)
    return bool(
        is_posed and starts.shape[1] == 1 and np.all(lams > 0) and goal.max_iter >= MOST_STEPS
    )


def search_then_prove(
    problem: Any,
    lams: Any,
    starts: Any,
    first_lams: Any,
    goal: Goal,
    batched: Callable[[Array, Array | None], Solution],
) -> Solution:
    """Solve an (L, T) grid of positive lams, from ``starts`` that are fits at ``first_lams``.

    ``batched`` solves some rows of the grid, from a fit to each target or from its own start.
    """
    order, targets = np.argsort(-lams, axis=0, kind="stable"), np.arange(lams.shape[1])
    paths = [
        _search(problem, target, np.r_[first_lams[target], own], starts[:, 0, target], goal)
        for target, own in enumerate(lams[order, targets].T)
    ]
    ranks = np.argsort(order, axis=0)
    found = Path(*(np.stack(parts, 1)[ranks, targets] for parts in zip(*paths, strict=True)))
    solution = _prove(problem, lams, found, goal)

    is_proved: Any = (solution.status == Status.CONVERGED).reshape(lams.shape)
    if len(left := np.flatnonzero(~is_proved.all(axis=1))):
        # Each target goes on from its last proved fit above the lams that are left.
        is_above = is_proved & (lams >= lams[left].max(axis=0))
        nearest: Any = found.coef[np.where(is_above, lams, np.inf).argmin(axis=0), targets].T
        rest = batched(lams[left], nearest[:, None] if is_above.any(axis=0).all() else None)
        lanes = (left[:, None] * len(targets) + targets).ravel()
        for whole, part in zip(jax.tree.leaves(solution), jax.tree.leaves(rest), strict=True):
            whole[..., lanes] = part
    return solution


def _search(problem: Any, target: int, lams: np.ndarray, start: np.ndarray, goal: Goal) -> Path:
    """One target's path at the ``lams`` after the first, for which ``start`` is the fit."""
    design, n_targets = problem.design.lanes(np.array([target])), len(problem.design.total)
    staged, is_asked = _with_stages(lams, _WIDE_DROP if design.is_wide else _TALL_DROP)
    grid = np.broadcast_to(staged[:, None], (len(staged), n_targets))
    net = problem.penalty(grid).lanes(np.arange(len(staged)) * n_targets + target)
    l1_factor, l1_level = net.by_feature.l1.copy(), net.by_lane.l1
    if design.n_classes > 1:  # A shift of every class changes nothing, so the last stays put.
        last_class = l1_factor[design.n_classes - 1 :: design.n_classes]
        last_class[last_class == 0] = np.inf
    l2_factor = net.by_feature.l2 if np.any(net.by_lane.l2 > 0) else None

    gap = float(goal.tol) / 8 / design.n_classes
    exact = Stop(gap, float(goal.accuracy) / 4, MOST_STEPS)
    stops = [exact if asked else _ROUGH for asked in is_asked]
    penalties = Penalties(l1_factor, l1_level, l2_factor, net.by_lane.l2)
    path = search_path(design, penalties, start, stops)
    # A stage's steps count towards the next lam that was asked for.
    n_steps = np.diff(np.cumsum(path.n_steps)[is_asked], prepend=0)
    return Path(
        path.coef[is_asked], n_steps, path.is_reached[is_asked] & (n_steps <= goal.max_iter)
    )


def _with_stages(lams: np.ndarray, longest_drop: float) -> tuple[np.ndarray, np.ndarray]:
    """The lams after the first with stages in each long drop, and which ones were asked for."""
    logs = np.log(lams)
    ends = np.cumsum(np.maximum(np.ceil(-np.diff(logs) / longest_drop), 1).astype(int))
    staged = np.exp(np.interp(np.arange(1, ends[-1] + 1), np.r_[0, ends], logs))
    is_asked = np.zeros(len(staged), bool)
    staged[ends - 1], is_asked[ends - 1] = lams[1:], True
    return staged, is_asked


def _prove(problem: Any, lams: Any, found: Path, goal: Goal) -> Solution:
    """The objective, gap and status of each lane that the search reached."""
    penalty, targets = problem.penalty(lams), lane_targets(lams)
    coef, reached = found.coef.reshape(lams.size, -1), np.flatnonzero(found.is_reached)
    objective, rss, gap, sensitivity = np.full((4, lams.size), np.inf)
    status: Any = np.full(lams.size, Status.MAX_ITER, np.int32)
    at_once = max(_PROOF_ELEMENTS // problem.design.lane_length, 8)
    for first in range(0, len(reached), at_once):
        lanes = reached[first : first + at_once]
        design, own, values = (
            problem.design.lanes(targets[lanes]),
            penalty.lanes(lanes),
            coef[lanes].T,
        )
        if (near := _nearly_active(design, own, values)) is not None:
            design, own, values = design.only(near), own.features(near), values[near]
        proof = certify(design, own, values, sensitivity[lanes])  # type: ignore[arg-type]
        objective[lanes], rss[lanes], gap[lanes] = proof.objective, proof.rss, proof.gap
        status[lanes[proof.gap <= proof.allowed_gap(goal.tol, design.total)]] = Status.CONVERGED
    n_iter = found.n_steps.ravel().astype(np.int32)
    parts: Any = coef.T, n_iter, sensitivity, np.zeros(lams.size, bool)
    return Solution(Iterate(*parts), objective, rss, gap, status)


def _nearly_active(design: Any, penalty: Any, coef: np.ndarray) -> np.ndarray | None:
    """The features that the certificate needs, or None if that is most of them."""
    is_near = coef.any(axis=1) | penalty.is_free
    if 2 * np.count_nonzero(is_near) > len(coef):
        return None
    pull = (np.abs(design.neg_grad_at(coef)) / penalty.by_lane.l1).max(axis=1)
    is_near |= ~(pull <= _NEARLY_ACTIVE * penalty.by_feature.l1)
    is_near[0] = True  # so that the set is never empty
    by_column = is_near.reshape(-1, design.n_classes).any(axis=1)
    return np.flatnonzero(np.repeat(by_column, design.n_classes))
