"""The calls under JAX's transforms, and what they lower to."""

import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Exact, assert_same, base, correlated

import jaxreg

TALL, WIDE = base(np.float64), base(np.float64, 20, 100)
PATHS = [jaxreg.lasso_path, jaxreg.elastic_net_path, jaxreg.ridge_path]


def shapes(*sizes, dtype=jnp.float32):
    return [jax.ShapeDtypeStruct(size, dtype) for size in sizes]


@pytest.mark.parametrize("model", [jaxreg.lasso, jaxreg.ridge])
@pytest.mark.parametrize(
    "data", [TALL, pytest.param(WIDE, marks=pytest.mark.slow)], ids=["tall", "wide"]
)
def test_jit_vmap_and_scan_give_the_same_fits(model, data):
    X, y, w = data
    lams = np.array([1, 0.1, 0.003])
    fit_at = partial(model, X, y, weights=w)
    alone = jax.tree.map(lambda *fits: np.stack(fits), *map(fit_at, lams))

    @jax.jit
    def transformed(lams):
        return jax.vmap(fit_at)(lams), jax.lax.scan(lambda _, lam: (None, fit_at(lam)), None, lams)[
            1
        ]

    for fits in transformed(lams):
        assert fits.converged.all()
        assert_same(fits.coef, alone.coef, 1e-5)
        assert_same(fits.objective, alone.objective, 1e-8)


@pytest.mark.slow
def test_vmap_over_every_number_of_a_path():
    X, y, w = WIDE
    rng = np.random.default_rng(0)
    batch = {
        "X": np.stack([X, X[::-1] ** 3]),
        "y": np.stack([y, -y]),
        "l1_ratio": np.array([1, 0.1]),
        "weights": np.stack([w, w**2]),
        "penalty_factor": rng.uniform(0.5, 2, (2, 100)),
        "upper": np.array([np.inf, 0.1]),
    }
    paths = jax.vmap(partial(jaxreg.elastic_net_path, n_lams=10))(**batch)
    assert paths.coef.shape == (2, 10, 100)
    assert paths.predict(X[:7]).shape == (2, 10, 7)
    for index, path in enumerate(paths):
        exact = Exact(lam=path.lam[6], **{name: value[index] for name, value in batch.items()})
        assert_same(path.coef[6], exact.solve(), 1e-4)


@pytest.mark.slow
def test_nested_batches_take_turns_at_their_working_sets():
    X, Y = correlated(30, 200, 2)
    lams = np.array([1e3, 0.3, 0.01])
    by_lam = jax.vmap(lambda y, lam: jaxreg.lasso(X, y, lam), (None, 0))
    fits = jax.vmap(by_lam, (1, None))(Y, lams)
    assert fits.converged.all() and not fits.coef[:, 0].any()
    for y, coefs in zip(Y.T, np.asarray(fits.coef), strict=True):
        for lam, coef in zip(lams[1:], coefs[1:], strict=True):
            assert_same(coef, Exact(X, y, lam).solve(start=coef), 1e-4)


@pytest.mark.slow
@pytest.mark.way("compiled")
def test_new_numbers_do_not_compile_again(caplog):
    X, y, w = TALL

    def fit(scale, number):
        return jaxreg.elastic_net(
            X * scale,
            y,
            number(0.1 * scale),
            number(scale / 4),
            weights=w**scale,
            offset=y / (1 + scale),
            penalty_factor=np.full(8, scale),
            lower=np.full(8, -scale),
            upper=np.full(8, scale),
            init=np.full(8, scale),
            tol=number(1e-6 * scale),
            max_iter=1000 * scale,
        )

    with jax.log_compiles():
        first = fit(1, float)
        caplog.clear()
        later = [fit(2, np.float32), fit(3, np.float64)]
        assert "jit(fit)" not in caplog.text
        jaxreg.ridge(X[:9, :2], y[:9], 1)
        assert "jit(fit)" in caplog.text
    assert all(np.any(other.coef != first.coef) for other in later)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def traced(lam, tol):
        return jaxreg.ridge(X, y, lam, tol=tol).objective

    assert traced(0.1, 1e-6) < traced(0.2, 1e-7)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("size", [(3000, 1200), (300, 4000)], ids=["tall", "wide"])
@pytest.mark.slow_unless("tall-ridge|wide-elastic")
def test_exports_for_accelerators_with_every_product_at_full_precision(path, size):
    @jax.jit
    def program(X, y, factor):
        fit = path(X, y, penalty_factor=factor, solver="auto-accelerator")
        textbook = path(X, y, lower=0, solver="fista")
        return fit, fit.predict(X), textbook, jaxreg.lam_max(X, y)

    arguments = shapes(size, (size[0], 3), size[1:])
    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        text = jax.export.export(program, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert len(products) > 10
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
    assert "f64" not in text and "callback" not in text


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "size", [(20, 100_000), (200_000, 2), (3_000_000, 1000), (1000, 3_000_000)], ids=str
)
@pytest.mark.slow_unless(r"\(20, |\(200000,")
def test_no_array_outgrows_the_data_and_the_result(path, size):
    text = jax.jit(path).lower(*shapes(size, size[:1])).as_text()
    dimensions = {tuple(map(int, d.split("x")[:-1])) for d in re.findall(r"<((?:\d+x)+)", text)}
    assert max(np.prod(d) for d in dimensions) <= max(np.prod(size), 2 * 100 * size[1])


@pytest.mark.slow
def test_a_wide_path_needs_at_most_three_times_x_in_temporaries():
    arguments = shapes((500, 20_000), (500,), dtype=jnp.float64)
    compiled = jax.jit(partial(jaxreg.lasso_path, solver="auto-cpu")).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 3 * 500 * 20_000 * 8
