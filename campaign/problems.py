"""Draws problems. Their numbers are float32, so that both precisions pose the same one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

import jaxreg
from campaign import losses
from campaign.losses import Array
from jaxreg import penalties

FAMILIES: tuple[str, ...] = "gaussian", "logistic", "multinomial", "poisson", "huber", "quantile"
FAMILIES += "binomial", "gamma", "tweedie", "negative binomial", "cox"
PENALTIES = "group", "sparse group", "quadratic", "multi-task"
MODELS = "lasso", "ridge", "elastic_net"

ORDINARY = "heavy tails", "correlated", "one-hot", "rare", "weights", "offset", "factors", "bounds"
ORDINARY_IN_FLOAT64 = "large means", "wild scales", "wild weights", "free features"
HOSTILE = "extreme rows", "extreme cells", "near copies", "tiny lams"
TRAITS = ORDINARY + ORDINARY_IN_FLOAT64 + HOSTILE
N_LAMS = 6
_CHANCE = 0.13  # of each trait
_SPARSE = 0.2
_OTHER_PENALTY = 0.15


class Layout(NamedTuple):
    """What selects a compiled program."""

    family: str
    model: str
    n_rows: int
    n_features: int
    fit_intercept: bool
    standardize: bool
    options: frozenset[str] | None  # those always given; None to give only what the traits need
    is_sparse: bool
    penalty: str | None  # None is the elastic net
    structure: str | None = None

    @classmethod
    def draw(cls, rng: Generator, family: str, wide: bool, fixed: bool) -> "Layout":
        n_rows = int(rng.integers(12, 30) if wide else rng.integers(30, 200))
        most = 40 if family == "multinomial" else 60
        n_features = int(rng.integers(n_rows + 1, most) if wide else rng.integers(4, 14))
        flags = bool(rng.random() < 0.85), bool(rng.random() < 0.5)
        given = {"weights", "offset", "factors"} | ({"bounds"} if rng.random() < 0.3 else set())
        model = str(rng.choice(MODELS))
        is_sparse, penalty = bool(rng.random() < _SPARSE), None
        if rng.random() < _OTHER_PENALTY and family != "cox":
            penalty = str(rng.choice(PENALTIES[: 3 + (family == "multinomial")]))
            model = "ridge" if penalty == "quadratic" else model
            given = given - {"factors", "bounds"}
        flags = flags[0] and family != "cox", flags[1]
        options = frozenset(given) if fixed else None
        return cls(family, model, n_rows, n_features, *flags, options, is_sparse, penalty)


@dataclass
class Problem:
    layout: Layout
    traits: set[str]
    X: Array
    y: Array
    family: Any
    l1_ratio: float
    options: dict[str, Any]
    lam_shares: Array  # of a lam at which the fit is nearly null
    penalty: Any = None

    @cached_property
    def loss(self) -> losses.Loss:
        """The referee's."""
        weight = self.options.get("weights", np.ones(len(self.y))).astype(float)
        rows = self.y.reshape(len(weight), -1).astype(float), weight / weight.sum()
        loss = _referees_loss(self.layout.family, self.family, len(weight))(*rows)
        loss.total_weight = weight.sum()
        return loss

    @property
    def may_lack_optimum(self) -> bool:
        has_null_space = self.layout.penalty == "quadratic" or "fused" in (
            self.layout.structure or ""
        )
        return "free features" in self.traits or has_null_space

    def is_ordinary(self, dtype: type) -> bool:
        """Whether a fit must converge."""
        if self.layout.penalty == "quadratic" and dtype == np.float32:
            return False  # its null space is free
        return self.traits <= {*ORDINARY, *(ORDINARY_IN_FLOAT64 if dtype == np.float64 else ())}


def draw(rng: Generator, layout: Layout) -> Problem:
    traits = {trait for trait in TRAITS if rng.random() < _CHANCE}
    if layout.options is not None and "bounds" not in layout.options:
        traits.discard("bounds")
    if layout.penalty in PENALTIES[:2] or layout.penalty == "multi-task":
        traits.discard("bounds")
    X = _columns(rng, layout, traits)
    eta = np.clip(X[:, :3] @ rng.normal(size=3) * rng.choice([0.3, 1, 2]), -8, 8)
    X = _spoilt(rng, X, traits, layout.is_sparse).astype(np.float32)
    options = _options(rng, layout, traits, X)
    y, family = _response(rng, layout.family, eta + options.get("offset", 0), traits)
    ratio = {"lasso": 1, "ridge": 0}.get(layout.model, rng.choice([1 / 16, 1 / 2, 15 / 16]))
    lowest = -2 if layout.n_rows <= layout.n_features else -3
    shares = 10 ** np.sort(rng.uniform(-8 if "tiny lams" in traits else lowest, 0.1, N_LAMS))[::-1]
    if "tiny lams" in traits and rng.random() < 0.5:
        shares[-1] = 0
    if "large means" in traits and not layout.fit_intercept:
        traits.add("near copies")  # which is what the columns then are
    penalty = _penalty(rng, layout, options)
    return Problem(
        layout, traits, X, y.astype(np.float32), family, float(ratio), options, shares, penalty
    )


def _penalty(rng: Generator, layout: Layout, options: dict[str, Any]) -> Any:
    """It takes over any penalty factors."""
    if layout.penalty in (None, "multi-task"):
        return layout.penalty and penalties.MultiTask()
    n_features = layout.n_features
    factor = options.pop("penalty_factor", np.ones(n_features, np.float32))
    if layout.penalty == "quadratic":  # in integers, so that its null space is exact in float32
        root = np.diff(np.eye(n_features), int(rng.integers(1, 3)), axis=0) * np.ceil(factor)
        return penalties.Quadratic(root.T @ root + rng.choice([0, 1]) * np.diag(factor > 0))
    groups = np.unique(rng.integers(0, n_features // 2, n_features), return_inverse=True)[1]
    factor = factor[: groups.max() + 1]
    factor[-1] = factor[-1] or 1
    if layout.penalty == "group":
        return penalties.Group(groups, factor)
    return penalties.SparseGroup(groups, factor, rng.choice([1 / 16, 1 / 2, 15 / 16]))


def _columns(rng: Generator, layout: Layout, traits: set[str]) -> Array:
    shape = n_rows, n_features = layout.n_rows, layout.n_features
    X = rng.standard_t(2.5, shape) if "heavy tails" in traits else rng.normal(size=shape)
    if "correlated" in traits:
        X = 0.3 * X + rng.normal(size=(n_rows, 1))
    if layout.is_sparse:
        X = X * (rng.random(shape) < rng.choice([0.25, 0.4, 0.9, 1], n_features))
    if "one-hot" in traits:
        for start in 1, n_features // 2 + 1:
            width = min(int(rng.integers(2, 6)), n_features - start)
            X[:, start : start + width] = np.eye(width)[rng.permutation(n_rows) % width]
    if "near copies" in traits:
        X[:, -2:] = X[:, :2] + rng.choice([0, 1e-5, 1e-4, 1e-3, 1e-2]) * rng.normal(
            size=(n_rows, 2)
        )
    return X


def _spoilt(rng: Generator, X: Array, traits: set[str], is_sparse: bool) -> Array:
    (n_rows, n_features), code = X.shape, rng.choice([999, -9999, 1e5, 9999999])
    if "large means" in traits:
        X = X + 10 ** rng.uniform(1, 4, n_features) * ((X != 0) | (not is_sparse))
    if "wild scales" in traits:
        X = X * 2.0 ** rng.integers(-13, 14, n_features)  # so that exact copies stay exact
    if "extreme rows" in traits:
        rows = rng.choice(n_rows, rng.integers(1, 4), replace=False)
        X[rows] = code if rng.random() < 0.5 else X[rows] * code
    if "extreme cells" in traits:
        count = rng.integers(1, 5)
        X[rng.choice(rng.choice(n_rows, 2), count), rng.choice(n_features, count)] = code
    return X


def _options(rng: Generator, layout: Layout, traits: set[str], X: Array) -> dict[str, Any]:
    (n_rows, n_features), given = X.shape, traits | (layout.options or set())
    arrays: dict[str, Array] = {}
    if given & {"weights", "wild weights"}:
        weights: Array = rng.integers(0, 4, n_rows) if "weights" in traits else np.ones(n_rows)
        weights[:4] = 1  # these rows hold every class
        arrays["weights"] = weights * 10 ** (
            rng.uniform(-3, 3, n_rows) * ("wild weights" in traits)
        )
    if "offset" in given:
        arrays["offset"] = rng.normal(size=n_rows) * ("offset" in traits)
    if given & {"factors", "free features"}:
        arrays["penalty_factor"] = 10 ** (
            rng.uniform(-0.5, 0.5, n_features) * ("factors" in traits)
        )
        arrays["penalty_factor"][rng.choice(n_features, 2 * ("free features" in traits))] = 0
    if "bounds" in given:
        reach: Array = (
            0.5 / np.maximum(X.std(axis=0, dtype=float), 1e-9) if "bounds" in traits else np.inf
        )
        lower = (
            rng.choice([0, -1, -np.inf], n_features) if "bounds" in traits else -np.ones(n_features)
        )
        arrays |= {"lower": lower * reach, "upper": rng.choice([1, np.inf], n_features) * reach}
    flags = {"fit_intercept": layout.fit_intercept, "standardize": layout.standardize}
    return {name: array.astype(np.float32) for name, array in arrays.items()} | flags


def _response(rng: Generator, family: str, eta: Array, traits: set[str]) -> tuple[Array, Any]:
    """``y``, and jaxreg's ``family``."""
    n_rows, rare, large = len(eta), "rare" in traits, "large means" in traits
    if family == "logistic":
        return (np.append([0, 1], rng.random(n_rows - 2) < expit(eta[2:] - 4 * rare)), family)
    if family == "multinomial":
        scores = np.c_[eta, 0 * eta, -eta - 5 * rare] + rng.gumbel(size=(n_rows, 3))
        return np.eye(3)[np.append(range(3), scores[3:].argmax(axis=1))], family
    if family == "cox":
        return _survival(rng, eta, rare)
    if family == "binomial":
        trials = rng.integers(1, 20, n_rows)
        y = rng.binomial(trials, expit(eta - 4 * rare)) / trials
        return np.append(0.5, y[1:]), family
    mean, first = np.exp(eta - 3 * rare + 8 * large), np.arange(n_rows) == 0
    if family == "poisson":
        return rng.poisson(mean) + first, family
    shape = 0.5 if "heavy tails" in traits else 4.0
    amounts = rng.gamma(shape, mean / shape)
    if family == "gamma":
        return amounts, family
    if family == "tweedie":
        power, y = (
            float(rng.choice([9 / 8, 3 / 2, 15 / 8])),
            amounts * (rng.poisson(mean) + first > 0),
        )
        return y, jaxreg.Tweedie(power)
    if family == "negative binomial":
        y = rng.poisson(amounts) + first
        return y, jaxreg.NegativeBinomial(shape)
    noise = rng.standard_t(1.5, n_rows) if "heavy tails" in traits else rng.normal(size=n_rows)
    y = eta + rng.choice([0.1, 1]) * noise
    if rare:
        y = y * ((rng.random(n_rows) < 0.3) | (np.arange(n_rows) == 0))
    unit = 10 ** rng.uniform(-4, 4) if "wild scales" in traits else 1
    y = unit * (y + (10 ** rng.uniform(2, 4) if large else rng.choice([0, 10])))
    if family == "huber":
        delta = float(np.float32(unit * rng.choice([0.25, 1.5])))
        return y, jaxreg.Huber(delta)
    if family == "quantile":
        q = float(rng.choice([1 / 16, 1 / 2, 3 / 4]))
        return y, jaxreg.Quantile(q)
    return y, family


def _survival(rng: Generator, eta: Array, rare: bool) -> tuple[Array, Any]:
    n_rows, is_efron = len(eta), bool(len(eta) % 2)
    stop = np.argsort(np.argsort(rng.exponential(np.exp(-eta)))) // rng.choice([1, 1, 5]) + 1.0
    start = np.floor(stop * rng.random(n_rows)) * (rng.random(n_rows) < rng.choice([0, 0.4]))
    event, strata = (
        rng.random(n_rows) < (0.2 if rare else 0.7),
        rng.integers(0, rng.choice([1, 3]), n_rows),
    )
    start[:3], stop[:3], event[:3], strata[:3] = 0, [1, 2, stop.max()], [True, True, False], 0
    family = jaxreg.Cox("efron" if is_efron else "breslow", strata)
    if start.any() or strata.any():
        return np.c_[start, stop, event], family
    return np.c_[stop, event], replace(family, strata=None)


def _referees_loss(name: str, family: Any, n_rows: int) -> Callable[[Array, Array], losses.Loss]:
    if name == "cox":
        strata = np.zeros(n_rows, int) if family.strata is None else family.strata
        return partial(losses.Cox, strata=strata, is_efron=family.ties == "efron")
    kinds: dict[str, Any] = {
        "gaussian": losses.Squared,
        "logistic": losses.Logistic,
        "binomial": losses.Logistic,
        "multinomial": losses.Multinomial,
        "poisson": losses.Poisson,
        "gamma": partial(losses.Tweedie, power=2),
        "tweedie": losses.Tweedie,
        "negative binomial": losses.NegativeBinomial,
        "huber": losses.Huber,
        "quantile": losses.Quantile,
    }
    return partial(kinds[name], **({} if isinstance(family, str) else vars(family)))
