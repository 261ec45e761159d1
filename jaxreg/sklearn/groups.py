"""Estimators whose coefficients enter in groups."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from jaxreg.arrays import Numbers
from jaxreg.penalties.groups import Group, MultiTask, SparseGroup
from jaxreg.results import Fit
from jaxreg.sklearn.base import LinearRegressor, iterations
from jaxreg.sklearn.bridge import Sample
from jaxreg.sklearn.elastic_net import SparseAtOneAlpha, SparseOverAlphas


class _MultiTaskBase(LinearRegressor):
    """A base for the multi-task estimators, in which all targets use the same features."""

    _multi_output = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags

    def _sample(self, X: Numbers, y: Numbers, sample_weight: Numbers | None) -> Sample:
        sample = super()._sample(X, y, sample_weight)
        if not self._target_shape:
            single = type(self).__name__.removeprefix("MultiTask")
            raise ValueError(f"y has one dimension. For mono-task outputs, use {single}")
        return sample

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"penalty": MultiTask()}

    def _keep(self, fit: Fit, dtype: np.dtype) -> None:
        self.coef_, self.intercept_ = (
            np.array(fit.coef.T, dtype, order="C"),
            np.array(fit.intercept, dtype),
        )
        self.dual_gap_, self.n_iter_ = dtype.type(fit.gap), iterations(fit).item()


@dataclass(repr=False, eq=False, kw_only=True)
class MultiTaskElasticNet(_MultiTaskBase, SparseAtOneAlpha):
    """scikit-learn's ``MultiTaskElasticNet``, with ``penalty_factor`` and ``standardize``."""

    l1_ratio: float = 0.5
    positive: bool = field(default=False, init=False)
    precompute: bool = field(default=False, init=False)


@dataclass(repr=False, eq=False, kw_only=True)
class MultiTaskLasso(MultiTaskElasticNet):
    """scikit-learn's ``MultiTaskLasso``: :class:`MultiTaskElasticNet` at ``l1_ratio=1``."""

    l1_ratio: float = field(default=1.0, init=False)


@dataclass(repr=False, eq=False, kw_only=True)
class MultiTaskElasticNetCV(_MultiTaskBase, SparseOverAlphas):
    """scikit-learn's ``MultiTaskElasticNetCV``, with the additions of :class:`ElasticNetCV`."""

    l1_ratio: float | Numbers = 0.5
    positive: bool = field(default=False, init=False)
    precompute: bool = field(default=False, init=False)


@dataclass(repr=False, eq=False, kw_only=True)
class MultiTaskLassoCV(MultiTaskElasticNetCV):
    """scikit-learn's ``MultiTaskLassoCV``: :class:`MultiTaskElasticNetCV` at ``l1_ratio=1``."""

    l1_ratio: float = field(default=1.0, init=False)


@dataclass(repr=False, eq=False, kw_only=True)
class GroupLasso(SparseAtOneAlpha):
    """:class:`ElasticNet` with the penalty :class:`jaxreg.penalties.SparseGroup`.

    ``groups`` gives each column's group. By default each column is a group of its own.
    ``group_factor`` is the penalty's ``factor``. At the default ``l1_ratio`` and ``l1_share`` this
    is the group lasso.
    """

    groups: Numbers | None = None
    group_factor: Any = None
    l1_ratio: float = 1.0
    l1_share: float = 0.0
    penalty_factor: None = field(default=None, init=False)
    positive: bool = field(default=False, init=False)
    precompute: bool = field(default=False, init=False)

    _parameter_constraints: ClassVar = SparseAtOneAlpha._parameter_constraints | {
        "groups": ["array-like", None],
        "group_factor": ["array-like", Real, dict, None],
        "l1_share": [Interval(Real, 0, 1, closed="both")],
    }

    def _options(self) -> dict[str, Any]:
        labels = range(self.n_features_in_) if self.groups is None else self._by_column("groups")
        penalty = Group(labels, self.group_factor)
        self.groups_ = tuple(map(str, penalty.groups))
        if self.l1_share:
            penalty = SparseGroup(labels, self.group_factor, self.l1_share)
        return super()._options() | {"penalty": penalty}
