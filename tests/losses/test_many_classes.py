"""Classes and targets multiply the coefficients, whose Hessian soon fits in no memory."""

from functools import partial

import jax
import numpy as np
import pytest
from loss_oracle import ExactLoss, draw
from oracle import assert_same

import jaxreg

multinomial = partial(jaxreg.fit_path, family="multinomial", n_lams=20)
multi_task = partial(jaxreg.fit_path, penalty=jaxreg.penalties.MultiTask(), n_lams=20)
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def no_room_to_factorise(monkeypatch):
    monkeypatch.setattr("jaxreg.designs.curved.MOST_FACTORISED_DENSE", 8)
    monkeypatch.setattr("jaxreg.designs.curved._LARGEST_ROOT", 0)


@pytest.mark.parametrize(
    ("call", "n", "p", "width"),
    [
        (multinomial, 5000, 2000, 100),
        slow(multinomial, 300, 20_000, 30),
        slow(multi_task, 2000, 5000, 50),
        slow(jax.grad(lambda X, y: multi_task(X, y).coef.sum()), 2000, 5000, 50),
    ],
)
@pytest.mark.slow
def test_a_compiled_fit_reserves_no_room_for_the_whole_hessian(call, n, p, width):
    X, y = (jax.ShapeDtypeStruct((n, columns), np.float32) for columns in (p, width))
    assert jax.jit(call).lower(X, y).compile().memory_analysis().temp_size_in_bytes < 2**31


@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("way_to_run", ["at-once", slow("compiled")])
@pytest.mark.parametrize("shape", [(61, 9), (21, 110)], ids=["tall", "wide"])
def test_faces_too_large_to_factorise_reach_the_minimum(shape, way_to_run):
    X, y = draw("multinomial", *shape, shared=0.99)
    with jaxreg.running(way_to_run):
        path = multinomial(X, y, l1_ratio=0.5, lam_min_ratio=1e-3)
    exact = ExactLoss(X, y, float(path.lam[-1]), 0.5, "multinomial")
    assert np.count_nonzero(path.coef[-1]) > 8
    excess = exact.objective(path.coef[-1], path.intercept[-1]) - exact.objective(*exact.solve())
    assert path.converged.all() and excess <= 1e-8 * exact.null_objective


@pytest.mark.slow
@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_their_derivatives_match_finite_differences(l1_ratio):
    X, y = draw("multinomial", 62, 9)

    def size(lam):
        fit = jaxreg.fit(X, y, lam, l1_ratio=l1_ratio, family="multinomial", tol=1e-12)
        return (fit.coef**2).sum()

    assert_same(jax.grad(size)(0.01), (size(0.01 + 1e-6) - size(0.01 - 1e-6)) / 2e-6, 1e-5)
