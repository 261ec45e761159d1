"""Proximal gradient steps with momentum, for many lanes in each matrix product."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxreg.solvers.momentum import Momentum
from jaxreg.solvers.proximal import Descent, Point, checked


def take_steps(
    product: Callable[[Any], Any],
    base: Any,
    state: Descent,
    count: np.ndarray,
    ceiling: float,
    method: Momentum,
) -> Descent:
    """Each lane takes its ``count`` of steps, and then one check learns from the last of them.

    ``product`` multiplies by the loss's Hessian, no curvature of which exceeds ``ceiling``.
    """
    number = np.arange(count.max(), dtype=state.age.dtype)[:, None]
    lengths, carries = method.rates(state.age + number, (state.flattest / state.steepest)[None])
    # A lane with fewer steps takes the last ones, which the check sees.
    is_active = number >= len(number) - count
    point, before = state.point, state.before
    for length, carry in zip(
        lengths * is_active / state.steepest, carries * is_active, strict=True
    ):
        foreseen: Any = point.hessian_product - before.hessian_product
        foreseen *= method.foresight * carry
        foreseen += point.hessian_product
        foreseen *= length
        ahead: Any = point.move - before.move
        ahead *= carry
        ahead += point.move
        ahead -= foreseen
        move = base.prox(ahead, length, point.move)
        point, before = Point(move, product(move)), point
    after, has_diverged = checked(base, state, point, before, count, ceiling, method.too_long)  # type: ignore[arg-type]
    if not has_diverged.any():
        return after
    point, before = (
        Point(*map(partial(np.where, has_diverged), state.point, p))  # type: ignore[arg-type]
        for p in after[:2]  # type: ignore[arg-type]
    )
    return after._replace(point=point, before=before)
