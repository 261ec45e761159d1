"""What a result remembers of the data that it was fitted to.

That rides beside the pytree, not in it. As static data that compares by value, names would
recompile, and keep two fits from being mapped together. If they always compared equal, a jit's
cache would hand back an earlier call's. So a transform drops them, and never gets them wrong.
"""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self, TypeVar

import jax

from jaxreg.backend.versions import dropped
from jaxreg.outputs.names import Names
from jaxreg.outputs.precision import Picklable

Kind = TypeVar("Kind", bound=type)


class Schema(NamedTuple):
    features: Names | None = None
    targets: Names | None = None
    classes: tuple | None = None  # None if they are 0 to K - 1
    is_numbered: bool = False  # whether the loss took ids in place of those
    has_offset: bool = False
    groups: Names | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Described(Picklable):
    """A result that knows the names of its features and targets."""

    schema: Schema = field(default=Schema(), kw_only=True, repr=False)

    @property
    def feature_names(self) -> Names | None:
        """The columns of the frame that was fitted. None for an array, or after a JAX transform."""
        return self.schema.features

    @property
    def target_names(self) -> Names | None:
        """The same for ``y``, if it was a frame or a named series."""
        return self.schema.targets

    def with_schema(self, schema: Schema) -> Self:
        """A copy with these names. ``new.with_schema(old.schema)`` restores what JAX dropped."""
        return self if schema == self.schema else replace(self, schema=schema)


def pytree(kind: Kind) -> Kind:
    """Register a :class:`Described` dataclass."""
    own = [field for field in fields(kind) if field.name != "schema"]
    static = [field.name for field in own if field.metadata.get("static")]
    arrays = [field.name for field in own if field.name not in static]
    return jax.tree_util.register_dataclass(kind, arrays, static, drop_fields=dropped("schema"))
