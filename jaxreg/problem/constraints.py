"""Linear constraints on the coefficients."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.sparse import entries
from jaxreg.backend.way import xp
from jaxreg.designs.raw import Raw
from jaxreg.faults import Faults, fault_unless

UNMET = (
    "the constraints cannot be met, within any bounds and without the features that are left out"
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearConstraint:
    """``lb <= A @ coef <= ub``, with the arguments of SciPy's class. All three may be traced.

    ```python
    sums_to_zero = jaxreg.LinearConstraint([1] * 10, 0, 0)
    fit = jaxreg.fit(X, y, 0.1, constraints=sums_to_zero)
    ```

    Attributes:
        A: ``(m, p)``, dense or sparse, or one row of shape ``(p,)``. A frame's columns, or a
            series' entries, are matched to the columns of ``X`` by name.
        lb: A number or ``(m,)``. A row whose ``lb`` equals its ``ub`` is an equality. A series
            is matched to the rows of a frame ``A`` by label.
        ub: The same.
    """

    A: Any
    lb: Any = -np.inf
    ub: Any = np.inf


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constraint:
    """A :class:`LinearConstraint` whose arrays have been checked and cast."""

    matrix: Raw
    lower: Array  # (m,), as is the next
    upper: Array
    may_have_ranges: bool = field(metadata={"static": True})  # rows with two different limits
    is_chain: bool = field(metadata={"static": True})  # each row is known to join only neighbours

    def faults(self) -> Faults:
        is_ordered = (self.lower <= self.upper) & (self.lower < xp.inf) & (self.upper > -xp.inf)
        message = "constraints need lb <= ub, neither of them NaN, with a finite value between"
        return fault_unless(0, message, is_ordered) | fault_unless(
            0, "the constraints' matrix holds NaN or infinity", xp.isfinite(entries(self.matrix))
        )
