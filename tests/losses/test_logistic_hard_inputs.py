"""Inputs on which other classifiers have given wrong answers, in float32."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from loss_oracle import ExactLoss
from oracle import assert_same, base

import jaxreg
from jaxreg import ConvergenceWarning, Status
from jaxreg.losses.logistic import Logistic
from jaxreg.selection.folds import Blocks

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

X, y, w = base()
t = y + np.random.default_rng(1).logistic(size=60) > 0
NEUTRAL = {"weights": np.ones(60), "offset": np.zeros(60), "penalty_factor": np.ones(8)}


def fit(X, t, lam=0.05, **options):
    return jaxreg.lasso(np.float32(X), t, lam, family="logistic", **NEUTRAL | options)


def fit_and_check(X, t, lam=0.05, **options):
    """A fit that converged, matches float64 on the same input, and has an honest gap."""
    found, exact = fit(X, t, lam, **options), ExactLoss(np.float32(X), t, lam, **options)
    best = exact.solve()
    assert found.converged and found.coef.dtype == np.float32
    assert_same(found.coef * exact.sd, best[0] * exact.sd)
    excess = exact.objective(found.coef, found.intercept) - exact.objective(*best)
    assert excess <= found.gap <= 1e-4 * exact.null_objective


def test_large_means():
    fit_and_check(X + 1e3, t)


@pytest.mark.parametrize("model", ["logistic", "gaussian"])
def test_a_million_rows_sorted_by_class(model):
    counts = [390_000, 110_000, 170_000, 330_000]
    x, label = np.repeat(np.float32([[0, 0, 1, 1], [0, 1, 0, 1]]), counts, axis=1)
    found = jaxreg.lasso(np.column_stack([x, 0 * x]), label, 0, family=model)
    rates = np.array([0.22, 0.66])
    level = np.log(rates / (1 - rates)) if model == "logistic" else rates
    assert found.converged
    assert_same([found.intercept, found.intercept + found.coef[0]], level, 3e-5)


def test_an_unscaled_column():
    fit_and_check(X * np.append(1e6, np.ones(7)), t)


def test_constant_and_copied_columns():
    changed = X.copy()
    changed[:, 3], changed[:, 4] = 0.1, X[:, 0]
    coef, alone = fit(changed, t).coef, ExactLoss(np.delete(X, [3, 4], 1), t, 0.05).solve()[0]
    assert coef[3] == 0 and coef[0] * coef[4] >= 0
    np.testing.assert_allclose(coef[0] + coef[4], alone[0], rtol=1e-3)


def test_weights_count_only_in_ratio_and_zeros_drop_rows():
    fit_and_check(X, t, weights=w * 1e12)
    fit_and_check(X, t, weights=w * 1e-12 * (np.arange(60) >= 20))


def test_separable_classes_with_a_penalty():
    fit_and_check(X, X[:, 0] > 0, 1e-4)


@pytest.mark.parametrize(("lam", "factor"), [(0, np.ones(8)), (0.05, np.arange(8) > 0)])
def test_separable_classes_without_one(lam, factor):
    with pytest.warns(ConvergenceWarning, match="no optimum"):
        found = fit(X, X[:, 0] > 0, lam, penalty_factor=factor)
    assert found.status == Status.NO_OPTIMUM and np.isfinite(found.coef).all()


def test_extreme_logits():
    offset = np.zeros(60)
    offset[:4] = 100, -100, 100, -100
    fit_and_check(X, np.append([True, True, False, False], t[4:]), offset=offset)
    eta, label = jnp.float32([0, 100, -100]), jnp.zeros(3, jnp.float32)
    np.testing.assert_allclose(Logistic().value(eta, label), [np.log(2), 100, 0], atol=1e-7)
    slope = jax.grad(lambda eta: Logistic().value(eta, label).sum())(eta)
    np.testing.assert_allclose([slope, Logistic().slope(eta, label)], [[0.5, 1, 0]] * 2, atol=1e-7)


@pytest.mark.parametrize("labels", [t, t.astype(np.uint8), 2 * t - 1, t.tolist()])
def test_forms_of_labels(labels):
    np.testing.assert_array_equal(fit(X, labels).coef, fit(X, t.astype(np.float32)).coef)


def test_one_class_after_zero_weights():
    with pytest.raises(ValueError, match="single class"):
        fit(X, t, weights=t)


def cross_validate(labels):
    return jaxreg.cross_validate(X, labels, n_lams=4, lam_min_ratio=0.1, family="logistic")


def test_folds_are_stratified():
    rare = np.arange(60) < 2  # consecutive blocks would leave both out together
    cv = cross_validate(rare)
    assert cv.converged and np.isfinite(cv.mean).all()
    with pytest.raises(ValueError, match=r"single class .* fold"):
        cross_validate(np.arange(60) < 1)


def test_stratified_folds_share_out_each_class_evenly():
    classes, counted = np.arange(60) // 23, np.arange(60) % 7 > 0
    folds = Blocks(4, jax.random.key(0)).partition(counted, classes)
    counts = np.zeros((4, 3), int)
    np.add.at(counts, (np.asarray(folds.fold_of_row)[counted], classes[counted]), 1)
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1


@pytest.mark.parametrize("options", [{"lam": 0.0}, {"lam": 0.1, "penalty_factor": [0, 1]}])
def test_separable_classes_within_a_box_have_an_optimum(options):
    X = np.c_[np.linspace(-1, 1, 20), np.cos(np.arange(20))]
    options = options | {"family": "logistic", "y": X[:, 0] > 0}
    near = jaxreg.lasso(X, lower=-5, upper=5, **options)
    assert near.converged and near.coef[0] == 5
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        far = jaxreg.lasso(X, lower=-1e4, upper=1e4, **options)
        open_above = jaxreg.lasso(X, lower=-1e4, **options)
    assert far.status != jaxreg.Status.NO_OPTIMUM == open_above.status
    assert far.objective < 1e-8
