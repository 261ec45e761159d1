"""A sample of the campaign. `python -m campaign` runs the whole."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cvxpy")

from campaign import trials
from campaign.problems import FAMILIES


def faults(seeds, compiled=False):
    verdicts = [verdict for seed in seeds for verdict in trials.judge(seed, compiled)]
    # cvxpy is often beaten on hostile problems, but a referee must keep up on ordinary ones.
    assert np.mean([verdict.contested for verdict in verdicts if verdict.ordinary]) > 0.95
    return {(verdict.fault, verdict.seed, verdict.detail) for verdict in verdicts if verdict.fault}


@pytest.mark.way("at-once")
@pytest.mark.parametrize("family", FAMILIES)
def test_no_fit_is_refuted(family):
    assert not faults(range(FAMILIES.index(family), 4 * len(FAMILIES), len(FAMILIES)))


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
    ]
    spoil, honest = spoilers[trials.FAULTS.index(fault)], trials.fit_path
    monkeypatch.setattr(trials, "fit_path", lambda *given: spoil(honest(*given)))
    seeds = range(0, 4 * len(FAMILIES), len(FAMILIES))
    assert fault in {verdict.fault for seed in seeds for verdict in trials.judge(seed, False)}


@pytest.mark.parametrize(
    ("seed", "compiled"),
    [
        pytest.param(551, True, id="a quantile gap just within tol", marks=pytest.mark.slow),
        pytest.param(5, True, id="extreme rows among dummies", marks=pytest.mark.slow),
        pytest.param(929, False, id="a corner that narrows slowly", marks=pytest.mark.slow),
        pytest.param(2675, False, id="a class that recedes among wild weights"),
        pytest.param(3079, False, id="a step that underflows a risk set"),
        pytest.param(877, False, id="an extreme row without weight"),
    ],
)
def test_problems_that_were_at_fault(seed, compiled):
    assert not [verdict for verdict in trials.judge(seed, compiled) if verdict.fault]


@pytest.mark.parametrize("seed", [277, 2623, 2900, 3087, 3211, 3262, 3644])
def test_problems_with_wild_steps_overflow_or_an_unsettled_intercept(seed):
    assert [verdict.detail for verdict in trials.judge(seed, False) if verdict.fault] == []
