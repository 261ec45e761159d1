"""Groups, shared supports, generalised ridge and refits."""

import numpy as np
import pandas as pd
import pytest
import shared_data
from oracle import assert_same, correlated

import jaxreg
from jaxreg.penalties import MCP, Group, Lq, MultiTask, Quadratic, SparseGroup

cp = pytest.importorskip("cvxpy")

X, y = correlated(60, 8)
LABELS = list("abacbbcd")
GROUPS = [[0, 2], [1, 4, 5], [3, 6], [7]]
ROUGHNESS = (lambda second: second.T @ second)(np.diff(np.eye(8), 2, axis=0))
REFITS = [c for c in shared_data.cases("nonconvex.json") if "relaxed" in c.id]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("case", shared_data.cases("group.json"))
def test_reference_results(case, dtype):
    X, y, options = shared_data.load(case)
    options |= {
        "penalty": Group(case["groups"], case["group_factor"]) if case["groups"] else MultiTask(),
        "family": case["family"].replace("multitask", "gaussian"),
        "l1_ratio": case["l1_ratio"],
    }
    X, y, is_single = X.astype(dtype), y.astype(dtype), dtype == np.float32
    path = jaxreg.fit_path(X, y, case["lams"], **options)
    assert_same(path.coef, case["coef"], 1e-2 if is_single else 1e-6)
    assert_same(path.objective, case["objective"], 1e-5 if is_single else 1e-10)
    assert float(jaxreg.lam_max(X, y, **options)) == pytest.approx(case["lam_max"], rel=1e-5)


@pytest.mark.parametrize("case", REFITS)
def test_glmnets_refits(case):
    X, y, options = shared_data.load(case)
    path = jaxreg.fit_path(
        X, y, case["lams"], relax=1 - case["relax_gamma"], family=case["family"], **options
    )
    for name in "coef", "intercept", "objective":
        assert_same(getattr(path, name), case[name], 1e-6)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_sparse_group_path_with_a_free_group(share):
    factor = {"a": 2, "b": 1, "c": 0.5, "d": 0}
    penalty, coef = SparseGroup(LABELS, factor, share), cp.Variable(8)
    path = jaxreg.fit_path(X * [1, 9, 1, 1, 0.1, 1, 1, 1], y, penalty=penalty, n_lams=4)
    norms = sum(f * cp.norm(coef[g]) for f, g in zip(factor.values(), GROUPS, strict=True))
    size = (1 - share) * norms + share * cp.norm1(coef[:7])
    loss = cp.sum_squares(y - X * [1, 9, 1, 1, 0.1, 1, 1, 1] @ coef - cp.Variable()) / 120
    for fit in path:
        least = cp.Problem(cp.Minimize(loss + float(fit.lam) * size)).solve(
            "CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10
        )
        assert float(fit.objective) == pytest.approx(least, abs=1e-7)
    assert np.flatnonzero(path.coef[0]).tolist() == [7]
    just_below = jaxreg.fit(X * [1, 9, 1, 1, 0.1, 1, 1, 1], y, 0.998 * path.lam[0], penalty=penalty)
    assert np.count_nonzero(just_below.coef) > 1


@pytest.mark.parametrize("size", [(40, 600), (300, 200)], ids=str)
def test_working_sets_over_scattered_groups(size):
    (X, y), labels = correlated(*size), np.arange(size[1]) % (size[1] // 5)
    for fit in jaxreg.fit_path(X, y, penalty=Group(labels, 1), n_lams=12):
        slope = (X.T @ (y - np.asarray(fit.predict(X))) / len(y) / float(fit.lam)).reshape(5, -1)
        coef = np.reshape(fit.coef, (5, -1))
        used = coef.any(axis=0)
        assert np.linalg.norm(slope, axis=0).max() < 1 + 1e-5 and coef[:, used].all()
        np.testing.assert_allclose(
            slope[:, used],
            coef[:, used] / np.linalg.norm(coef[:, used], axis=0, keepdims=True),
            atol=1e-4,
        )


def test_joined_counts_match_cvxpy():
    Y, coef, intercept = (
        np.abs(correlated(60, 8, 3)[1]) // 1,
        cp.Variable((8, 3)),
        cp.Variable((1, 3)),
    )
    fit, eta = (
        jaxreg.fit(X, Y, 0.4, penalty=MultiTask(), family="poisson"),
        X @ coef + np.ones((60, 1)) @ intercept,
    )
    total = cp.sum(cp.exp(eta) - cp.multiply(Y, eta)) / 60 + 0.4 * cp.sum(cp.norm(coef, axis=1))
    assert float(fit.objective) == pytest.approx(
        cp.Problem(cp.Minimize(total)).solve("CLARABEL"), abs=1e-6
    )
    assert_same(fit.predict(X), np.exp(eta.value))
    Y[0, 2] = -1
    with pytest.raises(ValueError, match="must not be negative"):
        jaxreg.fit(X, Y, 0.4, penalty=MultiTask(), family="poisson")


@pytest.mark.parametrize("standardize", [False, True])
def test_a_singular_quadratic_has_its_closed_form(standardize):
    Z, scale = X - X.mean(axis=0), X.std(axis=0) ** standardize
    for fit in jaxreg.fit_path(
        X, y, [1e4, 1, 0], penalty=Quadratic(ROUGHNESS), standardize=standardize
    ):
        matrix = Z.T @ Z / 60 + float(fit.lam) * ROUGHNESS * np.outer(scale, scale)
        assert_same(fit.coef, np.linalg.solve(matrix, Z.T @ y / 60), 1e-9)


def test_cross_validation_chooses_among_shares_and_ratios():
    folds, shares, ratios = np.arange(60) % 3, [0, 0.5, 1], [0.5, 1]
    cv = jaxreg.cross_validate(X, y, [0.5, 0.1], relax=shares, l1_ratio=ratios, folds=folds)
    assert cv.fold_error.shape == (3, 2, 3, 2)
    train, test = folds != 1, folds == 1
    plain = jaxreg.elastic_net(X[train], y[train], 0.5, 0.5)
    columns = np.c_[np.ones(60), X[:, np.asarray(plain.coef) != 0]]
    refit = columns[test] @ np.linalg.lstsq(columns[train], y[train])[0]
    errors = [
        np.mean((y[test] - (1 - s) * plain.predict(X[test]) - s * refit) ** 2) for s in shares
    ]
    assert_same(cv.fold_error[:, 0, 1, 0], errors, 1e-6)
    chosen = cv.mean[shares.index(cv.relax), ratios.index(cv.l1_ratio)]
    assert_same(chosen.min(), cv.mean.min(), 1e-14)  # refits on one support tie
    assert_same(
        cv.fit.coef, jaxreg.fit(X, y, cv.lam_min, l1_ratio=cv.l1_ratio, relax=cv.relax).coef, 1e-6
    )


@pytest.mark.parametrize(
    "penalty", [Group(LABELS), MultiTask(), Quadratic(ROUGHNESS), MCP(), Lq(0.5)], ids=type
)
def test_a_folds_error_is_that_of_a_fit_to_the_other_rows(penalty):
    Y, first = np.c_[y, y**2], np.arange(60) < 30
    cv = jaxreg.cross_validate(X, Y, [0.3], penalty=penalty, folds=first, standardize=True)
    fit = jaxreg.fit(X[first], Y[first], 0.3, penalty=penalty, standardize=True)
    errors = np.mean((Y - np.asarray(fit.predict(X)))[~first] ** 2, axis=0)
    assert_same(
        cv.fold_error[0, 0], errors.sum() if isinstance(penalty, MultiTask) else errors, 1e-5
    )


@pytest.mark.parametrize("family", ["logistic", "multinomial", "lad"])
def test_a_bound_under_another_loss(family):
    labels = {"logistic": y > 0, "multinomial": np.digitize(y, [-1, 1]), "lad": y}[family]
    fit = jaxreg.constrained(X, labels, 2.0, family=family, l1_ratio=0.5)
    assert float(np.sum(np.abs(fit.coef) / 2 + fit.coef**2 / 4)) == pytest.approx(2, rel=1e-5)
    assert_same(fit.coef, jaxreg.elastic_net(X, labels, fit.lam, family=family).coef, 1e-4)


def test_groups_are_shown_and_saved(tmp_path):
    path = jaxreg.fit_path(X, y, penalty=Group(pd.Series(LABELS)), n_lams=9, relax=0.5)
    jaxreg.save(tmp_path / "path.npz", path)
    path = jaxreg.load(tmp_path / "path.npz")
    assert path.groups == tuple(LABELS) and np.all(path.relax == 0.5)
    assert "+b" in str(jaxreg.tables.summary(path)) and "b: x4" in str(
        jaxreg.tables.summary(path[-1])
    )
    axes = jaxreg.plot.path(path)
    assert sorted(text.get_text() for text in axes.texts) == list("abcd")
    assert len({line.get_color() for line in axes.lines[1:]}) == 4 < len(axes.lines[1:])
    joined = jaxreg.fit(X, pd.DataFrame({"u": y, "v": -y}), 0.1, penalty=MultiTask())
    assert "coef[v]" in str(jaxreg.tables.summary(joined))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": Group(LABELS[:7])}, "label the 8 columns"),
        ({"penalty": Group([*LABELS[:7], None])}, "missing ids"),
        ({"penalty": Group(LABELS, [1, 2])}, "each of 4 groups"),
        ({"penalty": Group(LABELS, {"zz": 1})}, "names 'zz', which no group has"),
        ({"penalty": Group(LABELS, -1)}, "negative"),
        ({"penalty": Group(LABELS), "lower": 0.5}, "0 or infinite"),
        ({"penalty": Group(LABELS), "penalty_factor": 2}, "its own factor"),
        ({"penalty": SparseGroup(LABELS, l1_share=2)}, "l1_share must"),
        ({"penalty": Quadratic(np.eye(7))}, "8 x 8"),
        ({"penalty": Quadratic(np.eye(8) - 0.5)}, "semidefinite"),
        ({"penalty": Quadratic(1 - np.eye(8))}, "semidefinite"),
        ({"penalty": Quadratic(np.eye(8)), "solver": "fista"}, "needs solver='auto'"),
        ({"penalty": MCP(), "l1_ratio": 0.5}, "l1_ratio mixes"),
        ({"penalty": MCP(1)}, "above 1"),
        ({"penalty": Lq(1)}, "between 0 and 1"),
        ({"penalty": Lq(0.5), "family": "lad"}, "smooth loss"),
        ({"relax": 2}, "relax must"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(options, message):
    with jaxreg.running("at-once"), pytest.raises(ValueError, match=message):
        jaxreg.fit(X, y, 0.1, **options)
