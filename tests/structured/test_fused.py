"""The generalised lasso."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from jax.experimental.sparse import BCOO
from structured_oracle import assert_minimum, assert_slopes, force, problem, response, solve

import jaxreg
from jaxreg.penalties import Fused, differences

X, y = problem()
P = X.shape[1]
LINE, GRID = differences(P), differences((3, 4))
MATRICES = {
    "line": LINE,
    "trend": differences(P, 2),
    "grid": GRID,
    "dense": np.random.default_rng(0).normal(size=(15, P)),
}


def generalised(matrix, lam, share=0.0):
    return lambda cp, b: (
        lam * ((1 - share) * cp.sum(cp.abs(matrix @ b)) + share * cp.sum(cp.abs(b)))
    )


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("shape", [(7,), (4, 5), (1, 6), (4, 2, 5)])
def test_differences_are_numpys(shape, order):
    values = np.random.default_rng(0).normal(size=shape)
    expected = [np.diff(values, order, axis).ravel() for axis in range(len(shape))]
    np.testing.assert_allclose(differences(shape, order) @ values.ravel(), np.concatenate(expected))


@pytest.mark.parametrize("given", [(1,), (3, 3), (0,), (2.5,), (4, 0), ((),)])
def test_differences_need_neighbours(given):
    with pytest.raises(ValueError, match="order"):
        differences(*given)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("method", ["whole", "by features", "by rows", "sparse", "products"])
def test_every_method_finds_the_minimum(method, name, share, monkeypatch):
    force(monkeypatch, method)
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(X, y, 0.1, penalty=Fused(MATRICES[name], share))
    least, coef = solve(X, y, penalty=generalised(MATRICES[name], 0.1, share))
    assert_minimum(fit, least, coef)
    if name in ("line", "grid"):
        np.testing.assert_array_equal(
            MATRICES[name] @ fit.coef == 0, abs(MATRICES[name] @ coef) < 1e-6
        )
        np.testing.assert_array_equal(fit.coef == 0, abs(coef) < 1e-7)


@pytest.mark.parametrize(
    ("family", "share", "how"),
    [("gaussian", 0, "at-once"), ("logistic", 0.3, "at-once"), ("logistic", 0, "compiled")],
)
@pytest.mark.slow_unless("at-once")
def test_a_long_chain_on_wide_data(family, share, how):
    (X, y), line = problem(30, 450), differences(450)
    target = response(family, y)
    with jaxreg.running(how):
        path = jaxreg.fit_path(X, target, penalty=Fused(line, share), family=family, n_lams=3)
    for fit in path[1:]:
        assert_minimum(fit, *solve(X, target, family, generalised(line, float(fit.lam), share)))
    assert not np.diff(path.coef[0]).any() and np.count_nonzero(np.diff(path.coef[2])) < 60


@pytest.mark.parametrize("family", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("method", ["whole", "by features", "products"])
def test_other_losses_with_bounds(family, method, monkeypatch):
    force(monkeypatch, method)
    target = response(family, y)
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(X, target, 0.03, penalty=Fused(GRID, 0.2), family=family, lower=-0.05)
    assert_minimum(
        fit, *solve(X, target, family, generalised(GRID, 0.03, 0.2), lambda b: [b >= -0.05])
    )


def test_standardising_and_constraints():
    total = jaxreg.LinearConstraint(np.ones(P), 1, 1)
    fit = jaxreg.fit(X, y, 0.1, penalty=Fused(LINE), standardize=True, constraints=total)
    matrix = LINE.toarray() * X.std(axis=0)
    assert_minimum(
        fit, *solve(X, y, penalty=generalised(matrix, 0.1), limits=lambda b: [sum(b) == 1])
    )


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow_unless("float32-auto|float64-fista")
def test_compiled_paths_fuse_exactly(dtype, solver):
    def path(X, y, matrix):
        return jaxreg.fit_path(X, y, [0.3, 0.1], penalty=Fused(matrix), solver=solver)

    matrix = BCOO.from_scipy_sparse(GRID) if solver == "auto" else GRID.toarray()
    found = jax.jit(path)(X.astype(dtype), y.astype(dtype), matrix)
    for fit in found:
        least, coef = solve(X, y, penalty=generalised(GRID, float(fit.lam)))
        assert fit.converged and fit.coef.dtype == dtype
        assert abs(fit.objective - least) <= fit.gap + 1e-9
        np.testing.assert_array_equal(GRID @ np.asarray(fit.coef) == 0, abs(GRID @ coef) < 1e-6)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("identity", [np.eye, scipy.sparse.eye_array])
def test_trend_filtering_meets_its_optimality_conditions(identity, order):
    """The residuals' repeated sums are the multipliers, which reach lam only at a knot."""
    n = 600
    signal = np.sin(np.linspace(0, 9, n)) + 0.3 * np.random.default_rng(0).normal(size=n)
    with jaxreg.running("at-once"):
        path = jaxreg.fit_path(
            identity(n), signal, penalty=Fused(differences(n, order)), n_lams=4, fit_intercept=False
        )
    trend = np.polynomial.Polynomial.fit(np.arange(n), signal, order - 1)(np.arange(n))
    np.testing.assert_allclose(path.coef[0], trend, atol=1e-7)
    for fit in path:
        multipliers = (signal - fit.coef) / n / fit.lam
        for _ in range(order):
            multipliers = -np.cumsum(multipliers)[:-1]
        bends = np.diff(fit.coef, order)
        knots = np.abs(bends) > 1e-12
        assert np.abs(multipliers).max() == pytest.approx(1, 1e-6) and knots.sum() < n / 3
        np.testing.assert_allclose(multipliers[knots], np.sign(bends[knots]), atol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("level", [1e4, 1e7])
def test_a_signals_level_changes_nothing_or_the_fit_says_so(level):
    signal = np.repeat([0, 1, 0.3, 2], 125) + np.random.default_rng(0).normal(size=500)
    eye, penalty = scipy.sparse.eye_array(500), Fused(differences(500))
    with jaxreg.running("at-once"):
        expected = jaxreg.fit_path(eye, signal, penalty=penalty, n_lams=3)
        for fit_intercept in True, False:
            path = jaxreg.fit_path(
                eye, signal + level, penalty=penalty, n_lams=3, fit_intercept=fit_intercept
            )
            np.testing.assert_allclose(path.lam, expected.lam, 1e-5)
            is_right = np.abs(path.predict(eye) - level - expected.predict(eye)).max(axis=1) < 1e-4
            assert np.all(is_right | ~path.converged)
            assert path.converged.all() or not fit_intercept


def test_wide_sparse_data_on_a_chain():
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((100, 3200), density=0.02, random_state=rng, format="csr")
    target, line = sparse @ np.repeat([1, 0, -1, 0], 800) + rng.normal(size=100), differences(3200)
    with jaxreg.running("at-once"):
        fit = jaxreg.fit(sparse, target, 1e-3, penalty=Fused(line, 0.3))
    assert_minimum(fit, solve(sparse, target, penalty=generalised(line, 1e-3, 0.3))[0])
    assert fit.n_iter < 100


def test_total_variation_of_an_image_with_missing_pixels():
    rng = np.random.default_rng(0)
    image = np.kron(rng.normal(size=(3, 3)), np.ones((8, 8))).ravel() + 0.3 * rng.normal(size=576)
    is_seen, grid, pixels = (
        rng.random(576) < 0.7,
        differences((24, 24)),
        scipy.sparse.eye_array(576).tocsr(),
    )
    least = solve(
        pixels[is_seen], image[is_seen], penalty=generalised(grid, 5e-4), intercept=False
    )[0]
    for solver in "auto", "fista":
        with jaxreg.running("at-once"):
            fit = jaxreg.fit(
                pixels, image, 5e-4, penalty=Fused(grid), weights=is_seen, solver=solver
            )
        assert_minimum(fit, least)
        assert len(np.unique(fit.coef)) < 200


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("name", MATRICES)
def test_lam_max_is_that_of_a_linear_program(name, share):
    rows = np.vstack(
        [(1 - share) * scipy.sparse.csr_array(MATRICES[name]).toarray(), share * np.eye(P)]
    )
    free = np.c_[np.ones(40), X @ scipy.linalg.null_space(rows)]
    gradient = X.T @ (y - free @ np.linalg.lstsq(free, y)[0]) / 40
    m, ones = len(rows), np.ones((len(rows), 1))
    within = np.block([[np.eye(m), -ones], [-np.eye(m), -ones]])
    expected = scipy.optimize.linprog(
        np.eye(m + 1)[-1],
        within,
        np.zeros(2 * m),
        np.c_[rows.T, np.zeros(P)],
        gradient,
        (None, None),
    ).fun
    with jaxreg.running("at-once"):
        path = jaxreg.fit_path(
            X, y, penalty=Fused(MATRICES[name], share), n_lams=2, lam_min_ratio=0.99
        )
        assert jaxreg.lam_max(X, y, penalty=Fused(MATRICES[name], share)) == pytest.approx(
            expected, 1e-7
        )
    assert path.lam[0] == pytest.approx(expected, 1e-7)
    assert np.abs(rows @ path.coef[0]).max() < 1e-9 < 1e-5 < np.abs(rows @ path.coef[1]).max()


@pytest.mark.way("at-once")
def test_a_grid_converges_at_its_lam_max_where_a_whole_cut_is_about_to_open():
    rng, fused = np.random.default_rng(0), Fused(differences((6, 6)))
    for _ in range(4):
        X = rng.normal(size=(300, 36))
        labels = X @ np.repeat([0, 1, -1], 12) + rng.normal(size=300) > 0
        top = jaxreg.lam_max(X, labels, penalty=fused, family="logistic")
        at, below = (
            jaxreg.fit(X, labels, share * top, penalty=fused, family="logistic")
            for share in (1, 0.999)
        )
        assert at.converged and np.ptp(at.coef) == 0 < np.ptp(below.coef)


@pytest.mark.way("at-once")
@pytest.mark.parametrize("name", MATRICES)
def test_a_path_starts_each_lam_from_the_last_and_reaches_the_same_fits(name):
    path = jaxreg.fit_path(X, y, penalty=Fused(MATRICES[name]), n_lams=30)
    alone = [jaxreg.fit(X, y, lam, penalty=Fused(MATRICES[name])) for lam in path.lam]
    np.testing.assert_allclose(path.coef, [fit.coef for fit in alone], atol=1e-9)
    assert path.n_iter.sum() < sum(fit.n_iter for fit in alone) / 2


def test_cross_validation_fills_in_the_held_out_points():
    n, folds, lams = 60, np.arange(60) % 3, [0.3, 0.03, 0.003]
    signal = np.abs(np.arange(n) - 20.0) + np.random.default_rng(0).normal(size=n)
    penalty, eye = Fused(differences(n, 2)), np.eye(n)
    cv = jaxreg.cross_validate(eye, signal, lams, penalty=penalty, folds=folds, fit_intercept=False)
    for fold in range(3):
        test = folds == fold
        coef = solve(
            eye[~test], signal[~test], penalty=generalised(penalty.matrix, 0.3), intercept=False
        )[1]
        assert cv.fold_error[fold, 0] == pytest.approx(np.mean((coef - signal)[test] ** 2), 1e-2)


@pytest.mark.slow
def test_vmap_and_several_targets():
    Y, shares = np.c_[y, 100 * y[::-1]], np.array([0.0, 0.4])

    def fit(share):
        return jaxreg.fit(X, Y, [0.1, 20], penalty=Fused(LINE, share))

    fits = jax.jit(jax.vmap(fit))(shares)
    for one, share in zip(fits, shares, strict=True):
        for target, lam in enumerate([0.1, 20]):
            alone = jaxreg.fit(X, Y[:, target], lam, penalty=Fused(LINE, share))
            np.testing.assert_allclose(one.coef[:, target], alone.coef, atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.slow_unless("fista")
def test_derivatives_agree_with_finite_differences(solver):
    def score(X, y, lam, share, edge_weights):
        penalty = Fused(edge_weights[:, None] * GRID.toarray(), share)
        fit = jaxreg.fit(X, y, lam, penalty=penalty, solver=solver, tol=1e-12)
        return jnp.sum(jnp.sin(fit.coef + np.arange(P))) + fit.intercept + fit.objective

    assert_slopes(score, X, y, 0.1, 0.3, np.ones(GRID.shape[0]), step=1e-5)


@pytest.mark.parametrize("name", ["trend", "grid"])
@pytest.mark.slow
def test_so_do_those_of_the_default_grid(name):
    def score(X, y, edge_weights):
        penalty = Fused(edge_weights[:, None] * MATRICES[name].toarray())
        path = jaxreg.fit_path(X, y, penalty=penalty, n_lams=2, lam_min_ratio=0.3)
        return path.lam[0] + path.coef[1, 0]

    assert_slopes(score, X, y, np.ones(MATRICES[name].shape[0]))


@pytest.mark.slow
def test_gradient_steps_find_the_zeros_ties_and_derivatives_of_newton_steps():
    """On a grid with a share of the lasso, the multipliers are far from unique."""

    def fitter(solver):
        def score(y, lam):
            fit = jaxreg.fit(X, y, lam, penalty=Fused(GRID, 0.3), upper=0.35, solver=solver)
            return jnp.sum(jnp.sin(fit.coef + np.arange(P))), fit.coef

        return jax.jit(jax.grad(score, (0, 1), has_aux=True))

    rng, fitters = np.random.default_rng(0), [fitter("auto"), fitter("fista")]
    for _ in range(300):
        given = y + rng.normal(size=40), 10 ** rng.uniform(-1.5, 0)
        (exact, coef), (slopes, other) = (jax.device_get(fit(*given)) for fit in fitters)
        np.testing.assert_array_equal(GRID @ coef == 0, GRID @ other == 0)
        np.testing.assert_array_equal(coef == 0, other == 0)
        np.testing.assert_allclose(np.append(*slopes), np.append(*exact), 1e-4, 1e-5)


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    matrix = pd.DataFrame(GRID.toarray().astype(int), columns=frame.columns).iloc[
        :, np.r_[5:12, :5]
    ]
    fit = jaxreg.fit(frame, y, 0.1, penalty=Fused(matrix))
    np.testing.assert_allclose(
        fit.coef, jaxreg.fit(X, y, 0.1, penalty=Fused(GRID)).coef, atol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": Fused(differences(P + 1))}, "a column for each of the 12"),
        ({"penalty": Fused(LINE, 1.5)}, "l1_share must lie in"),
        ({"penalty": Fused(LINE * np.inf)}, "matrix holds NaN"),
        ({"penalty_factor": np.ones(P)}, "use its own matrix"),
        ({"l1_ratio": 0.5}, "l1_ratio mixes"),
        ({"family": "lad"}, "the quantile loss"),
        ({"relax": 1}, "relax"),
        ({"solver": "ista"}, "'auto' or 'fista'"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(X, y, 0.1, **{"penalty": Fused(LINE)} | options)


def test_calls_that_do_not_cover_it_say_so():
    fit = jaxreg.fit(X, y, 0.1, penalty=Fused(LINE))
    for examine in jaxreg.information_criteria, jaxreg.optimality, jaxreg.stats.refit:
        with pytest.raises(ValueError, match="Fused"):
            examine(X, y, fit)
    with pytest.raises(ValueError, match="takes no lower or upper"):
        jaxreg.lam_max(X, y, penalty=Fused(LINE), lower=0)
