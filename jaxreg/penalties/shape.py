"""A penalty as the caller names it, and its way into the normal form."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from jax import Array

from jaxreg.faults import Faults
from jaxreg.penalties.elastic_net import ElasticNet, Kind
from jaxreg.penalties.interface import Penalty


class Units(NamedTuple):
    """The caller's ``s_j b_j`` is ``size unit`` times a coefficient of the normal form."""

    size: Array  # by feature, as is the next
    factor: Array
    unit: Array  # by lane, as are the rest
    lam: Array
    weight: Array  # of the caller's objective in the normal form's


class Shape(ABC):
    """A pytree whose leaves are numbers."""

    needs_jax: ClassVar[bool] = False
    is_convex: ClassVar[bool] = True
    joins_features: ClassVar[bool] = False  # by the rows of a matrix, which become hinges
    kind: ClassVar[Kind] = "lasso"  # the elastic net's terms that hold its strength

    @abstractmethod
    def normal(self, net: ElasticNet, units: Units) -> Penalty:
        """From the elastic net with the same lams, factors and bounds."""

    @property
    def title(self) -> str:
        return type(self).__name__

    def faults(self) -> Faults:
        return {}

    def bound_faults(self, lower: Array, upper: Array) -> Faults:
        return {}

    def norms(self, norm: Array, scale: Array, penalised: Array) -> Array:
        """What to divide the columns by. ``scale`` is ``s``."""
        return norm

    def enlarged(self, n_classes: int) -> "Shape":
        """For an intercept and then the features, with a copy of each for each class."""
        return self
