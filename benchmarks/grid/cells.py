"""The jobs, and their data."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.problems import Array, Recipe, draw, standardise

N_FOLDS = 5
N_BANDS = 4
HUBER_DELTA = 0.3
TWEEDIE_POWER = 1.5
MCP_GAMMA = 3.0
GROUP_SIZE = 5
SHAPES = {"tiny": (100, 10), "tall": (5000, 200), "square": (600, 600), "wide": (150, 3000)}


class Cell(NamedTuple):
    call: str  # one, path, cv, loo or banded
    model: str  # lasso, net, ridge, group, multi-task or mcp
    shape: tuple[int, int]
    family: str = "gaussian"
    width: int = 1  # targets, or classes
    options: bool = False  # weights, factors, bounds and standardising
    title: str = ""
    draws: int = 0  # of words in each row of a sparse X
    n_lams: int = 50

    @property
    def name(self) -> str:
        parts = [self.title, self.family, self.model, self.call, "{}x{}".format(*self.shape)]
        parts += [f"x{self.width}" * (self.width > 1), "options" * self.options]
        return " ".join(part for part in parts if part not in ("", "gaussian"))

    @property
    def l1_ratio(self) -> float:
        return {"net": 0.5, "ridge": 0.0}.get(self.model, 1.0)


def _over(shapes: str, calls: str, model: str, **more: Array) -> list[Cell]:
    return [Cell(c, model, SHAPES[s], **more) for c in calls.split() for s in shapes.split()]


TEXT = 20_000, 50_000
CELLS = [
    Cell("cv", "ridge", (600, 1000), width=200, title="ridge-cv-wide:"),
    Cell("cv", "ridge", (2000, 300), width=500, title="ridge-cv-tall:"),
    Cell("one", "ridge", (5000, 384), "multinomial", 20, title="probe:"),
    Cell("one", "lasso", (10_000, 3000), title="one-lasso:"),
    Cell("one", "ridge", (20_000, 1000), title="one-ridge:"),
    Cell("path", "lasso", TEXT, title="text:", draws=75, n_lams=100),
    Cell("path", "lasso", TEXT, "logistic", title="text:", draws=75, n_lams=100),
    Cell("one", "ridge", TEXT, "logistic", title="text:", draws=75),
    Cell("path", "group", (2000, 5000), title="groups:"),
    Cell("path", "multi-task", (500, 2000), width=20),
    Cell("path", "mcp", (1000, 2000)),
    *(Cell("path", "lasso", shape, "cox") for shape in [(5000, 500), (300, 10_000)]),
    Cell("path", "lasso", (100_000, 200), "tweedie"),
    Cell("banded", "ridge", (600, 1000), width=200),
    Cell("banded", "ridge", (2000, 300), width=500),
    *_over("tiny tall square wide", "one path", "lasso"),
    *_over("tall wide", "cv", "net"),
    *_over("square wide", "one path", "ridge"),
    *_over("tall", "cv loo", "ridge"),
    *_over("tall wide", "path", "lasso", options=True),
    *_over("tall wide", "one", "lasso", width=30),
    Cell("path", "lasso", (1000, 50), width=1000),
    *_over("tall wide", "one", "ridge", width=1000),
    *_over("tall wide", "one path", "lasso", family="logistic"),
    *_over("tall square wide", "one", "ridge", family="logistic"),
    *_over("tall", "cv", "lasso", family="logistic"),
    *_over("tall wide", "path", "lasso", family="multinomial", width=5),
    *_over("wide", "one", "ridge", family="multinomial", width=5),
    *_over("square", "path", "net", family="poisson"),
    *_over("tall", "one", "ridge", family="poisson"),
    *_over("tall", "one", "ridge", family="huber"),
    Cell("one", "lasso", (1000, 50), "quantile"),
]
LARGE = [
    Cell(call, "ridge", (2000, 4000), width=10_000, title="large:") for call in ("cv", "banded")
]


class Job(NamedTuple):
    """What every solver is given. There is no intercept."""

    cell: Cell
    X: Array
    y: Array  # (n,) or (n, width), one-hot for classes; for Cox the times, in order, and events
    lams: Array
    weights: Array  # of mean 1
    factor: Array  # of mean 1
    candidates: Array  # for banded ridge

    @property
    def width(self) -> int:
        """The columns of coefficients."""
        return 1 if self.cell.family == "cox" else self.y.size // len(self.y)

    @property
    def bands(self) -> Array:
        parts = np.array_split(np.arange(self.X.shape[1]), N_BANDS)
        return np.repeat(np.arange(N_BANDS), list(map(len, parts)))

    @property
    def strength(self) -> Array:
        """Each feature's share of the lasso's lam."""
        if not self.cell.options:
            return self.factor
        variance = np.average((self.X - np.average(self.X, 0, self.weights)) ** 2, 0, self.weights)
        return self.factor * np.sqrt(variance)


def sizes(cell: Cell, values: Array) -> Array:
    """For (..., p, width) values: each one's size, or the root mean square of its group."""
    if cell.model == "multi-task":
        return np.linalg.norm(values, axis=-1, keepdims=True)
    if cell.model == "group":
        grouped = values.reshape(*values.shape[:-2], -1, GROUP_SIZE)
        return np.repeat(np.sqrt(np.mean(grouped**2, axis=-1)), GROUP_SIZE, axis=-1)[..., None]
    return np.abs(values)


def draw_text(n: int, p: int, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Zipf's law, idf weights and rows of norm 1. The signal lies in the commonest tenth."""
    chance = 1 / (np.arange(p) + 10)
    words = rng.choice(p, n * draws, p=chance / chance.sum()).astype(np.int32)
    X = sparse.csr_array(
        (np.ones(n * draws), words, draws * np.arange(n + 1, dtype=np.int32)), (n, p)
    )
    X.sum_duplicates()
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices, minlength=p)))[X.indices]
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    coef, count = np.zeros(p), min(300, p // 10)
    coef[rng.choice(p // 10, count, replace=False)] = rng.standard_normal(count)
    signal = X @ coef
    return X.tocsc(), standardise(signal + signal.std() / 3 * rng.standard_normal(n))


def pose(cell: Cell, scale: float = 1.0) -> Job:
    rng = np.random.default_rng(0)
    n, p = (max(round(size * scale), 10) for size in cell.shape)
    p -= p % GROUP_SIZE * (cell.model == "group")
    width = max(round(cell.width * scale), min(cell.width, 3))
    if cell.draws:
        X, y = draw_text(n, p, cell.draws, rng)
    else:
        X, y = draw(Recipe(n, p, min(20, p // 2), width), rng)
    if cell.model == "multi-task":  # one support for all the targets
        shared = X[:, rng.choice(p, min(20, p // 2), replace=False)]
        signal = standardise(shared @ rng.standard_normal((shared.shape[1], width)))
        y = standardise(signal + rng.standard_normal(signal.shape) / 3)
    left = y
    if cell.family == "logistic":
        left = (y := 1.0 * (2 * y + rng.logistic(size=n) > 0)) - 1 / 2
    elif cell.family == "multinomial":
        left = (y := np.eye(width)[np.argmax(2 * y + rng.gumbel(size=y.shape), axis=1)]) - 1 / width
    elif cell.family == "poisson":
        left = (y := 1.0 * rng.poisson(np.exp(y / 2))) - 1
    elif cell.family == "tweedie":
        left = (y := rng.gamma(rng.poisson(2 * np.exp(y / 4)), np.exp(y / 4) / 2)) - 1
    elif cell.family == "cox":
        order = np.argsort(times := rng.exponential(np.exp(-y)))
        X, events = X[order], 1.0 * (rng.random(n) < 0.7)
        y, left = np.c_[times[order], events], events - np.cumsum(events / np.arange(n, 0, -1))
    elif cell.family == "quantile":
        left = np.sign(y) / 2
    if cell.model == "ridge":
        lams = (
            np.array([1 / n if cell.draws else 1e-3])
            if cell.call == "one"
            else np.geomspace(1e3, 1e-3, 15 if width > 1 else 50)
        )
    else:
        shares = np.array([0.05]) if cell.call == "one" else np.geomspace(1, 1e-2, cell.n_lams)
        lams = shares * sizes(cell, X.T @ left.reshape(n, -1)).max() / n / cell.l1_ratio
    weights, factor = (rng.uniform(0.5, 1.5, k) ** cell.options for k in (n, p))
    candidates = 1 / (N_BANDS * rng.dirichlet(np.ones(N_BANDS), 2 if cell in LARGE else 5))
    return Job(cell, X, y, lams, weights / weights.mean(), factor / factor.mean(), candidates)
