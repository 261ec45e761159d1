"""Jobs that JAX researchers put inside their own programs, in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

import jaxreg
from benchmarks import by_hand


class Program(NamedTuple):
    arrays: tuple
    fit: Callable[..., Any]  # from the arrays to jaxreg's result
    by_hand: Callable[..., Any] | None = None  # from a number of steps and the arrays, to `coef`
    loss: Callable[..., Any] | None = None  # of `coef` and the arrays, for a gradient in the first


def _normal(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _count(count: int, scale: float) -> int:
    return max(round(count * scale), 2)


def codes(rng: Generator, scale: float) -> Program:
    """Sparse codes on one dictionary, with the gradient in the dictionary."""
    count, lam, atoms = _count(2000, scale), 0.1 / 64, _normal(rng, 64, 256)
    atoms /= np.linalg.norm(atoms, axis=0)
    signals = atoms @ (_normal(rng, 256, count) * (rng.random((256, count)) < 0.03))
    return Program(
        (atoms, signals + 0.05 * _normal(rng, 64, count)),
        partial(jaxreg.lasso, lam=lam, fit_intercept=False),
        lambda steps, X, Y: by_hand.elastic_net(X / 8, Y / 8, lam, 1, steps),
        lambda coef, X, Y: ((X @ coef - Y) ** 2).mean(),
    )


def head(rng: Generator, scale: float, family: str) -> Program:
    """The gradient through a batch of small ridge fits, as in few-shot learning."""
    count = _count(16, scale)

    def plain(steps: Any, X: Any, Y: Any) -> Any:
        if family == "gaussian":
            return by_hand.wide_ridge(X, Y, 0.1)
        return by_hand.multinomial(X, Y, 0.1, steps, by_newton=True)

    return Program(
        (_normal(rng, count, 25, 64), np.tile(np.eye(5, dtype=np.float32), (count, 5, 1))),
        jax.vmap(partial(jaxreg.ridge, lam=0.1, family=family)),
        lambda steps, X, Y: jax.vmap(partial(plain, steps))(X, Y),
        lambda coef, X, Y: (coef**2).sum(),
    )


def probes(rng: Generator, scale: float) -> Program:
    """A multinomial ridge on each of six layers."""
    labels = np.arange(_count(150, scale) * 10) % 10
    layers = _normal(rng, 6, len(labels), 128) + _normal(rng, 6, 10, 128)[:, labels] / 4
    plain = partial(by_hand.multinomial, lam=0.01, by_newton=False)
    return Program(
        (layers, np.eye(10, dtype=np.float32)[labels]),
        jax.vmap(partial(jaxreg.ridge, lam=0.01, family="multinomial"), (0, None)),
        lambda steps, X, Y: jax.vmap(partial(plain, Y=Y, steps=steps))(X),
    )


def chosen_probes(rng: Generator, scale: float) -> Program:
    """Those probes, each with the best of three lams by three folds. It is run only by jaxreg."""
    layers, labels = probes(rng, scale).arrays
    options: dict[str, Any] = {"l1_ratio": 0, "family": "multinomial", "folds": 3}
    choose = partial(jaxreg.cross_validate, lams=[1, 0.1, 0.01], **options)
    return Program((layers, labels), jax.vmap(choose, (0, None)))


def masked_codes(rng: Generator, scale: float) -> Program:
    """Sparse codes of signals that each lack a different quarter of their entries."""
    atoms, signals = codes(rng, scale).arrays
    mask, lam = (rng.random(signals.shape) < 0.75).astype(np.float32), 0.1 / 64

    def ours(X: Any, Y: Any, mask: Any) -> Any:
        return jaxreg.lasso(X, Y, lam, weights=mask, fit_intercept=False)

    def plain(steps: Any, X: Any, Y: Any, mask: Any) -> Any:
        return by_hand.masked_lasso(X, Y, mask, lam, steps)

    return Program((atoms, signals, mask), ours, plain)


def simulation(rng: Generator, scale: float) -> Program:
    """Separate small lassos."""
    X = _normal(rng, _count(500, scale), 50, 100)

    def plain(steps: Any, X: Any, y: Any) -> Any:
        return by_hand.elastic_net(by_hand.centred(X), by_hand.centred(y), 0.1, 1, steps)

    return Program(
        (X, X[..., :5].sum(axis=2) + _normal(rng, len(X), 50) / 2),
        jax.vmap(partial(jaxreg.lasso, lam=0.1)),
        lambda steps, X, y: jax.vmap(partial(plain, steps))(X, y),
    )


def sweep(rng: Generator, scale: float) -> Program:
    """Bootstrap weights by ratios by lams by targets, on one X."""
    X = _normal(rng, 300, 40)
    Y = X[:, :8] @ _normal(rng, 8, 6) + _normal(rng, 300, 6)
    weights = rng.poisson(1, (_count(20, scale), 300)).astype(np.float32)
    ratios, lams = np.linspace(0.2, 1, 5, dtype="f4"), np.geomspace(1, 0.01, 20, dtype="f4")

    def ours(X: Any, Y: Any, weights: Any, ratio: Any, lams: Any) -> Any:
        return jaxreg.fit_path(X, Y, lams, l1_ratio=ratio, weights=weights)

    def plain(steps: Any, X: Any, Y: Any, weights: Any, ratio: Any, lams: Any) -> Any:
        rows = by_hand.centred(X, weights), by_hand.centred(Y, weights)
        return jax.vmap(lambda lam: by_hand.elastic_net(*rows, lam, ratio, steps))(lams)

    def swept(fit: Callable) -> Callable:
        return jax.vmap(jax.vmap(fit, (None, None, None, 0, None)), (None, None, 0, None, None))

    return Program(
        (X, Y, weights, ratios, lams),
        swept(ours),
        lambda steps, *arrays: swept(partial(plain, steps))(*arrays),
    )


PROGRAMS: dict[str, Callable[[Generator, float], Program]] = {
    "codes": codes,
    "masked-codes": masked_codes,
    "ridge-head": partial(head, family="gaussian"),
    "class-head": partial(head, family="multinomial"),
    "probes": probes,
    "chosen-probes": chosen_probes,
    "simulation": simulation,
    "sweep": sweep,
}
