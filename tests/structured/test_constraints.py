"""Linear constraints on the coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from sklearn.isotonic import isotonic_regression
from structured_oracle import assert_minimum, assert_slopes, force, problem, response, solve

import jaxreg
from jaxreg import LinearConstraint, Status

X, y = problem()
P = X.shape[1]
SUM_TO_ONE = LinearConstraint(np.ones(P), 1, 1)
RNG = np.random.default_rng(3)
A = RNG.normal(size=(4, P))
LB, UB = np.array([0.2, -np.inf, 0.1, -0.05]), np.array([0.2, -0.3, np.inf, 0.05])


def mixed(b):
    return [A[0] @ b == 0.2, A[1] @ b <= -0.3, A[2] @ b >= 0.1, A[3] @ b >= -0.05, A[3] @ b <= 0.05]


def elastic_net(cp, b):
    return 0.02 * (0.7 * cp.sum(cp.abs(b)) + 0.3 * cp.sum_squares(b) / 2)


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("method", ["whole", "by features", "by rows", "sparse"])
def test_every_factorisation_finds_the_minimum(family, method, monkeypatch):
    if family == "multinomial" and method in ("by rows", "sparse"):
        pytest.skip("these take one class")
    force(monkeypatch, method)
    target = response(family, y)
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(
            X, target, 0.02, l1_ratio=0.7, family=family, constraints=LinearConstraint(A, LB, UB)
        )
    assert_minimum(fit, *solve(X, target, family, elastic_net, mixed))
    values = (A @ fit.coef).T
    assert np.all(values >= LB - 1e-14) and np.all(values <= UB + 1e-14)


@pytest.mark.parametrize("shape", [(40, 12), (30, 500)])
@pytest.mark.parametrize("how", ["plain", "jit", "jit in float32"])
@pytest.mark.slow_unless("^(?!jit)|float32-shape0")
def test_weights_on_a_simplex(shape, how):
    donors = np.random.default_rng(0).normal(size=shape).cumsum(axis=0)
    treated = donors[:, :3].mean(axis=1) + 5 * np.cos(np.arange(shape[0]))
    dtype = np.float32 if "32" in how else np.float64

    def weights(X, y):
        total = LinearConstraint(np.ones(shape[1]), 1, 1)
        return jaxreg.fit(X, y, 0.0, lower=0, constraints=total, fit_intercept=False)

    fit = (weights if how == "plain" else jax.jit(weights))(
        donors.astype(dtype), treated.astype(dtype)
    )
    least, coef = solve(donors, treated, limits=lambda b: [b >= 0, sum(b) == 1], intercept=False)
    assert fit.converged and abs(fit.objective - least) <= fit.gap + 1e-9
    np.testing.assert_array_equal(fit.coef > 0, coef > 1e-6)
    assert fit.coef.min() == 0 and abs(np.sum(fit.coef, dtype=float) - 1) < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize("length", [50, 3000])
def test_monotone_effects_are_isotonic_regression(length):
    values = np.linspace(0, 1, length) ** 2 + 0.2 * np.random.default_rng(0).normal(size=length)
    rising = LinearConstraint(jaxreg.penalties.differences(length), 0)
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(
            scipy.sparse.eye_array(length), values, 0, constraints=rising, fit_intercept=False
        )
    expected = isotonic_regression(values)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-10)
    np.testing.assert_array_equal(np.sign(np.diff(fit.coef)), np.sign(np.diff(expected)))


def test_a_long_run_of_ties_keeps_its_total():
    limits = [
        LinearConstraint(jaxreg.penalties.differences(4000), 0),
        LinearConstraint(np.ones(4000), 5, 5),
    ]
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(
            scipy.sparse.eye_array(4000),
            -np.arange(4000.0) / 4000,
            0,
            constraints=limits,
            fit_intercept=False,
        )
    np.testing.assert_allclose(fit.coef, 5 / 4000, 1e-14)


def test_an_equality_has_a_closed_form():
    centred = X - X.mean(axis=0)
    system = np.block([[centred.T @ centred / 40 + 0.1 * np.eye(P), A.T], [A, np.zeros((4, 4))]])
    expected = np.linalg.solve(system, np.r_[centred.T @ y / 40, 1, 2, 3, 4])[:P]
    fit = jaxreg.fit(X, y, 0.1, l1_ratio=0, constraints=LinearConstraint(A, *[[1, 2, 3, 4]] * 2))
    np.testing.assert_allclose(fit.coef, expected, atol=1e-12)


@pytest.mark.parametrize(
    "family",
    ["cox", jaxreg.Huber(0.3), jaxreg.Tweedie(1.5), lambda eta, y: jnp.log(jnp.cosh(eta - y))],
)
@pytest.mark.slow_unless("^(?!<lambda>)")
def test_a_zero_sum_is_a_fit_to_contrasts(family):
    """With the last coefficient eliminated, the ordinary search solves the same problem."""
    target = (
        np.c_[np.exp(-y / 2).round(1), np.arange(40) % 4 > 0] if family == "cox" else np.exp(y / 3)
    )
    plain = jaxreg.ridge(X[:, :5] - X[:, 5:6], target, 0.0, family=family, tol=1e-12)
    fit = jaxreg.fit(
        X[:, :6], target, 0.0, family=family, constraints=LinearConstraint(np.ones(6), 0, 0)
    )
    np.testing.assert_allclose(fit.coef, np.r_[plain.coef, -plain.coef.sum()], atol=1e-7)
    np.testing.assert_allclose(fit.intercept, plain.intercept, atol=1e-6)


def test_slack_constraints_change_nothing():
    options = {
        "weights": np.arange(40) % 3,
        "offset": np.sin(np.arange(40)),
        "penalty_factor": np.r_[0, np.inf, np.linspace(0.5, 2, P - 2)],
        "lower": np.r_[-np.inf, -1, 0.05, np.full(P - 3, -0.2)],
        "upper": np.r_[np.inf, 1, 0.05, np.full(P - 3, 0.3)],
        "standardize": True,
        "l1_ratio": 0.8,
        "n_lams": 6,
    }
    Y = np.c_[y, y[::-1] * 100]
    plain = jaxreg.fit_path(X, Y, **options)
    path = jaxreg.fit_path(X, Y, constraints=LinearConstraint(A, -1e9, 1e30), **options)
    np.testing.assert_array_equal(path.lam, plain.lam)
    np.testing.assert_array_equal(path.coef[1:] == 0, plain.coef[1:] == 0)
    for name in "coef", "intercept", "objective", "deviance_explained":
        np.testing.assert_allclose(getattr(path, name), getattr(plain, name), 1e-6, 1e-7)


@pytest.mark.parametrize("method", ["whole", "by features", "by rows"])
@pytest.mark.parametrize(
    "options",
    [
        {"constraints": SUM_TO_ONE, "upper": 0.08},
        {"constraints": [SUM_TO_ONE, LinearConstraint(2 * np.ones(P), ub=1.9)]},
        {"constraints": LinearConstraint(np.zeros(P), 1)},
        {"constraints": LinearConstraint(np.eye(P)[0], 1), "penalty_factor": [np.inf] + [1] * 11},
    ],
)
def test_constraints_that_cannot_be_met_are_an_error(options, method, monkeypatch):
    force(monkeypatch, method)
    with pytest.raises(ValueError, match="constraints cannot be met"), jaxreg.running("at-once"):
        jaxreg.fit(X, y, 0.1, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow_unless("float64")
def test_and_under_a_transform_a_status(dtype):
    def capped(cap):
        return jaxreg.fit(X.astype(dtype), y.astype(dtype), 0.0, constraints=SUM_TO_ONE, upper=cap)

    fits = jax.jit(jax.vmap(capped))(jnp.array([0.08, 0.1, 0.2]))
    assert fits.status.tolist() == [Status.INVALID_INPUT, 0, 0] and np.isnan(fits.coef[0]).all()
    np.testing.assert_allclose(fits.coef[2], capped(0.2).coef, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow_unless("float32")
def test_separable_classes_have_no_optimum_unless_a_constraint_stops_them(dtype):
    def fit(least):
        rows = X[:, :3].astype(dtype)
        limit = LinearConstraint([1, 0, 0], least, -least)
        return jaxreg.fit(rows, rows[:, 0] > 1, 0.0, family="logistic", constraints=limit)

    fits = jax.jit(jax.vmap(fit))(jnp.array([-jnp.inf, -3]))
    assert fits.status.tolist() == [Status.NO_OPTIMUM, 0]
    np.testing.assert_allclose(fits.coef[1, 0], 3, 1e-6)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize("seed", range(4))
def test_nor_has_a_rare_level_that_always_has_one_outcome(family, seed):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(size=(300, 3)), np.arange(300) < 4]
    target = np.r_[[family == "logistic"] * 4, rng.random(296) < 0.5]
    fused = jaxreg.penalties.Fused([[1, -1, 0, 0]])
    for lam, options in (
        (0, {"constraints": LinearConstraint([1, 0, 0, 0], -5, 5)}),
        (0.01, {"penalty": fused}),
    ):
        with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum"), jaxreg.running("at-once"):
            jaxreg.fit(rows, target, lam, family=family, **options)


def test_an_objective_far_above_the_null_models_converges():
    """With y at 0 this is the portfolio of least variance, which has a closed form."""
    weights = np.linalg.solve(np.cov(X.T), np.ones(P))
    for target, total in (0 * y, 1e5), (y, 1e9):
        limits = LinearConstraint([np.ones(P), np.eye(P)[0]], [total, -1e300], [total, 1e308])
        fit = jaxreg.fit(X, target, 0.0, constraints=limits, upper=1e308)
        np.testing.assert_allclose(fit.coef / total, weights / weights.sum(), atol=1e-8)


def test_a_constant_y_leaves_nothing_to_fit():
    for options in (
        {"constraints": LinearConstraint(np.ones(P), 0, 0)},
        {"penalty": jaxreg.penalties.Fused(A)},
    ):
        path = jaxreg.fit_path(X, np.full(40, 3.7), n_lams=3, **options)
        assert path.lam[0] == 1 and np.abs(path.predict(X) - 3.7).max() < 1e-12


def test_too_few_iterations_leave_a_true_gap():
    least = solve(X, y, limits=lambda b: [b >= 0, sum(b) == 1])[0]
    for max_iter in 0, 1, 3:
        with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter"):
            fit = jaxreg.fit(X, y, 0.0, lower=0, constraints=SUM_TO_ONE, max_iter=max_iter)
        assert fit.n_iter <= max_iter and fit.objective - least <= fit.gap


def test_cross_validation_refits_each_fold():
    folds, lams, zero_sum = np.arange(40) % 3, [0.3, 0.03], LinearConstraint(np.ones(P), 0, 0)
    cv = jaxreg.cross_validate(X, y, lams, l1_ratio=[0, 1], folds=folds, constraints=zero_sum)
    for ratio in 0, 1:
        for fold in range(3):
            test = folds == fold
            path = jaxreg.fit_path(X[~test], y[~test], lams, l1_ratio=ratio, constraints=zero_sum)
            errors = np.mean((path.predict(X[test]) - y[test]) ** 2, axis=1)
            np.testing.assert_allclose(cv.fold_error[ratio, fold], errors, 1e-9)
    assert abs(cv.fit.coef.sum()) < 1e-15


@pytest.mark.parametrize(
    "family", ["gaussian", "multinomial", pytest.param("cox", marks=pytest.mark.slow)]
)
@pytest.mark.slow_unless("gaussian")
def test_derivatives_agree_with_finite_differences(family):
    target = np.c_[np.exp(-y), np.arange(40) % 4 > 0] if family == "cox" else response(family, y)

    def score(X, lam, A, level, weights, cap):
        limits = LinearConstraint(A, LB + level, UB + level)
        options = {"weights": weights, "upper": cap, "standardize": True, "family": family}
        fit = jaxreg.fit(X, target, lam, l1_ratio=0.7, constraints=limits, **options)
        return jnp.sum(jnp.sin(fit.coef + 1)) + jnp.sum(jnp.sin(fit.intercept)) + fit.objective

    assert_slopes(score, X, 0.03, A, np.zeros(4), 1 + np.arange(40) % 2, 0.15)


@pytest.mark.slow
def test_second_derivatives_and_forward_mode():
    def coef(total):
        return jaxreg.fit(
            X,
            y > 0,
            0.01,
            family="logistic",
            constraints=LinearConstraint(np.ones(P), total, total),
        ).coef[0]

    assert_slopes(jax.jacfwd(coef), 0.5)


def test_constraints_as_people_hold_them():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    expected = jaxreg.fit(X, y, 0.02, constraints=LinearConstraint(A, LB, UB)).coef
    table = pd.DataFrame(A, list("wxyz"), frame.columns)
    for constraints in (
        scipy.optimize.LinearConstraint(A, LB, UB),
        LinearConstraint(A.tolist(), LB.tolist(), UB.tolist()),
        LinearConstraint(scipy.sparse.coo_array(A), LB, UB),
        LinearConstraint(table.iloc[:, ::-1], pd.Series(LB, table.index)[::-1], UB),
        [
            LinearConstraint(table.iloc[k, ::-1] * 10.0**k, LB[k] * 10**k, UB[k] * 10**k)
            for k in range(4)
        ],
    ):
        np.testing.assert_allclose(
            jaxreg.fit(frame, y, 0.02, constraints=constraints).coef, expected, atol=1e-12
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": LinearConstraint(A[:, 1:], 0)}, "a column for each of the 12"),
        ({"constraints": LinearConstraint(A, [0, 0])}, "one for each of the 4 rows"),
        ({"constraints": LinearConstraint(A, 1, 0)}, "lb <= ub"),
        ({"constraints": [LinearConstraint(A, np.nan), SUM_TO_ONE]}, "lb <= ub"),
        ({"constraints": LinearConstraint(A * np.nan, 0)}, "matrix holds NaN"),
        ({"constraints": {"type": "eq"}}, "must be a LinearConstraint"),
        ({"constraints": (A, 0, 1)}, "must be a LinearConstraint"),
        ({"family": "lad"}, "cannot be combined with the quantile loss"),
        ({"relax": 0.5}, "cannot be combined with relax"),
        ({"penalty": jaxreg.penalties.MCP()}, "cannot be combined with the penalty MCP"),
        ({"penalty": jaxreg.penalties.Group(np.arange(P) // 2)}, "the penalty Group"),
        ({"solver": "fista"}, "need solver='auto'"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(X, y, 0.1, **{"constraints": SUM_TO_ONE} | options)


def test_a_problem_too_large_to_factorise_is_refused():
    large = scipy.sparse.random_array((9000, 9000), density=2e-3, random_state=0)
    with pytest.raises(ValueError, match="limited to 8,192"):
        jaxreg.fit(large, np.arange(9000), 0.1, constraints=LinearConstraint(np.ones(9000), 0, 0))


def test_a_result_remembers_that_it_was_constrained(tmp_path):
    jaxreg.save(tmp_path / "fit.npz", jaxreg.fit(X, y, 0.1, constraints=SUM_TO_ONE))
    fit = jaxreg.load(tmp_path / "fit.npz")
    for examine in jaxreg.information_criteria, jaxreg.optimality, jaxreg.stats.refit:
        with pytest.raises(ValueError, match="made with constraints"):
            examine(X, y, fit)
    assert jaxreg.assess(fit, X, y)["mse"] == pytest.approx(np.mean((fit.predict(X) - y) ** 2))
