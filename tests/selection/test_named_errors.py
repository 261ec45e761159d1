"""Named errors and out-of-fold predictions, against a fit to each fold."""

import numpy as np
import pytest
from loss_oracle import draw
from sklearn import metrics

import jaxreg

FOLD, WEIGHTS, LAMS = np.arange(60) % 3, 1.0 + np.arange(60) % 4, [5.0, 0.1, 0.01]


def misclassified(y, chance, sample_weight):
    guess = chance > 0.5 if y.ndim == 1 else np.eye(3)[chance.argmax(axis=1)]
    return metrics.zero_one_loss(y, guess, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("family", "ratio", "name", "metric"),
    [
        ("gaussian", 1, "mse", metrics.mean_squared_error),
        ("gaussian", 0, "mae", metrics.mean_absolute_error),
        ("poisson", 1, "mae", metrics.mean_absolute_error),
        ("poisson", 1, "deviance", metrics.mean_poisson_deviance),
        ("logistic", 1, "mse", metrics.brier_score_loss),
        ("logistic", 1, "misclassification", misclassified),
        ("multinomial", 1, "misclassification", misclassified),
        ("multinomial", 0, "mse", lambda *a, **k: 3 * metrics.mean_squared_error(*a, **k)),
        ("logistic", 1, "auc", lambda *a, **k: 1 - metrics.roc_auc_score(*a, **k)),
    ],
)
def test_an_error_matches_its_metric(family, ratio, name, metric):
    X, y = draw(family)
    X, options = X.round(), {"family": family, "l1_ratio": ratio}  # so that predictions tie
    cv = jaxreg.cross_validate(X, y, LAMS, folds=FOLD, error=name, weights=WEIGHTS, **options)
    for fold, errors in enumerate(cv.fold_error):
        test = fold == FOLD
        path = jaxreg.fit_path(X, y, LAMS, weights=WEIGHTS * ~test, **options)
        expected = [
            metric(y[test], guess, sample_weight=WEIGHTS[test])
            for guess in np.asarray(path.predict(X[test]))
        ]
        np.testing.assert_allclose(errors, expected, rtol=1e-5)
    assert cv.measure == name


def test_tables_plots_and_files_name_the_measure(tmp_path):
    X, y = draw("logistic")
    jaxreg.save(
        tmp_path / "cv.npz", jaxreg.cross_validate(X, y, LAMS, family="logistic", error="auc")
    )
    cv = jaxreg.load(tmp_path / "cv.npz")
    assert "held-out AUC" in repr(jaxreg.tables.summary(cv))
    assert jaxreg.plot.cv_curve(cv).get_ylabel() == "held-out AUC"


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("gaussian", {"error": "auc"}, "needs a family that has classes"),
        ("multinomial", {"error": "auc"}, "needs two classes"),
        ("logistic", {"error": "f1"}, "one of 'deviance', 'mse'"),
        ("logistic", {"error": "auc", "folds": 60}, "both classes among each fold's test rows"),
    ],
)
def test_an_error_that_does_not_apply(family, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cross_validate(*draw(family), LAMS[:1], family=family, **options)


@pytest.mark.parametrize(("family", "ratios"), [("gaussian", [0, 1]), ("multinomial", [0.5, 1])])
def test_out_of_fold_predictions_and_counts(family, ratios):
    (X, y), fold = draw(family), np.minimum(np.arange(60) % 4, 2)
    cv = jaxreg.cross_validate(
        X, y, LAMS, family=family, l1_ratio=ratios, folds=fold, keep_predictions=True
    )
    for ratio, kept, counts in zip(ratios, np.asarray(cv.predictions), cv.n_nonzero, strict=True):
        for test in fold == np.arange(3)[:, None]:
            path = jaxreg.fit_path(X[~test], y[~test], LAMS, family=family, l1_ratio=ratio)
            np.testing.assert_allclose(kept[:, test], path.predict(X[test]), atol=1e-5)
        whole = jaxreg.fit_path(X, y, LAMS, family=family, l1_ratio=ratio).coef
        np.testing.assert_array_equal(counts, np.atleast_3d(whole != 0).any(axis=2).sum(axis=1))
    (top,) = jaxreg.plot.cv_curve(cv).child_axes
    assert top.get_xlabel() == "non-zero coefficients"


def test_a_row_that_no_fold_tests_has_no_prediction():
    (X, y), row = draw("gaussian"), np.arange(60)
    folds = jaxreg.Folds([row < 20, row < 40], [row >= 20, row >= 40])
    kept = jaxreg.cross_validate(X, y, [0.1], folds=folds, keep_predictions=True).predictions[0]
    early, late = (np.asarray(jaxreg.lasso(X[:n], y[:n], 0.1).predict(X)) for n in (20, 40))
    expected = np.select([row < 20, row < 40], [np.nan, early], (early + late) / 2)
    np.testing.assert_allclose(kept, expected, atol=1e-5)


@pytest.mark.way("auto")
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("lasso", [0.1]),
        ("lasso_path", []),
        ("ridge_loo", []),
        ("constrained", [1.0]),
        ("lars_path", []),
    ],
)
def test_any_plain_call_shows_its_progress(name, more, capsys):
    rows, call = np.random.default_rng(0).normal(size=(30, 5)), getattr(jaxreg, name)
    quiet = call(rows[:, 1:], rows[:, 0], *more)
    assert capsys.readouterr().err == ""
    assert repr(call(rows[:, 1:], rows[:, 0], *more, progress=True)) == repr(quiet)
    assert "jaxreg:" in capsys.readouterr().err
