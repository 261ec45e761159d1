"""What both searches keep between proximal gradient steps, and what they learn from them.

Steps are held as a move away from a base point. Rounding error is then a share of that move, so
float32 steps can improve a float64 answer.
"""

from typing import NamedTuple, Self

from jax import Array
from jax.typing import DTypeLike

from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.interface import Local

STEPS_PER_CERTIFICATE = 20  # This and the next two are for ISTA and FISTA.
STEPS_PER_CHECK = 4
PATIENCE = 100  # certificates that gain nothing: on a badly conditioned problem they creep

_MARGIN = 1.1  # measured curvatures come out this much too low
_AFTER_OVERFLOW = 16  # times the curvature that was assumed


class Point(NamedTuple):
    move: Array
    hessian_product: Array  # Z'Z move, by which the negative gradient has fallen


class Descent(NamedTuple):
    point: Point
    before: Point  # one step earlier
    steepest: Array  # the loss's largest curvature so far, in any lane; the step is its inverse
    flattest: Array  # the objective's smallest in each lane, which late steps reveal
    age: Array  # steps since the momentum last restarted
    steps: Array
    violation: Array

    @classmethod
    def at_rest(
        cls, shape: tuple[int, ...], dtype: DTypeLike, steepest: Array, violation: Array
    ) -> Self:
        zeros, here = xp.zeros(shape[1], dtype), Point(*[xp.zeros(shape, dtype)] * 2)
        unknown, steps = zeros + xp.inf, zeros.astype(xp.int32)
        return cls(
            here,
            here,
            steepest.astype(dtype),
            unknown,
            zeros,
            steps,
            (zeros + violation).astype(dtype),
        )

    def rebased(self) -> Self:
        """The same momentum, for a base at the present point."""
        here = Point(*map(xp.zeros_like, self.point))
        return self._replace(point=here, before=Point(*map(xp.subtract, self.before, self.point)))


def checked(
    base: Local,
    state: Descent,
    point: Point,
    before: Point,
    count: Array,
    ceiling: Array | float,
    too_long: float,
) -> tuple[Descent, Array]:
    """Learn from a burst's last step. Also flags the lanes that have diverged: their steps were too
    long, and left a larger violation than ``state`` has."""
    last, slope = Point(*map(xp.subtract, point, before)), base.violation(*point)
    move_squared, product_squared, work, curvature, progress, violation = reduce_rows(
        sums=[
            last.move**2,
            xp.where(last.move == 0, 0, last.hessian_product) ** 2,
            last.move * last.hessian_product,
            last.move * base.hessian_times(*last),
            last.move * slope,
        ],
        maxima=[xp.abs(slope)],
    )
    # A drift along flat directions would hide a steep one from `work / move_squared`.
    observed = product_squared / (
        xp.abs(work) + xp.sqrt(product_squared) * xp.sqrt(move_squared) / 10
    )
    observed = xp.where(
        xp.isfinite(move_squared + product_squared), observed, _AFTER_OVERFLOW * state.steepest
    )
    observed = xp.minimum(xp.where((count > 0) & (observed > 0), observed, 0), ceiling)
    has_diverged = (
        (count > 0) & (observed > too_long * state.steepest) & ~(violation < state.violation)
    )
    is_kept = (count > 0) & ~has_diverged
    is_flatter = is_kept & (curvature > 0) & (curvature < state.flattest * move_squared)
    return Descent(
        point,
        before,
        xp.maximum(
            xp.minimum(_MARGIN * reduce_rows(maxima=[observed])[0], ceiling), state.steepest
        ),
        xp.where(is_flatter, curvature / move_squared, state.flattest),
        xp.where(is_kept & (progress >= 0), state.age + count.astype(state.age.dtype), 0),
        state.steps + is_kept * count,
        xp.where(has_diverged, state.violation, violation),
    ), has_diverged
