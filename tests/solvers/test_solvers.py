"""Each solver and schedule, on problems large enough to use all of its parts."""

import numpy as np
import pytest
from oracle import Exact, assert_same, base, correlated

import jaxreg
from jaxreg.solvers.schedule import CPU


@pytest.mark.parametrize(
    ("size", "solver"),
    [
        *[((2100, 400), solver) for solver in ("auto", "auto-cpu", "auto-accelerator")],
        ((60, 1500), "auto"),
        pytest.param((60, 1500), "auto-cpu", marks=pytest.mark.slow),
        pytest.param((60, 1500), "auto-accelerator", marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.slow_unless(r"^(?!\(2100, 400\)-auto-cpu)")
def test_every_schedule_reaches_the_minimiser(solver, size):
    X, y = correlated(*size)
    for l1_ratio in (1, 0.5, 0.02):
        path = jaxreg.elastic_net_path(X, y, l1_ratio=l1_ratio, n_lams=20, solver=solver)
        assert not path.coef[0].any()
        for lam, coef in zip(np.asarray(path.lam)[1::3], np.asarray(path.coef)[1::3], strict=True):
            assert_same(coef, Exact(X, y, lam, l1_ratio).solve(start=coef), 1e-4)
    assert np.count_nonzero(path.coef[-1]) > min(size) / 2


@pytest.mark.parametrize("size", [(60, 8), (20, 30)], ids=["tall", "wide"])
def test_the_textbook_methods_reach_the_objective_and_momentum_helps(size):
    X, y = correlated(*size)
    paths = [
        jaxreg.elastic_net_path(X, y, n_lams=5, upper=0.5, solver=name)
        for name in ("ista", "fista")
    ]
    for path in paths:
        for fit in path:
            exact = Exact(X, y, fit.lam, 0.5, upper=0.5)
            assert exact.excess(fit) <= fit.gap <= 1e-8 * exact.null_objective
    assert paths[1].n_iter[-1] < paths[0].n_iter[-1] / 2


@pytest.mark.parametrize("model", ["lasso", "ridge"])
@pytest.mark.parametrize(
    ("size", "n_targets"), [((60, 8), CPU.lanes_per_block + 5), ((20, 30), 3)], ids=["tall", "wide"]
)
def test_targets_are_independent_and_each_has_its_grid(model, size, n_targets):
    X, Y = correlated(*size, n_targets)
    Y *= np.logspace(-3, 3, n_targets)
    path = getattr(jaxreg, f"{model}_path")(X, Y, offset=Y / 4, n_lams=9)
    assert path.coef.shape == (9, size[1], n_targets)
    assert path.lam.shape == path.gap.shape == path.intercept.shape == (9, n_targets)
    for index, target in [(3, 0), (8, 1), (5, -1)]:
        exact = Exact(X, 0.75 * Y[:, target], path.lam[index, target], model == "lasso")
        assert_same(path.coef[index, :, target], exact.solve(), 1e-4)
        assert_same(path.intercept[index, target], exact.intercept(exact.solve()), 1e-3)
        if model == "lasso":
            assert_same(path.lam[0, target], np.abs(exact.Z.T @ exact.target).max(), 1e-12)


@pytest.mark.parametrize("max_iter", [1, 10_000])
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_a_block_is_certified_at_its_answer_and_not_by_the_forecast(max_iter):
    """The first block ends on a straight piece, whose line misses every later knot."""
    X, y = correlated(60, 8)
    shares = np.r_[np.linspace(0.99, 0.98, CPU.lams_per_small_block), np.geomspace(0.9, 1e-3, 20)]
    lams = shares * float(jaxreg.lam_max(X, y))
    path = jaxreg.lasso_path(X, y, lams, solver="auto-cpu", max_iter=max_iter)
    assert path.converged.all() == (max_iter > 1)
    for fit in path:
        assert Exact(X, y, fit.lam).excess(fit) <= fit.gap


def test_each_target_takes_its_own_lam():
    X, Y = correlated(60, 8, 3)
    fit = jaxreg.lasso(X, Y, [0.01, 1, 0.1])
    for coef, y, lam in zip(fit.coef.T, Y.T, [0.01, 1, 0.1], strict=True):
        assert_same(coef, Exact(X, y, lam).solve(), 1e-4)


def test_a_warm_start_saves_work_and_a_bad_one_does_no_harm():
    X, y = correlated(60, 8)
    cold, wild = (jaxreg.lasso(X, y, 0.01, init=np.full(8, start)) for start in (0.0, 1e6))
    warm = jaxreg.lasso(X, y, 0.01, init=cold)
    assert warm.n_iter < cold.n_iter
    for fit in (cold, wild, warm):
        assert_same(fit.coef, Exact(X, y, 0.01).solve(), 1e-4)


@pytest.mark.parametrize("n_features", [8, 30])
def test_a_fit_cut_short_is_no_worse_than_its_start(n_features):
    X, y = correlated(60, n_features)
    exact = Exact(X, y, 0.01)
    needed = int(jaxreg.lasso(X, y, 0.01, init=np.zeros(n_features)).n_iter)
    assert needed > 2
    for max_iter in range(1, min(needed, 7)):
        with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
            fit = jaxreg.lasso(X, y, 0.01, init=np.zeros(n_features), max_iter=max_iter)
        assert fit.n_iter == max_iter and exact.excess(fit) <= fit.gap
        assert fit.objective < exact.null_objective or (n_features > 8 and not fit.coef.any())


def test_a_path_starts_from_a_path():
    X, y = correlated(60, 8)
    cold = jaxreg.lasso_path(X, y, init=np.zeros((100, 8)))
    warm = jaxreg.lasso_path(X, y, init=cold)
    assert warm.n_iter.sum() < cold.n_iter.sum() / 2
    assert_same(warm.coef, cold.coef, 1e-4)


def test_lam_max_respects_bounds():
    X, y, _ = base(np.float64)
    pull = (exact := Exact(X, y, 0)).Z.T @ exact.target
    assert_same(jaxreg.lam_max(X, y, upper=0), -pull.min(), 1e-12)
    assert jaxreg.lam_max(X, y, upper=0, l1_ratio=0) == np.inf


@pytest.mark.parametrize("size", [(60, 8), (20, 30)], ids=["tall", "wide"])
def test_the_ridge_grid_runs_from_nearly_null_to_nearly_least_squares(size):
    X, y = correlated(*size)
    path, exact = jaxreg.ridge_path(X, y), Exact(X, y, 0)
    least_squares = np.linalg.pinv(exact.Z, 1e-10) @ exact.target
    assert np.linalg.norm(path.coef[0]) <= 0.01 * np.linalg.norm(least_squares)
    assert np.linalg.norm(path.coef[-1] - least_squares) <= 0.01 * np.linalg.norm(least_squares)


def test_a_tol_below_rounding_stalls_and_says_so():
    X, y, _ = base()
    with pytest.warns(jaxreg.ConvergenceWarning, match="float64"):
        fit = jaxreg.lasso(X, y, 0.05, tol=1e-16)
    assert fit.status == jaxreg.Status.STALLED and fit.n_iter < 1000
    assert Exact(X, y, np.float32(0.05)).excess(fit) <= fit.gap
