"""Weights, bounds and quantiles that differ by target, and groups with bounds at 0."""

import jax
import jax.extend.core
import numpy as np
import pandas as pd
import pytest
from oracle import Exact, assert_same, correlated

import jaxreg
from jaxreg.penalties import Group, MultiTask, SparseGroup

rng = np.random.default_rng(0)
BOTH_WAYS = ["at-once", "compiled"]


@pytest.mark.parametrize("running", BOTH_WAYS)
@pytest.mark.parametrize("size", [(60, 8), (20, 30)], ids=["tall", "wide"])
def test_each_target_has_its_own_weights_and_bounds(size, running):
    X, Y = correlated(*size, 3)
    weights, lower = rng.integers(0, 3, Y.shape), rng.choice([0, -np.inf], (size[1], 3))
    with jaxreg.running(running):
        fit = jaxreg.lasso(X, Y, 0.05, weights=weights, lower=lower, upper=1)
    assert fit.converged.all()
    for t in range(3):
        exact = Exact(X, Y[:, t], 0.05, weights=weights[:, t], lower=lower[:, t], upper=1)
        assert_same(fit.coef[:, t], exact.solve(), 1e-4)


def masked_problem(n_targets=70):
    """Wide, with columns of many scales and means, and a code for each missing entry."""
    rng = np.random.default_rng(1)
    X, Y = correlated(20, 30, n_targets)
    weights = rng.integers(0, 3, Y.shape) * (rng.random(Y.shape) < np.linspace(0.3, 1, n_targets))
    weights[:3], weights[3] = 1, 0
    return X * rng.uniform(0.3, 10, 30) + 5, np.where(weights > 0, Y + 100, -9999), weights * 1.0


def products_with(X, jaxpr):
    """The shapes of the results of a program's products with a matrix the size of X."""
    for equation in jaxpr.eqns:
        sizes = [v.aval.size for v in equation.invars]
        if equation.primitive.name == "dot_general" and any(
            X.size <= s < 1.1 * X.size for s in sizes
        ):
            yield equation.outvars[0].aval.shape
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from products_with(X, inner)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("option", ["weights", "penalty_factor"])
@pytest.mark.slow_unless("weights-float32")
def test_many_targets_with_their_own_options_share_their_products_with_x(option, dtype):
    X, Y, weights = masked_problem()
    given, lams = weights, np.array([0.5, 0.05])
    if option == "penalty_factor":
        given, Y = np.random.default_rng(0).uniform(0.5, 2, (30, 70)), correlated(20, 30, 70)[1]

    @jax.jit
    def path(X, Y, given):
        return jaxreg.elastic_net_path(X, Y, lams, 0.9, lower=-0.3, **{option: given})

    arrays = [a.astype(dtype) for a in (X, Y, given)]
    shapes = products_with(X, path.trace(*arrays).jaxpr.jaxpr)
    assert any(np.prod(shape) >= 70 * 20 for shape in shapes)
    found = jax.device_get(path(*arrays))
    assert found.converged.all()
    X, Y, given = (a.astype(float) for a in arrays)
    for t in range(70):
        with jaxreg.running("at-once"):
            alone = jaxreg.elastic_net_path(
                X, Y[:, t], lams, 0.9, lower=-0.3, **{option: given[:, t]}
            )
        assert np.all(
            np.abs(found.objective[:, t] - alone.objective) <= found.gap[:, t] + alone.gap
        )
        accuracy = 1e-2 if dtype == np.float32 else 1e-5
        assert_same(found.coef[..., t], alone.coef, accuracy)
        assert_same(found.deviance_explained[:, t], alone.deviance_explained, accuracy)
        assert_same(found.intercept[:, t], alone.intercept, accuracy)


@pytest.mark.slow
def test_masked_targets_have_their_own_derivatives_and_faults():
    X, Y, weights = masked_problem()
    Y[3] = 101  # No target counts this row.

    def size(weights):
        fit = jaxreg.lasso(X, Y, 0.1, weights=weights)
        return fit.coef[:, 40].sum() + fit.intercept[40], fit.status

    slopes, _ = (gradient := jax.jit(jax.grad(size, has_aux=True)))(weights)
    for row in 0, 3:
        with jaxreg.running("at-once"):
            steps = (weights[:, 40] + h * (np.arange(20) == row) for h in (0, 1e-7))
            before, after = (jaxreg.lasso(X, Y[:, 40], 0.1, weights=w, tol=1e-14) for w in steps)
        rise = (after.coef - before.coef).sum() + after.intercept - before.intercept
        assert slopes[row, 40] == pytest.approx(rise / 1e-7, rel=1e-4)
    assert not np.delete(slopes, 40, axis=1).any()
    weights[5, 0], weights[:, 1] = -1, 0
    assert gradient(weights)[1].tolist() == [jaxreg.Status.INVALID_INPUT] * 2 + [0] * 68


def test_frames_of_weights_and_bounds_are_matched_by_label():
    X, Y = correlated(60, 8, 3)
    weights, lower = rng.integers(0, 3, Y.shape), rng.choice([0, -np.inf], (8, 3))
    wanted = jaxreg.ridge_path(X, Y, weights=weights, lower=lower, n_lams=4)
    features, targets = list("abcdefgh"), list("xyz")
    found = jaxreg.ridge_path(
        pd.DataFrame(X, columns=features),
        pd.DataFrame(Y, columns=targets),
        weights=pd.DataFrame(weights, columns=targets).iloc[::-1, ::-1],
        lower=pd.DataFrame(lower, features, targets).iloc[::-1, ::-1],
        n_lams=4,
    )
    assert_same(found.coef, wanted.coef, 1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_weighs_each_target_on_its_own(l1_ratio):
    X, Y = correlated(60, 8, 2)
    weights, options = rng.integers(0, 3, Y.shape), {"folds": np.arange(60) % 3, "n_lams": 5}
    found = jaxreg.cross_validate(X, Y, weights=weights, l1_ratio=l1_ratio, **options)
    for t in range(2):
        alone = jaxreg.cross_validate(
            X, Y[:, t], weights=weights[:, t], l1_ratio=l1_ratio, **options
        )
        assert_same(found.mean[:, t], alone.mean, 1e-6)


def test_the_gradient_in_one_targets_weights_is_that_of_its_own_fit():
    X, Y = correlated(20, 4, 2)
    weights = rng.uniform(0.5, 2, Y.shape)
    found = jax.grad(lambda w: jaxreg.ridge(X, Y, 0.1, weights=w).coef[0, 1])(weights)
    step = 1e-6 * (np.arange(20) == 3)
    ends = [jaxreg.ridge(X, Y[:, 1], 0.1, weights=weights[:, 1] + s).coef[0] for s in (step, -step)]
    assert found[3, 1] == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5)
    assert not found[:, 0].any()


@pytest.mark.parametrize("name", ["weights", "lower", "upper"])
@pytest.mark.parametrize(
    "call",
    [
        lambda X, Y, **options: jaxreg.information_criteria(
            X, Y, jaxreg.lasso_path(X, Y, n_lams=3, **options), **options
        ),
        lambda X, Y, **options: jaxreg.optimality(
            X, Y, jaxreg.lasso(X, Y, 0.1, **options), **options
        ),
    ],
)
def test_a_call_that_needs_shared_options_says_so(call, name):
    X, Y = correlated(60, 8, 2)
    option = {"weights": np.ones(Y.shape), "lower": np.zeros((8, 2)), "upper": np.ones((8, 2))}
    with pytest.raises(ValueError, match="for all targets"):
        call(X, Y, **{name: option[name]})


@pytest.mark.parametrize("running", BOTH_WAYS)
def test_an_array_of_quantiles_gives_a_target_for_each(running):
    cvxpy = pytest.importorskip("cvxpy")
    (X, y), levels = correlated(60, 4), [0.1, 0.5, 0.8]
    with jaxreg.running(running):
        fit = jaxreg.lasso(X, pd.Series(y, name="y"), 0.02, family=jaxreg.Quantile(levels))
    assert fit.predict(X).shape == (60, 3) and fit.converged.all()
    np.testing.assert_array_equal(fit.loss_numbers["q"], levels)
    for q, objective in zip(levels, fit.objective, strict=True):
        coef = cvxpy.Variable(4)
        residual = y - X @ coef - cvxpy.Variable()
        loss = cvxpy.sum(cvxpy.maximum(q * residual, (q - 1) * residual)) / 60
        least = cvxpy.Problem(cvxpy.Minimize(loss + 0.02 * cvxpy.norm1(coef))).solve("CLARABEL")
        assert objective == pytest.approx(least, rel=1e-6)


def test_quantiles_are_cross_validated_each_by_its_own_loss():
    X, y = correlated(60, 4)
    found = jaxreg.cross_validate(X, y, family=jaxreg.Quantile([0.2, 0.7]), n_lams=4, folds=3)
    alone = jaxreg.cross_validate(X, y, family=jaxreg.Quantile(0.7), n_lams=4, folds=3)
    assert_same(found.mean[:, 1], alone.mean, 1e-5)
    with pytest.raises(ValueError, match="one target for each quantile"):
        jaxreg.lasso(X, np.c_[y, y, y], 0.1, family=jaxreg.Quantile([0.2, 0.7]))


@pytest.mark.parametrize("running", BOTH_WAYS)
@pytest.mark.parametrize(("l1_share", "l1_ratio"), [(0, 1), (0.3, 0.7)])
@pytest.mark.slow_unless("at-once")
def test_groups_take_bounds_at_zero(l1_share, l1_ratio, running):
    cvxpy = pytest.importorskip("cvxpy")
    (X, y), groups = correlated(30, 40), np.arange(40) // 4
    lower, upper = np.where(np.arange(40) < 25, 0, -np.inf), np.where(groups == 9, 0, np.inf)
    penalty = SparseGroup(groups, 1.0, l1_share) if l1_share else Group(groups, 1.0)
    with jaxreg.running(running):
        path = jaxreg.fit_path(
            X, y, penalty=penalty, l1_ratio=l1_ratio, lower=lower, upper=upper, n_lams=6
        )
    assert path.converged.all() and not path.coef[0].any() and path.coef[1].any()
    assert np.all((path.coef >= lower) & (path.coef <= upper))
    for fit in path:
        coef = cvxpy.Variable(40)
        norms = sum(cvxpy.norm2(coef[groups == group]) for group in range(10))
        sparse = (1 - l1_share) * norms + l1_share * cvxpy.norm1(coef)
        size = l1_ratio * sparse + (1 - l1_ratio) * cvxpy.sum_squares(coef) / 2
        loss = cvxpy.sum_squares(y - X @ coef - cvxpy.Variable()) / 60
        cone = [coef[:25] >= 0, coef[36:] <= 0]
        least = cvxpy.Problem(cvxpy.Minimize(loss + fit.lam * size), cone).solve("CLARABEL")
        assert fit.objective == pytest.approx(least, rel=1e-6)


def test_multi_task_coefficients_can_be_kept_from_going_negative():
    X, Y = correlated(30, 8, 3)
    fit = jaxreg.fit(X, Y, 0.05, penalty=MultiTask(), lower=0)
    gradient = (X - X.mean(axis=0)).T @ (Y - fit.predict(X)) / 30
    pull = 0.05 * fit.coef / np.maximum(np.linalg.norm(fit.coef, axis=1, keepdims=True), 1e-300)
    assert fit.coef.min() == 0 and fit.converged
    np.testing.assert_allclose(gradient[fit.coef > 0], pull[fit.coef > 0], atol=1e-6)
    assert np.all(np.linalg.norm(np.maximum(gradient, 0), axis=1) <= 0.05 + 1e-6)


def test_groups_refuse_other_bounds():
    X, y = correlated(30, 4)
    with pytest.raises(ValueError, match="only bounds that are 0 or infinite"):
        jaxreg.fit(X, y, 0.1, penalty=Group([0, 0, 1, 1]), upper=1)
