"""A series or a frame in any argument is matched by label, or refused."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base

import jaxreg
from jaxreg import optim, penalties, stats

X, y, w = base(np.float64, p=4)
ROWS, NAMES, TARGETS = [f"r{i}" for i in range(60)], ["dose", "age", "weight", "bmi"], ["u", "v"]
FRAME, Y = pd.DataFrame(X, ROWS, NAMES), pd.DataFrame(np.c_[y, y**2], ROWS, TARGETS)
TIMES = np.c_[np.exp(-y), np.ones(60)]
IDS, RAMP = np.random.default_rng(0).integers(3, size=60), np.array([0.1, 0.4, 2, 9])


def by_row(values):
    return pd.Series(values, ROWS)


def by_feature(values):
    return pd.Series(values, NAMES)


def by_target(values):
    return pd.Series(values, TARGETS)


def lasso(**options):
    return jaxreg.lasso(FRAME, **{"y": y, "lam": 0.1} | options)


def curves(strata=IDS, **options):
    fit = jaxreg.ridge(X, TIMES, 0.1, family=jaxreg.Cox(strata=IDS))
    options = {"new_strata": IDS, "family": jaxreg.Cox(strata=strata)} | options
    return jaxreg.survival_curves(FRAME, TIMES, fit, FRAME, **options)


ARGUMENTS = {
    "y": (by_row(y), lambda a: lasso(y=a)),
    "targets": (Y, lambda a: lasso(y=a)),
    "classes": (by_row(IDS.astype(str)), lambda a: lasso(y=a, family="multinomial")),
    "times": (pd.DataFrame(TIMES, ROWS), lambda a: lasso(y=a, family="cox")),
    "weights": (by_row(w), lambda a: lasso(weights=a)),
    "weights beside y": (by_row(w), lambda a: jaxreg.lasso(X, by_row(y), 0.1, weights=a)),
    "offset": (by_row(w), lambda a: lasso(offset=a)),
    "strata": (by_row(IDS), lambda a: lasso(y=TIMES, family=jaxreg.Cox(strata=a))),
    "folds": (by_row(IDS), lambda a: jaxreg.cross_validate(FRAME, y, [0.1], folds=a)),
    "banded folds": (by_row(IDS), lambda a: jaxreg.banded_ridge(FRAME, y, RAMP > 1, [1], folds=a)),
    "loo": (by_row(w), lambda a: jaxreg.ridge_loo(FRAME, y, [1], weights=a)),
    "ols": (by_row(y), lambda a: stats.ols(FRAME, a)),
    "moments": (by_row(y), lambda a: jaxreg.streaming.Moments.of(FRAME, a)),
    "criteria": (by_row(y), lambda a: jaxreg.information_criteria(FRAME, a, lasso())),
    "predict's offset": (by_row(w), lambda a: lasso(offset=w).predict(FRAME, offset=a)),
    "curves' strata": (by_row(IDS), curves),
    "new_strata": (by_row(IDS), lambda a: curves(new_strata=a)),
    "new_offset": (by_row(w), lambda a: curves(new_offset=a)),
    "toward": (by_row(w), lambda a: stats.james_stein(by_row(y), 1.0, toward=a)),
    "penalty_factor": (by_feature(RAMP), lambda a: lasso(penalty_factor=a)),
    "lower": (by_feature(RAMP), lambda a: lasso(lower=a)),
    "upper": (by_feature(RAMP), lambda a: lasso(upper=a)),
    "groups": (
        by_feature(list("aaab")),
        lambda a: jaxreg.fit(FRAME, y, 0.5, penalty=penalties.Group(a)),
    ),
    "bands": (by_feature(list("aaab")), lambda a: jaxreg.banded_ridge(FRAME, y, a, [1])),
    "coefficients": (by_feature(RAMP), lambda a: jaxreg.optimality(FRAME, y, a, lam=0.1)),
    "scales": (by_feature(RAMP), lambda a: stats.map_estimate(FRAME, y, stats.Laplace(a), 1.0)),
    "true coefficients": (by_feature(RAMP), lambda a: stats.ridge_risk(FRAME + X[:, :1], a, 1, 1)),
    "lam": (by_target([0.1, 1]), lambda a: lasso(y=Y, lam=a)),
    "at": (by_target([0.1, 1]), lambda a: jaxreg.lasso_path(FRAME, Y, [1, 0.1]).at(a)),
    "bound": (by_target([0.1, 1]), lambda a: jaxreg.constrained(FRAME, Y, a)),
    "noise_var": (
        by_target([0.1, 1]),
        lambda a: jaxreg.information_criteria(FRAME, Y, lasso(y=Y), noise_var=a),
    ),
}
COLUMNS = {
    "lams": (pd.DataFrame([[0.1, 1]], columns=TARGETS), lambda a: jaxreg.lasso_path(FRAME, Y, a)),
    "offset": (Y / 3, lambda a: lasso(y=Y, offset=a)),
    "predict's offset": (Y, lambda a: lasso(y=Y).predict(FRAME, offset=a)),
    "penalty_factor": (
        pd.DataFrame(np.c_[RAMP, 1 / RAMP], NAMES, TARGETS),
        lambda a: lasso(y=Y, penalty_factor=a),
    ),
    "numbered classes": (
        pd.DataFrame(X[:, :3], columns=["0", "1", "2"], index=ROWS),
        lambda a: lasso(y=IDS, family="multinomial", offset=a).predict(FRAME, offset=a),
    ),
    "y": (Y, lambda a: jaxreg.optimality(FRAME, a, lasso(y=Y))),
    "masks": (
        pd.DataFrame(IDS[None] > 0, columns=ROWS),
        lambda a: jaxreg.cross_validate(FRAME, y, [0.1], folds=jaxreg.Folds(a, ~a)),
    ),
}


def flat(result):
    return np.nan_to_num(np.concatenate([np.ravel(a) for a in jax.tree.leaves(result)]), posinf=0)


@pytest.mark.parametrize(
    ("labelled", "call", "axis"),
    [pytest.param(*case, 0, id=name) for name, case in ARGUMENTS.items()]
    + [pytest.param(*case, 1, id=f"columns of {name}") for name, case in COLUMNS.items()],
)
def test_labels_are_matched_or_refused(labelled, call, axis):
    labels = labelled.axes[axis]
    reordered = labelled.take(np.roll(np.arange(len(labels)), 1), axis)
    expected = flat(call(labelled.to_numpy()))
    assert np.abs(flat(call(reordered.to_numpy())) - expected).max() > 1e-4
    assert_same(flat(call(reordered)), expected, 1e-9)
    with pytest.raises(ValueError, match=r"lacks the .*pass \.to_numpy\(\)"):
        call(labelled.set_axis(range(1, len(labels) + 1), axis=axis))


def test_both_axes_of_a_penalty_matrix_are_matched():
    matrix = pd.DataFrame(np.diag(RAMP) + 0.05, NAMES, NAMES)
    found, expected = (
        jaxreg.fit(FRAME, y, 0.5, penalty=penalties.Quadratic(a)).coef
        for a in (matrix.iloc[::-1, [1, 2, 3, 0]], matrix.to_numpy())
    )
    assert_same(found, expected, 1e-12)


def test_class_ids_and_one_hot_columns_are_matched_to_each_other():
    reversed_columns = 1.0 * pd.get_dummies(by_row(IDS)).iloc[:, ::-1]
    found = [
        jaxreg.information_criteria(FRAME, scored, lasso(y=fitted, lam=0.01, family="multinomial"))
        for fitted, scored in ((IDS, IDS), (IDS, reversed_columns), (reversed_columns, IDS))
    ]
    assert_same([criteria.aic for criteria in found], [found[0].aic] * 3, 1e-3)


def test_masks_that_are_series_are_matched():
    mask = by_row(IDS > 0)
    found, expected = (
        jaxreg.cross_validate(FRAME, y, [0.1], folds=jaxreg.Folds([a], [~a])).mean
        for a in (mask[::-1], mask.to_numpy())
    )
    assert_same(found, expected, 1e-12)


def test_rows_whose_labels_repeat_must_be_in_the_same_order():
    resample = np.r_[0:50, 0:10]
    frame, target = FRAME.iloc[resample], by_row(y).iloc[resample]
    assert_same(jaxreg.ridge(frame, target, 1).coef, jaxreg.ridge(X[resample], y[resample], 1).coef)
    with pytest.raises(ValueError, match="repeats labels"):
        jaxreg.ridge(frame, target[::-1], 1)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
def test_a_start_from_reordered_columns_is_put_in_order():
    first = lasso()
    again = jaxreg.lasso(FRAME[NAMES[::-1]], y, 0.1, init=first, max_iter=0)
    assert_same(again.coef, first.coef[::-1], 1e-12)


@pytest.mark.slow
def test_validation_data_is_matched_by_name_and_class():
    def error(labels, *validation):
        options = {"family": "logistic", "steps": 1, "validation": validation}
        return optim.tune(FRAME, labels, 0.01, **options).error

    words = by_row(np.where(y > 1, "yes", "no"))
    assert_same(error(words, FRAME[NAMES[::-1]], words[::-1]), error(y > 1, X, y > 1), 1e-9)
    with pytest.raises(ValueError, match="labels that were not fitted: 'Yes'"):
        error(words, FRAME, words.replace("yes", "Yes"))
