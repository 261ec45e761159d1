"""Every public call under JAX's stricter settings. Most are only traced."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.experimental.sparse import BCOO
from jax.sharding import PartitionSpec as P
from oracle import assert_same, correlated

import jaxreg
from jaxreg import penalties, stats, streaming

X, y = (array.astype(np.float32) for array in correlated(40, 6))
slow = partial(pytest.param, marks=pytest.mark.slow)


def fitted(X, y):
    return jaxreg.lasso(X, y, 0.1)


def survival(y):
    return jnp.stack([jnp.exp(y), jnp.ones_like(y)], axis=1)


def classes(y):
    return jnp.stack([y > 1, (y <= 1) & (y > -1), y <= -1], axis=1).astype(y.dtype)


CALLS = {
    "lasso": fitted,
    "ridge": partial(jaxreg.ridge, lam=0.1),
    "wide": lambda X, y: jaxreg.elastic_net_path(jnp.tile(X, (1, 20)), y, n_lams=20),
    "ridge path": partial(jaxreg.ridge_path, n_lams=3),
    "fista": partial(jaxreg.lasso, lam=0.1, solver="fista", lower=0),
    "logistic": lambda X, y: jaxreg.lasso_path(X, y > y.mean(), family="logistic", n_lams=20),
    "multinomial": lambda X, y: jaxreg.ridge(X, classes(y), 0.1, family="multinomial"),
    "cox": lambda X, y: jaxreg.lasso(X, survival(y), 0.1, family="cox"),
    "quantile": partial(jaxreg.lasso, lam=0.1, family=jaxreg.Quantile(0.3)),
    "groups": partial(jaxreg.fit, lam=0.1, penalty=penalties.Group([0, 0, 1, 1, 2, 2])),
    "lq": partial(jaxreg.fit, lam=0.1, penalty=penalties.Lq(0.5), relax=0.5),
    "sparse": lambda X, y: fitted(BCOO.fromdense(X, nse=X.size), y),
    "constraints": partial(
        jaxreg.fit, lam=0.1, lower=0, constraints=jaxreg.LinearConstraint(np.ones(6), 1, 1)
    ),
    "fused": partial(jaxreg.fit_path, penalty=penalties.Fused(penalties.differences(6)), n_lams=2),
    "operator": lambda X, y: jaxreg.fit(
        jaxreg.Operator(lambda b, X: X @ b, X.shape, X), y, 0.1, penalty=penalties.Fused(np.eye(6))
    ),
    "masked": lambda X, y: jaxreg.lasso(
        X[:5], jnp.tile(y[:5, None], (1, 64)), 0.1, weights=jnp.tile(X[:5, :1] ** 2, (1, 64))
    ),
    "kernel_ridge": lambda X, y: jaxreg.kernel_ridge(X @ X.T, y, n_lams=3),
    "lam_max": jaxreg.lam_max,
    "cross_validate": partial(jaxreg.cross_validate, l1_ratio=[0, 1], folds=3, n_lams=4),
    "ridge_loo": partial(jaxreg.ridge_loo, n_lams=4),
    "banded_ridge": partial(jaxreg.banded_ridge, bands=[0, 0, 0, 1, 1, 1]),
    "criteria": lambda X, y: jaxreg.information_criteria(X, y, jaxreg.lasso_path(X, y, n_lams=3)),
    "optimality": lambda X, y: jaxreg.optimality(X, y, fitted(X, y)),
    "lars_path": jaxreg.lars_path,
    "constrained": partial(jaxreg.constrained, bound=1.0),
    "best_subset": partial(jaxreg.best_subset, max_size=2),
    "predict": lambda X, y: jaxreg.lasso_path(X, y, n_lams=3).predict(X, lam=0.1),
    "classify": lambda X, y: jaxreg.ridge(X, y > y.mean(), 0.1, family="logistic").classify(X),
    "ols": stats.ols,
    "normal_posterior": partial(stats.normal_posterior, lam=0.1, noise_var=1.0),
    "bayesian_lasso": lambda X, y: stats.bayesian_lasso(X, y, 1.0, 1.0, key=jax.random.key(0)),
    "streaming": lambda X, y: streaming.path(streaming.Moments.of(X, y), n_lams=3),
    "tune": lambda X, y: jaxreg.optim.tune(X, y, 0.1, steps=2, folds=2).fit,
}
QUICK = "lasso", "logistic", "cross_validate", "predict"
SAMPLE = [name if name in QUICK else slow(name) for name in CALLS]
DIFFERENTIATED = [
    "lasso",
    "ridge",
    *map(slow, ["logistic", "cox", "groups", "wide", "ridge path", "cross_validate", "ridge_loo"]),
    *map(slow, ["constraints", "fused", "operator", "masked"]),
]


def main_result(name, X, y):
    result = CALLS[name](X, y)
    return result.mean if name in ("cross_validate", "ridge_loo") else result.coef


def gradient(name):
    return jax.grad(lambda X, y: (main_result(name, X, y) ** 2).sum())


def over_devices(call):
    """Each of two devices gets a problem of its own."""

    def one_problem(X, y):
        return jax.tree.map(lambda array: array[None], call(X[0], y[0]))

    mesh = jax.make_mesh((2,), ("problem",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(one_problem, mesh=mesh, in_specs=P("problem"), out_specs=P("problem"))


def layout(result):
    return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(result)]


@pytest.mark.parametrize("name", SAMPLE)
@pytest.mark.slow_unless("^(?!cross)")
def test_strict_promotion_and_shard_map_give_results_of_the_same_types(name):
    wanted = layout(jax.eval_shape(CALLS[name], X, y))
    with jax.numpy_dtype_promotion("strict"):
        assert layout(jax.eval_shape(CALLS[name], X, y)) == wanted
    found = jax.eval_shape(over_devices(CALLS[name]), np.stack([X, X]), np.stack([y, y]))
    assert layout(found) == [((2, *shape), dtype) for shape, dtype in wanted]


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_so_do_batched_derivatives(name):
    Xs, ys = np.stack([X, X]), np.stack([y, -y])
    with jax.numpy_dtype_promotion("strict"):
        assert layout(jax.eval_shape(jax.vmap(gradient(name)), Xs, ys)) == layout(Xs)
    assert layout(jax.eval_shape(over_devices(gradient(name)), Xs, ys)) == layout(Xs)


def test_a_gradient_within_shard_map_is_each_problems_own():
    Xs, ys = np.stack([X, X[::-1]]), np.stack([y, y])
    wanted = jax.jit(jax.vmap(gradient("lasso")))(Xs, ys)
    assert_same(jax.jit(over_devices(gradient("lasso")))(Xs, ys), wanted, 1e-4)


@pytest.mark.parametrize("name", [name if name == "lasso" else slow(name) for name in CALLS])
def test_results_stay_on_the_datas_device(name):
    device = jax.devices("cpu")[1]
    result = CALLS[name](*jax.device_put((X, y), device))
    arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
    assert all(array.devices() == {device} for array in arrays)
    assert arrays or name == "classify"  # whose labels are NumPy's


@pytest.mark.parametrize(
    "name",
    ["lasso", "ridge", *map(slow, ["groups", "cross_validate", "ridge_loo", "lars_path", "ols"])],
)
def test_a_transfer_guard_lets_the_options_through(name):
    arrays = jax.device_put((X, y))
    with jax.transfer_guard("disallow"):
        found = main_result(name, *arrays)
    assert_same(found, main_result(name, X, y), 1e-2)


def test_a_transfer_guard_still_refuses_data_on_the_host():
    on_device = jax.device_put(X)
    with (
        jax.transfer_guard("disallow"),
        pytest.raises(jax.errors.JaxRuntimeError, match="transfer"),
    ):
        fitted(on_device, y)


def test_survival_curves_take_committed_arrays():
    table = np.asarray(survival(y))
    fit = jaxreg.lasso(X, table, 0.1, family="cox")
    wanted = jaxreg.survival_curves(X, table, fit, X[:3])
    found = jaxreg.survival_curves(*jax.device_put((X, table, fit, X[:3]), jax.devices("cpu")[1]))
    assert_same(found.survival, wanted.survival, 1e-5)


def test_predictions_export_for_any_number_of_rows():
    fit = jaxreg.lasso_path(X, y > 0, family="logistic", n_lams=3)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 6"), X.dtype)
    exported = jax.export.export(jax.jit(fit.predict))(rows)
    for count in 1, 7:
        assert_same(exported.call(X[:count]), fit.predict(X[:count]), 1e-5)


def test_a_function_that_returns_a_fit_is_serialised_with_its_names():
    frame = pd.DataFrame(X, columns=list("abcdeé"))
    exported = jax.export.export(jax.jit(lambda y: jaxreg.ridge(frame, y, 0.1)))(y)
    fit = jax.export.deserialize(exported.serialize()).call(y)
    assert fit.feature_names == tuple("abcdeé") and fit.converged
    assert_same(fit.coef, jaxreg.ridge(X, y, 0.1).coef, 1e-3)


@pytest.mark.slow
def test_rows_picked_from_a_bcoo_fit_as_they_do_dense():
    rows = np.arange(0, 40, 2)
    assert_same(fitted(BCOO.fromdense(X)[rows], y[rows]).coef, fitted(X[rows], y[rows]).coef, 1e-3)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_fitted_in_float32(dtype):
    rounded = jnp.asarray(X, dtype), jnp.asarray(y, dtype)
    fit = fitted(*rounded)
    assert fit.coef.dtype == np.float32 and fit.converged
    assert_same(fit.coef, fitted(*(np.asarray(array, float) for array in rounded)).coef, 1e-3)


@pytest.mark.parametrize("hold", [np.asarray, jnp.asarray])
def test_a_batch_of_fits_predicts_on_a_matching_batch_of_rows(hold):
    paths = [jaxreg.lasso_path(X, s * y > 0, [0.1, 0.01], family="logistic") for s in (1, -1)]
    batch = jax.tree.map(lambda *arrays: hold(np.stack(arrays)), *paths)
    rows, offset = np.stack([X[:5], X[5:10]]), y[:10].reshape(2, 5)
    wanted = [path.predict(X, offset=o) for path, X, o in zip(paths, rows, offset, strict=True)]
    assert_same(batch.predict(hold(rows), offset=offset, paired=True), np.stack(wanted), 1e-5)
    labels = [path.classify(X) for path, X in zip(paths, rows, strict=True)]
    np.testing.assert_array_equal(batch.classify(hold(rows), paired=True), labels)
    assert batch.predict(rows).shape == (2, 2, 2, 5)
    for unmatched in rows[0], rows[:1]:
        with pytest.raises(ValueError, match="must start with the fits' batch axes"):
            batch.predict(unmatched, paired=True)
