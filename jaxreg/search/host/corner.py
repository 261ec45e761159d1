"""The quantile loss, by the method of multipliers.

Newton steps minimise the loss with its corner rounded. The rounding is then moved to the slopes
that they found, and narrowed. For a linear program a few such rounds end at the exact answer.
"""

from typing import Any

import numpy as np

from jaxreg.search.host.active_set import ActiveSet
from jaxreg.search.host.goals import Ending, Found, Stop
from jaxreg.search.host.lanes import LanePenalty

_FIRST_WIDTH = 0.3  # this and the next are shares of the residuals' typical size
_NARROWEST = 1e-7  # A narrower corner would magnify the rounding in the slopes too much.
_NARROWING = 5.0
_MOST_ROUNDS = 60
_LEAST_SLACK = 1e-14


def minimise_with_corner(
    search: ActiveSet, penalty: LanePenalty, stop: Stop, found: Found, lane: int
) -> tuple[int, Ending]:
    """As :meth:`ActiveSet.minimise`. It starts from the lane's multipliers, and leaves its last
    rounding of the corner in ``found``.
    """
    smooth: Any = search.smooth
    width, n_steps, glm = np.array([_FIRST_WIDTH * smooth.unit]), 0, smooth.design
    slopes, inner = (
        found.multiplier[lane, ..., None].copy(),
        stop._replace(accuracy=0.5, gap=stop.gap / 2),
    )
    for _ in range(_MOST_ROUNDS):
        smooth.loss = smooth.loss.rounded(slopes, width)
        found.multiplier[lane], found.width[lane] = slopes[..., 0], width[0]
        search.face.forget_hessian()
        search.start_at(search.coef)
        steps, ending = search.minimise(
            penalty, inner._replace(most_steps=stop.most_steps - n_steps)
        )
        n_steps = min(n_steps + steps, stop.most_steps)
        slack = glm.mean(smooth.loss.exact_excess(smooth.eta, smooth.y)[1])[0]
        if ending == Ending.OUT_OF_STEPS or not slack > max(stop.gap, _LEAST_SLACK):
            return n_steps, ending
        slopes = smooth.loss.slope(smooth.eta, smooth.y)
        width = np.maximum(width / _NARROWING, _NARROWEST * smooth.unit)
    return n_steps, Ending.STALLED
