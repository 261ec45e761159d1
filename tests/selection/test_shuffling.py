"""A count of folds is shuffled, the same way in every run and either way."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, base
from shared_data import path_to

import jaxreg
from jaxreg.backend.randomness import key_of_seed, random_bits
from jaxreg.backend.way import running_at_once

X, y, _ = base(np.float64, p=4)


def error(**options):
    return float(jaxreg.cross_validate(X, y, [0.1], **options).mean[0])


@pytest.mark.parametrize(
    "held_out",
    [
        lambda *data, **options: jaxreg.cross_validate(*data, **options).mean.min(),
        lambda *data, **options: jaxreg.banded_ridge(*data, [0] * 8, candidates=1, **options).error,
        lambda *data, **options: jaxreg.best_subset(*data, criterion="cv", **options).score.min(),
    ],
    ids=["cross_validate", "banded_ridge", "best_subset"],
)
def test_rows_that_are_sorted_by_their_response_do_not_mislead(held_out):
    rows = pd.read_csv(path_to("data/prostate.csv"))
    data = rows.iloc[:, :8], rows["lpsa"]
    assert 0.45 < held_out(*data) < 0.65 and held_out(*data, shuffle=False) > 0.85


def test_without_shuffling_the_folds_are_consecutive():
    assert error(shuffle=False) == pytest.approx(error(folds=np.arange(60) // 12), rel=1e-9)
    with pytest.raises(ValueError, match="shuffle=False"):
        error(key=1, shuffle=False)


def test_an_integer_key_is_a_seed_and_the_default_is_0():
    keys = None, 0, np.int64(0), jax.random.key(0), jax.random.PRNGKey(0), 4
    *same, other = (error(key=key) for key in keys)
    assert len(set(same)) == 1 and other not in same
    traced = jax.jit(lambda key: jaxreg.cross_validate(X, y, [0.1], key=key).mean[0])
    assert_same(traced(4), other, 1e-6)
    with pytest.raises(ValueError, match="key must be an integer"):
        error(key=0.5)


@pytest.mark.parametrize("seed", [0, 7, 2**31 + 5, 2**40 + 3])
def test_numpy_draws_jaxs_numbers(seed):
    with running_at_once():
        found = random_bits(key_of_seed(seed), 1001)
    np.testing.assert_array_equal(found, jax.random.bits(jax.random.key(seed), (1001,), np.uint32))
