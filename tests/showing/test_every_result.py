"""Summaries, frames and figures for each kind of result, with the names that it knows."""

from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from oracle import base
from scipy.stats import linregress

import jaxreg
from jaxreg import plot, stats
from jaxreg.sklearn import Lasso, LogisticRegression, Ridge, RidgeCV
from jaxreg.tables import coefficients, summary

pyplot.switch_backend("agg")

X, noise, _ = base(np.float64, p=3)
y = X @ [3.0, -20.0, 1.0] + noise / 10
NAMES = ["dose", "<b>$a_$", "age"]
FRAME = pd.DataFrame(X, columns=NAMES)
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, np.quantile(y, [0.3, 0.6]))]
TARGETS = pd.DataFrame({"up": y, "down": -y})


def draws():
    coef = stats.ols(X, y).coef[None, None] + np.linspace(-0.01, 0.01, 12).reshape(2, 6, 1)
    made = stats.Draws(np.array(0), coef, np.zeros((2, 6)), np.ones((2, 6)), np.ones(3))
    return made.with_schema(stats.ols(FRAME, y).schema)


RESULTS = {  # the last model of each is nearly least squares
    "fit": lambda: jaxreg.lasso(FRAME, y, 1e-4),
    "path": lambda: jaxreg.lasso_path(FRAME, y, [100, 1, 1e-4]),
    "cv": lambda: jaxreg.cross_validate(FRAME, y, [2e-4, 1e-4]),
    "loo": lambda: jaxreg.ridge_loo(FRAME, y, [2e-6, 1e-6]),
    "lars": lambda: jaxreg.lars_path(FRAME, y),
    "subsets": lambda: jaxreg.best_subset(FRAME, y),
    "ols": lambda: stats.ols(FRAME, y),
    "posterior": lambda: stats.normal_posterior(FRAME, y, 1e-6, 1.0),
    "draws": draws,
    "Lasso": lambda: Lasso(1e-4).fit(FRAME, y),
    "RidgeCV": lambda: RidgeCV([1e-4]).fit(FRAME, y),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", RESULTS)
def test_each_result_is_shown_under_its_own_names(name):
    result, exact = RESULTS[name](), np.linalg.lstsq(np.c_[np.ones(60), X], y)[0]
    frame = coefficients(result)
    assert list(frame.index) == ["(intercept)", *NAMES]
    np.testing.assert_allclose(frame.iloc[1:, -1], exact[1:], atol=0.01)
    shown = summary(result)
    text = "".join(ElementTree.fromstring(shown._repr_html_()).itertext())
    assert all(label in text and label in str(shown) for label in NAMES)
    assert str(summary(result, FRAME[sorted(NAMES)])) == str(shown)

    ax = plot.path(result)
    ax.figure.draw_without_rendering()  # the second name is not valid mathematics
    if name in ("path", "cv", "lars", "subsets"):
        drawn = {text.get_text(): text.xy[1] for text in ax.texts}
    else:
        labels = [label.get_text() for label in ax.get_yticklabels()]
        drawn = dict(zip(labels, ax.lines[0].get_xdata(), strict=True))
    np.testing.assert_allclose([drawn[label] for label in NAMES], exact[1:], atol=0.01)


def test_printing_ols_shows_its_table_and_its_figure_the_intervals():
    line, result = linregress(X[:, 0], y), stats.ols(FRAME[["dose"]], y)
    (row,) = (row.split() for row in str(result).splitlines() if row.startswith("dose"))
    expected = [line.slope, line.stderr, line.slope / line.stderr, line.pvalue]
    np.testing.assert_allclose(list(map(float, row[1:5])), expected, rtol=1e-3)
    ends = plot.path(result).collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(ends, line.slope + np.array([-1, 1]) * 2.00172 * line.stderr, 1e-4)
    np.testing.assert_allclose(list(map(float, row[5:])), ends, rtol=1e-3)
    batch = jax.tree.map(lambda array: np.asarray(array)[None], result)
    assert str(batch) == repr(batch) and batch._repr_html_() is None


def test_printing_best_subset_shows_its_subsets():
    lines = str(jaxreg.best_subset(FRAME, y)).splitlines()
    assert lines[4].startswith("1 ") and lines[4].endswith(f"  {NAMES[1]}")
    assert lines[6].startswith("3 *") and lines[6].endswith(", ".join(NAMES))


def test_results_without_coefficients_have_a_summary():
    path = jaxreg.lasso_path(X, y, [100, 1e-4])
    assert str(summary(jaxreg.information_criteria(X, y, path))).split()[-5] == "4.00"
    assert str(summary(jaxreg.optimality(X, y, path))).count("True") == 4
    risk = stats.Risk(np.array(0), *np.array([[3.0], [1], [2], [0.5]]))
    assert str(summary(risk)).split()[-4:] == ["0.5", "3", "1", "2"]
    with pytest.raises(TypeError, match="no coefficients"):
        coefficients(risk)


def test_targets_go_by_name():
    fit = jaxreg.ridge(FRAME, TARGETS, 0.1)
    np.testing.assert_array_equal(coefficients(fit)["coef", "down"][1:], fit.coef[:, 1])
    assert str(summary(fit, target="down")) == str(summary(fit, target=1))
    with pytest.raises(ValueError, match="one of 'up', 'down'"):
        summary(fit, target="across")
    estimator = Ridge().fit(FRAME, TARGETS)
    np.testing.assert_array_equal(coefficients(estimator)["coef", 1][1:], estimator.coef_[1])


def test_classes_go_by_name():
    fit = jaxreg.ridge(FRAME, LABELS, 1 / 60, family="multinomial")
    for result in fit, LogisticRegression(tol=1e-10).fit(FRAME, LABELS):
        assert "coef[mid]" in str(summary(result))
        found = coefficients(result, library="polars")["coef[top]"]
        np.testing.assert_allclose(found, np.r_[fit.intercept[2], fit.coef[:, 2]], atol=1e-3)
        dots = plot.path(result, target="top").lines[0].get_xdata()
        np.testing.assert_allclose(sorted(dots), sorted(fit.coef[:, 2]), atol=1e-3)


def test_an_estimator_must_be_fitted():
    with pytest.raises(ValueError, match="not fitted"):
        summary(Lasso())
