"""Inference, risk, shrinkage and Bayesian views of the linear model with normal errors.

``refit`` and ``debiased_lasso`` cover other losses too. The other functions treat weights as
precisions, as R's ``lm`` does: row ``i`` has noise variance ``noise_var / w_i``.
"""

from jaxreg.publishing import publish
from jaxreg.stats.debiasing import debiased_lasso
from jaxreg.stats.gibbs import Draws, bayesian_lasso
from jaxreg.stats.inference import Inference
from jaxreg.stats.least_squares import LeastSquares, ols
from jaxreg.stats.posterior import NormalPosterior, normal_posterior
from jaxreg.stats.priors import (
    AsymmetricLaplace,
    GeneralisedNormal,
    Laplace,
    Normal,
    StudentT,
    map_estimate,
)
from jaxreg.stats.refitting import refit
from jaxreg.stats.risk import Risk, ridge_risk
from jaxreg.stats.shrinkage import james_stein

__all__ = [
    "AsymmetricLaplace",
    "Draws",
    "GeneralisedNormal",
    "Inference",
    "Laplace",
    "LeastSquares",
    "Normal",
    "NormalPosterior",
    "Risk",
    "StudentT",
    "bayesian_lasso",
    "debiased_lasso",
    "james_stein",
    "map_estimate",
    "normal_posterior",
    "ols",
    "refit",
    "ridge_risk",
]

publish(__name__)
