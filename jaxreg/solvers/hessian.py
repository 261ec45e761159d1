"""Solves with the Hessian at a solution, leaving out the directions in which it is singular."""

from jax import Array

from jaxreg.backend.control import batch_max, if_any, map_in_chunks, repeat, scan, while_any
from jaxreg.backend.linalg import Solve
from jaxreg.backend.products import probes
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design, Hessian
from jaxreg.penalties.hessian import PenaltyHessian
from jaxreg.solvers.face import with_face_solver
from jaxreg.solvers.schedule import Schedule
from jaxreg.solvers.spectral import Inverse, Spectrum

_SINGULAR = 400  # times eps: a Hessian with a smaller eigenvalue counts as singular


def pseudo_solve(
    design: Hessian,
    face: Array,
    bend: PenaltyHessian,
    rhs: Array,
    schedule: Schedule,
    is_convex: bool = True,
) -> Array:
    """The pseudo-inverse of ``Z'Z`` plus the ``bend`` on one lane's face, times (p, m) ``rhs``.

    One factorisation, with ``damping`` on its diagonal, is applied four times. An eigenvalue far
    above the damping is then inverted, and one far below it is dropped.
    """
    eps, capacities = xp.finfo(rhs.dtype).eps, schedule.face_capacities(design, len(face))
    probe = xp.where(face[:, None], probes(len(face), 1, rhs.dtype), 0)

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
            design, face, bend.plus(damping), filtered, both, capacities, is_convex
        )
        # The probe comes back multiplied by q^4.
        regular = xp.linalg.norm(both[:, 0]) < (4 / _SINGULAR) ** 4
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
    bend: PenaltyHessian,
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
                design.alone(lane), own, bend.lane(lane), column, schedule, is_convex
            )

        return if_any(live[lane], solved, xp.zeros_like(column))[:, 0]

    return map_in_chunks(solve, len(live), schedule.faces_at_once(design)).T


def solve_by_spectrum(
    design: Design, spectrum: Spectrum, lam: Array, l2: Array, rhs: Array
) -> Array:
    """:func:`solve_lanes` for ridge without free features, from its one decomposition."""
    damped = lam > 10 * spectrum.resolution
    inverse, scale = Inverse.at(design, spectrum, lam, damped), spectrum.scale[:, None]

    def refine(_: int, solution: Array) -> Array:
        left = rhs - design.apply(solution) - l2 * solution
        step = inverse.solve(left)
        if design.is_wide:
            # Off the span of the rows, the penalty is the only curvature.
            outside = scale**2 * left - inverse.expand(inverse.project(left))
            step = step + xp.where(damped[None, :], outside / lam[None, :], 0)
        return solution + xp.where((scale == 0) & (l2 > 0), left / l2, step)

    return repeat(3, refine, xp.zeros_like(rhs))
