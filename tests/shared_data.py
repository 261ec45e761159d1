"""Real data sets and reference results, found through JAXREG_DATA."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

ROOT = Path(os.environ.get("JAXREG_DATA", Path(__file__).parents[2] / "shared"))


def path_to(relative):
    path = ROOT / relative
    if not path.exists():
        reason = f"{relative} not found: point JAXREG_DATA at the folder that holds it"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return path


def table(name):
    return np.genfromtxt(path_to(f"data/{name}"), delimiter=",", names=True, deletechars="")


def columns(rows, names):
    return np.column_stack([rows[name] for name in names])


def cases(*files):
    """Parameters for a test. A missing file stands as one case, for `load` to skip or fail."""
    found = []
    for file in files:
        path = ROOT / "reference" / file
        listed = json.loads(path.read_text())["cases"] if path.exists() else [{"name": file}]
        found += [pytest.param(case | {"file": file}, id=case["name"]) for case in listed]
    return found


def load(case):
    """X, y and the keyword options of a reference case."""
    path_to(f"reference/{case['file']}")
    if "response_file" in case:
        X, y = (
            sparse.load_npz(path_to(f"data/{case['data']}")),
            np.load(path_to(f"data/{case['response_file']}")),
        )
    elif case["data"].endswith(".npz"):
        with np.load(path_to(f"data/{case['data']}")) as arrays:
            X, y = arrays["X"], arrays["y"]
    else:
        rows = table(case["data"])
        rows = rows[rows["train"] == 1] if case["rows"] == "train" else rows
        X, names = columns(rows, case["features"]), case["response"]
        y = columns(rows, names) if isinstance(names, list) else rows[names]
    options = {name: case[name] for name in ("standardize", "fit_intercept")}
    for name in ("weights", "penalty_factor", "offset", "lower", "upper"):
        if case.get(name) is not None:
            no_limit = -np.inf if name == "lower" else np.inf
            options[name] = np.array([no_limit if v is None else v for v in case[name]], float)
    return X, y, options


def dense_coef(case, n_features):
    coef = np.zeros((len(case["coef"]), n_features, *np.shape(case["intercept"])[1:]))
    for row, stored in zip(coef, case["coef"], strict=True):
        if isinstance(stored, dict):
            row[stored["index"]] = stored["value"]
        else:
            row[:] = stored
    return coef
