"""Problems as files, so that one which was at fault stays the same when the generator changes."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg
from campaign.problems import Layout, Problem
from jaxreg import penalties


def save(problem: Problem, file: Path) -> None:
    arrays: dict[str, Any] = {}

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array_{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, set | frozenset):
            return {"set": sorted(value)}
        if is_dataclass(value):
            return {"class": type(value).__name__, "fields": _fields(value)}
        return value.item()

    np.savez_compressed(file, problem=json.dumps(_fields(problem), default=described), **arrays)


def load(file: Path) -> Problem:
    with np.load(file) as stored:

        def rebuilt(value: dict) -> Any:
            if "array" in value:
                return stored[value["array"]]
            if "set" in value:
                return frozenset(value["set"])
            if "class" in value:
                home = penalties if value["class"] in penalties.__all__ else jaxreg
                return getattr(home, value["class"])(**value["fields"])
            return value

        parts = json.loads(str(stored["problem"]), object_hook=rebuilt)
    return Problem(**parts | {"layout": Layout(*parts["layout"])})


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
