"""Results as ``.npz`` files that hold no pickle, which NumPy alone can read."""

import os
import pkgutil
import shutil
import zipfile
import zlib
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import jax
import numpy as np

from jaxreg.arrays import is_readable
from jaxreg.outputs.precision import placed
from jaxreg.outputs.schema import Described, Schema
from jaxreg.results import Fit

FORMAT_VERSION = 1

# A file can name only these, and they are imported when one does.
_MODULES = {
    "jaxreg": "Fit CrossValidation LeaveOneOut BandedRidge Criteria LarsPath Subsets Optimality",
    "jaxreg.stats": "LeastSquares NormalPosterior Draws Risk",
    "jaxreg.streaming": "Moments",
}
_KINDS = {kind: f"{module}:{kind}" for module, kinds in _MODULES.items() for kind in kinds.split()}
_SCHEMA = {
    "features": "feature_names",
    "targets": "target_names",
    "classes": "classes",
    "has_offset": "has_offset",
    "groups": "groups",
}
_UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError

Entries = dict[str, np.ndarray]


def save(path: str | os.PathLike, result: Any) -> None:
    """Write a result or a ``Moments`` to ``path``, with its names and its precision.

    The file is an ``.npz`` with an entry for each attribute, such as ``coef`` or ``fit.coef``.
    It replaces any old file in one step, so a failure leaves that as it was.

    ```python
    jaxreg.save("model.npz", jaxreg.lasso(X, y, 0.1))
    fit = jaxreg.load("model.npz")
    ```
    """
    kind = type(result).__name__
    if kind not in _KINDS or type(result) is not pkgutil.resolve_name(_KINDS[kind]):
        raise TypeError(f"save(path, result) takes a result of jaxreg's functions, not a {kind}")
    if not all(map(is_readable, jax.tree.leaves(result))):
        raise ValueError("a result can be saved only outside jit, vmap and grad")
    entries = _entries(result)
    if isinstance(result, Described):
        known = {entry: getattr(result.schema, name) for name, entry in _SCHEMA.items()}
        entries |= {entry: np.array(value) for entry, value in known.items() if value}
    if any(array.dtype == object for array in entries.values()):
        raise ValueError("only class labels that are text, numbers or NumPy dates can be saved")
    # The list of contents shows up a lost entry, which would otherwise take its default.
    header = {"jaxreg_format": FORMAT_VERSION, "kind": kind, "contents": sorted(entries)}
    _write(Path(path).resolve(), header | entries)


def load(path: str | os.PathLike) -> Any:
    """Read what :func:`save` wrote. No code in the file is run.

    The arrays are JAX's, but a float64 result stays in NumPy unless ``jax_enable_x64`` is set.
    It then keeps its digits, and predicts in float64.

    Raises:
        ValueError: If the file is damaged, is not jaxreg's, or is in a newer format.
    """
    with open(path, "rb") as file:
        try:
            entries = _read(file)
        except _UNREADABLE as error:
            raise ValueError(f"{path} is damaged, or is not from jaxreg.save: {error}") from error
    version = entries.pop("jaxreg_format", np.array(0)).tolist()
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{path} is not from jaxreg.save: it has no format version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {version}, and this jaxreg reads up to {FORMAT_VERSION}: "
            "upgrade jaxreg"
        )
    try:
        return _restore(entries)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is from a newer jaxreg: {cause}") from error


def _entries(result: Any, prefix: str = "") -> Entries:
    names = [f.name for f in fields(result)] if is_dataclass(result) else result._fields
    entries: Entries = {}
    for name in names:
        if isinstance(value := getattr(result, name), Fit):
            entries |= _entries(value, f"{prefix}{name}.")
        elif value is not None and name != "schema":
            entries[prefix + name] = np.asarray(value)
    return entries


def _write(path: Path, entries: dict[str, Any]) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to save into")
    with TemporaryDirectory(dir=path.parent, prefix=".jaxreg-") as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)


def _read(file: IO[bytes]) -> Entries:
    with zipfile.ZipFile(file) as archive:
        if (bad := archive.testzip()) is not None:
            raise ValueError(f"{bad} fails its checksum")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
        }


def _restore(entries: Entries) -> Any:
    kind, contents = str(entries.pop("kind")), entries.pop("contents").tolist()
    if differing := set(contents) ^ set(entries):
        raise ValueError(f"its entries do not match its contents in {sorted(differing)}")
    if kind not in _KINDS:
        raise ValueError(f"it holds an unknown kind of result, {kind!r}")
    known = {name: _static(entries.pop(key)) for name, key in _SCHEMA.items() if key in entries}
    result = placed(_build(pkgutil.resolve_name(_KINDS[kind]), entries))
    if entries:
        raise ValueError(f"a {kind} has no {sorted(entries)}")
    return result.with_schema(Schema(**known)) if isinstance(result, Described) else result


def _build(kind: Any, entries: Entries, prefix: str = "") -> Any:
    """Takes what it uses out of ``entries``."""
    if not is_dataclass(kind):
        return kind._make(entries.pop(name) for name in kind._fields)
    values = {}
    for field in fields(kind):
        key = prefix + field.name
        if field.type is Fit:
            values[field.name] = _build(Fit, entries, f"{key}.")
        elif key in entries:
            array = entries.pop(key)
            values[field.name] = _static(array) if field.metadata.get("static") else array
        elif field.default is MISSING:
            if field.type is jax.Array:
                raise KeyError(key)
            values[field.name] = None
    return kind(**values)  # type: ignore[operator]


def _static(array: np.ndarray) -> Any:
    """Dates stay NumPy's, since ``tolist`` can turn them into integers."""
    if array.ndim == 0:
        return array.item()
    return tuple(array.tolist() if array.dtype.kind == "U" else array)
