"""Certified ridge, lasso and elastic-net paths on JAX."""

from jaxreg import conventions, optim, streaming
from jaxreg.models import (
    elastic_net,
    elastic_net_path,
    lam_max,
    lasso,
    lasso_path,
    ridge,
    ridge_path,
)
from jaxreg.problem.losses import Huber, Quantile
from jaxreg.problem.status import ConvergenceWarning, Status
from jaxreg.results import Fit
from jaxreg.selection.folds import Folds
from jaxreg.selection.models import cross_validate, information_criteria, ridge_loo
from jaxreg.selection.results import Criteria, CrossValidation, LeaveOneOut
from jaxreg.sharding import shard_rows

__all__ = [
    "ConvergenceWarning",
    "Criteria",
    "CrossValidation",
    "Fit",
    "Folds",
    "Huber",
    "LeaveOneOut",
    "Quantile",
    "Status",
    "conventions",
    "cross_validate",
    "elastic_net",
    "elastic_net_path",
    "information_criteria",
    "lam_max",
    "lasso",
    "lasso_path",
    "optim",
    "ridge",
    "ridge_loo",
    "ridge_path",
    "shard_rows",
    "streaming",
]
