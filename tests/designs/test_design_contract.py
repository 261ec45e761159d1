"""What every design and Hessian owes the solvers, against plain NumPy."""

import numpy as np
import pytest
from oracle import assert_same
from scipy.sparse import csr_array

from jaxreg.backend.sparse import from_scipy
from jaxreg.backend.way import running_at_once
from jaxreg.designs import raw
from jaxreg.designs.columns import ColumnDesign
from jaxreg.designs.curved import CurvedDesign
from jaxreg.designs.gram import GramDesign
from jaxreg.designs.matrix import Dense

rng = np.random.default_rng(0)
y, bend = rng.normal(size=(5, 2)), rng.uniform(size=(5, 1, 1))
chances = rng.dirichlet(np.ones(3), 5)
coef, some, total = rng.normal(size=(9, 2)), np.array([7, 0, 3]), (y**2).sum(axis=0)
ROWS = rng.normal(size=(5, 9)) * (rng.random((5, 9)) < 0.4) + 50 * (np.arange(9) == 3)
with running_at_once():
    sparse = from_scipy(csr_array(ROWS))
    SPARSE = raw.normal_columns(sparse, raw.measure(sparse, np.full(5, 0.2), True), np.ones(5))
Z = (ROWS - ROWS.mean(axis=0)) / np.where(ROWS.any(axis=0), ROWS.std(axis=0), 1)

DESIGNS = {
    "sparse": ColumnDesign(SPARSE, y, total),
    "gram": GramDesign(Z.T @ Z, Z.T @ y, total),
    "columns": ColumnDesign(Dense(Z.T), y, total),
    "columns and gram": ColumnDesign(Dense(Z.T), y, total, Z.T @ Z),
}
HESSIANS = {
    **{name: (design, Z.T @ Z) for name, design in DESIGNS.items()},
    "curved": (CurvedDesign(Dense(Z.T), bend, None, total[:1]), Z.T * bend.ravel() @ Z),
    "sparse and curved": (CurvedDesign(SPARSE, bend, None, total[:1]), Z.T * bend.ravel() @ Z),
    "classes": (
        CurvedDesign(Dense(Z.T[:3]), chances[..., None], chances[..., None], total[:1]),
        sum(
            np.kron(np.outer(row, row), np.diag(chance) - np.outer(chance, chance))
            for row, chance in zip(Z[:, :3], chances, strict=True)
        ),
    ),
}


@pytest.fixture(autouse=True)
def on_numpy():
    with running_at_once():
        yield


@pytest.mark.parametrize(("hessian", "matrix"), HESSIANS.values(), ids=HESSIANS)
def test_every_view_of_a_hessian_is_the_same_matrix(hessian, matrix):
    part, root = matrix[np.ix_(some, some)], hessian.root()
    assert root.shape == (hessian.n_features, hessian.max_rank)
    for found, expected in [
        (hessian.full_gram(), matrix),
        (hessian.apply(coef), matrix @ coef),
        (hessian.alone(np.array(0)).apply(coef), matrix @ coef),
        (root @ root.T, matrix),
        (hessian.diagonal()[:, 0], np.diag(matrix)),
        (hessian.subgram(some), part),
        (hessian.subset(some).apply(coef[some]), part @ coef[some]),
        (hessian.restricted(some, float).apply(coef[some]), part @ coef[some]),
    ]:
        assert_same(found, expected, 1e-12)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_design_is_the_squared_loss(design):
    residual, found = y - Z @ coef, design.evaluate(coef)
    for actual, expected in [
        (found.neg_grad, Z.T @ residual),
        (found.rss - found.explained_terms.sum(axis=0), (residual**2).sum(axis=0)),
        (design.null_neg_grad(), Z.T @ y),
        (design.lanes(np.array([1])).neg_grad_at(coef[:, 1:]), Z.T @ residual[:, 1:]),
        (design.only(some).neg_grad_at(coef[some]), Z.T[some] @ (y - Z[:, some] @ coef[some])),
        (design.apply_sparse(some, coef[some].T), (Z.T @ Z[:, some] @ coef[some]).T),
        (np.append(*design.overlap(some, 4)), Z.T[[*some, 4]] @ Z[:, 4]),
    ]:
        assert_same(actual, expected, 1e-12)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_the_smaller_side_solves_ridge(design):
    scale = np.linspace(0.5, 2, 9)
    small = design.smaller_gram(scale)
    solved = np.linalg.solve(small + np.eye(len(small)), design.smaller_target(scale))
    expected = np.linalg.solve(Z.T @ Z + np.diag(scale**-2), Z.T @ y)
    assert_same(design.from_smaller(scale, solved), expected, 1e-12)
    assert_same(solved.T @ design.to_smaller(scale, coef), expected.T @ coef, 1e-12)
