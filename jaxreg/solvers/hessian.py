"""Solves with the Hessian at a solution, leaving out the directions in which it is singular."""

from jax import Array

from jaxreg.backend.control import batch_max, branch, if_any, map_in_chunks, repeat, scan, while_any
from jaxreg.backend.linalg import Solve
from jaxreg.backend.products import probes
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design, Hessian
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.solvers import cholesky
from jaxreg.solvers.face import with_face_solver
from jaxreg.solvers.schedule import Schedule
from jaxreg.solvers.spectral import Inverse, Spectrum

_SINGULAR = 400  # times eps: a Hessian with a smaller eigenvalue counts as singular
_FAINTEST = 6  # the same, where the penalty's curvature is known to be that small


def pseudo_solve(
    design: Hessian,
    face: Array,
    penalty_hessian: PenaltyHessian,
    rhs: Array,
    schedule: Schedule,
    is_convex: bool = True,
) -> Array:
    """The pseudo-inverse of the objective's Hessian on one lane's face, times (p, m) ``rhs``.

    One factorisation, with ``damping`` on its diagonal, is applied four times. An eigenvalue far
    above the damping is then inverted, and one far below it is dropped.
    """
    eps, capacities = xp.finfo(rhs.dtype).eps, schedule.face_capacities(design, len(face))
    probe = xp.where(face[:, None], probes(len(face), 1, rhs.dtype), 0)
    # A weak ridge term makes small eigenvalues, which are real and must be kept.
    weakest = xp.min(
        xp.where(face & (penalty_hessian.diagonal > 0), penalty_hessian.diagonal, xp.inf)
    )
    least_regular = xp.clip(weakest / (4 * eps), _FAINTEST, _SINGULAR)

    def attempt(damping: Array) -> tuple[Array, Array]:
        def filtered(solve: Solve, rhs: Array) -> Array:
            # With q = damping / (eigenvalue + damping), this is (1 - q)^2 q (1 + 3 q) / damping.
            keep, add = xp.array([[1, 1, 1, 0], [-1, -1, 3, 1]], rhs.dtype)
            is_probe = (xp.arange(rhs.shape[1]) == 0)[None, :]

            def step(x: Array, weights: tuple[Array, Array]) -> tuple[Array, None]:
                damped = damping * solve(x)
                return xp.where(is_probe, damped, weights[0] * x + weights[1] * damped), None

            return scan(step, rhs, (keep, add))[0]

        both = xp.column_stack([probe, rhs])
        both = with_face_solver(
            design, face, penalty_hessian.plus(damping), filtered, both, capacities, is_convex
        )
        # The probe comes back multiplied by q^4.
        regular = xp.linalg.norm(both[:, 0]) < (4 / least_regular) ** 4
        return both[:, 1:] / damping, ~regular

    def next_attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        before, waiting, count = state
        after, singular = attempt(xp.where(count == 0, 4 * eps, xp.sqrt(eps)).astype(rhs.dtype))
        return xp.where(waiting, after, before), waiting & singular & (count == 0), count + 1

    start = xp.zeros_like(rhs), xp.array(True), xp.int32(0)
    return while_any(lambda state: state[1], next_attempt, start)[0]


def solve_lanes(
    design: Hessian,
    face: Array,
    penalty_hessian: PenaltyHessian,
    rhs: Array,
    live: Array,
    schedule: Schedule,
    is_convex: bool,
) -> Array:
    """:func:`pseudo_solve` for each ``live`` lane's one column of ``rhs``; 0 for the others."""
    # A cotangent often reaches few of a path's lanes.
    live = live & batch_max(xp.any(rhs != 0, axis=0))

    def solve(lane: Array) -> Array:
        column, own = rhs[:, lane, None], face[:, lane] & live[lane]

        def solved() -> Array:
            return pseudo_solve(
                design.alone(lane), own, penalty_hessian.lane(lane), column, schedule, is_convex
            )

        return if_any(live[lane], solved, xp.zeros_like(column))[:, 0]

    return map_in_chunks(solve, len(live), schedule.faces_at_once(design)).T


def solve_for_ridge(
    design: Design,
    spectrum: Spectrum,
    lam: Array,
    l2: Array,
    rhs: Array,
    is_one_lam: bool,
    is_tied: Array | None,
) -> Array:
    """:func:`solve_lanes` for ridge without free features. The lanes share its decomposition. If
    a fit at one lam made none, they share a Cholesky factor. On wide data, a lane that
    ``is_tied`` to the span of the rows is solved only within it."""
    scale = spectrum.scale[:, None]
    is_loose = xp.ones((1, 1), bool) if is_tied is None else ~is_tied[None, :]

    def refined(solve: Solve) -> Array:
        def refine(_: int, solution: Array) -> Array:
            left = rhs - design.apply(solution) - l2 * solution
            return solution + xp.where((scale == 0) & (l2 > 0) & is_loose, left / l2, solve(left))

        return repeat(3, refine, xp.zeros_like(rhs))

    def by_spectrum() -> Array:
        damped = (lam > spectrum.least_damping) & is_loose[0]
        inverse = Inverse.at(design, spectrum, lam, damped)

        def off_the_rows(left: Array) -> Array:
            """Outside their span, the penalty is the only curvature."""
            outside = scale**2 * left - inverse.expand(inverse.project(left))
            return xp.where(damped[None, :], outside / lam[None, :], 0)

        if not design.is_wide:
            return refined(inverse.solve)
        return refined(lambda left: inverse.solve(left) + off_the_rows(left))

    def by_factor() -> Array:
        return refined(cholesky.solver(design, spectrum.scale, lam[0], l2[:, 0]))

    return branch(spectrum.vectors[0] != 0, by_spectrum, by_factor) if is_one_lam else by_spectrum()
