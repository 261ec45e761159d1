"""Whole jobs that are made of many fits, each beside a loop or an estimator that does the same."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model

import jaxreg
from benchmarks.harness import Array, data
from benchmarks.harness.jobs import Job, Recipe
from benchmarks.harness.suite import Options, Row, Rows, Table, rows_apart
from benchmarks.structured import timed

TABLE = Table("Frames and uncertainty", "Seconds for a first call, at default tolerances.")
_LEVELS = 1000, 300, 50, 20, 5
_WIDE = Job(Recipe(200, 2_000, 5))


def claims(scale: float) -> Row:
    """A Poisson lasso from a frame with categories, by 5 folds and 20 lams."""
    import pandas as pd
    from glum import GeneralizedLinearRegressorCV

    n, rng = round(500_000 * scale), np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    log_mean = frame.to_numpy() @ [0.2, -0.1, 0.05] - 1
    for count in _LEVELS:
        codes = rng.integers(count, size=n)
        frame[f"of {count}"] = pd.Categorical(codes)
        log_mean += (0.3 * rng.normal(size=count) * (rng.random(count) < 0.3))[codes]
    y = rng.poisson(np.exp(log_mean))
    options: dict[str, Any] = {"family": "poisson", "folds": 5, "shuffle": False, "n_lams": 20}
    seconds, ours = timed(partial(jaxreg.cross_validate, frame, y, **options))
    peer = GeneralizedLinearRegressorCV(family="poisson", l1_ratio=1, alphas=ours.lams, cv=5)
    peer_seconds, _ = timed(partial(peer.fit, frame, y))
    note = f"they choose lams of {ours.lam_min:.3g} and {peer.alpha_:.3g}"
    return {"jaxreg": seconds, "Peer": "glum", "Its time": peer_seconds, "Note": note}


def debiased(scale: float) -> Row:
    """The peer fits the same lassos: one by cross-validation, and one for each column."""
    problem = data.pose(_WIDE, scale)
    X, y, (n, p) = problem.X, problem.y, problem.X.shape

    def peer() -> None:
        linear_model.LassoCV(cv=10, alphas=30).fit(X, y)
        for column in range(p):
            others = np.delete(X, column, axis=1)
            linear_model.Lasso(np.sqrt(np.log(p) / n)).fit(others, X[:, column])

    seconds, _ = timed(partial(jaxreg.stats.debiased_lasso, X, y))
    return {"jaxreg": seconds, "Peer": "scikit-learn", "Its time": timed(peer)[0]}


def stability(scale: float) -> Row:
    """The peer fits 12 lams to each of 100 halves, down to where as many features have entered."""
    problem, rng = data.pose(_WIDE, scale), np.random.default_rng(0)
    X, y = problem.X, problem.y

    def half() -> tuple[Array, Array]:
        rows = rng.permutation(len(X))[: len(X) // 2]
        return X[rows] - X[rows].mean(axis=0), y[rows] - y[rows].mean()

    def peer() -> None:
        knots = linear_model.lars_path(*half(), max_iter=int(np.sqrt(X.shape[1] / 2)))[0]
        lams = np.geomspace(knots[0], 0.85 * knots[-1], 12)
        for _ in range(100):
            linear_model.lasso_path(*half(), alphas=lams)

    seconds, _ = timed(partial(jaxreg.stability_selection, X, y, key=0))
    return {"jaxreg": seconds, "Peer": "scikit-learn", "Its time": timed(peer)[0]}


JOBS = {job.__name__: job for job in (claims, debiased, stability)}


def _rows(names: list[str], scale: float) -> Iterator[Row]:
    return ({"Job": name} | JOBS[name](scale) for name in names)


def run(options: Options) -> Rows:
    for name in options.chosen_jobs(JOBS):  # Each gets a process of its own.
        yield from rows_apart(TABLE, _rows, [name], options)
