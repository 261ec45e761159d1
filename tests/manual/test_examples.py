"""Each example does what it says, in JAX's default float32."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest


def run(name):
    with jax.enable_x64(False):
        return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_diabetes(capsys, caplog, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    jax.clear_caches()
    with jax.log_compiles():
        found = run("diabetes")
    assert "Compiling" not in caplog.text
    assert found["path"].converged.all() and found["cv"].converged
    assert (tmp_path / "diabetes.png").read_bytes().startswith(b"\x89PNG")
    # The order in which least angle regression takes them.
    entered = [word[1:] for word in capsys.readouterr().out.split() if word.startswith("+")]
    assert entered[:4] == ["bmi", "s5", "bp", "s3"]


@pytest.mark.slow
def test_memory_mapped(capsys):
    found = run("memory_mapped")
    with jax.enable_x64(False):
        assert found["main"]() == found["SIGNAL"]
    assert "20/20" in capsys.readouterr().err


@pytest.mark.slow
def test_penalty_factors():
    found = run("penalty_factors")
    plain, tuned, error = found["plain"], found["tuned"], found["error_on_test_rows"]
    assert tuned.converged and tuned.penalty_factor.shape == (200,)
    assert error(tuned.fit) < 0.75 * error(plain.fit)


@pytest.mark.slow
def test_dictionary_learning():
    found = run("dictionary_learning")
    assert found["all_converged"]
    with jax.enable_x64(False):
        assert found["recovered"](found["atoms"]) >= 36


@pytest.mark.slow
def test_sparse_network():
    found = run("sparse_network")
    assert found["used_inputs"].tolist() == [0, 1, 2]
    assert found["explained"] > 0.95
    assert np.mean(found["params"]["inner"] == 0) > 0.9


def test_penalties(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    used = np.asarray(run("penalties")["rows"]["Group"]).reshape(8, 5) != 0
    assert used[[1, 5]].all() and (used.all(axis=1) == used.any(axis=1)).all()
    assert (tmp_path / "penalties.png").exists()
