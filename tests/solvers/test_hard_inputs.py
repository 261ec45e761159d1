"""Inputs on which other solvers have given wrong answers. Float32, unless a test says otherwise."""

import warnings

import jax
import numpy as np
import pytest
from oracle import Exact, assert_same, base

import jaxreg
from jaxreg import Status

X, y, w = base()
ONES = np.ones(8, np.float32)
MODELS = {"lasso": 1.0, "elastic_net": 0.5, "ridge": 0.0}
each_model = pytest.mark.parametrize("model", MODELS)


def f32(array):
    return np.asarray(array, np.float32)


def fit_and_check(model, X, y, lam=0.05, **options):
    """A fit that converged, matches float64 on the same input, and has an honest gap."""
    fit = getattr(jaxreg, model)(X, y, lam, **options)
    options.pop("init", None)
    exact = Exact(X, y, np.float32(lam), MODELS[model], **options)
    best = exact.solve()
    assert fit.converged
    assert_same(fit.coef, best)
    assert exact.excess(fit, best) <= fit.gap <= 1e-4 * exact.null_objective
    return fit


def with_column(index, values):
    changed = X.copy()
    changed[:, index] = values
    return changed


@each_model
def test_large_means_move_only_the_intercept(model):
    fit_and_check(model, X + 1e4, y)
    fit = getattr(jaxreg, model)(X, y + 1e5, 0.05)
    exact = Exact(X, y + 1e5, 0.05, MODELS[model])
    assert fit.converged
    assert_same(fit.coef, exact.solve())
    np.testing.assert_allclose(fit.intercept, exact.intercept(exact.solve()), rtol=2e-7)


def test_tall_with_large_means():
    Z = np.random.default_rng(0).normal(size=(200_000, 2))
    assert_same(jaxreg.ridge(f32(Z + 1e4), f32(Z @ [2, -1]), 1e-6).coef, [2, -1])


def test_no_rank_cut_off_loses_a_small_column():
    tall = f32(np.random.default_rng(0).normal(size=(200_000, 2)) * [1, 0.01])
    np.testing.assert_allclose(jaxreg.ridge(tall, tall @ f32([1, 100]), 0).coef, [1, 100], 1e-3)


@pytest.mark.parametrize("column", [X[:, 0] + np.float64(1.7e9), np.arange(60) + 1_700_000_000_000])
def test_a_lossy_cast_is_refused(column):
    wide = X.astype(column.dtype)
    wide[:, 0] = column
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"column 0 of X .* centre"):
        jax.jit(lambda lam: jaxreg.lasso(wide, y, lam))(0.05)


@each_model
def test_unscaled_columns(model):
    scales = f32(np.logspace(-4, 4, 8))
    fit_and_check(model, X * scales, y, 1e-5)
    scaled = fit_and_check(model, X * scales, y, weights=w, standardize=True)
    plain = fit_and_check(model, X, y, weights=w, standardize=True)
    assert_same(scaled.predict(X * scales), plain.predict(X))


@each_model
def test_a_column_whose_square_overflows(model):
    fit = fit_and_check(model, with_column(0, X[:, 0] * 1e20), y)
    assert 1.5 < fit.coef[0] * 1e20 < 2.5


@pytest.mark.parametrize("model", ["lasso", "ridge"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_of_y(model, unit):
    plain = fit_and_check(model, X, y)
    fit = fit_and_check(model, X, y * unit, 0.05 * (unit if model == "lasso" else 1))
    assert_same(fit.coef / unit, plain.coef)
    assert_same(fit.intercept / unit, plain.intercept)
    assert 0 < fit.gap / unit**2 < 1e-3


def test_the_callers_matmul_precision_changes_nothing():
    with jax.default_matmul_precision("bfloat16"):
        fit_and_check("ridge", X[:, [7]] + 0.03 * X, y, 1e-4)


def test_iteration_limit():
    close = X[:, [7]] + 0.03 * X
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter") as caught:
        fit = jaxreg.lasso(close, y, 1e-4, max_iter=1)
    assert caught[0].filename == __file__
    assert (fit.status, fit.converged, fit.n_iter) == (Status.MAX_ITER, False, 1)
    assert Exact(close, y, 1e-4).excess(fit) <= fit.gap < np.inf


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("model", ["lasso", "elastic_net"])
def test_a_cut_short_fit_has_an_honest_gap(model):
    exact = Exact(X, y, np.float32(0.05), MODELS[model])
    for limit in range(12):
        fit = getattr(jaxreg, model)(X, y, 0.05, max_iter=limit)
        assert exact.excess(fit) <= fit.gap <= 1.01 * fit.objective
        np.testing.assert_allclose(fit.objective, exact.objective(fit.coef), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_with_a_tiny_lam_is_not_dense(dtype):
    wide = base(dtype, 20, 100)[0]
    with warnings.catch_warnings(action="ignore"):
        fit = jaxreg.lasso(wide, wide[:, :3] @ np.array([2, -1, 0.5], dtype), 1e-5)
    assert fit.converged or dtype == np.float32
    assert np.count_nonzero(fit.coef) <= 19 or not fit.converged


@each_model
def test_lam_zero_is_least_squares(model):
    expected = np.linalg.lstsq(np.c_[X, np.ones(60)], y.astype(float))[0]
    fit = fit_and_check(model, X, y, 0)
    assert_same(np.append(fit.coef, fit.intercept), expected)


def test_l1_ratio_zero_is_ridge():
    factor = f32(np.linspace(0.5, 2, 8))
    Z, target = (exact := Exact(X, y, 0.5, 0, w)).Z, exact.target
    expected = np.linalg.solve(Z.T @ Z + 0.5 * np.diag(factor), Z.T @ target)
    for fit in (
        jaxreg.elastic_net(X, y, 0.5, 0, weights=w, penalty_factor=factor),
        jaxreg.ridge(X, y, 0.5, weights=w, penalty_factor=factor),
    ):
        assert_same(fit.coef, expected)
    path = jaxreg.elastic_net_path(X, y, l1_ratio=0, weights=w, penalty_factor=ONES)
    assert_same(path.lam, jaxreg.ridge_path(X, y, weights=w).lam, 1e-5)
    assert path.converged.all()


def test_copied_columns():
    copied = with_column(3, X[:, 0])
    pair = jaxreg.lasso(copied, y, 0.05).coef[np.array([0, 3])]
    assert_same(pair.sum(), Exact(with_column(3, 0), y, 0.05).solve()[0])
    assert pair.min() >= 0
    for model in ("elastic_net", "ridge"):
        coef = fit_and_check(model, copied, y).coef
        assert_same(coef[3], coef[0])


@pytest.mark.parametrize("lam", [0, 1e-8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["copied", "one-hot", "unscaled", "wide"])
def test_singular_ridge_has_the_least_norm(kind, dtype, lam):
    singular = {
        "copied": with_column(3, X[:, 0]),
        "one-hot": np.c_[X[:, :5], np.eye(3)[np.arange(60) % 3]],
        "unscaled": with_column(3, X[:, 0]) * [1, 1, 1, 2, 1, 1, 1024, 1],
        "wide": base(n=20, p=100)[0],
    }[kind].astype(dtype)
    exact = Exact(singular, y[: len(singular)], lam, 0)
    fit = jaxreg.ridge(singular, exact.y.astype(dtype), lam)
    assert_same(fit.coef, np.linalg.pinv(exact.Z, 1e-10) @ exact.target)


@each_model
@pytest.mark.parametrize("value", [0, 0.1])
@pytest.mark.parametrize("lam", [0, 0.05])
def test_a_constant_column_gets_exactly_zero(model, value, lam):
    constant = with_column(3, value)
    assert fit_and_check(model, constant, y, lam).coef[3] == 0
    some_zero = w * (np.arange(60) >= 20)
    constant[:20, 3] = X[:20, 3]
    assert fit_and_check(model, constant, y, lam, weights=some_zero, standardize=True).coef[3] == 0


def test_a_warm_start_does_not_linger_on_a_constant_column():
    assert fit_and_check("lasso", with_column(3, 0.1), y, 0, init=ONES).coef[3] == 0


@pytest.mark.parametrize("model", ["lasso", "ridge"])
@pytest.mark.parametrize(
    ("X", "y", "w"),
    [(np.ones_like(X), y, w), (X, np.full_like(y, 3), w), (X[:1], y[:1], w[:1])],
    ids=["constant X", "constant y", "one row"],
)
def test_nothing_to_fit(model, X, y, w):
    path = getattr(jaxreg, f"{model}_path")(X, y, weights=w)
    assert np.isfinite(path.lam).all() and path.converged.all()
    assert not path.coef.any()
    assert not path.gap.any()
    np.testing.assert_allclose(path.intercept, np.average(y, weights=w), rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
def test_one_column_is_a_soft_threshold(l1_ratio):
    exact = Exact(X[:, :1], y, 0.05, weights=w)
    column = exact.Z[:, 0]
    expected = (column @ exact.target - 0.05 * l1_ratio) / (column @ column + 0.05 * (1 - l1_ratio))
    assert_same(jaxreg.elastic_net(X[:, :1], y, 0.05, l1_ratio, weights=w).coef, [expected], 1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_lam_max_is_where_the_first_feature_enters(seed):
    X, y, w = base(seed=seed)
    factor = f32(np.random.default_rng(seed).permutation([0, 0, 0.5, 1, 1, 2, 3, 1]))
    options = {"l1_ratio": 0.7, "weights": w, "penalty_factor": factor}
    Z, target, free = (exact := Exact(X, y, 0, weights=w)).Z, exact.target, factor == 0
    residual = target - Z[:, free] @ np.linalg.lstsq(Z[:, free], target)[0]
    top = jaxreg.lam_max(X, y, **options)
    assert_same(top, np.max(np.abs(Z.T @ residual)[~free] / (0.7 * factor[~free])), 1e-4)
    assert not jaxreg.elastic_net(X, y, top, **options).coef[~free].any()
    assert jaxreg.elastic_net(X, y, 0.999 * top, **options).coef[~free].any()
    assert not jaxreg.elastic_net_path(X, y, **options).coef[0][~free].any()


@pytest.mark.parametrize("model", ["lasso", "ridge"])
def test_a_path_keeps_the_order_and_repeats_of_its_lams(model):
    lams = f32([0.05, 2, 0.3, 0.05, 0, 9, 0.01, 0.3, 0.3, 1e-3, 0.7])
    path = getattr(jaxreg, f"{model}_path")(X, y, lams)
    np.testing.assert_array_equal(path.lam, lams)
    for lam, fit in zip(lams, path, strict=True):
        assert_same(fit.coef, fit_and_check(model, X, y, lam).coef)


@pytest.mark.parametrize(("way", "solver"), [("compiled", "auto"), ("at-once", "fista")])
def test_a_path_reports_each_lam_that_does_not_converge(way, solver):
    lams = f32([99, 1e-4] * 5 + [99])
    with jaxreg.running(way), pytest.warns(jaxreg.ConvergenceWarning, match="5 of 11"):
        path = jaxreg.lasso_path(X[:, [7]] + 0.03 * X, y, lams, max_iter=1, solver=solver)
    np.testing.assert_array_equal(path.converged, lams > 1)


@each_model
def test_penalty_factors(model):
    def coef(factor, lam=0.05):
        return fit_and_check(model, X, y, lam, weights=w, penalty_factor=f32(factor)).coef

    coef([0, 0, 1, 1, 1, 1, 1, 1])
    assert_same(coef(0 * ONES), coef(ONES, 0))
    assert_same(coef(2 * ONES), coef(ONES, 0.1))
    factor = f32([np.inf, *ONES[1:]])
    fit = getattr(jaxreg, model)(X, y, 0.05, weights=w, penalty_factor=factor)
    assert fit.coef[0] == 0 and fit.converged and np.isfinite(fit.gap)
    assert_same(fit.coef, Exact(with_column(0, 0), y, 0.05, MODELS[model], w).solve())


@pytest.mark.parametrize("scale", [1e12, 1e-12])
def test_only_the_ratios_of_weights_matter(scale):
    plain, scaled = (jaxreg.lasso_path(X, y, weights=v) for v in (w, w * scale))
    assert_same(scaled.lam, plain.lam, 1e-5)
    assert_same(scaled.coef, plain.coef)


def test_integer_weights_repeat_rows():
    counts = np.arange(60) % 4
    repeated = Exact(X.repeat(counts, axis=0), y.repeat(counts), 0.05, standardize=True)
    assert_same(jaxreg.lasso(X, y, 0.05, weights=counts, standardize=True).coef, repeated.solve())


@pytest.mark.parametrize("dropped", [20, 55])
def test_zero_weights_drop_rows(dropped):
    kept = np.arange(60) >= dropped
    path = jaxreg.lasso_path(X, np.where(kept, y, 1e6), weights=w * kept, standardize=True)
    exact = Exact(X[kept], y[kept], path.lam[50], weights=w[kept], standardize=True)
    top = np.max(np.abs(exact.Z.T @ exact.target) / exact.norms)
    assert_same(path.lam, np.geomspace(top, top * (1e-3 if kept.sum() > 8 else 1e-2), 100), 1e-5)
    assert_same(path.coef[50], exact.solve())
    assert_same(path.intercept[50], exact.intercept(exact.solve()))


def test_a_nan_in_one_problem_of_a_batch_spoils_no_other():
    batch = np.stack([X, with_column(2, np.nan), X[::-1]])
    fits = jax.vmap(lambda X: jaxreg.lasso(X, y, 0.05))(batch)
    np.testing.assert_array_equal(fits.status, [0, Status.INVALID_INPUT, 0])
    assert np.isnan(fits.coef[1]).all()
    for index in (0, 2):
        assert_same(fits.coef[index], Exact(batch[index], y, 0.05).solve())


@pytest.mark.parametrize("seed", range(3))
def test_free_features_that_fit_every_row_leave_a_lam_max_of_zero(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(3, 9)), rng.normal(size=3)
    options = {"penalty_factor": np.arange(9) > 1}
    assert jaxreg.lam_max(X, y, **options) == 0
