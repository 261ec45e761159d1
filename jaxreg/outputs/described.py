"""What a result remembers of the call that made it, besides numbers.

That is the static part of its pytree, so it survives every transform. A program is compiled again
for other static data, so jaxreg's own programs take and return results without it.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jaxreg.arrays import is_readable
from jaxreg.categories import Column, Encoding, rows_as_fitted
from jaxreg.frames import Names, by_column, is_frame
from jaxreg.migrations import upgraded_state

Kind = TypeVar("Kind", bound=type)


class Schema(NamedTuple):
    """None stands for what does not apply, or was not stored."""

    features: Names | None = None
    targets: Names | None = None
    classes: tuple | None = None  # None for 0 to K - 1, and for -1 and 1: see Fit.lowest_label
    is_multinomial: bool = False
    groups: Names | None = None
    given: tuple[str, ...] = ()  # the names of the options that took data, such as "weights"
    fit_intercept: bool | None = None
    standardize: bool | None = None
    ties: str | None = None
    needs_float64: tuple[str, ...] = ()  # where float32 would ruin predictions: see precision.py
    encoding: Encoding | None = None  # the frame's columns, if some were categories or text

    @property
    def columns(self) -> Names | None:
        """Those of the frame, of which a category becomes several features."""
        return tuple(c.name for c in self.encoding) if self.encoding else self.features

    def rows(self, X: Any, unseen: str = "error") -> Any:
        """New rows, with the fitted features in the fitted order."""
        return rows_as_fitted(X, self.features, self.encoding, unseen)

    def column_names(self, count: int) -> Names | None:
        """Those of the targets or the classes, along a last axis of this length."""
        if self.is_multinomial or (self.classes and len(self.targets or ()) < 2):
            return tuple(map(str, self.classes or range(count)))
        return self.targets

    def by_column(self, name: str, value: Any) -> Any:
        """A frame with a column for each target or class, in their order."""
        return (
            by_column(name, value, self.column_names(value.shape[1])) if is_frame(value) else value
        )

    def known(self) -> dict[str, Any]:
        """The fields that differ from their defaults, in plain types for storing."""
        known = {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}
        return known | ({"encoding": json.dumps(self.encoding)} if self.encoding else {})

    @classmethod
    def of(cls, known: dict[str, Any]) -> Self:
        """The inverse of :meth:`known`."""
        columns = json.loads(known.get("encoding", "[]"))
        encoding = tuple(
            Column(name, levels and tuple(levels), has) for name, levels, has in columns
        )
        return cls(**known)._replace(encoding=encoding or None)


@dataclass(frozen=True, repr=False, eq=False)
class Described:
    """A result that knows the names of its features and targets, and how it was fitted."""

    schema: Schema = field(default=Schema(), kw_only=True, repr=False, metadata={"static": True})

    # The features' standard deviations, for tables and plots. They are outside the pytree, whose
    # structure must not depend on the data's values, so a JAX transform drops them.
    _feature_sd = None

    @property
    def feature_names(self) -> Names | None:
        """The columns of the frame that was fitted, with an indicator such as ``town[Ayr]`` for
        each level of a category. None for an array."""
        return self.schema.features

    @property
    def levels(self) -> dict[str, Names]:
        """Those of each category or text column, as text. Any reference level comes first."""
        return {c.name: c.levels for c in self.schema.encoding or () if c.levels is not None}

    @property
    def target_names(self) -> Names | None:
        """The same for ``y``, if it was a frame or a named series."""
        return self.schema.targets

    def with_schema(self, schema: Schema) -> Self:
        """A copy that remembers another result's names and options, so that ``jax.tree.map`` can
        take the two together: ``second.with_schema(first.schema)``."""
        return self if schema == self.schema else replace(self, schema=schema)

    def _with_spread(self, spread: np.ndarray | None) -> Self:
        """Set in place, on a result that has just been made and on the results within it."""
        for part in self, *vars(self).values():
            if spread is not None and isinstance(part, Described):
                vars(part)["_feature_sd"] = spread
        return self

    def _linear(self) -> Any:
        """The :class:`Linear` model behind its predictions, if it makes any."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        """A float64 JAX array may narrow itself as it is unpickled, so it travels in NumPy."""
        arrays = [leaf for leaf in jax.tree.leaves(self) if isinstance(leaf, jax.Array)]
        is_wide = any(a.dtype == np.float64 for a in arrays) and all(map(is_readable, arrays))
        state = vars(self) | vars(jax.device_get(self) if is_wide else self)
        return state | {"schema": self.schema.known()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_state(state)
        vars(self).update(state, schema=Schema.of(state["schema"]))


def pytree(kind: Kind) -> Kind:
    """Register a :class:`Described` dataclass, so that ``jax.export`` can serialise it too."""
    jax.export.register_pytree_node_serialization(
        jax.tree_util.register_dataclass(kind),
        serialized_name=f"jaxreg.{kind.__name__}",
        serialize_auxdata=_static_as_json,
        deserialize_auxdata=_static_from_json,
    )
    return kind


def _static_as_json(static: tuple) -> bytes:
    return json.dumps(
        [part.known() if isinstance(part, Schema) else part for part in static]
    ).encode()


def _static_from_json(text: bytes) -> tuple:
    def hashable(part: Any) -> Any:
        if isinstance(part, dict):
            return Schema.of({name: hashable(value) for name, value in part.items()})
        return tuple(map(hashable, part)) if isinstance(part, list) else part

    return hashable(json.loads(text))
