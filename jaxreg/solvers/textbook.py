"""ISTA and FISTA over all features, every lane from the same start."""

import jax.numpy as jnp
from jax import Array

from jaxreg.problem.design import Design
from jaxreg.problem.penalty import Penalty
from jaxreg.solvers import proximal
from jaxreg.solvers.proximal import Descent
from jaxreg.solvers.rounds import Goal, Iterate, Round, Solution, run_rounds

_STEPS_PER_CERTIFICATE = 20
_PATIENCE = 100


def solve(design: Design, penalty: Penalty, start: Array, goal: Goal, momentum: bool) -> Solution:
    """Steps of size 1 / L. With ``momentum`` this is FISTA with gradient restart."""

    def improve(now: Round, memory: tuple[Descent, Array]) -> tuple[Iterate, tuple[Descent, Array]]:
        before, curvature = memory
        done = now.iterate.n_iter
        limit = jnp.where(now.live, jnp.minimum(done + _STEPS_PER_CERTIFICATE, goal.max_iter), 0)
        after = proximal.descend(
            design.apply,
            penalty,
            before,
            now.certificate.pull,
            curvature,
            limit=limit,
            target=-1.0,
            momentum=momentum,
            steps_per_check=_STEPS_PER_CERTIFICATE,
        )
        # Power iteration approaches L from below. A step that shows more corrects it.
        seen, _ = proximal.curvature_along_motion(design.apply, penalty, after)
        curvature = jnp.fmax(curvature, jnp.nanmax(seen))
        return now.iterate._replace(coef=after.coef, n_iter=after.steps), (after, curvature)

    curvature = proximal.top_curvature(design.apply, len(start), start.dtype, 50)
    memory = Descent.at_rest(start), 1.05 * curvature
    goal = goal._replace(accuracy=jnp.full_like(goal.accuracy, jnp.inf))
    return run_rounds(
        design, penalty, Iterate.start(start), goal, improve, memory, patience=_PATIENCE
    )[0]
