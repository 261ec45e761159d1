"""Cox's loss, against glmnet's results and sums that are written out."""

from itertools import permutations

import jax
import numpy as np
import pandas as pd
import pytest
import shared_data
from oracle import assert_same

pytest.importorskip("cvxpy")

import jaxreg
from campaign.losses import Cox as ByHand
from jaxreg.penalties import Group, Quadratic

rng = np.random.default_rng(0)
X, WEIGHTS, STRATA = rng.normal(size=(70, 4)), rng.uniform(0.5, 2, 70), np.arange(70) % 2
STOP, EVENT = np.ceil(8 * rng.exponential(np.exp(-X[:, 0]))), rng.random(70) < 0.7
Y, INTERVALS = np.c_[STOP, EVENT], np.c_[np.floor(STOP * rng.random(70) ** 2), STOP, EVENT]


def deviance(y, eta, weights, strata=0 * STRATA):
    """Times the weights' sum."""
    loss = ByHand(y.astype(np.longdouble), weights / weights.sum(), strata, True)
    with np.errstate(divide="ignore"):
        return float(
            2 * weights.sum() * loss.total(np.asarray(eta, np.longdouble)[None, :, None])[0]
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("case", shared_data.cases("cox.json"))
def test_glmnets_results(case, dtype):
    X, y, options = shared_data.load(case)
    options |= {"family": jaxreg.Cox(case["ties"], case["strata"]), "l1_ratio": case["l1_ratio"]}
    X, y, share = X.astype(dtype), y.astype(dtype), 1e-3 if dtype == np.float32 else 1e-6
    path = jaxreg.fit_path(X, y, case["lams"], **options)
    assert_same(path.coef, case["coef"], share)
    assert_same(path.objective, case["objective"], share / 100)
    assert_same(jaxreg.lam_max(X, y, **options), case["lam_max"], share)
    mean_row = np.average(X, axis=0, weights=options.get("weights"))
    assert_same(path.intercept, -np.asarray(path.coef) @ mean_row, share)


def test_y_as_people_hold_it():
    fit = jaxreg.lasso(X, Y, 0.02, family="cox")
    assert_same(fit.predict(X), np.exp((X - X.mean(axis=0)) @ fit.coef), 1e-12)
    structured = np.rec.fromarrays([EVENT, STOP], names="dead,days").view(np.ndarray)
    for y in structured, pd.DataFrame({"days": STOP.astype(int), "dead": EVENT}), Y.tolist():
        assert_same(jaxreg.lasso(X, y, 0.02, family=jaxreg.Cox()).coef, fit.coef, 1e-12)
    stamps = np.c_[STOP + 1_600_000_000, EVENT].astype(int)  # which float32 would tie
    assert_same(
        jaxreg.lasso((X + 1e3).astype(np.float32), stamps, 0.02, family="cox").coef, fit.coef
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("y", "strata"), [(Y, None), (INTERVALS, STRATA)], ids=["plain", "intervals"]
)
def test_risks_that_differ_by_e_to_the_fifty(y, strata, dtype):
    offset = np.where(y[:, 0] > np.median(y[:, 0]), 25.0, -25.0) * (1 if y is INTERVALS else -1)
    offset = offset * (y is Y) + 50 * (STRATA - 0.5) * (y is INTERVALS)
    fit = jaxreg.ridge(
        X.astype(dtype), y.astype(dtype), 0.05, family=jaxreg.Cox(strata=strata), offset=offset
    )

    def objective(coef):
        found = deviance(
            y, X @ coef + offset, np.ones(70), 0 * STRATA if strata is None else strata
        )
        return found / 140 + 0.025 * coef @ coef

    coef = np.asarray(fit.coef, float)
    slopes = [(objective(coef + h) - objective(coef - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    assert np.abs(slopes).max() < (1e-3 if dtype == np.float32 else 1e-6)


@pytest.mark.parametrize(
    "strata",
    [None, pytest.param(np.arange(100) % 2, marks=pytest.mark.slow)],
    ids=["plain", "strata"],
)
def test_a_wide_path_whose_risks_span_more_than_float32_does(strata):
    rng = np.random.default_rng(1)
    wide = rng.normal(size=(100, 400))
    y = np.c_[rng.exponential(np.exp(-wide[:, 0])), np.ones(100)]
    options = {"family": jaxreg.Cox(strata=strata), "n_lams": 12, "lam_min_ratio": 2e-3}
    exact = jaxreg.lasso_path(wide, y, **options)
    assert np.ptp(wide @ np.asarray(exact.coef[-1])) > 100
    found = jaxreg.lasso_path(wide.astype(np.float32), y, **options)
    assert found.converged.all()
    assert_same(found.objective, exact.objective, 1e-4)


def test_a_late_entry_with_a_huge_risk_spoils_no_earlier_time():
    late = np.r_[INTERVALS, [[1e3, 2e3, 1]]]
    fit = jaxreg.ridge(
        np.r_[X, X[:1]], late, 0.07 * 70 / 71, family="cox", offset=50.0 * (np.arange(71) == 70)
    )
    assert_same(fit.coef, jaxreg.ridge(X, INTERVALS, 0.07, family="cox").coef, 1e-6)


@pytest.mark.parametrize("error", ["deviance", "concordance"])
def test_held_out_errors(error):
    folds, options = np.arange(70) % 3, {"family": jaxreg.Cox(strata=STRATA)}
    cv = jaxreg.cross_validate(
        X, INTERVALS, [0.03], folds=folds, error=error, weights=WEIGHTS, **options
    )
    training = WEIGHTS * (folds != 1)
    eta = X @ np.asarray(jaxreg.lasso(X, INTERVALS, 0.03, weights=training, **options).coef)
    if error == "deviance":
        extra = deviance(INTERVALS, eta, WEIGHTS, STRATA) - deviance(
            INTERVALS, eta, training, STRATA
        )
        expected = extra / (WEIGHTS - training).sum()
    else:
        pairs = [
            (eta[j] > eta[i], WEIGHTS[i] * WEIGHTS[j])
            for i, j in permutations(np.flatnonzero(folds == 1), 2)
            if EVENT[i]
            and STRATA[i] == STRATA[j]
            and INTERVALS[j, 0] < STOP[i] < STOP[j] + 0.5 * ~EVENT[j]
        ]
        expected = np.average(np.transpose(pairs)[0], weights=np.transpose(pairs)[1])
    assert float(cv.fold_error[1, 0]) == pytest.approx(expected, rel=1e-5)


def test_folds_share_out_the_events():
    first = np.c_[STOP, np.arange(70) < 5]  # consecutive folds would leave four without any
    first[:5, 0] = 0.5 * STOP.min()
    assert jaxreg.cross_validate(X, first, [0.05], family="cox", error="concordance").converged


def test_survival_curves_with_no_effects_are_nelson_and_aalens():
    family = jaxreg.Cox("breslow", np.array(["f", "m"])[STRATA])
    path = jaxreg.lasso_path(X, Y, [10.0, 0.02], family=family)
    times, curves = jaxreg.survival_curves(X, Y, path, X[:2], family=family, new_strata=["f", "m"])
    assert times.tolist() == sorted(set(STOP[EVENT]))
    for lam, stratum in np.ndindex(2, 2):
        risk, own = np.exp(X @ np.asarray(path.coef[lam])), stratum == STRATA
        jumps = [
            np.sum(own & EVENT & (t == STOP)) / (risk @ (own & (t <= STOP)) or 1) for t in times
        ]
        assert_same(curves[lam, stratum], np.exp(-risk[stratum] * np.cumsum(jumps)), 1e-10)


@pytest.mark.parametrize(
    "options", [{"penalty": Group(range(4))}, {"relax": 1e-12}, {"solver": "fista"}], ids=str
)
def test_other_routes_to_the_lasso(options):
    found = jaxreg.fit(X, Y, 0.02, family="cox", **options)
    assert_same(found.coef, jaxreg.lasso(X, Y, 0.02, family="cox").coef, 1e-4)


def test_other_routes_to_ridge():
    found = jaxreg.fit(X, Y, 0.02, family="cox", penalty=Quadratic(np.eye(4)))
    assert_same(found.coef, jaxreg.ridge(X, Y, 0.02, family="cox").coef, 1e-6)


def test_a_feature_that_orders_the_times_has_no_optimum():
    with pytest.warns(jaxreg.ConvergenceWarning, match="no optimum"):
        jaxreg.lasso(np.c_[X, np.median(STOP) > STOP], Y, 0, family="cox")


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (Y * [1, 0], "cox", "no events"),
        (Y * [1, 2], "cox", "column of events"),
        (Y * [np.nan, 1], "cox", "time that is NaN"),
        (np.c_[STOP, Y], "cox", "after its start"),
        (STOP, "cox", "must have the columns"),
        (Y, jaxreg.Cox("exact"), "ties must be"),
        (Y, jaxreg.Cox(strata=[1, 2]), "each of the 70 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.way("at-once")
def test_refusals(y, family, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.lasso(X, y, 0.1, family=family)


def test_risks_are_relative_to_the_mean_row_so_years_do_not_overflow():
    r = np.random.default_rng(0)
    rows = np.c_[r.integers(2000, 2021, 200), r.normal(size=200)]
    t = r.exponential(np.exp(-0.08 * (rows[:, 0] - 2010) - 0.5 * rows[:, 1]))
    rows, outcome = rows.astype(np.float32), np.c_[np.minimum(t, 2), t < 2].astype(np.float32)
    risk = jaxreg.ridge(rows, outcome, 0.0, family="cox").predict(rows)
    assert_same(risk[:3] / risk[0], np.array([1.061, 0.669, 1.259]) / 1.061, 2e-3)
    assert abs(np.log(risk).mean()) < 1e-3
    offset = 0.08 * rows[:, 0]
    shifted = jaxreg.ridge(rows, outcome, 0.0, family="cox", offset=offset)
    assert_same(shifted.predict(rows, offset=offset), risk, 2e-3)
    cv = jaxreg.cross_validate(rows, outcome, [0.01], family="cox", keep_predictions=True)
    assert np.corrcoef(np.log(cv.predictions[0]), np.log(risk))[0, 1] > 0.95


@pytest.mark.slow
def test_the_mean_row_moves_with_the_data_in_a_derivative():
    rng = np.random.default_rng(0)
    rows, outcome = 3 + rng.normal(size=(30, 2)), np.c_[rng.random(30), np.ones(30)]
    move, reweigh = rng.normal(size=(30, 2)), rng.random(30)

    def intercept(step):
        moved = rows + step * move
        options = {"weights": 1 + step * reweigh, "offset": (1 + step) * reweigh}
        return jaxreg.ridge(moved, outcome, 0.1, family="cox", **options).intercept

    slope = jax.jit(jax.grad(intercept))(0.0)
    assert_same(slope, (intercept(1e-4) - intercept(-1e-4)) / 2e-4, 1e-4)


@pytest.mark.slow
def test_the_derivative_is_right_with_too_many_rows_to_pair():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1100, 5))
    y = np.c_[rng.exponential(np.exp(X[:, 1] - X[:, 0])), rng.random(len(X)) < 0.7]

    def coef(lam):
        return jaxreg.elastic_net(X, y, lam, l1_ratio=0.5, family="cox", tol=1e-12).coef

    wanted = (coef(0.0101) - coef(0.0099)) / 0.0002
    assert_same(jax.jacfwd(coef)(0.01), wanted, 1e-4)
