"""Ridge in closed form: one eigendecomposition of the smaller side serves every lane."""

from functools import partial
from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import branch, if_any
from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.status import Status
from jaxreg.solvers import newton
from jaxreg.solvers.rounds import Goal, Iterate, Round, Solution, run_rounds
from jaxreg.solvers.schedule import Schedule

_REFINEMENTS = 2
_EIGH_ERROR = 8  # times eps and the largest eigenvalue, at worst
SINGULAR = 1e-3  # sensitivity times eps, above which rounding decides the coefficients


class Spectrum(NamedTuple):
    """The data's eigenpairs in the metric that makes the penalty a plain sum of squares."""

    scale: Array  # (p,) 0 for a free or constant feature, which is left out
    values: Array
    vectors: Array

    @classmethod
    def of(cls, scale: Array, matrix: Array) -> Self:
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(matrix), matrix, 0))
        return cls(scale, xp.maximum(values, 0), vectors)

    @property
    def resolution(self) -> Array:
        return _resolution(self.values)

    @property
    def resolved(self) -> Array:
        return self.values > self.resolution

    @property
    def least_resolved(self) -> Array:
        return xp.min(xp.where(self.resolved, self.values, xp.inf))

    def resolves(self, curvature: Array, accuracy: Array) -> Array:
        """Whether its rounding moves a solve with this least ``curvature`` by at most a share."""
        return self.resolution / 8 <= accuracy * curvature

    def damps(self, lam: Array) -> Array:
        """Whether ``lam`` outweighs the rounding in the eigenvalues."""
        return lam * SINGULAR > self.resolution


class Inverse(NamedTuple):
    """``(Z'Z + lam diag(l2 factor))^-1`` for each lane's lam, through a spectrum."""

    design: Design
    spectrum: Spectrum
    filters: Array  # (eigenvalues, lanes)

    @classmethod
    def at(cls, design: Design, spectrum: Spectrum, lam: Array, damped: Array) -> Self:
        """Lanes that are not ``damped`` by their lam leave out the directions that only rounding
        supports, which gives the minimum-norm solution."""
        kept = spectrum.resolved[:, None] | damped[None, :]
        filters = xp.where(kept, 1 / (spectrum.values[:, None] + lam[None, :]), 0)
        return cls(design, spectrum, filters)

    def fit(self, targets: Array) -> Array:
        """The ridge coefficients of each lane, for its entry of ``targets``."""
        given, vectors = self.design.smaller_target(self.spectrum.scale), self.spectrum.vectors
        return self.expand(self.filters * dot(vectors.T, given)[:, targets])

    def solve(self, slope: Array) -> Array:
        """When wide, only the part of the solution that the rows span."""
        return self.expand(self.filters * self.project(slope))

    def project(self, slope: Array) -> Array:
        scale, values, vectors = self.spectrum
        rotated = dot(vectors.T, self.design.to_smaller(scale, slope))
        if not self.design.is_wide:
            return rotated
        return xp.where(self.spectrum.resolved[:, None], rotated / values[:, None], 0)

    def expand(self, weights: Array) -> Array:
        return self.design.from_smaller(self.spectrum.scale, dot(self.spectrum.vectors, weights))


def metric(problem: Problem) -> Array:
    """A spectrum's ``scale``."""
    l2_factor = problem.factors.l2
    assert l2_factor is not None
    counted = problem.features.used & (l2_factor > 0)
    return xp.where(counted, rsqrt(xp.where(counted, l2_factor, 1)), 0)


def decompose(problem: Problem) -> Spectrum:
    scale = metric(problem)
    return Spectrum.of(scale, problem.design.smaller_gram(scale))


def first_solution(
    design: Design, penalty: ElasticNet, spectrum: Spectrum, targets: Array, goal: Goal
) -> tuple[Inverse, Array]:
    """Each lane's inverse, and the coefficients for its entry of ``targets``."""
    lam = penalty.by_lane.l2
    assert lam is not None
    inverse = Inverse.at(design, spectrum, lam, spectrum.damps(lam))
    first = inverse.fit(targets)
    if design.is_wide:
        return inverse, first

    def refined() -> Array:
        slope = design.lanes(targets).neg_grad_at(first) - penalty.l2 * first
        return xp.where(rough[None, :], first + inverse.solve(slope), first)

    # An error along a flat direction is too small a violation to be seen.
    rough = ~spectrum.resolves(spectrum.values[0] + lam, goal.accuracy / _EIGH_ERROR)
    return inverse, if_any(rough, refined, first)


def of_least_norm(design: Design, penalty: ElasticNet, coef: Array) -> Array:
    """For tall data whose Hessian is singular, where a lam is too weak to tell the difference."""
    assert penalty.by_feature.l2 is not None
    excess = _null_part(design.full_gram(), penalty.by_feature.l2, coef)
    noise = 4 * xp.finfo(design.total.dtype).eps * (1 + xp.linalg.norm(coef, axis=0))
    unseen = xp.max(xp.abs(penalty.l2 * excess), axis=0) <= noise
    return coef - xp.where(unseen[None, :], excess, 0)


def unless_undecided(design: Design, solution: Solution) -> Solution:
    """A wide factorisation that rounding decided fits the data, but not with the least norm."""
    if not design.is_wide:
        return solution
    sensitivity, eps = solution.iterate.sensitivity, xp.finfo(solution.gap.dtype).eps
    undecided = xp.isfinite(sensitivity) & (sensitivity * eps > SINGULAR * design.n_features)
    return solution._replace(status=xp.where(undecided, Status.STALLED, solution.status))


def solve(
    design: Design,
    penalty: ElasticNet,
    spectrum: Spectrum,
    targets: Array,
    goal: Goal,
    schedule: Schedule,
) -> Solution:
    """Solve each lane for its entry of ``targets``, and mend those that do not certify.

    Columns on very different scales defeat the decomposition, and it leaves out free features.
    Refinement comes first, then a factorisation per lane, which scale does not trouble.
    """
    inverse, first = first_solution(design, penalty, spectrum, targets, goal)
    n_features, eps = len(first), xp.finfo(first.dtype).eps

    def refine(now: Round) -> Iterate:
        coef = now.iterate.coef
        step = inverse.solve(now.certificate.neg_grad - penalty.l2 * coef)
        return now.iterate._replace(coef=xp.where(now.live[None, :], coef + step, coef))

    def factorise(now: Round) -> Iterate:
        faces = (n_features,)
        iterate = newton.polish(design, penalty, now, goal.max_iter, schedule, faces)
        if design.is_wide:
            return iterate
        singular = now.live & (iterate.sensitivity * eps > SINGULAR)

        def least_norm() -> Iterate:
            least = of_least_norm(design, penalty, iterate.coef)
            return iterate._replace(coef=xp.where(singular[None, :], least, iterate.coef))

        return if_any(singular, least_norm, iterate)

    def improve(now: Round, rounds: Array) -> tuple[Iterate, Array]:
        return branch(
            rounds >= _REFINEMENTS, partial(factorise, now), partial(refine, now)
        ), rounds + 1

    lanes, start = design.lanes(targets), Iterate.start(first, True)
    solution, _ = run_rounds(lanes, penalty, start, goal, improve, xp.int32(0))
    return unless_undecided(design, solution)


def _resolution(eigenvalues: Array) -> Array:
    """Eigenvalues below this may be rounded zeros."""
    return 8 * xp.finfo(eigenvalues.dtype).eps * eigenvalues[-1]


def _null_part(gram: Array, l2_factor: Array, coef: Array) -> Array:
    """The part of ``coef`` that adds to the penalty and nothing to the fit."""
    values, vectors = xp.linalg.eigh(gram)
    null = xp.where(
        (values <= _resolution(values))[None, :] & (xp.diag(gram) > 0)[:, None], vectors, 0
    )
    # Traces of rounding on an unrelated feature would be magnified by its penalty.
    involved = xp.sum(null**2, axis=1) > 100 * xp.finfo(gram.dtype).eps
    weighted = xp.where(involved, l2_factor, 0)[None, :] * null.T
    inverse = xp.linalg.pinv(dot(weighted, null), hermitian=True)
    return dot(null, dot(inverse, dot(weighted, coef)))
