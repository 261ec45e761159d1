"""No penalty, on a support that differs by lane."""

from dataclasses import dataclass, replace
from typing import Self

import jax
from jax import Array

from jaxreg.backend.way import xp
from jaxreg.penalties.elastic_net import ElasticNet


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Confined(ElasticNet):
    """An elastic net whose lams are 0, with a wall around each coefficient that is ``held``."""

    held: Array

    @property
    def l1(self) -> Array:
        return self.held.astype(self.flatness.dtype) / xp.finfo(self.flatness.dtype).eps

    @property
    def is_dense(self) -> bool:
        return False

    def features(self, index: Array) -> Self:
        return replace(super().features(index), held=self.held[index])

    def lanes(self, index: Array) -> Self:
        return replace(super().lanes(index), held=self.held[:, index])
