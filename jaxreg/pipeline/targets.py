"""Some targets at a time: to fit in memory, or because each has options of its own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.control import for_each
from jaxreg.backend.way import xp
from jaxreg.problem.data import Data
from jaxreg.solvers.plan import Controls

CHUNK_ELEMENTS = 2**27  # in a chunk's largest arrays, by default


def of_targets(data: Data, targets: Array) -> Data:
    """They may repeat. If options differ by target, these must all be the same one."""
    Y, offset = data.target_columns
    options = {
        name: getattr(data, name) for name in ("weights", "penalty_factor", "lower", "upper")
    }
    own = {name: a[:, targets[0]] for name, a in options.items() if a is not None and a.ndim == 2}
    return data._replace(
        y=Y[..., targets],
        offset=None if data.offset is None else offset[..., targets],
        loss=data.loss.of_target(targets[0]),
        summary=data.summary and data.summary.of_targets(targets),
        **own,
    )


def controls_of(data: Data, controls: Controls, targets: Array) -> Controls:
    """For a path to :func:`of_targets`."""
    lams, init = controls.lams, controls.init
    if lams is not None and lams.ndim == 2:
        lams = lams[:, targets]
    if init is not None:
        init = (init if data.y.ndim == 2 else init[..., None])[..., targets]
    return controls._replace(lams=lams, init=init)


def over_targets(body: Callable[[Array, Array], tuple[Any, Any]], chunks: np.ndarray) -> tuple:
    """Run ``body(number, targets)`` on each chunk.

    The arrays of its first result end in a target axis, and are joined along it. Those of its
    second are stacked.
    """

    def join(array: Array) -> Array:
        joined = xp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)
        return joined[..., : chunks.max() + 1]

    numbered = xp.arange(len(chunks)), xp.asarray(chunks)
    by_target, stacked = for_each(lambda chunk: body(*chunk), numbered)
    return jax.tree.map(join, by_target), stacked
