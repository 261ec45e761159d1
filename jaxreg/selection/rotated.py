"""A fold in the eigenvectors of its training rows, where ridge only divides each coordinate."""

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

_OFF_CENTRE = 4  # times the largest eigenvalue: a mean this large takes the kernel's digits


class HeldRows(NamedTuple):
    to_rows: Chain  # from the eigenvectors' weights to predictions, less `level`
    left: Array  # (m, T) the responses, less `level` and the offset
    weight: Array
    level: Array  # (T,)

    def squares(self) -> "Squares":
        root_weight = xp.sqrt(self.weight)[:, None]
        rows, left = root_weight * reduce(dot, self.to_rows.factors[::-1]), root_weight * self.left
        return Squares(dot(rows.T, rows), dot(rows.T, left), reduce_rows(sums=[left**2])[0])


class Squares(NamedTuple):
    """The mean squared error of weights ``c`` is ``total - 2 c'moment + c'gram c``."""

    gram: Array
    moment: Array
    total: Array

    def squares(self) -> "Squares":
        return self


class Rotated(NamedTuple):
    spectrum: Spectrum
    along: Array  # (k, T): the weights are these over eigenvalue plus lam
    test: HeldRows | Squares
    most_rank: Array
    is_sound: Array  # whether the spectrum holds all that is to be fitted
    faults: Faults


def from_rows(
    data: Data, splits: Splits, groups: Groups | None, fold: Array, plan: Plan, by_groups: bool
) -> Rotated:
    """With ``by_groups``, the test rows are taken from their summary."""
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
    rank, is_sound = _most_rank(problem, training, plan)
    return Rotated(spectrum, along, test, rank, is_sound, problem.faults)


def from_kernel(
    data: Data, whole: Problem, kernel: Array, splits: Splits, fold: Array, plan: Plan
) -> Rotated:
    """For wide data whose penalty is the same in every fold. It does not read X."""
    share, scale = shares(data.row_weights), spectral.metric(whole)
    Y = whole.design.smaller_target(scale) * whole.targets.norm[None, :]

    def rescaled(rows: Array | slice, multiplier: Array) -> tuple[Array, Array]:
        """What gives these rows their own weights, and the intercept's column among them."""
        total = xp.sum(share[rows] * multiplier)
        factor = xp.sqrt(multiplier / xp.where(total > 0, total, 1)).astype(share.dtype)
        return factor, factor * xp.sqrt(share[rows]) * plan.form.fit_intercept

    (train, counts), (test, multiplier) = splits.training_rows(fold), splits.testing(fold)
    (factor, ones), (test_factor, test_ones) = rescaled(train, counts), rescaled(test, multiplier)
    own = factor[:, None] * kernel[train][:, train] * factor[None, :]
    across = test_factor[:, None] * kernel[test][:, train] * factor[None, :]
    Y, left = factor[:, None] * Y[train], test_factor[:, None] * Y[test]
    mean, level = dot(ones, own), dot(ones, Y)

    def centred(block: Array, its_ones: Array) -> Array:
        block = block - its_ones[:, None] * mean[None, :]
        return block - dot(block, ones)[:, None] * ones[None, :]

    spectrum = Spectrum.of(scale, centred(own, ones))
    along = dot(spectrum.vectors.T, Y - ones[:, None] * level[None, :])
    to_rows, left = (
        Chain([spectrum.vectors, centred(across, test_ones)]),
        left - test_ones[:, None] * level[None, :],
    )
    rank, is_sound = _most_rank(whole, training_data(data, splits, None, fold)[0], plan)
    is_sound = is_sound & (dot(mean, ones) <= _OFF_CENTRE * spectrum.values[-1])
    test_rows = HeldRows(to_rows, left, xp.ones_like(test_ones), level)
    return Rotated(spectrum, along, test_rows, rank, is_sound, whole.faults)


def fewest_rows(
    data: Data, splits: Splits, groups: Groups | None, fold: Array
) -> tuple[Data, Groups | None]:
    """Wide data drops the test rows, since a decomposition takes the cube of their number."""
    if len(data.X) >= data.X.shape[1] or data.summary is not None:
        return training_data(data, splits, groups, fold)
    (rows, counts), (Y, offset) = splits.training_rows(fold), data.target_columns
    weights, offset_rows = (
        data.row_weights[rows] * counts,
        None if data.offset is None else offset[rows],
    )
    return data._replace(X=data.X[rows], y=Y[rows], offset=offset_rows, weights=weights), None


def _most_rank(problem: Problem, training: Data, plan: Plan) -> tuple[Array, Array]:
    """Also whether no feature is free, which a spectrum would leave out."""
    penalised = spectral.metric(problem) > 0
    rank = xp.minimum(xp.sum(penalised), training.n_counted - plan.form.fit_intercept)
    return rank, xp.all(penalised == problem.features.used)


def _summarised(group: Groups, problem: Problem, spectrum: Spectrum) -> Squares:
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
