"""An X that is a linear function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from structured_oracle import assert_slopes, problem, response

import jaxreg
from jaxreg import Operator
from jaxreg.penalties import Fused, Group, SparseGroup, differences

X, y = problem()
P = X.shape[1]
N = 120
RNG = np.random.default_rng(0)
KERNEL = np.array([0.2, 0.6, 1, 0.5, 0.1])
BLUR = np.stack([np.convolve(spike, KERNEL, "same") for spike in np.eye(N)], axis=1)
BLURRED = BLUR @ (RNG.normal(size=N) * (RNG.random(N) < 0.1)) + 0.05 * RNG.normal(size=N) + 1


def convolved(b, kernel):
    return jnp.convolve(b, kernel, "same")


def assert_same(fit, expected, atol=2e-4):
    assert np.all(fit.converged)
    assert np.all(np.abs(fit.objective - expected.objective) <= fit.gap + expected.gap)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=atol)
    np.testing.assert_allclose(fit.intercept, expected.intercept, atol=10 * atol)


OPTIONS = {
    "lasso": {},
    "ridge": {"l1_ratio": 0},
    "no intercept": {"l1_ratio": 0.5, "fit_intercept": False},
    "rows": {"weights": np.arange(40) % 3, "offset": np.sin(np.arange(40)) / 3},
    "features": {"penalty_factor": np.r_[0, np.inf, np.linspace(0.5, 2, 10)], "upper": 0.2},
    "groups": {"penalty": Group(np.arange(P) // 4)},
    "sparse groups": {"penalty": SparseGroup(np.arange(P) // 4), "l1_ratio": 0.7},
    "fused": {"penalty": Fused(differences(P)), "lower": -0.1},
    "fused by gradients": {"penalty": Fused(differences(P)), "lower": -0.1, "solver": "fista"},
}


@pytest.mark.way("auto")
@pytest.mark.parametrize("family", ["gaussian", "logistic", "multinomial"])
@pytest.mark.parametrize("name", OPTIONS)
def test_scipys_operator_gives_the_fit_of_its_matrix(name, family):
    target, options = response(family, y), OPTIONS[name] | {"family": family, "tol": 1e-10}
    path = jaxreg.fit_path(aslinearoperator(X), target, [0.2, 0.05], **options)
    expected = jaxreg.fit_path(X, target, [0.2, 0.05], **options | {"solver": "auto"})
    if "fused" in name and family == "multinomial":  # A shift of every class changes nothing.
        np.testing.assert_allclose(path.predict(X), expected.predict(X), atol=1e-4)
        return
    assert_same(path, expected)
    np.testing.assert_array_equal(path.coef == 0, expected.coef == 0)


@pytest.mark.way("auto")
@pytest.mark.parametrize("family", ["gaussian", "logistic", "multinomial"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_means_far_larger_than_the_spread_do_not_stall_an_operator(l1_ratio, family):
    shifted, target = X + np.linspace(0, 1e4, P), response(family, y)
    options = {"family": family, "l1_ratio": l1_ratio, "tol": 1e-10}
    path = jaxreg.fit_path(aslinearoperator(shifted), target, [0.2, 0.05], **options)
    expected = jaxreg.fit_path(X, target, [0.2, 0.05], **options)
    assert path.converged.all()
    np.testing.assert_allclose(path.predict(shifted), expected.predict(X), atol=1e-4)


@pytest.mark.way("auto")
@pytest.mark.parametrize("name", ["lasso", "features", "groups", "sparse groups", "rows"])
def test_and_its_lam_max(name):
    options = OPTIONS[name] | {"family": "poisson"}
    target = response("poisson", y)
    top = jaxreg.lam_max(aslinearoperator(X), target, **options)
    if name == "features":  # The free feature's own bound is slack.
        assert jaxreg.fit(X, target, top, **options).coef[0] < 0.2
    assert top == pytest.approx(jaxreg.lam_max(X, target, **options), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow_unless("float32")
def test_a_convolution_gives_the_fit_of_its_matrix(dtype):
    blur = Operator(convolved, (N, N), KERNEL.astype(dtype))
    path = jaxreg.lasso_path(blur, BLURRED.astype(dtype), n_lams=3, lam_min_ratio=0.05)
    assert isinstance(path.coef, np.ndarray) and path.coef.dtype == dtype
    np.testing.assert_allclose(blur @ BLURRED, BLUR @ BLURRED, 1e-5)
    expected = jaxreg.lasso_path(BLUR, BLURRED, n_lams=3, lam_min_ratio=0.05)
    np.testing.assert_allclose(path.lam, expected.lam, 1e-5)
    assert_same(path, expected, 2e-3 if dtype == np.float32 else 1e-6)
    np.testing.assert_allclose(path.predict(blur), path.predict(BLUR), atol=1e-5)
    np.testing.assert_allclose(
        *(jaxreg.assess(path, A, BLURRED)["mse"] for A in (blur, BLUR)), 1e-4
    )


def test_complex_data_as_pairs_in_groups():
    seen = RNG.permutation(64)[:30]

    def sampled_spectrum(pairs):
        spectrum = jnp.fft.fft(pairs[::2] + 1j * pairs[1::2])[seen]
        return jnp.concatenate([spectrum.real, spectrum.imag])

    truth = np.zeros(128)
    truth[[6, 7, 40, 41, 90, 91]] = 1, -2, 0.5, 0.5, 0, 1.5
    measured = sampled_spectrum(truth)
    options = {"penalty": Group(np.arange(128) // 2), "fit_intercept": False}
    fit = jaxreg.fit(Operator(sampled_spectrum, (60, 128)), measured, 1e-3, **options)
    assert isinstance(fit.coef, jax.Array)
    assert_same(
        fit,
        jaxreg.fit(
            np.asarray(jax.jacfwd(sampled_spectrum)(truth)), np.asarray(measured), 1e-3, **options
        ),
    )
    assert np.flatnonzero(fit.coef).tolist() == [6, 7, 40, 41, 90, 91]


@pytest.mark.parametrize("kind", ["scipy", "jax"])
def test_cross_validation_holds_out_rows(kind):
    operator = aslinearoperator(BLUR) if kind == "scipy" else Operator(convolved, (N, N), KERNEL)
    options = {"lams": [0.01, 0.002], "l1_ratio": 0.8, "folds": 3, "keep_predictions": True}
    with jaxreg.running("auto"):
        cv, expected = (jaxreg.cross_validate(A, BLURRED, **options) for A in (operator, BLUR))
    np.testing.assert_allclose(cv.fold_error, expected.fold_error, 1e-3)
    np.testing.assert_allclose(cv.predictions, expected.predictions, atol=1e-3)


@pytest.mark.way("auto")
def test_ridges_default_grid_spans_the_fits():
    path = jaxreg.ridge_path(aslinearoperator(X), y, n_lams=5)
    assert_same(path, jaxreg.ridge_path(X, y, path.lam))
    assert path.deviance_explained[0] < 0.1
    assert path.deviance_explained[-1] == pytest.approx(
        jaxreg.ridge(X, y, 0).deviance_explained, 1e-3
    )


@pytest.mark.parametrize(
    "name",
    [
        "lasso",
        pytest.param("groups", marks=pytest.mark.slow),
        pytest.param("fused", marks=pytest.mark.slow),
    ],
)
def test_derivatives_reach_the_arguments(name):
    penalty = {"groups": Group(np.arange(N) // 2), "fused": Fused(differences(N), 0.5)}.get(name)

    def score(kernel, gain, y, lam):
        # The gain is traced too, and the function closes over it.
        blur = Operator(lambda b, kernel: gain * convolved(b, kernel), (N, N), kernel)
        fit = jaxreg.fit(blur, y, lam, penalty=penalty, tol=1e-12)
        return jnp.sum(jnp.sin(fit.coef + np.arange(N))) + fit.intercept + fit.objective

    assert_slopes(score, KERNEL, 1.3, BLURRED, 2e-3, step=1e-6, rtol=2e-4)


def test_an_operator_is_a_pytree_for_vmap():
    kernels = np.stack([KERNEL, KERNEL[::-1]])
    fits = jax.jit(jax.vmap(lambda blur: jaxreg.ridge(blur, BLURRED, 0.01)))(
        Operator(convolved, (N, N), kernels)
    )
    for fit, matrix in zip(fits, (BLUR, BLUR.T), strict=True):
        assert_same(fit, jaxreg.ridge(matrix, BLURRED, 0.01))


def test_a_million_coefficients_need_memory_for_under_30_vectors():
    def fit(y, kernel):
        return jaxreg.lasso(Operator(convolved, (len(y), len(y)), kernel), y, 1e-7)

    shapes = (jax.ShapeDtypeStruct((n,), np.float32) for n in (10**6, 5))
    memory = jax.jit(fit).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 29 * 4 * 10**6


@pytest.mark.way("auto")
@pytest.mark.parametrize("penalty", [None, Fused(differences(P))])
def test_separable_classes_have_no_optimum(penalty):
    """The lasso leaves the first feature free, and Fused leaves a common coefficient free."""
    free = (
        {"penalty_factor": np.arange(P) > 0}
        if penalty is None
        else {"penalty": penalty, "solver": "fista"}
    )
    score = X[:, 0] if penalty is None else X.sum(axis=1)
    with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum"):
        fit = jaxreg.fit(
            aslinearoperator(X), score > np.median(score), 0.1, family="logistic", **free
        )
    assert fit.status == jaxreg.Status.NO_OPTIMUM and fit.n_iter < 5000


@pytest.mark.way("auto")
@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("scale", [1e-6, 1e-15])
def test_a_tiny_column_is_not_hidden_from_the_gap(scale):
    scaled = X * np.r_[scale, np.ones(P - 1)]
    fit = jaxreg.ridge(aslinearoperator(scaled), y, 0.0, max_iter=500)
    assert fit.objective - jaxreg.ridge(X, y, 0.0).objective <= fit.gap


def test_a_function_that_is_not_linear_is_refused():
    functions = [jnp.tanh, jnp.abs, jnp.square, lambda b: b + 1, lambda b: jnp.clip(b, -50, 50)]
    functions += [lambda b: b.astype("f4"), lambda b: 2 * b]

    def status(number):
        chosen = Operator(
            lambda b, k: jax.lax.switch(
                k, [lambda b, f=f: f(b).astype(b.dtype) for f in functions], b
            ),
            (40, 40),
            number,
        )
        return jaxreg.lasso(chosen, y, 0.1).status

    statuses = [jax.jit(status)(number) for number in range(len(functions))]
    assert statuses == [jaxreg.Status.INVALID_INPUT] * 6 + [0]


@pytest.mark.way("auto")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda A: jaxreg.lasso(A, y, 0.1, standardize=True),
            "standardize, which needs the columns",
        ),
        (
            lambda A: jaxreg.fit(A, y, 0.1, constraints=jaxreg.LinearConstraint(np.ones(P), 0)),
            "need the columns",
        ),
        (lambda A: jaxreg.fit(A, y, 0.1, penalty=jaxreg.penalties.MCP()), "the penalty MCP"),
        (lambda A: jaxreg.lasso(A, y, 0.1, family="lad"), "the quantile loss"),
        (lambda A: jaxreg.ridge_loo(A, y), "needs the columns"),
        (lambda A: jaxreg.lars_path(A, y), "needs the columns"),
        (lambda A: jaxreg.information_criteria(A, y, jaxreg.lasso(X, y, 0.1)), "an operator"),
        (lambda A: jaxreg.stats.refit(A, y, jaxreg.lasso(X, y, 0.1)), "an operator"),
        (lambda A: jax.jit(lambda y: jaxreg.lasso(A, y, 0.1))(y), "only on the host"),
        (lambda A: jaxreg.lasso(1j * A, y, 0.1), "pairs of real"),
        (
            lambda A: jaxreg.lasso(LinearOperator(X.shape, A.matvec, (2 * A).rmatvec), y, 0.1),
            "the transpose",
        ),
        (lambda A: jaxreg.lasso(Operator(jnp.fft.fft, (40, 40)), y, 0.1), "40 real numbers"),
        (lambda A: jaxreg.lasso(Operator(jnp.diff, (40, 40)), y, 0.1), "40 real numbers"),
        (lambda A: Operator(jnp.cumsum, 40), "a static shape"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(aslinearoperator(X))
