"""What the losses share whose curvature changes by at most a factor of e for each unit of eta."""

from jax import Array

from jaxreg.backend.elementwise import softplus
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_where
from jaxreg.losses.interface import Loss, or_one

_FAR = 30  # a shift whose exponential is well within float32, and far above 1


class Tame(Loss):
    """The third derivative is at most the second in size."""

    needs_jax = False

    def pearson(self, eta: Array, y: Array) -> Array:
        """The curvature bounds the gap while the slope changes by less than it, and then the
        excess does."""
        slope, curvature = xp.abs(self.slope(eta, y)), self.curvature(eta, y)
        size = xp.maximum(slope, self.excess(eta, y, self.least(y)))
        return xp.where(slope > 0, slope / curvature * size, 0)


class LogLink(Tame):
    """For a ``y`` that is not negative."""

    @staticmethod
    def mean(eta: Array) -> Array:
        return xp.exp(eta)

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        level = row_mean(weight, y)[None]
        return or_one(self.curvature(log_or_zero(level), level)[0, 0])

    def lacks_intercept(self, y: Array, weight: Array) -> Array:
        return row_mean(weight, y)[0] == 0

    def stray_labels(self, y: Array) -> Faults:
        return fault_where(3, f"{self.name} y must not be negative", any_row(y[:, 0] < 0))


def log_or_zero(y: Array) -> Array:
    return xp.log(or_one(y))


def divergence(share: Array, rest: Array, shift: Array) -> Array:
    """Between a coin and the same coin with its log odds shifted. ``share + rest`` is 1.

    It is written in the rarer side, where nothing large cancels.
    """
    rarer, shift = xp.where(share < rest, share, rest), xp.where(share < rest, shift, -shift)
    commoner = xp.log1p(-rarer)
    near = xp.log1p(rarer * xp.expm1(xp.minimum(shift, _FAR)))
    return (
        xp.where(shift < _FAR, near, softplus(log_or_zero(rarer) - commoner + shift) + commoner)
        - rarer * shift
    )
