"""Learning a penalty, and proximal steps around optax optimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import Exact, assert_same, base, correlated

import jaxreg
from jaxreg.optim import proximal, tune

X, y, _ = base(np.float64)
START = {"coef": np.zeros(8), "intercept": np.zeros(())}


def train(optimizer, steps=1500):
    def loss(params):
        return jnp.mean((y - X @ params["coef"] - params["intercept"]) ** 2) / 2

    def step(_, state):
        params, memory = state
        updates, memory = optimizer.update(jax.grad(loss)(params), memory, params)
        return optax.apply_updates(params, updates), memory

    return jax.lax.fori_loop(0, steps, step, (START, optimizer.init(START)))[0]


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_proximal_around_sgd_reaches_the_elastic_net(l1_ratio):
    def rate(step):
        return jnp.where(step < 100, 0.5, 0.2)

    def lam(step):
        return jnp.where(step < 50, 0, 0.1)

    inner = optax.chain(optax.clip_by_global_norm(10), optax.sgd(rate))
    mask = {"coef": True, "intercept": False}
    params = train(proximal(inner, lam, learning_rate=rate, l1_ratio=l1_ratio, mask=mask))
    exact = Exact(X, y, 0.1, l1_ratio)
    assert_same(params["coef"], exact.solve(), 1e-10)
    assert_same(params["intercept"], exact.intercept(exact.solve()), 1e-10)
    np.testing.assert_array_equal(params["coef"] == 0, exact.solve() == 0)
    if l1_ratio == 1:
        assert_same(params["coef"], jaxreg.lasso(X, y, 0.1).coef, 1e-5)


def test_momentum_divides_the_penalty_by_its_gain():
    inner = optax.sgd(0.1, momentum=0.5)
    params = train(
        proximal(inner, 0.2, learning_rate=0.1, mask=lambda p: {k: k == "coef" for k in p})
    )
    assert_same(params["coef"], Exact(X, y, 0.1).solve(), 1e-10)


def test_under_adam_the_threshold_is_on_the_normalised_gradient():
    def fitted(lam):
        return train(optax.chain(proximal(optax.adam(0.01), lam, learning_rate=0.01)), 200)["coef"]

    assert not fitted(1.01).any()
    assert fitted(0.5)[0] > 0.5


def test_proximal_keeps_dtypes_and_refuses_bad_settings():
    params = [jnp.array([0.05, -3], jnp.bfloat16)]
    optimizer = proximal(optax.sgd(1.0), np.float64(0.25), learning_rate=1.0)
    updates, _ = optimizer.update([0 * params[0]], optimizer.init(params), params)
    assert updates[0].dtype == jnp.bfloat16
    np.testing.assert_array_equal(optax.apply_updates(params, updates)[0].astype(float), [0, -2.75])
    with pytest.raises(ValueError, match="needs the parameters"):
        optimizer.update(params, optimizer.init(params))
    for name, value in [("lam", -1), ("l1_ratio", 2), ("learning_rate", np.nan)]:
        with pytest.raises(ValueError, match=name):
            proximal(optax.sgd(1.0), **{"lam": 1, "learning_rate": 1} | {name: value})
    assert np.isnan(
        train(proximal(optax.sgd(0.1), lambda step: -1.0, learning_rate=0.1), 1)["coef"]
    ).all()


def validation_error(train, held, lam, l1_ratio, **options):
    exact = Exact(*train, lam, l1_ratio, **options)
    coef = exact.solve()
    return np.mean((held[1] - held[0] @ coef - exact.intercept(coef)) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()])
def test_tune_finds_the_lam_of_least_validation_error_in_any_units(optimizer):
    X, y = correlated(200, 20)
    train, held = (X[:25], y[:25]), (X[25:], y[25:])
    best = min(validation_error(train, held, lam, 0) for lam in np.geomspace(1e-3, 10, 60))
    for unit in (1, 1e-7):
        scaled = {"validation": (held[0], unit * held[1]), "optimizer": optimizer}
        tuned = tune(train[0], unit * train[1], 3, l1_ratio=0, **scaled)
        assert tuned.converged and tuned.history.lam[0] == 3 and tuned.history.lam.shape == (100,)
        assert tuned.error == tuned.history.error.min() <= best * unit**2 * (1 + 1e-4)
        assert_same(tuned.error / unit**2, validation_error(train, held, tuned.lam, 0), 1e-4)
        assert_same(tuned.fit.coef / unit, Exact(*train, tuned.lam, 0).solve(), 1e-4)
    with pytest.raises(ValueError, match="lam must be finite"):
        tune(*train, -1, **scaled)
    with pytest.raises(ValueError, match="validation holds NaN"):
        tune(*train, 1, **scaled | {"validation": (held[0], np.nan * held[1])})


@pytest.mark.slow
def test_tune_descends_the_cross_validation_error_in_everything():
    factor = np.array([0, 1, 1, 1, 1, 1, 1, np.inf])
    learn = "lam", "l1_ratio", "penalty_factor"
    tuned = tune(
        X,
        y,
        0.5,
        l1_ratio=0.5,
        penalty_factor=factor,
        learn=learn,
        folds=2,
        shuffle=False,
        steps=40,
    )
    assert tuned.error < tuned.history.error[0] / 2
    ratios, factors = tuned.history.l1_ratio, tuned.history.penalty_factor
    assert 0 <= ratios.min() < ratios.max() <= 1
    assert (factors[:, 0] == 0).all() and np.isinf(factors[:, 7]).all()
    halves = [(X[:30, :7], y[:30]), (X[30:, :7], y[30:])]
    penalty = {
        "lam": tuned.lam,
        "l1_ratio": tuned.l1_ratio,
        "penalty_factor": tuned.penalty_factor[:7],
    }
    errors = [validation_error(*pair, **penalty) for pair in (halves, halves[::-1])]
    assert_same(tuned.error, np.mean(errors), 1e-4)
    assert_same(tuned.fit.coef[:7], Exact(X[:, :7], y, **penalty).solve(), 1e-4)


@pytest.mark.parametrize(
    "options",
    [{"learn": "alpha"}, {"steps": 0}, {"validation": X}, {"validation": (X[:, 1:], y)}],
    ids=["learn", "steps", "not a pair", "columns"],
)
def test_a_bad_argument_of_tune_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        tune(X, y, 0.1, **options)


def descend_on_a_parabola(optimizer, params, steps):
    """The loss is ``(b - 5)^2 / 2`` in each leaf, so the lasso's answer at lam 1 is 4."""

    def step(_, state):
        params, memory = state
        updates, memory = optimizer.update(jax.tree.map(lambda b: b - 5, params), memory, params)
        return optax.apply_updates(params, updates), memory

    return jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))[0]


def test_proximal_rests_while_gradients_accumulate():
    optimizer = proximal(optax.MultiSteps(optax.sgd(0.1), 4), 1.0, learning_rate=0.1)
    np.testing.assert_allclose(descend_on_a_parabola(optimizer, np.zeros(1), 1000), 4)


def test_proximal_inside_a_partition_leaves_frozen_leaves_alone():
    parts = {"on": proximal(optax.sgd(0.1), 1.0, learning_rate=0.1), "off": optax.set_to_zero()}
    found = descend_on_a_parabola(optax.partition(parts, ["on", "off"]), [np.ones(1)] * 2, 300)
    np.testing.assert_allclose(found, [[4], [1]])


def test_proximal_passes_over_a_missing_gradient():
    optimizer, params = proximal(optax.sgd(0.1), 1.0, learning_rate=0.1), [np.ones(1)] * 2
    updates, _ = optimizer.update([np.ones(1), None], optimizer.init(params), params)
    assert updates[1] is None and updates[0] == pytest.approx(-0.2)


def halving(step):
    return 0.2 * 0.5**step


SKIPPERS = {
    "apply_if_finite": lambda inner: optax.apply_if_finite(inner, 5),
    "MultiSteps": lambda inner: optax.MultiSteps(inner, 2, True, optax.skip_not_finite),
    "finite outside": lambda inner: optax.apply_if_finite(optax.MultiSteps(inner, 2), 5),
    "finite inside": lambda inner: optax.MultiSteps(optax.apply_if_finite(inner, 5), 1),
}


@pytest.mark.parametrize("wrapper", SKIPPERS)
def test_a_skipped_step_neither_shrinks_nor_advances_the_schedule(wrapper):
    optimizer = proximal(SKIPPERS[wrapper](optax.sgd(halving)), 1.0, learning_rate=halving)
    accumulates = wrapper in ("MultiSteps", "finite outside")
    grads = [np.nan, 1, np.nan, 1, np.inf, 0, 0] if accumulates else [1, 0, np.nan]
    params = jnp.full(1, 3.0)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for grad in grads:
        updates, state = update(jnp.full(1, float(grad)), state, params)
        assert np.isfinite(grad) or updates == 0
        params += updates
    # The gradient 1 at the rate 0.2, then the gradient 0 at the rate 0.1.
    np.testing.assert_allclose(params, 3 - 0.2 * (1 + 1) - 0.1 * (0 + 1))


def test_proximal_shrinks_a_step_that_apply_if_finite_lets_through():
    inner = optax.apply_if_finite(optax.chain(optax.clip(1), optax.sgd(0.1)), 0)
    optimizer, params = proximal(inner, 1.0, learning_rate=0.1), jnp.ones(1)
    updates, _ = optimizer.update(jnp.full(1, np.inf), optimizer.init(params), params)
    np.testing.assert_allclose(updates, -0.2)


def test_proximal_rests_on_an_adversarial_step():
    inner = optax.contrib.sam(optax.sgd(halving), optax.sgd(0.0))
    found = descend_on_a_parabola(proximal(inner, 1.0, learning_rate=halving), np.ones(1), 2)
    np.testing.assert_allclose(found, 1 + 0.2 * (4 - 1))


@pytest.mark.parametrize(
    "inner",
    [
        optax.chain(optax.sgd(0.1), optax.apply_every(2)),
        optax.conditionally_mask(optax.sgd(0.1), lambda step: step > 3),
        optax.lookahead(optax.sgd(0.1), 2, 0.5),
        optax.masked(optax.apply_if_finite(optax.sgd(0.1), 5), [True, False]),
    ],
    ids=["apply_every", "conditionally_mask", "lookahead", "some leaves"],
)
def test_skipped_steps_that_cannot_be_followed_are_refused(inner):
    with pytest.raises(ValueError, match="put proximal inside"):
        proximal(inner, 1.0, learning_rate=0.1).init([np.ones(1)] * 2)


@pytest.mark.parametrize(
    "inner",
    [
        optax.partition({"on": optax.sgd(0.1), "off": optax.set_to_zero()}, ["on", "off"]),
        optax.chain(optax.freeze([False, True]), optax.sgd(0.1)),
        optax.apply_if_finite(
            optax.selective_transform(optax.sgd(0.1), freeze_mask=[False, True]), 5
        ),
    ],
    ids=["partition", "freeze", "wrapped"],
)
@pytest.mark.parametrize("grad", [0.0, 2.0])
def test_a_frozen_leaf_does_not_shrink_but_one_with_no_gradient_does(inner, grad):
    optimizer, params = proximal(inner, 1.0, learning_rate=0.1), [jnp.ones(1)] * 2
    updates, _ = optimizer.update([jnp.full(1, grad)] * 2, optimizer.init(params), params)
    np.testing.assert_allclose(updates, [[-0.1 * (grad + 1)], [0]])


@pytest.mark.slow
@pytest.mark.parametrize("learn", ["lam", "l1_ratio", "penalty_factor"])
def test_tune_leaves_the_flat_error_above_lam_max(learn):
    train, held = (X[:40], y[:40]), (X[40:], y[40:])
    tuned = tune(*train, 100.0, learn=learn, validation=held, optimizer=optax.lbfgs())
    assert tuned.error < tuned.history.error[0]
    if learn == "lam":
        best = min(validation_error(train, held, lam, 1) for lam in np.geomspace(1e-3, 10, 60))
        assert tuned.error <= best * (1 + 1e-4)
        with pytest.raises(ValueError, match="lam must be above 0"):
            tune(*train, 0.0, validation=held)


@pytest.mark.slow
def test_tune_moves_a_target_that_alone_starts_above_lam_max():
    Y = np.c_[y, y]
    tuned = tune(X[:40], Y[:40], np.array([0.1, 100]), validation=(X[40:], Y[40:]), steps=30)
    assert np.any(tuned.fit.coef != 0, axis=0).all()
