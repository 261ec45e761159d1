"""Conjugate gradients, for matrices that are too large to factorise."""

from collections.abc import Callable

from jax import Array

from jaxreg.backend.control import while_any
from jaxreg.backend.linalg import Solve
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp

_MOST_STEPS = 3000


def by_conjugate_gradients(
    product: Callable[[Array], Array],
    diagonal: Array,
    share: Array | None = None,
    most_steps: Array | int = _MOST_STEPS,
) -> Solve:
    """Inverts ``product``, whose diagonal is near this. A column that fails comes back NaN.

    It stops at a ``share`` of the first residual, which by default is not far above rounding.
    """

    def inner(left: Array, right: Array) -> Array:
        return reduce_rows(sums=[left * right])[0]

    def solve(rhs: Array) -> Array:
        unit = reduce_rows(maxima=[xp.abs(rhs)])[0][None, :]
        rhs = rhs / xp.where(unit > 0, unit, 1)
        first = inner(rhs, rhs / diagonal[:, None])
        enough = (xp.finfo(rhs.dtype).eps ** 1.5 if share is None else share**2) * first

        def step(state: tuple) -> tuple:
            solution, left, direction, size, count = state
            image, live = product(direction), size > enough
            curvature = inner(direction, image)
            length = xp.where(live, xp.where(curvature > 0, size / curvature, xp.nan), 0)[None, :]
            solution, left = solution + length * direction, left - length * image
            preconditioned = left / diagonal[:, None]
            new_size = inner(left, preconditioned)
            direction = preconditioned + xp.where(live, new_size / size, 0)[None, :] * direction
            return solution, left, direction, new_size, count + 1

        start = xp.zeros_like(rhs), rhs, rhs / diagonal[:, None], first, xp.int32(0)
        end = while_any(lambda s: (s[3] > enough) & (s[4] < most_steps), step, start)
        return end[0] * xp.where(end[3] <= enough, unit[0], xp.nan)[None, :]

    return solve
