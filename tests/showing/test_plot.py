"""What the figures draw."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from results_by_hand import AWKWARD, NAMES, PATH, RATIOS, selection, with_classes, with_targets

from jaxreg import Status, plot

pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def curves(ax):
    """Each label, with the line of its colour."""
    lines = {line.get_color(): line.get_xydata() for line in ax.lines}
    return {text.get_text(): lines[text.get_color()] for text in ax.texts}


@pytest.mark.parametrize(
    ("against", "x"),
    [
        ("lam", PATH.lam),
        ("l1_norm", np.abs(PATH.coef).sum(axis=1)),
        ("deviance", PATH.deviance_explained),
    ],
)
def test_each_name_labels_its_own_curve_whatever_the_order_of_the_lams(against, x):
    ax, shuffled = pyplot.subplots()[1], PATH[np.random.default_rng(0).permutation(100)]
    assert plot.path(shuffled, NAMES, against=against, ax=ax) is ax
    for name, coef in zip(NAMES, PATH.coef.T, strict=True):
        np.testing.assert_allclose(curves(ax)[name], np.c_[x, coef])
    assert ax.xaxis_inverted() == (against == "lam")
    counts = [label.get_text() for label in ax.child_axes[0].get_xticklabels()]
    assert (counts[0], counts[-1]) == ("0", "10")


def test_of_3000_features_the_largest_are_labelled_apart_and_the_rest_drawn():
    sizes = np.r_[np.zeros(1000), np.linspace(1, 2, 2000)]
    path = replace(PATH, coef=np.linspace(0, 1, 100)[:, None] * sizes)
    ax = plot.path(path, n_labels=8)
    assert set(curves(ax)) == {f"x{index}" for index in range(2992, 3000)}
    assert len(ax.collections[0].get_segments()) == 1992
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*box.max) for box in boxes)


def test_scale_decides_which_features_are_main():
    scale = np.r_[1e3, np.ones(9)]
    drawn = curves(plot.path(PATH, NAMES, scale=scale, n_labels=1))
    np.testing.assert_allclose(drawn["age"][:, 1], 1e3 * PATH.coef[:, 0])


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text():
    ax = plot.path(PATH, AWKWARD)
    ax.figure.draw_without_rendering()  # the first name is not valid mathematics
    assert {"$a_$", "_hidden", "$5 or $6", "two\\nlines", "7"} < set(curves(ax))
    assert max(map(len, curves(ax))) == 24


def test_lam_0_is_on_the_axis():
    ax = plot.path(replace(PATH, lam=np.r_[PATH.lam[:-1], 0]))
    assert ax.get_xlim()[1] <= 0 and ax.get_xscale() == "symlog"


def test_fits_that_did_not_converge_are_marked():
    assert plot.path(PATH).get_legend() is None
    ax = plot.path(replace(PATH, status=np.where(np.arange(100) > 97, Status.MAX_ITER, 0)))
    (marks,), labels = ax.get_legend_handles_labels()
    assert labels == ["not converged"] and marks.get_xdata().tolist() == PATH.lam[98:].tolist()
    ax = plot.cv_curve(replace(selection(), status=np.int32(1)))
    assert ax.get_legend().get_title().get_text() == "not converged"


@pytest.mark.parametrize(
    "path", [with_targets(PATH, replace(PATH, coef=-PATH.coef)), with_classes(PATH)]
)
def test_target_picks_a_column_or_a_class(path):
    np.testing.assert_allclose(curves(plot.path(path, target=1))["x2"][:, 1], -PATH.coef[:, 2])
    with pytest.raises(ValueError, match="pass target"):
        plot.path(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("against", ["lam", "l1_norm", "deviance"])
@pytest.mark.parametrize("path", [PATH[:1], PATH[50:51], replace(PATH, coef=0 * PATH.coef)])
def test_a_path_with_little_to_show_still_draws(path, against):
    ax = plot.path(path, against=against)
    ax.figure.draw_without_rendering()
    assert len(ax.texts) == np.count_nonzero(path.coef[-1])


def test_the_cv_curve_is_the_chosen_ratios_with_its_bars_and_both_choices():
    cv, ax = selection(), pyplot.subplots()[1]
    assert plot.cv_curve(cv, ax=ax) is ax
    points, *choices = ax.lines
    np.testing.assert_array_equal(points.get_xydata(), np.c_[cv.lams[1], cv.mean[1]])
    bars = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_array_equal(bars, np.c_[cv.mean[1] - 100, cv.mean[1] + 100])
    marked = {line.get_label()[:7]: line.get_xdata()[0] for line in choices}
    assert marked == {"lam_min": cv.lam_min, "lam_1se": cv.lam_1se}


def test_the_map_puts_each_ratio_on_its_own_grid():
    cv, ax = selection(), pyplot.subplots()[1]
    assert plot.cv_map(cv, RATIOS, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.2", "0.6", "1"]
    for height, (mesh, row) in enumerate(zip(ax.collections, [1, 2, 0], strict=True)):
        corners = np.asarray(mesh.get_coordinates())
        edges = corners[0, :, 0]
        np.testing.assert_allclose(np.sqrt(edges[1:] * edges[:-1]), cv.lams[row, ::-1])
        np.testing.assert_array_equal(mesh.get_array()[0], cv.mean[row, ::-1])
        assert corners[..., 1].mean() == height
    marks = [line.get_xydata()[0] for line in ax.lines]
    np.testing.assert_array_equal(marks, [[cv.lam_min, 0], [cv.lam_1se, 0]])
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.path(PATH, against="alpha"), "against must be"),
        (lambda: plot.path(PATH, scale=[1, 2]), "scale must have 10"),
        (lambda: plot.path(PATH, n_labels=-1), "n_labels"),
        (lambda: plot.cv_curve(PATH), "cv must be"),
        (lambda: plot.cv_map(selection(), [1.0, 0.2]), "l1_ratio must be"),
        (lambda: plot.cv_map(selection(), sorted(RATIOS)), "in order"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_drawn(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not pyplot.get_fignums()
