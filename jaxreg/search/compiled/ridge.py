"""Ridge in closed form, refined in the lanes that miss their certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
from jax import Array

from jaxreg.backend.control import if_any, placeholder, switch, unless_swept
from jaxreg.backend.packing import Packed
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.problem.normal_form import Problem, lane_targets
from jaxreg.search.compiled import newton
from jaxreg.search.compiled.rounds import Iterate, Method, Round, Start, run_rounds
from jaxreg.solvers import cholesky, spectral
from jaxreg.solvers.goal import Goal, Solution
from jaxreg.solvers.schedule import Schedule
from jaxreg.solvers.spectral import Inverse, Spectrum


def solve_path(
    problem: Problem, lams: Array, spectrum: Spectrum, goal: Goal, schedule: Schedule
) -> Solution:
    penalty, targets = problem.elastic_net(lams), lane_targets(lams)
    coef = spectral.first_solution(problem.design, penalty, spectrum, targets, goal)[1]
    return _certified(problem, lams, coef, spectrum, goal, schedule)


def solve_one(problem: Problem, lams: Array, goal: Goal, schedule: Schedule) -> Solution:
    """By a Cholesky factor. It decomposes only if that is inexact, for the derivatives at a
    tiny lam, or for a ``vmap`` over lams, which can share one decomposition."""
    design, penalty, targets = problem.design, problem.elastic_net(lams), lane_targets(lams)

    def by_factor(problem: Problem, penalty: ElasticNet) -> Array:
        return cholesky.coefficients(problem.design, penalty, spectral.metric(problem))

    def unsolved(problem: Problem, penalty: ElasticNet) -> Array:
        return xp.full((design.n_features, len(targets)), xp.nan, lams.dtype)

    def by_spectrum() -> tuple[Array, Spectrum]:
        spectrum = spectral.decompose(problem)
        found = spectral.first_solution(design, penalty, spectrum, targets, goal)[1]
        return xp.where(decomposes[None, :], found, coef), spectrum

    coef = unless_swept(by_factor, unsolved, (problem, penalty), design.matrix)
    violation = xp.abs(design.neg_grad_at(coef) - penalty.l2 * coef)
    squares, worst = reduce_rows(sums=[coef**2], maxima=[violation])
    noise = xp.finfo(coef.dtype).eps * (1 + xp.sqrt(squares)) * (4 + len(coef) ** 0.5)
    scale = spectral.metric(problem)
    decomposes = ~(worst <= noise) | (goal.is_exact & ~cholesky.is_damped(scale, lams.ravel()))
    # Without eigenvectors, refinement changes nothing, and a factorisation follows.
    undecomposed = coef, placeholder(partial(spectral.decompose, problem))._replace(scale=scale)
    coef, spectrum = if_any(decomposes, by_spectrum, undecomposed)
    return _certified(problem, lams, coef, spectrum, goal, schedule)


def _certified(
    problem: Problem, lams: Array, coef: Array, spectrum: Spectrum, goal: Goal, schedule: Schedule
) -> Solution:
    design, penalty = problem.design, problem.elastic_net(lams)
    method = _Refinement(design.lanes(lane_targets(lams)), goal, schedule, spectrum)
    solution = run_rounds(method, penalty, Start.unmoved(coef), xp.int32(0)).solution
    return spectral.unless_undecided(design, solution)._replace(spectrum=spectrum)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Refinement(Method):
    """Columns on very different scales defeat the decomposition, and it leaves out free features.
    Iterative refinement comes first. Then each lane gets a factorisation, which scale does not
    trouble. The memory counts the rounds."""

    spectrum: Spectrum

    def improve(self, penalty: ElasticNet, now: Round, memory: Array) -> tuple[Iterate, Array]:  # type: ignore[override]
        packed = Packed.of(now)

        def by(way: Callable[[ElasticNet, Round], Iterate]) -> Packed[Iterate]:
            return Packed.of(way(penalty, packed.opened()))

        ways = [lambda _, now: now.iterate, self._refined, self._factorised]
        index = (memory > 0).astype(xp.int32) + (memory > spectral.REFINEMENTS)
        return switch(index, [partial(by, way) for way in ways]).opened(), memory + 1

    def _refined(self, penalty: ElasticNet, now: Round) -> Iterate:
        coef, inverse = now.iterate.coef, Inverse.for_penalty(self.smooth, self.spectrum, penalty)
        step = inverse.solve(now.neg_grad - penalty.l2 * coef)
        return now.iterate._replace(coef=xp.where(now.is_live[None, :], coef + step, coef))

    def _factorised(self, penalty: ElasticNet, now: Round) -> Iterate:
        design, faces = self.smooth, (len(now.neg_grad),)
        iterate = newton.polish(design, penalty, now, self.goal.max_iter, self.schedule, faces)
        if design.is_wide:
            return iterate
        coef, eps = iterate.coef, xp.finfo(iterate.coef.dtype).eps
        is_singular = now.is_live & (iterate.sensitivity * eps > spectral.SINGULAR)

        def of_least_norm() -> Array:
            least = spectral.of_least_norm(design, penalty, coef)
            return xp.where(is_singular[None, :], least, coef)

        return iterate._replace(coef=if_any(is_singular, of_least_norm, coef))
