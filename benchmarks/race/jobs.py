"""Five losses on small, tall and wide data. Every column has mean 0 and variance 1."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.problems import REPOSITORY, Array, Recipe, draw, standardise

N_FOLDS = 10
N_LAMS = 100

# A file of real data, or the recipe for synthetic data.
SOURCES: dict[tuple[str, str], str | Recipe] = {
    ("gaussian", "small"): "diabetes.csv",
    ("gaussian", "tall"): Recipe(20_000, 200, 20),
    ("gaussian", "wide"): "gasoline.npz",
    ("logistic", "small"): "birthwt.csv",
    ("logistic", "tall"): "spam.npz",
    ("logistic", "wide"): "golub.npz",
    ("poisson", "small"): "quine.csv",
    ("poisson", "tall"): Recipe(50_000, 60, 15),
    ("poisson", "wide"): Recipe(150, 3_000, 10),
    ("multinomial", "small"): "vehicle.csv",
    ("multinomial", "tall"): Recipe(10_000, 50, 10, n_targets=5),
    ("multinomial", "wide"): Recipe(120, 2_000, 5, n_targets=4),
    ("cox", "small"): "veteran.csv",
    ("cox", "tall"): Recipe(10_000, 50, 15),
    ("cox", "wide"): Recipe(200, 4_000, 10),
}
_RESPONSES = {
    "diabetes.csv": ["y"],
    "birthwt.csv": ["low"],
    "quine.csv": ["days"],
    "vehicle.csv": ["label"],
    "veteran.csv": ["time", "status"],
}
_OTHER_RESPONSES = {"bwt"}


class Job(NamedTuple):
    """A lasso with an intercept. With ``folds`` it is a cross-validation, and otherwise a path."""

    family: str
    X: Array
    y: Array  # a class is a number, and for Cox's model a row is a time and an event
    lams: Array
    folds: Array | None


def pose(family: str, shape: str, call: str, scale: float = 1.0) -> Job:
    """``scale`` multiplies the sizes of synthetic data."""
    source, rng = SOURCES[family, shape], np.random.default_rng(0)
    X, y = _read(source) if isinstance(source, str) else _drawn(family, source.scaled(scale), rng)
    X = np.ascontiguousarray(standardise(X))
    lam_max = np.abs(X.T @ null_slopes(family, y)).max() / len(X)
    # Further down a wide Cox path, glmnet takes a hundred times as long and then gives up.
    least = 1e-3 if len(X) > X.shape[1] else 0.05 if family == "cox" else 1e-2
    lams = lam_max * np.geomspace(1, least, N_LAMS)
    return Job(family, X, y, lams, rng.permutation(len(X)) % N_FOLDS if call == "cv" else None)


def as_columns(family: str, y: Array) -> Array:
    """With an indicator for each class."""
    return np.eye(int(y.max()) + 1)[y.astype(int)] if family == "multinomial" else y[:, None]


def null_slopes(family: str, y: Array) -> Array:
    if family == "cox":
        return cox(np.zeros((1, len(y), 1)), y)[1][0]
    return (columns := as_columns(family, y)).mean(axis=0) - columns


def cox(eta: Array, y: Array) -> tuple[Array, Array]:
    """Each row's loss and slope, with Breslow's rule for ties. ``eta`` is (lams, rows, 1)."""
    order, times, events = np.argsort(y[:, 0]), y[:, 0], y[:, 1:]
    first, last = (np.searchsorted(times[order], times, side) for side in ("left", "right"))
    at_risk = np.cumsum(np.exp(eta)[:, order[::-1]], axis=1)[:, ::-1][:, first]
    hazard = np.cumsum((events / at_risk)[:, order], axis=1)[:, last - 1]
    return events * (np.log(at_risk) - eta), np.exp(eta) * hazard - events


def _read(name: str) -> tuple[Array, Array]:
    file = Path(os.environ.get("JAXREG_DATA", REPOSITORY.parent / "shared"), "data", name)
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return arrays["X"], arrays["y"]
    table = np.genfromtxt(file, delimiter=",", names=True)
    features = [
        n for n in table.dtype.names or () if n not in {*_RESPONSES[name], *_OTHER_RESPONSES}
    ]
    X, y = (np.column_stack([table[n] for n in names]) for names in (features, _RESPONSES[name]))
    return X, y.squeeze()


def _drawn(family: str, recipe: Recipe, rng: np.random.Generator) -> tuple[Array, Array]:
    X, signal = draw(recipe, rng)
    if family == "poisson":
        return X, 1.0 * rng.poisson(np.exp(signal / 2))
    if family == "multinomial":
        return X, 1.0 * np.argmax(2 * signal + rng.gumbel(size=signal.shape), axis=1)
    if family == "cox":
        return X, np.c_[rng.exponential(np.exp(-signal)), rng.random(len(X)) < 0.7]
    return X, signal
