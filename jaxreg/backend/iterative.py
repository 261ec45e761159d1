"""The short iterations within one step of a search, each in Python and for XLA."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy  # which loads `sparse.linalg` on first use
from jax import Array

from jaxreg.backend.control import while_any, while_loop
from jaxreg.backend.linalg import Solve
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import or_at_once, xp

T = TypeVar("T")

_MOST_STEPS = 3000
_MOST_HALVINGS = 60
_MOST_REFINEMENTS = 50
_PROGRESS = 0.9  # A refinement that leaves more of the residual than this is the last.


def _halved_until(is_safe: Callable[[Any], Any], length: Any) -> Any:
    lengths = (length / 2**count for count in range(_MOST_HALVINGS))
    return next(filter(is_safe, lengths), length / 2**_MOST_HALVINGS)


@or_at_once(_halved_until)
def halved_until(is_safe: Callable[[Array], Array], length: Array) -> Array:
    """A backtracking line search."""

    def is_too_long(state: tuple[Array, Array]) -> Array:
        return ~is_safe(state[0]) & (state[1] < _MOST_HALVINGS)

    return while_loop(is_too_long, lambda s: (s[0] / 2, s[1] + 1), (length, xp.int32(0)))[0]


def _refine(improve: Callable[[T], tuple[T, Any]], state: T, first: Any) -> tuple[T, Any]:
    now = before = first
    for count in range(_MOST_REFINEMENTS):
        if not _is_improving(first, before, now, count):
            break
        before, (state, now) = now, improve(state)
    return state, now


@or_at_once(_refine)
def refine(improve: Callable[[T], tuple[T, Array]], state: T, first: Array) -> tuple[T, Array]:
    """Iterative refinement. ``improve`` also gives the size of the residual, which starts at
    ``first``. Returns the last of both."""

    def step(last: tuple) -> tuple:
        state, now = improve(last[0])
        return state, last[2], now, last[3] + 1

    def is_live(last: tuple) -> Array:
        return _is_improving(first, *last[1:]) & (last[3] < _MOST_REFINEMENTS)

    state, _, now, _ = while_loop(is_live, step, (state, first, first, xp.int32(0)))
    return state, now


def _is_improving(first: Array, before: Array, now: Array, count: Array | int) -> Array:
    # The first solve can trade a small residual in one part for a larger one in another.
    is_falling = (now < _PROGRESS * before) | (count < 2)
    return is_falling & (now > xp.finfo(first.dtype).eps ** 0.8 * first)


def _by_scipy(
    product: Callable, diagonal: Any, share: Any = None, most_steps: Any = _MOST_STEPS
) -> Callable:
    """For one column. Scaling both sides makes SciPy measure the preconditioned residual."""
    scale, linalg = 1 / np.sqrt(diagonal), scipy.sparse.linalg
    share = np.finfo(scale.dtype).eps ** 0.75 if share is None else share

    def scaled_product(vector: np.ndarray) -> np.ndarray:
        image = scale * product((scale * vector)[:, None])[:, 0]
        if not vector @ image > 0:  # SciPy would go on to its last step.
            raise FloatingPointError
        return image

    def solve(rhs: np.ndarray) -> np.ndarray:
        if (unit := np.abs(rhs).max()) == 0:
            return rhs
        matrix = linalg.LinearOperator((len(rhs),) * 2, scaled_product, dtype=rhs.dtype)
        # SciPy tests its residual before each step, so the last step needs one more to be seen.
        limits = {"rtol": float(share), "maxiter": int(most_steps) + 1}
        try:
            solution, has_failed = linalg.cg(matrix, scale * rhs.squeeze(1) / unit, **limits)
        except FloatingPointError:
            return rhs * np.nan
        return (scale * solution * (np.nan if has_failed else unit))[:, None]

    return solve


@or_at_once(_by_scipy)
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
