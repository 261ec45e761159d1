"""What every penalty owes the solvers. Each method is checked against the penalty's value."""

import jax
import numpy as np
import pytest
from berhu import Berhu

from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.interface import Terms
from jaxreg.penalties.separable import Rescaled

rng = np.random.default_rng(0)
P, LANES = 40, 3
factor, size, flatness = np.r_[0, rng.uniform(0.5, 2, P - 1)], rng.uniform(0.5, 2, P), np.ones(P)
by_lane = Terms(*rng.uniform(0.5, 1, (2, LANES)), *np.ones((2, LANES)))
BOUNDS = {"open": (None, None), "boxed": (np.full(P, -0.8), rng.choice([0, 1.2, np.inf], P))}
KINDS = {
    "lasso": lambda *box: ElasticNet(Terms(factor, None, *box), by_lane, flatness),
    "ridge": lambda *box: ElasticNet(Terms(None, factor, *box), by_lane, flatness),
    "elastic net": lambda *box: ElasticNet(Terms(factor, factor, *box), by_lane, flatness),
    "berhu": lambda *box: Rescaled(
        Terms(factor, None, *box), by_lane, flatness, Berhu(0.7), size, np.array([0.5, 1, 2])
    ),
}
POINT, PUSH = rng.normal(size=(2, P, LANES))
GRID = np.linspace(-30, 30, 12_001)[:, None, None] + np.zeros((P, LANES))


@pytest.fixture(params=[(k, b) for k in KINDS for b in BOUNDS], ids=" ".join)
def penalty(request):
    kind, bounds = request.param
    return KINDS[kind](*BOUNDS[bounds])


def sparse_point(penalty):
    return np.asarray(penalty.clip(POINT * (np.abs(POINT) > 0.4)))


def test_slopes_and_curvature_are_those_of_the_value(penalty):
    def derivative(function):
        return jax.jvp(function, (POINT,), (np.ones_like(POINT),))[1]

    slope = penalty.slope(POINT, np.sign(POINT))
    np.testing.assert_allclose(slope, derivative(penalty.value), atol=1e-12)
    bend = derivative(lambda b: penalty.slope(b, np.sign(POINT)))
    np.testing.assert_allclose(penalty.curvature(POINT), bend, atol=1e-12)
    change = penalty.slope_change(POINT, 2 * POINT[..., None])[..., 0]
    np.testing.assert_allclose(change, penalty.slope(2 * POINT, np.sign(POINT)) - slope, atol=1e-12)
    np.testing.assert_allclose(
        penalty.threshold(POINT), penalty.value(1e-9 * np.sign(POINT)) / 1e-9, atol=1e-8
    )
    difference = penalty.value(PUSH) - penalty.value(POINT)
    np.testing.assert_allclose(penalty.change(POINT, PUSH), difference, atol=1e-12)


def test_the_change_over_a_short_way_does_not_cancel(penalty):
    near = POINT * (1 + 1e-13)
    wanted = penalty.slope(POINT, np.sign(POINT)) * (near - POINT)
    np.testing.assert_allclose(penalty.change(POINT, near).sum(0), wanted.sum(0), rtol=1e-9)


def test_the_prox_meets_its_optimality_condition(penalty):
    coef, step = sparse_point(penalty), np.array([[0.3, 1, 2]])
    local = penalty.around(coef, PUSH, np.float64, True)
    move = local.prox(0 * coef, step, 0 * coef)
    left = PUSH - move / step
    np.testing.assert_allclose(
        penalty.nearest_subgradient(local.moved(move), left), left, atol=1e-12
    )
    np.testing.assert_allclose(local.violation(move, move / step), 0, atol=1e-12)
    np.testing.assert_array_equal(local.moved(local.prox(0 * coef, 0 * step, 0 * coef)), coef)


def test_the_fenchel_gap_is_the_most_that_a_search_finds(penalty):
    coef, dual = sparse_point(penalty), 2 * PUSH * (factor > 0)[:, None]
    dual = dual * (1 - penalty.dual_overshoot(dual)) * (1 - 1e-12)
    trials = jax.vmap(penalty.clip)(GRID)
    gains = (
        penalty.value(coef)
        - dual * coef
        - np.min(jax.vmap(penalty.value)(trials) - dual[None] * trials, axis=0)
    )
    np.testing.assert_allclose(penalty.fenchel_gap(coef, dual), gains, atol=1e-4)


def test_parts_of_a_penalty_keep_their_values(penalty):
    rows, lanes, unit = np.array([5, 0, 9]), np.array([2, 0]), np.array([2.0, 3.0])
    part, index = penalty.features(rows).lanes(lanes).per(unit), np.ix_(rows, lanes)
    np.testing.assert_allclose(part.value(POINT[index]), penalty.value(POINT)[index] / unit[None])
