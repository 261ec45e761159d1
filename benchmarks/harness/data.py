"""Draws or reads a job's data, and adds its lams and folds.

Every column of a dense X, and y for the squared loss, has mean 0 and variance 1. Scaling y makes
glmnet's elastic net, which divides its ridge term by sd(y), the same as ours.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import sparse

from benchmarks.harness import REPOSITORY, Array
from benchmarks.harness.jobs import GROUP_SIZE, N_BANDS, Grid, Job, Recipe
from benchmarks.harness.objective import loss_and_slope, magnitudes
from benchmarks.harness.problem import Problem

NEIGHBOUR_CORRELATION = 0.5
N_LAMS = 100
_EVENT_RATE = 0.7

# Each table's responses, and then any other column that is not a feature.
_TABLES = {
    "birthwt.csv": (["low"], ["bwt"]),
    "quine.csv": (["days"], []),
    "vehicle.csv": (["label"], []),
    "veteran.csv": (["time", "status"], []),
}


def pose(job: Job, scale: float = 1.0) -> Problem:
    """``scale`` multiplies the sizes of synthetic data."""
    rng = np.random.default_rng(0)
    if isinstance(job.data, str):
        X, y = read(job.data, job.family)
    else:
        X, y = _draw_for(job, job.data.scaled(scale), rng)
    n, p = X.shape[-2:]
    l1_ratio = np.array(job.l1_ratio) if np.ndim(job.l1_ratio) else job.l1_ratio
    folds = rng.permutation(n) % job.n_folds if job.shuffle else np.sort(np.arange(n) % job.n_folds)
    candidates = np.ones((1, 1))
    if job.call == "banded":
        candidates = 1 / (N_BANDS * rng.dirichlet(np.ones(N_BANDS), job.n_candidates))
    problem = Problem(job, X, y, _lams(job, X, y), l1_ratio, folds=folds, candidates=candidates)
    if not job.options:
        return problem
    weights, factor = rng.uniform(0.5, 1.5, n), rng.uniform(0.5, 1.5, p)
    return replace(problem, weights=weights / weights.mean(), factor=factor / factor.mean())


def _lams(job: Job, X: Array, y: Array) -> Array:
    n, p = X.shape[-2:]
    shares = np.geomspace(*job.grid or Grid(1, 1e-3 if n > p else 1e-2, N_LAMS))
    if job.l1_ratio == 0:
        return shares
    columns = y.reshape(n, -1)
    null_eta = np.zeros((n, 1) if job.family == "cox" else columns.shape, y.dtype)
    slope = loss_and_slope(job.family, null_eta, columns)[1]
    slope -= job.intercept * slope.mean(axis=0)
    gradient = np.einsum("nt,tnp->pt", slope, X) if X.ndim == 3 else np.asarray(slope.T @ X).T
    lam_max = magnitudes(job, gradient).max(axis=0 if job.grid_per_target else None) / n
    return np.multiply.outer(shares, lam_max / np.asarray(job.l1_ratio))


def standardise(columns: Array) -> Array:
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def read(name: str, family: str = "gaussian") -> tuple[Array, Array]:
    """The diabetes data come with scikit-learn, and the others from ``$JAXREG_DATA/data``."""
    file = Path(os.environ.get("JAXREG_DATA", REPOSITORY.parent / "shared"), "data", name)
    if name == "diabetes":
        from sklearn.datasets import load_diabetes

        X, y = load_diabetes(return_X_y=True)
    elif not file.exists():
        raise FileNotFoundError(f"set JAXREG_DATA to a folder that holds data/{name}")
    elif file.suffix == ".npz":
        with np.load(file) as arrays:
            X, y = arrays["X"], arrays["y"]
    else:
        table, (responses, unused) = np.genfromtxt(file, delimiter=",", names=True), _TABLES[name]
        features = [
            column for column in table.dtype.names or () if column not in responses + unused
        ]
        X = np.column_stack([table[column] for column in features])
        y = np.column_stack([table[column] for column in responses]).squeeze()
    if family == "multinomial":
        y = np.eye(int(y.max()) + 1)[y.astype(int)]
    return np.ascontiguousarray(standardise(X)), standardise(y) if family == "gaussian" else y


def _draw_for(job: Job, recipe: Recipe, rng: Generator) -> tuple[Array, Array]:
    if job.penalty == "group":
        recipe = replace(recipe, p=recipe.p - recipe.p % GROUP_SIZE)
    X, y = draw(recipe, rng)
    if job.penalty == "multi-task":  # All the targets share one support.
        support = X[:, rng.choice(recipe.p, recipe.n_nonzero, replace=False)]
        signal = standardise(support @ rng.standard_normal((recipe.n_nonzero, recipe.n_targets)))
        y = standardise(signal + rng.standard_normal(signal.shape) / 3)
    return X, y if recipe.labels else _response(job.family, y, rng)


def _response(family: str, eta: Array, rng: Generator) -> Array:
    """A response for that loss, from a linear predictor of variance 1."""
    if family == "logistic":
        return 1.0 * (2 * eta + rng.logistic(size=len(eta)) > 0)
    if family == "multinomial":
        return np.eye(eta.shape[1])[np.argmax(2 * eta + rng.gumbel(size=eta.shape), axis=1)]
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(eta / 2))
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * np.exp(eta / 4)), np.exp(eta / 4) / 2)
    if family == "cox":
        return np.c_[rng.exponential(np.exp(-eta)), rng.random(len(eta)) < _EVENT_RATE]
    return eta


def draw(recipe: Recipe, rng: Generator) -> tuple[Array, Array]:
    if recipe.words_per_row:
        return _draw_text(recipe, rng)
    if recipe.separate:
        one = replace(recipe, n_targets=1, separate=False)
        designs, responses = zip(*(draw(one, rng) for _ in range(recipe.n_targets)), strict=True)
        return np.stack(designs), np.column_stack(responses)
    if recipe.on_device:
        from benchmarks.harness.device_data import draw_design

        X = draw_design(recipe, NEIGHBOUR_CORRELATION)
    else:
        X = _draw_design(recipe, rng)
    return X, draw_response(X, recipe, rng)


def _draw_design(recipe: Recipe, rng: Generator) -> Array:
    columns = rng.standard_normal((recipe.p, recipe.n))
    if (shared := recipe.pair_correlation) is not None:
        columns = np.sqrt(1 - shared) * columns + np.sqrt(shared) * rng.standard_normal(recipe.n)
    else:
        rho = NEIGHBOUR_CORRELATION
        for j in range(1, recipe.p):
            columns[j] = rho * columns[j - 1] + np.sqrt(1 - rho**2) * columns[j]
    return np.ascontiguousarray(standardise(columns.T))


def draw_response(X: Array, recipe: Recipe, rng: Generator) -> Array:
    """A sparse signal, plus noise with a third of its standard deviation. Labels come from
    half that signal."""
    coef = np.zeros((recipe.p, recipe.n_targets), X.dtype)
    for column in coef.T:
        places = rng.choice(recipe.p, recipe.n_nonzero, replace=False)
        column[places] = rng.standard_normal(recipe.n_nonzero)
    signal = np.asarray(X @ (coef if recipe.n_targets > 1 else coef[:, 0]))
    if recipe.labels:
        return (signal / 2 + rng.logistic(size=signal.shape) > 0).astype(X.dtype)
    return standardise(signal + signal.std(axis=0) / 3 * rng.standard_normal(signal.shape, X.dtype))


def _draw_text(recipe: Recipe, rng: Generator) -> tuple[Array, Array]:
    """Zipf's law, idf weights and rows of norm 1. The signal lies in the commonest tenth."""
    n, p, length = recipe.n, recipe.p, recipe.words_per_row
    chance = 1 / (np.arange(p) + 10)
    words = rng.choice(p, n * length, p=chance / chance.sum()).astype(np.int32)
    starts = length * np.arange(n + 1, dtype=np.int32)
    X = sparse.csr_array((np.ones(n * length), words, starts), (n, p))
    X.sum_duplicates()
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices, minlength=p)))[X.indices]
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    coef, count = np.zeros(p), min(300, p // 10)
    coef[rng.choice(p // 10, count, replace=False)] = rng.standard_normal(count)
    signal = X @ coef
    return X.tocsc(), standardise(signal + signal.std() / 3 * rng.standard_normal(n))
