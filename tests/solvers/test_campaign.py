"""A sample of the campaign. `python -m campaign` runs the whole."""

from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cvxpy")

from campaign import stored, trials
from campaign.problems import FAMILIES
from campaign.structures import STRUCTURES
from jaxreg import Status

AT_FAULT = sorted(Path(__file__).with_name("at_fault").glob("*.npz"))


def faults(seeds, compiled=False):
    verdicts = [verdict for seed in seeds for verdict in trials.judge(seed, compiled)]
    # cvxpy is often beaten on hostile problems, but a referee must keep up on ordinary ones.
    assert np.mean([verdict.contested for verdict in verdicts if verdict.ordinary]) > 0.95
    return {(verdict.fault, verdict.seed, verdict.detail) for verdict in verdicts if verdict.fault}


@pytest.mark.way("at-once")
@pytest.mark.parametrize("family", FAMILIES)
def test_no_fit_is_refuted(family):
    assert not faults(range(FAMILIES.index(family), 4 * len(FAMILIES), len(FAMILIES)))


@pytest.mark.way("at-once")
@pytest.mark.parametrize("structure", STRUCTURES)
def test_nor_a_structured_one(structure):
    first = trials.FIRST_STRUCTURED + STRUCTURES.index(structure)
    count = 2 if "operator" in structure else 8  # Gradient steps are slow on the host.
    assert not faults(range(first, first + count * len(STRUCTURES), len(STRUCTURES)))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [0, 1])
def test_nor_a_compiled_one(layout):
    first = layout * trials.PROBLEMS_PER_PROGRAM
    assert not faults(range(first, first + 20), compiled=True)


@pytest.mark.parametrize("fault", trials.FAULTS)
def test_the_campaign_finds_each_kind_of_fault(fault, monkeypatch):
    spoilers = [
        lambda fit: replace(fit, coef=0.9 * fit.coef),
        lambda fit: replace(fit, coef=0.9 * fit.coef, status=fit.status + 1),
        lambda fit: replace(fit, objective=0.9 * fit.objective),
        lambda fit: replace(fit, status=fit.status + 1),
        lambda fit: replace(
            fit, coef=fit.coef + 1e-10 * np.arange(fit.coef.shape[1])[::-1], gap=fit.gap + 1
        ),
    ]
    spoil, honest = spoilers[trials.FAULTS.index(fault)], trials.fit_path
    monkeypatch.setattr(trials, "fit_path", lambda *given: spoil(honest(*given)))
    seeds = range(0, 4 * len(FAMILIES), len(FAMILIES))
    if fault == "constraint broken":
        seeds = range(trials.FIRST_STRUCTURED, trials.FIRST_STRUCTURED + 13, len(STRUCTURES))
    assert fault in {verdict.fault for seed in seeds for verdict in trials.judge(seed, False)}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("file", AT_FAULT, ids=lambda file: file.stem)
def test_problems_that_were_at_fault(file, compiled):
    verdicts = trials.judge(0, compiled, stored.load(file))
    assert verdicts and [verdict.detail for verdict in verdicts if verdict.fault] == []


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_long_step_in_the_intercept_does_not_rule_out_an_optimum(compiled):
    # Every coefficient has an L1 term and both classes occur, so each lam has an optimum.
    problem = stored.load(Path(__file__).with_name("constraints-far-from-the-null-fit.npz"))
    statuses = {verdict.status for verdict in trials.judge(0, compiled, problem)}
    assert Status.CONVERGED in statuses and Status.NO_OPTIMUM not in statuses


@pytest.mark.parametrize("seed", range(0, 300, 7))
def test_a_saved_problem_is_the_same_problem(seed, tmp_path):
    problem = trials.problem_of(seed, False)
    stored.save(problem, tmp_path / "problem.npz")
    np.testing.assert_equal(*(astuple(p) for p in (stored.load(tmp_path / "problem.npz"), problem)))
