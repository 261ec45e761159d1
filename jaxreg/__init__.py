"""Certified ridge, lasso and elastic-net paths on JAX.

Start with :func:`elastic_net`, which describes the options that the other calls share. The
examples assume these lines:

```python
from sklearn.datasets import load_diabetes

import jaxreg

X, y = load_diabetes(return_X_y=True)
```
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxreg import conventions, losses, penalties
from jaxreg.analysis.assessment import assess
from jaxreg.analysis.stability import StabilitySelection, stability_selection
from jaxreg.analysis.survival import (
    BaselineHazard,
    SurvivalCurves,
    baseline_hazard,
    survival_curves,
)
from jaxreg.api.banded import banded_ridge
from jaxreg.api.exact import best_subset, constrained, lars_path, optimality
from jaxreg.api.fits import (
    elastic_net,
    elastic_net_path,
    fit,
    fit_path,
    lam_max,
    lasso,
    lasso_path,
    ridge,
    ridge_path,
)
from jaxreg.api.kernel import kernel_ridge
from jaxreg.api.selection import cross_validate, information_criteria, ridge_loo
from jaxreg.backend.programs import running
from jaxreg.exact.results import LarsPath, Optimality, Subsets
from jaxreg.losses.cox import Cox
from jaxreg.losses.huber import Huber
from jaxreg.losses.negative_binomial import NegativeBinomial
from jaxreg.losses.quantile import Quantile
from jaxreg.losses.tweedie import Tweedie
from jaxreg.migrations import restore_old_modules
from jaxreg.notices import DataWarning
from jaxreg.operators import Operator
from jaxreg.problem.constraints import LinearConstraint
from jaxreg.problem.status import ConvergenceWarning, Status
from jaxreg.publishing import publish
from jaxreg.results import Fit
from jaxreg.selection.banded import BandedRidge
from jaxreg.selection.folds import Folds
from jaxreg.selection.results import Criteria, CrossValidation, LeaveOneOut
from jaxreg.sharding import shard_rows
from jaxreg.storage import load, save

if TYPE_CHECKING:
    from jaxreg import optim, stats, streaming

__version__ = "0.1.0"
_LOADED_ON_USE = "optim", "plot", "sklearn", "stats", "streaming", "tables"


def __getattr__(name: str) -> Any:
    if name in _LOADED_ON_USE:
        return import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")


__all__ = [
    "BandedRidge",
    "BaselineHazard",
    "ConvergenceWarning",
    "Cox",
    "Criteria",
    "CrossValidation",
    "DataWarning",
    "Fit",
    "Folds",
    "Huber",
    "LarsPath",
    "LeaveOneOut",
    "LinearConstraint",
    "NegativeBinomial",
    "Operator",
    "Optimality",
    "Quantile",
    "StabilitySelection",
    "Status",
    "Subsets",
    "SurvivalCurves",
    "Tweedie",
    "assess",
    "banded_ridge",
    "baseline_hazard",
    "best_subset",
    "constrained",
    "conventions",
    "cross_validate",
    "elastic_net",
    "elastic_net_path",
    "fit",
    "fit_path",
    "information_criteria",
    "kernel_ridge",
    "lam_max",
    "lars_path",
    "lasso",
    "lasso_path",
    "load",
    "losses",
    "optim",
    "optimality",
    "penalties",
    "ridge",
    "ridge_loo",
    "ridge_path",
    "running",
    "save",
    "shard_rows",
    "stability_selection",
    "stats",
    "streaming",
    "survival_curves",
]

publish(__name__)
restore_old_modules()
