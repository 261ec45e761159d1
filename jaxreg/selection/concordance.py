"""Harrell's concordance, by counting inversions and not by forming every pair."""

from jax import Array

from jaxreg.backend.control import repeat
from jaxreg.backend.indexing import take
from jaxreg.backend.way import xp
from jaxreg.losses.cox import Survival


def discordance(loss: Survival, rows: Array | slice, weight: Array, eta: Array) -> Array:
    """1 less the concordance for each column of ``eta``, or NaN if no pair can be compared.

    Each event is paired with the rows of its stratum that are at risk at that time and outlive it.
    A pair is discordant if the row with the event has the lower predictor, and a tie counts half.

    The pairs are counted on a list of entries sorted by time. An event makes an entry with an
    ``event_weight``. Every row makes an entry at its stop time with its weight as ``risk_weight``,
    and one at any start time with the negative of that. The ``risk_weight`` after an event's entry
    then sums to the weight of the rows that it is paired with.
    """
    stop, is_event, none = loss.stop[rows], loss.is_event[rows], xp.zeros_like(weight)
    # Each entry is (time, order among equal times, event weight, risk weight). Tied events are not
    # paired with each other, so their risk entries come first. A row that is censored at the time
    # of an event outlives it, so its risk entry comes last.
    entries = [
        (stop, 2 * ~is_event, none, weight),
        (stop, 1 + 0 * is_event, weight * is_event, none),
    ]
    if loss.start is not None:
        entries.append((loss.start[rows], 2 + 0 * is_event, none, -weight))
    time, priority, event_weight, risk_weight = map(xp.concatenate, zip(*entries, strict=True))
    strata = xp.zeros(len(stop), int) if loss.strata is None else loss.strata[rows]
    order = xp.lexsort((priority, time, strata := xp.tile(strata, len(entries))))
    event_weight, risk_weight, strata = event_weight[order], risk_weight[order], strata[order]

    # With a constant predictor every pair is a tie, so a last column counts the pairs.
    eta = take(xp.pad(eta, ((0, 0), (0, 1))), order % len(stop))
    places = xp.arange(len(order))
    with_ties, without_ties = (
        _rising_pairs(_ranks(eta, strata, tie_order), event_weight, risk_weight)
        for tie_order in (places, places[::-1])
    )
    n_pairs = _rising_pairs(
        _ranks(eta[:, -1:], strata, places), xp.sign(event_weight), xp.sign(risk_weight)
    )
    return (with_ties + without_ties)[:-1] / xp.where(n_pairs > 0.5, 2 * with_ties[-1], xp.nan)


def _ranks(eta: Array, strata: Array, tie_order: Array) -> Array:
    """Rank each column of ``eta``, and break ties by ``tie_order``.

    Later strata rank below earlier ones, so :func:`_rising_pairs` counts no pair across strata.
    """
    keys = xp.broadcast_arrays(tie_order[:, None], eta, -strata[:, None])
    return xp.argsort(xp.lexsort(keys, axis=0), axis=0)


def _rising_pairs(rank: Array, event_weight: Array, risk_weight: Array) -> Array:
    """For each column of ``rank``, the total weight of the pairs that are in rising order.

    That is the sum of ``event_weight[a] risk_weight[b]`` over ``a < b`` with ``rank[a] < rank[b]``.
    Each pair is counted at the highest bit in which its ranks differ.
    """
    places = xp.arange(len(rank))

    def add_bit(bit: Array, total: Array) -> Array:
        order = xp.argsort(rank >> (bit + 1), axis=0)
        is_high = (xp.take_along_axis(rank, order, axis=0) >> bit) & 1 > 0
        running = xp.cumsum(risk_weight[order] * is_high, axis=0)
        last = xp.minimum(places | ((2 << bit) - 1), len(rank) - 1)
        return total + xp.sum(
            event_weight[order] * ~is_high * (take(running, last) - running), axis=0
        )

    return repeat(len(rank).bit_length(), add_bit, xp.zeros(rank.shape[1], event_weight.dtype))
