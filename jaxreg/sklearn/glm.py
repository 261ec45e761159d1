"""Regressors with a loss other than the squared error, whose ``alpha`` is jaxreg's ``lam``."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model
from sklearn.metrics import d2_tweedie_score
from sklearn.utils._param_validation import Interval

from jaxreg.api.fits import elastic_net
from jaxreg.arrays import Numbers
from jaxreg.inputs.families import Family
from jaxreg.losses.quantile import Quantile
from jaxreg.losses.tweedie import Tweedie
from jaxreg.sklearn.base import SHARED_CONSTRAINTS, LinearRegressor, atomic, iterations
from jaxreg.sklearn.bridge import solve

_CONSTRAINTS = SHARED_CONSTRAINTS | {"l1_ratio": [Interval(Real, 0, 1, closed="both")]}


@dataclass(repr=False, eq=False, kw_only=True)
class _WithLoss(LinearRegressor):
    alpha: float = 1.0
    l1_ratio: float = 0.0

    _multi_output = False

    def _family(self) -> Family:
        raise NotImplementedError

    @atomic
    def fit(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> Self:
        sample = self._sample(X, y, sample_weight)
        fit = solve(
            elastic_net,
            sample,
            lam=self.alpha,
            l1_ratio=self.l1_ratio,
            family=self._family(),
            init=self._warm_start(sample),
            **self._options(),
        )
        self._keep(fit, sample.X.dtype)
        self.n_iter_ = iterations(fit).item()
        self.solver_ = "auto"
        self._report(fit.status)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class _LogLinked(_WithLoss):
    """A model with a log link. Subclasses set the family, and the variance ``mean ** power``."""

    max_iter: int = 100
    tol: float = 1e-4
    warm_start: bool = False
    # This is unused. Its default is read from scikit-learn, where it differs between versions.
    solver: str = linear_model.PoissonRegressor().solver
    verbose: int = 0

    _parameter_constraints: ClassVar = (
        linear_model.PoissonRegressor._parameter_constraints | _CONSTRAINTS
    )

    def predict(self, X: Numbers) -> np.ndarray:
        return np.exp(self._linear(X))

    def score(self, X: Numbers, y: Numbers, sample_weight: Numbers | None = None) -> float:
        """The share of the deviance that the model explains."""
        self._check_scored(X, y, sample_weight=sample_weight)
        return d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=self.power)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class PoissonRegressor(_LogLinked):
    """scikit-learn's ``PoissonRegressor``, with ``penalty_factor`` and ``standardize``.

    ``l1_ratio`` mixes the penalty, from scikit-learn's ridge at 0 to the lasso at 1.
    """

    power = 1

    def _family(self) -> Family:
        return "poisson"


class GammaRegressor(_LogLinked):
    """scikit-learn's ``GammaRegressor``, with the additions of :class:`PoissonRegressor`."""

    power = 2

    def _family(self) -> Family:
        return "gamma"


@dataclass(repr=False, eq=False, kw_only=True)
class TweedieRegressor(_LogLinked):
    """scikit-learn's ``TweedieRegressor``, with the additions of :class:`PoissonRegressor`.

    ``power`` is 0 with the identity link, or from 1 to 2 with the log link.
    """

    power: float = 0.0
    link: str = "auto"

    _parameter_constraints: ClassVar = (
        linear_model.TweedieRegressor._parameter_constraints | _CONSTRAINTS
    )

    def predict(self, X: Numbers) -> np.ndarray:
        return self._linear(X) if self.power == 0 else super().predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.power != 0
        return tags

    def _family(self) -> Family:
        if self.power == 0 and self.link != "log":
            return "gaussian"
        if 1 <= self.power <= 2 and self.link != "identity":
            return Tweedie(self.power)
        raise ValueError(
            "power must be 0 with the identity link, or from 1 to 2 with the log link, "
            f"not {self.power} with link={self.link!r}"
        )


@dataclass(repr=False, eq=False, kw_only=True)
class QuantileRegressor(_WithLoss):
    """scikit-learn's ``QuantileRegressor``, with ``penalty_factor`` and ``standardize``.

    ``l1_ratio`` mixes the penalty, from scikit-learn's lasso at 1 to ridge at 0.
    """

    quantile: float = 0.5
    l1_ratio: float = 1.0
    solver: str = "highs"
    solver_options: dict | None = None

    _parameter_constraints: ClassVar = (
        linear_model.QuantileRegressor._parameter_constraints | _CONSTRAINTS
    )

    def _family(self) -> Family:
        return Quantile(self.quantile)
