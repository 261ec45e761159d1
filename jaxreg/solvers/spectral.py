"""Ridge in closed form: one eigendecomposition of the smaller side serves every lane."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.control import if_any
from jaxreg.backend.elementwise import rsqrt
from jaxreg.backend.linalg import pseudo_inverse
from jaxreg.backend.products import dot
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.problem.normal_form import Problem
from jaxreg.problem.status import Status
from jaxreg.solvers.goal import Goal, Solution

REFINEMENTS = 2  # of a lane that misses its certificate, before it gets a factorisation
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
    def least_damping(self) -> Array:
        """A smaller lam gives a derivative no curvature that rounding would not swamp."""
        return 10 * self.resolution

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

    @classmethod
    def for_penalty(cls, design: Design, spectrum: Spectrum, penalty: ElasticNet) -> Self:
        lam = penalty.by_lane.l2
        assert lam is not None
        return cls.at(design, spectrum, lam, spectrum.damps(lam))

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
    inverse = Inverse.for_penalty(design, spectrum, penalty)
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
    sensitivity, eps = solution.sensitivity, xp.finfo(solution.gap.dtype).eps
    undecided = xp.isfinite(sensitivity) & (sensitivity * eps > SINGULAR * design.n_features)
    return solution._replace(status=xp.where(undecided, Status.STALLED, solution.status))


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
    inverse = pseudo_inverse(dot(weighted, null))
    return dot(null, dot(inverse, dot(weighted, coef)))
