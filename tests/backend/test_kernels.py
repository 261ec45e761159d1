"""The forms chosen for speed give what the plain ones give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import lasso_path

import jaxreg
from jaxreg.backend.control import batch_max, few_at_a_time
from jaxreg.backend.elementwise import softplus
from jaxreg.backend.products import Tiling, long_dot, lower_blocks, symmetric_from
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import device_of, tracing_for


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softplus_is_right_to_a_few_roundings(dtype):
    sizes = np.concatenate([np.geomspace(1e-20, 80, 2000), [0, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(invalid="ignore"):
        exact = np.logaddexp(0, x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(jax.jit(softplus)(x), exact, rtol=4 * np.finfo(dtype).eps)


def test_softplus_has_no_corner_at_zero():
    x = np.array([-3.0, 0.0, 2.0])
    np.testing.assert_allclose(jax.vmap(jax.grad(softplus))(x), expit(x), rtol=1e-14)
    bend = jax.vmap(jax.grad(jax.grad(softplus)))(x)
    np.testing.assert_allclose(bend, expit(x) * expit(-x), rtol=1e-14)


@pytest.mark.parametrize("n_rows", [5, 32, 39])
def test_reductions_count_every_row_once_and_keep_nan(n_rows):
    values = np.random.default_rng(0).uniform(size=(n_rows, 9))
    values[-1, 0], values[0, 1], values[-1, 2] = 2, np.nan, np.nan
    total, largest = jax.jit(reduce_rows)([values], [values])
    np.testing.assert_allclose(total, values.sum(axis=0), rtol=1e-14)
    np.testing.assert_array_equal(largest, values.max(axis=0))


def test_only_members_with_their_own_matrix_are_cut_into_chunks():
    def largest_in_chunk(matrix, value):
        return few_at_a_time(batch_max, (value,), matrix, elements=12)

    matrices, values = jnp.ones((5, 2, 2)), jnp.arange(5)
    assert jax.vmap(largest_in_chunk)(matrices, values).tolist() == [2, 2, 2, 4, 4]
    assert jax.vmap(largest_in_chunk, (None, 0))(matrices[0], values).tolist() == [4] * 5


@pytest.mark.slow
def test_a_batch_in_uneven_chunks_matches_scikit_learn():
    rng, lams = np.random.default_rng(0), np.array([0.5, 0.1, 0.05])
    X = rng.standard_normal((7, 260, 200))
    y = X[..., :5].sum(axis=-1) + rng.standard_normal((7, 260))
    fits = jax.vmap(lambda X, y: jaxreg.lasso_path(X, y, lams, fit_intercept=False))(X, y)
    expected = [lasso_path(*data, alphas=lams, tol=1e-12)[1].T for data in zip(X, y, strict=True)]
    assert fits.converged.all()
    np.testing.assert_allclose(fits.coef, expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_each_devices_tiles_and_reductions(device):
    rows = np.random.default_rng(0).normal(size=(40, 1103))

    def on_device(rows):
        with tracing_for(device):
            tiling = Tiling.for_width(rows.shape[1])
            assert len(tiling.strips) == {"cpu": 3, "gpu": 1}[device]  # which is cut in a loop
            blocks = lower_blocks([rows[:, strip].T for strip in tiling.strips])
            return symmetric_from(blocks), *reduce_rows([rows], [rows])

    for found, expected in zip(
        jax.jit(on_device)(rows), (rows.T @ rows, rows.sum(axis=0), rows.max(axis=0)), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_device_is_the_datas_or_else_the_default():
    on_cpu = jax.device_put(1.0, jax.devices("cpu")[0])
    with jax.default_device("tpu"):  # a name, so nothing is started
        assert [device_of(a) for a in (on_cpu, np.ones(1))] == ["cpu", "tpu"]


@pytest.mark.parametrize(("copies", "width"), [(1, 1), (1, 3), (5, 1), (5, 3)])
def test_a_narrow_product_over_sorted_rows_keeps_its_digits(copies, width):
    counts = [39_000, 11_000, 17_000, 33_000]
    left = np.repeat(np.float32([[-1.1, -1.1, 1.1, 1.1], [1.3, 1.3, 1.3, 1.3]]), counts, axis=1)
    right = np.repeat(np.float32([[-0.22], [0.78], [-0.66], [0.34]]) / 100_000, counts, axis=0)
    left, right = np.tile(left, (copies, 1)), np.tile(right, width)
    exact = left.astype(float) @ right.astype(float)
    np.testing.assert_allclose(jax.jit(long_dot)(left, right), exact, rtol=0, atol=1e-5)
