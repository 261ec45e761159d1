"""scikit-learn estimators that fit with jaxreg. They need the extra ``sklearn``."""

from jaxreg.extras import require

require("sklearn", extra="sklearn")

from jaxreg.publishing import publish
from jaxreg.sklearn.cox import CoxRegressor, CoxRegressorCV
from jaxreg.sklearn.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from jaxreg.sklearn.glm import GammaRegressor, PoissonRegressor, QuantileRegressor, TweedieRegressor
from jaxreg.sklearn.groups import (
    GroupLasso,
    MultiTaskElasticNet,
    MultiTaskElasticNetCV,
    MultiTaskLasso,
    MultiTaskLassoCV,
)
from jaxreg.sklearn.least_squares import LinearRegression
from jaxreg.sklearn.logistic import LogisticRegression, LogisticRegressionCV
from jaxreg.sklearn.paths import enet_path, lasso_path
from jaxreg.sklearn.ridge import Ridge, RidgeCV
from jaxreg.sklearn.ridge_classifier import RidgeClassifier, RidgeClassifierCV

__all__ = [
    "CoxRegressor",
    "CoxRegressorCV",
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "GroupLasso",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "TweedieRegressor",
    "enet_path",
    "lasso_path",
]

publish(__name__)
