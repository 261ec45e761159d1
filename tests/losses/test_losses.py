"""The losses other than least squares, in float64, against cvxpy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from loss_oracle import ExactLoss, draw
from oracle import assert_same
from scipy.special import expit, softmax

import jaxreg
from jaxreg import Huber, Quantile, Status

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
quietly = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
slow = partial(pytest.param, marks=pytest.mark.slow)

N, P = 60, 8
FAMILIES = {
    "logistic": "logistic",
    "poisson": "poisson",
    "multinomial": "multinomial",
    "huber": Huber(0.7),
    "quantile": Quantile(0.3),
}


def path_of(X, y, family, lams, l1_ratio=1.0, **options):
    """Three lams and every option, so that the tests of one family share a program."""
    (n, p), lams = X.shape, np.broadcast_to(lams, 3)
    neutral = {
        "weights": np.ones(n),
        "offset": np.zeros(n),
        "penalty_factor": np.ones(p),
        "lower": np.full(p, -np.inf),
        "upper": np.full(p, np.inf),
    }
    return jaxreg.elastic_net_path(X, y, lams, l1_ratio, family=family, **neutral | options)


def draw_options(name, n, p, seed):
    rng = np.random.default_rng([seed, 1])
    X, y = draw(name, n, p, seed, shared=rng.choice([0, 0.5, 0.95]))
    scales = 10 ** rng.uniform(-2, 2, p) if rng.random() < 0.5 else np.ones(p)
    if rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    choices = {
        "weights": rng.uniform(0.1, 3, n) * (np.arange(n) % 5 != 4),
        "offset": 0.5 * rng.normal(size=n),
        "penalty_factor": rng.uniform(0.2, 3, p) * (np.arange(p) != 4 if n > p else 1),
        "lower": rng.choice([-np.inf, -0.3, 0], p) / scales,
        "upper": rng.choice([np.inf, 0.4], p) / scales,
    }
    options = {key: value for key, value in choices.items() if rng.random() < 0.5}
    X = (X + rng.choice([0, 20]) * rng.normal(size=p)) * scales
    return X, y, options | {"l1_ratio": rng.choice([0, 0.5, 0.9, 1])}


@quietly
@pytest.mark.parametrize(
    ("name", "size", "flags"),
    [
        *[(name, (N, P), {}) for name in FAMILIES],
        *[(name, (20, 120), {"standardize": True}) for name in FAMILIES if name != "quantile"],
        slow("quantile", (20, 120), {"standardize": True}),
        slow("logistic", (N, P), {"fit_intercept": False, "solver": "auto-accelerator"}),
        ("multinomial", (N, P), {"fit_intercept": False, "standardize": True}),
        slow("quantile", (N, P), {"fit_intercept": False, "solver": "auto-accelerator"}),
    ],
    ids=str,
)
def test_fits_are_optimal_and_the_gap_never_understates(name, size, flags):
    family, form = FAMILIES[name], {k: v for k, v in flags.items() if k != "solver"}
    for seed in range(8):
        X, y, options = draw_options(name, *size, seed)
        path, cut_short = (
            path_of(X, y, family, [0.2, 0.03, 0.002], max_iter=limit, **options, **flags)
            for limit in (None, 3)
        )
        assert path.converged.all(), seed
        null = ExactLoss(X, y, 0, family=family, **options, **form).null_objective
        for fit, early in zip(path, cut_short, strict=True):
            exact = ExactLoss(X, y, fit.lam, family=family, **options, **form)
            best = exact.objective(*exact.solve())
            assert fit.gap <= 1e-8 * null, seed
            for found in (fit, early):
                value = exact.objective(found.coef, found.intercept)
                assert value - best <= found.gap + 1e-13 < np.inf, seed
                np.testing.assert_allclose(found.objective, value, rtol=1e-9)
                coef = np.asarray(found.coef).T
                assert np.all((exact.lower <= coef) & (coef <= exact.upper))


@pytest.mark.parametrize("name", FAMILIES)
def test_no_penalty_at_all(name):
    X, y = draw(name)
    fit = path_of(X, y, FAMILIES[name], 0)[0]
    exact = ExactLoss(X, y, 0, family=FAMILIES[name])
    best = exact.objective(*exact.solve())
    assert fit.converged
    np.testing.assert_allclose(exact.objective(fit.coef, fit.intercept), best, rtol=1e-8)
    null = exact.objective(0 * fit.coef, exact.solve(features=False)[1])
    np.testing.assert_allclose(fit.deviance_explained, (null - best) / exact.null_objective, 1e-6)


@pytest.mark.parametrize(
    ("name", "mean"),
    [("logistic", expit), ("poisson", np.exp), ("multinomial", partial(softmax, axis=-1))],
)
def test_predictions_are_means_unless_linear(name, mean):
    X, y = draw(name)
    fit, offset = path_of(X, y, name, 0.02)[0], np.arange(5) / 3
    eta = X[:5] @ np.asarray(fit.coef) + np.asarray(fit.intercept)
    assert_same(fit.predict(X[:5]), mean(eta), 1e-12)
    assert_same(fit.predict(X[:5], offset=offset), mean((eta.T + offset).T), 1e-12)
    assert_same(fit.predict(X[:5], linear=True), eta, 1e-12)


def test_class_ids_equal_one_hot_rows():
    X, y = draw("multinomial")
    by_id, by_row = (path_of(X, form, "multinomial", 0.02) for form in (y.argmax(axis=1), y))
    assert by_id.coef.shape == (3, P, 3) and by_id.gap.shape == (3,)
    np.testing.assert_array_equal(by_id.coef, by_row.coef)
    np.testing.assert_allclose(by_id.intercept.sum(axis=1), 0, atol=1e-14)


@pytest.mark.parametrize("name", ["logistic", "multinomial"])
def test_one_class_with_nearly_all_the_weight(name):
    X, y = draw(name)
    weights = np.where(y.reshape(N, -1)[:, 0] > 0, 1e3, 1e-4)
    fit = path_of(X, y, name, 1e-7, 0.0, weights=weights)[0]
    # cvxpy cannot resolve so small an objective, so this checks stationarity.
    slopes = np.asarray(fit.predict(X)) - y
    assert fit.converged
    assert_same(1e-7 * fit.coef, -(X.T * weights) @ slopes / weights.sum(), 1e-5)


def test_lad_is_the_median():
    X, y = draw("lad")
    fit = path_of(X, y, "lad", 100, weights=np.arange(N) > 0)[0]
    assert not fit.coef.any()
    np.testing.assert_allclose(fit.intercept, np.median(y[1:]), atol=1e-7)


@pytest.mark.parametrize("name", ["huber", "quantile"])
def test_the_size_of_an_outlier_does_not_matter(name):
    X, y = draw(name)
    near, far = (path_of(X, np.append(size, y[1:]), FAMILIES[name], 0.02) for size in (1e3, 1e12))
    assert far.converged.all()
    assert_same(far.coef, near.coef, 1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_of_y_under_robust_losses(unit):
    X, y = draw("huber")
    for family, scaled, lam in [
        (Huber(0.7), Huber(0.7 * unit), 0.02 * unit),
        (Quantile(0.3), Quantile(0.3), 0.02),
    ]:
        expected = unit * path_of(X, y, family, 0.02).coef
        assert_same(path_of(X, unit * y, scaled, lam).coef, expected, 1e-5)


def test_large_poisson_predictors():
    X, y = draw("poisson")
    usual = path_of(X, y, "poisson", 0.02)[0]
    exposed = path_of(X, y, "poisson", 0.02, offset=np.full(N, 800))[0]
    assert_same(exposed.coef, usual.coef, 1e-6)
    np.testing.assert_allclose(exposed.intercept + 800, usual.intercept, atol=1e-6)
    assert_same(path_of(X, 1e15 * y, "poisson", 0.02e15).coef[0], usual.coef, 1e-6)
    X[0, 0], y[0] = -1e4, 0  # the first step takes this row's rate far out of range
    exact = ExactLoss(-X, y, 0.02, family="poisson")
    assert_same(path_of(-X, y, "poisson", 0.02).coef[0], exact.solve()[0], 1e-5)


@quietly
def test_a_missing_optimum_is_reported():
    X, counts = draw("poisson")
    free = np.arange(P) != 0
    X[:, 0] = np.arange(N) < 10
    classes = draw("multinomial")[1].argmax(axis=1)
    for family, y in [
        ("poisson", counts * (1 - X[:, 0])),
        ("multinomial", np.where(X[:, 0] > 0, 2, classes)),
        ("logistic", (classes > 0) | (X[:, 0] > 0)),
    ]:
        path = path_of(X, y, family, [0.1, 1e-5, 0])
        assert list(path.status) == [Status.CONVERGED] * 2 + [Status.NO_OPTIMUM], family
        path = path_of(X, y, family, [0.1, 1e-5, 0], penalty_factor=free)
        assert (path.status == Status.NO_OPTIMUM).all(), family
        assert np.isfinite(path.coef).all()
        bounds = {"lower": np.full(P, -3), "upper": np.full(P, 3)}
        assert path_of(X, y, family, [0.1, 1e-5, 0], **bounds).converged.all(), family
    assert (path_of(X, 0 * counts, "poisson", 0.1).status == Status.NO_OPTIMUM).all()


@quietly
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["multinomial", "logistic", "poisson"])
def test_a_missing_optimum_is_reported_whatever_the_rounding(name, dtype):
    for seed in range(12):
        X, y = draw(name, seed=seed)
        X[:, 0] = marked = np.arange(N) < 10
        y = np.where(marked, 0, y.argmax(axis=1) if y.ndim > 1 else y)
        fit = jaxreg.lasso(X.astype(dtype), y, 0.0, family=name)
        assert fit.status == Status.NO_OPTIMUM, seed


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", np.arange(N) - 1, "must not be negative"),
        ("logistic", np.arange(N) % 3, "booleans, 0 and 1, or -1 and 1"),
        ("logistic", np.arange(N) % 3 - 1, "booleans, 0 and 1, or -1 and 1"),
        ("logistic", np.full(N, 0.3), "booleans, 0 and 1, or -1 and 1"),
        ("logistic", np.ones(N), "single class"),
        ("logistic", np.append(np.nan, np.arange(N - 1) % 2), "y holds NaN"),
        ("multinomial", np.zeros(N), "single class"),
        ("multinomial", np.arange(N) % 3 + 0.5, "ids 0 to K - 1"),
        ("multinomial", np.full((N, 3), 1 / 3), "one-hot"),
        ("multinomial", np.eye(3)[np.arange(N) % 2], "class with no rows"),
        (Huber(0), np.arange(N), "delta must be above 0"),
        (Huber(1), np.append(np.inf, np.ones(N - 1)), "y holds NaN or infinity"),
        (Quantile(1), np.arange(N), "strictly between"),
        ("binomal", np.arange(N) % 2, "family must be one of"),
    ],
)
def test_bad_responses_and_losses_are_named(family, y, message):
    with pytest.raises(ValueError, match=message):
        path_of(draw("logistic")[0], y, family, 0.1)


def own_logistic(eta, y):
    return jnp.logaddexp(0, eta) - y * eta


def own_poisson(eta, y):
    return jnp.exp(eta) - y * eta


@pytest.mark.slow
@quietly
@pytest.mark.parametrize(
    ("name", "function"), [("logistic", own_logistic), ("poisson", own_poisson)]
)
def test_a_function_gives_the_fit_of_the_same_built_in_loss(name, function):
    for seed in range(4):
        X, y, options = draw_options(name, N, P, seed)
        own, built_in = (path_of(X, y, f, [0.2, 0.01, 0], **options) for f in (function, name))
        np.testing.assert_array_equal(own.status, built_in.status)
        assert_same(own.predict(X, offset=0), built_in.predict(X, offset=0, linear=True), 1e-5)
        assert_same(own.objective, built_in.objective, 1e-8)
    assert (path_of(X, 0 * y, function, 0.1).status == Status.NO_OPTIMUM).all()
    with pytest.raises(ValueError, match="bounded below"):
        path_of(X, y - 1, function, 0.1)


@pytest.mark.slow
def test_a_function_that_is_not_convex_is_refused():
    X, y = draw("huber")
    with pytest.raises(ValueError, match="convex"):
        jaxreg.lasso(X, y, 0.01, family=lambda eta, y: jnp.log1p((eta - y) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "solver"),
    [("logistic", "ista"), ("poisson", "fista"), ("multinomial", "fista"), ("huber", "fista")],
)
def test_the_textbook_solvers(name, solver):
    X, y = draw(name)
    for fit in jaxreg.lasso_path(X, y, [0.1, 0.01, 0], family=FAMILIES[name], solver=solver):
        exact = ExactLoss(X, y, fit.lam, family=FAMILIES[name])
        excess = exact.objective(fit.coef, fit.intercept) - exact.objective(*exact.solve())
        assert fit.converged and excess <= fit.gap + 1e-13


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_grid_starts_where_the_first_feature_enters(name):
    X, y = draw(name)
    options = {"family": FAMILIES[name], "penalty_factor": np.arange(P) / 4}
    path = jaxreg.lasso_path(X, y, n_lams=2, lam_min_ratio=0.99, **options)
    assert not path.coef[0, 1:].any() and path.coef[1, 1:].any()
    exact = ExactLoss(X, y, 0.99 * path.lam[0], **options)
    assert exact.objective(*exact.solve()) < exact.objective(path.coef[0], path.intercept[0])


@pytest.mark.slow
def test_targets_warm_starts_and_batches():
    X, y = draw("logistic")
    Y = np.column_stack([y, X[:, 5] + X[:, 6] * X[:, 7] > 0])
    batch = np.stack([X, np.where(X > 2, np.nan, X)])
    fits = jax.vmap(
        lambda X: jaxreg.lasso(
            X, Y, np.array([0.01, 0.05]), family="logistic", init=np.ones((P, 2))
        )
    )(batch)
    assert fits.converged.tolist() == [[True, True], [False, False]]
    for target, lam in enumerate([0.01, 0.05]):
        assert_same(fits.coef[0, :, target], ExactLoss(X, Y[:, target], lam).solve()[0], 1e-5)


@pytest.mark.parametrize("name", ["multinomial", "poisson", "quantile"])
def test_cross_validation_equals_explicit_refits(name):
    (X, y), family, fold = draw(name), FAMILIES[name], np.arange(N) % 3
    offset = 0.3 * np.cos(np.arange(N))
    cv = jaxreg.cross_validate(
        X, y, [0.1, 0.01], l1_ratio=[0.5, 0], folds=fold, family=family, offset=offset
    )
    for k in range(3):
        train, test = fold != k, fold == k
        fit = ExactLoss(X[train], y[train], 0.01, 0.5, family, offset=offset[train]).solve()
        held_out = ExactLoss(X[test], y[test], 0, family=family, offset=offset[test])
        expected = 2 * (held_out.objective(*fit) - held_out.least)
        np.testing.assert_allclose(cv.fold_error[0, k, 1], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "size"), [("logistic", (300, 4000)), slow("multinomial", (3000, 100))], ids=str
)
def test_exports_for_accelerators_with_every_product_at_full_precision(name, size):
    path = jax.jit(partial(jaxreg.elastic_net_path, family=name, solver="auto-accelerator"))
    shapes = size, (size[0], 3) if name == "multinomial" else size[:1]
    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        text = jax.export.export(path, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot" in line]
    assert len(products) > 10
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
    assert "f64" not in text and "callback" not in text and "4001x4001" not in text
