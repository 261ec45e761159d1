"""What the cross-validated estimators hand to a scorer and to a splitter."""

import numpy as np
import pytest
from oracle import assert_same
from sklearn import clone, config_context, get_config, linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.preprocessing import scale

import jaxreg.sklearn
from jaxreg.sklearn import LogisticRegressionCV, RidgeClassifierCV, RidgeCV

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

X, y = load_wine(return_X_y=True)
X = scale(X[:, :5])
w, other = np.random.default_rng(0).uniform(0.2, 2, (2, len(y))) ** 2
GROUPS = np.random.default_rng(1).integers(12, size=len(y))
ALPHAS = [0.1, 5.0, 50.0]
OPTIONS = {
    "RidgeCV": {"alphas": ALPHAS},
    "RidgeClassifierCV": {"alphas": [0.1, 300.0]},
    "LassoCV": {"alphas": 8, "tol": 1e-13},
    "ElasticNetCV": {"alphas": 8, "tol": 1e-13},
    "MultiTaskLassoCV": {"alphas": 8, "tol": 1e-13},
    "LogisticRegressionCV": {
        "Cs": [0.1, 1.0, 30.0],
        "l1_ratios": [0],
        "scoring": "neg_log_loss",
        "solver": "newton-cholesky",
        "tol": 1e-13,
        "use_legacy_attributes": False,
    },
}


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def both(name, **options):
    """Ours and scikit-learn's."""
    libraries = jaxreg.sklearn, linear_model
    return [getattr(library, name)(**OPTIONS[name] | options) for library in libraries]


@pytest.mark.parametrize("kind", [RidgeCV, RidgeClassifierCV])
@pytest.mark.parametrize("cv", [3, None])
def test_a_scorer_sees_the_candidates_alpha(kind, cv):
    assert kind(ALPHAS, cv=cv, scoring=lambda m, X, y: -abs(m.alpha - 5)).fit(X, y).alpha_ == 5


@pytest.mark.parametrize("name", ["C", "alpha"])
def test_a_scorer_sees_the_candidates_penalty_and_ratio(name):
    def scoring(model, X, y):
        return -abs(getattr(model, name) - 5) - abs(model.l1_ratio - 0.5)

    ours = LogisticRegressionCV(l1_ratios=[0, 0.5, 1], scoring=scoring, **{f"{name}s": ALPHAS})
    assert (getattr(ours.fit(X, y), f"{name}_"), ours.l1_ratio_) == (5, 0.5)


@pytest.mark.parametrize(
    "estimator",
    [
        RidgeCV(ALPHAS),
        RidgeClassifierCV(ALPHAS, class_weight={0: 3}),
        LogisticRegressionCV(Cs=ALPHAS, l1_ratios=[0.3], class_weight={0: 3}, tol=1e-13),
    ],
)
def test_refitting_a_candidate_gives_its_coefficients(estimator):
    seen, train, test = [], np.arange(0, len(y), 2), np.arange(1, len(y), 2)
    estimator = clone(estimator).set_params(
        scoring=lambda model, X, y: seen.append(model) or 0.0,
        cv=[(train, test)],
        fit_intercept=False,
        standardize=True,
        penalty_factor=[1, 2, 3, 4, 5],
    )
    estimator.fit(X, y)
    assert len({model.alpha for model in seen}) == len(ALPHAS)
    for model in seen:
        assert_same(model.coef_, clone(model).fit(X[train], y[train]).coef_, 1e-6)


def mean_miss(y, predicted):
    return -np.mean(np.abs(y - predicted))


@pytest.mark.parametrize(
    "scoring", [make_scorer(mean_miss), lambda m, X, y: mean_miss(y, m.predict(X)), "neg_max_error"]
)
@pytest.mark.parametrize("name", ["RidgeCV", "RidgeClassifierCV", "LogisticRegressionCV"])
def test_a_scorer_need_not_take_weights(name, scoring):
    ours = both(name, cv=3, scoring=scoring)[0]
    if name == "LogisticRegressionCV":
        single = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13)
        grid = {"C": ours.Cs}
    else:
        single, grid = getattr(linear_model, name.removesuffix("CV"))(), {"alpha": ours.alphas}

    def compare(**weights):
        search = GridSearchCV(single, grid, cv=3, scoring=scoring).fit(X, y, **weights)
        best = ours.scores_.mean(axis=0).max() if "C" in grid else ours.best_score_
        assert_same(best, search.best_score_, 1e-9)

    with pytest.warns(UserWarning, match="sample_weight") as caught:
        ours.fit(X, y, w)
        assert len(caught) == 1
        compare(sample_weight=w)
    if name != "RidgeCV":
        ours.set_params(class_weight={0: 5, 1: 1, 2: 1}).fit(X, y)
        single.set_params(class_weight=ours.class_weight)
        compare()


def test_leave_one_out_with_a_scorer_that_takes_no_weights():
    with pytest.warns(UserWarning, match="only the fits are weighted"):
        ours = RidgeCV([5.0], scoring=make_scorer(mean_miss)).fit(X, y, w)
    left_out = [
        linear_model.Ridge(5).fit(X[rest], y[rest], w[rest]).predict(X[~rest])[0]
        for rest in ~np.eye(len(y), dtype=bool)
    ]
    assert_same(ours.best_score_, mean_miss(y, left_out), 1e-9)


@pytest.mark.parametrize("name", OPTIONS)
def test_groups_reach_the_inner_splitter(routing, name):
    target = np.c_[y, y**2] if name.startswith("MultiTask") else y

    def coefs(estimator, **params):
        options = {"cv": GroupKFold(2), "return_estimator": True, "error_score": "raise"}
        found = cross_validate(estimator, X, target, params={"groups": GROUPS} | params, **options)
        return np.array([fitted.coef_ for fitted in found["estimator"]])

    ours, twin = both(name, cv=GroupKFold(3))
    expected = coefs(twin)
    assert_same(coefs(ours), expected, 1e-6)
    assert_same(coefs(clone(ours).set_fit_request(groups=True)), expected, 1e-6)
    aliased = clone(ours).set_params(cv=GroupKFold(3).set_split_request(groups="site"))
    by_site = coefs(aliased, site=GROUPS % 5)
    assert_same(coefs(ours.set_fit_request(groups="site"), site=GROUPS % 5), by_site, 1e-12)
    # Groups that only the outer splitter wants stay outside.
    ours, twin = both(name, cv=3)
    assert_same(coefs(ours), coefs(twin), 1e-6)


@pytest.mark.parametrize("asked", [True, False, "other"])
@pytest.mark.parametrize(
    ("name", "cv"), [("RidgeCV", 3), ("RidgeCV", None), ("LogisticRegressionCV", 3)]
)
def test_a_scorer_gets_the_weights_that_it_requests(routing, name, cv, asked):
    metric = "neg_mean_absolute_error" if name == "RidgeCV" else "neg_log_loss"
    scorer = get_scorer(metric).set_score_request(sample_weight=asked)
    params = {"sample_weight": w} | ({"other": other} if asked == "other" else {})
    ours, twin = both(name, cv=cv, scoring=scorer)
    ours.fit(X, y, **params)
    if name == "LogisticRegressionCV":
        assert_same(ours.scores_, twin.fit(X, y, **params).scores_, 1e-6)
        scored = {True: {"sample_weight": w}, False: {}, "other": {"other": other}}[asked]
        assert_same(ours.score(X, y, **scored), twin.score(X, y, **scored), 1e-6)
    else:
        assert_same(ours.best_score_, twin.fit(X, y, **params).best_score_, 1e-9)


def test_a_scorers_weights_pass_through_an_outer_cross_validation(routing):
    scorer = get_scorer("neg_log_loss").set_score_request(sample_weight="other")
    params, scores = {"sample_weight": w, "other": other}, []
    for estimator in both("LogisticRegressionCV", cv=3, scoring=scorer):
        estimator.set_fit_request(sample_weight=True)
        found = cross_validate(estimator, X, y, cv=2, scoring=scorer, params=params)
        scores.append(found["test_score"])
    assert_same(*scores, 1e-6)


def test_a_scorer_may_request_the_groups(routing):
    def worst_group(y, predicted, groups):
        return min(mean_miss(y[groups == k], predicted[groups == k]) for k in set(groups))

    scorer = make_scorer(worst_group).set_score_request(groups=True)
    for cv in None, 3, GroupKFold(3):
        ours, twin = (m.fit(X, y, groups=GROUPS) for m in both("RidgeCV", cv=cv, scoring=scorer))
        assert_same(ours.best_score_, twin.best_score_, 1e-9)


@pytest.mark.parametrize("kind", [RidgeCV, RidgeClassifierCV, LogisticRegressionCV])
def test_routing_does_not_guess(routing, kind):
    # From scikit-learn 1.10 a scorer requests the weights itself, unless that is turned off.
    unset = {name: False for name in get_config() if name == "enable_metadata_auto_requests"}
    with config_context(**unset), pytest.raises(UnsetMetadataPassedError):
        kind(scoring="r2").fit(X, y, w)
    with pytest.raises(TypeError, match="not routed to any object"):
        kind().fit(X, y, sample_weights=w)
    scorer = get_scorer("r2").set_score_request(sample_weight=True)
    with pytest.raises(ValueError, match="give the scorer an alias"):
        kind(scoring=scorer).set_fit_request(sample_weight=False).fit(X, y, w)


@pytest.mark.parametrize("kind", [RidgeCV, RidgeClassifierCV, LogisticRegressionCV])
def test_the_default_score_does_not_draw_in_weights_that_fit_declines(routing, kind):
    estimator = kind(cv=3).set_fit_request(sample_weight=False)
    estimator.set_score_request(sample_weight=True)
    options = {"cv": [(np.arange(len(y)),) * 2], "return_estimator": True}
    found = cross_validate(estimator, X, y, params={"sample_weight": w}, **options)
    unweighted = kind(cv=3).fit(X, y)
    assert_same(found["estimator"][0].coef_, unweighted.coef_, 1e-12)
    assert_same(found["test_score"][0], unweighted.score(X, y, w), 1e-12)
