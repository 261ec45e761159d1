"""What the calls that take one target and return a result of their own have in common."""

from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreg.backend.programs import Work
from jaxreg.backend.way import xp
from jaxreg.faults import Faults, any_fault, nan_where
from jaxreg.inputs.description import read_call
from jaxreg.inputs.reading import read_form
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.outputs.described import Described, Schema
from jaxreg.outputs.models import Models
from jaxreg.outputs.tabular import Summary, Table, read_names, verdict
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form
from jaxreg.problem.status import Status
from jaxreg.results import is_concrete, is_converged

USE_FLOAT64 = "use float64, or drop columns that are nearly dependent"
_PRINTED_ROWS = 60


@dataclass(frozen=True, repr=False, eq=False)
class Outcome(Described):
    """A result with a :class:`Status`."""

    status: Array

    @property
    def converged(self) -> Array:
        return is_converged(self.status)

    def _models(self) -> Models | None:
        """For one concrete result, as is the next."""
        return None

    def _table(self, names: list[str]) -> Table:
        raise NotImplementedError

    @property
    def _n_features(self) -> int:
        return 0 if (models := self._models()) is None else models.coef.shape[1]

    def _summary(self, names: Any = None, max_rows: int = _PRINTED_ROWS) -> Summary:
        models, names = self._models(), self.feature_names if names is None else names
        labels = read_names(names, self._n_features) if self._n_features else []
        title, sizes = f"{type(self).__name__}: {verdict(np.asarray(self.status))}", {}
        if models is not None and models.along is None:
            sizes = dict(zip(labels, models.sizes(self._feature_sd), strict=True))
        return Summary(title, [self._table(labels).cut(max_rows, sizes)])

    @property
    def _is_printable(self) -> bool:
        return is_concrete(*jax.tree.leaves(self)) and self.status.ndim == 0

    def __str__(self) -> str:
        return repr(self._summary() if self._is_printable else self)

    def _repr_html_(self) -> str | None:
        return self._summary()._repr_html_() if self._is_printable else None

    def __repr__(self) -> str:
        name = fields(self)[len(fields(Outcome))].name
        parts = [f"{name}={getattr(getattr(self, name), 'shape', None)}"]
        if is_concrete(self.status):
            parts.append(f"converged={np.all(self.converged)}")
        return f"{type(self).__name__}({', '.join(parts)})"


def read(observed: Observed, shrinkage: Shrinkage) -> tuple[Data, Form, Schema]:
    data, schema = read_call(observed, shrinkage)
    require_one_target(data)
    return data, read_form(observed, shrinkage), schema


def require_one_target(data: Data) -> None:
    if data.y.ndim == 2:
        raise ValueError(
            f"y must have shape ({len(data.X)},), not {data.y.shape}: vmap over several targets"
        )


def work_of_one_pass(data: Data, *_: Any, **__: Any) -> Work:
    """That of a call whose cost is a Gram matrix's, or a factorisation's."""
    return Work(data.X.size * min(data.X.shape))


def is_invalid(faults: Faults) -> Array:
    return any_fault(faults, (1,))[0]


def status_of(faults: Faults, otherwise: Any = Status.CONVERGED) -> Array:
    return xp.where(is_invalid(faults), Status.INVALID_INPUT, otherwise).astype(xp.int32)


def nan_if_faulty(faults: Faults, tree: Any) -> Any:
    """NaN in every array, and in its derivatives, if there is a fault."""
    return jax.tree.map(lambda array: array * nan_where(is_invalid(faults), array), tree)
