"""Puts the rows of host arrays on a mesh of devices."""

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg.arrays import Numbers
from jaxreg.inputs.description import read_call
from jaxreg.inputs.records import Observed, Shrinkage


def shard_rows(
    mesh: Mesh,
    X: Numbers,
    y: Numbers,
    *,
    weights: Numbers | None = None,
    offset: Numbers | None = None,
) -> dict[str, Array]:
    """Spread the rows evenly over all the devices of ``mesh``, padding with rows of weight 0.

    Under ``jax.distributed`` every process calls this with its own rows, in any number.

    Returns:
        ``X``, ``y``, ``weights`` and any ``offset``, to pass on as in ``lasso_path(**rows)``.
    """
    data, _ = read_call(Observed(X, y, weights, offset), Shrinkage(), encodes=False, for_jax=True)
    n_rows = len(data.X)
    per_device = np.array(-(-n_rows // len(mesh.local_devices)))
    if mesh.is_multi_process:
        per_device = process_allgather(per_device).max()
    padding = per_device * len(mesh.local_devices) - n_rows
    by_row = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    def place(array: Array | np.ndarray, filler: str) -> Array:
        local = np.asarray(array)
        if padding:
            local = np.pad(local, [(0, padding)] + [(0, 0)] * (local.ndim - 1), filler)  # type: ignore[call-overload]
        return jax.make_array_from_process_local_data(by_row, local)

    # Copies of the last row are valid under every loss.
    rows = {"X": place(data.X, "edge"), "y": place(data.y, "edge")}
    ones = np.ones(n_rows, data.X.dtype)
    rows["weights"] = place(ones if data.weights is None else data.weights, "constant")
    if data.offset is not None:
        rows["offset"] = place(data.offset if data.offset.ndim else data.offset * ones, "edge")
    return rows
