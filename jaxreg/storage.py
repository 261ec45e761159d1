"""Results as ``.npz`` files that hold no pickle, which NumPy alone can read."""

import os
import pkgutil
import shutil
import stat
import zipfile
import zlib
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, get_type_hints

import jax
import numpy as np

from jaxreg.arrays import is_readable
from jaxreg.categories import features_of
from jaxreg.migrations import from_format_1
from jaxreg.outputs.described import Described, Schema
from jaxreg.results import Fit, chosen_fit
from jaxreg.selection.results import Criteria

FORMAT_VERSION = 2

# The only classes that a file may name. Each module is imported when a file first needs it.
_MODULES = {
    "jaxreg": "Fit CrossValidation LeaveOneOut BandedRidge Criteria LarsPath Subsets Optimality "
    "BaselineHazard SurvivalCurves StabilitySelection",
    "jaxreg.optim": "Tuning",
    "jaxreg.stats": "LeastSquares NormalPosterior Draws Risk Inference",
    "jaxreg.streaming": "Moments",
}
_KINDS = {kind: f"{module}:{kind}" for module, kinds in _MODULES.items() for kind in kinds.split()}
_RENAMED = {"features": "feature_names", "targets": "target_names"}
_SCHEMA = {name: _RENAMED.get(name, name) for name in Schema._fields}
# For each kind of result, the sets of arrays that must have the same shape. The number says how
# many of that shape's last axes have one entry for each feature.
_SHAPES = {
    "Fit": {"lam l1_ratio objective deviance_explained gap n_iter status": 0},
    "CrossValidation": {"lams mean se": 0, "at_edge status": 0},
    "LeaveOneOut": {"lams mean se gcv df": 0, "at_edge status": 0},
    "Criteria": {"df aic bic": 0},
    "LarsPath": {"intercept lams action feature": 0},
    "Subsets": {"coef support": 1, "intercept rss gap score": 0},
    "Optimality": {"optimal unique gap objective stationarity feasibility slackness": 0},
    "LeastSquares": {"coef stderr t p spectrum vif": 1, "covariance": 2},
    "NormalPosterior": {"mean stderr _stretch _centre": 1},
    "Draws": {"coef": 1, "r_hat": 1, "intercept noise_var": 0},
    "Risk": {"mse bias_squared variance lams": 0},
    "Inference": {"coef stderr": 0},
    "StabilitySelection": {"frequency selected": 1},
    "BaselineHazard": {"times stratum": 0},
    "Moments": {"xx": 2, "origin shift unit variance": 0},
}
_UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

Entries = dict[str, np.ndarray]


def save(path: str | os.PathLike, result: Any) -> None:
    """Write a result or a ``Moments`` to ``path``, with its names and its precision.

    The file is an ``.npz`` with an entry for each attribute, such as ``coef`` or ``fit.coef``. Any
    old file is replaced in one step, so a failed save leaves the old file intact. A read-only file
    is refused.

    ```python
    jaxreg.save("model.npz", jaxreg.lasso(X, y, 0.1))
    fit = jaxreg.load("model.npz")
    ```
    """
    kind = type(result).__name__
    if kind not in _KINDS or type(result) is not pkgutil.resolve_name(_KINDS[kind]):
        raise TypeError(
            f"save(path, result) takes a fit or another stored kind of result, not a {kind}"
        )
    if not all(map(is_readable, jax.tree.leaves(result))):
        raise ValueError("a result can be saved only outside jit, vmap and grad")
    entries = _entries(result)
    if isinstance(owner := _schema_owner(result), Described):
        entries |= {_SCHEMA[name]: np.array(value) for name, value in owner.schema.known().items()}
        entries |= {} if owner._feature_sd is None else {"spread": owner._feature_sd}
    if isinstance(result, Criteria) and result.lam is not None:
        entries["lam"] = np.asarray(result.lam)
    if any(array.dtype == object for array in entries.values()):
        raise ValueError("only class labels that are text, numbers or NumPy dates can be saved")
    # The contents let `load` detect a missing entry, which would otherwise take its default.
    header = {"jaxreg_format": FORMAT_VERSION, "kind": kind, "contents": sorted(entries)}
    _write(Path(path).resolve(), header | entries)


def load(path: str | os.PathLike) -> Any:
    """Read what :func:`save` wrote. No code in the file is run.

    The arrays are NumPy's, in the precision that was saved.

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
        return _restore(entries, version)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is from a newer jaxreg: {cause}") from error


def _schema_owner(result: Any) -> Any:
    """The object that holds the names: the result itself or, for a tuple, the fit within it."""
    return result if isinstance(result, Described) else chosen_fit(result)


def _entries(result: Any, prefix: str = "") -> Entries:
    """Flatten a result into arrays, with dotted names for the parts that are nested."""
    names = [f.name for f in fields(result)] if is_dataclass(result) else result._fields
    entries: Entries = {}
    for name in names:
        if name == "schema":
            continue
        if isinstance(value := getattr(result, name), Fit) or hasattr(value, "_fields"):
            entries |= _entries(value, f"{prefix}{name}.")
        elif isinstance(value, dict):
            entries |= {f"{prefix}{name}.{key}": np.asarray(a) for key, a in value.items()}
        elif value is not None:
            entries[prefix + name] = np.asarray(value)
    return entries


def _write(path: Path, entries: dict[str, Any]) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to save into")
    # A rename ignores the file's own permissions, so they are checked here.
    if path.is_file() and not (path.stat().st_mode & _WRITABLE and os.access(path, os.W_OK)):
        raise PermissionError(f"{path} is read-only")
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


def _restore(entries: Entries, version: int) -> Any:
    kind, contents = str(entries.pop("kind")), entries.pop("contents").tolist()
    if differing := set(contents) ^ set(entries):
        raise ValueError(f"its entries do not match its contents in {sorted(differing)}")
    if kind not in _KINDS:
        raise ValueError(f"it holds an unknown kind of result, {kind!r}")
    entries = from_format_1(entries) if version == 1 else entries
    for array in entries.values():
        array.flags.writeable = False
    known = {name: _static(entries.pop(key)) for name, key in _SCHEMA.items() if key in entries}
    spread, lam = (
        entries.pop("spread", None),
        entries.pop("lam", None) if kind == "Criteria" else None,
    )
    result = _build(pkgutil.resolve_name(_KINDS[kind]), entries)
    if entries:
        raise ValueError(f"a {kind} has no {sorted(entries)}")
    if isinstance(owner := _schema_owner(result), Described):
        described = owner.with_schema(Schema.of(known))._with_spread(spread)
        result = described if owner is result else result._replace(fit=described)
    result = Criteria.at(lam, *result) if kind == "Criteria" else result  # type: ignore[arg-type]
    _check_shapes(result)
    return result


def _check_shapes(result: Any) -> None:
    """Raise if the shapes disagree. They could otherwise broadcast or mislabel unnoticed."""
    schema = getattr(result, "schema", Schema())
    feature_counts = {len(names) for names in (schema.features, schema.groups) if names}
    if schema.encoding and features_of(schema.encoding) != schema.features:
        raise ValueError("its levels do not match its feature_names")
    for names, n_feature_axes in _SHAPES.get(type(result).__name__, {}).items():
        shape, *others = {getattr(result, name).shape for name in names.split()}
        if others:
            raise ValueError(f"the shapes of {', '.join(names.split())} differ")
        feature_counts.update(shape[len(shape) - n_feature_axes :])
    if isinstance(result, Described) and (model := result._linear()) is not None:
        per_model = list(model.coef.shape)
        feature_counts.add(per_model.pop(-1 - model.has_columns))
        if tuple(per_model) != model.intercept.shape:
            raise ValueError("the shapes of coef and intercept do not match")
        if model.has_columns and len(columns := schema.column_names(0) or ()) not in (
            0,
            per_model[-1],
        ):
            raise ValueError(f"it names {len(columns)} targets or classes, and has {per_model[-1]}")
    if isinstance(result, Fit) and result.intercept.shape[: result.lam.ndim] != result.lam.shape:
        raise ValueError("the shapes of lam and intercept do not match")
    if len(feature_counts) > 1:
        raise ValueError(
            f"its entries disagree on the number of features: {sorted(feature_counts)}"
        )
    for name in "fit", "fit_1se", "path":
        if isinstance(getattr(result, name, None), Fit):
            _check_shapes(getattr(result, name))


def _build(kind: Any, entries: Entries, prefix: str = "") -> Any:
    """Build a ``kind`` from the entries under ``prefix``, and remove those from ``entries``."""
    if not is_dataclass(kind):
        types = get_type_hints(kind)
        return kind._make(
            _build(types[name], entries, f"{prefix}{name}.")
            if types[name] is Fit or hasattr(types[name], "_fields")
            else entries.pop(prefix + name)
            for name in kind._fields
        )
    values = {}
    for field in fields(kind):
        key = prefix + field.name
        if field.type is Fit or (field.type == Fit | None and f"{key}.coef" in entries):
            values[field.name] = _build(Fit, entries, f"{key}.")
        elif key in entries:
            array = entries.pop(key)
            values[field.name] = _static(array) if field.metadata.get("static") else array
        elif inner := [name for name in entries if name.startswith(f"{key}.")]:
            values[field.name] = {name[len(key) + 1 :]: entries.pop(name) for name in inner}
        elif field.default is MISSING:
            if field.type is jax.Array:
                raise KeyError(key)
            values[field.name] = None
    return kind(**values)  # type: ignore[operator]


def _static(array: np.ndarray) -> Any:
    """Convert an entry back to a static value: a scalar or a tuple.

    Only text goes through ``tolist``, which could turn NumPy's dates into integers.
    """
    if array.ndim == 0:
        return array.item()
    return tuple(array.tolist() if array.dtype.kind == "U" else array)
