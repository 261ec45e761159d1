"""Everything that exists so that data from earlier releases still opens.

Pickles of the releases c9cafbc and 07c4543 name the private module that held each class. Pickles
now name public paths. ``save`` is in format 2, and docs/reference.md describes it.
"""

import sys
from collections import namedtuple
from typing import Any

import numpy as np

# Maps each removed module that old pickles name to the module that now defines its classes.
_MOVED = {
    "jaxreg.problem.losses": "jaxreg",
    "jaxreg.api.survival": "jaxreg",
    "jaxreg.outputs.schema": __name__,
}
_CONCAVE = "MCP", "SCAD", "Lq", "Function"

Schema = namedtuple("Schema", "features targets classes is_numbered has_offset groups")
"""Release 07c4543's record of names."""


def restore_old_modules() -> None:
    """Let ``pickle`` import the modules that have gone."""
    for old, new in _MOVED.items():
        sys.modules[old] = sys.modules[new]


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled result's attributes, with ``schema`` as a dict.

    Pickles of c9cafbc have no schema. In pickles of 07c4543 the schema is the tuple above, float64
    arrays are under ``arrays_on_host``, and a fit's classes may be in ``labels`` alone. A field
    that an old pickle lacks takes its class's default.
    """
    if isinstance(state.get("schema"), dict):
        return state
    state = dict(state)
    state |= state.pop("arrays_on_host", {})
    old = state.get("schema", Schema(None, None, None, False, False, None))
    if "penalty" in state:
        state["is_convex"] = state["penalty"] not in _CONCAVE
    state["schema"] = {
        "features": old.features,
        "targets": old.targets,
        "classes": state.pop("labels", None) or old.classes,
        "groups": old.groups,
        "given": ("offset",) * old.has_offset,
    }
    return state


def from_format_1(entries: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A saved result's entries, as format 2 has them."""
    entries = dict(entries)
    if entries.pop("has_offset", False):
        entries["given"] = np.array(["offset"])
    for prefix in "", "fit.", "fit_1se.":
        if f"{prefix}labels" in entries:
            entries["classes"] = entries.pop(f"{prefix}labels")
        if f"{prefix}penalty" in entries:
            entries[f"{prefix}is_convex"] = np.array(
                str(entries[f"{prefix}penalty"]) not in _CONCAVE
            )
    return entries
