"""A result remembers how it was fitted, wherever it has been."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base
from scipy.special import logsumexp

import jaxreg
from jaxreg import penalties

X, y, w = base(np.float64, p=4)
NAMES = ("dose", "age", "weight", "bmi")
FRAME, SIGNS = pd.DataFrame(X, columns=NAMES), np.where(y > 1, 1, -1)
STRATA, TIMES = np.arange(60) % 2, np.c_[np.exp(-y), np.ones(60)]


def saved(result, folder):
    jaxreg.save(folder / "result.npz", result)
    return jaxreg.load(folder / "result.npz")


TRIPS = {
    "device_get": lambda result, _: jax.device_get(jax.device_put(result)),
    "tree.map": lambda result, _: jax.tree.map(lambda a: a, result),
    "jit": lambda result, _: jax.jit(lambda result: result)(result),
    "stack": lambda result, _: jax.tree.map(lambda *a: np.stack(a), result, result)[1],
    "pickle": lambda result, _: pickle.loads(pickle.dumps(result)),
    "save": saved,
}


@pytest.fixture(params=TRIPS)
def trip(request, tmp_path):
    return lambda result: TRIPS[request.param](result, tmp_path)


def test_names_offsets_and_signs_survive(trip):
    fit = trip(jaxreg.lasso(FRAME, SIGNS, 0.01, family="logistic", offset=w - 1))
    assert fit.feature_names == NAMES and fit.classes.tolist() == [-1, 1]
    assert np.mean(fit.classify(FRAME[sorted(NAMES)], offset=w - 1) == SIGNS) > 0.9
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)


def test_so_do_the_numbers_of_the_loss_and_the_penalty(trip):
    fit = trip(jaxreg.fit(X, y, 0.1, family=jaxreg.Huber(1.5), penalty=penalties.MCP(4.0)))
    assert (fit.family, fit.loss_numbers) == ("huber", {"delta": 1.5})
    assert (fit.penalty, fit.penalty_numbers, fit.is_convex) == ("MCP", {"gamma": 4}, False)


def test_and_the_options_that_later_calls_need(trip):
    options = {"standardize": True, "fit_intercept": False}
    fit = trip(jaxreg.elastic_net(X * [1, 10, 100, 0.1], y, 0.1, **options))
    assert jaxreg.optimality(X * [1, 10, 100, 0.1], y, fit).optimal
    Z = X[:, np.asarray(fit.coef) != 0] / X.std(axis=0)[np.asarray(fit.coef) != 0]
    df = np.trace(np.linalg.solve(Z.T @ Z + 60 * 0.05 * np.eye(Z.shape[1]), Z.T @ Z))
    assert_same(jaxreg.information_criteria(X * [1, 10, 100, 0.1], y, fit).df, df, 1e-9)


def test_labels_that_were_traced_are_remembered_too():
    fit = jax.jit(lambda y: jaxreg.ridge(X, y, 0.01, family="logistic"))(np.c_[SIGNS, SIGNS > 0])
    guesses = jax.jit(jaxreg.Fit.classify)(fit, X)
    assert np.mean(guesses == np.c_[SIGNS, SIGNS > 0]) > 0.9
    np.testing.assert_array_equal(fit.classify(X), guesses)


@pytest.mark.parametrize("labels", [SIGNS, SIGNS > 0], ids=["signs", "flags"])
def test_a_fit_made_outside_a_loop_can_be_its_carry(labels):
    def fit(labels):
        return jaxreg.lasso(X, labels, 0.1, family="logistic")

    assert jax.tree.structure(fit(labels)) == jax.tree.structure(jax.eval_shape(fit, labels))


def test_a_subclass_of_a_concave_penalty_is_not_convex():
    class Gentle(penalties.MCP):
        pass

    jax.tree_util.register_dataclass(Gentle)
    assert not jaxreg.fit(X, y, 0.1, penalty=Gentle(9.0)).is_convex


@pytest.mark.parametrize("call", [jaxreg.information_criteria, jaxreg.optimality])
@pytest.mark.parametrize(
    "option",
    [{"weights": w}, {"offset": w}, {"penalty_factor": w[:4]}, {"lower": 0}, {"upper": 1}],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_held_data_must_be_given_again(call, option):
    fit = jaxreg.lasso(X, y, 0.1, **option)
    assert np.isfinite(call(X, y, fit, **option)[2])
    with pytest.raises(ValueError, match=f"made with {next(iter(option))}"):
        call(X, y, fit)


def test_so_must_the_weights_behind_moments():
    plain, weighted = (
        jaxreg.streaming.path(jaxreg.streaming.Moments.of(X, y, weights), [0.1])
        for weights in (None, w)
    )
    assert (
        jaxreg.optimality(X, y, plain).optimal
        and jaxreg.optimality(X, y, weighted, weights=w).optimal
    )
    with pytest.raises(ValueError, match="made with weights"):
        jaxreg.optimality(X, y, weighted)


def test_an_option_that_contradicts_the_fit_is_refused():
    with pytest.raises(ValueError, match="standardize=False"):
        jaxreg.optimality(X, y, jaxreg.lasso(X, y, 0.1), standardize=True)
    counts = np.abs(y) // 1
    fit = jaxreg.lasso(X, counts, 0.1, family=jaxreg.NegativeBinomial(2))
    for family, message in (jaxreg.NegativeBinomial(3), "theta must be"), ("poisson", "family is"):
        with pytest.raises(ValueError, match=message):
            jaxreg.information_criteria(X, counts, fit, family=family)


def test_strata_are_never_ignored():
    family = jaxreg.Cox(strata=STRATA)
    fit = jaxreg.lasso(X, TIMES, 0.01, family=family)
    with pytest.raises(ValueError, match=r"Cox\(strata=\.\.\.\)"):
        jaxreg.information_criteria(X, TIMES, fit)
    with pytest.raises(ValueError, match=r"Cox\(strata=\.\.\.\)"):
        jaxreg.survival_curves(X, TIMES, fit, X[:2])
    eta = X @ fit.coef
    at_risk = (STRATA[:, None] == STRATA) & (TIMES[:, :1] <= TIMES[:, 0])
    deviance = 2 * np.sum(logsumexp(eta[None], b=at_risk, axis=1) - eta)
    found = jaxreg.information_criteria(X, TIMES, fit, family=family).aic
    assert_same(found, deviance + 2 * np.count_nonzero(fit.coef), 1e-9)


@pytest.mark.parametrize("option", ["weights", "offset"])
def test_survival_curves_need_the_fits_rows(option):
    fit = jaxreg.lasso(X, TIMES, 0.01, family="cox", **{option: w})
    with pytest.raises(ValueError, match=f"made with {option}"):
        jaxreg.survival_curves(X, TIMES, fit, X[:2], new_offset=0)


def test_survival_curves_take_the_fits_ties_and_any_device():
    tied = np.c_[np.round(-y), np.ones(60)]
    fit = jaxreg.ridge(X, tied, 0.1, family=jaxreg.Cox("breslow"))
    risk, times = np.exp(X @ fit.coef), np.unique(tied[:, 0])
    jumps = [np.sum(tied[:, 0] == t) / risk[tied[:, 0] >= t].sum() for t in times]
    rows, fit = jax.device_put((X, fit), jax.devices("cpu")[1])
    found = jaxreg.survival_curves(rows, tied, fit, rows[:2]).survival
    assert_same(found, np.exp(-np.outer(risk[:2], np.cumsum(jumps))), 1e-9)


def test_names_compile_nothing_again_within_jaxreg():
    def calls(frame):
        with jaxreg.running("compiled"):
            fit = jaxreg.ridge(frame, y, 0.1)
            fit.predict(frame)
            jaxreg.information_criteria(frame, y, fit)
            moments = jaxreg.streaming.Moments.of(frame, y)
            moments.merge(moments)

    calls(FRAME)
    events = []

    def record(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        calls(FRAME.add_prefix("other "))
        assert [event for event in events if "compile" in event] == []
        jax.jit(lambda a: a + 1)(X)
        assert any("compile" in event for event in events)
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


def test_your_own_jit_never_hands_back_another_fits_names():
    first, second = (jaxreg.ridge(frame, y, 0.1) for frame in (FRAME, FRAME[sorted(NAMES)]))
    same = jax.jit(lambda fit: fit)
    assert [same(fit).feature_names for fit in (first, second)] == [NAMES, tuple(sorted(NAMES))]
    unnamed = jaxreg.ridge(X, y, 0.1).with_schema(first.schema)
    assert jax.tree.map(np.subtract, first, unnamed).feature_names == NAMES


def test_a_result_holds_no_row():
    def size(n):
        rng = np.random.default_rng(0)
        rows, outcome = rng.normal(size=(n, 3)), np.c_[rng.random(n), np.ones(n)]
        options = {"weights": rng.random(n), "offset": rng.random(n)}
        family = jaxreg.Cox(strata=np.arange(n) % 2)
        return len(pickle.dumps(jaxreg.ridge(rows, outcome, 0.1, family=family, **options)))

    assert size(20) == size(200)
