"""Missing-value codes and their like, which in float32 hide the other rows from a Gram matrix."""

import jax
import numpy as np
import pytest
from loss_oracle import ExactLoss
from oracle import Exact, base

import jaxreg

SPOILERS = {
    "a row of 9999999": (np.s_[0], 9999999),
    "a row of 9999": (np.s_[0], 9999),
    "two cells": (np.s_[0, :2], 9999999),
    "three cells": (np.s_[5, :3], -1e5),
    "every fifth row": (np.s_[::5], 9999999),
    "a row of 1000": (np.s_[0], 1000),
}
quietly = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")


def spoilt(seed, cells, code):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 8))
    y = X[:, :3].sum(axis=1) + 0.3 * rng.normal(size=60)
    X[cells] = code
    return X.astype(np.float32), y.astype(np.float32)


@quietly
@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize(("model", "ratio"), [("ridge", 0), ("elastic_net", 0.5), ("lasso", 1)])
def test_the_gap_covers_what_float64_gains(model, ratio, spoiler):
    """Any better point refutes a gap, so the float64 fit need not be trusted."""
    fit = getattr(jaxreg, model)
    for seed in range(6):
        X, y = spoilt(seed, *SPOILERS[spoiler])
        for lam in 0, 0.01, 0.3:
            found, better = fit(X, y, lam), fit(X.astype(float), y, lam)
            assert Exact(X, y, lam, ratio).excess(found, better.coef) <= found.gap < np.inf
            assert better.converged or np.abs(X).max() > 1e5


@quietly
@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.slow_unless("^(?!two cells)")
def test_so_does_a_logistic_fits(spoiler):
    for seed in range(3):
        X, y = spoilt(seed, *SPOILERS[spoiler])
        found, better = (
            jaxreg.lasso(data, y > 0, 0.01, family="logistic") for data in (X, X.astype(float))
        )
        exact = ExactLoss(X, y > 0, 0.01)
        worse, lower = (
            exact.objective(np.asarray(fit.coef, float), float(fit.intercept))
            for fit in (found, better)
        )
        assert worse - lower <= found.gap < np.inf
        assert better.converged or np.abs(X).max() > 1e5


@quietly
@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_one_extreme_cell_hides_its_column_where_the_loss_levels_off(model):
    X, y = spoilt(0, np.s_[0, 0], 9999999)
    y = (y > 0) | (np.arange(60) == 0)
    found, better = (
        getattr(jaxreg, model)(data, y, 0.01, family="logistic") for data in (X, X.astype(float))
    )
    exact = ExactLoss(X, y, 0.01, float(model == "lasso"))
    assert exact.objective(found.coef, found.intercept) - float(better.objective) <= found.gap
    assert better.gap < 1e-4 and found.gap < np.inf


def test_the_warning_names_the_extreme_row():
    X, y = spoilt(3, np.s_[17], 9999999)
    with pytest.warns(jaxreg.ConvergenceWarning, match="9999999 in row 17, column 0"):
        assert jaxreg.ridge(X, y, 0.01).status == jaxreg.Status.STALLED


@pytest.mark.parametrize("cells", [np.s_[0, 0], np.s_[[0, 1], [4, 5]]], ids=["one", "apart"])
def test_extreme_cells_that_share_no_row_do_no_harm(cells):
    X, y = spoilt(0, cells, 99999)
    assert jaxreg.lasso(X, y, 0.01).converged and jaxreg.ridge(X, y, 0.01).converged


@pytest.mark.parametrize(("q", "least"), [(0.99, 7.5), (0.9, 75)])
def test_an_unpenalised_quantile_fit_to_full_dummies(q, least):
    """Full dummies and an intercept are singular."""
    row = np.arange(60)
    X, y = np.c_[np.eye(5)[row % 5], np.eye(3)[row // 20]], 5e3 * (row % 20 == 0)
    fit = jaxreg.lasso(X, y, 0.0, family=jaxreg.Quantile(q))
    residual = y - X @ fit.coef - fit.intercept
    objective = np.mean(np.maximum(q * residual, (q - 1) * residual))
    assert fit.converged and [objective, fit.objective] == pytest.approx([least] * 2)


def test_rounding_in_their_means_does_not_make_full_dummies_near_copies():
    level = np.arange(3000) * 7 // 3000
    X, y = np.eye(7)[level], np.random.default_rng(0).normal(level)
    fit = jaxreg.lasso(X, y, 0.0)
    means = np.bincount(level, y) / np.bincount(level)
    assert fit.converged
    np.testing.assert_allclose(fit.predict(np.eye(7)), means, atol=1e-8)


@pytest.mark.parametrize("shape", [(3000, 7), (300, 3)], ids=str)
def test_full_dummies_do_not_run_off_along_their_flat_direction(shape):
    """Rounding gives it a negative curvature in about half of these."""
    n_rows, n_levels = shape
    for rng in map(np.random.default_rng, range(100)):
        level = rng.choice(n_levels, n_rows, p=rng.dirichlet(np.full(n_levels, 5)))
        y = rng.normal(level)
        fit = jaxreg.lasso(np.eye(n_levels)[level], y, 0.0)
        means = np.bincount(level, y) / np.bincount(level)
        assert fit.converged
        np.testing.assert_allclose(fit.predict(np.eye(n_levels)), means, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_float32_median_path_converges(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 12)).astype(np.float32)
    y = (X[:, :3].sum(axis=1) + rng.normal(size=300) + 100).astype(np.float32)
    path = jaxreg.lasso_path(X, y, family="lad")
    exact = ExactLoss(X, y, float(path.lam[50]), family=jaxreg.Quantile(0.5))
    excess = exact.objective(path.coef[50], path.intercept[50]) - exact.objective(*exact.solve())
    assert path.converged.all() and excess <= path.gap[50]


@pytest.mark.parametrize("seed", [0, 1, 2, 5])
def test_one_small_lam_on_wide_data_with_huge_counts(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 200))
    y = rng.poisson(np.exp(5 * (X[:, 0] + 0.6 * X[:, 1] - 0.4 * X[:, 4])))
    fit = jaxreg.lasso(X, y, 1.0, family="poisson", max_iter=3000)
    slope = X.T @ (y - np.exp(X @ fit.coef + fit.intercept)) / 60
    on = np.asarray(fit.coef != 0)
    assert fit.converged and on.sum() < 60 and np.abs(slope).max() < 1 + 1e-3
    np.testing.assert_allclose(slope[on], np.sign(fit.coef[on]), atol=1e-3)


@quietly
@pytest.mark.parametrize("model", ["ridge", "lasso"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_near_copies_do_not_pass_for_copies(model, dtype):
    """Both Gram matrices are singular, but huge opposite coefficients could fit much of y."""
    rng = np.random.default_rng(0)
    X, hidden = rng.normal(size=(60, 4)), rng.normal(size=60)
    y = (X[:, 0] + hidden).astype(dtype)
    assert getattr(jaxreg, model)(np.c_[X, X[:, 0]].astype(dtype), y, 0.0).converged
    for roundings in 100, 200:
        near = np.c_[X, X[:, 0] + roundings * np.finfo(dtype).eps * hidden].astype(dtype)
        fit, exact = getattr(jaxreg, model)(near, y, 0.0), Exact(near, y, 0.0)
        excess = exact.excess(fit, np.linalg.lstsq(exact.Z, exact.target, rcond=1e-18)[0])
        assert excess <= fit.gap
        assert dtype == np.float32 or not fit.converged
    # A search in float64 can find those coefficients for float32 data. At 100 they are so large
    # that rounding them costs from 0 to 3e-5 by chance, and at 200 at most a quarter of that.
    assert excess < 1e-5 if fit.converged else excess > 0.1


def test_dummies_whose_gram_matrix_is_indefinite_neither_stall_nor_hide_near_copies():
    rng = np.random.default_rng(0)
    level = np.stack([rng.choice(7, 3000, p=rng.dirichlet(np.full(7, 5))) for _ in range(20)])
    column, hidden = rng.normal(size=(2, 20, 3000))
    copies, near = (
        np.dstack([np.eye(7)[level], column, column + size * hidden]) for size in (0, 1e-13)
    )
    fit_each = jax.vmap(lambda X, y: jaxreg.lasso(X, y, 0.0))
    assert fit_each(copies, level + hidden).converged.all()
    fits = fit_each(near, level + hidden)
    # Huge opposite coefficients would leave no residual, so the whole objective is excess.
    assert not fits.converged.any() and (fits.gap > 0.99 * fits.objective).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_steps_do_not_run_off_between_copies(dtype):
    for seed in range(30):
        X, y, _ = base(dtype, seed=seed)
        fit = jaxreg.lasso(np.c_[X, X[:, :2]], y, 0.0)
        assert fit.converged and np.abs(fit.coef).max() < 20


def test_large_opposite_coefficients_leave_the_objective_true():
    rng = np.random.default_rng(0)
    X, hidden = rng.normal(size=(80, 4)), rng.normal(size=80)
    X = np.c_[X, X[:, 0] + 0.03 * hidden].astype(np.float32)
    y = (hidden + 0.1 * rng.normal(size=80)).astype(np.float32)
    fit = jaxreg.ridge(X, y, 0.0)
    assert fit.objective == pytest.approx(Exact(X, y, 0.0).objective(fit.coef), rel=1e-4)


def test_one_members_copies_leave_the_rest_of_a_batch_alone():
    X, y, _ = base(np.float64)
    batch = np.stack([X, np.c_[X[:, :-1], X[:, 0]]])
    assert jax.vmap(lambda X: jaxreg.lasso(X, y, 0.0))(batch).converged.all()
