"""Random shapes, scales and options together, against cvxpy."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from oracle import Exact

import jaxreg

DRAWS = int(os.environ.get("JAXREG_DRAWS", 12))
pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]


class Program(NamedTuple):
    """What a draw cannot change without compiling again."""

    n: int
    p: int
    model: str
    dtype: type
    bounded: bool
    fit_intercept: bool
    standardize: bool
    solver: str


def draw_program(seed, way):
    """Seeds 0 to 11 give every pairing of model, tall or wide, and dtype."""
    rng = np.random.default_rng(seed)
    small, large = rng.integers(2, 30), rng.choice([rng.integers(30, 60), rng.integers(110, 250)])
    return Program(
        *((small, large) if seed % 2 else (large, small)),
        ["lasso", "elastic_net", "ridge"][seed // 2 % 3],
        [np.float64, np.float32][seed // 6 % 2],
        *(bool(flag) for flag in rng.random(3) < [0.4, 0.7, 0.5]),
        str(rng.choice(["auto-cpu", "auto-accelerator"], p=[0.7, 0.3]))
        if way == "compiled"
        else "auto",
    )


def draw_problem(program, seed):
    rng = np.random.default_rng(seed)
    n, p = program.n, program.p

    def sometimes(value, otherwise):
        return value if rng.random() < 0.5 else np.broadcast_to(otherwise, np.shape(value))

    shared = rng.choice([0, 0.5, 0.9, 0.99])
    X = np.sqrt(1 - shared) * rng.normal(size=(n, p)) + np.sqrt(shared) * rng.normal(size=(n, 1))
    if rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    coef = rng.normal(size=p) * (rng.random(p) < 4 / p)
    scales, unit = sometimes(10 ** rng.uniform(-2, 2, p), 1.0), 10 ** rng.uniform(-3, 3)
    y = unit * (X @ coef + rng.choice([0.01, 1]) * rng.normal(size=n) + rng.normal())
    X = (X + sometimes(rng.normal(size=p) * (20 if program.fit_intercept else 1), 0.0)) * scales
    free = rng.random(p) < 1 / p
    options = {
        "weights": sometimes(rng.uniform(0.1, 3, n) * (np.arange(n) % 5 != 4), 1.0),
        "offset": sometimes(unit * rng.normal(size=n), 0.0),
        "penalty_factor": sometimes(rng.uniform(0.2, 3, p) * ~free, 1.0),
    }
    if program.bounded:
        size, odds = unit / scales, [0.5, 0.25, 0.24, 0.01]
        options["lower"] = size * rng.choice([-np.inf, -0.3, 0, 0.05], p, p=odds)
        options["upper"] = size * rng.choice([np.inf, 0.4, 0.05], p)
    if program.model == "elastic_net":
        options["l1_ratio"] = rng.choice([0.01, 0.5, 0.9, 1])
    return (
        X.astype(program.dtype),
        y.astype(program.dtype),
        {name: np.asarray(value, program.dtype) for name, value in options.items()},
    )


def check_draw(program, seed):
    X, y, options = draw_problem(program, seed)
    options |= {"fit_intercept": program.fit_intercept, "standardize": program.standardize}
    fit_path = getattr(jaxreg, f"{program.model}_path")
    path, cut_short = (
        fit_path(X, y, n_lams=10, solver=program.solver, max_iter=limit, **options)
        for limit in (None, 3)
    )
    single = program.dtype == np.float32
    assert single or path.converged.all()
    for index in (0, 4, 9):
        fit = path[index]
        exact = Exact(X, y, fit.lam, **options | {"l1_ratio": fit.l1_ratio})
        best = exact.solve_with_cvxpy()
        oracle_rounding = 1e-14 * exact.objective(best)
        for found in (fit, cut_short[index]):
            assert np.all((exact.lower <= found.coef) & (found.coef <= exact.upper))
            assert exact.excess(found, best) <= found.gap + oracle_rounding
            assert found.gap < np.inf
            allowed = (1e-4 if single else 1e-8) * exact.null_objective
            assert found.gap <= allowed * (1 + 1e-3) or not found.converged
    return bool(path.converged.all())


@pytest.mark.parametrize("signs", [[1], [1, -1]], ids=["alike", "mixed"])
def test_the_gap_covers_the_rounding_of_a_long_sum_in_the_intercept(signs):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 100))
        y = (X @ rng.choice(signs, 100)).astype(np.float32)
        X = (X + 300).astype(np.float32)
        fit = jaxreg.lasso(X, y, 0.01)
        exact = Exact(X, y, fit.lam)
        assert (fit.intercept - exact.intercept(np.asarray(fit.coef, float))) ** 2 / 2 <= fit.gap


@pytest.mark.parametrize("seed", range(48))
@pytest.mark.slow_unless(r"^[12]?\d$")
def test_fits_are_optimal_and_the_gap_never_understates(seed, way):
    program = draw_program(seed, way)
    converged = [check_draw(program, [seed, draw]) for draw in range(DRAWS)]
    assert np.mean(converged) >= 0.75


def test_a_huge_penalty_forced_by_bounds_does_not_hide_the_rest_of_the_gap(way):
    check_draw(draw_program(23, way), [23, 7])
