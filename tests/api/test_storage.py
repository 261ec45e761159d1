"""Saving and loading."""

import datetime
import io
import pickle
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base

import jaxreg
from jaxreg import stats

X, y, w = base(np.float64, p=4)
FRAME = pd.DataFrame(X, columns=["dose", "体重", "a.b", 7])
LABELS = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.6]))]
RESULTS = {
    "offset": lambda: jaxreg.lasso(FRAME, pd.DataFrame({"u": y, "v": -y}), 0.1, offset=w),
    "float32": lambda: jaxreg.lasso_path(X.astype("f4"), y.astype("f4"), n_lams=3),
    "signs": lambda: jaxreg.ridge(X, np.sign(y), 0.1, family="logistic"),
    "classes": lambda: jaxreg.cross_validate(FRAME, LABELS, [0.1], folds=2, family="multinomial"),
    "loo": lambda: jaxreg.ridge_loo(FRAME, y),
    "lar": lambda: jaxreg.lars_path(FRAME, y, method="lar"),
    "subsets": lambda: jaxreg.best_subset(FRAME, y),
    "criteria": lambda: jaxreg.information_criteria(X, y, jaxreg.lasso(X, y, 0.1)),
    "optimality": lambda: jaxreg.optimality(X, y, jaxreg.lasso(X, y, 0.1)),
    "ols": lambda: stats.ols(FRAME, y),
    "posterior": lambda: stats.normal_posterior(FRAME, y, 0.1, 1.0),
    "moments": lambda: jaxreg.streaming.Moments.of(FRAME, y),
}


@pytest.fixture
def file(tmp_path):
    jaxreg.save(path := tmp_path / "model.npz", jaxreg.ridge(FRAME, y > 1, 0.1, family="logistic"))
    return path


def assert_equal(found, expected):
    def same(a, b):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)

    jax.tree.map(same, found, expected)
    for name in ("feature_names", "target_names", "classes"):
        for a, b in (found, expected), (getattr(found, "fit", 0), getattr(expected, "fit", 0)):
            same(getattr(a, name, None), getattr(b, name, None))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_as_it_was_with_or_without_x64(name, tmp_path):
    jaxreg.save(path := str(tmp_path / "no suffix"), result := RESULTS[name]())
    assert_equal(jaxreg.load(path), result)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(jaxreg.load(path)))
    with jax.enable_x64(False):
        assert_equal(jaxreg.load(path), result)


def test_a_loaded_fit_remembers_its_offset_and_predicts_in_float64(file):
    stamps = 1.6e12 + 500.0 * np.arange(60)[:, None]
    path = jaxreg.ridge_path(stamps, y + np.arange(60), [1, 2], offset=w)
    jaxreg.save(file, path)
    expected = np.asarray(path.predict(stamps[9], lam=1.5, offset=0))
    with jax.enable_x64(False):
        assert_same(jaxreg.load(file).predict(stamps[9], lam=1.5, offset=0), expected, 1e-7)
    with pytest.raises(ValueError, match="offset"):
        jaxreg.load(file).predict(stamps)


def test_a_float64_jax_result_keeps_its_digits_in_a_pickle():
    result = jax.device_put(RESULTS["classes"]())
    stored = pickle.dumps(result)
    with jax.enable_x64(False):
        assert_equal(pickle.loads(stored), result)


@pytest.mark.parametrize("name", [*RESULTS, "settings", "estimator"])
def test_a_pickle_names_only_public_paths(name):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("jaxreg"):
                named.append(name in getattr(sys.modules[module], "__all__", ()))
            return super().find_class(module, name)

    others = {
        "settings": lambda: [jaxreg.Huber(1), jaxreg.penalties.Group([0]), stats.Normal(1)],
        "estimator": lambda: jaxreg.sklearn.LassoCV(alphas=3).fit(X, y),
    }
    named = []
    Recorder(io.BytesIO(pickle.dumps((RESULTS | others)[name]()))).load()
    assert named and all(named)


def test_numpy_alone_reads_it(file):
    with np.load(file, allow_pickle=False) as stored:
        entries = dict(stored)
    assert (entries["jaxreg_format"], entries["kind"], entries["family"]) == (2, "Fit", "logistic")
    assert entries["feature_names"].tolist() == ["dose", "体重", "a.b", "7"]
    expected = jaxreg.load(file).predict(X, linear=True)
    assert_same(X @ entries["coef"] + entries["intercept"], expected, 1e-12)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(file, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    before = file.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        jaxreg.save(file, jaxreg.ridge(X, y, 0.1))
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]


def test_saving_again_keeps_a_private_file_private(file):
    file.chmod(0o600)
    jaxreg.save(file, jaxreg.load(file))
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_read_only_file_is_not_replaced(file):
    before = file.read_bytes()
    file.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        jaxreg.save(file, jaxreg.ridge(X, y, 0.1))
    assert file.read_bytes() == before


def test_damage_anywhere_is_named_or_harmless(file):
    whole, expected = file.read_bytes(), jaxreg.load(file)
    for place in range(0, len(whole), 13):
        file.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            jaxreg.load(file)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            found = jaxreg.load(file)
        except ValueError as error:
            assert str(file) in str(error)
        else:  # such as a date in the archive's index
            assert_equal(found, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jaxreg_format": 3}, "format 3.*upgrade"),
        ({"jaxreg_format": None}, "not from jaxreg.save"),
        ({"family": None}, "damaged.*family"),
        ({"coef": np.ones(3)}, "damaged.*number of features"),
        ({"feature_names": list("abcdef")}, "damaged.*number of features"),
        ({"intercept": np.ones(2)}, "damaged.*coef and intercept"),
        ({"gap": np.ones(2)}, "damaged.*shapes"),
        ({"kind": "Forest"}, "unknown kind"),
        ({"coef": np.array([{}])}, "damaged.*allow_pickle"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(file, change, message):
    with np.load(file) as stored:
        entries = dict(stored) | change
    np.savez(file, **{name: value for name, value in entries.items() if value is not None})
    with pytest.raises(ValueError, match=message):
        jaxreg.load(file)


def test_what_cannot_be_saved_is_named(file):
    fit = jaxreg.load(file)
    with pytest.raises(TypeError, match=r"save\(path, result\)"):
        jaxreg.save(fit, file)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda fit: jaxreg.save(file, fit))(fit)
    with pytest.raises(ValueError, match="class labels"):
        jaxreg.save(
            file, jaxreg.ridge(X, [datetime.date.min, datetime.date.max] * 30, 1, family="logistic")
        )
    with pytest.raises(FileNotFoundError, match="no folder"):
        jaxreg.save(file.parent / "absent" / "model.npz", fit)
