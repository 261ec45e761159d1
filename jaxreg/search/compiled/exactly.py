"""Newton steps alone, until rounding stops them: for null fits, and to find missing optima."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.designs.interface import Design
from jaxreg.penalties.interface import Penalty
from jaxreg.problem.glm import Glm
from jaxreg.problem.status import Status
from jaxreg.search.compiled import newton
from jaxreg.search.compiled.proximal_newton import ProximalNewton
from jaxreg.search.compiled.rounds import Iterate, Method, Round, Start, run_rounds
from jaxreg.solvers.goal import Goal
from jaxreg.solvers.null import Exact
from jaxreg.solvers.schedule import Schedule

_STEPS = 2000  # and ten more for each feature
_FEW_FREE_FEATURES = 64


def of_squares(
    design: Design, penalty: Penalty, start: Array, _: Array, schedule: Schedule, few: bool = False
) -> Exact:
    """If ``few`` features are expected to move, the program is made for those."""
    faces = _few_faces(len(start), design.max_rank) if few else ()
    faces = faces or schedule.face_capacities(design, len(start))
    method = _Newton(design, _to_rounding(start, 0), schedule, faces)
    coef = run_rounds(method, penalty, Start(Iterate.at(start)), None).solution.coef
    return Exact(coef, xp.zeros(start.shape[1], bool), None)


def of_loss(
    glm: Glm, penalty: Penalty, start: Array, wanted: Array, schedule: Schedule, few: bool = False
) -> Exact:
    """The ``wanted`` lanes are watched for a loss that falls for ever."""
    faces = _few_faces(len(start), glm.y[..., 0].size) if few else ()
    faces = faces or schedule.face_capacities(glm.model(glm.base, None)[0], len(start))
    goal = _to_rounding(start, glm.has_corner * xp.finfo(start.dtype).eps ** 0.75)
    method = ProximalNewton(glm, goal, schedule, wanted, faces)
    solution = method.run(penalty, Start(Iterate.at(start)), goal.accuracy).solution
    return Exact(solution.coef, solution.status == Status.NO_OPTIMUM, solution.slopes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Newton(Method):
    faces: Sequence[int] = field(metadata={"static": True})

    @property
    def patience(self) -> int:
        return 1

    def improve(self, penalty: Penalty, now: Round, memory: None) -> tuple[Iterate, None]:
        now = now._replace(is_live=now.is_live & (now.aim.violation > now.aim.noise))
        max_iter = self.goal.max_iter
        return newton.polish(self.smooth, penalty, now, max_iter, self.schedule, self.faces), None


def _to_rounding(start: Array, tol: float) -> Goal:
    zero = xp.zeros((), start.dtype)
    return Goal(zero + tol, xp.int32(_STEPS + 10 * len(start)), zero)


def _few_faces(n_features: int, n_rows: int) -> tuple[int, ...]:
    few = min(_FEW_FREE_FEATURES, n_rows)
    return (few, n_features) if few < n_features else (n_features,)
