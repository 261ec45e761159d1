"""The fit that every large enough lam gives, and the lam at which it stops being optimal."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxreg.backend.reductions import reduce_rows
from jaxreg.backend.way import xp
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.interface import Penalty, Terms
from jaxreg.problem.data import Data
from jaxreg.problem.normal_form import Form, Problem


class NullFit(NamedTuple):
    coef: Array  # (p, T)
    neg_grad: Array  # there
    lam_max: Array  # (T,)
    recedes: Array | None = None  # (T,) the loss falls for ever along the free features

    def in_place_of(self, starts: Array, is_null: Array) -> Array:
        """A start for each lane of an (L, T) grid."""
        return xp.where(is_null[None], self.coef[:, None, :], starts).reshape(len(starts), -1)


class Exact(NamedTuple):
    """Fits by Newton steps that went on until rounding stopped them."""

    coef: Array
    recedes: Array  # the loss falls for ever
    slopes: Array | None  # each row's, for a loss with a corner


Exactly = Callable[[Any, Penalty, Array, Array], Exact]
"""From a design, a penalty, a start, and which lanes are wanted."""


def may_have_free(data: Data, form: Form) -> bool:
    """Standardising leaves a constant column unpenalised, and only an intercept removes it."""
    return data.penalty_factor is not None or (form.standardize and not form.fit_intercept)


def null_fit(problem: Problem, with_free: bool, exactly: Exactly) -> NullFit:
    """Penalised coefficients as near 0 as their bounds allow, and the free ones fitted."""
    design, (only_free, coef) = problem.design, only_free_penalty(problem)
    if with_free:
        coef = exactly(design, only_free, coef, xp.ones(coef.shape[1], bool)).coef
    neg_grad = (
        design.neg_grad_at(coef) if with_free or only_free.bounded else design.null_neg_grad()
    )
    if with_free:  # they may leave nothing but rounding, which must not pass for a lam_max
        noise = xp.finfo(coef.dtype).eps * xp.sqrt(xp.sum(coef**2, axis=0))
        neg_grad = xp.where(xp.abs(neg_grad) <= 4 * noise[None, :], 0, neg_grad)
    return null_at(problem, coef, neg_grad)


def only_free_penalty(problem: Problem) -> tuple[Penalty, Array]:
    """A penalty that lets only the free features move, and the coefficients nearest 0."""
    ones, factor = xp.ones_like(problem.design.total), problem.factors.either
    # No gradient in the normal form comes near this threshold.
    threshold = xp.where(factor > 0, 1 / xp.finfo(ones.dtype).eps, 0).astype(ones.dtype)
    by_lane = Terms(ones, None, *problem.penalty(ones[None, :]).by_lane[2:])
    only_free = ElasticNet(
        problem.factors._replace(l1=threshold, l2=None), by_lane, problem.flatness
    )
    return only_free, only_free.clip(xp.zeros((len(factor), len(ones)), ones.dtype))


def null_at(problem: Problem, coef: Array, neg_grad: Array) -> NullFit:
    (lam_max,) = reduce_rows(maxima=[entry_lams(problem, coef, neg_grad)])
    return NullFit(coef, neg_grad, xp.where(problem.l1_ratio > 0, lam_max, xp.inf))


def entry_lams(
    problem: Problem, null: Array, neg_grad: Array, diagonal: Array | None = None
) -> Array:
    """The lam below which each coefficient would leave the null fit; 0 if it never would."""
    penalty = problem.penalty(xp.ones_like(null[:1]))
    if penalty.jumps and diagonal is None:
        diagonal = problem.design.diagonal_at(null)
    return penalty.entry_lams(null, neg_grad, diagonal)
