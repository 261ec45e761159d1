"""Scores, thresholds and their figures, against scikit-learn's and scikit-survival's."""

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from oracle import assert_same
from scipy import sparse
from sklearn import metrics
from sklearn.calibration import calibration_curve

import jaxreg
from jaxreg import plot

pyplot.switch_backend("agg")
rng = np.random.default_rng(0)
X, w = rng.normal(size=(200, 5)), rng.uniform(0.5, 2, 200)
y = X[:, 0] - X[:, 1] + rng.normal(size=200)
FLAGS, CLASSES = np.where(y > 0, "yes", "no"), np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])]
COUNTS, WEIGHTED = rng.poisson(np.exp(y / 2)), {"sample_weight": w[100:]}


def assessed(y, **options):
    path = jaxreg.lasso_path(X[:100], y[:100], [0.1, 0.02], **options)
    scores = jaxreg.assess(path, X[100:], y[100:], weights=w[100:])
    return {name: score[1] for name, score in scores.items()}, path[1].predict(X[100:])


def check(scores, y, predicted, **wanted):
    for name, metric in wanted.items():
        assert_same(scores[name], metric(y[100:], predicted, **WEIGHTED), 1e-9)


def test_the_squared_loss():
    scores, predicted = assessed(y)
    wanted = {"mse": metrics.mean_squared_error, "mae": metrics.mean_absolute_error}
    check(scores, y, predicted, **wanted, r2=metrics.r2_score, deviance=wanted["mse"])


def test_counts():
    scores, rate = assessed(COUNTS, family="poisson")
    check(scores, COUNTS, rate, deviance=metrics.mean_poisson_deviance)
    wanted = metrics.d2_tweedie_score(COUNTS[100:], rate, power=1, **WEIGHTED)
    assert_same(scores["deviance_explained"], wanted, 1e-9)


def test_two_classes():
    scores, chance = assessed(FLAGS, family="logistic")
    wanted = {"auc": metrics.roc_auc_score, "brier": metrics.brier_score_loss}
    check(scores, y > 0, chance, **wanted, deviance_explained=metrics.d2_log_loss_score)
    check(scores, y > 0, chance > 0.5, accuracy=metrics.accuracy_score)
    assert scores["auc"] > 0.8 and "mse" not in scores


def test_many_classes():
    scores, chances = assessed(CLASSES, family="multinomial")
    check(scores, CLASSES, chances, deviance_explained=metrics.d2_log_loss_score)
    chosen = np.array(["a", "b", "c"])[chances.argmax(axis=1)]
    check(scores, CLASSES, chosen, misclassification=metrics.zero_one_loss)


def test_rows_that_lack_a_class_keep_the_fits_numbering():
    fit, rows = jaxreg.lasso(X, CLASSES, 0.01, family="multinomial"), CLASSES != "a"
    wanted = np.mean(fit.classify(X[rows]) == CLASSES[rows])
    assert_same(jaxreg.assess(fit, X[rows], CLASSES[rows])["accuracy"], wanted, 1e-12)
    fit = jaxreg.lasso(X, FLAGS, 0.01, family="logistic")
    scores = jaxreg.assess(fit, X[y > 0], FLAGS[y > 0])
    assert np.isnan(scores["auc"]) and np.isnan(scores["deviance_explained"])
    assert_same(scores["accuracy"], np.mean(fit.classify(X[y > 0]) == "yes"), 1e-12)
    with pytest.raises(ValueError, match="not fitted: 'maybe'"):
        jaxreg.assess(fit, X[:1], ["maybe"])


def test_survival():
    censored = pytest.importorskip("sksurv.metrics").concordance_index_censored
    times, events = np.ceil(5 * np.exp(-y / 2)), w > 0.9
    cv = jaxreg.cross_validate(X, np.c_[times, events], family="cox", n_lams=5)
    scores = jaxreg.assess(cv, X, np.c_[times, events])
    assert_same(scores["concordance"], censored(events, times, cv.predict(X))[0], 1e-12)
    assert_same(scores["deviance_explained"], cv.fit.deviance_explained, 1e-9)


def test_each_quantile_has_its_own_loss():
    fit = jaxreg.lasso(X, y, 0.01, family=jaxreg.Quantile([0.2, 0.9]))
    pairs = zip(fit.predict(X).T, (0.2, 0.9), strict=True)
    wanted = [2 * metrics.mean_pinball_loss(y, fitted, alpha=q) for fitted, q in pairs]
    assert_same(jaxreg.assess(fit, X, y)["deviance"], wanted, 1e-9)


def test_targets_offsets_sparse_rows_and_jit():
    Y = np.c_[y, COUNTS]
    path = jaxreg.lasso_path(X, Y, [0.1, 0.01, 0], offset=w)
    wanted = np.mean((path.predict(X, offset=w) - Y) ** 2, axis=1)
    assert_same(jaxreg.assess(path, sparse.csr_array(X), Y, offset=w)["mse"], wanted, 1e-12)
    assert_same(jax.jit(jaxreg.assess)(path, X, Y, offset=w)["mse"], wanted, 1e-12)
    with pytest.raises(ValueError, match="offset"):
        jaxreg.assess(path, X, Y)
    with pytest.raises(ValueError, match="y holds NaN"):
        jaxreg.assess(path, X, Y * [1, np.nan], offset=w)


@pytest.mark.parametrize("threshold", [0, 0.2, 0.9, 1])
def test_a_threshold_cuts_the_probability(threshold):
    cv = jaxreg.cross_validate(X, FLAGS, family="logistic", n_lams=5)
    wanted = np.where(cv.predict(X) > threshold, "yes", "no")
    np.testing.assert_array_equal(cv.classify(X, threshold=threshold), wanted)
    with pytest.raises(ValueError, match="a probability"):
        cv.classify(X, threshold=threshold + 2)


def test_the_roc_and_calibration_curves():
    fit = jaxreg.lasso(X, FLAGS, 0.02, family="logistic")
    ax = plot.roc(fit, X, FLAGS, weights=w)
    wanted = metrics.roc_curve(y > 0, fit.predict(X), sample_weight=w, drop_intermediate=False)
    assert_same(ax.lines[0].get_xydata().T, wanted[:2], 1e-12)
    ax = plot.calibration(fit, X, FLAGS, n_bins=5)
    wanted = calibration_curve(y > 0, fit.predict(X), n_bins=5, strategy="quantile")
    assert_same(ax.lines[0].get_xydata().T, wanted[::-1], 1e-12)
    fit = jaxreg.lasso(X, CLASSES, 0.02, family="multinomial")
    label = plot.roc(fit, X, CLASSES, target="c").lines[0].get_label()
    assert label == f"AUC {metrics.roc_auc_score(CLASSES == 'c', fit.predict(X)[:, 2]):.3f}"
    pyplot.close("all")
