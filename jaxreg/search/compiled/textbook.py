"""ISTA and FISTA: gradient steps on all the features, with every lane in one block."""

from dataclasses import dataclass, field
from functools import partial

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.designs.interface import Smooth
from jaxreg.penalties.interface import Penalty
from jaxreg.search.compiled.descent import Target, descend
from jaxreg.search.compiled.rounds import Iterate, Method, Round, Start, run_rounds
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.momentum import FISTA, ISTA, Momentum
from jaxreg.solvers.proximal import PATIENCE, STEPS_PER_CERTIFICATE, STEPS_PER_CHECK, Descent
from jaxreg.solvers.schedule import CPU


def solve(smooth: Smooth, penalty: Penalty, start: Array, goal: Goal, momentum: bool) -> Solution:
    """Steps of size 1 / L. With ``momentum`` this is FISTA with gradient restart.

    For a loss other than least squares, L is found by backtracking.
    """
    steepest, ceiling = smooth.curvature_range(start)
    method = _Textbook(smooth, goal.for_gap_alone(), CPU, ceiling, FISTA if momentum else ISTA)
    at_rest = Descent.at_rest(start.shape, start.dtype, steepest, xp.zeros_like(steepest))
    unmoved = Start.unmoved(start)  # so that the start is returned if the steps only climb
    return run_rounds(method, penalty, unmoved, at_rest).solution


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Textbook(Method):
    """Its memory keeps the momentum from one certificate to the next."""

    ceiling: Array
    momentum: Momentum = field(metadata={"static": True})

    @property
    def patience(self) -> int:
        return PATIENCE

    def improve(self, penalty: Penalty, now: Round, memory: Descent) -> tuple[Iterate, Descent]:
        coef, never = now.iterate.coef, xp.full_like(now.aim.noise, -1)
        limit = xp.minimum(now.iterate.n_iter + STEPS_PER_CERTIFICATE, self.goal.max_iter)
        base = penalty.around(coef, now.neg_grad, coef.dtype, True)
        after = descend(
            partial(self.smooth.fall_in_neg_grad, coef, now.neg_grad),
            base,
            memory.rebased()._replace(violation=now.aim.violation),
            Target(limit * now.is_live, never, never, never),
            ceiling=self.ceiling,
            steps_per_check=STEPS_PER_CHECK,
            momentum=self.momentum,
        )
        moved = self.smooth.settled(base.moved(after.point.move))
        coef = xp.where(now.is_live[None, :], moved, coef)
        return now.iterate._replace(coef=coef, n_iter=after.steps), after
