"""What every loss owes the solvers: derivatives against autodiff, in JAX and in NumPy."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

from jaxreg.backend.way import running_at_once
from jaxreg.losses.binomial import Binomial
from jaxreg.losses.gamma import Gamma
from jaxreg.losses.huber import Huber
from jaxreg.losses.logistic import Logistic
from jaxreg.losses.multinomial import Multinomial
from jaxreg.losses.negative_binomial import NegativeBinomial
from jaxreg.losses.poisson import Poisson
from jaxreg.losses.quantile import Quantile
from jaxreg.losses.tweedie import Tweedie

rng = np.random.default_rng(0)
ETA, MOVE, REAL = 2 * rng.normal(size=(3, 21, 3, 1))
WEIGHT = rng.dirichlet(np.ones(21))
CASES = {
    "logistic": (Logistic(), (REAL > 0) * 1.0),
    "multinomial": (Multinomial(), (np.max(REAL, axis=1, keepdims=True) == REAL) * 1.0),
    "poisson": (Poisson(), np.abs(REAL) // 1),
    "binomial": (Binomial(), np.clip(REAL / 4 + 0.5, 0, 1)),
    "gamma": (Gamma(), np.abs(REAL)),
    "tweedie": (Tweedie(1.3), np.maximum(REAL, 0)),
    "negative binomial": (NegativeBinomial(1.5), np.abs(REAL) // 1),
    "huber": (Huber(1.5), REAL),
    "quantile": (Quantile(0.3), REAL),
    "rounded": (Quantile(0.3).rounded(0.1 * np.sign(MOVE), np.array([4.0])), REAL),
}
every_loss = pytest.mark.parametrize(("loss", "y"), CASES.values(), ids=CASES)


@every_loss
@pytest.mark.parametrize("context", [nullcontext, running_at_once])
def test_derivatives_match_autodiff(loss, y, context):
    gradient = jax.grad(lambda eta: loss.value(eta, y).sum())
    slope, bend = jax.jvp(gradient, (ETA,), (MOVE,))
    with context():
        found = [loss.slope(ETA, y), loss.curvature(ETA, y) * MOVE]
        if (coupling := loss.hessian(ETA, y)[1]) is not None:
            found[1] = found[1] - coupling * (coupling * MOVE).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, [slope, bend], atol=1e-12)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"rounded"}))
def test_the_least_loss_and_the_best_constant(name):
    loss, y = CASES[name]
    with running_at_once():
        excess = loss.excess(ETA, y, loss.least(y))
        np.testing.assert_allclose(excess, loss.value(ETA, y) - loss.least(y), atol=1e-12)
        assert excess.min() >= 0
        best = ETA + loss.best_constant(y, ETA, WEIGHT)
        totals = [WEIGHT @ loss.value(best + m, y).sum(axis=(1, 2)) for m in [0, *MOVE / 100]]
    assert np.argmin(totals) == 0


@pytest.mark.parametrize("far", [-80.0, 31.0, 80.0])
def test_proportions_and_counts_far_out_on_a_tail(far):
    (binomial, y), (counts, k), eta = CASES["binomial"], CASES["negative binomial"], ETA + far
    with running_at_once():
        found = binomial.excess(eta, y, y), counts.value(eta, k)
    shift = np.logaddexp(eta, np.log(1.5)) - np.log(k + 1.5)
    by_hand = k * (np.log(np.maximum(k, 1)) - eta) + (k + 1.5) * shift
    np.testing.assert_allclose(
        found, [binomial.value(eta, y) - binomial.least(y), by_hand], atol=1e-11
    )


@pytest.mark.parametrize(
    "name", ["logistic", "poisson", "binomial", "gamma", "tweedie", "negative binomial"]
)
@pytest.mark.parametrize("share", [0.01, 0.3, 0.95])
def test_pearson_bounds_the_gap_of_a_shrunk_slope(name, share):
    (loss, y), others = CASES[name], np.linspace(-12, 12, 4001)[None, None, :]
    with running_at_once():
        slope, eta = (1 - share) * loss.slope(2 * ETA, y), 2 * ETA
        gaps = loss.value(eta, y) - loss.value(others, y) + slope * (others - eta)
        assert np.all(gaps <= share**2 * loss.pearson(eta, y) + 1e-9)
