"""Summaries, as text and as HTML."""

from dataclasses import replace
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest
from results_by_hand import AWKWARD, NAMES, PATH, X, selection, with_classes, with_targets

from jaxreg import Status
from jaxreg.tables import summary

pl = pytest.importorskip("polars")


def rows(shown):
    """The cells of the HTML, which must be well formed."""
    page = ElementTree.fromstring(shown._repr_html_())
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_a_fit_shows_its_measures_and_its_named_coefficients():
    fit = PATH[20]
    _, measures, _, intercept, *listed = rows(summary(fit, NAMES))
    assert [name for name, _ in listed] == ["bmi", "bp", "s3", "s5"]
    shown = [float(value) for _, value in [intercept, *listed]]
    np.testing.assert_allclose(shown, [fit.intercept, *fit.coef[fit.coef != 0]], rtol=1e-3)
    expected = [fit.lam, 4, 100 * fit.deviance_explained]
    np.testing.assert_allclose([float(a.strip("%")) for a in measures[:3]], expected, rtol=2e-3)
    assert "Not shown: 6 at 0." in str(summary(fit, NAMES))


def test_the_text_holds_the_same_cells_as_the_html():
    shown = summary(selection(), NAMES)
    lines = [line.split() for line in str(shown).splitlines()]
    assert all(" ".join(row).split() in lines for row in rows(shown))


def test_a_path_shows_what_enters_and_leaves():
    changes = " ".join(row[-1] for row in rows(summary(PATH, NAMES))[1:]).split()
    # The order of Efron, Hastie, Johnstone and Tibshirani (2004).
    order = [f"+{NAMES[feature - 1]}" for feature in (3, 9, 4, 7, 2, 10, 5, 8, 6, 1)]
    assert changes == [*order, "-s3", "+s3"]


def test_long_tables_are_cut_and_say_so():
    coef = np.tril(np.ones((100, 100))).repeat(30, axis=1) * np.arange(1, 3001)
    path = replace(PATH, coef=coef)
    listed = rows(summary(path, max_rows=5))[1:]
    assert [row[0] for row in listed] == ["0", "25", "50", "74", "99"]
    assert listed[1][-1] == "+x779 +x778 +x777 +x776 and 746 more"
    assert [row[0] for row in rows(summary(path[9], max_rows=2))[-2:]] == ["x298", "x299"]
    note = "Not shown: 298 smaller in their own units, 2700 at 0."
    assert note in str(summary(path[9], max_rows=2))


def test_cross_validation_shows_both_choices_at_the_chosen_ratio():
    _, best, simplest, header, *_ = rows(summary(selection()))
    assert (best[-1], simplest[-1]) == ("3000 +- 100", "3100 +- 100")
    assert header == ["", "lam_min", "lam_1se"]
    assert "end of the grid" in str(summary(replace(selection(), at_edge=np.True_)))


def test_a_failure_is_shown_even_at_a_lam_that_is_not_listed():
    path = replace(PATH, status=np.where(np.arange(100) == 5, Status.STALLED, 0))
    assert "NOT CONVERGED at 1 of 100 lams (STALLED)" in str(summary(path))
    assert "NOT CONVERGED (MAX_ITER)" in str(summary(replace(selection(), status=np.int32(1))))


def test_names_stay_text():
    shown = summary(PATH[-1], AWKWARD)
    expected = [str(name).replace("\n", "\\n") for name in AWKWARD]
    assert [row[0] for row in rows(shown)[-10:]] == expected
    lines = str(shown).splitlines()[-10:]
    assert len({len(line) + 2 * ("体重" in line) for line in lines}) == 1


@pytest.mark.parametrize("frame", [pd.DataFrame(X, columns=NAMES), pl.DataFrame(X, NAMES)])
def test_a_frame_gives_its_names(frame):
    expected = str(summary(PATH, NAMES))
    assert str(summary(PATH, frame)) == str(summary(PATH, frame.columns)) == expected


def test_targets_and_classes():
    both = with_targets(PATH[10], PATH[20])
    assert str(summary(both, target=1)) == str(summary(PATH[20]))
    _, measures, header, _, first, *_ = rows(summary(with_classes(PATH[20])))
    assert measures[1] == "4" and header == ["", "coef[0]", "coef[1]", "coef[2]"]
    assert first[2:] == [f"-{first[1]}", "."]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: summary(PATH, NAMES[1:]), "all 10 features"),
        (lambda: summary(with_targets(PATH, PATH)), "2 targets: pass target"),
        (lambda: summary(with_targets(PATH, PATH), target=2), "2 targets: pass target"),
        (lambda: summary(PATH, target=0), "has none"),
        (lambda: summary(jax.tree.map(lambda a: a[None], PATH)), "a batch"),
        (lambda: jax.jit(summary)(PATH), "outside jit"),
        (lambda: summary(PATH.coef), "not a ndarray"),
        (lambda: summary(PATH, max_rows=0), "max_rows"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
