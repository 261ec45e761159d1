"""ISTA and FISTA over all features, every lane from the same start."""

from functools import partial

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.momentum import FISTA, ISTA
from jaxreg.solvers.proximal import Descent, descend
from jaxreg.solvers.rounds import Goal, Iterate, Round, Solution, run_rounds

STEPS_PER_CERTIFICATE = 20
STEPS_PER_CHECK = 4
PATIENCE = 100  # rounds: on a badly conditioned problem these methods creep


def solve(design: Smooth, penalty: Penalty, start: Array, goal: Goal, momentum: bool) -> Solution:
    """Steps of size 1 / L. With ``momentum`` this is FISTA with gradient restart.

    For a loss other than least squares, L is found by backtracking.
    """
    steepest, ceiling = design.curvature_range(start)

    def improve(now: Round, before: Descent) -> tuple[Iterate, Descent]:
        (coef, done, *_), neg_grad = now.iterate, now.certificate.neg_grad
        limit = xp.where(now.live, xp.minimum(done + STEPS_PER_CERTIFICATE, goal.max_iter), 0)
        base = penalty.around(coef, neg_grad, coef.dtype, True)
        after = descend(
            partial(design.fall_in_neg_grad, coef, neg_grad),
            base,
            before.rebased(),
            lambda state: limit - state.steps,
            ceiling=ceiling,
            steps_per_check=STEPS_PER_CHECK,
            method=FISTA if momentum else ISTA,
        )
        coef = xp.where(now.live[None, :], design.settled(base.moved(after.point.move)), coef)
        return now.iterate._replace(coef=coef, n_iter=after.steps), after

    at_rest = Descent.at_rest(start.shape, start.dtype, steepest, xp.zeros_like(steepest))
    goal = goal._replace(accuracy=xp.full_like(goal.accuracy, xp.inf))
    return run_rounds(
        design, penalty, Iterate.start(start), goal, improve, at_rest, patience=PATIENCE
    )[0]
