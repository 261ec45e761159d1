"""Harrell's concordance, by counting inversions and not by forming every pair."""

from jax import Array

from jaxreg.backend.control import repeat
from jaxreg.backend.indexing import take
from jaxreg.backend.way import xp
from jaxreg.losses.cox import Survival


def discordance(loss: Survival, rows: Array | slice, weight: Array, eta: Array) -> Array:
    """1 less the concordance for each column of ``eta``, or NaN if no pair can be compared.

    Each event is paired with the rows of its stratum that are at risk then and outlive it. Along a
    line of time, each event *asks* for the weight that is *offered* after it. A row offers its
    weight at its stop, and takes it back at its start.
    """
    stop, is_event, none = loss.stop[rows], loss.is_event[rows], xp.zeros_like(weight)
    # At one time the events offer first, then they ask, and then the censored rows offer.
    entries = [
        (stop, 2 * ~is_event, none, weight),
        (stop, 1 + 0 * is_event, weight * is_event, none),
    ]
    if loss.start is not None:
        entries.append((loss.start[rows], 2 + 0 * is_event, none, -weight))
    time, turn, asks, offers = map(xp.concatenate, zip(*entries, strict=True))
    strata = xp.zeros(len(stop), int) if loss.strata is None else loss.strata[rows]
    order = xp.lexsort((turn, time, strata := xp.tile(strata, len(entries))))
    asks, offers, strata = asks[order], offers[order], strata[order]

    # With a constant predictor every pair is a tie, so a last column counts the pairs.
    eta = take(xp.pad(eta, ((0, 0), (0, 1))), order % len(stop))
    places = xp.arange(len(order))
    with_ties, without = (
        _rising_pairs(_ranks(eta, strata, tie_order), asks, offers)
        for tie_order in (places, places[::-1])
    )
    n_pairs = _rising_pairs(_ranks(eta[:, -1:], strata, places), xp.sign(asks), xp.sign(offers))
    return (with_ties + without)[:-1] / xp.where(n_pairs > 0.5, 2 * with_ties[-1], xp.nan)


def _ranks(eta: Array, strata: Array, tie_order: Array) -> Array:
    """Later strata rank below earlier ones, so that no pair across two of them rises."""
    keys = xp.broadcast_arrays(tie_order[:, None], eta, -strata[:, None])
    return xp.argsort(xp.lexsort(keys, axis=0), axis=0)


def _rising_pairs(rank: Array, asks: Array, offers: Array) -> Array:
    """The sum of ``asks[a] offers[b]`` over ``a < b`` with ``rank[a] < rank[b]``, for each column.

    A pair is counted at the highest bit in which its ranks differ.
    """
    places = xp.arange(len(rank))

    def add_bit(bit: Array, total: Array) -> Array:
        order = xp.argsort(rank >> (bit + 1), axis=0)
        is_high = (xp.take_along_axis(rank, order, axis=0) >> bit) & 1 > 0
        offered = xp.cumsum(offers[order] * is_high, axis=0)
        last = xp.minimum(places | ((2 << bit) - 1), len(rank) - 1)
        return total + xp.sum(asks[order] * ~is_high * (take(offered, last) - offered), axis=0)

    return repeat(len(rank).bit_length(), add_bit, xp.zeros(rank.shape[1], asks.dtype))
