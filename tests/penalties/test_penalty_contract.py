"""What every penalty owes the solvers. Each method is checked against the penalty's value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from berhu import Berhu

from jaxreg.backend.way import running_at_once
from jaxreg.inputs.description import read_call
from jaxreg.inputs.reading import read_plan
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.penalties import MCP, SCAD, Function, Fused, Lq, differences
from jaxreg.penalties.confined import Confined
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.groups import Numbered
from jaxreg.penalties.interface import Terms
from jaxreg.penalties.quadratic import Correlated
from jaxreg.penalties.separable import Rescaled
from jaxreg.penalties.shape import Units
from jaxreg.pipeline import structured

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


# The other penalties join features or are not convex, so their terms are checked in sum.

GROUPS, ONES = jnp.arange(P) // 4, jnp.ones(P)
BY_GROUP = jnp.asarray(factor)[4 * GROUPS]
UNITS = Units(ONES, BY_GROUP, *jnp.asarray(rng.uniform(0.5, 1, (3, LANES))))
ROOT = rng.normal(size=(P, 2 * P))


def shaped(shape, l1=BY_GROUP, l2=None):
    return shape.normal(ElasticNet(Terms(l1, l2, None, None), by_lane, flatness), UNITS)


OTHERS = {
    "group": lambda: shaped(Numbered(GROUPS, None, "Group")),
    "group and ridge": lambda: shaped(Numbered(GROUPS, None, "Group"), l2=BY_GROUP),
    "sparse group": lambda: shaped(Numbered(GROUPS, jnp.asarray(0.3), "SparseGroup")),
    "quadratic": lambda: shaped(Correlated(jnp.corrcoef(ROOT), 1e-16), None, BY_GROUP),
    "mcp": lambda: shaped(MCP(3.0)),
    "scad": lambda: shaped(SCAD(3.7)),
    "lq": lambda: shaped(Lq(0.5)),
    "function": lambda: shaped(Function(lambda b: jnp.log1p(jnp.abs(b)))),
    "confined": lambda: Confined(Terms(factor, None, None, None), by_lane, flatness, POINT == 0),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_the_slope_the_hessian_and_the_change_are_those_of_the_sum(kind):
    penalty, side = OTHERS[kind](), np.sign(POINT)
    gradient = jax.grad(lambda coef: penalty.value(coef).sum())
    np.testing.assert_allclose(penalty.slope(POINT, side), gradient(POINT), atol=1e-12)
    bent, hessian = jax.jvp(gradient, (POINT,), (PUSH,))[1], penalty.hessian(jnp.asarray(POINT))
    for lane in range(LANES):
        found = hessian.lane(lane).apply(PUSH[:, lane, None])[:, 0]
        np.testing.assert_allclose(found, bent[:, lane], atol=1e-9)
    difference = (penalty.value(PUSH) - penalty.value(POINT)).sum(0)
    np.testing.assert_allclose(penalty.change(POINT, PUSH).sum(0), difference, atol=1e-12)
    near = POINT * (1 + 1e-13)
    wanted = (gradient(POINT) * (near - POINT)).sum(0)
    np.testing.assert_allclose(penalty.change(POINT, near).sum(0), wanted, rtol=1e-9)


@pytest.mark.parametrize("kind", [kind for kind in OTHERS if kind != "quadratic"])
def test_a_proximal_step_lowers_its_model_and_reaches_a_convex_ones_minimum(kind):
    penalty, step = OTHERS[kind](), np.array([[0.3, 1, 2]])
    local = penalty.around(jnp.asarray(POINT), PUSH, np.float64, True)
    new = local.moved(local.prox(0 * POINT, step, 0 * POINT))

    def model(coef):
        move = coef - POINT
        return (penalty.value(coef) - PUSH * move + move**2 / (2 * step)).sum(0)

    assert np.all(model(new) < model(POINT))
    if penalty.is_convex:
        left = PUSH - (new - POINT) / step
        np.testing.assert_allclose(penalty.nearest_subgradient(new, left), left, atol=1e-12)
        nearby = new[None] + 1e-3 * np.random.default_rng(1).normal(size=(50, P, LANES))
        assert np.all(jax.vmap(model)(nearby) > model(new)[None])


@pytest.mark.parametrize("kind", OTHERS)
def test_the_fenchel_gap_is_zero_at_a_subgradient_and_bounds_a_convex_fall(kind):
    penalty, coef = OTHERS[kind](), jnp.asarray(POINT * (GROUPS % 3 > 0)[:, None])
    subgradient = penalty.nearest_subgradient(coef, PUSH)
    np.testing.assert_allclose(penalty.fenchel_gap(coef, subgradient).sum(0), 0, atol=1e-10)
    if penalty.is_convex:
        dual = subgradient / 2
        falls = [(penalty.change(s * coef, coef) - dual * (1 - s) * coef).sum(0) for s in (0, 0.5)]
        assert np.all(penalty.fenchel_gap(coef, dual).sum(0) >= np.max(falls, axis=0) - 1e-12)


@pytest.mark.parametrize("kind", OTHERS)
def test_whole_groups_and_some_lanes_keep_their_values(kind):
    penalty, lanes, unit = OTHERS[kind](), jnp.array([2, 0]), np.array([2.0, 3.0])
    rows = jnp.arange(P) if penalty.is_dense else jnp.array([8, 9, 10, 11, 4, 5, 6, 7])
    part, index = penalty.features(rows).lanes(lanes).per(unit), np.ix_(rows, lanes)
    np.testing.assert_allclose(part.value(POINT[index]), penalty.value(POINT)[index] / unit[None])


@pytest.mark.parametrize("order", [1, 2])
def test_the_hinges_of_fused_have_its_value_and_lie_above_their_multipliers_lines(order):
    """`Fused` joins features, so the solvers see it as hinges, with any L1 term apart."""
    matrix, X = differences(P, order), ROOT.T * size[None, :]
    observed = Observed(X, X[:, 0], None, None, True, "gaussian")
    shrinkage = Shrinkage("elastic_net", 1.0, None, None, None, False, Fused(matrix, 0.25))
    data, plan = (
        read_call(observed, shrinkage, keeps_sparse=True)[0],
        read_plan(observed, shrinkage),
    )
    with running_at_once():
        structure = structured.prepare(data, plan, "whole")
        lane, coef = structure.lane(np.float64(0.3), np.int32(0)), POINT[:, 0]
        normal = structure.problem.normalise(coef)[:, 0]
        excess = lane.hinges.excess(normal)
        of_hinges, of_l1 = lane.hinges.penalty(excess)[0], lane.penalty.value(normal).sum()
    wanted = 0.3 * np.array([0.75 * np.abs(matrix @ coef).sum(), 0.25 * np.abs(coef).sum()])
    np.testing.assert_allclose(np.array([of_hinges, of_l1]) * lane.glm.scale, wanted, rtol=1e-12)
    low, high = lane.hinges.low, lane.hinges.high
    assert np.sum(np.random.default_rng(0).uniform(low, high) * excess) < of_hinges
    assert np.sum(np.where(excess > 0, high, low) * excess) == pytest.approx(of_hinges)
