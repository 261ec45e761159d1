"""What the figures share."""

import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes

WARNING_COLOUR = "crimson"


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def scale_for_lams(ax: Axes, lams: np.ndarray) -> None:
    """Give the x axis a reversed log scale. If a lam is 0, use symlog so that it can be shown."""
    if np.any(lams == 0):
        exponents = np.log10(lams[lams > 0] if lams.any() else [1])
        decades = 10.0 ** np.arange(np.floor(exponents.min()), exponents.max() + 0.01)
        ax.set_xscale("symlog", linthresh=decades[0], linscale=len(decades) / 8)
        ax.xaxis.set_major_locator(ticker.FixedLocator([0, *decades], nbins=8))
    else:
        ax.set_xscale("log")
    ax.xaxis.set_inverted(True)


def count_on_top(ax: Axes, x: np.ndarray, counts: np.ndarray) -> None:
    """Add a top axis that counts the non-zero coefficients, at a few evenly spaced fits."""
    at = ax.xaxis.get_transform().transform(x.astype(float))
    known = np.flatnonzero(np.isfinite(at))
    # A secondary axis cannot follow a symlog scale.
    if known.size and ax.get_xscale() != "symlog":
        places = np.linspace(at[known].min(), at[known].max(), 7)
        nearest = np.unique(known[np.abs(at[known] - places[:, None]).argmin(axis=1)])
        top = ax.secondary_xaxis("top", xlabel="non-zero coefficients")
        top.set_ticks(x[nearest], [str(count) for count in counts[nearest]])
        top.tick_params(which="minor", top=False, labeltop=False)
