"""scikit-learn estimators that fit with jaxreg. They need the extra ``sklearn``."""

from jaxreg.extras import require

require("sklearn", extra="sklearn")

from jaxreg.sklearn.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from jaxreg.sklearn.logistic import LogisticRegression, LogisticRegressionCV
from jaxreg.sklearn.ridge import Ridge, RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Ridge",
    "RidgeCV",
]
