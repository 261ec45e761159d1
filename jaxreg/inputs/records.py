"""A public call's arguments as it was given them, in groups."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from jax.typing import ArrayLike

from jaxreg.arrays import Numbers
from jaxreg.inputs.families import Family
from jaxreg.inputs.penalties import AnyPenalty
from jaxreg.outputs.described import Schema
from jaxreg.penalties.elastic_net import Kind
from jaxreg.problem.constraints import LinearConstraint
from jaxreg.problem.sources import Groups
from jaxreg.results import Fit

Constraints = LinearConstraint | Sequence[LinearConstraint] | None


class Observed(NamedTuple):
    """The data, and the loss on it."""

    X: Numbers
    y: Numbers
    weights: Numbers | None = None
    offset: Numbers | None = None
    fit_intercept: bool | None = True  # None, as for standardize, stands for a fit's own
    family: Family = "gaussian"
    summary: Groups | None = None
    names: Schema | None = None  # of the features and targets, if X and y no longer have them


class Shrinkage(NamedTuple):
    """The penalty, but for its strength."""

    kind: Kind = "lasso"
    l1_ratio: Numbers = 1.0
    penalty_factor: Numbers | None = None
    lower: Numbers | None = None
    upper: Numbers | None = None
    standardize: bool | None = False
    penalty: AnyPenalty = None
    relax: Numbers = 0.0
    constraints: Constraints = None
    is_unpenalised: bool = False  # whether lam is known to be 0, so categories need a reference


class Lams(NamedTuple):
    given: Numbers | None
    n_lams: int = 1
    lam_min_ratio: ArrayLike | None = None
    is_path: bool = True

    @classmethod
    def one(cls, lam: Numbers) -> Self:
        return cls(lam, is_path=False)


class Solving(NamedTuple):
    tol: ArrayLike | None = None
    max_iter: ArrayLike | None = None
    init: Fit | Numbers | None = None
    solver: str = "auto"
    progress: bool = False
