"""One fold of ridge, in the basis of the eigenvectors of its training rows.

In that basis, solving ridge only divides each coordinate of the target by ``eigenvalue + lam``. The
quotients are called the eigenvectors' *weights* here.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
from jax import Array

from jaxreg.backend.products import dot
from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.designs.interface import Chain
from jaxreg.faults import Faults
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Problem, build_problem
from jaxreg.problem.sources import Groups, shares
from jaxreg.selection.curves import training_data
from jaxreg.selection.folds import Splits
from jaxreg.solvers import spectral
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.spectral import Spectrum

# A fold's kernel is centred by subtraction. That loses too many digits if the squared norm of the
# fold's mean row is more than this many times the largest eigenvalue.
_LARGEST_MEAN = 4


class HeldRows(NamedTuple):
    """A fold's m test rows."""

    to_rows: Chain  # maps the eigenvectors' weights to the predictions minus `level`
    centred_y: Array  # (m, T): the responses minus `level` and the offset
    weight: Array
    level: Array  # (T,): the training rows' mean response

    def squares(self) -> "Squares":
        root_weight = xp.sqrt(self.weight)[:, None]
        rows = root_weight * reduce(dot, self.to_rows.factors[::-1])
        y = root_weight * self.centred_y
        return Squares(dot(rows.T, rows), dot(rows.T, y), reduce_rows(sums=[y**2])[0])


class Squares(NamedTuple):
    """A fold's test rows as sums of squares and products.

    The mean squared error of the weights ``c`` is ``total - 2 c'moment + c'gram c``.
    """

    gram: Array
    moment: Array
    total: Array

    def squares(self) -> "Squares":
        return self


class Rotated(NamedTuple):
    """The eigendecomposition of a fold's training rows, and its test rows in the same basis."""

    spectrum: Spectrum
    along: Array  # (k, T): dividing these by eigenvalue plus lam gives the weights
    test: HeldRows | Squares
    max_rank: Array  # an upper bound on the rank of the training rows
    is_sound: Array  # false if a feature is unpenalised, or if centring lost too many digits
    faults: Faults


def from_rows(
    data: Data, splits: Splits, groups: Groups | None, fold: Array, plan: Plan, by_groups: bool
) -> Rotated:
    """Decompose a fold's training rows. With ``by_groups``, score on the test rows' summary."""
    training, source = fewest_rows(data, splits, groups, fold)
    problem = build_problem(training, plan.form, source)
    spectrum, (design, features, targets, *_) = spectral.decompose(problem), problem
    (rows, multiplier), (scale, _, vectors) = splits.testing(fold), spectrum
    test: HeldRows | Squares
    if data.summary is not None:
        test = _summarised(jax.tree.map(lambda a: a[rows], data.summary), problem, spectrum)
    elif groups is not None and by_groups:
        test = _summarised(jax.tree.map(lambda a: a[fold][None], groups), problem, spectrum)
    else:
        weight = shares(shares(data.row_weights)[rows] * multiplier)
        counted: Callable = partial(xp.where, weight[:, None] > 0)
        tested = counted(features.centred(data.X[rows]) / features.norm[None, :], 0)
        Y, offset = (array[rows] for array in data.target_columns)
        to_rows = Chain([vectors, design.to_smaller(scale, tested.T).T])
        test = HeldRows(to_rows, counted(targets.centred(Y - offset), 0), weight, targets.centre)
    along = dot(vectors.T, design.smaller_target(scale)) * targets.norm[None, :]
    rank, is_sound = _rank_bound(problem, training, plan)
    return Rotated(spectrum, along, test, rank, is_sound, problem.faults)


def from_kernel(
    data: Data, whole: Problem, kernel: Array, splits: Splits, fold: Array, plan: Plan
) -> Rotated:
    """Decompose a fold's block of the kernel of all rows, without reading X again.

    This is for wide data whose penalty is the same in every fold.
    """
    share, scale = shares(data.row_weights), spectral.metric(whole)
    Y = whole.design.smaller_target(scale) * whole.targets.norm[None, :]

    def rescaled(rows: Array | slice, multiplier: Array) -> tuple[Array, Array]:
        """Factors that renormalise these rows' weights, and the weighted intercept column."""
        total = xp.sum(share[rows] * multiplier)
        factor = xp.sqrt(multiplier / xp.where(total > 0, total, 1)).astype(share.dtype)
        return factor, factor * xp.sqrt(share[rows]) * plan.form.fit_intercept

    (train, counts), (test, multiplier) = splits.training_rows(fold), splits.testing(fold)
    (factor, ones), (test_factor, test_ones) = rescaled(train, counts), rescaled(test, multiplier)
    own = factor[:, None] * kernel[train][:, train] * factor[None, :]
    cross_kernel = test_factor[:, None] * kernel[test][:, train] * factor[None, :]
    Y, test_y = factor[:, None] * Y[train], test_factor[:, None] * Y[test]
    mean, level = dot(ones, own), dot(ones, Y)

    def centred(block: Array, its_ones: Array) -> Array:
        block = block - its_ones[:, None] * mean[None, :]
        return block - dot(block, ones)[:, None] * ones[None, :]

    spectrum = Spectrum.of(scale, centred(own, ones))
    along = dot(spectrum.vectors.T, Y - ones[:, None] * level[None, :])
    to_rows, test_y = (
        Chain([spectrum.vectors, centred(cross_kernel, test_ones)]),
        test_y - test_ones[:, None] * level[None, :],
    )
    rank, is_sound = _rank_bound(whole, training_data(data, splits, None, fold)[0], plan)
    is_sound = is_sound & (dot(mean, ones) <= _LARGEST_MEAN * spectrum.values[-1])
    test_rows = HeldRows(to_rows, test_y, xp.ones_like(test_ones), level)
    return Rotated(spectrum, along, test_rows, rank, is_sound, whole.faults)


def fewest_rows(
    data: Data, splits: Splits, groups: Groups | None, fold: Array
) -> tuple[Data, Groups | None]:
    """A fold's training data, for a decomposition.

    With wide data the cost is cubic in the number of rows, so the test rows are dropped, and not
    just given a weight of 0.
    """
    if len(data.X) >= data.X.shape[1] or data.summary is not None:
        return training_data(data, splits, groups, fold)
    (rows, counts), (Y, offset) = splits.training_rows(fold), data.target_columns
    weights, offset_rows = (
        data.row_weights[rows] * counts,
        None if data.offset is None else offset[rows],
    )
    return data._replace(X=data.X[rows], y=Y[rows], offset=offset_rows, weights=weights), None


def _rank_bound(problem: Problem, training: Data, plan: Plan) -> tuple[Array, Array]:
    """An upper bound on the rank, and whether every feature is penalised.

    The spectrum leaves out unpenalised features, so it cannot give a fit that has any.
    """
    penalised = spectral.metric(problem) > 0
    rank = xp.minimum(xp.sum(penalised), training.n_counted - plan.form.fit_intercept)
    return rank, xp.all(penalised == problem.features.used)


def _summarised(group: Groups, problem: Problem, spectrum: Spectrum) -> Squares:
    """The test rows' :class:`Squares`, from their Gram matrix."""
    features, design, own = problem.features, group.designs, group.targets
    coef = (spectrum.scale / features.norm)[:, None] * spectrum.vectors  # of each eigenvector
    spread = group.features.sd.T * coef
    centre, level = (
        dot(features.centred_means(group.features), coef),
        problem.targets.centred_means(own),
    )
    return Squares(
        dot(spread.T, dot(design.gram[0], spread)) + centre.T * centre,
        dot(spread.T, design.moment[0]) * own.norm + centre.T * level,
        (design.total * own.norm**2 + level**2)[0],
    )
