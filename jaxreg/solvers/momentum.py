"""The step lengths and momenta that tell proximal gradient methods apart."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxreg.backend.way import xp


class Momentum(NamedTuple):
    """``rates(age, conditioning)`` gives a step's length, per 1 / curvature, and its momentum.

    ``age`` counts the steps since a restart. ``conditioning`` is the flattest curvature seen over
    the steepest, and is infinite before any is seen.
    """

    rates: Callable[[Array, Array], tuple[Array, Array]]
    foresight: float  # how far along the momentum the gradient is taken
    too_long: float  # a curvature this many times the one assumed is about to diverge


def _plain(age: Array, conditioning: Array) -> tuple[Array, Array]:
    return xp.ones_like(age), xp.zeros_like(age)


def _nesterov(age: Array, conditioning: Array) -> tuple[Array, Array]:
    return xp.ones_like(age), xp.minimum(age / (age + 3), _best_rate(conditioning / 2))


def _polyak(age: Array, conditioning: Array) -> tuple[Array, Array]:
    """The first step is plain, and is not carried on: it solves an orthogonal design."""
    carry = xp.minimum(age / (age + 2), _best_rate(conditioning / 3) ** 2) * (age > 1)
    # Three quarters of the longest step that is stable on a quadratic.
    length = 1.5 * (1 + carry) / (1 + 2 * HEAVY_BALL.foresight * carry)
    return xp.where(age > 0, length, 1), carry


def _best_rate(conditioning: Array) -> Array:
    """The callers allow for a problem that is flatter than it has looked so far."""
    root = xp.sqrt(xp.where(conditioning < xp.inf, xp.minimum(conditioning, 1), 0))
    return (1 - root) / (1 + root)


ISTA = Momentum(_plain, foresight=0, too_long=1.25)
FISTA = Momentum(_nesterov, foresight=1, too_long=1.25)
HEAVY_BALL = Momentum(_polyak, foresight=0.15, too_long=1.1)
"""Faster than FISTA once the signs have settled, but not sure to converge before they have."""
