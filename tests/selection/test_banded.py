"""Banded ridge, against a plain solve for each candidate, fold and lam."""

import jax
import numpy as np
import pytest
from oracle import assert_same
from ridge_oracle import LAMS, fold_errors, solved

import jaxreg

CANDIDATES = np.array([[1, 1], [1, 100], [100, 1]])


def problem(n, p):
    """Targets that depend on one band, on the other, and on both."""
    rng = np.random.default_rng(0)
    X, band = rng.normal(size=(n, p)), np.arange(p) % 2
    coef = rng.normal(size=(p, 5)) * np.c_[band, 1 - band, 1 + 0 * band, band, band]
    return X, X @ coef + rng.normal(size=(n, 5)), band, np.arange(n) % 4


@pytest.mark.parametrize("shape", [(60, 10), (32, 40)], ids=str)
def test_each_target_gets_its_best_candidate_and_lam(shape):
    X, Y, band, fold = problem(*shape)
    labels = np.array(["motion", "words"])[band]
    found = jaxreg.banded_ridge(X, Y, labels, LAMS, candidates=CANDIDATES, folds=fold)
    errors = np.array([fold_errors(X, Y, fold, penalty_factor=c[band]).mean(0) for c in CANDIDATES])
    candidate, lam = np.divmod(errors.reshape(-1, 5).argmin(axis=0), len(LAMS))
    assert len(set(candidate)) > 1 and found.converged.all()
    np.testing.assert_allclose(found.error, errors.min(axis=(0, 1)))
    np.testing.assert_allclose(found.band_lams, CANDIDATES[candidate].T * LAMS[lam])
    for y, fit, own in zip(Y.T, found.fit.coef.T, found.band_lams.T, strict=True):
        assert_same(fit, solved(X, y, 1, penalty_factor=own[band])[0], 1e-8)


def test_drawn_candidates_silence_an_idle_band():
    X, Y, band, _ = problem(50, 30)
    found = jaxreg.banded_ridge(X.astype(np.float32), Y[:, 0].astype(np.float32), band)
    assert found.band_lams[0] > 10 * found.band_lams[1] and found.fit.coef.shape == (30,)
    assert found.error < 0.8 * jaxreg.cross_validate(X, Y[:, 0], l1_ratio=0).mean.min()


@pytest.mark.slow
def test_gradient_steps_lower_the_error_that_they_report():
    X, Y, band, fold = problem(60, 10)
    searched, stepped = (
        jaxreg.banded_ridge(X, Y, band, LAMS, candidates=1, folds=fold, steps=n) for n in (0, 8)
    )
    assert np.all(stepped.error < searched.error)
    for t, own in enumerate(np.asarray(stepped.band_lams).T):
        errors = fold_errors(X, Y[:, [t]], fold, [1], penalty_factor=own[band])
        assert stepped.error[t] == pytest.approx(errors.mean())
        assert_same(
            stepped.fit.coef[:, t], solved(X, Y[:, t], 1, penalty_factor=own[band])[0], 1e-8
        )


@pytest.mark.slow
def test_the_fit_has_derivatives_at_the_chosen_strengths():
    X, Y, band, fold = problem(60, 10)
    found, moved = jax.jvp(
        lambda Y: jaxreg.banded_ridge(X, Y, band, LAMS, folds=fold), (Y,), (Y**2,)
    )
    for y, change, own in zip(Y.T, moved.fit.coef.T, found.band_lams.T, strict=True):
        assert_same(change, solved(X, y**2, 1, penalty_factor=own[band])[0], 1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bands": [0, 1]}, "label for each of the 10"),
        ({"bands": [np.nan] * 10}, "missing label"),
        ({"candidates": [[1, 0]]}, "finite and positive"),
        ({"candidates": [1, 2]}, r"shape \(C, 2\)"),
        ({"steps": -1}, "steps must be"),
        ({"y": np.full(60, np.nan)}, "y holds NaN"),
    ],
)
def test_bad_arguments(change, message):
    X, Y, band, _ = problem(60, 10)
    with pytest.raises(ValueError, match=message):
        jaxreg.banded_ridge(**{"X": X, "y": Y, "bands": band} | change)
