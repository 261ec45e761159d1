"""Runs an engine on the features that are likely to matter, and checks the rest with one product.

A feature that is 0 and content to stay there adds nothing to the certificate. So once none outside
the subset is in breach, the subset's certificate is the whole problem's.
"""

from collections.abc import Callable

from jax import Array

from jaxreg.backend.indexing import put, top_k
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.rounds import Goal, Iterate, Solution
from jaxreg.solvers.schedule import Schedule

_MOST_KEPT = 0.8  # of the features: a larger subset saves less than it costs


def solve(
    engine: Callable[..., tuple[Solution, Array]],
    design: Smooth,
    penalty: Penalty,
    start: Iterate,
    steepest: Array,
    goal: Goal,
    schedule: Schedule,
) -> tuple[Solution, Array]:
    """As :func:`working_set.solve`."""
    n_features, copies = len(start.coef), design.n_classes
    if n_features <= schedule.smallest_set or penalty.is_dense:
        return engine(design, penalty, start, steepest, goal, schedule)

    def by_column(values: Array) -> Array:
        return xp.max(values.reshape(-1, copies), axis=1)

    def scores(penalty: Penalty, coef: Array, neg_grad: Array) -> Array:
        return by_column(reduce_rows(maxima=[penalty.score(coef, neg_grad).T])[0])

    kept = by_column(xp.any(start.coef != 0, axis=1) | penalty.is_free)
    # The last lane has the smallest lam, and where lanes share a target it foretells the others.
    last = xp.arange(len(start.n_iter))[0 if design.holds_gram else -1 :]
    guess = start.coef[:, last]
    score = scores(penalty.lanes(last), guess, design.lanes(last).neg_grad_at(guess))
    while True:
        kept = _widened(kept, score, schedule)
        if xp.sum(kept) > _MOST_KEPT * len(kept):
            return engine(design, penalty, start, steepest, goal, schedule)
        chosen = xp.flatnonzero(xp.repeat(kept, copies))
        part = design.only(chosen), penalty.features(chosen)
        solution, steepest = engine(
            *part, start._replace(coef=start.coef[chosen]), steepest, goal, schedule
        )
        coef = put(xp.zeros_like(start.coef), chosen, solution.iterate.coef)
        start = solution.iterate._replace(coef=coef)
        score = scores(penalty, coef, design.neg_grad_at(coef, solution.slopes))
        if not xp.any(~kept & (score > 1)):
            return solution._replace(iterate=start), steepest


def _widened(kept: Array, score: Array, schedule: Schedule) -> Array:
    """Far from the answer nearly every feature is in breach, so the subset at most doubles."""
    near = xp.flatnonzero(~kept & ~(score <= schedule.nearly_active))
    room = int(xp.sum(kept)) + schedule.smallest_set
    kept = put(kept, near[top_k(score[near], room)[1]], True)
    return kept if xp.any(kept) else put(kept, 0, True)
