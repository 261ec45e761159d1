"""Each named error, against scikit-learn's metric on a fit to each fold."""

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
    assert "held-out 1 - auc" in repr(jaxreg.tables.summary(cv))
    assert jaxreg.plot.cv_curve(cv).get_ylabel() == "held-out 1 - auc"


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
