"""The examples and the benchmark of the classical methods, and their lowering for accelerators."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxreg
from benchmarks import exact
from benchmarks.harness.suite import Options
from jaxreg import stats

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def test_why_regularise_draws_what_the_page_says(tmp_path):
    with jax.enable_x64(False):
        facts = runpy.run_path(str(ROOT / "examples/why_regularise.py"))["draw"](tmp_path)
    shown = re.findall(r"figures/(.+\.png)", (ROOT / "docs/statistics.md").read_text())
    assert sorted(shown) == sorted(file.name for file in tmp_path.iterdir())
    assert facts["ridge sd"] < facts["least squares sd"] / 5
    assert facts["least ridge mse"] < facts["least squares mse"] / 2
    assert facts["lasso's second"] == 0 < facts["ridge's second"]
    assert facts["elastic net's range"] < facts["lasso's range"] / 10


def test_horseshoe():
    pytest.importorskip("numpyro")
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        errors = runpy.run_path(str(ROOT / "examples/horseshoe.py"))["errors"]
    assert errors["horseshoe mean"] < errors["least squares"] / 2


def test_the_benchmark_fails_when_answers_differ(monkeypatch):
    lars, subsets = (row["Peer"] for _, row in exact.run(Options("diabetes"), runs=1))
    assert "scikit-learn" in lars and "leaps" in subsets
    right = jaxreg.lars_path
    monkeypatch.setattr(jaxreg, "lars_path", lambda X, y, **options: right(X, 1.1 * y, **options))
    with pytest.raises(SystemExit, match="disagree"):
        list(exact.run(Options("lars-diabetes"), runs=1))


def test_exports_for_accelerators_with_every_product_at_full_precision():
    @jax.jit
    def program(X, y):
        fit, wide = jaxreg.constrained(X, y, 1.0), (X[:5], y[:5])
        return (
            jaxreg.optimality(X, y, fit),
            jaxreg.lars_path(*wide),
            jaxreg.best_subset(X, y, criterion="cv"),
            stats.ols(X, y),
            stats.map_estimate(X, y, stats.Normal(X[0]), y[0]),
            stats.ridge_risk(X, fit.coef, 1.0, 0.1),
            stats.normal_posterior(*wide).predictive_interval(X),
            stats.bayesian_lasso(*wide, 1.0, key=jax.random.key(0)),
        )

    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        arguments = np.ones((60, 8), "f4"), np.ones(60, "f4")
        text = jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()
    products = re.findall(r"stablehlo\.dot.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
    assert "f64" not in text and "callback" not in text
