"""Search, then prove, for a call that runs in NumPy.

The proof computes each gradient afresh from the coefficients. Besides those it takes from the
search only the quantile loss's dual point, and any estimate of the inverse Hessian's trace. A fit
that fails the proof is searched again with more care, and is then reported as it is.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.certificate.gap import Certificate, certify, certify_ridge
from jaxreg.certificate.verdict import status_of_proof
from jaxreg.problem.normal_form import lane_targets
from jaxreg.search.host.goals import Ending, Found, Stop
from jaxreg.search.host.grid import search_carefully, search_grid
from jaxreg.search.host.lanes import highest_scores
from jaxreg.search.host.textbook import search_by_gradients
from jaxreg.solvers import cholesky, spectral
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.jumps import best_jump
from jaxreg.solvers.null import Exact

_EXACT_STEPS = 100_000
_FAR_WITHIN = 0.01  # of the allowed gap, which leaves room for what reporting adds
_NEARLY_ACTIVE = 0.95  # of its threshold: a feature with a smaller gradient adds nothing to the gap
_FEW_FEATURES = 100  # which cost less to certify than to screen
_PROOF_ELEMENTS = 2**16  # in an array over rows and lanes, which then stays in the cache
_MOST_PROOF_ELEMENTS = 2**21  # where a large X makes it worth sharing each pass more widely
_ARRAYS_OVER_ROWS = 24
_FEWEST_LANES = 25  # that share a pass over the columns


class Proof(NamedTuple):
    """For each lane."""

    objective: np.ndarray
    rss: np.ndarray
    gap: np.ndarray
    allowed_gap: np.ndarray
    violation_over_noise: np.ndarray  # as a multiple of what rounding may cause

    @property
    def passes(self) -> np.ndarray:
        return self.gap <= self.allowed_gap


class LaneProblems(NamedTuple):
    """Problems that share a design, whose own lanes are the targets."""

    design: Any
    penalty: Any
    targets: np.ndarray

    @classmethod
    def of(cls, problem: Any, lams: Any) -> "LaneProblems":
        return cls(problem.design, problem.penalty(lams), np.asarray(lane_targets(lams)))


def solve_path(
    problem: Any, lams: Any, null: Any, starts: Any, is_cold: bool, goal: Any
) -> Solution:
    """Solve an (L, T) grid. ``starts`` is (p, 1, T) to start each path, or (p, L, T)."""
    lanes, stop = LaneProblems.of(problem, lams), _stop(goal, problem.design.n_classes)
    may_recede = lanes.design.may_recede & (lanes.penalty.is_off | (not lanes.penalty.is_convex))
    found = search_grid(problem, lams, null.lam_max if is_cold else None, starts, stop)
    is_unpenalised = may_recede & lanes.penalty.is_off
    if is_unpenalised.any():
        if problem.inner.held is None:
            # These start again from the null fit. Far along a flat loss, steps are too small to
            # show that there is no minimiser.
            found.coef[is_unpenalised] = null.coef.T[lanes.targets[is_unpenalised]]
        search_carefully(*lanes, found, is_unpenalised, stop._replace(may_recede=True))

    proof = prove(lanes, found, goal.tol)
    is_doubted = ~proof.passes & ~is_unpenalised & (found.ending != Ending.RECEDED)
    careful = stop._replace(may_recede=bool(may_recede.all()))
    if (has_overflowed := is_doubted & np.isnan(proof.gap)).any():  # No step can start from there.
        found.coef[has_overflowed] = lanes.penalty.clip(np.zeros(found.coef.T.shape)).T[
            has_overflowed
        ]
    search = partial(search_carefully, *lanes, stop=careful)
    _search_again(lanes, found, proof, is_doubted, goal, search)
    return _solution(lanes, found, proof)


def solve_by_gradients(problem: Any, lams: Any, start: Any, goal: Any, momentum: bool) -> Solution:
    """ISTA, or with ``momentum`` FISTA, from a start for each lane."""
    lanes = LaneProblems.of(problem, lams)
    found = Found.starting_at(start.T.copy(), lanes.design, lanes.targets)
    design = lanes.design.lanes(lanes.targets)
    search_by_gradients(design, lanes.penalty, found, goal.tol, goal.max_iter, momentum)
    return _solution(lanes, found, prove(lanes, found, goal.tol))


def solve_exactly(design: Any, penalty: Any, start: Any, wanted: Any) -> Exact:
    """The ``wanted`` lanes, by Newton steps until rounding stops them."""
    targets = np.arange(len(wanted))
    found = Found.starting_at(start.T.astype(float), design, targets)
    stop = Stop(0, 0, _EXACT_STEPS, float(np.finfo(start.dtype).eps), design.may_recede)
    search_carefully(design, penalty, targets, found, wanted, stop)
    coef: Any = found.coef.T.astype(start.dtype)
    recedes: Any = found.ending == Ending.RECEDED
    return Exact(coef, recedes, _slopes(found.design_of(design, targets), coef))


def solve_ridge(problem: Any, lams: Any, spectrum: Any, goal: Any) -> Solution:
    """In closed form. Columns on very different scales defeat the decomposition, and it leaves out
    free features. So refinement follows, and then a factorisation for each lane that needs one."""
    lanes = design, penalty, targets = LaneProblems.of(problem, lams)
    inverse, coef = spectral.first_solution(design, penalty, spectrum, targets, goal)  # type: ignore[arg-type]
    found = Found.starting_at(np.asarray(coef).T, design, targets)
    proof = prove(lanes, found, goal.tol, is_ridge=True)

    def refine(found: Found, chosen: np.ndarray) -> None:
        own, part = found.coef[chosen].T, design.lanes(targets[chosen])
        slope = part.neg_grad_at(own) - penalty.lanes(np.flatnonzero(chosen)).l2 * own
        found.coef[chosen] += inverse._replace(filters=inverse.filters[:, chosen]).solve(slope).T

    def factorise(found: Found, chosen: np.ndarray) -> None:
        search_carefully(*lanes, found, chosen, _stop(goal, 1))
        singular = np.flatnonzero(found.sensitivity * np.finfo(lams.dtype).eps > spectral.SINGULAR)
        if len(singular) and not design.is_wide:
            own = found.coef[singular].T
            found.coef[singular] = spectral.of_least_norm(design, penalty.lanes(singular), own).T  # type: ignore[arg-type]

    for improve in [refine] * spectral.REFINEMENTS + [factorise]:
        _search_again(
            lanes, found, proof, ~(proof.passes & (proof.violation_over_noise <= 1)), goal, improve
        )
    solution = _solution(lanes, found, proof)
    return spectral.unless_undecided(design, solution)


def solve_one_ridge(problem: Any, lams: Any, goal: Any) -> Solution:
    """By one Cholesky factorisation. Only an exact answer counts as converged."""
    lanes = LaneProblems.of(problem, lams)
    coef: Any = cholesky.coefficients(lanes.design, lanes.penalty, spectral.metric(problem))
    found = Found.starting_at(coef.T, lanes.design, lanes.targets)
    proof = prove(lanes, found, goal.tol, is_ridge=True)
    found.ending[~(proof.violation_over_noise <= 1)] = Ending.OUT_OF_STEPS
    return _solution(lanes, found, proof)


def prove(
    lanes: LaneProblems,
    found: Found,
    tol: Any,
    chosen: np.ndarray | None = None,
    is_ridge: bool = False,
) -> Proof:
    """The certificates of all the lanes, or of those whose numbers are ``chosen``."""
    chosen = np.arange(len(lanes.targets)) if chosen is None else chosen
    proof, dtype = np.empty((len(Proof._fields), len(chosen))), lanes.design.total.dtype
    whole = lanes.design.lanes(np.arange(1)) if len(lanes.design.total) == 1 else lanes.design
    elements = np.clip(whole.matrix.size // 2, _PROOF_ELEMENTS, _MOST_PROOF_ELEMENTS)
    batch_size = max(elements // whole.lane_length, _FEWEST_LANES)
    if whole.needs_all_rows:  # Its arrays over rows and lanes together must not outgrow X.
        room = max(whole.matrix.size // _ARRAYS_OVER_ROWS, _PROOF_ELEMENTS)
        batch_size = min(batch_size, max(room // whole.lane_length, 4))
    n_batches = math.ceil(len(chosen) / batch_size)
    batch_size = math.ceil(len(chosen) / n_batches)  # This makes the batches equal in size.
    for first in range(0, len(chosen), batch_size):
        some = chosen[first : first + batch_size]
        is_run = some[-1] - some[0] == len(some) - 1
        part = found.lanes(slice(some[0], some[-1] + 1) if is_run else some)
        penalty = lanes.penalty.lanes(some)
        design, coef = (
            part.design_of(whole, lanes.targets[some]),
            part.coef.T.astype(dtype, copy=False),
        )
        gain_from_jump = (
            best_jump(design.lanes(np.arange(len(some)) % len(design.total)), penalty, coef).left  # type: ignore[arg-type]
            if penalty.jumps
            else 0
        )  # type: ignore[arg-type]
        if (near := _nearly_active(design, penalty, coef)) is not None:
            design, penalty, coef = design.only(near), penalty.features(near), coef[near]
        at = certify_ridge(design, penalty, coef) if is_ridge else None  # type: ignore[arg-type]
        if at is None or not _is_exact(at, at.allowed_gap(tol, design.total)):
            at = certify(design, penalty, coef, part.sensitivity.astype(dtype))  # type: ignore[arg-type]
        allowed = at.allowed_gap(tol, design.total)
        violation_over_noise = at.violation / np.maximum(at.noise, np.finfo(dtype).tiny)
        proof[:, first : first + batch_size] = (
            at.objective,
            at.rss,
            at.gap + gain_from_jump,
            allowed,
            violation_over_noise,
        )
    return Proof(*proof)


def _is_exact(at: Certificate, allowed_gap: Any) -> bool:
    """Whether no tighter bound could change any lane's status."""
    return bool(np.all((at.gap <= _FAR_WITHIN * allowed_gap) & (at.violation <= at.noise)))


def _search_again(
    lanes: LaneProblems,
    found: Found,
    proof: Proof,
    is_doubted: np.ndarray,
    goal: Any,
    search: Callable[[Found, np.ndarray], None],
) -> None:
    """Each doubted lane keeps the better of its two fits."""
    is_doubted = is_doubted & (found.n_steps < goal.max_iter)
    if len(chosen := np.flatnonzero(is_doubted)) == 0:
        return
    before = found.lanes(chosen)
    search(found, is_doubted)
    again = prove(lanes, found, goal.tol, chosen)
    is_better = again.passes | (again.gap <= proof.gap[chosen]) | np.isnan(proof.gap[chosen])
    is_better |= again.objective + again.gap < proof.objective[chosen] + proof.gap[chosen]
    for whole, part in zip(proof, again, strict=True):
        whole[chosen[is_better]] = part[is_better]
    before = before._replace(n_steps=found.n_steps[chosen], ending=found.ending[chosen])
    found.update(chosen[~is_better], before.lanes(~is_better))


def _solution(lanes: LaneProblems, found: Found, proof: Proof) -> Solution:
    endings = found.ending == Ending.OUT_OF_STEPS, found.ending == Ending.RECEDED
    status = status_of_proof(proof.passes, *endings)  # type: ignore[arg-type]
    dtype = lanes.design.total.dtype
    coef, sensitivity, *numbers = jax.tree.map(
        lambda array: array.astype(dtype, copy=False), (found.coef.T, found.sensitivity, *proof[:3])
    )
    return Solution(coef, found.n_steps, sensitivity, *numbers, status)  # type: ignore[arg-type, call-arg]


def _stop(goal: Goal, n_classes: int) -> Stop:
    # The search only estimates the gap, so it aims below `tol`. Classes add up their errors.
    gap, eps = float(goal.tol) / 4 / n_classes**0.5, float(np.finfo(goal.tol.dtype).eps)
    return Stop(gap, float(goal.accuracy) / 4, int(goal.max_iter), eps)


def _slopes(design: Any, coef: np.ndarray) -> Any:
    return design.loss.slope(design.predictor(coef), design.y) if design.has_corner else None


def _nearly_active(design: Any, penalty: Any, coef: np.ndarray) -> np.ndarray | None:
    """The features that the certificate needs, or None if that is most of them."""
    if len(coef) < _FEW_FEATURES or penalty.is_dense:
        return None
    if 3 * np.count_nonzero(is_near := coef.any(axis=1) | penalty.is_free) > len(coef):
        return None
    is_near |= ~(highest_scores(penalty, coef, design.neg_grad_at(coef)) <= _NEARLY_ACTIVE)
    is_near[0] = True  # so that the set is never empty
    by_column = is_near.reshape(-1, design.n_classes).any(axis=1)
    return np.flatnonzero(np.repeat(by_column, design.n_classes))
