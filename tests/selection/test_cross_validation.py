"""Cross-validation against explicit refits in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Exact, assert_same, base, correlated

import jaxreg
from jaxreg import Folds, Status
from jaxreg.selection.choice import choose
from jaxreg.selection.folds import Blocks

X, y, w = base()
IDS = np.arange(60) % 5


def refit_errors(X, y, lams, l1_ratio, train, test, weights=1.0, offset=0.0, **options):
    """(K, L) mean squared errors."""
    weights, offset = np.broadcast_to(weights, len(y)), np.broadcast_to(offset, len(y))
    X, y, errors = np.asarray(X, float), np.asarray(y, float), np.empty((len(train), len(lams)))
    for fold, index in np.ndindex(errors.shape):
        kept = train[fold] > 0
        own = (weights * train[fold])[kept], offset[kept]
        exact = Exact(X[kept], y[kept], lams[index], l1_ratio, *own, **options)
        coef = exact.solve()
        squares = (y - offset - X @ coef - exact.intercept(coef)) ** 2
        errors[fold, index] = np.average(squares, weights=weights * test[fold])
    return errors


def masks(ids):
    test = ids == np.unique(ids)[:, None]
    return Folds(~test, test)


def small_cv(X=X, y=y, weights=w, folds=IDS):
    """One float32 program that many tests share."""
    return jaxreg.cross_validate(
        X, np.float32(y), weights=weights, folds=folds, n_lams=8, standardize=True
    )


def check_small_cv(X=X, y=y, weights=w):
    cv, y = small_cv(X, y, weights), np.float32(y)
    assert cv.converged
    expected = refit_errors(X, y, cv.lams, 1, *masks(IDS), weights, standardize=True)
    np.testing.assert_allclose(cv.fold_error, expected, rtol=3e-3, atol=1e-5 * expected.max())
    return cv


@pytest.mark.parametrize("size", [(43, 8), (23, 30)], ids=["tall", "wide"])
def test_every_ratio_and_target_equals_explicit_refits(size):
    X, Y = correlated(*size, 3)
    rng, ratios, (n, p) = np.random.default_rng(0), [0, 0.4, 1], size
    weights, offset = rng.uniform(0.5, 2, n), rng.normal(size=Y.shape)
    ids = rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2])
    options = {"penalty_factor": np.linspace(0, 2, p), "upper": 0.8, "standardize": True}
    options["fit_intercept"] = n > p
    data = {"weights": weights, "offset": offset, "l1_ratio": ratios, "folds": ids}
    data["lam_min_ratio"] = 0.003
    cv = jaxreg.cross_validate(X, Y, n_lams=5, chunk_size=6, tol=1e-12, **data, **options)
    assert cv.lams.shape == cv.mean.shape == cv.se.shape == (3, 5, 3)
    assert cv.fold_error.shape == (3, 3, 5, 3) and cv.converged.all()

    share = masks(ids).test @ weights / weights.sum()
    for target, (y, own) in enumerate(zip(Y.T, offset.T, strict=True)):
        lams = np.asarray(cv.lams)[..., target]
        errors = np.array(
            [
                refit_errors(X, y, grid, ratio, *masks(ids), weights, own, **options)
                for grid, ratio in zip(lams, ratios, strict=True)
            ]
        )
        mean = share @ errors
        se = np.sqrt(share @ (errors - mean[:, None]) ** 2 / 2)
        for found, expected in [(cv.fold_error, errors), (cv.mean, mean), (cv.se, se)]:
            np.testing.assert_allclose(found[..., target], expected, rtol=1e-6)
        np.testing.assert_allclose(lams[1] * 0.4, lams[2])
        row, best = np.unravel_index(mean.argmin(), mean.shape)
        simplest = np.argmax(mean[row] <= mean[row, best] + se[row, best])
        assert (cv.l1_ratio[target], cv.at_edge[target]) == (ratios[row], best in (0, 4))
        for fit, index in [(cv.fit, best), (cv.fit_1se, simplest)]:
            assert fit.lam[target] == lams[row, index]
            exact = Exact(X, y, lams[row, index], ratios[row], weights, own, **options)
            np.testing.assert_allclose(fit.coef[:, target], exact.solve(), atol=1e-6)


@pytest.mark.slow
def test_traced_masks_for_time_series_with_the_callers_error():
    X, y, _ = base(np.float64)
    rows, starts = np.arange(60), np.array([[20], [30], [45]])
    folds, lams = Folds(rows < starts, (rows >= starts) & (rows < starts + 15)), [0.01, 1, 0.1]

    def asymmetric(prediction, y):
        return (prediction - y) ** 2 + y

    run = jax.jit(partial(jaxreg.cross_validate, X, y, lams, error=asymmetric))
    cv = run(folds=folds)
    expected = refit_errors(X, y, lams, 1, *folds) + (folds.test @ y / 15)[:, None]
    np.testing.assert_allclose(cv.fold_error, expected, rtol=1e-5)
    assert (cv.lam_min, cv.at_edge) == (lams[expected.mean(axis=0).argmin()], True)
    for spoilt in (
        Folds(folds.train & (starts > 20), folds.test),
        Folds(folds.train, rows < 0 * starts),
    ):
        cv = run(folds=spoilt)
        assert cv.status == Status.INVALID_INPUT and not cv.fit.converged
        assert np.isnan(cv.mean).all() and np.isnan(cv.fit.coef).all()


@pytest.mark.slow
def test_chunks_and_schedules_give_the_same_results_and_show_progress(capsys):
    X, Y = correlated(43, 8, 3)
    run = partial(jaxreg.cross_validate, X, Y, n_lams=5, folds=4, key=jax.random.key(0), tol=1e-12)
    whole, chunked = run(solver="auto-accelerator"), run(chunk_size=2, progress=True)
    jax.effects_barrier()
    assert "10/10" in capsys.readouterr().err
    np.testing.assert_allclose(chunked.fold_error, whole.fold_error, rtol=1e-6)
    np.testing.assert_allclose(chunked.fit_1se.coef, whole.fit_1se.coef, atol=1e-6)
    assert repr(whole).startswith("CrossValidation(mean=(5, 3), lam_min=")


@pytest.mark.parametrize("key", [None, jax.random.key(1)], ids=["in order", "shuffled"])
def test_a_count_cuts_even_blocks_of_the_rows_that_have_weight(key):
    counted = np.arange(30) % 4 != 1
    some, every = (Blocks(4, key).partition(jnp.asarray(c)) for c in (counted, counted[counted]))
    np.testing.assert_array_equal(some.fold_of_row[counted], every.fold_of_row)
    in_order = np.repeat(range(4), [6, 6, 5, 5])
    np.testing.assert_array_equal(np.sort(every.fold_of_row), in_order)
    assert np.array_equal(every.fold_of_row, in_order) == (key is None)
    for fold, (members, present) in enumerate(zip(some.members, some.present, strict=True)):
        assert sorted(members[present]) == list(np.flatnonzero(some.fold_of_row == fold))


def test_masks_that_partition_and_any_labels_are_the_same_as_ids():
    for folds in (masks(IDS), list("abcde" * 12), jnp.asarray(IDS * 10.0)):
        np.testing.assert_array_equal(small_cv(folds=folds).mean, small_cv().mean)


def test_large_means_and_an_outlier_that_one_fold_alone_holds():
    check_small_cv(X + 1e4)
    spiked = X.copy()
    spiked[0, 0] = 1e6
    check_small_cv(spiked)


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_column_that_is_constant_in_one_folds_training_rows(value):
    changed = X.copy()
    changed[IDS != 2, 0] = value
    check_small_cv(changed)


def test_y_that_is_not_zero_in_one_row_alone():
    assert np.isfinite(check_small_cv(y=np.arange(60) == 7).mean).all()


def test_nothing_to_fit_takes_the_largest_lam():
    for cv in (small_cv(X=np.ones_like(X)), small_cv(y=np.full(60, 3))):
        assert cv.converged and np.isfinite(cv.mean).all() and not cv.fit.coef.any()
        assert cv.lam_min == cv.lam_1se == cv.lams[0]


@pytest.mark.parametrize("scale", [1e12, 1e-12])
def test_the_scales_of_weights_and_of_y_do_not_change_the_choice(scale):
    plain, heavy, large = small_cv(), small_cv(weights=w * scale), small_cv(y=y * scale)
    np.testing.assert_allclose(heavy.mean, plain.mean, rtol=1e-3)
    np.testing.assert_allclose([heavy.lam_1se, large.lam_1se / scale], plain.lam_1se, rtol=1e-5)
    np.testing.assert_allclose(large.se / scale**2, plain.se, rtol=1e-2)


def test_zero_weights_drop_rows_and_whole_folds():
    kept = (np.arange(60) >= 20) & (IDS != 1)
    cv = small_cv(y=np.where(kept, y, 1e6), weights=w * kept)
    folds = masks(IDS[kept])
    errors = refit_errors(X[kept], y[kept], cv.lams, 1, *folds, w[kept], standardize=True)
    share = folds.test @ w[kept] / w[kept].sum()
    assert_same(cv.mean, share @ errors)
    assert_same(cv.se, np.sqrt(share @ (errors - share @ errors) ** 2 / 3))
    assert np.isnan(cv.fold_error[1]).all()


def test_nan_never_wins_and_a_tie_takes_the_larger_lam():
    lams = jnp.array([[0.1, 3, 1, 9, 0.5], [0.1, 3, 2, 9, 0.5]])[..., None]
    mean = jnp.array([[np.nan, 2, 1, 1.1, 1], [1, 1.4, 1, np.nan, 5]])[..., None]
    choice = choose(lams, mean, jnp.full_like(mean, 0.5))
    assert (choice.ratio, *choice.lams, choice.at_edge) == (1, 2, 1, False)


@pytest.mark.slow
def test_a_problem_that_holds_nan_spoils_no_other_in_a_batch():
    spoilt = np.where(np.arange(60)[:, None] == 7, np.nan, X)
    problems = np.float32([X, spoilt, X[::-1]])
    batch = jax.vmap(small_cv)(problems)
    assert batch.converged.tolist() == [True, False, True]
    assert np.isnan(batch.mean[1]).all() and np.isnan(batch.fit.coef[1]).all()
    for index in (0, 2):
        alone = small_cv(problems[index])
        np.testing.assert_allclose(batch.mean[index], alone.mean, rtol=1e-3)
        assert_same(batch.fit.coef[index], alone.fit.coef)


def test_bad_values_raise_and_unconverged_folds_warn():
    with pytest.raises(ValueError, match="X holds NaN"):
        small_cv(X=np.where(IDS[:, None] == 1, np.nan, X), weights=w * (IDS != 1))
    with pytest.raises(ValueError, match="folds must each leave training rows"):
        small_cv(weights=w * (IDS == 1))
    with pytest.raises(ValueError, match="weights must not all be zero"):
        small_cv(weights=0 * w)
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter") as caught:
        options = {"weights": w, "folds": IDS, "n_lams": 8, "standardize": True}
        assert not jaxreg.cross_validate(X, y, max_iter=1, **options).converged
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 61}, "folds must be from 2 to the number of rows"),
        ({"folds": 1}, "folds must be from 2"),
        ({"folds": 5.0}, "folds must be a count"),
        ({"folds": IDS[1:]}, "an id for each of the 60 rows"),
        ({"folds": 0 * IDS}, "at least 2 different"),
        ({"folds": np.where(IDS, IDS, np.nan)}, "missing ids"),
        ({"folds": ["a", None] * 30}, "missing ids"),
        ({"folds": Folds(IDS, IDS)}, "two masks of shape"),
        ({"folds": IDS, "key": jax.random.key(0)}, "key shuffles"),
        ({"l1_ratio": [[1]]}, "l1_ratio must be"),
        ({"chunk_size": 0}, "chunk_size must be"),
        ({"error": "msq"}, "error must be a function"),
        ({"error": lambda prediction, y: jnp.mean(prediction - y)}, "one value for each row"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(X, y, **options)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(10_000, 1000), (500, 20_000)], ids=["tall", "wide"])
def test_ten_folds_need_at_most_five_times_x_in_temporaries(size):
    arguments = [jax.ShapeDtypeStruct(shape, float) for shape in (size, size[:1])]
    program = jax.jit(partial(jaxreg.cross_validate, folds=10, solver="auto-cpu"))
    memory = program.lower(*arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 5 * 8 * np.prod(size)
