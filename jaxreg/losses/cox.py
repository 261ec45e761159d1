"""Survival times: Cox's partial likelihood."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from jaxreg.backend.hints import stop_gradient
from jaxreg.backend.indexing import take
from jaxreg.backend.reductions import any_row, row_mean
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless, fault_where
from jaxreg.losses.interface import Loss, RowTerms, or_one
from jaxreg.losses.risk_sets import RiskSets

NO_EVENTS = "y has no events among the rows with weight, or among a fold's training rows"
_MOST_UNWEIGHTED = 30  # for a row without weight or above its band, which must only stay finite
_BAND = 60  # of log risks, that float32 holds with room for the terms below
_N_BANDS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cox:
    """Cox's proportional hazards.

    ``y`` has the columns ``(time, event)`` or ``(start, stop, event)``, or is scikit-survival's
    structured array. ``predict`` gives the risk relative to the mean training row: the intercept
    is not fitted, but set so that this row's linear predictor is 0.

    Attributes:
        ties: ``"efron"`` or ``"breslow"``.
        strata: A label for each row. Each stratum has a baseline hazard of its own.
    """

    ties: str = field(default="efron", metadata={"static": True})
    strata: Any = None


class Events(NamedTuple):
    """What the weights decide, in sorted order. Each tied event has a denominator of its own."""

    weight: Array  # (n, 1), as are the rest. They sum to 1.
    is_event: Array
    n_tied: Array  # the events at this row's time
    tied_weight: Array  # theirs
    passed: Array  # the share of their risk that this event's denominator leaves out
    total: Array  # () the caller's weights' sum


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival(Loss):
    """That once its times are read. ``y`` marks the events.

    A row's slope is that of a Poisson count whose exposure is its cumulative hazard.
    """

    stop: Array
    start: Array | None
    strata: Array | None
    is_event: Array
    is_efron: bool = field(metadata={"static": True})
    is_wide: bool = field(default=False, metadata={"static": True})  # so risks can spread far
    sets: RiskSets | None = None
    events: Events | None = None

    name = "cox"
    joins_rows = True
    needs_jax = False

    @staticmethod
    def mean(eta: Array) -> Array:
        return xp.exp(eta)

    def weighted(self, weights: Array) -> Self:
        sets = self.sets or RiskSets.of(self.stop, self.start, self.strata)
        total = xp.sum(weights)
        weight = (weights / total)[sets.order, None]
        is_event = (self.is_event[sets.order, None] & (weight > 0)).astype(weight.dtype)
        count, before = sets.over_ties(is_event), xp.cumsum(is_event > 0, axis=0) - (is_event > 0)
        rank = (before - before[sets.tied_from]).astype(weight.dtype)
        passed = is_event * rank / or_one(count) * self.is_efron
        tied_weight = sets.over_ties(is_event * weight)
        return replace(
            self, sets=sets, events=Events(weight, is_event, count, tied_weight, passed, total)
        )

    def value(self, eta: Array, y: Array) -> Array:
        return self.excess(eta, y, y) + self.least(y)

    def excess(self, eta: Array, y: Array, least: Array) -> Array:
        """A row's may be negative, but not their mean."""
        return self._excess(self.hazards(eta))

    def terms(self, eta: Array, y: Array, least: Array) -> RowTerms:
        at = self.hazards(eta)
        expected = at.unsorted(at.expected(at.jump))
        return RowTerms(self._excess(at), expected - y, expected, None)

    def _excess(self, at: "Hazards") -> Array:
        events = self._events
        saturated = or_one((1 - events.passed) * events.tied_weight)
        logs = self.mean_of_ties(at.log_denominator - xp.log(saturated))
        return at.unsorted(xp.where(events.is_event > 0, logs - at.eta, 0))

    def least(self, y: Array) -> Array:
        events = self._events
        logs = xp.log(or_one((1 - events.passed) * events.tied_weight) * events.total)
        least = (events.is_event * self.mean_of_ties(logs))[self._sets.place]
        return xp.broadcast_to(least[:, None], y.shape)

    def saturated_nll(self, y: Array, weight: Array, dispersion: Array) -> Array:
        return weight * self.least(y)

    def slope(self, eta: Array, y: Array) -> Array:
        return self.curvature(eta, y) - y

    def curvature(self, eta: Array, y: Array) -> Array:
        """The expected count of each row's events."""
        at = self.hazards(eta)
        return at.unsorted(at.expected(at.jump))

    def across(self, eta: Array, scale: Array) -> "Hazards":
        return self.hazards(eta)._replace(scale=scale)

    def hazards(self, eta: Array) -> "Hazards":
        sets, events = self._sets, self._events
        eta = take(eta[:, 0], sets.order)
        top = stop_gradient(xp.max(xp.where(events.weight > 0, eta, -xp.inf), axis=0))
        eta = eta - top[None, :]
        n_bands = _N_BANDS if self.is_wide and eta.dtype == xp.float32 else 1
        lifts = _BAND * xp.arange(n_bands, dtype=eta.dtype)
        risk = xp.exp(xp.minimum(eta[:, None] + lifts[None, :, None], _MOST_UNWEIGHTED))
        efron = () if self.is_efron and sets.may_have_ties else None
        part = Hazards(sets, events, eta, risk, None, eta, top, top, efron)
        totals = part.totals(risk)
        if n_bands > 1:
            band = xp.sum(totals[:, :-1] < math.exp(-_BAND), axis=1).astype(eta.dtype)
            part = part._replace(lift=_BAND * band)
        return part._replace(denominator=xp.where(events.is_event > 0, part.in_band(totals), 1))

    def typical_curvature(self, y: Array, weight: Array) -> Array:
        return or_one(row_mean(weight, y)[0])

    def faults(self, y: Array, weight: Array, least: Array) -> Faults:
        none = ~any_row((weight[:, None] > 0) & (y[:, 0] > 0))
        return self.stray_labels(y) | fault_where(4, NO_EVENTS, none)

    def stray_labels(self, y: Array) -> Faults:
        faults = fault_unless(
            3, "cox y must end in a column of events, 0 or 1", (y == 0) | (y == 1)
        )
        faults |= fault_unless(2, "y holds a time that is NaN", self.stop == self.stop)
        if self.start is None:
            return faults
        return faults | fault_unless(
            3, "each stop in y must be after its start", self.start < self.stop
        )

    @property
    def _sets(self) -> RiskSets:
        assert self.sets is not None
        return self.sets

    @property
    def _events(self) -> Events:
        assert self.events is not None
        return self.events

    def mean_of_ties(self, values: Array) -> Array:
        events = self._events
        if not self._sets.may_have_ties:
            return values
        return self._sets.over_ties(xp.where(events.is_event > 0, values, 0)) / or_one(
            events.n_tied
        )


class Hazards(NamedTuple):
    """The risk sets at some predictors, in sorted order. It is the Hessian's part across rows.

    Risks can span more than float32 does. They are then held at several scales, or bands, and
    each slot takes the first at which its denominator is not tiny.
    """

    sets: RiskSets
    events: Events
    eta: Array  # (n, lanes), less its largest value
    risk: Array  # (n, bands, lanes)
    lift: Array | None  # what each slot's band adds to eta, unless there is only one
    denominator: Array  # at that scale
    top: Array  # (lanes,) the largest eta
    scale: Array  # of the Hessian
    efron: tuple[()] | None  # None for Breslow's rule

    @property
    def jump(self) -> Array:
        """In the cumulative hazard, at each slot and at its scale."""
        events = self.events
        return events.is_event * events.tied_weight / or_one(events.n_tied) / self.denominator

    @property
    def log_denominator(self) -> Array:
        return xp.log(self.denominator) - (0 if self.lift is None else self.lift)

    def totals(self, risk: Array) -> Array:
        """Each slot's denominator in each band, for these risks."""
        events, sets = self.events, self.sets
        weighted = events.weight * risk.reshape(len(risk), -1)
        totals = sets.at_risk(weighted)
        if self.efron is not None:
            totals = totals - events.passed * sets.over_ties(events.is_event * weighted)
        return totals.reshape(risk.shape)

    def in_band(self, values: Array) -> Array:
        return values[:, 0] if self.lift is None else xp.sum(self._only_own(values), axis=1)

    def expected(self, jump: Array) -> Array:
        """Each row's risk times its cumulative hazard, for these jumps."""
        events, sets = self.events, self.sets
        jump = jump if self.lift is None else self._only_own(jump[:, None]).reshape(len(jump), -1)
        exposure = sets.while_at_risk(jump)
        if self.efron is not None:
            exposure = exposure - events.is_event * sets.over_ties(events.passed * jump)
        counts = self.risk * exposure.reshape(*self.risk.shape[:2], -1)
        return counts[:, 0] if self.lift is None else xp.sum(counts, axis=1)

    def _only_own(self, values: Array) -> Array:
        assert self.lift is not None
        lifts = _BAND * xp.arange(_N_BANDS, dtype=values.dtype)
        return xp.where(self.lift[:, None] == lifts[None, :, None], values, 0)

    def unsorted(self, values: Array) -> Array:
        return take(values, self.sets.place)[:, None]

    def apply(self, eta: Array) -> Array:
        totals = self.totals(self.risk * take(eta, self.sets.order))
        means = self.in_band(totals) / self.denominator
        back = self.events.weight * self.expected(self.jump * means)
        return self.unsorted(back * self.scale[None, :])

    def root(self) -> Array:
        """For the first lane: each row's share of each slot's denominator, times the root of that
        slot's weight. Its square is what :meth:`apply` multiplies by."""
        events, sets, slots = self.events, self.sets, xp.arange(len(self.eta))[None, :]
        end, tied_from, weight, is_event, eta = (
            take(a.reshape(len(a), -1)[:, :1], sets.place)
            for a in (sets.end, sets.tied_from, events.weight, events.is_event, self.eta)
        )
        is_at_risk = slots < end
        if sets.entry is not None:
            is_at_risk = is_at_risk & (slots >= take(sets.entry, sets.place)[:, None])
        lift = 0 if self.lift is None else self.lift[:, :1].T
        risk = xp.where(is_at_risk, weight * xp.exp(xp.minimum(eta + lift, _MOST_UNWEIGHTED)), 0)
        is_passed = is_event * (tied_from == sets.tied_from[None, :])
        slot_weight = events.is_event * events.tied_weight / or_one(events.n_tied) * self.scale[0]
        share = risk * (1 - is_passed * events.passed.T) / self.denominator[:, :1].T
        return share * xp.sqrt(slot_weight).T

    def lanes(self, index: Array) -> "Hazards":
        by_lane = jax.tree.map(lambda array: array[..., index], self[2:-1])
        return Hazards(*self[:2], *by_lane, self.efron)  # type: ignore[arg-type, call-arg]
