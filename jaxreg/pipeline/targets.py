"""Some targets at a time: to fit in memory, or because each has its own penalty factors."""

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
    """They may repeat. If factors differ by target, these must all be the same one."""
    (Y, offset), factor = data.target_columns, data.penalty_factor
    return data._replace(
        y=Y[..., targets],
        offset=None if data.offset is None else offset[..., targets],
        penalty_factor=factor[:, targets[0]] if factor is not None and factor.ndim == 2 else factor,
        summary=data.summary and data.summary.of_targets(targets),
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
