"""What the last two lams' solutions say of the next ones: a lasso path is piecewise linear."""

from typing import NamedTuple, Self

from jax import Array

from jaxreg.backend.hints import stored
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.certificate.gap import Certificate
from jaxreg.penalties.interface import Penalty
from jaxreg.solvers.rounds import Forecast, Iterate, Solution


class Trail(NamedTuple):
    lams: Array  # (2, T), NaN until known
    coefs: Array  # (p, 2, T)
    # For least squares, whose gradient is linear too: its `neg_grad` is shaped like `coefs`.
    last: Certificate | None

    @classmethod
    def start(cls, coef: Array, n_lanes: int, foresees: bool) -> Self:
        """From a (p, 1, T) start."""
        coefs, by_lane = xp.repeat(coef, 2, axis=1), xp.zeros(n_lanes, coef.dtype)
        last = Certificate.blank(xp.zeros_like(coefs), by_lane) if foresees else None
        return cls(xp.full_like(coefs[0], xp.nan), coefs, last)

    def guess(self, lams: Array, penalty: Penalty) -> Array:
        """The coefficients of the lanes of an (L, T) grid."""
        if not penalty.is_convex:  # such a path may have jumped between the last two
            return xp.tile(self.coefs[:, 1], (1, len(lams)))
        guess = self._continued(self.coefs, lams)
        if self.last is None:  # a forecast is for the straight line, even through 0
            guess = xp.where(guess * self.coefs[:, 1:] > 0, guess, 0)
        return guess.reshape(len(guess), -1)

    def forecast(self, lams: Array, penalty: Penalty, start: Iterate) -> Forecast:
        """For a ``start`` at the :meth:`guess`."""
        assert self.last is not None
        coef = start.coef
        neg_grad = self._continued(self.last.neg_grad, lams).reshape(coef.shape)
        violation = xp.abs(neg_grad - penalty.nearest_subgradient(coef, neg_grad))
        worst, largest = reduce_rows(maxima=[violation, xp.abs(coef)])
        expected = self.last._replace(
            neg_grad=neg_grad, violation=worst, largest=largest, gap=worst * self.last.l1_norm
        )
        return Forecast(expected, xp.all(xp.isfinite(self.lams)) & ~xp.any(start.direct))

    def after(self, lams: Array, solution: Solution) -> Self:
        def newest(before: Array, by_lane: Array) -> Array:
            found = by_lane.reshape(len(before), *lams.shape)
            return xp.concatenate([before, found], axis=1)[:, -2:]

        last = solution.last
        if last is not None and self.last is not None:
            last = last._replace(neg_grad=newest(self.last.neg_grad, last.neg_grad))
        known = xp.concatenate([self.lams, lams])[-2:]
        return type(self)(known, newest(self.coefs, solution.iterate.coef), last)

    def _continued(self, values: Array, lams: Array) -> Array:
        reach = (self.lams[1:] - lams) / (self.lams[:1] - self.lams[1:])
        # Two lams that nearly tie give a slope made of solver error.
        reach = stored(xp.where(xp.abs(reach) <= 4 * len(lams), reach, 0))
        return values[:, 1:] + reach[None] * (values[:, 1:] - values[:, :1])
