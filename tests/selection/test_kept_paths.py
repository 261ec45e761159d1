"""A cross-validation's path on all the rows, and AIC and BIC beyond the elastic net."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from oracle import assert_same, correlated
from scipy import sparse

import jaxreg
from jaxreg.penalties import MCP, SCAD, Group, Quadratic, SparseGroup
from jaxreg.selection import curves

X, y = correlated(60, 8)
GROUPS = np.arange(8) // 2


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0, [0, 0.5, 1]])
@pytest.mark.parametrize("Y", [y, np.c_[y, X[:, 0] + np.sin(y)]], ids=["one", "two"])
def test_the_path_is_that_of_the_chosen_ratio(Y, l1_ratio):
    cv = jaxreg.cross_validate(X, Y, l1_ratio=l1_ratio, n_lams=6)
    coef, lams = cv.path.coef.reshape(6, 8, -1), cv.path.lam.reshape(6, -1)
    for t, ratio in enumerate(np.ravel(cv.l1_ratio)):
        wanted = jaxreg.elastic_net_path(X, Y.reshape(60, -1)[:, t], lams[:, t], ratio)
        assert_same(coef[..., t], wanted.coef, 1e-6)
    assert_same(cv.path.at(cv.lam_1se).coef, cv.fit_1se.coef, 1e-12)
    assert jaxreg.lasso(X, Y, 0.1, init=cv).converged.all()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_many_targets_keep_no_path(l1_ratio, monkeypatch):
    Y = np.c_[y, -y, y**2]
    kept = jaxreg.cross_validate(X, Y, l1_ratio=l1_ratio, n_lams=6)
    monkeypatch.setattr(curves, "_MOST_KEPT", 100)
    with jaxreg.running("at-once"):
        cv = jaxreg.cross_validate(X, Y, l1_ratio=l1_ratio, n_lams=6)
    assert cv.path is None
    assert_same(cv.fit.coef, kept.fit.coef, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": Group(GROUPS)},
        {"penalty": Group(GROUPS), "l1_ratio": 0.5, "standardize": True},
        {"penalty": SparseGroup(GROUPS, l1_share=0.3)},
        {"penalty": MCP(20.0)},
        {"penalty": SCAD(20.0)},
        {"l1_ratio": 0.3, "relax": 0.4},
        {"penalty": Group(GROUPS), "relax": 1.0},
    ],
    ids=str,
)
def test_degrees_of_freedom_are_the_divergence_of_the_fitted_values(options):
    lam = jaxreg.lam_max(X, y) / 10

    def fitted(y):
        return jaxreg.fit(X, y, lam, tol=1e-13, **options)

    slopes = [
        fitted(y + step).predict(X) - fitted(y - step).predict(X) for step in 1e-5 * np.eye(60)
    ]
    for rows in X, sparse.csr_array(X):
        found = jaxreg.information_criteria(rows, y, fitted(y))
        np.testing.assert_allclose(found.df, np.trace(slopes) / 2e-5, 1e-4)


def test_a_logistic_group_fit_counts_its_groups_curvature():
    fit = jaxreg.fit(X, y > y.mean(), 0.03, penalty=Group(GROUPS), family="logistic", tol=1e-12)
    chance, used = fit.predict(X), np.r_[True, fit.coef != 0]
    Z, bend = np.c_[np.ones(60), X], np.zeros((9, 9))
    for g in np.unique(GROUPS[used[1:]]):
        b, own = fit.coef[g == GROUPS], slice(1 + 2 * g, 3 + 2 * g)
        bend[own, own] = 0.03 * 2**0.5 * (np.eye(2) - np.outer(b, b) / (b @ b)) / np.linalg.norm(b)
    H, bend = (m[used][:, used] for m in (Z.T * (chance * (1 - chance)) @ Z / 60, bend))
    wanted = np.trace(np.linalg.solve(H + bend, H))
    assert_same(jaxreg.information_criteria(X, y > y.mean(), fit).df, wanted, 1e-7)
    assert_same(jax.jit(jaxreg.information_criteria)(X, y > y.mean(), fit).df, wanted, 1e-7)


def test_a_penalty_that_a_fit_does_not_hold_is_asked_for():
    for penalty in Group(GROUPS, 2.0), Quadratic(np.eye(8)):
        fit = jaxreg.fit(X, y, 0.1, penalty=penalty)
        with pytest.raises(ValueError, match="penalty"):
            jaxreg.information_criteria(X, y, fit)
    wanted = jaxreg.information_criteria(X, y, jaxreg.ridge(X, y, 0.1))
    assert_same(jaxreg.information_criteria(X, y, fit, penalty=penalty), wanted, 1e-7)
    with pytest.raises(ValueError, match="gamma must be the fit's"):
        jaxreg.information_criteria(X, y, jaxreg.fit(X, y, 0.1, penalty=MCP(5.0)), penalty=MCP())
    with pytest.raises(ValueError, match="relax of 0 or 1"):
        jaxreg.information_criteria(X, y, jaxreg.fit(X, y, 0.1, penalty=MCP(), relax=0.5))


def test_dependent_columns_count_as_their_rank():
    flag = y > np.median(y)
    both, one = np.c_[X, flag, ~flag], np.c_[X, flag]
    wanted = jaxreg.information_criteria(one, y, fit := jaxreg.lasso(one, y, 0.01))
    halves = replace(fit, coef=np.r_[fit.coef[:-1], fit.coef[-1] / 2, -fit.coef[-1] / 2])
    assert fit.coef[-1] != 0 and jaxreg.information_criteria(both, y, halves).df == wanted.df
    classes = np.arange(60) % 3
    fit = jaxreg.fit(X[:, :4] + 50, classes, 0, family="multinomial")
    assert abs(jaxreg.information_criteria(X[:, :4] + 50, classes, fit).df - 10) < 1e-3
