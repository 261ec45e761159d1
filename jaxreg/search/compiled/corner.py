"""The quantile loss, by the method of multipliers: the search sees its corner rounded."""

from jax import Array

from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate
from jaxreg.losses.interface import Loss
from jaxreg.problem.glm import Glm

_NARROWING = 4.0  # of the corner, each time that the rounded problem is solved


def is_solved(now: Certificate) -> tuple[Array, Array]:
    """Whether the rounded problem is solved, and what the corner's width should be multiplied by.

    A narrow corner leaves less slack, but magnifies the rounding in the slopes. So it narrows
    while the slack is most of the gap, and widens again once the slopes are.
    """
    assert now.loss is not None
    from_slopes, slack = now.violation * (1 + now.l1_norm), now.loss.slack
    narrows = from_slopes < slack / 10
    factor = xp.where(narrows, 1 / _NARROWING, xp.where(from_slopes > slack, _NARROWING, 1.0))
    return narrows | (now.violation <= now.noise), factor.astype(slack.dtype)


def renewed(glm: Glm, eta: Array, is_due: Array, factor: Array) -> Loss:
    """With the corner moved to the slopes at ``eta``, in the lanes that are due."""
    (slopes, width), narrowest = glm.loss.corner, xp.finfo(eta.dtype).eps ** 0.5 * glm.unit
    slopes = xp.where(is_due[None, None, :], glm.loss.slope(eta, glm.y), slopes)
    width = xp.where(is_due, xp.clip(width * factor, narrowest, _NARROWING * glm.unit), width)
    return glm.loss.rounded(slopes, width)
