"""Category and text columns, against indicators that pandas makes."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same

import jaxreg
from jaxreg.backend.sparse import is_sparse
from jaxreg.inputs.description import read_call
from jaxreg.inputs.records import Observed, Shrinkage
from jaxreg.penalties import Group

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
smf = pytest.importorskip("statsmodels.formula.api")

rng = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "town": rng.choice(["Rye", "Ayr", "Ely"], 120),
        "area": rng.uniform(40, 160, 120),
        "roof": rng.choice(np.array(["slate", "tile", None]), 120),
    }
)
y = HOMES["area"] / 40 + 2 * (HOMES["town"] == "Rye") - HOMES["roof"].isna() + rng.normal(size=120)
NAMES = "town[Ayr] town[Ely] town[Rye] area roof[slate] roof[tile] roof[(MISSING)]".split()  # noqa: SIM905
PLAIN = np.column_stack(
    [pd.get_dummies(HOMES["town"]), HOMES["area"], pd.get_dummies(HOMES["roof"], dummy_na=True)]
).astype(float)
LISTS = {name: [None if v != v else v for v in HOMES[name]] for name in HOMES}
FRAMES = {
    "pandas": HOMES,
    "objects": HOMES.astype(object),
    "categories": HOMES.astype({"town": "category", "roof": "category"}),
    "polars": pl.DataFrame(LISTS),
    "polars categories": pl.DataFrame(LISTS, schema_overrides={"town": pl.Categorical}),
    "polars enum": pl.DataFrame(LISTS, schema_overrides={"town": pl.Enum(["Ayr", "Ely", "Rye"])}),
    "pyarrow": pa.table(LISTS),
    "pyarrow categories": pa.table(LISTS | {"town": pa.array(LISTS["town"]).dictionary_encode()}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_each_level_gets_an_indicator(frame):
    fit, wanted = (jaxreg.elastic_net(X, y.to_numpy(), 0.05) for X in (frame, PLAIN))
    assert list(fit.feature_names) == NAMES and fit.levels["town"] == ("Ayr", "Ely", "Rye")
    assert_same(fit.coef, wanted.coef, 1e-12)
    for other in FRAMES.values():
        assert_same(fit.predict(other), wanted.predict(PLAIN), 1e-12)


def test_a_stored_model_predicts_from_any_order_or_subset_of_levels(tmp_path):
    cv = jaxreg.cross_validate(HOMES, y, penalty_factor={"town": 0}, n_lams=5)
    jaxreg.save(tmp_path / "model", cv)
    rows = HOMES[HOMES["town"] == "Rye"][["roof", "area", "town"]]
    rows = rows.assign(town=pd.Categorical(rows["town"], ["Wick", "Rye"]))
    wanted = cv.predict(HOMES)[rows.index]
    for model in jaxreg.load(tmp_path / "model"), pickle.loads(pickle.dumps(cv)):
        assert model.schema == cv.schema and model.path.schema == cv.schema
        assert_same(model.predict(rows), wanted, 1e-12)
        assert_same(model.predict(rows.iloc[0]), wanted[0], 1e-12)
    assert_same(jax.jit(lambda fit: fit.predict(rows))(cv.fit), wanted, 1e-12)


def test_levels_that_are_numbers_match_after_a_trip_through_a_file():
    frame = pd.DataFrame({"clinic": pd.Categorical(np.arange(120) % 3 * 5)})
    fit = jaxreg.ridge(frame, y, 0.1)
    assert fit.feature_names == ("clinic[0]", "clinic[5]", "clinic[10]")
    for values in [10, 0], [10.0, 0.0], ["10", "0"]:
        found = fit.predict(pd.DataFrame({"clinic": values}))
        assert_same(found, fit.intercept + fit.coef[[2, 0]], 1e-12)


@pytest.mark.parametrize(("town", "named"), [("Wick", "Wick"), (None, r"\(MISSING\)")])
def test_an_unseen_level_is_named_or_has_no_effect(town, named):
    fit = jaxreg.ridge(HOMES, y, 0.1)
    row = pd.DataFrame({"town": [town], "area": [50.0], "roof": ["tile"]})
    with pytest.raises(ValueError, match=f"column 'town' of X has levels .*'{named}'"):
        fit.predict(row)
    wanted = fit.intercept + 50 * fit.coef[3] + fit.coef[5]
    assert_same(fit.predict(row, unseen="ignore"), [wanted], 1e-12)


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda **options: jaxreg.stats.ols(HOMES, y, **options),
        lambda **options: jaxreg.lasso(HOMES, y, 0, **options),
        lambda **options: jaxreg.lasso(HOMES, y, 1, penalty_factor=0, **options),
        lambda **options: jaxreg.fit(HOMES, y, 1, penalty=Group(factor=0), **options),
    ],
)
def test_an_unpenalised_category_has_a_reference_as_in_a_formula(call, has_intercept):
    table = HOMES.fillna({"roof": "unknown"}).assign(y=y)
    wanted = smf.ols(f"y ~ {int(has_intercept)} + town + roof + area", table).fit().params
    fit = call(fit_intercept=has_intercept)
    names = [n.replace("T.", "").replace("unknown", "(MISSING)") for n in wanted.index]
    found = dict(zip(fit.feature_names, fit.coef, strict=True)) | {"Intercept": fit.intercept}
    assert len(fit.coef) == len(wanted) - has_intercept
    assert_same([found[name] for name in names], wanted.to_numpy(), 1e-7)


def test_the_reference_is_the_first_declared_level():
    frame = HOMES.assign(town=pd.Categorical(HOMES["town"], ["Wick", "Rye", "Ely", "Ayr"]))
    fit = jaxreg.lasso(frame, y, 0.05, penalty_factor={"town": 0})
    assert fit.feature_names[:3] == ("town[Ely]", "town[Ayr]", "area")
    assert fit.levels["town"][0] == "Rye" and len(fit.coef) == 6


def test_options_go_by_column_or_by_level():
    factor, lower = [2, 2, 0.5, 1, 1, 1, 1], [-np.inf] * 4 + [0] * 3
    wanted = jaxreg.elastic_net(PLAIN, y, 0.05, penalty_factor=factor, lower=lower)
    given = {"penalty_factor": {"town": 2, "town[Rye]": 0.5}, "lower": {"roof": 0}}
    assert_same(jaxreg.elastic_net(HOMES, y, 0.05, **given).coef, wanted.coef, 1e-12)

    def traced(number):
        factor = {"town": number, "town[Rye]": 0.5}
        return jaxreg.elastic_net(HOMES, y, 0.05, penalty_factor=factor, lower={"roof": 0}).coef

    assert_same(jax.jit(traced)(2.0), wanted.coef, 1e-6)
    wanted = jaxreg.ridge(PLAIN, y, 0.05, penalty_factor=[2, 2, 2, 1, 3, 3, 3])
    for factor in [2, 1, 3], pd.Series({"roof": 3, "town": 2, "area": 1}):
        assert_same(jaxreg.ridge(HOMES, y, 0.05, penalty_factor=factor).coef, wanted.coef, 1e-12)


def test_a_dict_serves_a_frame_of_numbers_too():
    frame = pd.DataFrame(PLAIN[:, 2:5])
    found = jaxreg.lasso(frame, y, 0.05, upper={0: 0.5})
    assert_same(found.coef, jaxreg.lasso(frame, y, 0.05, upper=[0.5, np.inf, np.inf]).coef, 1e-12)
    assert found.coef[0] == 0.5


def test_a_group_is_by_default_a_column():
    labels = [0, 0, 0, 1, 2, 2, 2]
    wanted = jaxreg.fit(PLAIN, y, 0.05, penalty=Group(labels, [3**0.5, 1, 0.2]))
    for penalty in Group(factor={"roof": 0.2}), Group(["a", "b", "c"], {"c": 0.2}):
        assert_same(jaxreg.fit(HOMES, y, 0.05, penalty=penalty).coef, wanted.coef, 1e-7)


def test_many_levels_are_held_sparse():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(9, 1, 8000), "shop": rng.integers(200, size=8000)})
    target = frame["x"] + frame["shop"] % 3 + rng.normal(size=8000)
    frame = frame.astype({"shop": "category"})
    assert is_sparse(read_call(Observed(frame, target), Shrinkage(), keeps_sparse=True)[0].X)
    wanted = jaxreg.elastic_net(pd.get_dummies(frame), target, 1e-3)
    assert_same(jaxreg.elastic_net(frame, target, 1e-3).coef, wanted.coef, 1e-6)


def test_float32_stays_float32_beside_categories():
    fit = jaxreg.lasso(HOMES.astype({"area": "float32"}), y.astype("float32"), 0.05)
    assert fit.coef.dtype == np.float32


def test_calls_that_examine_a_fit_use_its_levels():
    options = {"penalty_factor": {"town": 0}}
    cv = jaxreg.cross_validate(HOMES, y, n_lams=5, **options)
    shuffled = HOMES.sample(frac=1, random_state=0)[["roof", "town", "area"]]
    assert jaxreg.optimality(shuffled, y, cv, **options).optimal
    found = jaxreg.information_criteria(shuffled, y, cv, **options)
    assert found.df == np.count_nonzero(cv.fit.coef) + 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{v:.1f}".replace(".", ",") for v in HOMES["area"]], "is text that is mostly numbers"),
        (["n/a"] * 100 + ["1", "2.5"] * 10, "is text that is mostly numbers.*'n/a'"),
        (["n/a", *range(119)], "is text that is mostly numbers"),
        ([f"id{i}x" for i in range(120)], "is text with 120 levels"),
        ([np.nan, *range(119)], "holds missing values"),
    ],
)
def test_a_column_that_is_no_category_is_refused_by_name(values, message):
    with pytest.raises(ValueError, match=f"column 'odd' of X {message}"):
        jaxreg.lasso(HOMES.assign(odd=values), y, 0.1)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (HOMES, {"lower": {"twon": 0}}, "lower names 'twon'"),
        (HOMES, {"lower": {"town[Ayr]": 1}, "penalty_factor": {"town": 0}}, "lower names"),
        (HOMES, {"penalty_factor": np.ones(7)}, "each of the frame's 3 columns"),
        (HOMES, {"penalty": Group(factor={"twon": 1})}, "factor names 'twon'"),
        (HOMES.assign(**{"town[Ayr]": 1.0}), {}, r"repeats the name 'town\[Ayr\]'"),
        (PLAIN, {"lower": {"town": 0}}, "X must be a frame"),
        (PLAIN, {"penalty": Group()}, "for an array, give labels"),
    ],
)
def test_options_that_match_nothing_are_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(X, y, 0.1, **options)


def test_batches_cannot_each_find_their_own_levels():
    with pytest.raises(ValueError, match="column 'town' of X holds categories"):
        jaxreg.streaming.Moments.of(FRAMES["categories"], y)
