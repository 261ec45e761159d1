import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import lasso_path

import jaxreg
from jaxreg.analysis import stability
from jaxreg.tables import summary

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 60)) * rng.uniform(0.1, 10, 60)
y = (X[:, :3] / X[:, :3].std(axis=0)).sum(axis=1) + rng.normal(size=120)


def test_frequencies_are_those_of_a_loop_over_scikit_learn(monkeypatch):
    calls, fit = [], stability.programs.fit

    def noting(data, controls, plan):
        calls.append((data, controls.lams))
        return fit(data, controls, plan=plan)

    monkeypatch.setattr(stability.programs, "fit", noting)
    with jaxreg.running("at-once"):
        found = jaxreg.stability_selection(X, y, key=1, n_subsamples=20, max_features=8)
    chosen = []
    for half, lams in calls[1:]:
        Z = (half.X - half.X.mean(axis=0)) / half.X.std(axis=0)
        coef = lasso_path(Z, half.y - half.y.mean(), alphas=lams, tol=1e-12)[1].T
        so_far = np.cumsum(coef != 0, axis=0) > 0
        chosen.append(so_far[so_far.sum(axis=1) <= 8].any(axis=0))
    assert {len(half.X) for half, _ in calls} == {60}
    assert len({half.y.tobytes() for half, _ in calls}) == 20
    np.testing.assert_allclose(found.frequency, np.mean(chosen, axis=0))
    assert np.flatnonzero(found.selected).tolist() == [0, 1, 2] and 6 < found.mean_chosen <= 8
    assert np.isclose(found.false_selections, found.mean_chosen**2 / 30)


def test_the_bound_holds_on_noise():
    noises = np.random.default_rng(1).normal(size=(12, 120))
    runs = [jaxreg.stability_selection(X, noise, key=0, n_subsamples=20) for noise in noises]
    bound = max(run.false_selections for run in runs)
    assert np.mean([run.selected.sum() for run in runs]) <= bound <= 1


@pytest.mark.slow
def test_jit_gives_the_hosts_frequencies():
    def select(X, y, key):
        return jaxreg.stability_selection(X, y, key=key, n_subsamples=10).frequency

    np.testing.assert_allclose(jax.jit(select)(X, y, jax.random.key(3)), select(X, y, 3))


@pytest.mark.parametrize(
    ("family", "target"),
    [
        ("logistic", np.where(y > 0, "a", "b")),
        ("multinomial", np.digitize(y, [-1, 1])),
        ("cox", np.c_[np.exp(-y), np.arange(120) % 4 > 0]),
    ],
)
def test_other_losses_and_free_features(family, target, tmp_path):
    frame = pd.DataFrame(X).add_prefix("g")
    found = jaxreg.stability_selection(
        frame, target, key=0, n_subsamples=10, family=family, penalty_factor={"g9": 0}
    )
    assert found.converged and found.frequency[9] == 1 and found.mean_chosen <= 29.5**0.5
    assert set(np.argsort(-found.frequency)[:4]) == {0, 1, 2, 9}
    jaxreg.save(tmp_path / "stable", found)
    assert "g9" in repr(summary(jaxreg.load(tmp_path / "stable")))


@pytest.mark.parametrize(
    "options", [{"threshold": 0.5}, {"l1_ratio": 0}, {"n_subsamples": 0}, {"max_features": 0}]
)
def test_options_that_give_no_bound_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxreg.stability_selection(X, y, key=0, **options)


def test_a_category_of_two_levels_is_one_feature():
    frame = pd.DataFrame(X[:, 5:9]).assign(sex=np.where(y > 0, "m", "f"))
    found = jaxreg.stability_selection(frame, y, key=0, n_subsamples=10)
    assert np.array(found.feature_names)[found.selected].tolist() == ["sex[m]"]


def test_a_dominant_feature_hides_no_other():
    found = jaxreg.stability_selection(X, y + 3000 * X[:, 9], key=0, n_subsamples=20)
    assert np.flatnonzero(found.selected).tolist() == [0, 1, 2, 9]
