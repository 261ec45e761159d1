"""What importing jaxreg does, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXTRAS = {"sklearn", "matplotlib", "pandas", "polars", "tqdm"}


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_import_loads_no_extra_and_starts_no_device():
    # With a platform that does not exist, whatever starts a device fails.
    code = "import sys, jax, jaxreg, jaxreg.tables; print(*sys.modules); jax.numpy.ones(1)"
    ended = run(code, JAX_PLATFORMS="absent")
    loaded = set(ended.stdout.split())
    assert "jaxreg" in loaded and not loaded & EXTRAS
    assert not loaded & {"narwhals", "optax", "jaxreg.stats", "jaxreg.streaming"}
    assert "Unable to initialize backend 'absent'" in ended.stderr


def test_a_fit_to_host_data_starts_no_device_and_keeps_float64(tmp_path):
    code = f"""
import numpy as np, jaxreg
X = np.random.default_rng(0).normal(size=(40, 3))
cv = jaxreg.cross_validate(X, X[:, 0] > X[:, 1] ** 2, family="logistic", n_lams=3, key=1)
jaxreg.save({str(tmp_path / "cv")!r}, cv)
jaxreg.load({str(tmp_path / "cv")!r}).classify(X), repr(cv)
path = jaxreg.lasso_path(X, X[:, 0] + X[:, 1] ** 2)
jaxreg.information_criteria(X, X[:, 0], path), jaxreg.lars_path(X, X[:, 0]).at(0.1)
print(path[3:].predict(X, lam=0.1).dtype)
"""
    ended = run(code, JAX_PLATFORMS="absent")
    assert ended.stdout.strip() == "float64", ended.stderr


@pytest.mark.parametrize(("extra", "module"), [("sklearn", "sklearn"), ("plot", "matplotlib")])
def test_a_missing_extra_names_the_command_that_installs_it(extra, module):
    ended = run(f"import sys; sys.modules[{module!r}] = None; import jaxreg.{extra}")
    assert ended.stderr.strip().endswith(f'pip install "jaxreg[{extra}]"')
