"""Derivatives against central differences and closed forms."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from loss_oracle import draw
from oracle import Exact, assert_same, base, correlated

import jaxreg
from jaxreg.derivatives.rules import root, with_model_derivatives

SIZES = {"tall": (50, 12), "wide": (15, 320)}
slow = partial(pytest.param, marks=pytest.mark.slow)


def numbers(size, shared, *, bounds):
    (n, p), rng = SIZES[size], np.random.default_rng(2)
    X, y = correlated(n, p, shared=shared)
    given = {
        "X": X * np.sqrt(1 - shared) + 1,
        "y": y * np.sqrt(1 - shared),
        "weights": rng.uniform(0.5, 2, n),
        "offset": 0.1 * rng.normal(size=n),
        "penalty_factor": rng.uniform(0.5, 2, p),
    }
    if bounds:
        given |= {"lower": -rng.uniform(0.1, 0.5, p), "upper": rng.uniform(0.1, 1, p)}
    return given


def summary(*arrays):
    """One number that every entry moves."""
    flat = jnp.concatenate([jnp.ravel(array) for array in arrays])
    return flat @ np.cos(np.arange(len(flat)))


def assert_matches_differences(function, gradient, given, seed=0, step=1e-6):
    """`function(given, tol)` along a random direction in each input."""
    rng, slopes = np.random.default_rng(seed), gradient(given)
    for name, value in given.items():
        move = step * value * rng.normal(size=np.shape(value))
        ahead, behind = (function(given | {name: value + s * move}, 1e-14) for s in (1, -1))
        expected, scale = (ahead - behind) / 2, np.linalg.norm(slopes[name] * move)
        assert abs(np.sum(slopes[name] * move) - expected) <= 1e-5 * scale + 1e-13, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("elastic_net", "tall"),
        ("lasso", "wide"),
        ("ridge", "wide"),
        ("elastic_net", "wide"),
        ("lasso", "tall"),
        ("ridge", "tall"),
    ],
)
def test_every_input_of_a_path_on_its_default_grid(model, size):
    @jax.jit
    def function(given, tol=None):
        path = getattr(jaxreg, f"{model}_path")(**given, n_lams=4, standardize=True, tol=tol)
        return summary(
            path.coef, path.intercept, path.objective, path.predict(given["X"][:3], offset=0)
        )

    gradient = jax.jit(jax.grad(function))
    for shared in (0.9, 0.99):
        given = numbers(size, shared, bounds=model == "elastic_net")
        if model != "ridge":
            given["lam_min_ratio"] = 1e-3
            given["penalty_factor"][0] = 0
        for ratio in (0.6, 0.05) if model == "elastic_net" else (None,):
            own = given if ratio is None else given | {"l1_ratio": ratio}
            assert_matches_differences(function, gradient, own)


@pytest.mark.parametrize("solver", [slow("fista"), slow("auto-accelerator")])
def test_targets_lams_and_other_solvers_without_an_intercept(solver):
    @jax.jit
    def function(given, tol=None):
        own = "auto" if tol is not None else solver
        fit = jaxreg.elastic_net(**given, fit_intercept=False, solver=own, tol=tol)
        return summary(fit.coef)

    X, Y = correlated(50, 12, 2, shared=0.9)
    given = {"X": X, "y": Y, "lam": np.array([0.02, 0.4]), "l1_ratio": 0.9}
    assert_matches_differences(function, jax.jit(jax.grad(function)), given)


@pytest.mark.parametrize(
    ("call", "size"),
    [
        slow("cross_validate", "tall"),
        slow("ridge_loo", "tall"),
        slow("cross_validate", "wide"),
        slow("ridge_loo", "wide"),
    ],
)
def test_error_curves_and_their_refits(call, size):
    options = {"folds": 3} if call == "cross_validate" else {}

    @jax.jit
    def function(given, tol=None):
        tol = tol if options else None
        curve = getattr(jaxreg, call)(**given, **options, n_lams=3, standardize=True, tol=tol)
        return summary(curve.mean, curve.se, curve.lam_min, curve.fit.coef)

    given = numbers(size, 0.9, bounds=bool(options))
    given |= {"l1_ratio": np.array([0.3, 0.8])} if options else {"lam_min_ratio": 1e-5}
    # Ridge has no kink to step over, and at so small a lam a short step measures mostly rounding.
    step = 1e-6 if options else 5e-4
    assert_matches_differences(function, jax.jit(jax.grad(function)), given, step=step)


@pytest.mark.parametrize("model", ["lasso", slow("ridge")])
def test_forward_reverse_and_second_order_agree_under_vmap(model):
    given = numbers("tall", 0.9, bounds=False)

    def function(t):
        moved = given | {"X": given["X"] + t[0] * np.sin(given["X"])}
        moved["weights"] = given["weights"] ** t[1]
        path = getattr(jaxreg, f"{model}_path")(**moved, n_lams=3, lam_min_ratio=t[2])
        return jnp.sin(summary(path.coef, path.intercept)) + path.objective[1]

    point, step = np.array([0.1, 0.8, 0.01]), 1e-7
    around = point + step * np.r_[np.zeros((1, 3)), np.eye(3), -np.eye(3)]
    reverse = np.asarray(jax.jit(jax.vmap(jax.jacrev(function)))(around))
    forward, second = jax.jit(lambda t: (jax.jacfwd(function)(t), jax.hessian(function)(t)))(point)
    assert_same(forward, reverse[0], 1e-9)
    assert_same(second, second.T, 1e-9)
    np.testing.assert_allclose(second, (reverse[1:4] - reverse[4:]) / (2 * step), rtol=1e-4)


def soft_hinge(eta, y):
    return jnp.sqrt(1 + (eta - y) ** 2) + eta**2 / 20


@pytest.mark.parametrize(
    ("name", "family", "model", "size"),
    [
        slow("logistic", "logistic", "lasso", "tall"),
        slow("logistic", "logistic", "elastic_net", "wide"),
        slow("poisson", "poisson", "ridge", "tall"),
        slow("multinomial", "multinomial", "elastic_net", "tall"),
        slow("huber", jaxreg.Huber(1.5), "lasso", "tall"),
        slow("quantile", jaxreg.Quantile(0.31), "lasso", "tall"),
        slow("custom", soft_hinge, "lasso", "tall"),
    ],
)
def test_every_input_under_other_losses(name, family, model, size):
    given = numbers(size, 0.9, bounds=model == "elastic_net")
    given["X"], given["y"] = draw(name, *SIZES[size], shared=0.9)
    fixed = {"family": family, "n_lams": 3, "standardize": True}
    if name in ("logistic", "multinomial"):
        fixed["y"] = given.pop("y")
    given |= {"l1_ratio": 0.6} if model == "elastic_net" else {}
    given |= {} if model == "ridge" else {"lam_min_ratio": 0.01}

    @jax.jit
    def function(given, tol=None):
        path = getattr(jaxreg, f"{model}_path")(**fixed | given, tol=tol)[1:]
        return summary(
            path.coef, path.intercept, path.objective, path.predict(given["X"][:3], offset=0)
        )

    step = 3e-5 if name == "quantile" else 1e-6  # a linear program is solved to fewer digits
    assert_matches_differences(function, jax.jit(jax.grad(function)), given, step=step)


@pytest.mark.parametrize("family", [slow("gaussian"), slow("logistic")])
def test_second_derivatives_of_an_error_curve(family):
    X, y = draw(family)

    def error(lam):
        return jaxreg.cross_validate(X, y, lam[None], folds=3, family=family, tol=1e-13).mean[0]

    def value_and_slopes(lam):
        (value, slope), (forward, second) = jax.jvp(jax.value_and_grad(error), (lam,), (1.0,))
        return jnp.array([value, slope, forward, second])

    behind, here, ahead = map(jax.jit(value_and_slopes), 0.02 + np.array([-1e-7, 0, 1e-7]))
    np.testing.assert_allclose(here[1], here[2], rtol=1e-9)
    np.testing.assert_allclose(here[2:], (ahead - behind)[:2] / 2e-7, rtol=1e-5)


def test_rules_survive_reverse_mode_through_a_scan():
    def cube(x):
        def model(x, found):
            return root(lambda x, _, b: x**3 - b, lambda _, rhs: rhs, x, (), found)

        value = jax.lax.stop_gradient(x) ** 3
        return with_model_derivatives(value, model, x, value, jnp.array(False))

    def sixth_power(x):
        return jax.lax.map(lambda factor: cube(factor * x) ** 2, jnp.ones(2))[0]

    assert jax.jvp(jax.value_and_grad(sixth_power), (1.0,), (1.0,))[1] == (6, 30)
    third = jax.vmap(jax.grad(jax.hessian(sixth_power)))(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(third, [120, 960])


@jax.jit
def slope_in_lam(X, y, lam, l1_ratio, max_iter=None):
    def coef(lam):
        return jaxreg.elastic_net(X, y, lam, l1_ratio, max_iter=max_iter).coef

    return coef(lam), jax.jacrev(coef)(lam)


@pytest.mark.parametrize("kind", ["plain", "above lam_max", "zero column", "copied", "cut short"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_the_gradient_in_lam_has_its_closed_form(kind, l1_ratio):
    X, y, _ = base()
    X[:, 3] = {"zero column": 0, "copied": X[:, 0]}.get(kind, X[:, 3])
    lam = np.float32(99 if kind == "above lam_max" else 0.05)
    coef, slope = slope_in_lam(X, y, lam, l1_ratio, 1 if kind == "cut short" else 1000)
    exact = Exact(X, y, lam, l1_ratio)
    coef = exact.solve() if kind == "cut short" else np.asarray(coef, float)
    on, expected = coef != 0, np.zeros(8)
    hessian = exact.Z[:, on].T @ exact.Z[:, on] + np.diag(exact.l2[on])
    push = l1_ratio * np.sign(coef[on]) + (1 - l1_ratio) * coef[on]
    expected[on] = -np.linalg.pinv(hessian, 1e-10) @ push
    assert_same(slope, expected)


@pytest.mark.parametrize("spoilt", ["X", "lam"])
def test_invalid_input_gives_nan_derivatives(spoilt):
    X, y, _ = base()
    X[5, 5] = np.nan if spoilt == "X" else 0
    coef, slope = slope_in_lam(X, y, np.float32(0.05 if spoilt == "X" else -1), 1.0, 1000)
    assert np.isnan(coef).all() and np.isnan(slope).all()


@pytest.mark.slow
def test_ridge_at_tied_eigenvalues_and_at_a_constant_column():
    X, y = np.kron(np.eye(3), np.ones((4, 1))), np.cos(np.arange(12.0))

    def closed_form(X):
        Z = X - X.mean(axis=0, keepdims=True)
        return summary(jnp.linalg.solve(Z.T @ Z / 12 + 0.1 * np.eye(3), Z.T @ y / 12))

    gradient = jax.grad(lambda X: summary(jaxreg.ridge(X, y, 0.1).coef))  # without jit
    for design in (X, X * [1, 0, 1]):
        assert_same(gradient(design), jax.grad(closed_form)(design), 1e-10)


def ridge_by_its_smaller_side(X, y, lam):
    Z, y, size = X - X.mean(axis=0, keepdims=True), y - y.mean(), min(X.shape)
    if len(X) > size:
        return jnp.linalg.solve(Z.T @ Z + len(X) * lam * np.eye(size), Z.T @ y)
    kernel = Z @ Z.T + 1 + len(X) * lam * np.eye(size)  # The 1 gives the mean a curvature.
    return Z.T @ jnp.linalg.solve(kernel, y)


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [
        ((15, 40), np.float32, 1e-3),
        pytest.param((15, 40), np.float64, 1e-7, marks=pytest.mark.slow),
        pytest.param((40, 15), np.float64, 1e-9, marks=pytest.mark.slow),
    ],
)
def test_one_ridge_in_x_down_to_lam_0(shape, dtype, tolerance):
    X, y = correlated(*shape)
    X *= np.geomspace(1, 30, shape[1])
    ours = jax.jit(jax.grad(lambda X, lam: summary(jaxreg.ridge(X, y.astype(dtype), lam).coef)))
    exact = jax.jit(jax.grad(lambda X, lam: summary(ridge_by_its_smaller_side(X, y, lam))))
    for lam in 10.0, 1.0, 1e-2, 1e-4, 1e-7, 1e-11, 0.0:
        assert_same(ours(X.astype(dtype), dtype(lam)), exact(X, lam), tolerance)


@pytest.mark.slow
def test_a_weak_elastic_net_in_float32_keeps_the_curvature_of_its_ridge_term():
    X, y = correlated(15, 40)

    @jax.jit
    @jax.grad
    def gradient(X, lam):
        return summary(jaxreg.elastic_net(X, y.astype(X.dtype), lam, 0.05).coef)

    assert_same(gradient(X.astype("f4"), np.float32(1e-4)), gradient(X, 1e-4), 0.02)


@pytest.mark.slow
def test_a_wide_ridge_path_has_second_derivatives_down_to_lam_0():
    (X, y), lams = correlated(8, 20), np.array([1.0, 1e-9, 0.0])
    turn, slant = np.cos(np.arange(160.0)).reshape(8, 20), np.linspace(-1, 1, 20)

    def ours(t):
        factor = jnp.exp(t[1] * slant)
        return summary(jaxreg.ridge_path(X + t[0] * turn, y, lams, penalty_factor=factor).coef)

    def exact(t):
        factor = jnp.exp(t[1] * slant)[None, :]
        Z = (X + t[0] * turn) / factor**0.5
        coefs = [ridge_by_its_smaller_side(Z, y, lam) for lam in lams]
        return summary(jnp.stack(coefs) / factor**0.5)

    at = np.array([0.1, 0.3])
    assert_same(jax.jit(jax.hessian(ours))(at), jax.jit(jax.hessian(exact))(at), 1e-7)


def test_wide_ridge_at_a_tiny_lam_has_derivatives_in_weights_of_zero():
    """Row 4 would widen the span of the rows, and row 1 is a copy that would not. The reference is
    in float64, where these lams are far above rounding."""
    X, y = correlated(8, 20)
    X[1], X[2], weights = X[0], X[3], np.array([1, 0, 1, 2, 0, 1, 3, 1.0])
    X, y, probe = (np.float32(a).astype(float) for a in (X, y, np.cos(np.arange(20.0))))

    def ours(scale, weights, lam):
        X32, y32, probe32 = map(np.float32, (X, y, probe))
        return jaxreg.ridge(X32 * scale[None, :], y32, lam, weights=weights).coef @ probe32

    def exact(scale, weights, lam):
        share = weights / weights.sum()
        Z, target = (X - (share @ X)[None, :]) * scale[None, :], y - share @ y
        hessian = Z.T @ (share[:, None] * Z) + lam * jnp.eye(20)
        return jnp.linalg.solve(hessian, Z.T @ (share * target)) @ probe

    gradient = jax.jit(jax.grad(ours, (0, 1)))
    for lam in 2e-6, 1e-9:
        found = gradient(*map(np.float32, (np.ones(20), weights, lam)))
        wanted = jax.grad(exact, (0, 1))(np.ones(20), weights, lam)
        assert abs(wanted[1][4]) > 1e3
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(wanted), 1e-3, 1e-3)


@pytest.mark.slow
def test_wide_ridge_in_y_down_to_interpolation():
    X, y = correlated(15, 40)
    X *= np.linspace(1, 5, 40)
    jacobian = jax.jit(jax.jacrev(lambda y, lam: jaxreg.ridge(X, y, lam, fit_intercept=False).coef))
    for lam in (0.0, 1e-6):
        assert_same(jacobian(y, lam), X.T @ np.linalg.inv(X @ X.T + 15 * lam * np.eye(15)), 1e-6)


@pytest.mark.slow
def test_float32_gradients_of_a_dictionary_point_the_right_way():
    @jax.jit
    @jax.grad
    def gradient(atoms, signals):
        codes = jaxreg.lasso(atoms, signals, 0.005, fit_intercept=False).coef
        return jnp.mean((jnp.matmul(atoms, codes, precision="highest") - signals) ** 2)

    for seed in range(10):
        rng = np.random.default_rng(seed)
        atoms, signals = rng.normal(size=(20, 40)) / np.sqrt(20), rng.normal(size=(20, 8))
        double, single = (
            np.ravel(gradient(atoms.astype(t), signals.astype(t))) for t in (float, np.float32)
        )
        assert double @ single >= 0.99 * np.linalg.norm(double) * np.linalg.norm(single)


@pytest.mark.parametrize("model", [jaxreg.elastic_net, jaxreg.ridge])
def test_a_wide_gradient_has_no_square_array_and_keeps_full_precision(model):
    def loss(X, y, lam):
        return jnp.sum(model(X, y, lam, standardize=True).coef)

    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(20, 100_000), (20,), ()]]
    text = jax.jit(jax.grad(loss, (0, 1, 2))).lower(*arguments).as_text()
    assert "100000x100000" not in text
    products = re.findall(r"stablehlo\.dot.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.slow
def test_many_codes_on_a_wide_dictionary_are_each_their_own_fit():
    """Together they share a singular Gram matrix, and alone each reads the columns."""
    rng = np.random.default_rng(0)
    atoms, signals = rng.normal(size=(8, 20)), rng.normal(size=(8, 64))
    move = rng.normal(size=atoms.shape)

    def alone(atoms):
        return np.column_stack([jaxreg.lasso(atoms, y, 0.01, tol=1e-13).coef for y in signals.T])

    with jaxreg.running("at-once"):
        wanted, slope = (
            alone(atoms),
            (alone(atoms + 1e-7 * move) - alone(atoms - 1e-7 * move)) / 2e-7,
        )
        np.testing.assert_allclose(jaxreg.lasso(atoms, signals, 0.01).coef, wanted, atol=1e-6)
    found = jax.jvp(lambda atoms: jaxreg.lasso(atoms, signals, 0.01).coef, (atoms,), (move,))
    np.testing.assert_allclose(found[0], wanted, atol=1e-9)
    np.testing.assert_allclose(found[1], slope, atol=1e-4 * np.abs(slope).max())
