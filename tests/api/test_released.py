"""What earlier releases offered still exists, and what they stored still opens."""

import inspect
import json
import pickle
import pkgutil
import re
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from shared_data import path_to
from sklearn.exceptions import InconsistentVersionWarning

import jaxreg
from jaxreg.losses import Loss
from jaxreg.outputs.described import Described
from jaxreg.penalties.shape import Shape
from jaxreg.streaming import Moments

pytestmark = pytest.mark.parametrize("release", ["c9cafbc", "07c4543"])

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(p for p in (ROOT / "docs").glob("*.md") if p.stem != "contributing")]
CODE = " ".join(re.findall(r"```.*?```|`.*?`", "".join(p.read_text() for p in PAGES), re.DOTALL))
SHOWN = set(re.findall(r"\w+", CODE))
# The changelog explains these: they now default to the fit's own.
NEW_DEFAULTS = {
    f"jaxreg.{call}({argument})"
    for call in ("information_criteria", "optimality")
    for argument in ("fit_intercept", "standardize")
}
# This argument is unused, and its default is that of the installed scikit-learn.
NEW_DEFAULTS |= {f"jaxreg.sklearn.{n}Regressor(solver)" for n in ("Gamma", "Poisson", "Tweedie")}


@pytest.fixture(autouse=True)
def default_precision():
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        yield


def stored(release):
    """Each pickle and each saved file by its stem, and the values that they held."""
    folder = path_to(f"released/{release}")
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        found = {file.stem: pickle.loads(file.read_bytes()) for file in folder.glob("*.pickle")}
    found |= {file.stem: jaxreg.load(file) for file in folder.glob("*.saved.npz")}
    return found, dict(np.load(folder / "values.npz"))


def is_promised(name):
    """The user docs show it. Results are made by calls, so their constructors are not promised,
    and neither are the methods through which the engine uses a loss or a penalty."""
    owner, _, last = name.rpartition(".")
    kind = pkgutil.resolve_name(owner)
    if last not in SHOWN or (isinstance(kind, type) and issubclass(kind, Loss | Shape)):
        return False
    thing = pkgutil.resolve_name(name)
    is_result = isinstance(thing, type) and issubclass(thing, Described | jaxreg.Status)
    return not is_result and getattr(thing, "__module__", "").startswith("jaxreg")


def test_released_calls_still_bind(release):
    signatures = json.loads(path_to(f"released/{release}/signatures.json").read_text())
    promised = {name: found for name, found in signatures.items() if found and is_promised(name)}
    assert {"jaxreg.lasso", "jaxreg.Fit.predict", "jaxreg.Huber"} <= set(promised)
    for name, released in promised.items():
        thing = pkgutil.resolve_name(name)
        now = inspect.signature(thing).parameters
        for place, (argument, kind, default) in enumerate(released):
            parameter, where = now[argument], f"{name}({argument})"
            if kind == "POSITIONAL_OR_KEYWORD":
                assert (parameter.kind.name, list(now)[place]) == (kind, argument), where
            if default == "object" or where in NEW_DEFAULTS:
                assert parameter.default is not parameter.empty, where
            elif default != "required":
                assert repr(parameter.default) == default, where
        named = {name for name, p in now.items() if p.kind is not p.VAR_KEYWORD}
        added = named - {argument for argument, *_ in released}
        assert all(now[argument].default is not inspect.Parameter.empty for argument in added), name


def check(result, attribute, expected, rows):
    repr(result)
    if attribute != "predict":
        return np.testing.assert_array_equal(getattr(result, attribute), expected)
    if hasattr(result, "get_params"):
        found = getattr(result, "predict_proba", result.predict)(rows)
    else:
        found = result.predict(rows, **{"offset": 0} if result.schema.given else {})
    return np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def test_stored_results_hold_and_predict_what_they_did(release, tmp_path):
    found, values = stored(release)
    assert {key.split(".")[0] for key in values if "." in key} == {n.split(".")[0] for n in found}
    for file, result in found.items():
        name = file.removesuffix(".saved")
        if name in ("moments", "settings", "more_settings"):
            continue
        copies = [result, pickle.loads(pickle.dumps(result))]
        if not name.endswith("estimator"):
            jaxreg.save(tmp_path / "again", result)
            copies.append(jaxreg.load(tmp_path / "again"))
        for key in (key for key in values if key.startswith(f"{name}.")):
            for copy in copies:
                check(copy, key.partition(".")[2], values[key], values["X"][:5])


@pytest.mark.parametrize("suffix", ["", ".saved"])
def test_stored_results_know_what_they_knew(release, suffix):
    found, values = stored(release)
    if release == "c9cafbc":
        assert found["path"].is_convex and found["multinomial"].classes.tolist() == [0, 1, 2]
        return
    classifier, grouped = found[f"named_classes{suffix}"], found[f"named_groups{suffix}"]
    assert classifier.feature_names == grouped.feature_names == tuple("hgfedcba")
    assert set(jax.device_get(classifier).classify(values["X"])) <= {"no", "yes"}
    assert len(grouped.groups) == 8 and grouped.is_convex and not found[f"mcp{suffix}"].is_convex
    with pytest.raises(ValueError, match="fitted with an offset"):
        found[f"tweedie_offset{suffix}"].predict(values["X"])
    path = found[f"path{suffix}"]
    df, aic, _ = jaxreg.information_criteria(values["X"], values["y"], path)
    error = np.mean((path.predict(values["X"]) - values["y"]) ** 2, axis=1)
    np.testing.assert_allclose(
        aic - 2 * df, len(values["y"]) * np.log(2 * np.pi * np.e * error), 1e-4
    )


def test_stored_moments_merge_with_new_ones(release):
    found, values = stored(release)
    for moments in (found[name] for name in found if name.startswith("moments")):
        merged = moments.merge(Moments.of(values["X"], values["y"]))
        coef = jaxreg.streaming.path(merged, [0.1]).coef
        np.testing.assert_allclose(coef.ravel(), values["moments.coef"].ravel(), atol=1e-3)


def test_stored_settings_still_set(release):
    found, values = stored(release)
    huber, quantile, prior, status, folds = found["settings"]
    assert [huber.delta, quantile.q, prior.scale] == list(values["settings.numbers"][:3])
    assert status is jaxreg.Status.STALLED
    assert isinstance(folds, jaxreg.Folds) and np.array_equal(folds.train, ~folds.test)
    for family in huber, quantile:
        assert jaxreg.lasso(values["X"], values["y"], 0.1, family=family).converged
    if "more_settings" in found:
        group, scad, lq, tweedie, counts, cox = found["more_settings"]
        numbers = [scad.gamma, lq.q, tweedie.power, counts.theta]
        assert numbers == list(values["more_settings.numbers"][:4]) and cox.ties == "breslow"
        assert jaxreg.fit(values["X"][:, :3], values["y"], 0.1, penalty=group).converged
