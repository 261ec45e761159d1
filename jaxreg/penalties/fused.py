"""The generalised lasso, and the matrices of differences that it usually takes."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import numpy as np
import scipy  # which loads `sparse` on first use
from jax import Array
from jax.typing import ArrayLike

from jaxreg.backend.sparse import entries
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, fault_unless
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.interface import Penalty
from jaxreg.penalties.shape import Shape, Units


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fused:
    """``lam ((1 - l1_share) |matrix (s b)|_1 + l1_share |s b|_1)``.

    With :func:`differences` that is the fused lasso, trend filtering or total variation.

    Attributes:
        matrix: ``(m, p)``, dense or sparse. It may be traced. A frame's columns are matched to
            those of ``X`` by name.
        l1_share: From 0 to 1: the share of a plain lasso. It may be traced.
    """

    matrix: Any
    l1_share: ArrayLike = 0.0


def differences(shape: int | tuple[int, ...], order: int = 1) -> Any:
    """The differences between neighbours on a line or a grid, as a SciPy sparse matrix.

    ```python
    jaxreg.penalties.differences(4).toarray()  # the first row is -1, 1, 0, 0
    ```

    Args:
        shape: The number of coefficients on a line, or the shape of a grid that holds them in
            the order of ``ravel``. A grid's rows are those of its first axis, then of the next.
        order: 1 for steps, 2 for changes of slope, and so on, as in ``np.diff``.
    """
    given = np.append(shape, order)
    if given.dtype.kind not in "iu" or given.min() < 1:
        raise ValueError(f"shape and order must hold integers of at least 1, not {shape}, {order}")
    sizes = given[:-1].tolist()
    if max(sizes) <= order:
        raise ValueError(f"differences of order {order} need an axis longer than that: {shape}")
    stencil = [(-1.0) ** (order - k) * math.comb(order, k) for k in range(order + 1)]

    def along(axis: int) -> Any:
        factors = [scipy.sparse.eye_array(size) for size in sizes]
        factors[axis] = scipy.sparse.diags_array(
            stencil, offsets=range(order + 1), shape=(sizes[axis] - order, sizes[axis])
        )
        return reduce(lambda left, right: scipy.sparse.kron(left, right, "csr"), factors)

    axes = [axis for axis, size in enumerate(sizes) if size > order]
    return scipy.sparse.csr_array(scipy.sparse.vstack([along(axis) for axis in axes]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fusion(Shape):
    """:class:`Fused` once it is read. Its matrix's rows join the problem's hinges."""

    matrix: Any  # dense, or a Sparse
    l1_share: Array
    is_chain: bool = field(metadata={"static": True})  # each row is known to join only neighbours

    joins_features = True

    @property
    def title(self) -> str:
        return "Fused"

    def faults(self) -> Faults:
        is_share = (self.l1_share >= 0) & (self.l1_share <= 1)
        return fault_unless(0, "Fused's l1_share must lie in [0, 1]", is_share) | fault_unless(
            0, "Fused's matrix holds NaN or infinity", xp.isfinite(entries(self.matrix))
        )

    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        """The plain lasso's share."""
        assert net.by_lane.l1 is not None
        return replace(net, by_lane=net.by_lane._replace(l1=net.by_lane.l1 * self.l1_share))
