"""Data as people hold it, and arguments that are refused."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracle import Exact, assert_same, base

import jaxreg

X, y, w = base(np.float64)
FULL = {
    "X": X,
    "y": y,
    "lam": 0.05,
    "l1_ratio": 0.5,
    "weights": w,
    "offset": np.zeros(60),
    "penalty_factor": np.ones(8),
    "lower": np.full(8, -9.0),
    "upper": np.full(8, 9.0),
    "init": np.zeros(8),
    "tol": 1e-8,
    "max_iter": 1000,
}


def spoilt(name, value):
    array = np.array(FULL[name], float)
    array.flat[-1] = value
    return name, array


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONTAINERS = {
    "lists": lambda a: a.tolist(),
    "pandas": lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    "nullable": lambda a: (pd.DataFrame(a) if a.ndim == 2 else pd.Series(a)).convert_dtypes(),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "strided": lambda a: a.repeat(2, axis=0)[::2],
    "big-endian": lambda a: a.astype(">f8"),
    "jax": jnp.asarray,
}
BAD_VALUES = [
    *(spoilt(name, np.nan) for name in FULL if name != "max_iter"),
    *(spoilt(name, np.inf) for name in ("X", "y", "lam", "weights", "offset", "lower", "init")),
    *(spoilt(name, -1) for name in ("lam", "l1_ratio", "weights", "penalty_factor", "tol")),
    spoilt("l1_ratio", 1.1),
    spoilt("upper", -10),
    ("weights", np.zeros(60)),
    ("max_iter", -1),
]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers(kind):
    hold = CONTAINERS[kind]
    fit = jaxreg.lasso(hold(X), hold(y), 0.05, weights=hold(w))
    with jaxreg.running("compiled") if kind == "jax" else nullcontext():
        plain = jaxreg.lasso(X, y, 0.05, weights=w)
    assert_same(fit.coef, plain.coef, 1e-12)
    assert_same(fit.predict(hold(X)), X @ np.asarray(fit.coef) + fit.intercept, 1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.int32, np.int64])
@pytest.mark.parametrize("hold", [np.asarray, jnp.asarray])
def test_integers_and_booleans_become_floats(dtype, hold):
    counts, whole = np.abs(60 * X).astype(int).astype(dtype), (10 * y).astype(int)
    counts = X > 0 if dtype is bool else counts
    fit = jaxreg.lasso(hold(counts), hold(whole), 1, weights=w)
    assert_same(fit.coef, Exact(counts, whole, 1, weights=w).solve(), 1e-4)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
def test_the_dtype_follows_the_data_and_not_the_options(dtype):
    narrow = jnp.asarray(X, dtype), jnp.asarray(y, dtype)
    fit = jaxreg.lasso(*narrow, np.float64(0.05), weights=w)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(fit)} == {"float32", "int32"}
    assert_same(fit.coef, Exact(*narrow, 0.05, weights=w).solve())


def test_a_column_y_is_one_target():
    fit = jaxreg.lasso(X, y[:, None], 0.05, weights=w)
    assert (fit.coef.shape, fit.gap.shape, fit.predict(X).shape) == ((8, 1), (1,), (60, 1))
    assert_same(fit.coef[:, 0], jaxreg.lasso(X, y, 0.05, weights=w).coef, 1e-12)


def test_the_callers_arrays_are_not_changed():
    given = {name: np.array(value) for name, value in FULL.items()}
    on_device = jax.tree.map(jnp.asarray, given)
    for arguments in (given, on_device):
        jaxreg.elastic_net(**arguments)
        for name, value in arguments.items():
            np.testing.assert_array_equal(value, FULL[name])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", X[:0], "X must have shape"),
        ("X", X[:, :0], "X must have shape"),
        ("X", X[:, 0], "X must have shape"),
        ("X", [[1, 2], [3]], "X is not a rectangular"),
        ("X", X * 1j, "X must hold real numbers"),
        ("y", scipy.sparse.csr_array(X), "densify"),
        ("X", np.ma.masked_greater(X, 2), "masked"),
        ("X", pd.DataFrame(X).assign(city="1"), "column 'city' of X"),
        ("X", pd.DataFrame(X).assign(age=pd.array([None] * 60, "Int64")), "column 'age' of X"),
        ("y", y[1:], "y must have shape"),
        ("y", None, "y "),
        ("weights", w[:, None], "weights must be of shape"),
        ("weights", w[1:], "weights must be of shape"),
        ("offset", y[:, None], "offset must be"),
        ("penalty_factor", np.ones(9), "penalty_factor must be"),
        ("lower", np.ones((8, 1)), "lower must be"),
        ("lam", [0.1, 0.2], "lam must be a number"),
        ("l1_ratio", [0.1, 0.2], "l1_ratio must be a number"),
        ("init", np.ones(9), "init must be"),
        ("solver", "cd", "solver must be one of"),
        ("family", "gama", "family must be"),
        ("standardize", "no", "standardize must be"),
    ],
)
def test_a_bad_argument_is_named(name, value, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.elastic_net(**FULL | {name: value})


@pytest.mark.parametrize(
    "options", [{"lams": []}, {"lams": 0.1}, {"n_lams": 0}, {"lam_min_ratio": 2.0}]
)
def test_a_bad_grid_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        jaxreg.ridge_path(X, y, **options)


fit_under_jit = jax.jit(lambda arguments: jaxreg.elastic_net(**arguments))


@pytest.mark.parametrize(("name", "value"), BAD_VALUES, ids=[name for name, _ in BAD_VALUES])
def test_a_bad_value_raises_or_under_jit_gives_nan(name, value):
    arguments = FULL | {name: value}
    with pytest.raises(ValueError, match=rf"^(\w+ and )?{name}\b"):
        jaxreg.elastic_net(**arguments)
    fit = fit_under_jit(jax.tree.map(np.asarray, arguments))
    assert fit.status == jaxreg.Status.INVALID_INPUT and not fit.converged
    assert np.isnan(fit.coef).all() and np.isnan(fit.intercept)


@pytest.mark.parametrize("shape", [(3000, 8), (20, 5000)])
def test_one_nan_among_many_values_is_found_even_at_zero_weight(shape):
    big, target, weights = base(np.float64, *shape)
    big[7, 5], weights[7] = np.nan, 0
    with pytest.raises(ValueError, match="X holds NaN"):
        jaxreg.lam_max(big, target, weights=weights)


@pytest.mark.parametrize("call", [jaxreg.lasso_path, jaxreg.cross_validate, jaxreg.lam_max])
def test_a_message_names_the_column_or_the_target(call):
    third = np.where(np.arange(8) == 2, np.nan, 1)
    with pytest.raises(ValueError, match=r"X holds NaN or infinity \(column 2\)"):
        call(X * third, y)
    with pytest.raises(ValueError, match=r"y holds NaN or infinity \(target 2\)"):
        call(X, X * third)
    with pytest.raises(ValueError, match=r"penalty_factor .* \(column 2\)"):
        call(X, y, penalty_factor=third)
    with pytest.raises(ValueError, match=r"lower <= upper .* \(column 2\)"):
        call(X, y, lower=0, upper=third)


def test_a_message_names_the_target_with_a_bad_label():
    with pytest.raises(ValueError, match=r"must not be negative \(target 1\)"):
        jaxreg.lasso(X, np.c_[y**2, -(y**2)], 0.1, family="poisson")


def test_impossible_sizes_are_refused_from_the_shapes():
    with pytest.raises(ValueError, match="at most 10,000,000 lams"):
        jaxreg.lasso_path(X, y, n_lams=10**8)
    with pytest.raises(ValueError, match="50,000,000,000 coefficients"):
        jaxreg.ridge_path(np.ones((2, 50_000)), np.ones((2, 10_000)))
    with pytest.raises(ValueError, match="3,000 classes in 3,000 rows"):
        jaxreg.lasso(np.ones((3000, 2)), np.arange(3000), 0.1, family="multinomial")
