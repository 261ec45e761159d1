"""Certified ridge, lasso and elastic-net paths on JAX."""

from jaxreg import conventions
from jaxreg.models import (
    elastic_net,
    elastic_net_path,
    lam_max,
    lasso,
    lasso_path,
    ridge,
    ridge_path,
)
from jaxreg.problem.status import ConvergenceWarning, Status
from jaxreg.results import Fit

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Status",
    "conventions",
    "elastic_net",
    "elastic_net_path",
    "lam_max",
    "lasso",
    "lasso_path",
    "ridge",
    "ridge_path",
]
